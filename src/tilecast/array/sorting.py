"""Sorting and searching. Runs are sorted within a tile, and then merged in pairs, a short span at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import tilecast as tc
from tilecast import dtypes
from tilecast.array import creation, elementwise, indexing, manipulation
from tilecast.array.core import Array, checked, common_device
from tilecast.array.data_types import bitcast, cast, promote
from tilecast.array.errors import DTypeError, ShapeError
from tilecast.array.graph import target_of
from tilecast.array.strided import as_axis
from tilecast.language.promotion import accumulator
from tilecast.targets.c import CpuTarget

_CPU_RUN, _GPU_RUN, _SPAN = 1 << 14, 64, 16


def _bisection(low: Any, high: Any, steps: Any, is_before: Callable[[Any], Any]) -> Any:
    """The first position from `low` on that is not before what is sought, or else `high`."""
    for _ in range(steps):
        middle = low + (high - low) // 2
        onward = (low < high) & is_before(middle)
        low, high = tc.where(onward, middle + 1, low), tc.where(onward, high, middle)
    return low


@tc.kernel
def sort_runs(keys: Any, run: int) -> Any:
    ordered, order = tc.empty_like(keys), tc.empty(keys.shape, tc.int32)
    for i, j in tc.grid(keys.shape[0], tc.tiles(keys.shape[1], size=tc.static(run))):
        places = tc.argsort(keys[i, j], axis=1) + j.start
        ordered[i, j], order[i, j] = tc.load(keys, (i.index[:, None], places)), places
    return ordered, order


@tc.kernel
def merge_runs(keys: Any, order: Any, steps: int) -> Any:
    """Merges neighbouring runs of `2 ** (steps - 1)` keys, a span to a lane. Of equal keys, the left run's go first."""
    merged, merged_order = tc.empty_like(keys), tc.empty_like(order)
    length, run = keys.shape[1], 1 << steps - 1
    for i, j in tc.grid(keys.shape[0], (length + _SPAN - 1) // _SPAN):
        row, first = i.index[:, None], tc.broadcast_to(j.index[None, :] * _SPAN, (i, j))
        start = first & -2 * run
        middle, stop = tc.minimum(start + run, length), tc.minimum(start + 2 * run, length)
        both = first + middle  # the sum of the positions that the two runs have reached when the span starts
        low, high = tc.maximum(both - stop, start), tc.minimum(first, middle)
        left = _bisection(low, high, steps, partial(_goes_first, keys, row, both - 1))
        right = both - left
        for k in range(_SPAN):
            a, b = tc.load(keys, (row, left)), tc.load(keys, (row, right))
            is_left = (right >= stop) | ((left < middle) & (a <= b))
            tc.store(merged, (row, first + k), tc.where(is_left, a, b))
            tc.store(merged_order, (row, first + k), tc.load(order, (row, tc.where(is_left, left, right))))
            left, right = tc.where(is_left, left + 1, left), tc.where(is_left, right, right + 1)
    return merged, merged_order


def _goes_first(keys: Any, row: Any, both: Any, left: Any) -> Any:
    return tc.load(keys, (row, left)) <= tc.load(keys, (row, both - left))


@tc.kernel
def bisect(line: Any, keys: Any, after_equal: bool, steps: int) -> Any:
    places = tc.empty(keys.shape, tc.int64)
    for i in tc.grid(keys.shape[0]):
        start = tc.zeros((i,), i.index.dtype)
        places[i] = _bisection(start, start + line.shape[0], steps, partial(_is_passed, line, keys[i], after_equal))
    return places


def _is_passed(line: Any, keys: Any, after_equal: bool, place: Any) -> Any:
    return line[place] <= keys if after_equal else line[place] < keys


def _keys(x: Array) -> Array:
    """Signed integers in the order of the elements, with the two zeros equal and NaN last."""
    if dtypes.is_complex(x.dtype):
        raise DTypeError("complex numbers have no order", "Sort by xp.abs or xp.real with xp.argsort.")
    wide = cast(x, accumulator(x.dtype))
    signed = dtypes.integer(dtypes.bits(wide.dtype), signed=True)
    least, largest = dtypes.integer_range(signed)
    if wide.dtype == signed:
        return +wide
    bits = bitcast(wide, signed)
    if dtypes.is_integer(wide.dtype):
        return bits ^ least
    magnitude = bits & largest
    return elementwise.where(wide != wide, largest, elementwise.where(bits < 0, -magnitude, magnitude))


def _order(x: Array, axis: int, descending: bool) -> Array:
    k = as_axis(axis, checked(x).ndim)
    keys = _keys(manipulation.moveaxis(x, k, -1))
    shape, length = keys.shape, x.shape[k]
    if not x.size or length == 1:
        return creation.zeros(x.shape, dtype=dtypes.int32, device=x.device)
    if length >> 31:
        raise ShapeError(f"an axis of {length:,} elements is too long to sort", "Sort at most 2**31 - 1 at once.")
    run = _CPU_RUN if isinstance(target_of(x._device), CpuTarget) else _GPU_RUN
    keys, order = sort_runs(manipulation.reshape(~keys if descending else keys, (math.prod(shape[:-1]), length)), run)
    for steps in range(run.bit_length(), (length - 1).bit_length() + 1):
        keys, order = merge_runs(keys, order, steps)
    return manipulation.moveaxis(manipulation.reshape(order, shape), -1, k)


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The positions that would sort an axis. Ties always keep their order, and NaN is the largest value."""
    return cast(_order(x, axis, descending), dtypes.int64)


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The elements in order along an axis. NaN is the largest value."""
    return indexing.take_along_axis(x, _order(x, axis, descending), axis=axis)


def searchsorted(x1: Array, x2: Array, /, *, side: str = "left", sorter: Array | None = None) -> Array:
    """Where each of `x2` would go in the sorted vector `x1`: before its equals, or on the "right" of them."""
    if checked(x1, "x1").ndim != 1:
        raise ShapeError(f"`searchsorted` searches a vector, not an array of shape {x1.shape}")
    if side not in ("left", "right"):
        raise ShapeError(f"`side` cannot be {side!r}", 'Use "left" or "right".')
    if not isinstance(x2, Array):
        x2 = creation.asarray(x2, dtype=elementwise.common_dtype([x1, x2]), device=x1.device)
    device, dtype = common_device(x1, x2), promote(x1.dtype, x2.dtype)
    line, keys = (_keys(cast(each, dtype)) for each in (x1 if sorter is None else indexing.take(x1, sorter), x2))
    if not line.size or not keys.size:
        return creation.zeros(x2.shape, dtype=dtypes.int64, device=device)
    places = bisect(line, manipulation.reshape(keys, -1), side == "right", line.size.bit_length())
    return manipulation.reshape(places, x2.shape)
