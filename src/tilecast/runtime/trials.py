"""Checks and times schedules in a process of their own."""

import hashlib
import math
import pickle
import statistics
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tilecast.devices import find_device
from tilecast.devices.device import Device
from tilecast.errors import DeviceError
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.benchmark import time_in_turn
from tilecast.runtime.child import Child
from tilecast.runtime.comparison import Expectation
from tilecast.runtime.rehearsal import Rehearsal, SavedArray, Sent, Staged
from tilecast.runtime.traced import Traced, pack, run_time_only
from tilecast.targets.c import CpuTarget
from tilecast.tuning.search import CYCLE, ENOUGH_ROUNDS, PLAIN_GAIN, WRONG, Outcome, ratios_of, speedup_of


@dataclass(frozen=True)
class Batch:
    """A schedule that beats `to_beat` and the batch's others, or comes twice, is timed for longer.

    One that takes `timeout` seconds has hung. Each is asked for only once the trial before it has been given.
    """

    job: bytes
    schedules: Iterable[Schedule]
    to_beat: float
    timeout: float
    budget: float


def pack_job(rehearsal: Rehearsal, device: str) -> bytes:
    given = run_time_only(rehearsal.call().arguments)
    values = tuple(each if isinstance(each, SavedArray) else plain for each, plain in zip(rehearsal.values, given))
    traced = Traced.of(rehearsal.definition, rehearsal.specialized)
    return pack(Rehearsal(traced, values, rehearsal.twins, rehearsal.written), device)


def collect_trials(batch: Batch) -> list[Outcome]:
    """What an executor's worker runs."""
    return list(run_trials(batch))


def run_trials(batch: Batch) -> Generator[Outcome, None, None]:
    """Each schedule's trial, until the budget is spent. After a crash or a hang, a new process takes the rest."""
    deadline, waiting = time.monotonic() + batch.budget, iter(batch.schedules)
    schedule, slowest = next(waiting, None), dict[Schedule, float]()
    while schedule and time.monotonic() < deadline:
        with Child(try_each) as process:
            started = process.ask(batch.job, deadline - time.monotonic())
            if started is None:
                return
            if isinstance(started, str):
                raise DeviceError(f"the default schedule cannot be timed: {started}")
            while schedule:
                timeout = batch.timeout + 100 * started
                question = schedule, 0 if schedule in slowest else max([batch.to_beat, *slowest.values()])
                outcome = process.ask(question, min(timeout, deadline - time.monotonic()))
                if outcome is None and time.monotonic() >= deadline:
                    return
                if not isinstance(outcome, Outcome):
                    break
                yield outcome
                if outcome.is_judged:
                    slowest[schedule] = min(slowest.get(schedule, math.inf), outcome.speedup or 0)
                schedule = next(waiting, None)
        if schedule:
            yield Outcome(schedule, failure=outcome or f"it hung for {timeout:.0f} s")
            schedule = next(waiting, None)


def try_each(listen: Callable[[], Any]) -> Iterator[float | Outcome]:
    """The process's side. It answers a job with the default's seconds, and a schedule with an `Outcome`."""
    rehearsal, name = pickle.loads(listen())
    device = find_device(name)
    sent: Sent = {}
    expected = rehearsal.outputs_of(Staged(rehearsal.call(device), Schedule(), sent))
    expectation = Expectation(expected, rehearsal.tolerance(expected))
    default = rehearsal.launcher(device, Schedule(), sent)
    yield device.time(default())
    while True:
        schedule, to_beat = listen()
        try:
            candidate = rehearsal.launcher(device, schedule, sent)
            staged = candidate()
        except Exception as error:
            yield Outcome(schedule, failure=f"{type(error).__name__}: {error}")
            continue
        # A fault in a launch may have ruined the device's state, so it ends this process.
        if worst := expectation.fault(rehearsal.outputs_of(staged)):
            sent.clear()  # it may have written anywhere
            yield Outcome(schedule, failure=f"{WRONG}: {worst}")
            continue
        # Where its results lie in memory changes a short kernel's time by more than the least gain.
        staged.borrow_memory(baseline := default())
        before, after = time_in_turn(device, [default, candidate], CYCLE * ENOUGH_ROUNDS, 0.2)
        # The winner of many short timings is partly lucky, so only a second, longer one counts.
        if (gain := statistics.median(ratios_of(before, after))) > to_beat:
            a_round = statistics.median(before) + statistics.median(after)
            patience = max(1.0, a_round * 1.5 * ENOUGH_ROUNDS) if gain < PLAIN_GAIN else 1.0
            before, after = time_in_turn(device, [default, candidate], 100, patience)
        speedup = speedup_of(before, after)
        # On a machine that is busy with other work, a schedule that leaves cores idle seems no slower.
        if speedup < PLAIN_GAIN and _cores_used(staged, device) < _cores_used(baseline, device):
            speedup = min(speedup, 1.0)
        yield Outcome(schedule, statistics.median(after), speedup, code=_code_of(staged))


def _code_of(staged: Staged) -> str | None:
    lowered = staged.prepared.lowered
    return hashlib.sha256(lowered.source.text.encode()).hexdigest() if lowered else None


def _cores_used(staged: Staged, device: Device) -> int:
    """By the last launch, on a CPU."""
    steps = staged.prepared.plan.steps
    return min(steps[-1].blocks, device.processors) if steps and isinstance(device.target, CpuTarget) else 0
