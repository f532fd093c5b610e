"""Loaded bounds keep 32-bit indices only where their positions pick elements and masks."""

import numpy as np
import pytest
from tests.language.support import define, run, traced

import tilecast as tc

LOOP = """
    def f(bounds, x, out):
        for _ in tc.grid():
            start, stop, total = bounds[0], bounds[1], tc.int64(0)
            for r in tc.tiles(start, stop, size=2):
                {}
            tc.atomic_add(out, 0, total)
"""


@pytest.mark.parametrize("start", [np.int32(2**30 + 8), np.int32(-(2**31)), np.uint32(2**31), np.int64(2**40)])
@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("total += 1", 2),
        ("total += tc.sum(r.index * 0 + 1)", 4),
        ("total += tc.sum(r.index % 2 == 0)", 2),
        ("total += r.stop - r.start + tc.sum(x[r])", 4),
        ("total += tc.sum(x[r] + r.index - start)", 6),
        ("out[0] += 1 + x[0]", 4),
        ("tc.atomic_add(out, 0, 1); total += tc.sum(x[r])", 2),
        ("for k in range(r.start, r.stop): total += k - start + x[k]", 6),
    ],
)
def test_positions_that_serve_as_numbers_are_exact(body, want, start):
    out = np.zeros(1, np.int64)
    run(define(LOOP.format(body)), np.array([start, start + 4]), np.ones(3, np.int64), out)
    assert out == want


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    "body",
    [
        "total += tc.sum(x[r])",
        "total += tc.sum(tc.where(r.index - start < 3, x[r], 0))",
        "total += tc.sum(x[x[r.index // 4] * 4 + r.index % 4])",
        "total += 1 if x[r.start] > 0 else 0",
        "x[r] = 1",
        "for s in tc.tiles(start, r.stop): total += tc.sum(x[s])",
        "total += tc.sum(x[r]) + tc.sum(x[tc.arange(start, start + 4)])",
    ],
)
def test_positions_that_pick_elements_stay_narrow(body, dtype):
    x = np.ones(3, np.int64)
    assert traced(define(LOOP.format(body)), np.zeros(2, dtype), x, x).program.index == tc.int32


def test_a_range_from_a_loaded_start_is_exact():
    def f(x):
        for _ in tc.grid():
            start = x[0]
            x[:] = tc.arange(start, start + 3)

    run(f, x := np.full(3, 2**40))
    assert (x - 2**40).tolist() == [0, 1, 2]
