"""Loops and branches on run-time scalars. Python itself, running the same helper, is the reference."""

from itertools import pairwise

import numpy as np
import pytest
from tests.support import same, sampled, whole

import tilecast as tc


def ranges(a, b):
    total = 0
    for k in range(a):
        total += k * k
    for k in range(a, b):
        total = total * 3 % 1009 + k
    for k in range(b, a, -2):
        total = total * 5 % 1009 - k
    for k in range(-3, a, abs(b) + 1):
        total += k
    return total


def step_of_either_sign(a, b):
    total = 0
    for k in range(0, a * 3, b if b != 0 else 1):
        total = total * 2 % 997 + k
    return total


def branches(a, b):
    result = 7
    if a > b:
        result = a - b
    elif a == b or a < -5:
        if not b > 0:
            result = 100
    elif a > 0 and 2 < b <= 6:
        result = a * b
    else:
        result += 1
    return result + (1000 if a % 2 else -1000)


def breaks(a, b):
    total = 0
    for k in range(12):
        if k == a:
            break
        for m in range(k):
            if m > b:
                break
            total += m
        total += 100
    return total


def continues(a, b):
    total, k = 0, 0
    while k < a:
        k += 1
        if k % 3 == b:
            continue
        total += k
    for m in range(b):
        if m % 2 == 0:
            continue
        total += 50
    return total


def euclid(a, b):
    while b != 0:
        a, b = b, a % b
    return a


def rotates(a, b):
    c = a * 0 + 1
    for _ in range(a):
        a, b, c = b, c, a
    return a * 400 + b * 20 + c


def endless_until_break(a, b):
    steps = 0
    while True:
        steps += 1
        if a >= b:
            break
        a += 2
    return steps


def returns_early(a, b):
    if a < 0:
        return b
    for k in range(a):
        if k * k > b:
            return k + 100
    return euclid(a, b) - 50


def short_circuits(a, b):
    return (a and b) + 20 * (a or b) + (400 if not a else 0)


def bound_is_read_once(a, b):
    for k in range(a):
        a += 1
        b += k
    return a + b


def loosely_bound_operators_as_bounds(a, b):
    total = 0
    for k in range(a % 4):
        total += k + 1
    for k in range(b & 1, a | 2):
        total = total * 3 % 1009 + k
    for k in range(3 if a > b else 2):
        total = total * 5 % 1009 + k
    for k in range((a & 3) ^ (b & 6)):
        total = total * 7 % 1009 + k
    return total


def unrolls_python_loops(a, b):
    for factor, shift in zip((2, 3, 5), (1, 0, -1)):
        if factor == 3:
            a = a + b
        elif a > shift:
            a = a * factor
    return a


@tc.kernel
def apply_each(a, b, functions):
    out = tc.empty((len(functions), a.shape[0]), tc.int32)
    for p in tc.grid(tc.each(a.shape[0])):
        for row, function in enumerate(functions):
            out[row, p] = function(a[p], b[p])
    return out


@pytest.mark.parametrize(
    "functions",
    [
        (ranges, step_of_either_sign, branches, euclid, rotates, bound_is_read_once, unrolls_python_loops),
        (breaks, continues, endless_until_break, returns_early, short_circuits, loosely_bound_operators_as_bounds),
    ],
    ids=["loops and branches", "ways out"],
)
def test_scalar_helpers(device, functions):
    a, b = (each.ravel().astype(np.int32) for each in np.mgrid[-7:10, -4:9])
    for got, function in zip(apply_each.on(device)(a, b, functions), functions):
        same(got, np.array([function(*pair) for pair in zip(a.tolist(), b.tolist())], np.int32), function.__name__)


@tc.kernel
def halve_until_small(x, limit):
    out, rounds = tc.empty(x.shape, x.dtype), tc.empty(x.shape[:1], tc.int32)
    for r in tc.grid(tc.each(x.shape[0])):
        row, other, count = x[r, :], x[r, :] * 0, 0
        while tc.max(row, axis=0) > limit:
            row, count = row // 2, count + 1
            if tc.sum(row, axis=0) % 2 == 0:
                row, other = other + 1, row
            else:
                other = other - row
        out[r, :], rounds[r] = row + 2 * other, count
    return out, rounds


def test_tiles_are_carried_through_loops_and_branches_that_depend_on_them(device):
    x = whole(0, (9, 150), np.int32, 0, 1000) >> np.arange(9, dtype=np.int32)[:, None]
    got, rounds = halve_until_small.on(device)(x, 10)
    for r, row in enumerate(x):
        other, count = row * 0, 0
        while row.max() > 10:
            row, count = row // 2, count + 1
            row, other = (other + 1, row) if row.sum() % 2 == 0 else (row, other - row)
        same(got[r], row + 2 * other)
        assert rounds[r] == count


@tc.kernel
def first_block_above(x, limit):
    found, seen = tc.empty(x.shape[:1], tc.int32), tc.empty(x.shape[:1], x.dtype)
    for r in tc.grid(tc.each(x.shape[0])):
        position, total = -1, 0
        for j in tc.tiles(x.shape[1], size=32):
            if tc.any(x[r, j] > limit, axis=0):
                position = j.start + tc.argmax(x[r, j] > limit, axis=0)
                break
            total += tc.sum(x[r, j], axis=0)
        found[r], seen[r] = position, total
    return found, seen


def test_break_leaves_a_loop_over_tiles(device):
    x = whole(0, (5, 139), np.int32)
    places = [0, 31, 32, 138, -1]
    for r, place in enumerate(places[:-1]):
        x[r, place:] = 50
    found, seen = first_block_above.on(device)(x, 20)
    assert found.tolist() == places
    assert seen.tolist() == [x[r, : place // 32 * 32 if place >= 0 else None].sum() for r, place in enumerate(places)]


@tc.kernel
def segment_sums(values, starts):
    out = tc.empty((starts.shape[0] - 1, values.shape[1]), values.dtype)
    for s, j in tc.grid(tc.each(starts.shape[0] - 1), values.shape[1]):
        total = tc.zeros((j,), values.dtype)
        for r in tc.tiles(starts[s], starts[s + 1]):
            total += tc.sum(values[r, j] + 1, axis=0)
        out[s, j] = total
    return out


def test_loop_bounds_may_come_from_memory(device):
    values, starts = whole(0, (300, 21), np.float32), np.array([0, 0, 1, 18, 17, 290, 305], np.int32)
    padded = np.pad(values, ((0, 5), (0, 0))) + 1
    same(segment_sums.on(device)(values, starts), np.array([padded[a:b].sum(0) for a, b in pairwise(starts)]))


@tc.kernel
def centre_then_reverse(x, twice):
    n = x.shape[0]
    total, middle, out = tc.zeros((1,), x.dtype), tc.empty((n,), x.dtype), tc.empty((n,), x.dtype)
    for i in tc.grid(n):
        tc.atomic_add(total, (0,), tc.sum(x[i], axis=0))
    for i in tc.grid(n):
        middle[i] = x[i] - total[0]
    for i in tc.grid(n):
        out[i] = middle[n - 1 - i.index] * (2 if twice else 1)
    return out, total


@pytest.mark.parametrize("twice", [True, sampled(False)])
def test_several_grid_loops_run_in_order(device, twice):
    for n in (5003, 4999):
        x = whole(n, n, np.int32)
        out, total = centre_then_reverse.on(device)(x, twice)
        same(out, (x - x.sum(dtype=np.int32))[::-1] * (1 + twice))
        assert total[0] == x.sum()


@tc.kernel
def choose_by_scalars(x, mode, threshold):
    out = tc.full(x.shape, -1, x.dtype)
    for h, i in tc.grid(tc.each(x.shape[0]), x.shape[1]):
        tile = x[h, i]
        if mode == 0 and threshold > 0.5:
            tile = tile * 2
        elif h < mode:
            tile = -tile
        if h != 2:
            out[h, i] = tile
    return out


def test_branches_on_scalar_arguments(device):
    x = whole(0, (4, 45), np.float32)
    for mode, threshold, factors in [(0, 0.75, [2, 2, 2, 2]), (0, 0.25, [1, 1, 1, 1]), (2, 0.75, [-1, -1, 1, 1])]:
        want = x * np.array(factors, np.float32)[:, None]
        want[2] = -1
        same(choose_by_scalars.on(device)(x, mode, threshold), want)


@tc.kernel
def bounds_of_tiles(n, first):
    out = tc.zeros((3, n), tc.int32)
    for i in tc.grid(tc.tiles(first, n, size=24)):
        out[0, i], out[1, i], out[2, i] = i.start, i.stop, i.index
    return out


def test_a_pinned_size_is_honoured(device):
    for n, first in [(100, 0), (100, 7), (48, 0), (5, 9)]:
        index = np.arange(n)
        start = first + (index - first) // 24 * 24
        want = np.array([start, np.minimum(start + 24, n), index]) * (index >= first)
        same(bounds_of_tiles.on(device)(n, first), want.astype(np.int32))


@tc.kernel
def long_chain(x):
    out = tc.empty(x.shape, x.dtype)
    for i in tc.grid(x.shape[0]):
        value = x[i]
        for k in tuple(range(1500)):
            value = (value * 3) ^ k
        out[i] = value
    return out


@pytest.mark.sample
def test_a_chain_of_three_thousand_operations(device):
    want = x = np.array([1, 2, 3], np.uint32)
    for k in range(1500):
        want = (want * 3) ^ k
    same(long_chain.on(device)(x), want)
