"""Rules of the Metal Shading Language that a C++ compiler does not hold the text to."""

import re

import numpy as np
import pytest
from tests.support import define, same, sampled

import tilecast as tc


@tc.kernel
def remainders(x, y):
    for i in tc.grid(x.shape[0]):
        x[i] = x[i] % y[i] + x[i] % 3


@pytest.mark.parametrize("dtype", [np.int32, sampled(np.int8), sampled(np.int64)])
def test_no_remainder_has_a_negative_operand(dtype):
    least = np.iinfo(dtype).min
    x, y = np.array([7, -7, 7, -7, least, least, 5], dtype), np.array([2, 2, -2, -2, -1, 7, least], dtype)
    code = "".join(line.partition("//")[0] for line in remainders.source("metal", x, y).splitlines())
    assert set(re.findall(r"(\S+) % ", code)) <= {"thread_"}
    wanted = x % y + x % 3
    remainders.on("sim:metal")(x, y)
    same(x, wanted)


def test_names_avoid_the_types_that_metal_reserves():
    text = """
@tc.kernel
def takes(imaginary, llong):
    for i in tc.grid(imaginary.shape[0]):
        imaginary[i] = llong[i]
"""
    source = define(text)["takes"].source("metal", tc.spec(8, np.int32), tc.spec(8, np.int32))
    assert "*imaginary_ " in source and "*llong_ " in source


def test_a_launch_has_fewer_threads_than_metal_can_number():
    @tc.kernel
    def rows(x):
        for i in tc.grid(tc.each(x.shape[0])):
            x[i, :] = 1

    def strides_over_programs(count):
        return "threadgroups_per_grid" in rows.source("metal", tc.spec((count, 4), tc.int8))

    assert strides_over_programs(1 << 27) and not strides_over_programs(1 << 20)


def test_what_must_survive_the_flushing_of_subnormals():
    @tc.kernel(fast_math=True)
    def tries(x, y):
        out = tc.empty((3, x.shape[0]), x.dtype)
        for i in tc.grid(x.shape[0]):
            out[0, i], out[1, i], out[2, i] = x[i] + x[i], x[i].astype(tc.bool), x[i] / y[i]
        return out

    x, y = np.float32([1e-40, np.inf, 2.0**127]), np.float32([np.inf, 3e38, 2.0**127])
    same(tries.on("sim:metal")(x, y), np.float32([[0, np.inf, np.inf], [1, 1, 1], [0, np.inf, 1]]))
    assert x[0] + x[0] > 0
