"""The library's kernels against NumPy in float64. Shapes and errors are the front end's work, so the interpreter
serves for them; each device runs one case of each form."""

import inspect

import numpy as np
import pytest

import tilecast as tc
from tilecast import kernels
from tilecast.ir.tile import Grid
from tilecast.runtime.call import Call


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def wide(x):
    return np.asarray(x).astype(np.float64)


def assert_close(found, expected, bound=2e-6):
    assert found.shape == expected.shape
    assert np.linalg.norm(wide(found) - expected) <= bound * np.linalg.norm(expected)


def softmax(x):
    with np.errstate(invalid="ignore"):
        weight = np.exp(wide(x) - wide(x).max(-1, keepdims=True))
    return weight / weight.sum(-1, keepdims=True)


def attention(q, k, v, causal, scale):
    q, (k, v) = wide(q), (np.repeat(wide(x), q.shape[1] // k.shape[1], axis=1) for x in (k, v))
    m, n = q.shape[2], k.shape[2]
    visible = np.tri(m, n, n - m, dtype=bool) | (not causal)
    return softmax(np.where(visible, q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5), -np.inf)) @ v


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 7), (7, 3)),
        ((4, 5, 7), (4, 7, 3)),
        ((4, 5, 7), (7, 3)),
        ((5, 7), (2, 4, 7, 3)),
        ((1, 4, 5, 7), (2, 1, 7, 3)),
        ((2, 1, 5, 7), (1, 4, 7, 3)),
        ((7,), (4, 7, 3)),
        ((4, 5, 7), (7,)),
        ((7,), (7,)),
        ((5, 0), (0, 3)),
        ((0, 5, 7), (1, 7, 3)),
    ],
)
def test_matmul_follows_numpy_in_shape(left, right):
    a, b = normal(*left), normal(*right, seed=1)
    assert_close(kernels.matmul.on("interpreter")(a, b), wide(a) @ wide(b))


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (tc.float64, tc.float64, tc.float64),
        (tc.float16, tc.bfloat16, tc.float32),
        (tc.bfloat16, tc.bfloat16, tc.bfloat16),
        (tc.float8_e4m3fn, tc.float8_e4m3fn, tc.float32),
        (tc.int8, tc.int8, tc.int32),
        (tc.int16, tc.int16, tc.int16),
        (tc.int64, tc.int64, tc.int64),
        (tc.complex64, tc.complex64, tc.complex64),
    ],
)
def test_matmul_result_dtype(left, right, result):
    a, b = np.round(normal(5, 90) * 4), np.round(normal(90, 3) * 4)
    found = kernels.matmul.on("interpreter")(a.astype(left), b.astype(right))
    assert found.dtype == result
    np.testing.assert_array_equal(found, (a @ b).astype(result))


@pytest.mark.parametrize(("left", "right"), [(tc.uint8, tc.int8), (tc.int8, tc.uint8)])
def test_matmul_of_mixed_signs_gives_32_bits(device, left, right):
    a, b = np.full((3, 40), np.iinfo(left).max, left), np.full((40, 5), np.iinfo(right).max, right)
    found = kernels.matmul.on(device)(a, b)
    np.testing.assert_array_equal(found, np.full((3, 5), 40 * 255 * 127, np.int32), strict=True)


def test_matmul_broadcasts_into_a_wider_out(device):
    a, b = normal(2, 1, 35, 72, dtype=tc.float16), normal(3, 72, 40, dtype=tc.float16)
    out = np.full((2, 3, 35, 40), np.nan, np.float32)
    assert kernels.matmul.on(device)(a, b, out=out) is out
    assert_close(out, wide(a) @ wide(b))


@pytest.mark.parametrize("shape", [(33,), (2, 3, 33), (2, 16385), (16385,)])
@pytest.mark.parametrize("dtype", [tc.float32, tc.float64])
def test_row_kernels_at_any_rank_and_length(shape, dtype):
    x, weight, bias = normal(*shape, dtype=dtype) + 3, normal(shape[-1], seed=1), normal(shape[-1], seed=2)
    bound = 1e-5 if dtype == tc.float32 else 1e-13
    centred = wide(x) - wide(x).mean(-1, keepdims=True)
    assert_close(kernels.softmax.on("interpreter")(x), softmax(x), bound)
    layer_norm = centred / np.sqrt(wide(x).var(-1, keepdims=True) + 1e-5) * weight + bias
    assert_close(kernels.layer_norm.on("interpreter")(x, weight, bias), layer_norm, bound)
    rms_norm = x / np.sqrt((wide(x) ** 2).mean(-1, keepdims=True) + 0.5) * weight
    assert_close(kernels.rms_norm.on("interpreter")(x, weight, 0.5), rms_norm, bound)


@pytest.mark.parametrize("length", [77, 16500])
def test_softmax_treats_infinities_as_numpy_does(device, length):
    x = normal(6, length)
    x[0], x[1, :-3], x[2], x[3, 5], x[4, 7] = -np.inf, -np.inf, np.finfo(np.float32).min, np.inf, np.nan
    np.testing.assert_allclose(kernels.softmax.on(device)(x), softmax(x), rtol=2e-5)


def test_layer_norm_keeps_precision_far_from_zero(device):
    x, ones = normal(2, 5, 99) + 1000, np.ones(99, np.float32)
    expected = (wide(x) - wide(x).mean(-1, keepdims=True)) / wide(x).std(-1, keepdims=True) + 1
    assert_close(kernels.layer_norm.on(device)(x, ones, ones), expected, 3e-4)


@pytest.mark.parametrize("shape", [(4, 9), (9,), (2, 3, 9), (2, 16385)])
def test_softmax_in_place(shape):
    x = normal(*shape)
    expected = softmax(x)
    kernels.softmax.on("interpreter")(x, out=x)
    assert_close(x, expected, 1e-5)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0)])
def test_softmax_of_nothing(shape):
    assert kernels.softmax.on("interpreter")(normal(*shape)).shape == shape


@pytest.mark.parametrize(
    ("queries", "keys", "shared", "causal", "scale"),
    [(37, 37, 4, True, None), (37, 37, 1, False, 0.3), (1, 50, 2, True, None), (50, 9, 2, False, None)],
)
def test_attention_forms(queries, keys, shared, causal, scale):
    q, k, v = normal(2, 4, queries, 16), normal(2, shared, keys, 16, seed=1), normal(2, shared, keys, 24)
    assert_close(kernels.attention.on("interpreter")(q, k, v, causal, scale), attention(q, k, v, causal, scale), 1e-5)


def test_causal_attention_from_a_cache_with_shared_heads(device):
    q, k, v = (
        normal(*shape, 64, dtype=tc.float16, seed=seed) for seed, shape in enumerate([(1, 4, 70), *[(1, 2, 150)] * 2])
    )
    assert_close(kernels.attention.on(device)(q, k, v, causal=True), attention(q, k, v, True, None), 3e-3)


@pytest.mark.parametrize("shape", [(20,), (5, 20), (2, 5, 20)])
def test_linear(shape):
    x, weight, bias = normal(*shape), normal(7, 20), normal(7)
    linear = kernels.linear.on("interpreter")
    assert_close(linear(x, weight), wide(x) @ wide(weight).T)
    assert_close(linear(x, weight, bias, tc.tanh), np.tanh(wide(x) @ wide(weight).T + bias))


@pytest.mark.parametrize(
    "x", [normal(4, 6, 20)[:, :5], normal(6, 4, 20).swapaxes(0, 1), normal(4, 1, 20), normal(4, 0, 20)]
)
def test_leading_axes_at_any_strides(x):
    weight = normal(7, 20)
    assert_close(kernels.linear.on("interpreter")(x, weight), wide(x) @ wide(weight).T)
    assert_close(kernels.matmul.on("interpreter")(x, weight.T), wide(x) @ wide(weight).T)
    assert_close(kernels.softmax.on("interpreter")(x), softmax(x))


def test_a_batch_of_single_rows_is_one_product():
    def programs(*shape):
        call = Call(kernels.linear._definition, (normal(*shape), normal(7, 20), None, None, None), None, runs=False)
        return next(len(op.axes) for op in call.specialize().variant.trace.program.body.ops if isinstance(op, Grid))

    assert programs(32, 1, 20) == programs(32, 20) == 2


def test_int4_linear_with_a_short_last_group(device):
    x, scales = normal(3, 80, dtype=tc.float16), normal(21, 3, dtype=tc.float16)
    codes = np.random.default_rng(0).integers(0, 256, (21, 40), np.uint8)
    weight = (np.stack([codes & 15, codes >> 4], -1).reshape(21, 80) - 8.0) * np.repeat(scales, 32, axis=1)[:, :80]
    assert_close(kernels.int4_linear.on(device)(x, codes, scales, 32), wide(x) @ weight.T, 3e-3)


HEADS = normal(1, 4, 5, 8)


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        (kernels.matmul, (normal(2, 3), normal(4, 5)), "a has 3 columns but b has 4 rows"),
        (kernels.matmul, (normal(2, 2, 3), normal(3, 3, 5)), r"\(2,\), do not broadcast with those of b, \(3,\)"),
        (kernels.matmul, (normal(2, 3), normal(3, 5), normal(2, 6)), r"out must have the shape \(2, 5\), not \(2, 6\)"),
        (kernels.matmul, (2.0, normal(3, 5)), "a must be an array"),
        (kernels.softmax, (np.ones(3, np.int32),), "x must hold floats, not int32"),
        (kernels.softmax, (np.ones((), np.float32),), "at least one axis"),
        (kernels.rms_norm, (normal(2, 3), normal(4)), r"weight must have the shape \(3,\), not \(4,\)"),
        (kernels.layer_norm, (normal(2, 3), normal(3), None), "bias must be an array"),
        (kernels.attention, (HEADS[0], HEADS, HEADS), "four axes"),
        (kernels.attention, (HEADS, HEADS[:, :3], HEADS[:, :3]), "4 heads cannot share k's 3"),
        (kernels.attention, (HEADS, HEADS[:, :, :2], HEADS[:, :, :2], True), "has 2 for 5"),
        (kernels.attention, (HEADS, HEADS, HEADS[:, :, :2]), "v must have the shape"),
        (kernels.linear, (normal(2, 3), normal(3, 4)), "x has 3 features but weight takes 4"),
        (kernels.int4_linear, (normal(2, 8), np.ones((3, 4), np.uint8), normal(3, 1), 4), r"shape \(3, 2\)"),
    ],
)
def test_bad_arguments_are_named(kernel, arguments, message):
    with pytest.raises(tc.ArgumentError, match=message):
        kernel.on("interpreter")(*arguments)


def test_kernels_keep_their_signatures():
    assert list(inspect.signature(kernels.layer_norm).parameters) == ["x", "weight", "bias", "eps", "out"]
