import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tests.runtime.kernels import copy, interpreted, scale

import tilecast as tc
from tilecast.runtime import call

X = np.arange(1, 101, dtype=np.float32)
OFFSET = 1


def test_a_repeated_call_does_nothing_again(work):
    kernel = tc.kernel(scale)
    for _ in range(3):
        np.testing.assert_array_equal(kernel.on("cpu")(X.copy(), 3), X * 3)
    assert work == {"traces": 1, "sources": 1, "plans": 1, "general calls": 1}


def test_a_new_float_keeps_the_plan_and_a_new_integer_the_binary(work):
    kernel = tc.kernel(scale)
    for factor in (1.0, -1.0, -2.0, 0.0, -0.0, np.nan, 1e300, np.float32(0.5), 1.0):
        with np.errstate(over="ignore"):
            want = X * np.float32(factor)
        assert kernel(X, factor).tobytes() == want.tobytes()
    assert work["plans"] == 1
    for factor in (-1, -2, 0, 1, 16, np.int64(7)):
        np.testing.assert_array_equal(kernel(X, factor), X * int(factor))
    assert (work["traces"], work["sources"]) == (2, 2)


def test_floats_that_decide_something_are_looked_at_again():
    @tc.kernel
    def clipped(x, limit):
        assert limit > 0
        y = tc.empty(x.shape, x.dtype)
        if limit > 10:
            limit = limit * 0.5
        for i in tc.grid(x.shape[0]):
            y[i] = tc.minimum(x[i], limit)
        return y

    for limit, top in ((4.0, 4), (5.0, 5), (40.0, 20), (4.0, 4), (50.0, 25)):
        assert clipped(X, limit).max() == top
    with pytest.raises(tc.ArgumentError, match="limit > 0"):
        clipped(X, -1.0)


def test_sizes_and_idle_strides_share_a_trace(work):
    kernel, wide = interpreted(copy), X.reshape(10, 10)
    for x in (wide, wide[:3, 2:], wide[:1], wide[:1, :1], X[None], wide[:0], wide[:, :0], wide[::-2], X[::7][:1, None]):
        np.testing.assert_array_equal(kernel(x), x)
    assert work["traces"] == 1
    np.testing.assert_array_equal(kernel(wide.T), wide.T)
    assert work["traces"] == 2


def test_guards_pick_among_variants(work):
    @interpreted
    def unrolled(x, count):
        y = tc.empty(x.shape, x.dtype)
        weights = [2] * tc.static(count)
        for i in tc.grid(x.shape[0]):
            y[i] = x[i] * sum(weights)
        return y

    for count in (1, 3):
        unrolled(X, count)
    traces = work["traces"]
    for count in (3, 1):
        np.testing.assert_array_equal(unrolled(X[:50], count), X[:50] * 2 * count)
    assert work["traces"] == traces


def test_compile_time_values_that_compare_equal_stay_apart():
    @interpreted
    def times(x, factors):
        y = tc.empty(x.shape, (x.dtype, tc.float32)[isinstance(factors[0], float)])
        for i in tc.grid(x.shape[0]):
            y[i] = x[i] * factors[0]
        return y

    ones = np.ones(2, np.int32)
    assert [times(ones, (factor,)).dtype for factor in (1, 1.0)] == [tc.int32, tc.float32]
    assert [np.signbit(times(ones, (zero,))[0]) for zero in (0.0, -0.0)] == [False, True]


def test_a_lambda_in_a_loop_is_traced_once_unless_it_closes_over_something(work):
    @interpreted
    def mapped(x, function):
        y = tc.empty(x.shape, x.dtype)
        for i in tc.grid(x.shape[0]):
            y[i] = function(x[i])
        return y

    for _ in range(3):
        np.testing.assert_array_equal(mapped(X, lambda v: v + 1), X + 1)
    assert work["traces"] == 1
    for step in (2, 3):
        np.testing.assert_array_equal(mapped(X, lambda v, step=step: v + step), X + step)


def test_a_changed_global_is_seen_on_the_fast_path(monkeypatch):
    @interpreted
    def shifted(x):
        y = tc.empty(x.shape, x.dtype)
        for i in tc.grid(x.shape[0]):
            y[i] = x[i] + OFFSET
        return y

    for offset in (1, 1, 5, 5):
        monkeypatch.setitem(globals(), "OFFSET", offset)
        np.testing.assert_array_equal(shifted(X), X + offset)


def test_alignment_is_part_of_a_plan(work):
    kernel = interpreted(scale)
    for start in (0, 4, 1, 5):
        np.testing.assert_array_equal(kernel(X[start : start + 8]), X[start : start + 8] * 2)
    assert work["plans"] == 2


def test_plans_are_bounded(monkeypatch):
    monkeypatch.setattr(call, "MOST_PLANS", 8)
    monkeypatch.setattr(sys.modules[tc.Kernel.__module__], "MOST_PLANS", 8)
    kernel = interpreted(scale)
    for size in [*range(30), 2]:
        np.testing.assert_array_equal(kernel(X[:size]), X[:size] * 2)
    assert len(kernel._plans) <= 8 and len(kernel._repeats) <= 8


def test_indices_widen_when_an_array_a_result_or_a_bound_is_large():
    def width(function, *arguments):
        return tc.kernel(function)._lower("c", *arguments).program.index

    def table(n):
        y = tc.empty((n, n), tc.uint8)
        for i, j in tc.grid(n, n):
            y[i, j] = 1
        return y

    def last(out, n):
        for p in tc.grid(tc.each(1)):
            for j in tc.tiles(n - 1, n):
                out[p] = tc.max(j.index, axis=0)

    assert [width(scale, tc.spec(size, tc.float32)) for size in (1 << 27, 1 << 28)] == [tc.int32, tc.int64]
    assert width(scale, np.broadcast_to(X[0], 1 << 31)) == tc.int64
    assert [width(table, n) for n in (1 << 14, 1 << 15)] == [tc.int32, tc.int64]
    out, kernel = np.zeros(1, np.int64), interpreted(last)
    for n in (5, 1 << 40, 7):
        kernel(out, n)
        assert out[0] == n - 1


def test_threads_share_one_compilation(work):
    kernel = tc.kernel(scale)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda factor: kernel(X, float(factor)), range(200)))
    np.testing.assert_array_equal(results, np.arange(200)[:, None] * X)
    assert (work["traces"], work["sources"]) == (1, 1)


def test_no_cache_keeps_an_array_alive():
    kernel = interpreted(scale)
    for _ in range(2):
        x = X.copy()
        alive = weakref.ref(x), weakref.ref(kernel(x))
        del x
        assert [each() for each in alive] == [None, None]
