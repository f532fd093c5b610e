"""What small kernels never reach in the CPU lowering: blocks, reused scratch, and the ends of arrays."""

import ctypes
import mmap
import sys
from dataclasses import replace

import numpy as np
import pytest
from tests.contract import long_softmax, matmul, numpy_softmax
from tests.support import laid_out, normal, same, sampled, whole, within

import tilecast as tc
from tilecast.devices.cpu import CpuDevice
from tilecast.ir.program import Launch
from tilecast.kernels import softmax
from tilecast.targets import find_target

ALWAYS_STREAMING = CpuDevice("cpu:streaming", replace(find_target("c:native"), name="c:streaming", l3_bytes=0))


def scratch_bytes(kernel, *arguments):
    return max(
        op.shared_bytes for op in kernel._lower("c:native", *arguments).program.body.ops if isinstance(op, Launch)
    )


def fenced(data, *, at_end):
    """A copy of `data` that touches a page which cannot be read or written."""
    if sys.platform == "win32":
        pytest.skip("this needs mprotect")
    page, size = mmap.PAGESIZE, -(-data.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for offset in (0, page + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page), 0) == 0
    copy = np.ndarray(data.shape, data.dtype, memory, page + (size - data.nbytes) * at_end)
    copy[...] = data
    return copy


@pytest.mark.parametrize("layout", ["contiguous", "transposed", sampled("stepped")])
def test_dots_across_every_block_and_edge(layout):
    for m, k, n in [(781, 530, 21), (7, 9, 1061), (205, 0, 70), (200, 77, 131)]:
        a, b = whole(0, (m, k), np.float32), whole(1, (k, n), np.float32)
        same(matmul(laid_out(a, layout), laid_out(b, layout)), a @ b)


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
@pytest.mark.parametrize(("m", "n"), [(1, 301), (3, 4111), sampled(301, 1), (263, 2)])
def test_thin_dots(m, n, layout):
    for k in (8209, 5):
        a, b = whole(0, (m, k), np.float32, -2, 3), whole(1, (k, n), np.float32, -2, 3)
        a[-1, -1] = np.inf if k == 5 else 1
        with np.errstate(invalid="ignore"):
            same(matmul(laid_out(a, layout), laid_out(b, layout)), a @ b)


def test_a_dot_larger_than_its_blocks_takes_bounded_scratch():
    @tc.kernel
    def whole_terms(a, b):
        c = tc.empty((a.shape[0], b.shape[1]), a.dtype)
        for i, j in tc.grid(tc.tiles(a.shape[0], size=203), tc.tiles(b.shape[1], size=1100)):
            c[i, j] = a[i, :] @ b[:, j]
        return c

    a, b = whole(0, (210, 600), np.float32), whole(1, (600, 1111), np.float32)
    same(whole_terms(a, b), a @ b)
    assert scratch_bytes(whole_terms, tc.spec((9, 16384), tc.float32), tc.spec((16384, 9), tc.float32)) < 4 << 20


def test_sizes_share_a_text_unless_a_dot_is_thin():
    def text(m, k, n):
        return matmul.source("c:native", tc.spec((m, k), tc.float32), tc.spec((k, n), tc.float32))

    assert text(5, 7, 9) == text(64, 64, 64) == text(4001, 3000, 5000)
    assert text(2, 7, 9) == text(4, 700, 900) != text(5, 7, 9)
    assert scratch_bytes(matmul, *[tc.spec((9999, 9999), tc.float32)] * 2) < 6 << 20


def test_a_chain_of_elementwise_work_takes_no_scratch():
    @tc.kernel
    def chain(x, bias, y):
        for i, j in tc.grid(*x.shape):
            z = x[i, j] + bias[j][None, :]
            y[i, j] = z * tc.sigmoid(z)

    matrix = tc.spec((50, 60), tc.float32)
    assert scratch_bytes(chain, matrix, tc.spec((60,), tc.float32), matrix) == 0


def test_tiles_keep_long_runs_beside_a_whole_axis_and_many_rows_beside_a_tiled_one():
    @tc.kernel
    def down_columns(x, y):
        for j in tc.grid(x.shape[1]):
            y[:, j] = tc.cumulative_sum(x[:, j], axis=0)
        for i, k in tc.grid(*x.shape):
            y[i, k] += x[i, k]

    tiles = dict(down_columns._lower("c:native", *[tc.spec((4096, 99), tc.float32)] * 2).choices.schedule().tiles)
    assert tiles["j"] >= 128 and tiles["i"] >= 32
    assert scratch_bytes(down_columns, *[tc.spec((4096, 99), tc.complex128)] * 2) < 5 << 20
    x, y = whole(0, (4096, 333), np.float32), np.empty((4096, 333), np.float32)
    down_columns(x, y)
    same(y, x.cumsum(0) + x)


def test_tiles_too_large_for_scratch_are_refused():
    @tc.kernel
    def sort_all(x):
        for _ in tc.grid(tc.each(1)):
            x[:, :] = tc.sort(x[:, :], axis=1)

    with pytest.raises(tc.KernelError, match=r"tc\.tiles"):
        sort_all.source("c", tc.spec((8000, 8000), tc.float32))


def test_carried_tiles_may_change_places():
    @tc.kernel
    def rotate(x, rounds):
        y = tc.empty(x.shape, x.dtype)
        for p in tc.grid(tc.each(x.shape[0])):
            a = x[p, :, :]
            b, c = a + 1, a * 2
            for _ in range(rounds):
                a, b, c = b, c.T + a, a
            y[p, :, :] = a * 100 + b * 10 + c
        return y

    a = x = whole(0, (2, 19, 19), np.int32)
    b, c = a + 1, a * 2
    for _ in range(5):
        a, b, c = b, c.swapaxes(1, 2) + a, a
    same(rotate(x, 5), a * 100 + b * 10 + c)


def test_a_load_keeps_its_value_when_the_array_changes():
    @tc.kernel
    def scramble(x):
        for p in tc.grid(tc.each(x.shape[0])):
            before = x[p, :, :]
            x[p, :, :] = before.T
            x[p, :, :] = x[p, :, :] * 3 + before

    x = whole(0, (2, 37, 37), np.int32)
    want = x.swapaxes(1, 2) * 3 + x
    scramble(x)
    same(x, want)


def test_lanes_past_the_end_never_divide_by_zero():
    @tc.kernel
    def shares(y):
        for i in tc.grid(y.shape[0]):
            y[i, :] = (100 // (4 - tc.arange(3)))[None, :]

    y = np.zeros((1, 3), np.int32)
    shares(y)
    assert y.tolist() == [[25, 33, 50]]


@tc.kernel
def two_results(x, narrow, turned):
    for i, j in tc.grid(*x.shape):
        narrow[i, j] = tc.tanh(x[i, j])
        turned[j, i] = x[i, j].T


@pytest.mark.parametrize("at_end", [False, True])
def test_no_access_leaves_its_array(at_end):
    for rows, columns in [(131, 301), (3, 5)]:
        x = fenced(normal(0, (rows, columns)), at_end=at_end)
        narrow, turned = fenced(x.astype(np.float16), at_end=at_end), fenced(x.T * 0, at_end=at_end)
        two_results.on(ALWAYS_STREAMING)(x, narrow, turned)
        within(narrow, np.tanh(x.astype(np.float64)), 1e-3)
        same(turned, x.T)
        within(long_softmax(x), numpy_softmax(x.astype(np.float64)), 1e-6)
        within(matmul(x, turned), x.astype(np.float64) @ x.T, 1e-3)


def test_streaming_stores_at_every_alignment():
    x, kernel = normal(0, (5, 333)), softmax.on(ALWAYS_STREAMING)
    for offset in range(17):
        memory = np.full(x.size + 32, 7, np.float32)
        within(kernel(x, memory[offset : offset + x.size].reshape(x.shape)), numpy_softmax(x.astype(np.float64)), 1e-6)
        assert (memory[:offset] == 7).all() and (memory[offset + x.size :] == 7).all()


def test_folds_along_each_axis_of_long_rows():
    @tc.kernel
    def folds(x):
        sums, tops = tc.empty(x.shape[:2], x.dtype), tc.empty(x.shape[:2], tc.int32)
        columns, running = tc.empty((x.shape[0], x.shape[2]), x.dtype), tc.empty(x.shape, x.dtype)
        for p in tc.grid(tc.each(x.shape[0])):
            tile = x[p, :, :]
            sums[p, :], tops[p, :] = tc.sum(tile, axis=1), tc.argmax(tile, axis=1)
            columns[p, :] = tc.min(tile, axis=0)
            running[p, :, :] = tc.cumulative_sum(tile, axis=1) + tc.cumulative_sum(tile, axis=0)
        return sums, tops, columns, running

    x = whole(0, (2, 11, 277), np.float32)
    wanted = x.sum(2), x.argmax(2).astype(np.int32), x.min(1), x.cumsum(2) + x.cumsum(1)
    for got, want in zip(folds(x), wanted):
        same(got, want)


def test_a_long_sum_in_a_small_grid_is_shared_out():
    a = whole(0, (70001, 7), np.float32, -2, 3)
    same(matmul(a.T, a), a.T @ a)
    launches = [op for op in matmul._lower("c:native", a.T, a).program.body.ops if isinstance(op, Launch)]
    assert [each.function.name for each in launches].count("matmul") == 2


def test_stores_that_may_meet_keep_their_order():
    @tc.kernel
    def overwrite(x, y, row):
        for _ in tc.grid(tc.each(1)):
            values = x[:]
            y[0, :40] = values
            y[1, :40] = values + 1
            y[row, 1:] = values + 2

    x, y, want = whole(0, 40, np.int32), np.zeros((2, 41), np.int32), np.zeros((2, 41), np.int32)
    want[0, :40], want[1, :40], want[1, 1:] = x, x + 1, x + 2
    overwrite(x, y, 1)
    same(y, want)


@pytest.mark.parametrize(("dtype", "layout"), [(tc.int8, "contiguous"), sampled(tc.float32, "transposed")])
def test_operands_are_computed_as_they_are_packed(dtype, layout):
    @tc.kernel
    def scaled(a, row_scales, b, term_scales, c):
        for i, j in tc.grid(*c.shape):
            c[i, j] = (a[i, :] * row_scales[i][:, None]) @ (b[:, j] * term_scales[:][:, None])

    shapes = (200, 1031), 200, (1031, 21), 1031
    a, row_scales, b, term_scales = (whole(seed, shape, dtype) for seed, shape in enumerate(shapes))
    c = np.empty((200, 21), np.int32)
    scaled(laid_out(a, layout), row_scales, laid_out(b, layout), term_scales, c)
    same(c, (a * row_scales[:, None]).astype(np.int32) @ (b * term_scales[:, None]).astype(np.int32))


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_a_carried_tile_can_be_sorted(dtype):
    @tc.kernel
    def eight_largest(x):
        y = tc.empty((len(x), 8), x.dtype)
        for i in tc.grid(len(x)):
            best = x[i, 0:8]
            for part in tc.tiles(8, x.shape[1], size=8):
                further = tc.load(x, (i.index[:, None], part.start + tc.arange(8)[None, :]))
                best = tc.maximum(tc.sort(best, axis=1), tc.sort(further, axis=1, descending=True))
            y[i, :] = tc.sort(best, axis=1)
        return y

    x = whole(0, (5, 64), dtype, -100, 100)
    same(eight_largest(x), np.sort(x, axis=1)[:, -8:])


@tc.kernel
def row_sums(x, size=None):
    y = tc.empty(len(x), x.dtype)
    for i in tc.grid(len(x)):
        total = tc.zeros((i,), x.dtype)
        for r in tc.tiles(x.shape[1], size=size and size[0]):
            total += tc.sum(x[i, r], axis=1)
        y[i] = total
    return y


@pytest.mark.parametrize("schedule", [{"tiles": {"r": 2**30}}, {"tiles": {"r": 2**26}}], ids=str)
def test_the_longest_tiles_give_the_right_sums(schedule):
    x = whole(0, (30, 40_000), np.int32, -9, 9)
    same(row_sums.with_schedule(**schedule)(x), x.sum(axis=1, dtype=np.int32))


@pytest.mark.parametrize(
    ("schedule", "size"),
    [
        ({"tiles": {"i": 2**31}}, None),
        ({"tiles": {"r": sys.maxsize}}, None),
        ({"tiles": {"r": 2**26}, "split": 32}, None),
        ({"split": 2**31}, None),
        ({}, (2**31,)),
    ],
    ids=str,
)
def test_tiles_that_could_overflow_an_index_are_refused(schedule, size):
    with pytest.raises(tc.ArgumentError, match="Give at most"):
        row_sums.with_schedule(**schedule)(np.ones((3, 5), np.int32), size)


@pytest.mark.parametrize("queries", [1, 64])
def test_a_scaled_tile_cancels_with_its_own_maximum(queries):
    q, k, v = normal(0, (1, 1, queries, 64)), normal(1, (1, 1, 64, 64)), normal(2, (1, 1, 64, 64))
    largest = (q.astype(np.float64) @ k.swapaxes(2, 3)).argmax(-1)[0, 0]
    same(tc.kernels.attention(q, k, v, scale=1e12), v[:, :, largest])
