"""The tuner on kernels whose work depends on the tile size, so that no assertion rests on a close timing."""

import json
import math
import statistics
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from types import SimpleNamespace

import numpy as np
import pytest
from tests.runtime.test_arrays import Remote

import tilecast as tc
import tilecast.array as xp
from tilecast.lowering.schedule import Schedule
from tilecast.runtime import trials, tune
from tilecast.runtime.call import Call
from tilecast.runtime.child import Child
from tilecast.runtime.rehearsal import Rehearsal
from tilecast.runtime.trials import Batch, pack_job, run_trials
from tilecast.runtime.tuned import tuning_key
from tilecast.targets import find_target
from tilecast.tuning import results, search

FAST, WRONG, HANGS, CRASHES = 24, 40, 48, 56
SIZE = 64


@tc.kernel
def moody(x, flag):
    """Adds one in place. Tiles of FAST spare it a long wait, and three other sizes go wrong."""
    for i in tc.grid(x.shape[0]):
        size, spins = i.stop - i.start, 0
        limit = 0 if size == FAST or i.start > 0 else 3_000_000
        while spins < limit or size == HANGS:
            spins += 1 + tc.load(flag, (0,), hint="volatile")
        if size == CRASHES:
            tc.extern("raise", 9, dtype=None)
        x[i] = x[i] + tc.where(size == WRONG, 2, 1)


def tiles(size):
    return Schedule((("i", size),))


def arguments(size=SIZE):
    return np.arange(size, dtype=np.int32), np.zeros(1, np.int32)


@pytest.fixture(autouse=True)
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("TILECAST_TUNING", str(tmp_path / "tuning.json"))
    return tmp_path / "tuning.json"


@pytest.fixture
def few_candidates(monkeypatch):
    monkeypatch.setattr(search, "neighbours", lambda _: [[tiles(FAST), tiles(WRONG)], [], []])


def test_wrong_hanging_and_crashing_schedules_are_skipped():
    job = pack_job(Rehearsal.of(moody._definition, arguments()), "cpu")
    for size in WRONG, CRASHES, HANGS, FAST:  # compiled here, so that a busy machine is not taken for a hang
        Rehearsal.of(moody._definition, arguments()).launcher(tc.devices.find_device("cpu"), tiles(size))
    schedules = (*map(tiles, (WRONG, CRASHES, HANGS)), Schedule((("j", 8),)))
    outcomes = list(run_trials(Batch(job, schedules, to_beat=1e9, timeout=2, budget=300)))
    for trial, failure in zip(outcomes, ["x[0] is 2, not 1", "crashed", "hung", "no such loop"], strict=True):
        assert failure in trial.failure


@pytest.mark.parametrize(("gain", "credited"), [(1.25, [1.25, 1.0]), (2.0, [2.0, 2.0])])
def test_a_schedule_that_idles_cores_wins_only_by_a_plain_gain(gain, credited, monkeypatch):
    @tc.kernel
    def double(x):
        for i in tc.grid(x.shape[0]):
            x[i] = x[i] * 2

    monkeypatch.setenv("TILECAST_THREADS", "2")
    monkeypatch.setattr(trials, "time_in_turn", lambda *_: ([gain] * 20, [1.0] * 20))
    job = pack_job(Rehearsal.of(double._definition, (np.ones(1 << 18, np.int32),)), "cpu")
    answers = trials.try_each(iter([job, (tiles(1 << 16), 1.02), (tiles(1 << 18), 1.02)]).__next__)
    assert [trial.speedup for trial in islice(answers, 1, 3)] == credited


@tc.kernel
def total(x):
    y = tc.empty(x.shape[:1], x.dtype)
    for i in tc.grid(x.shape[0]):
        y[i] = tc.sum(x[i, :], axis=1)
    return y


def test_inputs_are_sent_again_after_a_wrong_result(monkeypatch):
    remote, x, faults = Remote(), np.ones((1, 4096), np.float32), iter([None, "a fault", None, None])
    monkeypatch.setattr(trials, "find_device", lambda _: remote)
    monkeypatch.setattr(trials.Expectation, "fault", lambda *_: next(faults))
    monkeypatch.setattr(trials, "time_in_turn", lambda *_: ([1.0] * 20, [1.0] * 20))
    job = pack_job(Rehearsal.of(total._definition, (x,)), "remote")
    answers = trials.try_each(iter([job, *[(Schedule(), 1.02)] * 4]).__next__)
    assert [remote.sent // x.nbytes for _ in islice(answers, 5)] == [1, 1, 1, 2, 2]


def test_a_candidate_is_checked_on_its_own_memory_and_timed_on_the_defaults(monkeypatch):
    def time_in_turn(_, launchers, *__):
        default, candidate = (launcher() for launcher in launchers)
        results = default.made[0], candidate.made[0]
        for each in results:
            each[:] = 0
        candidate()
        timed.append([each.tolist() for each in results])
        return [1.0] * 20, [1.0] * 20

    timed = []
    monkeypatch.setattr(trials, "time_in_turn", time_in_turn)
    job = pack_job(Rehearsal.of(total._definition, (np.ones((2, 8), np.float32),)), "cpu")
    _, outcome = islice(trials.try_each(iter([job, (tiles(1), 1.02)]).__next__), 2)
    assert (outcome.failure, timed) == (None, [[[8, 8], [0, 0]]])


@pytest.mark.parametrize("delays", [(1, 0, 0, 0), (1, 0, 1, 0), (1, 1, 0, 0), (1, 0, 0, 1), (0, 2, 1, 0)], ids=str)
@pytest.mark.parametrize("seconds", [7.5, 8, 8.5])
def test_a_cycle_in_the_devices_times_favours_neither_schedule(delays, seconds):
    upcoming = cycle(delays)
    device = SimpleNamespace(flush_cache=lambda: None, time=lambda work: work + next(upcoming))
    times = trials.time_in_turn(device, [lambda: 8, lambda: seconds], 32, None)
    usual = statistics.median(delays)
    assert trials.speedup_of(*times) == pytest.approx((8 + usual) / (seconds + usual))


def test_a_trial_says_which_schedules_give_one_code():
    job = pack_job(Rehearsal.of(total._definition, (np.ones((2, 8), np.float32),)), "cpu")
    schedules = tiles(1), Schedule((("i", 1),), stages=3), tiles(2)
    _, *outcomes = islice(trials.try_each(iter([job, *((each, 1e9) for each in schedules)]).__next__), 4)
    first, same, other = (each.code for each in outcomes)
    assert first == same != other


def test_later_calls_use_the_winner(path, few_candidates):
    x, flag = arguments()
    default = moody.source("c:native", x, flag)
    moody(*arguments())
    tuning = moody.tune(x, flag, budget=300, progress=True)
    assert tuning.schedule == json.loads(path.read_text())["results"][0]["schedule"] == {"tiles": {"i": FAST}}
    assert [trial.schedule for trial in tuning.skipped] == [{"tiles": {"i": WRONG}}] and "skipped 1" in str(tuning)
    np.testing.assert_array_equal(x, np.arange(SIZE))

    winner = moody.with_schedule(tiles={"i": FAST}).source("c:native", x, flag)
    assert moody.source("c:native", x, flag) == winner != default
    assert moody.source("c:native", *arguments(SIZE + 16)) != winner
    moody(x, flag)
    assert [prepared.lowered.source.text for prepared in moody._plans.values()] == [winner]
    np.testing.assert_array_equal(x, np.arange(SIZE) + 1)


def test_a_kept_schedule_that_is_too_large_for_a_call_gives_way_to_the_default(path):
    x, target = np.ones((3, 1024), np.float32), find_target("cuda:sm_80")
    default, call = total.source(target, x), Call(total._definition, (x,), None, runs=False)
    key = tuning_key(call.specialize(), call.arguments, target)
    results.keep(path, key, results.Record(tiles(4), 2.0), None)
    assert total.source(target, x) == total.with_schedule(tiles={"i": 4}).source(target, x) != default
    results.keep(path, key, results.Record(tiles(1024), 3.0), None)
    assert total.source(target, x) == default


def test_tilecast_arrays_are_timed_and_tuned_where_they_are(few_candidates):
    x = xp.ones((3, 8), device="sim:cuda:sm_90a")
    assert total.benchmark(x, rounds=np.int64(1)).device == total.tune(x, budget=np.float32(0.1)).device == x.device


def test_an_interrupted_search_keeps_what_it_found(path, monkeypatch):
    def interrupted(_):
        yield search.Outcome(tiles(FAST), 1e-6, 5.0)
        raise KeyboardInterrupt

    monkeypatch.setattr(tune, "run_trials", interrupted)
    with pytest.raises(KeyboardInterrupt):
        moody.tune(*arguments())
    assert json.loads(path.read_text())["results"][0]["speedup"] == 5.0


def test_a_kept_schedule_that_no_longer_wins_is_dropped(path, monkeypatch, few_candidates):
    for speedup, kept in ((1.5, 1), (1.01, 0)):
        monkeypatch.setattr(
            tune,
            "run_trials",
            lambda batch, speedup=speedup: (search.Outcome(each, 1.0, speedup) for each in batch.schedules),
        )
        moody.tune(*arguments())
        assert len(json.loads(path.read_text())["results"]) == kept


@pytest.mark.parametrize(("second", "then_kept"), [(0.99, [1.235]), (0.9, [])])
def test_a_lead_that_does_not_hold_leaves_the_file(second, then_kept, path, monkeypatch, few_candidates):
    def lucky_at_first(batch):
        for schedule in batch.schedules:
            yield search.Outcome(schedule, 1.0, next(timings.get(schedule, iter([1.0]))))
            kept.append([each.speedup for each in results.read(path).values()])

    timings, kept = {tiles(FAST): iter([1.23456, 1.0]), tiles(WRONG): iter([1.5, second])}, []
    monkeypatch.setattr(tune, "run_trials", lucky_at_first)
    tuning = moody.tune(*arguments())
    assert kept[:5] == [[], [1.235], [1.5], then_kept, []] and not tuning.best and len(tuning.trials) == 3


def test_a_kept_schedule_that_still_wins_outlasts_anothers_lost_lead(path, monkeypatch, few_candidates):
    def scripted(batch):
        return (search.Outcome(each, 1.0, next(timings.get(each, iter([1.0])))) for each in batch.schedules)

    monkeypatch.setattr(tune, "run_trials", scripted)
    for lucky in [1.0], [1.35, 0.9]:
        timings = {tiles(FAST): cycle([1.3]), tiles(WRONG): iter(lucky)}
        assert moody.tune(*arguments()).schedule == {"tiles": {"i": FAST}}
        assert [each.speedup for each in results.read(path).values()] == [1.3]


def test_the_speed_to_beat_falls_with_the_leaders(monkeypatch):
    def ask(_, question, timeout):
        if question == b"job":
            return 1.0
        asked.append(question[1])
        return search.Outcome(question[0], 1.0, next(speeds))

    asked, speeds = [], iter([1.5, 1.05, 1.1, 1.3])
    monkeypatch.setattr(Child, "ask", ask)
    list(run_trials(Batch(b"job", map(tiles, (1, 2, 1, 3)), to_beat=1.02, timeout=2, budget=300)))
    assert asked == [1.02, 1.5, 0, 1.1]


def test_tiles_grow_no_further_than_their_loops(monkeypatch):
    def longer_is_better(batch):
        for schedule in islice(batch.schedules, 60):
            yield search.Outcome(schedule, 1.0, math.prod(size for _, size in schedule.tiles) ** 0.1)

    monkeypatch.setattr(tune, "run_trials", longer_is_better)
    a, b = np.zeros((3000, 9000), np.float32), np.zeros((9000, 5000), np.float32)
    tuning = tc.kernels.matmul.tune(a, b, budget=300)
    assert tuning.schedule == {"tiles": {"i": 4096, "j": 8192, "r": 16384}}


def test_a_loop_of_unknown_length_counts_as_long_as_the_longest_axis(monkeypatch):
    def longer_is_quicker(batch):
        return (search.Outcome(each, 1.0, dict(each.tiles)["j"]) for each in islice(batch.schedules, 100))

    monkeypatch.setattr(tune, "run_trials", longer_is_quicker)
    heads = np.ones((1, 1, 1000, 16), np.float32)
    assert tc.kernels.attention.tune(heads, heads, heads, causal=True).schedule["tiles"]["j"] == 1024


def test_a_kept_schedule_outlasts_workers_that_fail(path, monkeypatch, few_candidates):
    monkeypatch.setattr(tune, "run_trials", lambda batch: (search.Outcome(each, 1.0, 3.0) for each in batch.schedules))
    moody.tune(*arguments())
    kept = path.read_text()
    with ThreadPoolExecutor(1) as failing:
        monkeypatch.setattr(tune, "collect_trials", lambda _: 1 / 0)
        assert "none was timed" in repr(moody.tune(*arguments(), executor=failing))
    with ThreadPoolExecutor(1, initializer=lambda: 1 / 0) as broken, pytest.raises(tc.DeviceError, match="has stopped"):
        moody.tune(*arguments(), executor=broken)
    assert path.read_text() == kept and '"speedup": 3.0' in kept


def test_a_hung_candidate_ends_with_its_tuner():
    with Child(trials.try_each) as process:
        assert process.ask(pack_job(Rehearsal.of(moody._definition, arguments()), "cpu"), 120) > 0
        assert process.ask((tiles(HANGS), 1.0), 2) is None
        process._questions.put(None)  # closes the pipe, as the tuner's death would
        assert process._process.wait(60) != 0


@pytest.mark.parametrize(
    ("device", "overrides"),
    [
        ("sim:hip:gfx942", {"assembly": True, "accumulators": "v", "instruction": "v_mfma_f32_16x16x16_f16"}),
        ("sim:cuda:sm_80", {"instruction": "fma", "images": (), "argument_buffer": True}),
        ("cpu", {"split": 1}),
    ],
)
def test_every_trial_has_the_overrides_that_the_search_does_not_vary(device, overrides, path, monkeypatch):
    def quicker_each_time(batch):
        return (search.Outcome(each, 1.0, 2 + k) for k, each in enumerate(islice(batch.schedules, 8)))

    monkeypatch.setattr(tune, "run_trials", quicker_each_time)
    kernel, a = tc.kernels.matmul.on(device), np.ones((256, 256), np.float16)
    kernel.tune(a, a)
    tuning = kernel.with_schedule(**overrides).tune(a, a)
    assert len({json.dumps(trial.schedule) for trial in tuning.trials}) == 8
    assert all(trial.schedule.items() >= overrides.items() for trial in tuning.trials)
    assert tuning.schedule == tuning.best.schedule and kernel.with_schedule(**tuning.schedule)
    assert [results.options_of(each.schedule) for each in results.read(path).values()] == [tuning.schedule]


def test_an_export_leaves_out_a_tuned_schedules_images(path, tmp_path):
    a, target = tc.spec((64, 64), tc.float32), "opencl+images"
    call = Call(tc.kernels.matmul._definition, (a, a, None), None, runs=False)
    key = tuning_key(call.specialize(), call.arguments, find_target(target))
    results.keep(path, key, results.Record(Schedule(images=("a",)), 2.0))
    assert "image2d_t" in tc.kernels.matmul.source(target, a, a)
    assert tc.kernels.matmul.export(tmp_path / "out", a, a, targets=target).ok


def test_a_damaged_file_stops_calls_and_searches(path):
    path.write_text("{")
    for use in (moody.tune, lambda *values: moody.source("c", *values)):
        with pytest.raises(tc.ArgumentError, match="json are damaged"):
            use(*arguments())
    assert path.read_text() == "{"


def test_bad_options_are_named():
    with pytest.raises(tc.ArgumentError, match="positive number"):
        moody.tune(*arguments(), budget=0)
    with pytest.raises(tc.ArgumentError, match="get_executor"):
        moody.tune(*arguments(), executor=object())
    with pytest.raises(tc.DeviceError, match="no schedules"):
        moody.on("interpreter").tune(*arguments())


@pytest.mark.sample
def test_a_search_spreads_over_a_dask_cluster(few_candidates):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        tuning = moody.tune(*arguments(), budget=300, executor=client.get_executor())
    assert tuning.schedule == {"tiles": {"i": FAST}} and len(tuning.trials) == 3
