"""How far two right results of a kernel may lie apart, and the element that lies furthest."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError
from tilecast.ir.analysis import users
from tilecast.ir.ops import Elementwise, For, While, results_of, walk
from tilecast.ir.program import Program
from tilecast.ir.tile import Arrange, Atomic, Dot, Reduce, Scan, Store, TileLoop

Array = npt.NDArray[Any]

_DOT_EPSILONS = {"tf32": 2.0**-10, "bf16": 2.0**-7, "fast": 2.0**-6}
_FP8_SUM_EPSILON = 2.0**-10


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `relative` times the sum of its own size and its neighbours' typical size, plus `absolute`
    and one step of its dtype. The neighbours count because a sum that cancels keeps the errors of its terms."""

    relative: float
    absolute: float = 0.0


@dataclass(frozen=True)
class Difference:
    """The worst element of an array. `excess` is its error as a share of what is allowed."""

    array: str
    index: tuple[int, ...]
    found: complex
    expected: complex
    allowed: float
    excess: float
    wrong: int
    size: int

    def __str__(self) -> str:
        return (
            f"{self.array}[{', '.join(map(str, self.index))}] is {self.found!r}, not {self.expected!r} within "
            f"{self.allowed:.2g}; {self.wrong} of {self.size} elements are wrong"
        )


def tolerance_of(program: Program, terms: int) -> Tolerance:
    """For a program none of whose sums has more than `terms` terms. Their rounding errors add as a random walk."""
    ops, used_by = list(walk(program.body)), users(program.body)
    floats = [
        (op, value) for op in ops for value in results_of(op) if _is_inexact(value.dtype) and not value.type.space
    ]
    is_double = bool(floats) and all(dtypes.real_part(value.dtype) == dtypes.float64 for _, value in floats)
    has_sums = any(isinstance(op, Dot | Reduce | Scan | Atomic | TileLoop | For | While) for op, _ in floats)
    steps = (256 if program.fast_math else 32) + (4 * math.sqrt(terms) if has_sums else 0)
    coarsest = 0.0
    for op, value in floats:
        # A value near a tie may round either way, which matters once it is computed with again.
        if dtypes.is_narrow_float(value.dtype) and isinstance(op, Elementwise | Reduce | Scan | Atomic):
            if isinstance(op, Atomic):
                coarsest = max(coarsest, _epsilon(value.dtype) * math.sqrt(terms) / 4)
            elif any(not isinstance(user, Store) and not _only_stored(user, used_by) for user in used_by[value]):
                coarsest = max(coarsest, 2 * _epsilon(value.dtype))
        if isinstance(op, Dot) and op.precision:
            coarsest = max(coarsest, 4 * _DOT_EPSILONS[op.precision])
        elif isinstance(op, Dot) and op.a.dtype in dtypes.FLOAT8:
            coarsest = max(coarsest, 4 * _FP8_SUM_EPSILON)
    return Tolerance(steps * _epsilon(dtypes.float64 if is_double else dtypes.float32) + coarsest)


def _only_stored(op: object, used_by: Any) -> bool:
    return isinstance(op, Arrange) and all(isinstance(user, Store) for user in used_by[op.result])


def worst_difference(
    found: Mapping[str, Array], expected: Mapping[str, Array], tolerance: Tolerance
) -> Difference | None:
    """The worst element of all the outputs, unless they are empty. Integers and booleans must be equal."""
    for name, array in found.items():
        if array.shape != expected[name].shape:
            raise ArgumentError(f"{name} has the shape {array.shape}, and {expected[name].shape} was expected")
    differences = [_compare(name, array, expected[name], tolerance) for name, array in found.items() if array.size]
    return max(differences, key=lambda each: each.excess, default=None)


def _compare(name: str, found: Array, expected: Array, tolerance: Tolerance) -> Difference:
    if found.dtype == expected.dtype and found.tobytes() == expected.tobytes():
        first = _widened(found.flat[:1]).item()
        return Difference(name, (0,) * found.ndim, first, first, 0.0, 0.0, 0, found.size)
    with np.errstate(all="ignore"):
        ours, theirs = _widened(found), _widened(expected)
        allowed = np.zeros(found.shape)
        if _is_inexact(found.dtype):
            allowed = _allowed(theirs, found.dtype, tolerance)
            rounded = _widened(expected.astype(found.dtype))  # a wider reference may overflow the dtype
            agree = (ours == rounded) | (np.isnan(ours) & np.isnan(rounded))
        else:
            agree = ours == theirs
        error = np.abs(ours.astype(np.result_type(ours, np.float64)) - theirs)
        excess = np.where(agree, 0, np.nan_to_num(error / allowed, nan=np.inf, posinf=np.inf))
    # Among the equally bad, such as integers, the furthest off is the worst.
    worst = np.argmax(np.where(excess == excess.max(), np.nan_to_num(error, nan=np.inf), -1))
    index = tuple(map(int, np.unravel_index(worst, found.shape)))
    values = ours[index].item(), theirs[index].item()
    return Difference(
        name, index, *values, float(allowed[index]), float(excess[index]), int((excess > 1).sum()), found.size
    )


def _allowed(expected: Array, dtype: DType, tolerance: Tolerance) -> Array:
    limits, size = ml_dtypes.finfo(dtype), np.abs(expected)
    size = np.where(size < np.inf, size, 0)
    least = tolerance.absolute + float(limits.smallest_subnormal)
    allowed: Array = (tolerance.relative + float(limits.eps)) * size + (tolerance.relative * _typical(size) + least)
    return allowed


class Expectation:
    """Compares many results with one, and is quick with those that are right."""

    def __init__(self, expected: Mapping[str, Array], tolerance: Tolerance) -> None:
        self._expected, self._tolerance = expected, tolerance
        self._bounds: dict[str, tuple[Array, Array]] = {}

    def fault(self, found: Mapping[str, Array]) -> Difference | None:
        doubtful = {name: array for name, array in found.items() if not self._is_close(name, array)}
        worst = worst_difference(doubtful, self._expected, self._tolerance)
        return worst if worst and worst.wrong else None

    def _is_close(self, name: str, found: Array) -> bool:
        expected = self._expected[name]
        if found.shape != expected.shape or found.dtype != expected.dtype or not dtypes.is_float(found.dtype):
            return False
        raw = dtypes.raw(found.dtype)
        if np.array_equal(found.view(raw), expected.view(raw)):
            return True
        with np.errstate(all="ignore"):
            if name not in self._bounds:
                wide = expected.astype(np.float64 if found.dtype == dtypes.float64 else np.float32)
                self._bounds[name] = wide, _allowed(wide, found.dtype, self._tolerance)
            wide, allowed = self._bounds[name]
            error = np.abs(found.astype(wide.dtype) - wide)
            return bool(((error < allowed) | (found.view(raw) == expected.view(raw))).all())


def _typical(size: Array) -> Array:
    """Medians, so that one huge element excuses no other: of each row, and of all that is not zero."""
    overall = np.median(size[size > 0]) if size.any() else size.dtype.type(0)
    typical: Array = np.maximum(np.median(size, axis=-1, keepdims=True), overall) if size.ndim else size
    return typical


def _widened(array: Array) -> Array:
    if array.dtype in dtypes.ALL and _is_inexact(array.dtype):
        return array.astype(np.complex128 if dtypes.is_complex(array.dtype) else np.float64)
    return array.astype(np.int8) if array.dtype in dtypes.FOUR_BIT else array


def _is_inexact(dtype: DType) -> bool:
    return dtypes.is_float(dtype) or dtypes.is_complex(dtype)


def _epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps)
