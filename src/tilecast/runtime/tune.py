"""Searches a kernel's schedules on a device, and keeps the best in the results file."""

import contextlib
import json
import math
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from tilecast import lowering
from tilecast.devices.device import Device
from tilecast.errors import ArgumentError, DeviceError, Error
from tilecast.ir.analysis import tile_loops
from tilecast.lowering.schedule import Schedule, span
from tilecast.runtime.benchmark import duration
from tilecast.runtime.call import Call
from tilecast.runtime.compilers import Compilers, spare_cores
from tilecast.runtime.rehearsal import Rehearsal
from tilecast.runtime.trials import Batch, collect_trials, pack_job, run_trials
from tilecast.runtime.tuned import tuning_key
from tilecast.runtime.variants import Definition, Specialized
from tilecast.targets.target import Target
from tilecast.tuning import results
from tilecast.tuning.search import Fixed, Outcome, Refit, Search, Trial
from tilecast.tuning.standings import LEAST_GAIN, Standings

_LONGEST_INSTRUCTION = 256
"""A tile may need this length for a matrix instruction, however short its loop."""


@dataclass(frozen=True)
class Tuning:
    """What a search tried. `best` is None if nothing beat the default."""

    kernel: str
    device: str
    best: Trial | None
    trials: tuple[Trial, ...]
    path: Path

    @property
    def schedule(self) -> dict[str, Any]:
        """The best schedule, as the arguments of `with_schedule`."""
        return self.best.schedule if self.best else {}

    @property
    def speedup(self) -> float:
        return (self.best and self.best.speedup) or 1.0

    @property
    def skipped(self) -> tuple[Trial, ...]:
        return tuple(trial for trial in self.trials if trial.failure)

    def __repr__(self) -> str:
        lines = [f"{self.kernel} on {self.device}: tried {len(self.trials)} schedules, skipped {len(self.skipped)}"]
        for trial in self.skipped:
            lines.append(f"  skipped {json.dumps(trial.schedule)}: {str(trial.failure).splitlines()[0]}")
        if len(self.skipped) == len(self.trials):
            return "\n".join([*lines, "  none was timed: give a larger budget, and any executor some workers"])
        if not self.best or not self.best.seconds:
            return "\n".join([*lines, "  none beat the default"])
        lines.append(f"  {duration(self.best.seconds)}, {self.speedup:.2f} times the default's speed")
        return "\n".join([*lines, f"  {json.dumps(self.schedule)}", f"  kept in {self.path}"])


def tune(
    definition: Definition,
    values: Sequence[Any],
    device: Device | None,
    schedule: Schedule,
    budget: float,
    executor: Executor | None,
    progress: bool | None,
    strategy: Callable[[Sequence[Schedule], Sequence[Schedule], Refit], Search] = Search,
) -> Tuning:
    """The search starts from the back end's choices under `schedule`. Speeds are always against the default."""
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 < budget < math.inf:
        raise ArgumentError(f"`budget` cannot be {budget!r}", "Give a positive number of seconds.")
    if executor is not None and not isinstance(executor, Executor):
        raise ArgumentError(
            "`executor` must be a concurrent.futures.Executor", "For Dask, pass `client.get_executor()`."
        )
    budget = float(budget)
    deadline, path = time.monotonic() + budget, results.results_path()
    call = Call(definition, values, device, runs=True)
    device, specialized = call.device, call.specialize()
    if device is None or device.target is None:
        raise DeviceError("the interpreter has no schedules to tune", 'Tune on a device such as "cpu" or "cuda".')
    key = tuning_key(specialized, call.arguments, device)
    earlier = results.read(path).get(key)
    start = definition.lower(specialized, device.target, schedule).choices.schedule()
    rivals = lowering.rivals(specialized.variant.trace.program, device.target, specialized.host.numbers)
    fixed = Fixed(schedule, start)
    starts = [fixed.taken_from(earlier.schedule), start] if earlier else [start]
    longest_axis = max((size for each in call.operands.values() for size in each.shape), default=0)
    refit = partial(_refit, specialized, device.target, fixed, _longest_tiles(specialized, start, longest_axis))
    search = strategy(starts, list(map(fixed.taken_from, rivals)), refit)
    rehearsal, timeout = Rehearsal.of(definition, values), min(max(budget / 4, 3), 20)
    job = pack_job(rehearsal, device.name)
    standings = Standings(earlier.schedule if earlier else None)
    kept, tuning = earlier, Tuning(key.kernel, device.name, None, (), path)

    def batch_of(schedules: Iterable[Schedule]) -> Batch:
        return Batch(job, schedules, max(LEAST_GAIN, tuning.speedup), timeout, deadline - time.monotonic())

    def next_batch() -> Batch | None:
        schedules = search.propose(2) if time.monotonic() < deadline else []
        return batch_of(list(map(fixed.added_to, schedules))) if schedules else None

    def run_here() -> Generator[Outcome, None, None]:
        with contextlib.ExitStack() as stack:
            schedules: Iterable[Schedule] = map(fixed.added_to, search)
            if count := spare_cores(device):
                compilers = stack.enter_context(Compilers(rehearsal, device, count, timeout))
                schedules = _as_compiled(search, fixed, compilers, deadline)
            schedules = standings.with_repeats(schedules, lambda: 1 - (deadline - time.monotonic()) / budget)
            yield from run_trials(batch_of(schedules))

    outcomes = run_here() if executor is None else _run_on(executor, next_batch, deadline)
    with _progress_bar(key.kernel, budget, progress) as show, contextlib.closing(outcomes):
        for outcome in outcomes:
            before = standings.best
            standings.record(outcome)
            search.record(replace(standings.outcomes[outcome.schedule], schedule=fixed.taken_from(outcome.schedule)))
            best, trials = standings.best, tuple(map(_trial, standings.outcomes.values()))
            tuning = replace(tuning, best=_trial(best) if best else None, trials=trials)
            if best != before or (kept and outcome.schedule == kept.schedule and outcome.is_judged):
                outdated, kept = kept, results.Record(best.schedule, round(tuning.speedup, 3)) if best else None
                results.keep(path, key, kept, outdated)
            show(tuning)
    return tuning


def _trial(outcome: Outcome) -> Trial:
    return Trial(results.options_of(outcome.schedule), outcome.seconds, outcome.speedup, outcome.failure)


def _longest_tiles(specialized: Specialized, start: Schedule, longest_axis: int) -> dict[str, int]:
    """Tiles that hold their whole loop all run alike, and a search would wander among them after the noise."""
    sample, longest = specialized.host.numbers, {name: max(size, _LONGEST_INSTRUCTION) for name, size in start.tiles}
    for loop in tile_loops(specialized.variant.trace.program.body):
        extent = span(loop.start, loop.stop, sample, unknown=longest_axis)
        if loop.axis and loop.axis.name in longest:
            longest[loop.axis.name] = max(longest[loop.axis.name], 1 << max(extent - 1, 0).bit_length())
    return longest


def _refit(
    specialized: Specialized, target: Target, fixed: Fixed, longest: Mapping[str, int], schedule: Schedule
) -> Schedule:
    """Tiles that the back end refuses stay as they are, so that their trial reports why."""
    program, sample = specialized.variant.trace.program, specialized.host.numbers
    tiles = tuple((name, min(size, longest.get(name, size))) for name, size in schedule.tiles)
    schedule = replace(schedule, tiles=tiles)
    with contextlib.suppress(Error):
        chosen = lowering.choose(program, target, fixed.added_to(Schedule(schedule.tiles)), sample).schedule()
        return replace(fixed.taken_from(chosen), tiles=schedule.tiles)
    return schedule


def _as_compiled(search: Search, fixed: Fixed, compilers: Compilers, deadline: float) -> Iterator[Schedule]:
    """Each time the likeliest schedule that is ready. The first, which may be an earlier search's, waits for none."""
    for first in search.propose(1):
        compilers.start(list(map(fixed.added_to, search.upcoming(compilers.count))))
        yield fixed.added_to(first)
    while wanted := {fixed.added_to(each): each for each in search.upcoming(compilers.count + 1)}:
        if (ready := compilers.first_ready(list(wanted), deadline)) is None:
            return
        search.take(wanted[ready])
        yield ready


def _run_on(
    executor: Executor, next_batch: Callable[[], Batch | None], deadline: float
) -> Generator[Outcome, None, None]:
    running: dict[Future[list[Outcome]], Batch] = {}
    try:
        while True:
            while len(running) < getattr(executor, "_max_workers", 16) and (batch := next_batch()):
                running[executor.submit(collect_trials, batch)] = batch
            finished, _ = wait(running, max(deadline - time.monotonic(), 0) + 2, FIRST_COMPLETED)
            if not finished:
                return
            for future in finished:
                schedules = running.pop(future).schedules
                if (error := future.exception()) is None:
                    yield from future.result()
                else:
                    yield from (Outcome(each, failure=f"its worker failed: {error}") for each in schedules)
    except BrokenExecutor as error:
        raise DeviceError(f"the executor has stopped: {error}", "What the search had found is kept.") from error
    finally:
        for future in running:
            future.cancel()


@contextlib.contextmanager
def _progress_bar(name: str, budget: float, wanted: bool | None) -> Iterator[Callable[[Tuning], None]]:
    """Shown on a terminal unless said."""
    if not (sys.stderr.isatty() if wanted is None else wanted):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn(f"tuning {name}"), BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    start = time.monotonic()
    with Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task("", total=budget)
        yield lambda tuning: bar.update(
            task,
            completed=time.monotonic() - start,
            description=f"{len(tuning.trials)} tried, best {tuning.speedup:.2f} of the default",
        )
