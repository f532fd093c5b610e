"""Integer arguments that change from call to call."""

import numpy as np
import pytest

import tilecast as tc
from tilecast.runtime.call import Call
from tilecast.targets import find_target

X = np.arange(64, dtype=np.int64)


def put(rows, x, position, shift):
    assert position < rows.shape[0]
    for i in tc.grid(x.shape[0]):
        rows[position, i] = x[i] + (2 * shift + 1)


def test_positions_and_seeds_need_no_new_plan(work):
    kernel, rows = tc.kernel(put), np.zeros((40, 64), np.int64)
    for position in range(40):
        kernel(rows, X, position, position - 7 << 40)
    np.testing.assert_array_equal(rows, X + 2 * (np.arange(40)[:, None] - 7 << 40) + 1)
    assert work["general calls"] == 1


def test_they_are_still_checked():
    kernel, rows = tc.kernel(put), np.zeros((4, 64), np.int64)
    kernel(rows, X, 0, 0)
    with pytest.raises(tc.ArgumentError, match="position < rows"):
        kernel(rows, X, 4, 0)
    with pytest.raises(tc.ArgumentError, match="does not fit in 64 bits"):
        kernel(rows, X, 0, 1 << 64)
    kernel(rows, X, 3 - (1 << 32), 0)
    assert not rows[1:].any()


def test_an_integer_that_shapes_the_call_keeps_a_plan_for_each_value(work):
    @tc.kernel
    def head(x, start, count, shift, negate):
        y, rest = tc.empty(count, x.dtype), x[start:]
        for i in tc.grid(count):
            y[i] = -rest[i] if tc.static(negate) else rest[i] + shift
        return y

    calls = [(0, 5, 0), (2, 5, 0), (2, 9, 0), (2, 9, 1)]
    for shift in range(3):
        for start, count, negate in calls:
            part = X[start : start + count]
            np.testing.assert_array_equal(head(X, start, count, shift, negate), -part if negate else part + shift)
    assert work["general calls"] == len(calls)


def test_an_integer_may_be_a_counter_in_one_variant_only():
    @tc.kernel
    def either(x, n, cuts):
        y = tc.empty(n if cuts else x.shape[0], x.dtype)
        for i in tc.grid(y.shape[0]):
            y[i] = x[i.index] + n
        return y

    for n, cuts in [(3, False), (4, False), (3, True), (4, True), (5, False), (6, False), (5, False), (3, True)]:
        np.testing.assert_array_equal(either(X, n, cuts), (X[:n] if cuts else X) + n)


@pytest.mark.parametrize("target", ["cuda:sm_90a", "c:native"])
def test_a_bound_that_a_schedule_rests_on_is_no_counter(target):
    @tc.kernel
    def total(x, out, length, shift):
        for p in tc.grid(tc.each(1)):
            found = tc.zeros((), x.dtype)
            for r in tc.tiles(length):
                found += tc.sum(x[r] + shift, axis=0)
            out[p] = found

    call = Call(total._definition, (X, X[:1].copy(), 48, 1), None, runs=False)
    call.lower(find_target(target), total._schedule)
    assert list(call.specialize().variant.counters) == [3]
