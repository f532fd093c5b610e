"""Reductions and scans, built in and with a user's function."""

import numpy as np
import pytest
from tests.contract import numpy_softmax
from tests.limits import has_float64, long_loops
from tests.support import Near, cast, check_expressions, name_of, on_numpy, same, sampled, whole, within

import tilecast as tc


def first_extremes(x, axis):
    return {
        f"tc.{find.__name__}(x, axis={axis})": find(x, axis=axis).astype(np.int32) for find in (np.argmax, np.argmin)
    }


@pytest.mark.parametrize(
    ("dtype", "total"),
    [
        (tc.int8, tc.int32),
        (tc.uint32, tc.uint32),
        (tc.int64, tc.int64),
        *(sampled(narrow, tc.int32) for narrow in (tc.uint8, tc.int16, tc.uint16, tc.int32)),
        sampled(tc.uint64, tc.uint64),
    ],
    ids=name_of,
)
def test_integers_over_their_whole_range(device, dtype, total):
    x = whole(0, (13, 75 * dtype.itemsize), np.uint8, 0, 256).view(dtype)
    x[0], x[1], x[2, 40:] = np.iinfo(dtype).min, np.iinfo(dtype).max, x[2, :35]
    expected = on_numpy("tc.max(x, axis=1)\ntc.min(x, axis=-1, keepdims=True)", x=x) | first_extremes(x, 1)
    expected["tc.sum(x, axis=1)"] = x.sum(1, dtype=total)
    expected[f"tc.prod(x | 1, axis=1).astype(tc.{dtype.name})"] = (x | 1).prod(1, dtype=dtype)
    expected["tc.cumulative_sum(x, axis=1)"] = x.cumsum(1, dtype=total)
    expected["tc.sum(x > 5, axis=1)"] = (x > 5).sum(1, dtype=np.int32)
    expected["tc.any(x, axis=1)"], expected["tc.all(x, axis=1)"] = x.any(1), x.all(1)
    check_expressions(device, expected, x=x)


@pytest.mark.parametrize(
    "dtype", [tc.float32, tc.bfloat16, *map(sampled, (tc.float16, tc.float64, tc.float8_e5m2))], ids=name_of
)
def test_floats_treat_nan_as_numpy_does_and_ties_take_the_first(device, dtype):
    wide = whole(0, (9, 300), np.float64, -4, 5)
    wide[0], wide[1], wide[2] = -np.inf, np.inf, np.nan
    wide[3, [77, 200]], wide[4, 299], wide[5, 0], wide[6, [5, 130]] = np.nan, np.nan, np.nan, (np.inf, -np.inf)
    wide[7] = np.where(np.arange(300) % 2, 0.0, -0.0)
    expressions = "tc.max(x, axis=1)\ntc.min(x, axis=1)\ntc.sum(x, axis=1)\ntc.prod(x[:, 3:6], axis=1)"
    expected = {text: cast(want, dtype) for text, want in on_numpy(expressions, x=wide).items()}
    expected |= first_extremes(wide, 1) | on_numpy("tc.any(x, axis=1)\ntc.all(x, axis=1)", x=wide)
    check_expressions(device, expected, x=cast(wide, dtype))


@pytest.mark.parametrize("shape", [(5, 6, 40), sampled((37, 33, 3))], ids=str)
def test_every_axis_of_a_tile(device, shape):
    x = whole(0, shape, np.float32)
    expressions = """
        tc.sum(x, axis=1)
        tc.sum(x, axis=2)
        tc.sum(x, axis=(1, 2))
        tc.max(x, axis=-2, keepdims=True)
        tc.min(x, axis=(1, 2), keepdims=True)
        x - tc.max(x, axis=1, keepdims=True) + tc.sum(x, axis=2, keepdims=True)
        tc.sum(tc.max(x, axis=2), axis=1)
        tc.cumulative_sum(x, axis=1)
        tc.cumulative_sum(x, axis=2)
        tc.sum(x[:, :1], axis=1)
    """
    check_expressions(device, on_numpy(expressions, x=x) | first_extremes(x, 1) | first_extremes(x, 2), x=x)


def test_sums_of_narrow_floats_accumulate_in_float32(device):
    ones = np.ones((2, 5000))
    expected = {
        "tc.sum(half, axis=1)": np.full(2, 5000, np.float16),
        "tc.sum(brain, axis=1)": cast([5000, 5000], tc.bfloat16),
        "tc.sum(tc.where(tc.arange(5000) < 2500, half * 100, half * -100), axis=1)": np.zeros(2, np.float16),
        "tc.cumulative_sum(brain, axis=1)": cast(ones.cumsum(1), tc.bfloat16),
    }
    check_expressions(device, expected, half=cast(ones, np.float16), brain=cast(ones, tc.bfloat16))


@tc.kernel
def best_of_each_tile(x):
    m, n = x.shape
    across, down = tc.empty((m, (n + 47) // 48), tc.int32), tc.empty(((m + 15) // 16, n), tc.int32)
    running, best = tc.empty((m, n), x.dtype), tc.empty(((m + 15) // 16, (n + 47) // 48), x.dtype)
    for i, j in tc.grid(tc.tiles(m, size=16), tc.tiles(n, size=48)):
        across[i, j.start // 48], down[i.start // 16, j] = tc.argmax(x[i, j], axis=1), tc.argmin(x[i, j], axis=0)
        running[i, j], best[i.start // 16, j.start // 48] = tc.cumulative_sum(x[i, j] + 1, axis=0), tc.max(x[i, j])
    return across, down, running, best


def test_arg_reductions_and_scans_count_from_the_tiles_start(device):
    x = whole(0, (37, 101), np.int32, -30, -1)
    across, down, running, best = best_of_each_tile.on(device)(x)
    rows, columns = np.split(x, [16, 32]), np.split(x, [48, 96], axis=1)
    assert across.T.tolist() == [each.argmax(1).tolist() for each in columns]
    assert down.tolist() == [each.argmin(0).tolist() for each in rows]
    same(running, np.concatenate([(each + 1).cumsum(0, dtype=np.int32) for each in rows]))
    assert best.tolist() == [[part.max() for part in np.split(each, [48, 96], axis=1)] for each in rows]


def compose(first, then):
    """Chains two maps `x -> a * x + b`, which is associative but not commutative."""
    return first[0] * then[0], first[1] * then[0] + then[1]


def last_nonzero(left, right):
    return tc.where(right != 0, right, left)


def two_largest(left, right):
    return tc.maximum(left[0], right[0]), tc.maximum(tc.minimum(left[0], right[0]), tc.maximum(left[1], right[1]))


@pytest.mark.parametrize(("shape", "axis"), [((7, 333), 1), ((5, 21, 9), 1), sampled((3, 1030), 1)], ids=str)
def test_a_users_function_keeps_the_order_of_its_operands(device, shape, axis):
    a, b = whole(0, shape, np.int32, 0, 50) * 2 + 1, whole(1, shape, np.int32, -2, 3)
    values, latest = b.copy(), b.copy()
    for k in range(1, shape[axis]):
        values[:, k] = values[:, k - 1] * a[:, k] + b[:, k]
        latest[:, k] = np.where(b[:, k], b[:, k], latest[:, k - 1])
    expected = {
        f"tc.reduce(compose, (a, b), {axis}, (1, 0))[1]": values[:, -1],
        f"tc.scan(compose, (a, b), {axis}, (1, 0))[1]": values,
        f"tc.reduce(last_nonzero, b, {axis}, 0)": latest[:, -1],
        f"tc.scan(last_nonzero, b, {axis}, 0)": latest,
        f"tc.reduce(lambda p, q: p ^ q, a, {axis}, 0)": np.bitwise_xor.reduce(a, axis),
        f"tc.reduce(two_largest, (-a, a * 0 - 999), {axis}, (-999, -999))[1]": np.sort(-a, axis)[:, -2],
    }
    helpers = {"compose": compose, "last_nonzero": last_nonzero, "two_largest": two_largest}
    check_expressions(device, expected, helpers=helpers, a=a, b=b)


@pytest.mark.parametrize("width", [16384, sampled(16381)])
def test_a_whole_axis_of_16384(device, width):
    x = whole(0, (3, width), np.float32, -99, 100)
    x[:, -1] = 100
    weights = np.exp(x.astype(np.float64) / 32)
    expected = on_numpy("x - tc.sum(x, axis=1, keepdims=True)\ntc.cumulative_sum(x, axis=1)", x=x)
    expected["tc.argmax(x, axis=1)"] = np.full(3, width - 1, np.int32)
    softmax = Near(weights / weights.sum(1, keepdims=True), tc.float32, 100)
    expected["tc.exp(x / 32) / tc.sum(tc.exp(x / 32), axis=1, keepdims=True)"] = softmax
    check_expressions(device, expected, x=x)


@pytest.mark.sample
def test_a_whole_axis_of_16384_wide_elements_is_reversed_and_sorted(device):
    x = whole(0, (2, 16384), np.float64 if has_float64(device) else np.int64, -9999, 10000)
    with long_loops():
        check_expressions(device, on_numpy("x[:, ::-1] + x\ntc.sort(x, axis=1)", x=x), x=x)


@tc.kernel(fast_math=True)
def careless_softmax(x, scale):
    out = tc.empty((2, *x.shape), x.dtype)
    for i in tc.grid(x.shape[0]):
        for row, scores in enumerate((x[i, :] * 0.25, x[i, :] * scale)):
            weights = tc.exp(scores - tc.max(scores, axis=1, keepdims=True))
            out[row, i, :] = weights / tc.sum(weights, axis=1, keepdims=True)
    return out


def test_a_softmax_under_fast_math_gives_nan_in_the_rows_that_numpy_does(device):
    x = whole(0, (6, 100), np.float32, -40, 40)
    x[0], x[1, :99], x[2, 7], x[3, 50] = -np.inf, -np.inf, np.inf, np.nan
    for scale in (0.5, -0.5, 0.0):
        with np.errstate(all="ignore"):
            want = numpy_softmax(np.array([0.25, scale])[:, None, None] * x)
        within(careless_softmax.on(device)(x, scale), want, 1e-4 * want, f"scale {scale}")


@tc.kernel
def extremes(x):
    out = tc.empty((2, x.shape[0]), x.dtype)
    for i in tc.grid(x.shape[0]):
        out[0, i], out[1, i] = tc.max(x[i, :], axis=1), tc.min(x[i, :], axis=1)
    return out


def test_any_nan_is_the_extreme_whatever_its_sign_and_payload(device):
    nans = np.uint32([0x7F800001, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF]).view(np.float32)
    values = np.concatenate([nans, np.float32([-np.inf, -3e38, -2, -1, 0, 1, 3e38, np.inf])])
    x = np.repeat(values, len(values))[:, None].repeat(70, axis=1)
    x[:, 41] = np.tile(values, len(values))
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(extremes.on(device)(x), [x.max(axis=1), x.min(axis=1)])
