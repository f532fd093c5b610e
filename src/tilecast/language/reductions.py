"""Reductions and scans along the axes of a tile."""

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import KernelError
from tilecast.ir.ops import Block
from tilecast.ir.tile import Reduce, Scan
from tilecast.ir.values import Number, Type, Value, active, constant
from tilecast.language import host, picks, promotion, shapes, subroutines
from tilecast.language.arithmetic import common_dtype
from tilecast.language.calls import call
from tilecast.language.context import inside_grid
from tilecast.language.operands import as_tile, convert, operand
from tilecast.language.symbols import Tile, describe

Combiner = Callable[[], Block]
"""Makes a fresh combining block, since each op needs its own."""


def _source(x: object, what: str) -> Value:
    inside_grid(what)
    return as_tile(x).value


def _axes(axis: object, rank: int) -> list[int]:
    if isinstance(axis, Tile) or isinstance(host.concrete(axis), float):
        hint = "To compare two values element by element, use tc.maximum or tc.minimum."
        raise KernelError(f"a reduction takes an axis after its tile, not {describe(axis)}", hint)
    numbers = list(range(rank)) if axis is None else [shapes.axis_number(x, rank) for x in shapes.as_tuple(axis)]
    if len(set(numbers)) < len(numbers):
        raise KernelError(f"the axes {axis} name one axis twice")
    return numbers


def _combiner(values: Sequence[Value], combine: Callable[..., Sequence[Value]]) -> Combiner:
    return lambda: active().block([Value(Type(x.dtype), side) for side in ("left", "right") for x in values], combine)


def _fold(
    values: Sequence[Value],
    axis: object,
    keepdims: bool,
    identities: Sequence[Value],
    combiner: Combiner,
    *,
    commutative: bool = True,
) -> Sequence[Value]:
    builder, whole = active(), values[0].shape
    axes = _axes(axis, len(whole))
    for number in sorted(axes, reverse=True):
        shape = values[0].shape[:number] + values[0].shape[number + 1 :]
        if whole[number] == 0:
            values = [builder.splat(identity, shape) for identity in identities]
        elif whole[number] == 1:
            values = [shapes.with_unit_axes(value, shape) for value in values]
        else:
            results = tuple(Value(Type(value.dtype, shape)) for value in values)
            values = builder.emit(
                Reduce(results, tuple(values), number, tuple(identities), combiner(), commutative)
            ).results
    kept = tuple(1 if k in axes else size for k, size in enumerate(whole))
    return [shapes.with_unit_axes(value, kept) for value in values] if keepdims else values


def _prefixes(
    values: Sequence[Value], axis: object, identities: Sequence[Value], combiner: Combiner
) -> Sequence[Value]:
    shape = values[0].shape
    if axis is None and len(shape) != 1:
        raise KernelError(f"a scan of a tile of shape {shape} needs an axis", "Say which, as in axis=1.")
    number = shapes.axis_number(0 if axis is None else axis, len(shape))
    if shape[number] in (0, 1):
        return values
    results = tuple(Value(value.type) for value in values)
    return active().emit(Scan(results, tuple(values), number, tuple(identities), combiner())).results


def _operation(name: str, value: Value) -> Combiner:
    return _combiner([value], lambda left, right: [active().apply(name, left, right)])


def _simple(name: str, value: Value, identity: Number, axis: object, keepdims: bool) -> Value:
    return _fold([value], axis, keepdims, [constant(identity, value.dtype)], _operation(name, value))[0]


def _summable(x: object, dtype: object, what: str) -> tuple[Value, DType]:
    """The elements in the dtype that they accumulate in, and the dtype of the result."""
    value = _source(x, what)
    if dtype is not None:
        value = value.cast(dtypes.as_dtype(dtype))
    wide = promotion.accumulator(value.dtype)
    return value.cast(wide), value.dtype if dtype is not None or dtypes.is_float(wide) else wide


def sum(x: object, /, axis: object = None, *, dtype: object = None, keepdims: bool = False) -> Tile:
    """Bools and narrow integers give int32. Narrow floats are summed in float32 and rounded once."""
    value, result = _summable(x, dtype, "tc.sum")
    return Tile(_simple("add", value, 0, axis, keepdims).cast(result))


def prod(x: object, /, axis: object = None, *, dtype: object = None, keepdims: bool = False) -> Tile:
    """The product along `axis`, or of the whole tile."""
    value, result = _summable(x, dtype, "tc.prod")
    return Tile(_simple("multiply", value, 1, axis, keepdims).cast(result))


def mean(x: object, /, axis: object = None, *, keepdims: bool = False) -> Tile:
    """The mean of the valid positions. Integers give float32."""
    value = _source(x, "tc.mean")
    dtype = promotion.common([value.dtype], promotion.FLOAT)
    wide = promotion.accumulator(dtype)
    count = math.prod(shapes.count(value.shape[k]) for k in _axes(axis, len(value.shape)))
    total = _simple("add", value.cast(wide), 0, axis, keepdims)
    return Tile((total / (count.cast(wide) if isinstance(count, Value) else count)).cast(dtype))


def _ordered(x: object, what: str, *, largest: bool) -> tuple[Value, Number]:
    """The elements in a dtype that has a worst value, and that value."""
    value = _source(x, what)
    if dtypes.is_complex(value.dtype):
        raise KernelError(f"{what} is not defined for complex numbers", "Take tc.real, tc.imag or tc.abs first.")
    value = value.cast(promotion.accumulator(value.dtype))
    low, high = (-math.inf, math.inf) if dtypes.is_float(value.dtype) else dtypes.integer_range(value.dtype)
    return value, low if largest else high


def _extreme(x: object, axis: object, keepdims: bool, *, largest: bool) -> Tile:
    value, worst = _ordered(x, "tc.max" if largest else "tc.min", largest=largest)
    tile = as_tile(x)
    return tile.like(_simple("maximum" if largest else "minimum", value, worst, axis, keepdims).cast(tile.dtype))


def max(x: object, /, axis: object = None, *, keepdims: bool = False) -> Tile:
    """The largest element, or NaN if there is one."""
    return _extreme(x, axis, keepdims, largest=True)


def min(x: object, /, axis: object = None, *, keepdims: bool = False) -> Tile:
    """The smallest element, or NaN if there is one."""
    return _extreme(x, axis, keepdims, largest=False)


def _position(x: object, axis: object, keepdims: bool, *, largest: bool) -> Tile:
    value, worst = _ordered(x, "tc.argmax" if largest else "tc.argmin", largest=largest)
    builder, index, shape = active(), inside_grid("a reduction").index, value.shape
    flat = builder.splat(constant(0, index), shape)
    for k in sorted(_axes(axis, len(shape))):
        flat = flat * shapes.count(shape[k]) + picks.positions(shape, k)

    def combine(a: Value, a_at: Value, b: Value, b_at: Value) -> list[Value]:
        earlier = a_at < b_at
        wins = (a > b if largest else a < b) | (a.equal(b) & earlier)
        if dtypes.is_float(a.dtype):
            wins |= a.not_equal(a) & (b.equal(b) | earlier)
        return [builder.where(wins, a, b), builder.where(wins, a_at, b_at)]

    identities = constant(worst, value.dtype), constant(dtypes.integer_range(index)[1], index)
    return Tile(_fold([value, flat], axis, keepdims, identities, _combiner([value, flat], combine))[1], positional=True)


def argmax(x: object, /, axis: object = None, *, keepdims: bool = False) -> Tile:
    """The position, from the tile's start, of the first NaN or else of the first largest element."""
    return _position(x, axis, keepdims, largest=True)


def argmin(x: object, /, axis: object = None, *, keepdims: bool = False) -> Tile:
    """The position, from the tile's start, of the first NaN or else of the first smallest element."""
    return _position(x, axis, keepdims, largest=False)


def any(x: object, /, axis: object = None, *, keepdims: bool = False) -> Tile:
    """Whether some element is true, along `axis` or over the whole tile."""
    return Tile(_simple("logical_or", _source(x, "tc.any").cast(dtypes.bool_), False, axis, keepdims))


def all(x: object, /, axis: object = None, *, keepdims: bool = False) -> Tile:
    """Whether every element is true, along `axis` or over the whole tile."""
    return Tile(_simple("logical_and", _source(x, "tc.all").cast(dtypes.bool_), True, axis, keepdims))


def cumulative_sum(x: object, /, axis: object = None, *, dtype: object = None) -> Tile:
    """Inclusive prefix sums within the tile, in the dtype that tc.sum gives."""
    value, result = _summable(x, dtype, "tc.cumulative_sum")
    return Tile(_prefixes([value], axis, [constant(0, value.dtype)], _operation("add", value))[0].cast(result))


def cumulative_prod(x: object, /, axis: object = None, *, dtype: object = None) -> Tile:
    """The running products along an axis, within the tile."""
    value, result = _summable(x, dtype, "tc.cumulative_prod")
    return Tile(_prefixes([value], axis, [constant(1, value.dtype)], _operation("multiply", value))[0].cast(result))


def _custom(f: Any, x: object, identity: object, what: str) -> tuple[list[Value], list[Value], Combiner]:
    several = isinstance(x, tuple | list)
    values = [_source(each, what) for each in shapes.as_tuple(x)]
    shape = shapes.broadcast_shapes(value.shape for value in values)
    given = shapes.as_tuple(identity)
    if len(given) != len(values):
        raise KernelError(f"{what} needs an identity for each of its {len(values)} tiles, but is given {len(given)}")
    identities = [convert(operand(each), value.dtype) for each, value in zip(given, values)]
    if builtins.any(each.constant is None for each in identities):
        raise KernelError(f"the identity of {what} must be a compile-time number", "Use a literal, or tc.static.")

    def combine(*sides: Tile) -> list[Value]:
        left, right = sides[: len(values)], sides[len(values) :]
        result = call(f, left, right) if several else call(f, *sides)
        if len(results := shapes.as_tuple(result)) != len(values):
            raise KernelError(f"the function of {what} must give {len(values)} values, not {describe(result)}")
        for each, value in zip(results, left):
            if common_dtype([operand(each), value]) != value.dtype:
                problem = f"the function of {what} takes {value.dtype}, but gives {describe(each)}"
                raise KernelError(problem, "Convert the tile first, with .astype(dtype).")
        return [convert(operand(each), value.dtype) for each, value in zip(results, values)]

    def combiner() -> Block:
        params = [Value(Type(value.dtype), side) for side in ("left", "right") for value in values]
        return subroutines.combining_block(params, combine, what)

    return [shapes.broadcast(value, shape) for value in values], identities, combiner


def _like(x: object, results: Sequence[Value]) -> Any:
    return tuple(map(Tile, results)) if isinstance(x, tuple | list) else Tile(results[0])


def reduce(f: Any, x: object, axis: object, identity: object, *, keepdims: bool = False) -> Any:
    """Folds an axis, in order, with an associative `f(left, right)`. For a tuple of tiles, each side is a tuple."""
    values, identities, combiner = _custom(f, x, identity, "tc.reduce")
    return _like(x, _fold(values, axis, keepdims, identities, combiner, commutative=False))


def scan(f: Any, x: object, axis: object, identity: object) -> Any:
    """Every inclusive prefix of what tc.reduce gives."""
    values, identities, combiner = _custom(f, x, identity, "tc.scan")
    return _like(x, _prefixes(values, axis, identities, combiner))
