import numpy as np
import pytest
from tests.runtime.test_arrays import Remote

import tilecast as tc
from tilecast import kernels
from tilecast.runtime import check
from tilecast.runtime.comparison import Tolerance, worst_difference
from tilecast.runtime.rehearsal import Rehearsal

HERE = ["interpreter"]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@tc.kernel
def accumulate(total, x):
    for i in tc.grid(x.shape[0]):
        total[i] = total[i] + x[i]


@tc.kernel
def doubled_but_for_cuda(x):
    y = tc.empty(x.shape, x.dtype)
    for i in tc.grid(x.shape[0]):
        y[i] = tc.inline({"cuda": "({0} * 3)"}, x[i], dtype=x.dtype, fallback=lambda value: value * 2)
    return y


@tc.kernel
def all_but_the_last(x):
    y = tc.empty(x.shape, x.dtype)
    for i in tc.grid(x.shape[0] - 1):
        y[i] = x[i]
    return y


def test_the_report_says_how_each_target_was_checked(monkeypatch):
    monkeypatch.setattr(check, "_open", lambda name, real=check._open: None if "cuda" in name else real(name))
    report = accumulate.check(normal(70), normal(70) * 2, targets=["c:native", "sim:cuda:sm_80", "cuda:sm_120"])
    assert report.ok
    assert [verdict.status for verdict in report] == ["ran", "simulated", "compiled"]
    assert "compiled only" in str(report)


def test_another_processors_text_is_not_said_to_have_run_on_it():
    report = accumulate.check(normal(70), normal(70), targets=["c:x86-64-v3", "c:aarch64"])
    assert report.ok and "simulated" in [verdict.status for verdict in report]


def test_a_report_with_nothing_checked_is_not_ok(monkeypatch):
    monkeypatch.setattr(check, "_open", lambda name: None)
    report = accumulate.check(normal(70), normal(70), targets="c")
    assert report["c"].status == "unchecked" and not report.ok


def test_a_wrong_target_fails_alone_and_shows_its_worst_element():
    x = np.array([0, 1, -7, 2], np.int32)
    report = doubled_but_for_cuda.check(x, targets=["c:native", "cuda:sm_80"])
    assert report["c:native"].ok and not report.ok
    assert "result[2] is -21, not -14" in str(report) and "3 of 4 elements" in str(report)


def test_arguments_are_left_as_they_were():
    total, x = normal(9)[::-1], normal(18)[::2]
    before = total.copy()

    def in_place(total, x):
        total += x
        x[:] = 0

    assert accumulate.check(total, x, targets=HERE, reference=in_place).ok
    assert accumulate.check(total, x=x, targets=HERE, reference=lambda total, x: total + x).ok
    assert not accumulate.check(total, x, targets=HERE, reference=lambda total, x: total - x).ok
    assert accumulate.check(total, total, targets=HERE, reference=lambda total, _: 2 * total).ok
    assert len(accumulate.benchmark(total, x, rounds=4).samples) == 4
    np.testing.assert_array_equal(total, before)
    np.testing.assert_array_equal(x, normal(18)[::2])


def test_copies_keep_strides_and_alignment():
    x = normal(40)[3::2]
    _, copy = Rehearsal.of(accumulate._definition, (normal(19), x)).arguments(private=True)
    assert copy.strides == x.strides and copy.ctypes.data % 64 == x.ctypes.data % 64
    assert not np.shares_memory(copy, x) and np.array_equal(copy, x)


def test_an_element_that_is_never_written_fails():
    report = all_but_the_last.check(np.zeros(5, np.float32), targets=HERE, reference=lambda x: x)
    assert report["interpreter"].worst.index == (4,) and not report.ok
    assert all_but_the_last.check(np.zeros(5, np.float32), targets=HERE).ok


@pytest.mark.parametrize(
    ("dtype", "fault"), [(tc.float64, 1e-11), (tc.float32, 1e-3), (tc.float16, 1e-2), (tc.bfloat16, 5e-2)]
)
def test_the_tolerance_follows_the_dtype(dtype, fault):
    a, b = normal(9, 3000, dtype=dtype), normal(3000, 7, dtype=dtype)
    exact = a.astype(np.float64) @ b.astype(np.float64)
    assert kernels.matmul.check(a, b, targets=HERE, reference=lambda a, b: exact).ok
    assert not kernels.matmul.check(a, b, targets=HERE, reference=lambda a, b: exact * (1 + fault)).ok
    assert kernels.matmul.check(a, b, targets=HERE, reference=lambda a, b: exact * (1 + fault), rtol=2 * fault).ok


def test_the_tolerance_grows_with_the_sums():
    rehearsals = [Rehearsal.of(kernels.matmul._definition, (normal(2, k), normal(k, 2), None)) for k in (16, 16384)]
    short, long = (each.tolerance({"result": normal(2, 2)}).relative for each in rehearsals)
    assert short < 1e-5 < long < 1e-4


@pytest.mark.parametrize(
    ("found", "expected", "wrong"),
    [
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1 + 1e-8], 0),
        ([np.nan, 1, -np.inf], [1, np.nan, np.inf], 3),
        ([np.inf, 1, 1], [1e300, 1, 1], 0),
        ([1e30, 1, 2], [1e30, 1, 1], 1),
    ],
)
def test_extreme_values_hide_nothing(found, expected, wrong):
    arrays = {"y": np.array(found, np.float32)}, {"y": np.array(expected, np.float64)}
    assert worst_difference(*arrays, Tolerance(1e-6)).wrong == wrong


def test_large_integers_must_be_equal():
    assert worst_difference({"y": np.array([2**62])}, {"y": np.array([2**62 + 1])}, Tolerance(1e-6)).wrong == 1


def test_a_reference_of_another_shape_fails():
    report = kernels.softmax.check(normal(2, 3), targets=HERE, reference=lambda x: x.T)
    assert not report.ok and "(2, 3), and (3, 2) was expected" in str(report)


def test_tensors_reach_the_reference_as_tensors():
    torch = pytest.importorskip("torch")
    assert kernels.softmax.check(
        torch.randn(3, 5).bfloat16(), targets=HERE, reference=lambda x: x.double().softmax(-1)
    ).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": ["cuda:sm_91"]}, "no target named"),
        ({"targets": []}, "is empty"),
        ({"targets": HERE, "reference": lambda x: None}, "returned 0 arrays"),
        ({"targets": HERE, "reference": normal(3)}, "must be a function"),
        ({"targets": HERE, "rtol": -1}, "0 or more"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(tc.ArgumentError, match=message):
        kernels.softmax.check(normal(2, 3), **options)


def test_each_round_of_a_benchmark_sees_the_same_arguments():
    rehearsal = Rehearsal.of(accumulate._definition, (np.zeros(3, np.int32), np.ones(3, np.int32)))
    launcher = rehearsal.launcher(check.find_device("interpreter"), accumulate._schedule)
    for _ in range(2):
        staged = launcher()
        staged()
        assert staged.call.values[0].tolist() == [1, 1, 1]


def test_a_benchmark_counts_arguments_and_results(device):
    timing = kernels.softmax.on(device).benchmark(normal(6, 77), rounds=2)
    assert (timing.bytes, len(timing.samples)) == (2 * 6 * 77 * 4, 2)
    assert "median of 2" in str(timing)


def test_a_rehearsal_on_a_device_with_its_own_memory():
    remote, x = Remote(), np.arange(5, dtype=np.float32)
    outputs = Rehearsal.of(all_but_the_last._definition, (x,)).outputs(remote, all_but_the_last._schedule)
    np.testing.assert_array_equal(outputs["result"], [0, 1, 2, 3, np.nan])
    remote.sent = 0
    all_but_the_last.on(remote).benchmark(x, rounds=9)
    assert remote.sent < 3 * x.nbytes


def test_launches_share_what_they_only_read_and_nothing_else():
    remote, sent, x = Remote(), {}, np.ones(4096, np.int32)
    rehearsal = Rehearsal.of(accumulate._definition, (np.zeros_like(x), x))
    for _ in range(2):
        launcher = rehearsal.launcher(remote, accumulate._schedule, sent)
        assert [rehearsal.outputs_of(launcher())["total"].max() for _ in range(2)] == [1, 1]
    assert remote.sent // x.nbytes == 1 + 4
    twins = Rehearsal.of(accumulate._definition, (x, x))
    launcher = twins.launcher(remote, accumulate._schedule)
    assert [twins.outputs_of(launcher())["total"].max() for _ in range(2)] == [2, 2]


@tc.kernel
def several(x, first):
    copy, is_large = tc.empty(x.shape, x.dtype), tc.empty(x.shape, tc.bool)
    for i in tc.grid(x.shape[0]):
        copy[i], is_large[i] = x[i], x[i] != x[0]
    for _ in tc.grid(tc.each(1)):
        first[()] = x[0]
    return copy, is_large


@pytest.mark.parametrize("dtype", [tc.complex64, tc.int4, tc.float8_e5m2, tc.uint64, np.dtype(">f4")], ids=str)
@pytest.mark.parametrize("size", [0, 3])
def test_outputs_of_any_kind(dtype, size):
    x, first = np.arange(1, size + 1).astype(dtype), np.zeros((), dtype)
    expected = x, np.arange(size) > 0, min(size, 1)
    assert several.check(x, first, targets=HERE, reference=lambda *_: expected).ok
    report = several.check(x, first, targets=HERE, reference=lambda *_: (*expected[:2], 6))
    assert not report.ok and report["interpreter"].worst.array == "first"
