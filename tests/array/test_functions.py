"""The namespace against NumPy, and its errors."""

import numpy as np
import pytest

import tilecast as tc
import tilecast.array as xp
from tilecast.array import sorting

X = np.random.default_rng(0).integers(-4, 5, (3, 4, 5)).astype(np.float32)

CALLS = {
    "indices apart": lambda space, x: x[[0, -1], :, [[1], [2]]],
    "indices together": lambda space, x: x[:, 1, [0, 4, 4]],
    "an ellipsis between": lambda space, x: x[:, [0], ..., [1]],
    "mask": lambda space, x: x[x > 0],
    "mask of rows": lambda space, x: x[:, x[0, :, 0] > 0],
    "mask without axes": lambda space, x: x[x[0, 0, 0] < 9],
    "nonzero": lambda space, x: space.stack(space.nonzero(x)),
    "unique": lambda space, x: space.stack(space.unique_all(x)[1::2]),
    "inverse": lambda space, x: space.unique_inverse(x).inverse_indices,
    "take along": lambda space, x: space.take_along_axis(x, space.argsort(x, axis=1, stable=True)[:, :2], axis=1),
    "repeat": lambda space, x: space.repeat(x, space.astype(space.abs(x[0, 0]), space.int64), axis=2),
    "roll": lambda space, x: space.roll(x, (1, -7), axis=(0, 2)),
    "tile": lambda space, x: space.tile(x, (2, 1, 1, 2)),
    "diff": lambda space, x: space.diff(x, n=2, axis=1, prepend=x[:, :1]),
    "tensordot": lambda space, x: space.tensordot(x, x, axes=([0, 2], [0, 2])),
    "vecdot": lambda space, x: space.vecdot(x, x[0], axis=-2),
    "broadcast product": lambda space, x: x[:, None] @ x.mT,
    "axes apart": lambda space, x: space.prod(x[:2, :, :3], axis=(0, 2)),
    "count": lambda space, x: space.count_nonzero(x, axis=1),
    "all": lambda space, x: space.all(x, axis=-1),
    "initial": lambda space, x: space.cumulative_prod(x, axis=1, include_initial=True),
    "clip": lambda space, x: space.clip(space.astype(x, space.int8), -1000, 2),
    "beyond range": lambda space, x: space.astype(x, space.int8) < 1000,
    "search": lambda space, x: space.searchsorted(space.sort(x[0, 0]), x, side="right"),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("where", ["interpreter", pytest.param(None, marks=pytest.mark.long)])
def test_against_numpy(name, where, request):
    for device in [where] if where else request.config.getoption("--device") or ["cpu"]:
        found = CALLS[name](xp, xp.asarray(X, device=device))
        np.testing.assert_array_equal(np.asarray(found), CALLS[name](np, X), strict=True)


def test_assignment_through_masks_and_indices(device):
    found, expected = xp.asarray(X, device=device), X.copy()
    for x in (found, expected):
        x[x > 2] = x[x > 2] * 2
        x[x[:, :, 0] < 0] = x[0, 0] + 0
        x[[2, 0], 1:, [-1, 0]] = [7, 8, 9]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_across_runs(descending, device):
    data = np.random.default_rng(1).choice(np.float32([np.nan, -np.inf, -0.0, 0, 1, -2.5]), (2, 333))
    keys = np.nan_to_num(data, nan=9) * (-1 if descending else 1)
    found = xp.argsort(xp.asarray(data, device=device), descending=descending)
    np.testing.assert_array_equal(found, np.argsort(keys, stable=True))


@pytest.mark.parametrize("pattern", ["ties", "rising", "falling"])
def test_runs_of_every_length_are_merged(pattern, device):
    run = sorting._CPU_RUN if device == "cpu" else sorting._GPU_RUN
    for length in (run + 1, 2 * run, 5 * run - 17):
        data = np.random.default_rng(length).integers(-9, 9, (3, length), np.int32)
        data = data if pattern == "ties" else np.cumsum(abs(data), 1, np.int32) * (1 if pattern == "rising" else -1)
        found = xp.argsort(xp.asarray(data, device=device))
        np.testing.assert_array_equal(found, np.argsort(data, stable=True))


def test_a_missing_float64_is_refused_at_its_line():
    with pytest.raises(tc.UnsupportedError, match="cannot compute in float64"):
        xp.jit(lambda x: xp.astype(x, xp.float64)).source("wgsl", xp.ones(3))


def test_defaults():
    found = [xp.asarray(each).dtype for each in (True, [1], [1, 2.0], 1j, np.float64(1))]
    assert found == [xp.bool, xp.int64, xp.float32, xp.complex64, xp.float64]
    assert repr(xp.asarray([1.0, 2.0], dtype=xp.float16) * 2.0) == "Array([2., 4.], dtype=float16, device='cpu')"
    assert (np.ones(2, np.float32) + xp.ones(2)).tolist() == [2, 2]
    assert not hasattr(xp, "linalg") and not hasattr(xp, "fft")


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda x: x + x.T, ValueError, r"\(2, 3\) and \(3, 2\) do not broadcast"),
        (lambda x: x @ x, ValueError, "no matrix product"),
        (lambda x: x & x, TypeError, "not defined for float32"),
        (lambda x: x[2], IndexError, "2 is outside"),
        (lambda x: x[[0, 5]], IndexError, "5 is outside"),
        (lambda x: x[0.5], IndexError, "not an index"),
        (lambda x: xp.sum(x, axis=2), IndexError, "no axis 2"),
        (lambda x: xp.max(x[:0]), ValueError, "no elements"),
        (lambda x: xp.reshape(x, (4, -1)), ValueError, "cannot take the shape"),
        (lambda x: xp.astype(x, xp.int8) + 300, OverflowError, "does not fit in int8"),
        (lambda x: xp.astype(x, xp.int8).__iadd__(0.5), TypeError, "cannot replace"),
        (lambda x: x + xp.ones(3, device="interpreter"), ValueError, "different devices"),
        (lambda x: xp.exp([1.0]), TypeError, "asarray"),
        (lambda x: xp.asarray([[1], [2, 3]]), ValueError, "cannot become an array"),
        (lambda x: xp.asarray("1"), TypeError, "cannot become an array"),
        (lambda x: bool(x), ValueError, "not one number"),
    ],
)
def test_mistakes_are_raised_at_once(mistake, kind, message, counts):
    with pytest.raises(kind, match=message) as raised:
        mistake(xp.ones((2, 3)))
    assert isinstance(raised.value, tc.Error) and not counts.launches
