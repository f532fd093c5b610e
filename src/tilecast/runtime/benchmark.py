"""Times kernels on a device's own clock."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from tilecast.devices.device import Device
from tilecast.errors import ArgumentError
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.call import Call
from tilecast.runtime.rehearsal import Rehearsal, Staged
from tilecast.runtime.variants import Definition

_ROUNDS = 100
_PATIENCE = 2.0


@dataclass(frozen=True)
class Timing:
    """Seconds a launch. `bytes` is the size of the arguments and the results, which is the least that must move."""

    kernel: str
    device: str
    samples: tuple[float, ...]
    bytes: int

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def best(self) -> float:
        return min(self.samples)

    def __float__(self) -> float:
        return self.median

    def __repr__(self) -> str:
        return (
            f"{self.kernel} on {self.device}: {duration(self.median)} (median of {len(self.samples)}; best "
            f"{duration(self.best)}), {self.bytes / max(self.median, 1e-12) / 1e9:.1f} GB/s of arguments and results"
        )


def duration(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.4g} {unit}"


def benchmark(
    definition: Definition, values: Sequence[Any], device: Device | None, schedule: Schedule, rounds: int | None
) -> Timing:
    if rounds is not None and (isinstance(rounds, bool) or not isinstance(rounds, Integral) or rounds < 1):
        raise ArgumentError(f"`rounds` cannot be {rounds!r}", "Give a whole number of 1 or more.")
    call = Call(definition, values, device, runs=True)
    assert call.device
    schedule = call.tuned(schedule, call.specialize(), call.device)
    launcher = Rehearsal.of(definition, values).launcher(call.device, schedule)
    (samples,) = time_in_turn(call.device, [launcher], rounds or _ROUNDS, None if rounds else _PATIENCE)
    staged = launcher()
    size = sum(each.payload for number, each in call.operands.items() if number not in call.twins)
    made = zip(staged.prepared.allocations, staged.prepared.plan.buffers[len(call.operands) :])
    size += sum(buffer.high for allocation, buffer in made if allocation.returned)
    return Timing(staged.prepared.plan.name, call.device.name, tuple(samples), size)


def time_in_turn(
    device: Device, launchers: Sequence[Callable[[], Staged]], rounds: int, patience: float | None
) -> list[list[float]]:
    """One launch of each a round. After `patience` seconds, three rounds are enough.

    Two take their turns as AB BA BA AB BA AB AB BA, the Thue-Morse sequence, in which each has an equal share of the
    places in any cycle of 2, 4 or 8 launches. A short shuffled order does not.
    """
    for launcher in launchers:
        device.time(launcher())
    samples: list[list[float]] = [[] for _ in launchers]
    start = time.perf_counter()
    for finished in range(rounds):
        if patience is not None and finished >= 3 and time.perf_counter() - start > patience:
            break
        for number in sorted(range(len(launchers)), reverse=finished.bit_count() % 2 == 1):
            staged = launchers[number]()
            device.flush_cache()
            samples[number].append(device.time(staged))
    return samples
