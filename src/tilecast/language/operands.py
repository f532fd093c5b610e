"""Turns numbers, host values and tiles into IR values of a wanted dtype."""

from typing import Any

import numpy as np

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import KernelError
from tilecast.ir.values import INDEX_LIMIT, Value, constant
from tilecast.language import host, promotion
from tilecast.language.context import current, is_tracing
from tilecast.language.symbols import Host, Symbol, Tile, describe

Operand = Tile | Host | bool | int | float | complex


def is_numeric(item: object) -> bool:
    return isinstance(item, Operand) or (isinstance(item, np.generic) and item.dtype in dtypes.ALL)


def operand(item: Any) -> Operand:
    """Checks that `item` is a number or a tile.

    NumPy's 64-bit scalars are weak, since `np.sqrt(2)` does not ask for float64. Its others keep their dtype.
    """
    if isinstance(item, np.generic) and item.dtype in dtypes.ALL:
        if item.dtype in promotion.WIDEST or not (is_tracing() and current().in_grid):
            return item.item()  # type: ignore[no-any-return]
        return Tile(constant(item.item(), item.dtype))
    if isinstance(item, Operand):
        return item
    if isinstance(item, Symbol):
        item.refuse()
    hint = "Pass it as an argument, or embed it with tc.constant(array), and index it."
    raise KernelError(
        f"expected a number or a tile, not {describe(item)}", hint if isinstance(item, np.ndarray | list) else None
    )


def is_weak(item: Operand) -> bool:
    return not isinstance(item, Tile) or item.weak


def level_of(item: Operand) -> int:
    if isinstance(item, Tile):
        return promotion.level(item.dtype)
    return next(k for k, kind in enumerate((bool, int, float, complex)) if isinstance(host.concrete(item), kind))


def fits(number: int, dtype: DType) -> bool:
    low, high = dtypes.integer_range(dtype)
    return low <= number <= high


def own_dtype(item: Operand) -> DType:
    """The dtype that an operand has when nothing else gives it one."""
    if isinstance(item, Tile):
        return item.dtype
    if level_of(item) != promotion.INTEGER:
        return promotion.DEFAULT[level_of(item)]
    if isinstance(item, int) and not fits(item, dtypes.int32):
        return dtypes.int64 if fits(item, dtypes.int64) else dtypes.uint64
    return current().index


def default_dtype(item: Operand) -> DType:
    """The dtype of a tile or an array that is made from `item`: for a weak integer, int32 if that holds it.

    Unlike `own_dtype`, it does not follow the index width, so a host value too large for int32 picks a variant.
    """
    if isinstance(item, Tile) or level_of(item) != promotion.INTEGER:
        return own_dtype(item)
    if isinstance(item, Host):
        return dtypes.int32 if host.decide((item >= -(1 << 31)) & (item < 1 << 31)) else dtypes.int64
    for dtype in (dtypes.int32, dtypes.int64, dtypes.uint64):
        if fits(item, dtype):  # type: ignore[arg-type]
            return dtype
    raise KernelError(f"{item} does not fit in any integer dtype", "Make it a float.")


def is_positional(item: Operand) -> bool:
    """Whether it is an integer whose dtype follows the index width."""
    return item.positional if isinstance(item, Tile) else own_dtype(item) == current().index


def widens_with_indices(narrow: Tile, wide: Tile) -> bool:
    """Whether two values would both be int32 if the arrays were smaller. A kernel must not break when they grow."""
    return narrow.dtype == dtypes.int32 and wide.dtype == dtypes.int64 and wide.positional


def convert(item: Operand, dtype: DType, *, positional: bool = False) -> Value:
    """Casts `item`. Where it is to join positions, the index dtype widens rather than let a host integer wrap."""
    if isinstance(item, Tile):
        value = item.value
        if item.precise is not None and dtypes.bits(dtypes.real_part(dtype)) == 64:
            value = item.precise
        return value.cast(dtype)
    if positional and level_of(item) == promotion.INTEGER:
        if isinstance(item, Host):
            return host.to_index(item).cast(dtype)
        if isinstance(item, int) and not fits(item, dtype):
            host.widen_indices()
    if isinstance(item, complex) and not dtypes.is_complex(dtype):
        return constant(item, dtypes.complex128).cast(dtype)
    return host.cast(item, dtype)


def as_tile(item: object) -> Tile:
    """`item` with a dtype of its own."""
    number = operand(item)
    if isinstance(number, Tile) and not number.weak:
        return number
    positional = is_positional(number)
    dtype = own_dtype(number) if positional else default_dtype(number)
    return Tile(convert(number, dtype, positional=positional), positional=positional)


def as_position(item: object, what: str = "an index") -> Value:
    """An integer, or a tile of them, in the index dtype. One that is too large for any array stays so."""
    number = operand(item)
    if level_of(number) != promotion.INTEGER:
        masks = "To choose by a mask, use tc.where, or `where=` of tc.load and tc.store."
        hint = (
            masks if level_of(number) == promotion.BOOL else "Convert it with .astype(tc.int32); `//` divides integers."
        )
        raise KernelError(f"{what} must be an integer, not {describe(number)}", hint)
    if not isinstance(number, Tile):
        return host.to_index(number)
    value, index = number.value, current().index
    if not (fits(value.facts.low, index) and fits(value.facts.high, index)):
        value = clamp_position(value)
    return value.cast(index)


def position_limit() -> int:
    """No array is longer than this."""
    return INDEX_LIMIT if current().index == dtypes.int32 else 1 << 61


def position_slack() -> int:
    """A position that is known to stay within this needs no clamping."""
    return position_limit() * 3 // 2


def clamp_position(value: Value) -> Value:
    """Leaves room to add a tile's length to a position without overflow."""
    builder, limit, slack = current().builder, position_limit(), position_slack()
    if value.facts.high > slack:
        value = builder.minimum(value, limit)
    return builder.maximum(value, -limit) if value.facts.low < -slack else value
