"""Elementwise operations on any mix of numbers, host values and tiles."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import KernelError
from tilecast.ir import operations
from tilecast.ir.values import Value, active, constant
from tilecast.language import dots, host, promotion, shapes
from tilecast.language.context import current, inside_grid
from tilecast.language.operands import (
    Operand,
    as_tile,
    convert,
    default_dtype,
    fits,
    is_numeric,
    is_positional,
    is_weak,
    level_of,
    operand,
    own_dtype,
)
from tilecast.language.promotion import BOOL, COMPLEX, FLOAT, INTEGER
from tilecast.language.symbols import Host, Symbol, Tile, TileIndex, describe

_FLOAT_ONLY = operations.FLOAT_UNARY | operations.FLOAT_BINARY | operations.PREDICATES | {"complex"}
_ON_BOOLS = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "bitwise_invert": "logical_not",
    "minimum": "logical_and",
    "maximum": "logical_or",
    "equal": "equal",
    "not_equal": "not_equal",
    "where": "where",
}
_REAL_ONLY = (operations.COMPARISONS | operations.FLOAT_BINARY) - {"equal", "not_equal", "divide"}
_REAL_ONLY |= {"floor_divide", "remainder", "minimum", "maximum", "ceil", "floor", "trunc", "erf", "signbit", "complex"}
_MODULAR = {"add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor", "fma"}
"""These give the same bits whether an operand wraps first or the result wraps afterwards."""


def apply(name: str, *items: Any) -> Any:
    if any(isinstance(each, Host) for each in items) and not all(is_numeric(x) or isinstance(x, Symbol) for x in items):
        if any(isinstance(each, np.ndarray) for each in items) and hasattr(np, name):
            return getattr(np, name)(*map(host.static, items))
        return NotImplemented  # Python then goes on to its own meaning of `(1,) * n` or `n == None`
    if name in ("add", "subtract"):
        # `x[i + 1]` is a tile's neighbours. Other arithmetic more likely takes `i` for the number of a block.
        items = tuple(each.index if isinstance(each, TileIndex) else each for each in items)
    operands = [operand(each) for each in items]
    conditions = [truth(operands.pop(0))] if name == "where" else []
    if name in operations.LOGICAL:
        operands = [truth(each) for each in operands]
    level = max(map(level_of, operands))
    if (simpler := _simplified(name, conditions, operands, level)) is not None:
        return simpler
    least = _least_level(name, operands, level)
    name = _ON_BOOLS.get(name, name) if least == BOOL else name
    if not any(isinstance(each, Tile) for each in conditions + operands) and (
        least < COMPLEX or not any(isinstance(each, Host) for each in conditions + operands)
    ):
        return host.compute(name, conditions + operands, promotion.WIDEST[least])
    return _on_device(name, conditions, operands, least)


def truth(item: Operand) -> Any:
    """`item` as bools."""
    return item if level_of(item) == BOOL else apply("not_equal", item, 0)


def _least_level(name: str, operands: Sequence[Operand], level: int) -> int:
    """The kind of number that an operation computes in."""
    if (name in operations.BITWISE and level > INTEGER) or (name in _REAL_ONLY and level == COMPLEX):
        worst = max(operands, key=level_of)
        hint = "Reinterpret its bits with .view(dtype)." if level == FLOAT else "Take tc.real, tc.imag or tc.abs first."
        raise KernelError(f"`{name}` is not defined for {describe(worst)}", hint)
    if name in _FLOAT_ONLY:
        return max(level, FLOAT)
    if name == "pow" and level < FLOAT and is_weak(operands[0]) and _is_negative_power(operands[1]):
        return max(level, FLOAT)
    return level if name in _ON_BOOLS or name in operations.LOGICAL else max(level, INTEGER)


def _is_negative_power(exponent: Operand) -> bool:
    """`2 ** -bits` is a float, as in Python, also where `bits` is an argument or a loop's counter."""
    if not isinstance(exponent, Tile):
        return host.decide(exponent < 0)  # type: ignore[operator]
    return exponent.weak and exponent.value.facts.low < 0 and exponent.value.facts.high <= 0


def _simplified(name: str, conditions: Sequence[Any], operands: Sequence[Operand], level: int) -> Any:
    first, last = operands[0], operands[-1]
    if level < FLOAT and name in operations.ROUNDING:
        return first
    if level < COMPLEX and name in ("real", "conj"):
        return first
    if level < COMPLEX and name == "imag":
        return _filled(first, 0, first.dtype) if isinstance(first, Tile) else 0
    match name:
        case "add":
            fused = dots.accumulate(first, last)
            return dots.accumulate(last, first) if fused is None else fused
        case "fma" if level < FLOAT or level == COMPLEX:
            return apply("add", apply("multiply", first, operands[1]), last)
        case "pow" if isinstance(first, Tile) and not isinstance(last, Symbol) and last == 2:
            return apply("multiply", first, first) if level_of(first) == level else None
        case "where" if level == BOOL and (isinstance(first, bool) or isinstance(last, bool)):
            (condition,) = conditions
            if isinstance(first, bool):
                first, last, condition = last, first, apply("logical_not", condition)
            if last:
                return apply("logical_or", apply("logical_not", condition), first)
            return apply("logical_and", condition, first)
    return None


def _filled(like: Tile, number: int, dtype: DType) -> Tile:
    return Tile(active().splat(constant(number, dtype), like.value.shape))


def common_dtype(operands: Sequence[Operand], least: int = BOOL) -> DType:
    level = max(least, *map(level_of, operands))
    if strong := [own_dtype(each) for each in operands if not is_weak(each)]:
        if level == INTEGER and set(strong) == {dtypes.bool_}:  # bools give a weak integer no width
            strong += [default_dtype(each) for each in operands]
        return promotion.common(strong, level)
    own = [own_dtype(each) for each in operands if level_of(each) == level]
    return reduce(promotion.promote, own) if own else promotion.DEFAULT[level]


def _on_device(name: str, conditions: Sequence[Operand], operands: Sequence[Operand], least: int) -> Tile:
    tracing = current()
    if not tracing.in_grid:
        inside_grid("arithmetic on values that have a dtype")
    dtype = common_dtype(operands, least)
    tiles = [each for each in operands if isinstance(each, Tile)]
    strong = [each for each in tiles if not each.weak]
    deciding = ([each for each in strong if each.dtype != dtypes.bool_] or tiles) if strong else operands
    positional = dtype == tracing.index and any(map(is_positional, deciding))
    if name == "complex":
        dtype = promotion.promote(dtype, dtypes.float32)
    if dtypes.is_integer(dtype) and name not in _MODULAR:
        if name in operations.COMPARISONS and any(isinstance(each, Host) for each in operands):
            dtype = promotion.accumulator(dtype)  # so that no everyday argument is beyond its range
        if name in operations.COMPARISONS and len(tiles) == 2 and dtype != dtypes.uint64:
            dtype = reduce(promotion.promote, (each.dtype for each in tiles), dtype)
        elif not positional and (known := _beyond_range(name, operands, dtype)) is not None:
            return _filled(tiles[0], known, dtypes.bool_)
    masks = [convert(each, dtypes.bool_) for each in conditions]
    value = elementwise(name, masks + [convert(each, dtype, positional=positional) for each in operands])
    weak = all(map(is_weak, operands)) and not value.shape and value.dtype != dtypes.bool_
    result = Tile(value, weak=weak, positional=positional and value.dtype == dtype)
    if weak and dtype == value.dtype and dtype in (dtypes.int32, dtypes.float32):
        wide = promotion.WIDEST[promotion.level(dtype)]
        result.precise = elementwise(name, masks + [convert(each, wide) for each in operands])
    return result


def elementwise(name: str, values: Sequence[Value]) -> Value:
    shape = shapes.broadcast_shapes(each.shape for each in values)
    return active().apply(name, *(shapes.spread(each, shape) for each in values))


def _beyond_range(name: str, operands: Sequence[Any], dtype: DType) -> bool | None:
    """Keeps a weak integer from wrapping where that would change the result. Gives a comparison that it decides."""
    low, high = dtypes.integer_range(dtype)
    for each in operands:
        if isinstance(each, Tile) or level_of(each) != INTEGER:
            continue
        if isinstance(each, Host):
            inside = (each >= low) & (each <= high if high < 1 << 63 else True)
        else:
            inside = fits(each, dtype)
        if name in operations.COMPARISONS:
            if not host.decide(inside):
                return host.decide(apply(name, *(0 if isinstance(other, Tile) else other for other in operands)))
        elif isinstance(each, Host):
            host.require(inside, f"{each} does not fit in {dtype}, the dtype beside it in `{name}`")
        elif not inside:
            hint = "Widen the other operand with .astype(dtype)."
            raise KernelError(f"{each} does not fit in {dtype}, the dtype beside it in `{name}`", hint)
    return None


def astype(x: object, dtype: object, /, *, saturate: bool = False) -> Tile:
    """Casts to `dtype`. With `saturate`, values beyond its finite range become its extremes."""
    number, wanted = operand(x), dtypes.as_dtype(dtype)
    if not saturate or dtypes.kind(wanted) in ("bool", "complex"):
        return Tile(convert(number, wanted))
    if isinstance(number, Tile):
        return Tile(active().apply("saturate", number.value, dtype=wanted))
    widest = convert(number, promotion.WIDEST[level_of(number)])
    with active().hoisted(0):
        value = active().apply("saturate", widest, dtype=wanted)
    return Tile(value)


def bitcast(x: object, dtype: DType) -> Tile:
    value = as_tile(x).value
    if dtypes.bits(value.dtype) != dtypes.bits(dtype):
        raise KernelError(
            f"a {value.dtype} tile cannot be viewed as {dtype}, which has another width",
            "View the array instead, before loading from it, or convert with .astype(dtype).",
        )
    if value.dtype == dtypes.bool_:
        value = value.cast(dtypes.uint8)
    return Tile(value.bitcast(dtypes.uint8).cast(dtype) if dtype == dtypes.bool_ else value.bitcast(dtype))
