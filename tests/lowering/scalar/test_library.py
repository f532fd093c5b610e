"""The library's own routines, as a target with no native operations gets them."""

import numpy as np
import pytest
from benchmarks import accuracy
from tests.edge_values import REAL, as_type, assert_same_bits, edges, hard_fma_operands, narrowing_inputs
from tests.lowering.scalar.running import function_of, legal_result, target_with

import tilecast as tc
from tilecast import dtypes
from tilecast.dtypes import bfloat16, float4_e2m1fn, float16, float32, float64
from tilecast.ir import operations
from tilecast.ir.evaluate import evaluate
from tilecast.ir.ops import Call, results_of, walk
from tilecast.lowering.scalar import legalize

INTEGERS = [*dtypes.SIGNED, *dtypes.UNSIGNED]


def check(name, operands, dtype=None, **options):
    got = legal_result(name, operands, dtype, **options)
    arrays = [np.broadcast_to(as_type(each, operands[0].dtype), got.shape) for each in operands]
    want = evaluate(name, arrays, got.dtype)
    if got.dtype == float4_e2m1fn and name in ("sqrt", "remainder", "divide", "floor_divide"):
        got, want = (as_type(each, float32) + 0 for each in (got, want))  # a NaN becomes a zero of either sign
    assert_same_bits(got, want, f"{name} of {operands[0].dtype} to {got.dtype}", *arrays)


@pytest.mark.parametrize("source", REAL, ids=str)
def test_every_cast(source):
    x = edges(source, 300)
    for dtype in REAL:
        check("cast", [x], dtype)
        check("saturate", [x], dtype)
        if dtypes.bits(dtype) == dtypes.bits(source) or (source in dtypes.FOUR_BIT and dtype == dtypes.uint8):
            check("bitcast", [x], dtype)


@pytest.mark.parametrize("dtype", dtypes.NARROW_FLOATS, ids=str)
def test_narrowing_at_every_tie(dtype):
    for source in (float32, float64):
        x = narrowing_inputs(source, [dtype])
        assert_same_bits(legal_result("cast", [x], dtype), as_type(x, dtype), f"from {source}", x)


@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
def test_small_integers_convert_by_a_native_subtraction(dtype):
    for source in (dtypes.int4, dtypes.uint4, dtypes.int8, dtypes.uint8):
        check("cast", [edges(source)], dtype, native=("subtract_f16", "subtract_bf16"))


@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
def test_sums_of_small_integers_round_as_narrow_floats_do(dtype):
    @tc.kernel
    def sums(x, y):
        for i in tc.grid(x.shape[0]):
            code = x[i].astype(dtype)
            for row, value in enumerate([code - 8, code + 2047 - code, code - code, code + 0.5, code + 65504]):
                y[row, i] = value

    x, y = np.arange(256, dtype=np.uint8), np.empty((5, 256), np.float32)
    sums(x, y)
    want = np.empty_like(y)
    sums.on("interpreter")(x, want)
    assert_same_bits(y, want, "sums", np.broadcast_to(x, y.shape))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operations(dtype):
    a, b = edges(dtype, 3000), edges(dtype, 3000, seed=1)
    low, high = dtypes.integer_range(dtype)
    a[:3], b[:3] = low, as_type([0, -1, 1], dtype)
    for name in ("abs", "sign", "negative", "bitwise_invert", "round"):
        check(name, [a])
    for name in sorted((operations.ARITHMETIC | operations.BITWISE) - {"abs", "sign", "negative", "bitwise_invert"}):
        check(name, [a, b])
    for name in ("floor_divide", "remainder", "pow", "bitwise_left_shift", "bitwise_right_shift"):
        for known in {0, 1, 4, 7, high, low, max(low, -1)}:
            check(name, [a, known])


@pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=str)
def test_exact_float_operations(dtype):
    a, b, c = (edges(dtype, 1000, seed) for seed in range(3))
    for name in ("abs", "sign", "negative", "sqrt", *sorted(operations.ROUNDING | operations.PREDICATES)):
        check(name, [a])
    for name in ("add", "multiply", "divide", "floor_divide", "remainder", "copysign", "nextafter", "less"):
        check(name, [a, b])
    for name in ("maximum", "minimum"):
        for other in (b, 0.0, -0.0, 1.0, np.inf, np.nan):
            check(name, [a, other])
    check("fma", [a, b, c])


@pytest.mark.parametrize("dtype", [float16, bfloat16, float32, float64], ids=str)
def test_fma_rounds_once_without_an_instruction(dtype):
    check("fma", hard_fma_operands(dtype, 20_000))


@pytest.mark.parametrize("dtype", [float32, float64], ids=str)
def test_square_roots_beside_a_tie_round_correctly(dtype):
    roots = np.random.default_rng(0).uniform(1, 2, 5000).astype(dtype)
    check("sqrt", [np.concatenate([roots * roots, roots * np.nextafter(roots, 4), np.nextafter(roots * roots, 0)])])


@pytest.mark.parametrize("native", [(), ("fma",)], ids=["plain", "fused"])
@pytest.mark.parametrize("dtype", [float32, float64], ids=str)
def test_elementary_functions(dtype, native):
    x, y = accuracy.arguments(dtype, 4000)
    keys = [f"{name}_{dtypes.SHORT_NAMES[dtype]}" for name in native]
    for name in ("sin", "cos", "tan") if native else accuracy.FUNCTIONS:
        result = legal_result(name, [x, y][: 1 + (name in accuracy.BINARY)], native=keys)
        assert accuracy.errors(name, result, x, y).max() <= accuracy.bound(name, dtype), name


@pytest.mark.parametrize("step", [1009, pytest.param(1, marks=pytest.mark.long)])
def test_tanh_by_halves_at_every_float32(step):
    """Below 2**-13 it gives its argument, and past 16 it gives 1."""

    @tc.kernel
    def tanh(x, y):
        for i in tc.grid(x.shape[0]):
            y[i] = tc.tanh(x[i])

    for exponent in range(127 - 14, 127 + 5):
        x = np.arange(exponent << 23, exponent + 1 << 23, step, dtype=np.uint32).view(float32)
        y = np.empty_like(x)
        tanh(x, y)
        exact = np.tanh(x.astype(float64))
        assert (np.abs(y - exact) / 2.0 ** (np.floor(np.log2(exact * (1 - 1e-15))) - 23)).max() < 4
        assert y.max() <= 1 and (y[x > 9.25] == 1).all()


@pytest.mark.parametrize("name", ["exp", "exp2"])
def test_fast_exponentials_lose_only_last_bits_and_subnormals(name):
    x = np.concatenate([accuracy.arguments(float32, 4000)[0], np.uint32([0xFFFFFFFF, 0x7FC00123]).view(float32)])
    got = legal_result(name, [x], fast_math=True)
    np.testing.assert_allclose(got, evaluate(name, [x], float32), rtol=1e-5, atol=2.0**-126)
    assert not got[x < -200].any()


@pytest.mark.parametrize("power", [0.0, 1.0, 2.0, 3.0, 4.0, -1.0, 0.5, -0.5, 2.5])
def test_constant_powers(power):
    x, _ = accuracy.arguments(float32, 4000)
    assert accuracy.errors("pow", legal_result("pow", [x, power]), x, np.full_like(x, power)).max() <= 4


@pytest.mark.parametrize("divisor", [2.0, -0.125, 3.0, 2.0**127, 2.0**-149])
def test_constant_divisors(divisor):
    check("divide", [edges(float32), divisor])


def test_float32_needs_nothing_wider_than_32_bits():
    def everything(builder, x):
        for name in sorted(operations.FLOAT_UNARY | operations.ROUNDING):
            x = builder.apply(name, x)
        for name in sorted(operations.FLOAT_BINARY | {"pow", "floor_divide", "remainder"}):
            x = builder.apply(name, x, x + 1.0)
        for dtype in REAL:
            x = x.cast(dtype).cast(float32) if dtype.itemsize < 8 else x
        return builder.apply("fma", x, x, x)

    pending, widths = [legalize(function_of(everything, float32), target_with(), False)], set()
    while pending:
        for op in walk(pending.pop().body):
            widths |= {each.dtype.itemsize for each in results_of(op)}
            pending += [op.function] if isinstance(op, Call) else []
    assert widths == {1, 2, 4}
