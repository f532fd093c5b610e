"""The Array API's functions that rearrange a tile, or give a view of an array."""

from typing import Any

from tilecast.errors import KernelError
from tilecast.ir.values import Value
from tilecast.language import picks, shapes
from tilecast.language.arithmetic import common_dtype
from tilecast.language.arrays import View
from tilecast.language.context import current, inside_grid
from tilecast.language.operands import as_position, as_tile, convert, is_weak, operand
from tilecast.language.symbols import Tile, describe


def _subject(x: object) -> View | Tile:
    return x if isinstance(x, View) else as_tile(x)


def _along(subject: View | Tile, axis: int, item: object) -> Any:
    key = (*[slice(None)] * axis, item)
    return subject.sliced(key) if isinstance(subject, View) else subject[key]


def reshape(x: object, /, shape: object) -> Any:
    """The same elements in row-major order. An array is never copied, and a tile's loop axes stay in their places."""
    return _subject(x).reshape(shape)


def permute_dims(x: object, /, axes: object) -> Any:
    """A tile, or a view of an array, with its axes in the order of `axes`."""
    subject, order = _subject(x), shapes.as_tuple(axes)
    return subject.permuted(order) if isinstance(subject, View) else shapes.permute_tile(subject, order)


def expand_dims(x: object, /, axis: object = 0) -> Any:
    """A tile, or a view of an array, with a new axis of size 1."""
    subject = _subject(x)
    return _along(subject, shapes.axis_number(axis, subject.ndim + 1), None)


def squeeze(x: object, /, axis: object) -> Any:
    """A tile, or a view of an array, without these axes of size 1."""
    subject = _subject(x)
    for number in sorted({shapes.axis_number(each, subject.ndim) for each in shapes.as_tuple(axis)}, reverse=True):
        if shapes.dimension(subject.shape[number]) != 1:
            raise KernelError(f"axis {number} of the shape {subject.shape} cannot be squeezed, since its size is not 1")
        subject = _along(subject, number, 0)
    return subject


def flip(x: object, /, axis: object = None) -> Any:
    """A tile, or a view of an array, in reverse order along `axis` or along all axes."""
    subject = _subject(x)
    for each in range(subject.ndim) if axis is None else shapes.as_tuple(axis):
        subject = _along(subject, shapes.axis_number(each, subject.ndim), slice(None, None, -1))
    return subject


def broadcast_to(x: object, /, shape: object) -> Tile:
    """A tile repeated to fill `shape`, which holds tile indices and sizes."""
    inside_grid("tc.broadcast_to")
    tile = as_tile(x)
    return tile.like(shapes.broadcast(tile.value, shapes.tile_shape(shape)))


def _alike(tiles: object, what: str) -> list[Value]:
    inside_grid(what)
    if not isinstance(tiles, tuple | list) or not tiles:
        raise KernelError(f"{what} takes a list of one or more tiles, not {describe(tiles)}")
    operands = [operand(each) for each in tiles]
    dtype = common_dtype(operands)
    positional = all(map(is_weak, operands)) and dtype == current().index
    values = [convert(each, dtype, positional=positional) for each in operands]
    if len({len(value.shape) for value in values}) > 1:
        raise KernelError(f"{what} takes tiles of one rank, not of shapes {[value.shape for value in values]}")
    return values


def concat(tiles: object, /, axis: object = 0) -> Tile:
    """Joins tiles along a compile-time axis."""
    values = _alike(tiles, "tc.concat")
    return Tile(picks.join(values, shapes.axis_number(axis, len(values[0].shape))))


def stack(tiles: object, /, axis: object = 0) -> Tile:
    """Joins tiles along a new axis."""
    values = _alike(tiles, "tc.stack")
    k = shapes.axis_number(axis, len(values[0].shape) + 1)
    return Tile(picks.join([shapes.with_unit_axes(x, (*x.shape[:k], 1, *x.shape[k:])) for x in values], k))


def take_along_axis(x: object, indices: object, /, axis: object = -1) -> Tile:
    """The elements of a tile at positions along one axis, such as tc.argsort gives. One out of range gives 0."""
    builder = inside_grid("tc.take_along_axis").builder
    tile, chosen = as_tile(x), as_position(indices)
    source = tile.value
    if len(chosen.shape) != len(source.shape):
        raise KernelError(f"the indices, of shape {chosen.shape}, need as many axes as the tile, {source.shape}")
    k = shapes.axis_number(axis, len(source.shape))
    shape = shapes.broadcast_shapes([chosen.shape, (*source.shape[:k], 1, *source.shape[k + 1 :])])
    chosen, inside = picks.confined(shapes.broadcast(chosen, shape), source.shape[k])
    return tile.like(builder.where(inside, picks.pick_along(source, k, chosen), 0))
