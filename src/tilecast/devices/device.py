"""What the runtime needs of a device."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from tilecast.devices.plan import Plan
from tilecast.render.source import Source
from tilecast.targets.target import Target

Bytes = npt.NDArray[np.uint8]

Runner = Callable[[Sequence[Any], int], None]
"""Runs a plan, given its slots and a stream. It is the whole of a repeated call, and threads may share it."""


@dataclass(frozen=True, eq=False)
class Part:
    """One call in a sequence. Its slots are the sequence's that `slots` number, and then `bits`."""

    plan: Plan
    binary: Any
    run: Runner
    slots: tuple[int, ...]
    bits: tuple[int, ...]


def run_in_turn(parts: Sequence[Part], slots: Sequence[Any], stream: int) -> None:
    for part in parts:
        part.run([*[slots[number] for number in part.slots], *part.bits], stream)


class Device(ABC):
    """A device that works in host memory, and has finished when a runner returns. Others are `Accelerator`s.

    A device's module has a function `open_device(detail: str) -> Device`, which takes what follows the first colon of
    the device's name. With no `target`, plans hold the traced grids and nothing is loaded.
    """

    name: str
    target: Target | None
    has_addresses = True
    """Whether a slot holds a number, to which an offset may be added."""
    compiler: Callable[..., object] | None = None
    """Given a text and `name=`, it caches what `load` will need. It can be pickled, and needs no device."""

    @property
    @abstractmethod
    def processors(self) -> int:
        """What `Processors` comes to."""

    @abstractmethod
    def load(self, source: Source, name: str) -> Any:
        """Compiles and loads the source of the kernel `name`. `prepare` is given the result."""

    @abstractmethod
    def prepare(self, plan: Plan, binary: Any) -> Runner:
        """Does once whatever the calls of a plan have in common."""

    def prepare_sequence(self, parts: Sequence[Part], varying: Collection[int]) -> Runner:
        """Runs many calls as one. Only the slots numbered in `varying` differ between runs, and no two runs overlap."""
        return partial(run_in_turn, parts)

    def synchronize(self) -> None:  # noqa: B027
        """Waits for all the work that the device has been given."""

    def current_stream(self) -> int:
        """The stream that `flush_cache` and `time` work on."""
        return 0

    def flush_cache(self) -> None:  # noqa: B027
        """Evicts the data that earlier work left in the device's cache, where a benchmark should."""

    def time(self, work: Callable[[], object]) -> float:
        """The seconds, on the device's own clock, that the device spends on what `work` gives it."""
        start = time.perf_counter()
        work()
        return time.perf_counter() - start


class Memory(Protocol):
    """Memory of an accelerator, which is given back when the last reference to it goes."""

    @property
    def handle(self) -> Any:
        """What a slot holds for it: its address, or an object of the device's own."""


class Accelerator(Device):
    """A device with memory of its own. Work on one stream runs in order, and 0 is the default stream."""

    has_addresses = False
    pools_memory = False

    @abstractmethod
    def allocate(self, size: int, stream: int = 0) -> Memory:
        """Uninitialised bytes for work on `stream`."""

    @abstractmethod
    def copy_in(self, handle: Any, data: Bytes, stream: int = 0) -> None:
        """Copies contiguous host bytes, which may change once this returns."""

    @abstractmethod
    def copy_out(self, data: Bytes, handle: Any, stream: int = 0) -> None:
        """Waits for the stream, and fills `data`."""
