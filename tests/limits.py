"""What the language lets a device leave out, so that one suite can run on all of them."""

from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

import tilecast as tc
from tilecast.devices import find_device

DOUBLES = (tc.float64, tc.complex128)
LEAST_NORMAL = float(np.finfo(np.float32).smallest_normal)


@tc.kernel
def _count(x):
    for i in tc.grid(x.shape[0]):
        tc.atomic_add(x, (i.index,), 1)


@tc.kernel
def _double(x):
    for i in tc.grid(x.shape[0]):
        x[i] = x[i] + x[i]


@tc.kernel
def _show(x):
    for i in tc.grid(x.shape[0]):
        tc.print(x[i])


@tc.kernel
def _call_outside(x):
    for i in tc.grid(x.shape[0]):
        x[i] = tc.extern("outside", x[i], dtype=x.dtype, source="int outside(int);")


@cache
def _lowers(device, kernel, dtype):
    target = find_device(device).target
    try:
        return target is None or bool(kernel.source(target.name, tc.spec((1,), dtype)))
    except tc.UnsupportedError:
        return False


def has_float64(device):
    return _lowers(device, _double, tc.float64)


def has_wide_atomics(device):
    return _lowers(device, _count, tc.int64)


def has_print(device):
    return _lowers(device, _show, tc.int32)


def has_extern(device):
    return find_device(device).target is not None and _lowers(device, _call_outside, tc.int32)


def supported(device, candidates):
    return tuple(dtype for dtype in candidates if dtype not in DOUBLES or has_float64(device))


def speaks(device, language):
    target = find_device(device).target
    return target is not None and target.language == language


def flushes(device):
    """Whether arithmetic may take float32's subnormals for zero."""
    return speaks(device, "wgsl") or speaks(device, "metal")


def untouched_by_flushing(device, *arrays, least=LEAST_NORMAL):
    """Where no operand and no exact result is below float32's normal range."""
    with np.errstate(all="ignore"):
        parts = [part(np.asarray(each).astype(complex)) for each in arrays for part in (np.real, np.imag)]
        return ~np.any([(part != 0) & (abs(part) <= least) & flushes(device) for part in parts], axis=0)


@contextmanager
def long_loops():
    """Skips a test whose loops are longer than Mesa's CPU driver will run."""
    try:
        yield
    except tc.DeviceError as error:
        if "loops too long for llvmpipe" not in error.message:
            raise
        pytest.skip(error.message)


def skip_what_is_absent(device, parameters=(), *, required=False):
    """Skips a test whose device has no driver here, or that is about a dtype that its device may refuse."""
    try:
        find_device(device)
    except tc.DeviceError as error:
        if required:
            raise
        pytest.skip(error.message)
    kinds = [each for each in parameters if isinstance(each, np.dtype) or each is np.complex128]
    if len(supported(device, kinds)) < len(kinds):
        pytest.skip(f"{device} has no float64")
