"""Compiles a search's next schedules into the disk cache, on the cores that a GPU's trials leave idle."""

import contextlib
import pickle
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from tilecast.devices.cpu import thread_count
from tilecast.devices.device import Device
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.child import Child
from tilecast.runtime.rehearsal import Rehearsal
from tilecast.runtime.traced import Traced, pack, run_time_only
from tilecast.toolchain.cache import is_shared

_MOST_COMPILERS = 6
"""A compile takes some five times as long as a trial, so more would only wait."""


def spare_cores(device: Device) -> int:
    """How many compilers a search can use. The search and its trials keep a core each."""
    return max(min(thread_count() - 2, _MOST_COMPILERS), 0) if device.compiler and is_shared() else 0


class Compilers:
    """`count` processes. They only warm the cache: a schedule that fails in one fails again in its trial."""

    def __init__(self, rehearsal: Rehearsal, device: Device, count: int, timeout: float) -> None:
        self.count, self._timeout = count, timeout
        traced = Traced.of(rehearsal.definition, rehearsal.specialized)
        self._job = pack(traced, run_time_only(rehearsal.call(device).arguments), device.target, device.compiler)
        self._children: list[Child] = []
        self._idle: queue.SimpleQueue[Child] = queue.SimpleQueue()
        self._threads = ThreadPoolExecutor(count, "tilecast-compilers")
        self._builds: dict[Schedule, Future[None]] = {}

    def start(self, wanted: Sequence[Schedule]) -> list[Future[None]]:
        """Gives the idle compilers the first schedules that none has had. The result is all that is running."""
        running = [each for each in self._builds.values() if not each.done()]
        for schedule in [each for each in wanted if each not in self._builds][: self.count - len(running)]:
            if self._idle.empty():
                self._children.append(Child(compile_each))
                self._idle.put(self._children[-1])
            self._builds[schedule] = self._threads.submit(self._build, self._idle.get(), schedule)
            running.append(self._builds[schedule])
        return running

    def first_ready(self, wanted: Sequence[Schedule], deadline: float) -> Schedule | None:
        """The first of `wanted` that has been compiled, once there is one. None if there is none by the deadline."""
        while (left := deadline - time.monotonic()) > 0:
            running = self.start(wanted)
            if ready := next((each for each in wanted if each in self._builds and self._builds[each].done()), None):
                return ready
            wait(running, left, FIRST_COMPLETED)
        return None

    def _build(self, child: Child, schedule: Schedule) -> None:
        if child.ask((self._job, schedule), self._timeout) is True:
            self._idle.put(child)
        else:
            child.close()

    def __enter__(self) -> "Compilers":
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.close()
        self._threads.shutdown()


def compile_each(listen: Callable[[], Any]) -> Iterator[bool]:
    """A compiler's side."""
    job, schedule = listen()
    definition, arguments, target, compiler = pickle.loads(job)
    specialized = definition.specialize(arguments, {})
    while True:
        with contextlib.suppress(Exception):
            lowered = definition.lower(specialized, target, schedule)
            compiler(lowered.source.text, name=lowered.program.name)
        yield True
        _, schedule = listen()
