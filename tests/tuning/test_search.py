import math

import pytest
from benchmarks.shuffled import BlindSearch
from tests import contract

import tilecast as tc
from tilecast import lowering
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.call import Call
from tilecast.targets import find_target
from tilecast.tuning.search import Fixed, Outcome, Search, neighbours, speedup_of


def test_the_search_climbs_from_far_away_past_failures_and_ends():
    def trial(schedule):
        tiles = dict(schedule.tiles)
        if tiles["i"] * tiles["j"] > 128 * 256:
            return Outcome(schedule, failure="too large")
        distance = abs(math.log2(tiles["i"] / 128)) + abs(math.log2(tiles["j"] / 256)) + abs(schedule.stages - 4)
        return Outcome(schedule, 1.0, 0.85**distance)

    search, tried = Search([Schedule((("i", 1024), ("j", 16)), stages=1)]), []
    while batch := search.propose(6):
        for schedule in batch:
            search.record(trial(schedule))
        tried += batch
    assert Schedule((("i", 128), ("j", 256)), stages=4) in tried[:60]
    assert len(set(tried)) == len(tried) < 400


def test_the_search_does_not_wander_among_schedules_that_give_one_code():
    search, tried = Search([Schedule(stages=3)]), []
    for _, schedule in zip(range(100), search):
        tried.append(schedule.stages)
        fitting = min(schedule.stages, 4)
        search.record(Outcome(schedule, 1.0, fitting / 4 + len(tried) / 1000, code=str(fitting)))
    assert sorted(tried) == [2, 3, 4, 5]


@pytest.mark.parametrize("seed", range(20))
def test_a_shuffled_search_without_the_default_comes_close_to_it_within_sixty_trials(seed):
    default, best = Schedule((("i", 128), ("j", 256), ("r", 64)), stages=4), 0
    search = BlindSearch([default], seed=seed)
    for _, schedule in zip(range(60), search):
        assert schedule != default
        distances = [math.log2(size / wanted) for (_, size), (_, wanted) in zip(schedule.tiles, default.tiles)]
        speed = 0.96 ** (sum(each**2 for each in distances) + abs(schedule.stages - 4))
        is_too_large = sum(distances) > 0.1
        search.record(Outcome(schedule, failure="too large") if is_too_large else Outcome(schedule, 1.0, speed))
        best = max(best, 0 if is_too_large else speed)
    assert best >= 0.95


def test_neighbours_are_valid_and_leave_unused_fields_alone():
    found = neighbours(Schedule((("i", 1),), warps=1))
    assert found == [[Schedule((("i", size),), warps=warps)] for size, warps in ((2, 1), (1, 2), (4, 1))]


def test_new_tiles_get_the_stages_that_suit_them():
    def refit(schedule):
        return Schedule(schedule.tiles, stages=256 // dict(schedule.tiles)["i"])

    search = Search([start := Schedule((("i", 64),), stages=4)], refit=refit)
    search.record(Outcome(*search.propose(1), 1.0, 1.0))
    tried = [(dict(each.tiles)["i"], each.stages) for each in search.propose(4)]
    assert tried == [(128, 2), (32, 8), (64, start.stages + 1), (64, start.stages - 1)]


def test_tiles_that_lose_the_ring_come_last():
    def refit(schedule):
        return Schedule(schedule.tiles, stages=2 if dict(schedule.tiles)["i"] <= 64 else None)

    search = Search([Schedule((("i", 64),), stages=2)], refit=refit)
    search.record(Outcome(*search.propose(1), 1.0, 1.0))
    assert [dict(each.tiles)["i"] for each in search.propose(9)] == [32, 64, 64, 48, 128, 256, 96]


def test_a_size_between_powers_of_two_steps_to_both_first():
    assert [each.tiles[0][1] for each in neighbours(Schedule((("j", 96),)))[0]] == [128, 64, 192, 48]


def test_a_close_seconds_likely_steps_come_before_the_bests_others():
    best, close, far = (Schedule((("i", size),), stages=2) for size in (16, 256, 4096))
    search = Search([best], [close, far])
    for schedule, speed in zip(search.propose(3), (1.0, 0.99, 0.85)):
        search.record(Outcome(schedule, 1.0, speed))
    tried = [(each.tiles[0][1], each.stages) for each in search.propose(8)]
    assert tried == [(32, 2), (8, 2), (512, 2), (128, 2), (16, 3), (16, 1), (256, 3), (256, 1)]


def test_tiles_of_loops_that_the_search_does_not_know_stay_fixed():
    start = Schedule((("i", 32),), warps=4)
    fixed = Fixed(Schedule((("h", 8), ("i", 32)), stages=1, warps=4), start)
    full = fixed.added_to(step := Schedule((("i", 64),), warps=8))
    assert full == Schedule((("i", 64), ("h", 8)), stages=1, warps=8) and fixed.taken_from(full) == step


def test_a_gain_within_the_noise_is_none():
    assert speedup_of([1.1] * 20, [1.0] * 19 + [9.0]) == 1.1
    assert speedup_of([1.1] * 20, [1.0] * 12 + [1.3] * 8) == 1.0
    assert speedup_of([1.1] * 5, [1.0] * 5) == 1.0
    assert speedup_of([2.0] * 3, [1.0] * 3) == 2.0
    assert speedup_of([0.5] * 3, [1.0] * 3) == 0.5


def test_launches_that_take_no_time_are_no_gain():
    assert speedup_of([0.0] * 20, [0.0] * 20) == speedup_of([1e-6] * 20, [0.0] * 20) == 1


def test_a_gpus_search_varies_every_grid_and_starts_from_the_main_one():
    @tc.kernel
    def totals(x):
        y = tc.empty(x.shape[:1], x.dtype)
        for i in tc.grid(x.shape[0]):
            acc = tc.zeros((i,), x.dtype)
            for r in tc.tiles(x.shape[1]):
                acc += tc.sum(x[i, r], axis=1)
            y[i] = acc
        return y, tc.zeros(3)

    choices = totals._lower("cuda:sm_90a", tc.spec((4096, 4096), tc.float32)).choices
    start, (main, filling) = choices.schedule(), choices.grids
    assert dict(start.tiles).keys() == {"i", "r", "fill"}
    assert start.warps * 32 == main.threads != filling.threads


def test_the_cost_models_next_choices_come_before_any_step():
    call = Call(contract.matmul._definition, [tc.spec((4096, 4096), tc.bfloat16)] * 2 + [None], None, runs=False)
    specialized = call.specialize()
    arguments = specialized.variant.trace.program, find_target("cuda:sm_90a")
    default = lowering.choose(*arguments, Schedule(), specialized.host.numbers).schedule()
    rivals = lowering.rivals(*arguments, specialized.host.numbers)
    assert rivals[0] == default and (("i", 256), ("j", 128), ("r", 64)) in [each.tiles for each in rivals[:4]]
    assert Search([default], rivals).propose(len(rivals)) == rivals
    assert (("i", 128), ("j", 224), ("r", 64)) in [each.tiles for each in rivals[-4:]]
