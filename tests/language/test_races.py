"""The warning of programs that overwrite each other's sums."""

import warnings

import numpy as np
import pytest
from tests.language.support import define, numbers, traced


def warned(axes, *lines):
    text = f"def f(x, v, k):\n    for i, j in tc.grid({axes}):\n" + "".join(f"        {line}\n" for line in lines)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        traced(define(text), numbers(4, 6), numbers(4), numbers(4, dtype=np.int32))
    return [(each.lineno, str(each.message).split("`")[1]) for each in caught]


@pytest.mark.parametrize(
    ("axes", "lines", "racing"),
    [
        ("4, 6", ["v[i] += tc.sum(x[i, j], axis=1)"], "j"),
        ("4, 6", ["v[i] = tc.max(x[i, j], axis=1)"], "j"),
        ("4, 6", ["v[i] = x[i, j] @ x[0, j]"], "j"),
        ("4, 6", ["k[0] += 1"], "ij"),
        ("tc.each(4), tc.each(6)", ["v[i] = max(v[i], x[i, j])"], "j"),
        ("4, tc.tiles(6, size=4)", ["for r in range(k[0]):", "    v[i] += tc.sum(x[i, j], axis=1)"], "j"),
    ],
)
def test_a_shared_sum_is_pointed_at(axes, lines, racing):
    assert warned(axes, *lines) == [(2 + len(lines), name) for name in racing]


@pytest.mark.parametrize(
    ("axes", "lines"),
    [
        ("4, 6", ["x[i, j] += 1"]),
        ("4, 6", ["k[0] = 1"]),
        ("4, 1", ["v[i] += 1"]),
        ("4, tc.tiles(6, size=8)", ["v[i] = tc.sum(x[i, j], axis=1)"]),
        ("4, 6", ["if j.start == 0:", "    v[i] += 1"]),
        ("4, 6", ["tc.store(v, i, v[i] + 1, where=j.start == 0)"]),
        ("4, 6", ["x[i, j.start] = tc.sum(x[i, j], axis=1)"]),
        ("4, 6", ["v[tc.atomic_add(k, 0, 1)] = tc.sum(x[i, j])"]),
        ("4, 6", ["while tc.atomic_cas(k, 0, 0, 1):", "    v[0] += 1"]),
        ("4, 6", ["while tc.atomic_cas(k, 0, 0, 1): pass", "v[0] += 1", "tc.atomic_and(k, 0, 0)"]),
        ("4, tc.each(6)", ["at = 0", "for r in range(k[0]):", "    x[i, at] += 1", "    at += j"]),
    ],
)
def test_programs_that_keep_apart_are_left_alone(axes, lines):
    assert not warned(axes, *lines)
