"""Makes arrays outside a grid loop, and tiles inside one."""

from math import prod
from typing import Any

import numpy as np

from tilecast import dtypes
from tilecast.errors import KernelError
from tilecast.ir.program import Allocate, Table
from tilecast.ir.values import Facts, Type, Value
from tilecast.language import host, promotion, ranges, shapes, spaces
from tilecast.language.arrays import View, row_major
from tilecast.language.context import current, inside_grid
from tilecast.language.limits import check_table
from tilecast.language.operands import as_position, as_tile, convert, default_dtype, operand
from tilecast.language.symbols import Symbol, Tile, TileIndex, describe


def empty(shape: object, dtype: object = dtypes.float32) -> View:
    """A new row-major array, whose contents are unspecified."""
    tracing, element = current(), dtypes.as_dtype(dtype)
    if tracing.in_grid:
        raise KernelError("tc.empty cannot be inside a grid loop", "Allocate before the loop; tc.zeros makes a tile.")
    sizes = tuple(host.integer(size, "an array's size") for size in shapes.as_tuple(shape))
    for size in sizes:
        host.require(size >= 0, f"an array cannot have the size {size}")
    pointer = Value(Type(element, space="global"), facts=Facts(0, 0, 16))
    tracing.builder.emit(Allocate(pointer, tuple(map(host.to_index, sizes))))
    return View(pointer, element, sizes, row_major(sizes))


def full(shape: object, fill_value: object, dtype: object = None) -> Any:
    """A tile of one value, or outside a grid loop a new array of it."""
    fill = operand(fill_value)
    element = default_dtype(fill) if dtype is None else dtypes.as_dtype(dtype)
    if current().in_grid:
        if sizes := shapes.tile_shape(shape):
            inside_grid("making a tile")
        positional = dtype is None and isinstance(fill, Tile) and fill.positional
        return Tile(shapes.broadcast(convert(fill, element), sizes), positional=positional)
    array = empty(shape, element)
    flat = View(array.pointer, element, (prod(array.sizes),), (1,))
    spaces.run_grid(spaces.grid(*flat.sizes), ["fill"], lambda indices: flat.__setitem__(indices, fill))
    return array


def zeros(shape: object, dtype: object = dtypes.float32) -> Any:
    """A tile of zeros, or outside a grid loop a new array of them."""
    return full(shape, 0, dtype)


def ones(shape: object, dtype: object = dtypes.float32) -> Any:
    """A tile of ones, or outside a grid loop a new array of them."""
    return full(shape, 1, dtype)


def empty_like(x: object, /, dtype: object = None) -> View:
    """`tc.empty` with the shape of `x`, and by default its dtype."""
    like = x if isinstance(x, View) else as_tile(x)
    return empty(like.shape, like.dtype if dtype is None else dtype)


def full_like(x: object, /, fill_value: object, dtype: object = None) -> Any:
    """`tc.full` with the shape of `x`, and by default its dtype."""
    like = x if isinstance(x, View) else as_tile(x)
    return full(like.shape, fill_value, like.dtype if dtype is None else dtype)


def zeros_like(x: object, /, dtype: object = None) -> Any:
    """`tc.zeros` with the shape of `x`, and by default its dtype."""
    return full_like(x, 0, dtype)


def ones_like(x: object, /, dtype: object = None) -> Any:
    """`tc.ones` with the shape of `x`, and by default its dtype."""
    return full_like(x, 1, dtype)


def arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: object = None) -> Tile:
    """A tile of the integers of a range, whose length is a compile-time value. A tile index counts from 0."""
    tracing = inside_grid("tc.arange")
    if stop is None:
        start, stop = 0, start
    step = int(host.static(host.integer(step, "tc.arange's step")))
    if step == 0:
        raise KernelError("tc.arange's step cannot be 0")
    if isinstance(stop, TileIndex) and host.same(start, 0) and step == 1:
        length = shapes.dimension(stop)
    elif isinstance(start, Tile) or isinstance(stop, Tile):
        tile = ranges.positions_of(slice(start, stop, step), "tc.arange")
        if dtypes.bits(start.dtype) >= 32 and start.dtype != tracing.index:
            tracing.clamped.add(tile.value)
        return tile if dtype is None else tile.astype(dtype)
    else:
        first, last = (host.integer(each, "tc.arange's bound") for each in (start, stop))
        length = len(range(0, host.static(last if host.same(first, 0) else last - first), step))
    counted = tracing.builder.apply("multiply", tracing.builder.iota(length, tracing.index), step)
    tile = Tile(tracing.builder.apply("add", counted, as_position(start)), positional=True)
    return tile if dtype is None else tile.astype(dtype)


def constant(table: object, dtype: object = None) -> View:
    """A read-only array that is embedded in the source. Lists give int32 or float32 unless told otherwise."""
    builder = current().builder
    if isinstance(table, Symbol):
        raise KernelError(f"tc.constant takes a NumPy array or a list, not {describe(table)}")
    check_table(len(table) if isinstance(table, range) else np.size(table))  # type: ignore[arg-type]
    current().dependencies.array(table)
    data = np.array(table, order="C")
    element = dtypes.as_dtype(data.dtype if dtype is None else dtype)
    if dtype is None and not isinstance(table, np.ndarray | np.generic):
        narrow = promotion.DEFAULT[promotion.level(element)]
        element = element if dtypes.is_integer(element) and (data.astype(narrow) != data).any() else narrow
    flat = data.astype(element).reshape(-1) if data.size else np.zeros(1, element)
    unshared = Value(Type(element, space="constant"), facts=Facts(0, 0, element.itemsize))
    with builder.hoisted(0):
        pointer = builder.once((Table, element, flat.tobytes()), lambda: builder.emit(Table(unshared, flat)).result)
    return View(pointer, element, data.shape, row_major(data.shape))
