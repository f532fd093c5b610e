"""Which of the schedules that a search has tried is the best, and which lead must still be confirmed."""

from collections.abc import Callable, Iterable, Iterator

from tilecast.lowering.schedule import Schedule
from tilecast.tuning.search import Outcome

LEAST_GAIN = 1.02
"""Timings repeat to 1 or 2%, so a smaller gain may be none."""


class Standings:
    """`outcomes` has one for each schedule: of two timings, the slower."""

    def __init__(self) -> None:
        self.outcomes: dict[Schedule, Outcome] = {}
        self._contenders: set[Schedule] = set()
        self._repeated: set[Schedule] = set()

    @property
    def best(self) -> Outcome | None:
        """Among those that were timed at length: each that took the lead, and each that was tried again."""
        best = _fastest(each for each in self.outcomes.values() if each.schedule in self._contenders)
        return best if _speed(best) > LEAST_GAIN else None

    def record(self, outcome: Outcome) -> None:
        if (first := self.outcomes.get(outcome.schedule)) is None:
            if _speed(outcome) > max(LEAST_GAIN, _speed(self.best)):
                self._contenders.add(outcome.schedule)
            self.outcomes[outcome.schedule] = outcome
        elif outcome.is_judged:
            self._contenders.add(outcome.schedule)
            self.outcomes[outcome.schedule] = min(first, outcome, key=_speed)

    def with_repeats(self, schedules: Iterable[Schedule], is_late: Callable[[], bool]) -> Iterator[Schedule]:
        """Late in a search and at its end, the leader is tried again, until one keeps its lead.

        The leader among many is partly lucky, and what else a machine is doing changes over a minute.
        """
        for schedule in schedules:
            yield schedule
            if is_late():
                yield from self._unconfirmed()
        yield from self._unconfirmed()

    def _unconfirmed(self) -> Iterator[Schedule]:
        while (leader := _fastest(self.outcomes.values())) and leader.speedup and leader.schedule not in self._repeated:
            self._repeated.add(leader.schedule)
            yield leader.schedule


def _speed(outcome: Outcome | None) -> float:
    return (outcome and outcome.speedup) or 0.0


def _fastest(outcomes: Iterable[Outcome]) -> Outcome | None:
    return max(outcomes, key=_speed, default=None)
