"""Which of the schedules that a search has tried is the best, and which lead must still be confirmed."""

from collections.abc import Callable, Iterable, Iterator

from tilecast.lowering.schedule import Schedule
from tilecast.tuning.search import Outcome

LEAST_GAIN = 1.02
"""Timings repeat to 1 or 2%, so a smaller gain may be none."""

_WATCHES = 10
"""How many times in its budget a search looks whether its winner still wins."""

_LATE = 0.8
"""The share of the budget after which a lead is confirmed before anything new is tried."""


class Standings:
    """`outcomes` has one for each schedule: of its timings, the slowest. `earlier` is an earlier search's winner."""

    def __init__(self, earlier: Schedule | None = None) -> None:
        self._earlier = earlier
        self.outcomes: dict[Schedule, Outcome] = {}
        self._contenders: set[Schedule] = set()
        self._repeated: set[Schedule] = set()
        self._least_gain = LEAST_GAIN

    @property
    def best(self) -> Outcome | None:
        """Among those that were timed at length: each that took the lead, and each that was tried again."""
        contenders = (each for each in self.outcomes.values() if each.schedule in self._contenders)
        return _fastest(filter(self._wins, contenders))

    def _wins(self, outcome: Outcome) -> bool:
        """The user keeps an earlier winner until its own timings fail it."""
        return _speed(outcome) > (LEAST_GAIN if outcome.schedule == self._earlier else self._least_gain)

    def record(self, outcome: Outcome) -> None:
        if (first := self.outcomes.get(outcome.schedule)) is None:
            if _speed(outcome) > max(LEAST_GAIN, _speed(_fastest(self.outcomes.values()))):
                self._contenders.add(outcome.schedule)
            self.outcomes[outcome.schedule] = outcome
        elif outcome.is_judged:
            self._contenders.add(outcome.schedule)
            self.outcomes[outcome.schedule] = min(first, outcome, key=_speed)
            # A lead that turns into a loss shows how much this machine's changing state can give.
            if outcome.speedup and outcome.speedup < 1 / LEAST_GAIN:
                self._least_gain = max(self._least_gain, _speed(first))

    def with_repeats(self, schedules: Iterable[Schedule], spent: Callable[[], float]) -> Iterator[Schedule]:
        """The winner is tried again now and then. Late and at the end, so is the leader, until one keeps its lead.

        The leader among many is partly lucky, and what else a machine is doing changes over a minute.
        `spent` gives the share of the budget that has passed.
        """
        watches = 0
        for schedule in schedules:
            yield schedule
            if (due := int(spent() * _WATCHES)) > watches:
                watches = due
                if (best := self.best) and best.schedule != schedule:
                    yield best.schedule
            if spent() >= _LATE:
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
