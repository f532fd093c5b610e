"""Positions past a ragged edge never affect a stored result, whatever is computed from them."""

import numpy as np
import pytest
from tests.support import check_expressions, laid_out, on_numpy, same, sampled, whole

import tilecast as tc

SIZES = [(1, 1), (3, 129), (17, 67), (64, 64), (33, 1025)]


@tc.kernel
def reduce_tiles(x):
    m, n = x.shape
    out = tc.empty((6, m), tc.float32)
    for i in tc.grid(m):
        total, count, signs = tc.zeros((i,), tc.float32), tc.zeros((i,), tc.int32), tc.full((i,), 1, tc.float32)
        high, low, finite = (
            tc.full((i,), -tc.inf, tc.float32),
            tc.full((i,), tc.inf, tc.float32),
            tc.full((i,), True, tc.bool),
        )
        for j in tc.tiles(n):
            part = x[i, j]
            total += tc.sum(part + 1, axis=1)
            count += tc.sum(tc.full((i, j), 1, tc.int32), axis=1)
            signs *= tc.prod(tc.where(part > 4, -1.0, tc.sign(part)), axis=1)
            high, low = tc.maximum(high, tc.max(-part, axis=1)), tc.minimum(low, tc.min(part, axis=1))
            finite &= tc.all(tc.isfinite(1 / part), axis=1)
        for row, result in enumerate((total, count, signs, high, low, finite)):
            out[row, i] = result
    return out


def test_reductions_along_a_loops_axis(device):
    for m, n in SIZES:
        x = whole(n, (m, n), np.float32, 1, 9)
        want = [(x + 1).sum(1), np.full(m, n), np.where(x > 4, -1, 1).prod(1), -x.min(1), x.min(1), np.ones(m)]
        same(reduce_tiles.on(device)(laid_out(x, "padded")), np.array(want, np.float32), f"{m}x{n}")


@tc.kernel
def reduce_grid_tiles(x):
    m, n = x.shape
    totals, columns = tc.zeros((3,), tc.int32), tc.zeros((n,), tc.int32)
    for i, j in tc.grid(m, n):
        tc.atomic_add(totals, (0,), tc.sum(x[i, j] + 1))
        tc.atomic_add(totals, (1,), tc.sum(i.index[:, None] + j.index[None, :]))
        tc.atomic_max(totals, (2,), tc.max(100 - x[i, j]))
        tc.atomic_add(columns, (j.index,), tc.sum(x[i, j] * 0 + x[0, j][None, :], axis=0))
    return totals, columns


def test_reductions_along_the_grids_axes(device):
    for m, n in SIZES[1:4]:
        x = whole(n, (m, n), np.int32, 1, 9)
        totals, columns = reduce_grid_tiles.on(device)(x)
        assert totals.tolist() == [(x + 1).sum(), np.indices((m, n)).sum(), 100 - x.min()]
        same(columns, x[0] * m)


@tc.kernel
def dot_of_computed_tiles(a, b, stop):
    m, n = a.shape[0], b.shape[1]
    c = tc.empty((m, n), tc.float32)
    for i, j in tc.grid(m, n):
        acc = tc.zeros((i, j), tc.float32)
        for r in tc.tiles(stop - 1):
            # Padding that was loaded as 0 is 1 on the left here, and infinite on the right.
            acc += (a[i, r] + 1) @ tc.where(b[r, j] == 0, tc.inf, b[r, j])
            acc += a[i, r] @ b[r, j]
        c[i, j] = acc
    return c


@pytest.mark.every_target
@pytest.mark.parametrize("dtype", [np.float16, sampled(np.float32)])
def test_dots_mask_both_operands_even_where_the_arrays_go_on(device, dtype):
    a, b = whole(0, (35, 136), dtype, 1, 4), whole(1, (136, 40), dtype, 1, 4)
    for k in (0, 1, 37, 64, 129):
        left, right = a.copy(), b.copy()
        left[:, k:], right[k:] = np.nan, np.nan
        want = (2 * a[:, :k].astype(np.float32) + 1) @ b[:k].astype(np.float32)
        same(dot_of_computed_tiles.on(device)(left, right, k + 1), want, f"K = {k}")


@pytest.mark.parametrize("width", [3, 100, *map(sampled, (1, 33, 577))])
def test_the_padding_of_a_whole_axis(device, width):
    x = whole(width, (21, width), np.float32, 1, 9)
    expressions = """
        tc.sum(x + 1, axis=1)
        tc.max(-x, axis=1)
        tc.min(x, axis=1)
        tc.argmin(x, axis=1).astype(tc.int32)
        tc.argmax(-x, axis=1).astype(tc.int32)
        tc.all(x > 0, axis=1)
        tc.any(x == 0, axis=1)
        tc.prod(tc.sign(x), axis=1)
        tc.sort(x, axis=1)
        tc.cumulative_sum(x[:, ::-1] + 1, axis=1)
        tc.sum(tc.concat([x + 1, x], axis=1), axis=1)
        tc.sum(x - tc.max(x, axis=1, keepdims=True), axis=1)
    """
    check_expressions(device, on_numpy(expressions, x=x), x=x)


@tc.kernel
def beyond_the_arrays(x, out, extra):
    for i in tc.grid(x.shape[0] + extra):
        out[i] = x[i] + 1


def test_under_a_computed_bound_loads_read_zero_and_stores_write_nothing(device):
    x = whole(0, 50, np.int32)
    for extra in (-50, -60, -3, 5, 300):
        memory = np.full(100, 77, np.int32)
        beyond_the_arrays.on(device)(laid_out(x, "offset"), memory[20:80], extra)
        written = np.pad(x, (0, 10))[: max(50 + extra, 0)] + 1
        same(memory, np.pad(written, (20, 80 - len(written)), constant_values=77), f"{extra} more")


@tc.kernel
def divide_and_gather(x, table):
    out = tc.empty(x.shape, x.dtype)
    for i in tc.grid(x.shape[0]):
        out[i] = table[(x[i] - 1) * 1000003 % 1000000] + 100 // x[i] + (i.index - (1 << 30)) % x[i]
    return out


def test_padding_causes_no_trap_and_no_stray_access(device):
    x, table = whole(0, 77, np.int32, 1, 9), whole(1, 22, np.int32)
    want = table[(x - 1) * 3] + 100 // x + (np.arange(77, dtype=np.int32) - (1 << 30)) % x
    same(divide_and_gather.on(device)(x, table), want)


def test_loaded_bounds_far_past_any_array(device):
    @tc.kernel
    def spans(bounds):
        out = tc.empty((len(bounds), 2), tc.int64)
        for p in tc.grid(tc.each(len(bounds))):
            count, last = 0, tc.int64(0)
            for r in tc.tiles(bounds[p], bounds[p] + 70):
                count, last = count + r.stop - r.start, tc.max(r.index).astype(tc.int64)
            out[p, 0], out[p, 1] = count, last
        return out

    starts = np.array([5, 2**30, 2**32 - 3, -(2**40)])
    same(spans.on(device)(starts), np.stack([np.full(4, 70), starts + 69], axis=1))
