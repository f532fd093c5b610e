"""Which schedule to try next: best first, outward from the cost model's choice."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from tilecast.lowering.schedule import Schedule

Refit = Callable[[Schedule], Schedule]

_COUNTS = ("stages", "warps", "cluster", "split")

_WORTH_EXPLORING = 0.8
"""The share of the best speed below which a schedule's neighbours are left alone."""

_PROMISE = (1.0, 0.95, 0.88, 0.8)
"""What each tier of steps is worth, so that the likely steps from a close second precede the others from the best."""
_TIERS = range(len(_PROMISE))

WRONG = "its result differs from the default's"

ENOUGH_ROUNDS, PLAIN_GAIN = 8, 1.5
"""Fewer rounds are all won by luck too often, so they show only a gain that no noise gives."""

CYCLE = 4
"""On an H200, a launch's place in a cycle of this many changes its time by most of a microsecond."""


@dataclass(frozen=True)
class Trial:
    """A schedule's time and its speed as a ratio to the default's, or why it was skipped.

    `schedule` holds the arguments of `with_schedule`.
    """

    schedule: dict[str, Any]
    seconds: float | None = None
    speedup: float | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Outcome:
    """A `Trial` as the search sees it. `code` is a digest of the source that was timed."""

    schedule: Schedule
    seconds: float | None = None
    speedup: float | None = None
    failure: str | None = None
    code: str | None = None

    @property
    def is_judged(self) -> bool:
        """Whether the trial says something of its schedule. A hang or a crash may be the machine's fault."""
        return self.failure is None or self.failure.startswith(WRONG)


class Fixed:
    """The overrides that a search from `start` does not vary. It runs without them, and every trial has them."""

    def __init__(self, overrides: Schedule, start: Schedule) -> None:
        self._tiles = tuple(each for each in overrides.tiles if each[0] not in dict(start.tiles))
        given = {name: value for name, value in vars(overrides).items() if value is not None}
        self._settings = {name: value for name, value in given.items() if getattr(start, name) is None}

    def added_to(self, schedule: Schedule) -> Schedule:
        return replace(schedule, tiles=schedule.tiles + self._tiles, **self._settings)

    def taken_from(self, schedule: Schedule) -> Schedule:
        tiles = tuple(each for each in schedule.tiles if each[0] not in dict(self._tiles))
        unset: dict[str, Any] = dict.fromkeys(self._settings)
        return replace(schedule, tiles=tiles, **unset)


def ratios_of(default: Sequence[float], candidate: Sequence[float]) -> list[float]:
    """Of times taken in turn, in rising order: one for each cycle if there are enough, else one for each round."""
    if len(default) >= CYCLE * ENOUGH_ROUNDS:
        default, candidate = _by_cycle(default), _by_cycle(candidate)
    # A call that launches nothing takes no time on some devices' clocks.
    return sorted(before / after if before and after else 1.0 for before, after in zip(default, candidate, strict=True))


def _by_cycle(times: Sequence[float]) -> list[float]:
    return [statistics.median(times[stop - CYCLE : stop]) for stop in range(CYCLE, len(times) + 1, CYCLE)]


def speedup_of(default: Sequence[float], candidate: Sequence[float]) -> float:
    """The median ratio of times taken in turn. It counts as a gain only if noise is unlikely to have given it."""
    ratios = ratios_of(default, candidate)
    # The sign test: 199 times in 200, the true median lies above this one.
    least = ratios[max(int(len(ratios) / 2 - 1.3 * math.sqrt(len(ratios))), 0)]
    is_gain = least > (1 if len(ratios) >= ENOUGH_ROUNDS else PLAIN_GAIN)
    return statistics.median(ratios) if is_gain else min(statistics.median(ratios), 1.0)


class Search:
    """Tries the `starts` and their `rivals`, then steps from the fastest so far, the likeliest first.

    `refit` gives a schedule the stages, warps and so on that suit its tiles.
    """

    def __init__(
        self, starts: Sequence[Schedule], rivals: Sequence[Schedule] = (), refit: Refit = lambda schedule: schedule
    ) -> None:
        self._starts, self._rivals, self._refit = starts, rivals, cache(refit)
        self._origins: dict[Schedule, Schedule | None] = {}
        self._upcoming: dict[Schedule, Schedule | None] = {}
        self._speeds: dict[Schedule, float] = {}
        self._failed: list[Schedule] = []
        self._first_with: dict[str, Schedule] = {}

    def __iter__(self) -> Iterator[Schedule]:
        """One schedule at a time, each chosen in the light of what has been recorded by then."""
        while chosen := self.propose(1):
            yield from chosen

    def propose(self, count: int) -> list[Schedule]:
        """Up to `count` new schedules. There may be more once those still running have been recorded."""
        chosen = self.upcoming(count)
        for schedule in chosen:
            self.take(schedule)
        return chosen

    def upcoming(self, count: int) -> list[Schedule]:
        """What `propose` would give now. Each stays new until it is taken."""
        self._upcoming = {}
        for schedule, origin in self._in_order():
            if len(self._upcoming) == count:
                break
            if schedule not in self._origins:
                self._upcoming.setdefault(schedule, origin)
        return list(self._upcoming)

    def take(self, schedule: Schedule) -> None:
        self._origins[schedule] = self._upcoming[schedule]

    def record(self, outcome: Outcome) -> None:
        """The back end cuts down what does not fit, so many schedules give one code. Steps go only from the first."""
        if outcome.speedup is None:
            self._failed.append(outcome.schedule)
        elif not outcome.code or self._first_with.setdefault(outcome.code, outcome.schedule) == outcome.schedule:
            self._speeds[outcome.schedule] = outcome.speedup

    def steps_from(self, schedule: Schedule) -> list[list[Schedule]]:
        """Tiles that cost the kernel its ring or its copy engine are slow to compile and to run, so they come last."""
        tiers = [
            [each if each.tiles == schedule.tiles else self._refit(each) for each in steps]
            for steps in neighbours(schedule)
        ]
        misfits = [each for steps in tiers for each in steps if not _heeded(schedule) <= _heeded(each)]
        return [*([each for each in steps if each not in misfits] for steps in tiers), misfits]

    def _tiers_around(self, schedule: Schedule) -> list[list[Schedule]]:
        """The step that gained on the way here, taken again, leads the first tier. A step back ends the last."""
        tiers, origin = self.steps_from(schedule), self._origins.get(schedule)
        if origin is None or self._speeds.get(schedule, 0) <= self._speeds.get(origin, 0):
            return tiers
        onward, back = (
            [each for steps in tiers for each in steps if _step(schedule, each) == step]
            for step in (_step(origin, schedule), _step(schedule, origin))
        )
        tiers = [[each for each in steps if each not in back] for steps in tiers]
        return [onward + tiers[0], *tiers[1:-1], tiers[-1] + back]

    def _in_order(self) -> Iterator[tuple[Schedule, Schedule | None]]:
        """Each with the schedule that it is a step from. Until one works, the search goes on from those that fail."""
        yield from ((start, None) for start in (*self._starts, *self._rivals))
        least = _WORTH_EXPLORING * max(self._speeds.values(), default=0)
        promising = [(each, tier) for each, speed in self._speeds.items() if speed >= least for tier in _TIERS]
        promising.sort(key=lambda pair: -self._speeds[pair[0]] * _PROMISE[pair[1]])
        others = [self._starts[-1], *([] if promising else sorted(self._failed, key=_footprint))]
        around = cache(self._tiers_around)
        for origin, tier in [*promising, *itertools.product(others, _TIERS)]:
            yield from ((each, origin) for each in around(origin)[tier])


def _sizes(schedule: Schedule) -> list[int]:
    return [*(size for _, size in schedule.tiles), *(getattr(schedule, field) or 1 for field in _COUNTS)]


def _heeded(schedule: Schedule) -> set[str]:
    return {field for field in _COUNTS if getattr(schedule, field) is not None}


def _footprint(schedule: Schedule) -> int:
    return math.prod(_sizes(schedule))


def _step(origin: Schedule, schedule: Schedule) -> list[float]:
    """By what factor each tile changes, or if none does each count."""
    factors = [new / old for old, new in zip(_sizes(origin), _sizes(schedule))]
    return factors if origin.tiles == schedule.tiles else factors[: len(origin.tiles)]


def neighbours(schedule: Schedule) -> list[list[Schedule]]:
    """The schedules one step away, in tiers from the likeliest gains on. Fields that are None stay so."""
    names = [name for name, _ in schedule.tiles]
    groups = [names, *([name] for name in names)]
    coarse = [_rounded(schedule, name, direction) for name in names for direction in (math.ceil, math.floor)]
    coarse += [_scaled(schedule, dict.fromkeys(group, factor)) for factor in (2, 0.5) for group in groups]
    # A tile's area is bounded by registers or caches, so one side often grows only if another shrinks.
    others = [_scaled(schedule, {grown: 2, shrunk: 0.5}) for grown in names for shrunk in names if grown != shrunk]
    for field in _COUNTS:
        if (value := getattr(schedule, field)) is not None:
            steps = (value + 1, value - 1) if field == "stages" else (value * 2, value // 2)
            others += [replace(schedule, **{field: step}) for step in steps if step >= 1]
    if schedule.swap_operands is not None:
        others.append(replace(schedule, swap_operands=not schedule.swap_operands))
    # Long steps cross plateaus, where one doubling gains less than the noise.
    odd = [_scaled(schedule, dict.fromkeys(group, factor)) for factor in (4, 1.5, 0.75) for group in groups]
    return [[each for each in dict.fromkeys(tier) if each != schedule] for tier in (coarse, others, odd)]


def _scaled(schedule: Schedule, factors: dict[str, float]) -> Schedule:
    def scale(size: int, factor: float) -> int:
        scaled = size * factor
        return int(scaled) if scaled.is_integer() and (factor in (4, 2, 0.5) or scaled % 8 == 0) else size

    tiles = tuple((name, scale(size, float(factors.get(name, 1)))) for name, size in schedule.tiles)
    return replace(schedule, tiles=tiles)


def _rounded(schedule: Schedule, rounded: str, direction: Callable[[float], int]) -> Schedule:
    """With one tile at the next power of two, which no doubling reaches from a size such as 96."""
    tiles = tuple((name, 2 ** direction(math.log2(size)) if name == rounded else size) for name, size in schedule.tiles)
    return replace(schedule, tiles=tiles)
