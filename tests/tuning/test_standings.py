"""A lead counts only if it holds when it is timed again."""

from tilecast.lowering.schedule import Schedule
from tilecast.tuning.search import WRONG, Outcome
from tilecast.tuning.standings import Standings


def run(timings, spent=lambda trials: 0):
    """`timings` has what each trial of each tile size gives. The result is their order, and the best after each."""
    standings, tried, bests = Standings(), [], []
    schedules = [Schedule((("i", size),)) for size in timings]
    for schedule in standings.with_repeats(schedules, lambda: spent(len(tried))):
        tried.append(size := schedule.tiles[0][1])
        found = timings[size].pop(0)
        standings.record(Outcome(schedule, failure=found) if type(found) is str else Outcome(schedule, 1.0, found))
        bests.append(standings.best and standings.best.speedup)
    return tried, bests


def test_a_lucky_leader_gives_way_to_one_that_holds():
    tried, bests = run({1: [1.1, 1.12], 2: [1.3, 0.99], 3: [1.2, 1.0], 4: [1.05]})
    assert (tried, bests) == ([1, 2, 3, 4, 2, 3, 1], [1.1, 1.3, 1.3, 1.3, 1.1, 1.1, 1.1])


def test_a_leader_that_ends_as_a_loss_takes_the_lesser_leads_with_it():
    tried, bests = run({1: [1.1, 1.12], 2: [1.3, 0.95], 3: [1.2, 1.0], 4: [1.05]})
    assert (tried, bests) == ([1, 2, 3, 4, 2, 3, 1], [1.1, 1.3, 1.3, 1.3, None, None, None])


def test_the_default_stays_if_no_lead_holds():
    assert run({1: [1.0, 1.3], 2: [1.1, 0.99]}) == ([1, 2, 2, 1], [None, 1.1, None, None])


def test_the_search_goes_on_once_a_late_lead_is_confirmed():
    timings = {1: [1.0], 2: [1.1, 1.1], 3: [0.9], 4: [1.2, 1.2]}
    assert run(timings, lambda trials: 0.9 if trials >= 2 else 0)[0] == [1, 2, 2, 3, 4, 4]


def test_an_early_lead_is_watched_and_confirmed_once_it_is_late():
    timings = {1: [1.1, 1.1, 1.1], 2: [1.0], 3: [0.9], 4: [1.2, 1.2]}
    assert run(timings, lambda trials: 0.9 if trials >= 2 else 0)[0] == [1, 2, 1, 1, 3, 4, 4]


def test_the_winner_is_watched_through_the_search():
    timings = {1: [1.2, 1.3, 1.1, 1.2, 1.2], 2: [1.0], 3: [1.0], 4: [1.0]}
    tried, bests = run(timings, lambda trials: trials / 19)
    assert (tried, bests[-1]) == ([1, 2, 1, 3, 1, 4, 1, 1], 1.1)


def test_after_a_lead_has_turned_into_a_loss_only_a_greater_one_wins():
    timings = {1: [1.14, 0.92], 2: [1.12], 3: [1.11], 4: [1.3, 1.25]}
    assert run(timings, lambda trials: 0.1 if trials >= 2 else 0) == (
        [1, 2, 1, 3, 4, 4],
        [1.14, 1.14, None, None, 1.3, 1.25],
    )


def test_only_a_schedule_that_beats_all_others_has_been_timed_at_length():
    timings = {1: [1.5, 1.1, 1.1], 2: [1.4, 1.0], 3: [1.3, 1.0]}
    tried, bests = run(timings, lambda trials: 0.1 if trials >= 2 else 0)
    assert (tried, bests) == ([1, 2, 1, 3, 2, 3, 1], [1.5, 1.5, 1.1, 1.1, 1.1, 1.1, 1.1])


def test_a_wrong_repeat_loses_the_lead_and_a_crash_does_not():
    assert run({1: [1.5, f"{WRONG}: x[0]"], 2: ["it crashed"]}) == ([1, 2, 1], [1.5, 1.5, None])
    assert run({1: [1.5, "it crashed"]}) == ([1, 1], [1.5, 1.5])
