"""Operations on tiles give NumPy's values, in the dtypes that the language promises."""

import math

import numpy as np
import pytest
from tests.language.support import define, numbers, on_tiles, ops_of, run, traced
from tests.support import same

import tilecast as tc
from tilecast.ir.ops import Call
from tilecast.ir.tile import Dot

LIKE_NUMPY = """
x.T
x[None, :, None]
x[1]
x[-1, ..., 2]
x[:, 1:4]
x[::-1, ::2]
x[:, 5:2]
x[:, xp.arange(3) * 2]
x.reshape(2, 12)
x.reshape(4, 3, 2)[..., 1]
x.reshape(-1)
x.reshape(2, 2, 1, 6)
x.reshape(3, 8)
xp.permute_dims(x.reshape(2, 3, 4), (1, 2, 0))
xp.concat([x, x[:, :1] * 2, x[:, 2:]], axis=1)
xp.concat([x, -x])
xp.stack([x, -x, x * 3], axis=-1)
xp.stack([x[0, 0], x[1, 1]])
xp.flip(x, axis=1)
xp.squeeze(xp.expand_dims(x, axis=1), axis=1)
xp.broadcast_to(x[0], (2, 6))
xp.take_along_axis(x, xp.argsort(-x, axis=1, stable=True)[:, :2], axis=1)
xp.sum(x)
xp.sum(x, axis=0, keepdims=True)
xp.sum(x.reshape(2, 3, 4), axis=(0, 2))
xp.sum(x[:, :0], axis=1)
xp.sum(x[:1], axis=0)
xp.prod(x, axis=0)
xp.mean(x, axis=0)
xp.max(x, axis=-1) - xp.min(x)
xp.any(x > 7, axis=1)
xp.all(x, axis=0)
xp.cumulative_sum(x, axis=1)
xp.cumulative_prod(x, axis=0)
xp.clip(x, -2, 3) + xp.clip(x, max=1)
xp.square(x) + xp.positive(x) + xp.reciprocal(x * 0 + 4) + x**2
xp.where(x > 0, x, 0) // 2 % 3
~(x > 0) ^ (x < -3) | (x == 2) & (x != 3)
x @ x.T
xp.matmul(x[0], x.mT)
x @ x[0]
x[0] @ x[1]
x[:, :0] @ x[:, :0].T
x.view(xp.int32) >> 20
xp.zeros_like(x) + xp.ones((6,), xp.float32) + xp.full((4, 1), 2, xp.float32)
xp.arange(7, -3, -2, dtype=xp.int8)
xp.imag(x) + xp.real(x)
"""


@pytest.mark.parametrize("text", LIKE_NUMPY.strip().splitlines())
def test_an_expression_gives_what_numpy_gives(text):
    f, x = define(f"f = lambda xp, x: {text}"), numbers(4, 6)
    same(on_tiles(lambda x: f(tc, x), x), f(np, x))


@pytest.mark.parametrize(
    ("a", "text", "want"),
    [
        (tc.int8, "x + x.astype(tc.uint8)", tc.int16),
        (tc.int32, "x + x.astype(tc.uint32)", tc.int64),
        (tc.float16, "x + x.astype(tc.bfloat16)", tc.float32),
        (tc.float16, "x + x.astype(tc.float8_e5m2)", tc.float32),
        (tc.int64, "x * x.astype(tc.float16)", tc.float16),
        (tc.float64, "x * x.astype(tc.complex64)", tc.complex128),
        (tc.float32, "x * 1j", tc.complex64),
        (tc.int64, "x / 2", tc.float32),
        (tc.int8, "x * real", tc.float32),
        (tc.int8, "x * (whole + 1) + len(x)", tc.int8),
        (tc.bfloat16, "x * real * whole**-0.5 * math.sqrt(whole)", tc.bfloat16),
        (tc.float16, "x * np.sqrt(2)", tc.float16),
        (tc.float16, "x * np.float32(2)", tc.float32),
        (tc.float16, "x * tc.float64(real)", tc.float64),
        (tc.bool, "x + x", tc.int32),
        (tc.bool, "x & True", tc.bool),
        (tc.bool, "tc.where(x, 1.0, 0)", tc.float32),
        (tc.int16, "tc.exp(x)", tc.float32),
        (tc.int16, "tc.floor(x)", tc.int16),
        (tc.bool, "tc.sum(x)", tc.int32),
        (tc.uint8, "tc.cumulative_sum(x)", tc.int32),
        (tc.uint32, "tc.sum(x)", tc.uint32),
        (tc.float16, "tc.sum(x)", tc.float16),
        (tc.float8_e4m3fn, "tc.max(x)", tc.float8_e4m3fn),
        (tc.float64, "tc.argmax(x)", tc.int32),
        (tc.complex64, "abs(x)", tc.float32),
        (tc.bfloat16, "x @ x", tc.float32),
        (tc.int8, "x @ x.astype(tc.uint8)", tc.int32),
        (tc.float64, "x @ x", tc.float64),
        (tc.float16, "tc.dot(x, x, x[0])", tc.float16),
    ],
)
def test_promotion(a, text, want):
    assert on_tiles(define(f"f = lambda x, whole, real: {text}"), np.ones(3, a), 4, 0.5).dtype == want


@pytest.mark.parametrize("limit", [-1, 7, 300, 2**40])
def test_comparing_with_an_integer_beyond_the_dtype_is_exact(limit):
    x = np.array([0, 7, 44, 255], np.uint8)
    same(on_tiles(lambda x, n: tc.stack([x < n, n == x, x >= limit]), x, limit), [x < limit, x == limit, x >= limit])


def test_narrow_floats_are_summed_in_float32():
    assert on_tiles(tc.sum, np.array([2048, 1, 1, 1, 1], np.float16)) == 2052


def test_saturating_casts():
    x = np.array([1e6, -1e6, 3], np.float32)
    assert on_tiles(lambda x: x.astype(tc.float8_e4m3fn, saturate=True), x).tolist() == [448, -448, 3]
    assert on_tiles(lambda x, n: x.astype(tc.int8) * 0 + n.astype(tc.int8, saturate=True), x, 1000)[0] == 127


SPECIAL = np.array([[2, np.nan, -0.0, 0, -np.inf, np.nan], [3, 3, -np.inf, 0, -0.0, -np.inf], [-np.inf] * 6])


@pytest.mark.parametrize("dtype", [tc.float16, tc.float32, tc.float64])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_arg_reductions_take_the_first_nan_or_tie(dtype, axis):
    x = SPECIAL.astype(dtype)
    got = on_tiles(lambda x: tc.stack([tc.argmax(x, axis), tc.argmin(x, axis)]), x)
    assert got.tolist() == [np.argmax(x, axis).tolist(), np.argmin(x, axis).tolist()]


@pytest.mark.parametrize("x", [SPECIAL, SPECIAL.astype(np.float16), numbers(3, 7, dtype=np.uint32), numbers(9) > 0])
def test_sorting_is_stable_with_nan_last(x):
    assert on_tiles(tc.argsort, x).tolist() == np.argsort(x, stable=True).tolist()
    same(on_tiles(tc.sort, x), np.sort(x))
    same(on_tiles(lambda x: tc.sort(x, descending=True), x), np.sort(x)[..., ::-1])


def test_a_scan_of_pairs_keeps_its_order():
    def compose(left, right):
        return left[0] * right[0], left[1] * right[0] + right[1]

    a, b = numbers(7, dtype=np.int32), numbers(7, dtype=np.int32, seed=1)
    want = [b[0]]
    for k in range(1, 7):
        want.append(want[-1] * a[k] + b[k])
    same(on_tiles(lambda a, b: tc.scan(compose, (a, b), 0, (1, 0))[1], a, b), want)
    assert on_tiles(lambda a, b: tc.reduce(compose, (a, b), 0, (1, 0))[1], a, b) == want[-1]


def test_a_combiner_may_branch_loop_and_use_arguments():
    def divisor(a, b):
        while b != 0:
            a, b = b, a % b
        return a

    x = np.array([[12, 18, 30], [7, 14, 0]], np.int32)
    assert on_tiles(lambda x: tc.reduce(divisor, x, 1, 0), x).tolist() == [6, 7]
    assert on_tiles(lambda x: tc.scan(lambda a, b: b if b != 0 else a, x, 1, 0), x)[1].tolist() == [7, 14, 14]
    assert on_tiles(lambda x, n: tc.reduce(lambda a, b: (a + b) % n, x, 1, 0), x, 8).tolist() == [4, 5]


def test_random_is_threefry_whatever_the_dtype_of_its_counters():
    """Known answers that come with Random123 for threefry2x32 with 20 rounds. An odd counter takes the second word."""
    first = on_tiles(lambda x: tc.random(0, x), np.arange(2, dtype=np.int32))
    assert (first * 2**24).tolist() == [0x6B200159 >> 8, 0x99BA4EFE >> 8]
    counters = np.array([0x85A308D3_243F6A88, 0x85A308D3_243F6A89], np.uint64)
    assert (on_tiles(tc.random, 0x03707344_13198A2E, counters) * 2**24).tolist() == [0xC4923A9C >> 8, 0x483DF7A0 >> 8]
    narrow, wide = (on_tiles(tc.random, -1, np.full(1, -1, dtype)) for dtype in (np.int8, np.int64))
    assert narrow == wide != on_tiles(tc.random, -1, np.full(1, 0xFFFFFFFF, np.int64))


def test_a_run_time_index_past_a_tile_gives_zero():
    x, at = numbers(5) + 20, np.array([4, 5, -1, 2**40], np.int64)
    assert on_tiles(lambda x, at: x[at], x, at).tolist() == [x[4], 0, 0, 0]


@pytest.mark.parametrize(
    "text", ["acc += a @ b", "acc = acc * 2 + a @ b", "acc = a @ b + acc", "acc = tc.dot(a, b, acc)"]
)
def test_a_sum_with_a_product_is_one_dot(text):
    f = define(f"def f(x, y):\n for _ in tc.grid():\n  a = b = x[...]; acc = y[...]\n  {text}\n  y[...] = acc")
    (dot,) = ops_of(Dot, f, numbers(4, 4, dtype=tc.bfloat16), numbers(4, 4))
    assert (dot.a.dtype, dot.b.dtype, dot.result.dtype) == (tc.bfloat16, tc.bfloat16, tc.float32)
    assert type(dot.acc.op).__name__ != "Arrange"


def test_a_product_with_a_name_is_computed_once():
    def f(x):
        for _ in tc.grid():
            product = x[...] @ x[...]
            x[...] = (x[...] + product) * product

    assert len(ops_of(Dot, f, numbers(4, 4))) == 1


@pytest.mark.parametrize("form", ["whole", "gathered", "pinned"])
def test_dot_scaled(form):
    def f(a, a_scales, b, b_scales):
        c = tc.empty((a.shape[0], b.shape[1]), tc.float32)
        for i, j in tc.grid(*c.shape):
            acc = tc.zeros((i, j), tc.float32)
            if form == "whole":
                acc = tc.dot_scaled(a[i, :], a_scales[i, :], b[:, j], b_scales[:, j])
            else:
                for r in tc.tiles(a.shape[1], size=64):
                    group = r.index // 32 if form == "gathered" else r.start // 32 + tc.arange(2)
                    acc = tc.dot_scaled(a[i, r], a_scales[i, group], b[r, j], b_scales[group, j], acc)
            c[i, j] = acc
        return c

    a, b = numbers(5, 96, dtype=tc.float8_e4m3fn), numbers(96, 4, dtype=tc.float4_e2m1fn)
    left, right = 2.0 ** (numbers(5, 3) % 3), 2.0 ** -(numbers(3, 4) % 3)
    want = (a.astype(np.float32) * left.repeat(32, 1)) @ (b.astype(np.float32) * right.repeat(32, 0))
    same(run(f, a, left.astype(tc.float8_e8m0fnu), b, right.astype(tc.float8_e8m0fnu)), want)


@tc.function
def leaky(x, slope):
    return x if x > 0 else x * slope


@tc.function
def centred(x):
    return x - tc.max(x)


def test_a_named_function_is_one_function_applied_to_each_element():
    def f(x, slope):
        for i in tc.grid(x.shape[0]):
            x[i] = leaky(leaky(x[i], slope), slope=slope)

    x = numbers(9)
    first, second = ops_of(Call, f, x, 0.5)
    assert first.function is second.function and first.function.name == "leaky"
    want = np.where(x > 0, x, x / 4)
    run(f, x, 0.5)
    same(x, want)
    assert leaky(-2, 0.5) == -1


def test_a_named_function_may_choose_between_literals():
    x = numbers(9)
    same(on_tiles(tc.function(lambda x: 1.0 if x > 0 else 0.0), x), (x > 0).astype(np.float32))


def test_a_named_function_of_whole_tiles_is_inlined():
    x = numbers(9)
    same(on_tiles(centred, x), x - x.max())


def test_inline_falls_back_to_python():
    def f(x, n):
        return tc.inline(
            {"cuda": "__popc({0})"}, x, dtype=tc.int32, fallback=lambda v: sum(v >> k & 1 for k in range(4)) + n
        )

    assert on_tiles(f, np.array([0, 7, 9], np.uint8), 10).tolist() == [10, 13, 12]


def test_print_shows_text_and_values(capfd):
    def f(x, n):
        for i in tc.grid(x.shape[0]):
            print(f"of {n}:", i, x[i])

    run(f, np.array([5, 6], np.int32), 2)
    assert capfd.readouterr().out.splitlines() == ["of 2 : 0 5", "of 2 : 1 6"]


def test_functions_of_python_numbers_give_python_numbers():
    assert (tc.exp(1), tc.maximum(2, 3), tc.cdiv(7, 2), tc.where(False, 1, 2.5)) == (math.e, 3, 4, 2.5)


def test_a_carried_int32_position_widens_with_the_indices():
    def f(x, y):
        for i in tc.grid(x.shape[0]):
            best = tc.zeros((i,), tc.int32)
            for j in tc.tiles(x.shape[1]):
                best = tc.maximum(best, j.start + tc.argmax(x[i, j], axis=1))
            y[i] = best

    assert traced(f, numbers(2, 3), numbers(2), index=tc.int64).program.index == tc.int64
