"""Slices and positions whose bounds only the running program knows, and other ways that people write indices."""

import math

import numpy as np
import pytest
from tests.language.support import define, numbers, on_tiles, run
from tests.support import same

import tilecast as tc

X = numbers(60)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
@pytest.mark.parametrize(
    "bounds",
    [
        "s : s + 4",
        "s - 1 : 2 + s",
        "s * 4 : (s + 1) * 4",
        "s * n : (s + 1) * n",
        "s + n : s + 3 * n",
        "(s + s) * (s + 1) : 2 * s * s + 2 * s + n",
        "s : s + 7 : 2",
        "s + n : s : -1",
        "s + 2 : s",
    ],
)
def test_bounds_whose_run_time_parts_cancel(bounds, dtype):
    text = f"""
        def f(x, k, n, out):
            for _ in tc.grid():
                s = k[0]
                out[0, :] = x[{bounds}]
                out[1, :] = x[:][{bounds}]
                out[2, :] = x[tc.arange({bounds.replace(":", ",")})]
    """
    kernel = tc.kernel(define(text)).on("interpreter")
    for s, n in (3, 5), (2, 5), (2, 3):
        want = eval(f"X[{bounds}]", {"X": X, "s": s, "n": n})
        out = np.zeros((3, len(want)), X.dtype)
        kernel(X, np.array([s], dtype), n, out)
        same(out, np.stack([want] * 3))


def test_a_tile_index_can_be_shifted_or_spelled_as_its_bounds():
    def f(x):
        y = tc.empty((5, len(x)))
        for (i,) in tc.grid(tc.tiles(len(x), size=16)):
            y[0, i] = x[i - 1]
            y[1, i] = x[2 + i]
            y[2, i] = x[len(x) - 1 - i]
            y[3, i] = x[i.start : i.stop]
            y[4, i] = x[i.start + 1 : i.stop + 1]
        return y

    padded = np.pad(X, 2)
    same(run(f, X), np.stack([padded[1:-3], padded[4:], X[::-1], X, padded[3:-1]]))


def test_pointwise_forms_take_whole_rows():
    def f(x, rows):
        total, picked = tc.zeros(x.shape), tc.empty((len(rows), 2))
        for i in tc.grid(len(rows)):
            tc.atomic_add(total, (rows[i], ...), x[rows[i], :])
            picked[i, :] = tc.load(x, (rows[i], slice(1, 3)), fill=7)
        return total, picked

    x = numbers(3, 4)
    total, picked = run(f, x, np.array([2, 5, 2, 0]))
    same(total, x * np.float32([[1], [0], [2]]))
    same(picked, np.float32([x[2, 1:3], [7, 7], x[2, 1:3], x[0, 1:3]]))


def test_minus_one_in_a_shape_can_be_a_loops_axis():
    def f(x):
        y = tc.empty_like(x)
        for i in tc.grid(len(x)):
            pairs = tc.squeeze(x[i, :].reshape(-1, 1, 3, 2, 1), (1, -1))
            y[i, :] = pairs[:, :, ::-1].reshape(-1, 6) + x[i, 0].reshape(-1, 1)
        return y

    x = X.reshape(10, 6)
    same(run(f, x), x.reshape(-1, 3, 2)[:, :, ::-1].reshape(-1, 6) + x[:, :1])


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "any", "all"])
def test_reductions_are_methods_too(name):
    x = numbers(3, 4)
    same(on_tiles(lambda a: getattr(a, name)(1, keepdims=True), x), getattr(x, name)(1, keepdims=True))


def test_pythons_functions_see_all_of_their_arguments():
    def f(x, n):
        table = tc.constant(np.arange(2) / n)
        for _ in tc.grid():
            x[0], x[1] = math.hypot(x[0], x[1], x[2]), math.hypot(x[1])
            x[2], x[3], x[4] = pow(n, 3, 5), type(n) is int, table[1]

    x = np.float32([2, -3, 6, 0, 0])
    run(f, x, 4)
    assert x.tolist() == [7, 3, 4, 1, 0.25]


def test_negative_powers_of_integers_are_fractions_as_in_python():
    def f(x, bits):
        for _ in tc.grid():
            x[0] = 2**-bits
            for k in range(1, len(x)):
                x[k] = 4**-k

    kernel, x = tc.kernel(f).on("interpreter"), np.zeros(3, np.float32)
    for bits in (3, -3, 0, 2):
        kernel(x, bits)
        assert x.tolist() == [2**-bits, 1 / 4, 1 / 16]
