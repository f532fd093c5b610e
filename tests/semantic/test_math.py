"""Elementary functions keep their bounds over the whole range, and exact operations are exact."""

import numpy as np
import pytest
from benchmarks import accuracy
from tests.edge_values import as_type, assert_same_bits, edges, hard_fma_operands
from tests.limits import LEAST_NORMAL, flushes, untouched_by_flushing

import tilecast as tc
from tilecast.ir.evaluate import evaluate

EXACT = {
    1: ("abs", "ceil", "floor", "negative", "round", "sign", "sqrt", "trunc"),
    2: ("add", "copysign", "floor_divide", "maximum", "minimum", "multiply", "nextafter", "remainder", "subtract"),
    3: ("fma",),
}
OPERATIONS = tuple((name, count) for count, names in EXACT.items() for name in names)


def dtype_cases(always, sampled):
    marked = [pytest.param(dtype, marks=pytest.mark.sample) for dtype in sampled]
    return pytest.mark.parametrize("dtype", [*always, *marked], ids=str)


@dtype_cases([tc.float32, tc.float64], [tc.float16, tc.bfloat16])
def test_elementary_functions(device, dtype):
    x, y = accuracy.arguments(dtype, 8000)
    if device.startswith("sim:") and dtype == tc.float64:
        # The host's C library stands in for CUDA's, and glibc's tan is off by 14 ulp at this one angle.
        x[x == accuracy.HARDEST_ANGLES[1]] = 1e300
    if flushes(device):
        x[(x != 0) & (abs(x) < 8 * LEAST_NORMAL)] = 0  # erf adds about x / 8 to x, and that part may be flushed
    worst = accuracy.worst_errors(device, x, y, normal_only=flushes(device))
    assert {name: found for name, found in worst.items() if found[0] > accuracy.bound(name, dtype)} == {}


@tc.kernel
def apply_exact(a, b, c):
    out = tc.empty((len(OPERATIONS), a.shape[0]), a.dtype)
    for i in tc.grid(a.shape[0]):
        operands = a[i], b[i], c[i]
        for k, (name, count) in enumerate(OPERATIONS):
            out[k, i] = getattr(tc, name)(*operands[:count])
    return out


@dtype_cases([tc.float32, tc.bfloat16], [tc.float64, tc.float16, tc.float8_e4m3fn, tc.float8_e5m2fnuz])
def test_exact_operations(device, dtype):
    operands = [np.concatenate([edges(dtype, seed=k), hard]) for k, hard in enumerate(hard_fma_operands(dtype))]
    for (name, count), got in zip(OPERATIONS, apply_exact.on(device)(*operands)):
        want = evaluate(name, operands[:count], dtype)
        least = 2.0**-100 if name in ("floor_divide", "remainder") else LEAST_NORMAL  # what is left over may be flushed
        kept = untouched_by_flushing(device, want, *operands[:count], least=least)
        assert_same_bits(got[kept], want[kept], name, *(each[kept] for each in operands[:count]))


@pytest.mark.sample
@pytest.mark.parametrize("dtype", [tc.float16, tc.float32, tc.float64], ids=str)
def test_portable_c_does_without_the_instructions(dtype):
    test_exact_operations("cpu:c", dtype)
    test_elementary_functions("cpu:c", dtype)


def test_fast_math_is_close_and_keeps_nan_and_infinity(device):
    names = ("cos", "divide", "exp", "exp2", "log", "log2", "rsqrt", "sigmoid", "sin", "sqrt", "tanh")
    values = np.float32([*np.linspace(-20, 20, 37), 0, -0.0, np.inf, -np.inf, np.nan])
    x, y = (each.ravel() for each in np.meshgrid(values, np.append(values, np.float32(3e38))))
    for name, got in zip(names, tc.kernel(fast_math=True)(accuracy.apply_each).on(device)(x, y, names)):
        want = evaluate(name, [x, y][: 1 + (name in accuracy.BINARY)], tc.float32)
        np.testing.assert_allclose(as_type(got, float), as_type(want, float), rtol=1e-3, atol=1e-5, err_msg=name)


@tc.kernel
def take_signs(x):
    copied, bits = tc.empty((x.shape[0], x.shape[0]), x.dtype), tc.empty(x.shape, tc.bool)
    for i, j in tc.grid(*copied.shape):
        copied[i, j] = tc.copysign(x[i][:, None], x[j][None, :])
    for i in tc.grid(x.shape[0]):
        bits[i] = tc.signbit(x[i])
    return copied, bits


@dtype_cases([], [tc.float8_e4m3fnuz, tc.float8_e5m2fnuz])
def test_signs_of_every_fnuz_code(device, dtype):
    x = np.arange(256, dtype=np.uint8).view(dtype)
    copied, bits = take_signs.on(device)(x)
    wide = x.astype(np.float32)
    np.testing.assert_array_equal(copied.view(np.uint8), np.copysign(wide[:, None], wide).astype(dtype).view(np.uint8))
    np.testing.assert_array_equal(bits, np.signbit(wide))
