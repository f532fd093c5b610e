"""Scans and sorts, across registers, lanes and warps."""

import numpy as np
import pytest
from tests.support import long_run, normal, same, sampled, whole

import tilecast as tc

HOPPER = "sim:cuda:sm_90a"
DEVICES = [HOPPER, *map(long_run, ["sim:hip:gfx942", "sim:metal", "opencl", "webgpu", "webgpu:wgsl"])]


def compose(first, second):
    """Of maps x -> a * x + b, which is associative and not commutative."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def recurrence(a, b):
    states, state = np.empty_like(b), np.zeros_like(b[:, 0])
    for k in range(a.shape[1]):
        states[:, k] = state = state * a[:, k] + b[:, k]
    return states


def maps(length):
    return np.random.default_rng(length).integers(-999, 999, (2, 3, length), dtype=np.int32) | 1


@tc.kernel
def fold_rows(a, b):
    states, last = tc.empty(a.shape, a.dtype), tc.empty(a.shape[:1], a.dtype)
    for i in tc.grid(a.shape[0]):
        states[i, :] = tc.scan(compose, (a[i, :], b[i, :]), 1, (1, 0))[1]
        last[i] = tc.reduce(compose, (a[i, :], b[i, :]), 1, (1, 0))[1]
    return states, last


@tc.kernel
def cumulative_sums(x):
    y = tc.empty(x.shape, x.dtype)
    for i in tc.grid(x.shape[0]):
        y[i, :] = tc.cumulative_sum(x[i, :], axis=1)
    return y


@tc.kernel
def order_of_rows(x):
    order = tc.empty(x.shape, tc.int32)
    for i in tc.grid(x.shape[0]):
        order[i, :] = tc.argsort(x[i, :], axis=1)
    return order


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("length", [2500, sampled(7), sampled(2), long_run(64), long_run(16383)])
def test_scans_keep_their_order(device, length):
    a, b = maps(length)
    states, last = fold_rows.on(device)(a, b)
    same(states, recurrence(a, b))
    same(last, states[:, -1])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tile", [sampled(5), long_run(1), long_run(300)])
def test_scans_down_the_tiles_of_a_ragged_loop(device, tile):
    @tc.kernel
    def chain(a, b):
        states = tc.empty(a.shape, a.dtype)
        for j in tc.grid(a.shape[1]):
            state = tc.zeros((j,), a.dtype)
            for i in tc.tiles(a.shape[0], size=tile):
                scales, offsets = tc.scan(compose, (a[i, j], b[i, j]), 0, (1, 0))
                states[i, j] = state[None, :] * scales + offsets
                scale, offset = tc.reduce(compose, (a[i, j], b[i, j]), 0, (1, 0))
                state = state * scale + offset
        return states

    a, b = maps(2 * tile + 3)
    same(chain.on(device)(a.T.copy(), b.T.copy()), recurrence(a, b).T)


@pytest.mark.sample
def test_a_scan_adds_nothing_of_its_own():
    x = whole(0, (3, 1000), np.float32)
    x[0], x[1, 130], x[1, 700], x[2, 999] = -0.0, np.inf, -np.inf, np.nan
    with np.errstate(all="ignore"):
        same(cumulative_sums.on(HOPPER)(x), x.cumsum(1), signed_zero=True)


@pytest.mark.sample
def test_a_combiner_may_branch_on_outer_scalars():
    @tc.kernel
    def running_total(x, modulus):
        y = tc.empty(x.shape, x.dtype)
        for i in tc.grid(x.shape[0]):

            def add(a, b):
                if a + b < modulus:
                    return a + b
                return (a + b) % modulus

            y[i, :] = tc.scan(add, x[i, :], 1, 0)
        return y

    x = maps(200)[0] % 7
    same(running_total.on(HOPPER)(x, 7), (x.cumsum(1) % 7).astype(np.int32))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dtype", "length"),
    [
        ("float32", 1100),
        sampled("int64", 47),
        *(long_run("int16", length) for length in (2, 3, 17, 100)),
        long_run("uint8", 16384),
        long_run("float32", 16384),
        long_run("uint64", 64),
    ],
)
def test_sorts_are_stable(device, dtype, length):
    limits = np.iinfo("int32" if dtype == "float32" else dtype)
    values = np.array([limits.min, limits.max, limits.max - 1, 0, 1, 77], limits.dtype).astype(dtype)
    x = np.random.default_rng(length).choice(values, (3, length))
    if dtype == "float32":
        x[0] = normal(0, length)
        x[:, 5::97], x[:, 6::89], x[:, 7::83] = np.nan, -np.inf, -0.0
    same(order_of_rows.on(device)(x), np.argsort(x, axis=1, kind="stable").astype(np.int32))


@pytest.mark.parametrize("tile", [sampled(12), long_run(1), long_run(8)])
def test_sorting_along_a_ragged_loop(tile):
    @tc.kernel
    def sort_pieces(x):
        y = tc.empty(x.shape, x.dtype)
        for i in tc.grid(tc.tiles(x.shape[0], size=tile)):
            y[i, :] = tc.sort(x[i, :], axis=0)
        return y

    x = whole(0, (29, 3), np.int32)
    x[::4] = np.iinfo(np.int32).max
    same(sort_pieces.on(HOPPER)(x), np.concatenate([np.sort(x[k : k + tile], 0) for k in range(0, 29, tile)]))


def test_a_scan_of_a_long_row_has_one_barrier():
    text = cumulative_sums.source("cuda:sm_90a", tc.spec((4096, 4096), tc.float32))
    assert text.count("__syncthreads") == 1 and "float4" in text


def test_a_sort_of_short_rows_stays_within_warps():
    text = order_of_rows.source("cuda:sm_90a", tc.spec((65536, 256), tc.float32))
    assert "shuffle_xor(records" in text and "shown" not in text
