"""Checks and times schedules in a process of their own, where one that hangs or crashes harms nothing.

The process is sent the traced program and not the function, so it needs none of the user's files.
"""

import contextlib
import io
import operator
import os
import pickle
import queue
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tilecast.devices import find_device
from tilecast.devices.device import Device
from tilecast.errors import DeviceError
from tilecast.ir.program import Program
from tilecast.ir.values import Value, constant
from tilecast.language.signature import Trace
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.benchmark import time_in_turn
from tilecast.runtime.comparison import Expectation
from tilecast.runtime.host import evaluate_host
from tilecast.runtime.rehearsal import Rehearsal, SavedArray, Staged
from tilecast.runtime.variants import Definition, Specialized, Variant
from tilecast.targets.c import CpuTarget
from tilecast.tuning.search import ENOUGH_ROUNDS, PLAIN_GAIN, Outcome, speedup_of

_WRONG = "its result differs from the default's"


@dataclass(frozen=True)
class Batch:
    """A schedule that beats `to_beat` is timed again, for longer. One that takes `timeout` seconds has hung.

    Each schedule is asked for only once the trial before it has been given.
    """

    job: bytes
    schedules: Iterable[Schedule]
    to_beat: float
    timeout: float
    budget: float


class _Traced(Definition):
    """One variant, with no function to trace again."""

    def __init__(self, names: tuple[str, ...], program: Program, returns: Any, written: frozenset[int]) -> None:
        super().__init__(lambda: None, program.fast_math)
        self.names = names
        self._variant, self._written = Variant(Trace(program, returns, lambda: True)), written

    def specialize(self, arguments: Sequence[Any], twins: Mapping[int, int], *, wide: bool = False) -> Specialized:
        host = evaluate_host(self._variant.trace.program, arguments)
        if wide or host is None:
            raise DeviceError("the schedule needs wider indices than the default")
        return Specialized(self._variant, host, self._written)


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        is_constant = type(item) is Value and item.constant is not None
        return (constant, (item.constant, item.dtype)) if is_constant else NotImplemented


def pack_job(rehearsal: Rehearsal, device: str) -> bytes:
    specialized = rehearsal.specialized()
    trace, given = specialized.variant.trace, rehearsal.call().arguments
    values = tuple(
        each if isinstance(each, SavedArray) else plain if type(plain) in (int, float) else None
        for each, plain in zip(rehearsal.values, given)
    )
    traced = rehearsal.definition.names, trace.program, trace.returns, specialized.written
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump((traced, values, rehearsal.twins, rehearsal.written, device))
    return file.getvalue()


def is_judged(outcome: Outcome) -> bool:
    """Whether a trial says something of its schedule. A hang or a crash may be the machine's fault."""
    return outcome.failure is None or outcome.failure.startswith(_WRONG)


def collect_trials(batch: Batch) -> list[Outcome]:
    """What an executor's worker runs."""
    return list(run_trials(batch))


def run_trials(batch: Batch) -> Generator[Outcome, None, None]:
    """Each schedule's trial, until the budget is spent. After a crash or a hang, a new process takes the rest."""
    deadline, waiting, to_beat = time.monotonic() + batch.budget, iter(batch.schedules), batch.to_beat
    schedule = next(waiting, None)
    while schedule and time.monotonic() < deadline:
        with _Process() as process:
            started = process.ask(batch.job, deadline - time.monotonic())
            if started is None:
                return
            if isinstance(started, str):
                raise DeviceError(f"the default schedule cannot be timed: {started}")
            while schedule:
                timeout = batch.timeout + 100 * started
                outcome = process.ask((schedule, to_beat), min(timeout, deadline - time.monotonic()))
                if outcome is None and time.monotonic() >= deadline:
                    return
                if not isinstance(outcome, Outcome):
                    break
                yield outcome
                schedule, to_beat = next(waiting, None), max(to_beat, outcome.speedup or 0)
        if schedule:
            yield Outcome(schedule, failure=outcome or f"it hung for {timeout:.0f} s")
            schedule = next(waiting, None)


class _Process:
    def __init__(self) -> None:
        folders = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)},
        )
        self._questions: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._speak, args=(self._child.stdin,), daemon=True).start()
        threading.Thread(target=self._listen, args=(self._child.stdout,), daemon=True).start()

    def _speak(self, pipe: IO[bytes]) -> None:
        """A process that has ended takes no more, which `_listen` reports."""
        with contextlib.suppress(OSError), pipe:
            while (question := self._questions.get()) is not None:
                pickle.dump(question, pipe)
                pipe.flush()

    def _listen(self, pipe: IO[bytes]) -> None:
        with pipe:
            try:
                while True:
                    self._messages.put(pickle.load(pipe))
            except (EOFError, pickle.UnpicklingError):
                self._messages.put(f"it crashed with exit code {self._child.wait()}")

    def ask(self, question: object, timeout: float) -> Any:
        """The answer, a string if the process has ended, or None if there is neither in time."""
        self._questions.put(question)
        try:
            return self._messages.get(timeout=max(timeout, 0))
        except queue.Empty:
            return None

    def __enter__(self) -> "_Process":
        return self

    def __exit__(self, *_: object) -> None:
        self._questions.put(None)
        self._child.kill()
        self._child.wait()


def serve() -> None:
    """The process's side. It answers a job with the default's seconds, a schedule with an `Outcome` or a fault."""
    with os.fdopen(os.dup(1), "wb", buffering=0) as pipe:
        os.dup2(2, 1)  # kernels may print
        questions: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_take_questions, args=(questions,), daemon=True).start()
        try:
            for message in _try_each(questions.get):
                pipe.write(pickle.dumps(message))
        except Exception as error:
            pipe.write(pickle.dumps(f"{type(error).__name__}: {error}"))


def _take_questions(questions: queue.SimpleQueue[Any]) -> None:
    """Ends the process once the tuner is gone, even within a kernel that hangs."""
    try:
        with os.fdopen(os.dup(0), "rb") as pipe:
            while True:
                questions.put(pickle.load(pipe))
    finally:
        os._exit(1)


def _try_each(listen: Callable[[], Any]) -> Iterator[float | Outcome]:
    traced, values, twins, written, name = pickle.loads(listen())
    rehearsal, device = Rehearsal(_Traced(*traced), values, twins, written), find_device(name)
    expected = rehearsal.outputs(device, Schedule())
    expectation, default = Expectation(expected, rehearsal.tolerance(expected)), rehearsal.launcher(device, Schedule())
    yield device.time(default())
    while True:
        schedule, to_beat = listen()
        try:
            candidate = rehearsal.launcher(device, schedule)
        except Exception as error:
            yield Outcome(schedule, failure=f"{type(error).__name__}: {error}")
            continue
        # A fault in a launch may have ruined the device's state, so it ends this process.
        if worst := expectation.fault(rehearsal.outputs(device, schedule)):
            yield Outcome(schedule, failure=f"{_WRONG}: {worst}")
            continue
        before, after = time_in_turn(device, [default, candidate], 20, 0.2)
        # The winner of many short timings is partly lucky, so only a second, longer one counts.
        if (gain := statistics.median(map(operator.truediv, before, after))) > to_beat:
            a_round = statistics.median(before) + statistics.median(after)
            patience = max(1.0, a_round * 1.5 * ENOUGH_ROUNDS) if gain < PLAIN_GAIN else 1.0
            before, after = time_in_turn(device, [default, candidate], 100, patience)
        speedup = speedup_of(before, after)
        # On a machine that is busy with other work, a schedule that leaves cores idle seems no slower.
        if speedup < PLAIN_GAIN and _cores_used(candidate(), device) < _cores_used(default(), device):
            speedup = min(speedup, 1.0)
        yield Outcome(schedule, statistics.median(after), speedup)


def _cores_used(staged: Staged, device: Device) -> int:
    """By the last launch, on a CPU."""
    steps = staged.prepared.plan.steps
    return min(steps[-1].blocks, device.processors) if steps and isinstance(device.target, CpuTarget) else 0
