"""Moves elements within a tile: subscripts, reshaping and joining."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from tilecast.errors import KernelError
from tilecast.ir.builder import splat_of
from tilecast.ir.tile import Index, Pick
from tilecast.ir.values import Axis, Dimension, Shape, Type, Value, active, constant
from tilecast.language import host, ranges, shapes
from tilecast.language.context import current, inside_grid
from tilecast.language.operands import as_position
from tilecast.language.symbols import Tile, TileIndex


def span(along: int, start: int = 0) -> Index:
    return Index(constant(start, current().index), along, checked=False)


def positions(shape: Shape, axis: int) -> Value:
    return active().positions(shape, axis, current().index)


def at(value: Value) -> Index:
    return Index(splat_of(value) or value, checked=False)


def pick(source: Value, indices: Sequence[Index], shape: Shape) -> Value:
    builder = active()
    if 0 in source.shape or 0 in shape:
        return builder.splat(constant(0, source.dtype), shape)
    if (scalar := splat_of(source)) is not None:
        return builder.splat(scalar, shape)
    moving = [(k, index) for k, index in enumerate(indices) if source.shape[k] != 1]
    if all(x.along is not None and x.value.constant == 0 and shape[x.along] == source.shape[k] for k, x in moving):
        axes = {index.along: k for k, index in moving}
        return builder.arrange(source, [axes.get(k) for k in range(len(shape))], shape)
    result = Value(Type(source.dtype, shape))
    return builder.once(
        (Pick, source, tuple(indices), shape), lambda: builder.emit(Pick(result, source, tuple(indices))).result
    )


def pick_along(source: Value, axis: int, chosen: Value) -> Value:
    """Picks along one axis, by valid positions that have the result's shape."""
    return pick(source, [at(chosen) if k == axis else span(k) for k in range(len(source.shape))], chosen.shape)


def confined(chosen: Value, size: Dimension) -> tuple[Value, Value]:
    """Positions that are safe to pick, and where they are the ones that were asked for."""
    length = shapes.count(size)
    inside = (chosen >= 0) & (chosen < length)
    return active().where(inside, chosen, 0), inside


def subscript(tile: Tile, key: object) -> Tile:
    builder, source = inside_grid("indexing a tile").builder, tile.value
    sizes = iter(source.shape)
    parts: list[tuple[Any, int, Dimension]] = []
    shape: Shape = ()
    for item in shapes.expand_key(key, len(source.shape), tile.description):
        if item is None:
            shape += (1,)
            continue
        size = next(sizes)
        part, added = _subscript_item(item, size)
        parts.append((part, len(shape), size))
        shape += added
    indices, masks = [], []
    for part, first, size in parts:
        if isinstance(part, Value):
            chosen, inside = confined(part, size)
            indices.append(at(shapes.place(chosen, shape, first)))
            masks.append(shapes.place(inside, shape, first))
        elif part.step == 1:
            indices.append(span(first, part.start))
        else:
            indices.append(at(positions(shape, first) * part.step + part.start))
    return tile.like(builder.where(builder.all(masks), pick(source, indices, shape), 0))


def _subscript_item(item: Any, size: Dimension) -> tuple[Value | range, Shape]:
    """The positions that an item takes, and the axes that it adds."""
    if shapes.is_whole(item) or (isinstance(item, TileIndex) and item.axis is size):
        return range(1), (size,)
    length = shapes.fixed_length(size, "indexing a tile")
    if ranges.has_run_time_bound(item):
        item = ranges.positions_of(item)
    if isinstance(item, slice):
        bounds = (
            x if x is None else host.static(host.integer(x, "a slice's bound"))
            for x in (item.start, item.stop, item.step)
        )
        taken = range(length)[slice(*bounds)]
        return taken, (len(taken),)
    if isinstance(item, int | np.integer):
        if not -length <= item < length:
            raise KernelError(f"the index {item} is outside a tile's axis of size {length}")
        item = int(item) % length
    chosen = as_position(item.index if isinstance(item, TileIndex) else item)
    return chosen, chosen.shape


def _runs(shape: Shape) -> list[list[int]]:
    """The numbers of the compile-time axes before, between and after the loops' axes."""
    runs: list[list[int]] = [[]]
    for k, size in enumerate(shape):
        if isinstance(size, Axis):
            runs.append([])
        elif size != 1:
            runs[-1].append(k)
    return runs


def _reshaped(source: Shape, items: Sequence[Any]) -> Shape:
    unknown = [k for k, item in enumerate(items) if isinstance(item, int) and item == -1][:1]
    shape = [1 if k in unknown else shapes.dimension(item) for k, item in enumerate(items)]
    for k in unknown:
        own, other = (prod(size for size in each if isinstance(size, int)) for each in (source, shape))
        missing = [size for size in source if isinstance(size, Axis) and size not in shape]
        shape[k] = missing[0] if missing else own // max(other, 1)
    return tuple(shape)


def reshape_tile(tile: Tile, wanted: object) -> Tile:
    inside_grid("reshaping a tile")
    source = tile.value
    shape = _reshaped(source.shape, shapes.as_tuple(wanted))
    old: Any = source.shape
    new: Any = shape
    loops = [[k for k, size in enumerate(each) if isinstance(size, Axis)] for each in (old, new)]
    runs = list(zip(_runs(old), _runs(new)))
    if [old[k] for k in loops[0]] != [new[k] for k in loops[1]] or any(
        prod(old[k] for k in before) != prod(new[k] for k in after) for before, after in runs
    ):
        hint = "Only compile-time axes can be split or merged; a loop's axis stays in its place." if loops[0] else None
        raise KernelError(f"a tile of shape {old} cannot take the shape {new}", hint)
    if 0 in shape:
        return tile.like(pick(source, [], shape))
    indices = [at(constant(0, current().index))] * len(old)
    for before, after in zip(*loops):
        indices[before] = span(after)
    for olds, news in runs:
        for end in (0, -1):
            while olds and old[olds[end]] == new[news[end]]:
                indices[olds.pop(end)] = span(news.pop(end))
        flat = constant(0, current().index)
        for k in news:
            flat = flat * new[k] + positions(shape, k)
        for k in olds[::-1]:
            indices[k] = at(flat if k == olds[0] else flat % old[k])
            flat = flat // old[k]
    return tile.like(pick(source, indices, shape))


def join(parts: Sequence[Value], axis: int) -> Value:
    """Concatenates tiles of one dtype and rank."""
    builder, first = active(), parts[0].shape
    for part in parts:
        for k, (a, b) in enumerate(zip(first, part.shape)):
            if k != axis and a != b:
                shapes.mismatch(f"tiles of shapes {first} and {part.shape} cannot be joined along axis {axis}", a, b)
    lengths = [shapes.fixed_length(part.shape[axis], "joining tiles") for part in parts]
    shape = (*first[:axis], sum(lengths), *first[axis + 1 :])
    line = builder.iota(shape[axis], current().index)
    result, start = builder.splat(constant(0, parts[0].dtype), shape), 0
    for part, length in zip(parts, lengths):
        if length:
            chosen = (line + -start % length) % length
            moved = pick_along(part, axis, shapes.place(chosen, shape, axis))
            result = builder.where(shapes.place(line >= start, shape, axis), moved, result)
        start += length
    return result
