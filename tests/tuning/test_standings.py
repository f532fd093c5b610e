"""A lead counts only if it holds when it is timed again."""

from tilecast.lowering.schedule import Schedule
from tilecast.tuning.search import WRONG, Outcome
from tilecast.tuning.standings import Standings


def run(timings, late_from=99):
    """`timings` has what each trial of each tile size gives. The result is their order, and the best after each."""
    standings, tried, bests = Standings(), [], []
    schedules = [Schedule((("i", size),)) for size in timings]
    for schedule in standings.with_repeats(schedules, lambda: len(tried) >= late_from):
        tried.append(size := schedule.tiles[0][1])
        found = timings[size].pop(0)
        standings.record(Outcome(schedule, failure=found) if type(found) is str else Outcome(schedule, 1.0, found))
        bests.append(standings.best and standings.best.speedup)
    return tried, bests


def test_a_lucky_leader_gives_way_to_one_that_holds():
    tried, bests = run({1: [1.1, 1.12], 2: [1.3, 0.95], 3: [1.2, 1.0], 4: [1.05]})
    assert (tried, bests) == ([1, 2, 3, 4, 2, 3, 1], [1.1, 1.3, 1.3, 1.3, 1.1, 1.1, 1.1])


def test_the_default_stays_if_no_lead_holds():
    assert run({1: [1.0, 1.3], 2: [1.1, 0.99]}) == ([1, 2, 2, 1], [None, 1.1, None, None])


def test_the_search_goes_on_once_a_late_lead_is_confirmed():
    assert run({1: [1.1, 1.1], 2: [1.0], 3: [0.9], 4: [1.2, 1.2]}, late_from=2)[0] == [1, 2, 1, 3, 4, 4]


def test_a_wrong_repeat_loses_the_lead_and_a_crash_does_not():
    assert run({1: [1.5, f"{WRONG}: x[0]"], 2: ["it crashed"]}) == ([1, 2, 1], [1.5, 1.5, None])
    assert run({1: [1.5, "it crashed"]}) == ([1, 1], [1.5, 1.5])
