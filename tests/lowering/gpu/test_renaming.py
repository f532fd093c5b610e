"""Slices, joins and reshapes of tiles."""

import numpy as np
import pytest
from tests.support import long_run, same, sampled, whole

import tilecast as tc

DEVICES = ["sim:cuda:sm_90a", *map(long_run, ["sim:hip:gfx942", "sim:metal", "opencl", "webgpu", "webgpu:wgsl"])]


def halves(xp, row, rows, n):
    a, b = row[:, : n // 2], row[:, n // 2 :]
    return xp.concat([a - b, a * b], axis=1)


def pairs(xp, row, rows, n):
    a, b = row[:, ::2], row[:, 1::2]
    return xp.stack([a - b, a * b], axis=2).reshape((rows, n))


def thirds(xp, row, rows, n):
    return xp.concat([row[:, 2 * n // 3 :], -row[:, : n // 3], row[:, n // 3 : 2 * n // 3]], axis=1)


def groups(xp, row, rows, n):
    parts = row.reshape((rows, n // 32, 32))
    return (parts - xp.max(parts, axis=2, keepdims=True)).reshape((rows, n))


def rolled(xp, row, rows, n):
    return xp.concat([row[:, 8:], row[:, :8]], axis=1)


@tc.kernel
def rearrange(x, change):
    y = tc.empty(x.shape, x.dtype)
    for i in tc.grid(x.shape[0]):
        y[i, :] = change(tc, x[i, :], i, tc.static(x.shape[1]))
    return y


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("change", "n", "dtype"),
    [
        (halves, 128, np.float16),
        sampled(pairs, 128, np.float32),
        sampled(halves, 96, np.float16),
        long_run(halves, 50, np.float32),
        long_run(pairs, 96, np.int8),
        long_run(thirds, 384, np.float32),
        long_run(groups, 1024, np.float32),
        long_run(groups, 96, np.float32),
        long_run(rolled, 128, np.int8),
        long_run(rolled, 128, np.int64),
    ],
)
def test_results(device, change, n, dtype):
    x = whole(0, (37, n), dtype)
    if x.dtype.kind == "f":
        x[3, 5], x[36, -1] = np.nan, np.inf
    with np.errstate(all="ignore"):
        same(rearrange.on(device)(x, change), change(np, x, 37, n))


@pytest.mark.parametrize(("change", "n"), [(halves, 128), (halves, 4096), (pairs, 128), (thirds, 384), (groups, 4096)])
def test_renamed_digits_stay_in_registers(change, n):
    text = rearrange.source("cuda:sm_90a", tc.spec((65536, n), tc.bfloat16), change)
    assert "shared_memory" not in text and "uint4" in text


def test_other_runs_move_as_vectors():
    text = rearrange.source("cuda:sm_90a", tc.spec((65536, 96), tc.bfloat16), halves)
    assert "= *(uint4 *)(window" in text
