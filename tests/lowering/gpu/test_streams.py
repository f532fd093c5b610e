"""Grids without products."""

import re

import numpy as np
import pytest
from tests import contract
from tests.support import long_run, same, sampled, whole

import tilecast as tc

DEVICES = ["sim:cuda:sm_90a", *map(long_run, ["sim:hip:gfx942", "sim:metal", "opencl", "webgpu", "webgpu:wgsl"])]


@tc.kernel
def row_statistics(x):
    total, top = tc.empty(x.shape[:1], tc.float32), tc.empty((x.shape[0], 1), tc.float32)
    for i in tc.grid(x.shape[0]):
        sums, tops = tc.full((i,), 3, tc.float32), tc.full((i, 1), -5, tc.float32)
        for j in tc.tiles(x.shape[1]):
            part = x[i, j].astype(tc.float32)
            sums += tc.sum(part + 1, axis=1)
            tops = tc.maximum(tc.max(part, axis=1, keepdims=True), tops)
        total[i], top[i, :] = sums, tops
    return total, top


@tc.kernel
def column_sums(x):
    y = tc.empty(x.shape[1:], x.dtype)
    for j in tc.grid(x.shape[1]):
        sums = tc.zeros((j,), x.dtype)
        for i in tc.tiles(x.shape[0]):
            sums += tc.sum(x[i, j], axis=0)
        y[j] = sums
    return y


@tc.kernel
def running_sums(x):
    """The loop reads what it carries, so each step needs the whole sum."""
    y = tc.empty(x.shape, x.dtype)
    for i in tc.grid(x.shape[0]):
        sums = tc.zeros((i,), x.dtype)
        for j in tc.tiles(x.shape[1]):
            y[i, j] = tc.cumulative_sum(x[i, j], axis=1) + sums[:, None]
            sums += tc.sum(x[i, j], axis=1)
    return y


def loops(text):
    """The body of each loop over tiles."""
    return re.findall(r"^  for \(int [ij] = .*?^  }", text, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("columns", [9001, sampled(0), long_run(8200), long_run(5)])
def test_totals_across_a_loop(device, columns):
    x = whole(0, (5, columns), np.float16)
    x[0] = -7
    x[1, -1:], x[2, :1], x[3, 4100:4101] = np.nan, np.inf, -np.inf
    total, top = row_statistics.with_schedule(tiles={"j": 2048}).on(device)(x)
    same(total, (x.astype(np.float32) + 1).sum(1) + 3)
    same(top, x.astype(np.float32).max(1, keepdims=True, initial=-5))


@pytest.mark.sample
@pytest.mark.parametrize("device", DEVICES)
def test_totals_down_columns(device):
    x = whole(0, (1201, 70), np.int32)
    same(column_sums.on(device)(x), x.sum(0, dtype=np.int32))


@pytest.mark.sample
@pytest.mark.parametrize("device", DEVICES)
def test_a_total_that_the_loop_reads(device):
    x = whole(0, (3, 2501), np.int32)
    same(running_sums.with_schedule(tiles={"j": 1024}).on(device)(x), x.cumsum(1, dtype=np.int32))


def test_threads_meet_only_after_the_loop():
    text = row_statistics.source("cuda:sm_90a", tc.spec((4096, 32768), tc.bfloat16))
    (loop,) = loops(text)
    assert "shuffle_xor" in text and "shuffle_xor" not in loop and "__syncthreads" not in loop
    assert re.search(r"j_left >= \d+", loop), "whole tiles have no masks"
    assert "x + (block * x_stride0" in loop, "a block takes one long row"


def test_stores_to_new_places_need_no_barrier():
    assert (
        "__syncthreads"
        not in loops(contract.long_softmax.source("cuda:sm_90a", tc.spec((4096, 32000), tc.bfloat16)))[1]
    )


def test_the_next_loads_start_before_the_threads_meet():
    loop = loops(contract.long_softmax.source("cuda:sm_90a", tc.spec((4096, 32000), tc.bfloat16)))[0]
    assert loop.index("(ahead + place)") < loop.index("shuffle_xor")


def test_neighbouring_random_numbers_share_their_work():
    @tc.kernel
    def noise(x, seed):
        for i, j in tc.grid(*x.shape):
            x[i, j] = tc.random(seed, i.index[:, None] * x.shape[1] + j.index[None, :])

    assert "e / 2 * 2" in noise.source("cuda:sm_90a", tc.spec((4096, 4096), tc.float32), 1)


def test_aligned_weights_leave_misaligned_rows_coalesced():
    text = contract.rms_norm.source(
        "cuda:sm_90a", tc.spec((4096, 4099), tc.bfloat16), tc.spec((4099,), tc.bfloat16), 1e-5
    )
    assert "x_stride0 + thread)" in text


@tc.kernel
def transpose(x):
    y = tc.empty(x.shape[::-1], x.dtype)
    for i, j in tc.grid(*x.shape):
        y[j, i] = x[i, j].T
    return y


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [sampled(np.float16), long_run(np.int8), long_run(np.float32)])
def test_transposes(device, dtype):
    x = whole(0, (144, 80), dtype, -99, 99)
    same(transpose.with_schedule(tiles={"i": 64, "j": 64}).on(device)(x), x.T)


def test_lanes_transpose_into_neighbouring_rows():
    assert "thread % 8 * 64" in transpose.source("cuda:sm_90a", tc.spec((4096, 4096), tc.bfloat16))


@tc.kernel
def joint_histogram(rows, columns, weights, out):
    for i in tc.grid(weights.shape[0]):
        tc.atomic_add(out, (rows[i], columns[i]), weights[i])


@pytest.mark.parametrize("height", [9, sampled(700)])
def test_atomic_sums_into_small_and_large_arrays(height):
    rows, columns = whole(0, 5003, np.int32, -1, height + 1), whole(1, 5003, np.int32, -1, 8)
    weights, out = whole(2, 5003, np.float32), whole(3, (7, height), np.float32).T
    rows[:2], columns[:2], weights[:2] = (1, 2), 3, (np.nan, np.inf)
    want, inside = out.copy(), (rows >= 0) & (rows < height) & (columns >= 0) & (columns < 7)
    np.add.at(want, (rows[inside], columns[inside]), weights[inside])
    kernel = joint_histogram.with_schedule(tiles={"i": 2048})
    assert "atomic_add_f32(tally" in kernel.source("cuda:sm_90a", rows, columns, weights, out)
    kernel.on("sim:cuda:sm_90a")(rows, columns, weights, out)
    same(out, want)


def test_a_program_sees_its_own_tally():
    @tc.kernel
    def counted_backwards(x):
        counts, y = tc.zeros((256,), tc.int32), tc.empty((256,), tc.int32)
        for _ in tc.grid(tc.each(1)):
            tc.atomic_add(counts, (x[:],), 1)
            y[:] = counts[255 - tc.arange(256)]
        return y

    x = whole(0, 4096, np.int32, 0, 256)
    assert "tally" in counted_backwards.source("cuda:sm_90a", x)
    same(counted_backwards.on("sim:cuda:sm_90a")(x), np.bincount(x, minlength=256)[::-1].astype(np.int32))


@tc.kernel
def alternating_sums(x, start):
    y = tc.zeros(x.shape, x.dtype)
    for j in tc.grid(x.shape[1]):
        state = tc.zeros((j,), x.dtype)
        for t in range(max(start, 0), x.shape[0]):
            state = x[t, j] - state
            y[t, j] = state
    return y


@pytest.mark.parametrize("device", DEVICES)
def test_steps_in_batches_and_the_rest(device):
    x = whole(0, (37, 72), np.float32)
    x[20, 3], x[35, 71] = np.inf, np.nan
    for start in (0, 5, 30, 99):
        want = np.zeros_like(x)
        for t in range(start, 37):
            want[t] = x[t] - (want[t - 1] if t > start else 0)
        same(alternating_sums.on(device)(x, start), want)


def test_a_batch_loads_all_before_it_stores():
    text = alternating_sums.source("cuda:sm_90a", tc.spec((1024, 65536), tc.bfloat16), 0)
    batch = text[text.index("t += 16") :]
    assert batch[: batch.index("y_start")].count("*x_start") == 16 and "__syncthreads" not in text


def test_atomics_go_to_neighbours_from_neighbouring_lanes():
    @tc.kernel
    def add_rows(x, y, total):
        for i in tc.grid(x.shape[0]):
            tc.atomic_add(total, (slice(None),), tc.sum(x[i, :] * y[i, :], axis=0))

    rows = tc.spec((4096, 4096), tc.float32)
    assert "total + thread;" in add_rows.source("cuda:sm_90a", rows, rows, tc.spec((4096,), tc.float32))


def test_only_the_last_pass_goes_around_the_cache():
    first, last = loops(contract.long_softmax.source("cuda:sm_90a", tc.spec((4096, 32000), tc.bfloat16)))
    assert "__ldcs" not in first and "__ldcs" in last and "__stcs" in last


def test_narrow_rows_of_a_large_grid_get_narrow_tiles():
    @tc.kernel
    def double(x):
        for i, j in tc.grid(*x.shape):
            x[i, j] = 2 * x[i, j]

    assert "j_count * 4;" in double.source("cuda:sm_90a", tc.spec((1 << 22, 3), tc.float32))
    assert len({double.source("cuda:sm_90a", tc.spec((100, width), tc.float32)) for width in (3, 7, 13)}) == 1


def test_atomic_sums_down_columns_get_tall_tiles():
    @tc.kernel
    def add_columns(x, total):
        for i, j in tc.grid(*x.shape):
            tc.atomic_add(total, (j,), tc.sum(x[i, j], axis=0))

    text = add_columns.source("cuda:sm_90a", tc.spec((32768, 4096), tc.float32), tc.spec((4096,), tc.float32))
    assert "i = block / j_count * 512;" in text


@tc.kernel
def positions_of_extremes(x):
    largest, least = tc.empty(x.shape[:1], tc.int32), tc.empty(x.shape[:1], tc.int32)
    for i in tc.grid(x.shape[0]):
        largest[i], least[i] = tc.argmax(x[i, :], axis=1), tc.argmin(x[i, :], axis=1)
    return largest, least


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("length", [sampled(1100), long_run(4096), long_run(7)])
def test_ties_and_nans_go_to_the_first(device, length):
    x = whole(0, (6, length), np.float32)
    x[0], x[1], x[2, 5::2], x[3, -1], x[4, 2:4] = -np.inf, np.inf, np.nan, np.nan, np.inf
    largest, least = positions_of_extremes.on(device)(x)
    same(largest, x.argmax(1).astype(np.int32))
    same(least, x.argmin(1).astype(np.int32))


@pytest.mark.parametrize("length", [4096, 4099])
def test_a_thread_compares_no_positions_of_its_own(length):
    text = positions_of_extremes.source("cuda:sm_90a", tc.spec((4096, length), tc.float32))
    assert not re.search(r"folded\w* < ", text[text.index("__global__") :].split("shuffle_xor")[0])
