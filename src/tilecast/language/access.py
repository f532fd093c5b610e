"""Loads, stores and atomics, and the proofs that spare them their bounds checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from tilecast import dtypes
from tilecast.errors import KernelError
from tilecast.ir.builder import splat_of
from tilecast.ir.ops import Elementwise
from tilecast.ir.program import root
from tilecast.ir.tile import Arrange, Atomic, AtomicKind, Hint, Index, Iota, Load, Store
from tilecast.ir.values import Axis, Shape, Type, Value, active, constant
from tilecast.language import host, ranges, shapes
from tilecast.language.arithmetic import truth
from tilecast.language.arrays import View, as_view
from tilecast.language.context import current, inside_grid
from tilecast.language.host import Extent
from tilecast.language.operands import as_position, clamp_position, convert, operand
from tilecast.language.symbols import Host, Tile, TileIndex


@dataclass(frozen=True)
class _Place:
    """The elements of an array that an access takes."""

    array: View
    indices: tuple[Index, ...]
    shape: Shape

    def load(self, fill: Value, mask: Value | None = None, hint: Hint | None = None) -> Value:
        if 0 in self.shape or (mask is not None and mask.constant is False):
            return shapes.broadcast(fill, self.shape)
        result = Value(Type(self.array.dtype, self.shape))
        return active().emit(Load(result, self.array.part(), self.indices, fill, mask, hint)).result

    def store(self, value: Value, mask: Value | None = None, hint: Hint | None = None) -> None:
        _check_writable(self.array)
        if 0 not in self.shape and (mask is None or mask.constant is not False):
            active().emit(Store(self.array.part(), self.indices, value, mask, hint))


def _check_writable(array: View) -> None:
    if root(array.pointer).type.space == "constant":
        raise KernelError("a table from tc.constant cannot be written", "Write to an array from tc.empty instead.")


def _span(positions: Value) -> tuple[Value, int] | None:
    """The first position and the axis of a tile that counts up by one along that axis alone."""
    match positions.op:
        case Iota():
            return constant(0, positions.dtype), 0
        case Arrange(_, source, axes) if (inner := _span(source)) and inner[1] in axes:
            return inner[0], axes.index(inner[1])
        case Elementwise(_, "add" | "subtract" as name, (a, b)):
            if name == "add" and not a.shape:
                a, b = b, a
            if not b.shape and (inner := _span(a)):
                return active().apply(name, inner[0], b), inner[1]
    return None


def _within(extent: Extent | None, size: Extent) -> bool:
    """Whether `extent` is at most `size` in every call of this variant. No scalar argument picks a variant."""
    if extent is None:
        return False
    holds = extent <= size
    if not isinstance(holds, Host):
        return bool(holds)
    # A literal bound says nothing of how the caller's sizes relate, so it would split variants at random.
    return holds.from_sizes and isinstance(extent, Host) and not current().lessons.cautious and host.decide(holds)


def _index(positions: Value, size: Extent, taken: set[int]) -> Index:
    """`taken` holds the tile's axes that already have a span."""
    tracing = current()
    least = host.to_index(size).facts.low
    if (scalar := splat_of(positions)) is not None:
        positions = scalar
    elif (span := _span(positions)) and span[1] not in taken:
        start, along = span
        taken.add(along)
        length = positions.shape[along]
        if isinstance(length, Axis):
            own = start is tracing.tile_indices[length].start.held
            inside = own and start.facts.low >= 0 and _within(tracing.extents.get(start), size)
        else:
            inside = start.facts.low >= 0 and start.facts.high + length <= least
        return Index(start if inside else clamp_position(start), along, checked=not inside)
    facts = positions.facts
    inside = facts.low >= 0 and (facts.high < least or _within(tracing.extents.get(positions), size))
    return Index(positions, checked=not inside)


def _tile_index(index: TileIndex, array: View, axis: int, along: int) -> Index:
    tracing, start, size, bound = current(), index.start.value, array.sizes[axis], index.bound
    if bound is None or tracing.conditional:
        inside = start.facts.low >= 0 and _within(tracing.extents.get(start), size)
        return Index(start, along, checked=not inside)
    problem = f"{array}.shape[{axis}] is {size}, but `{index}` runs over {bound.label}, which is {bound}"
    host.require(bound == size, problem)
    return Index(start, along, checked=False)


def _subscript(array: View, key: object) -> tuple[_Place, Shape]:
    """Each item adds its own axes, in order. Also gives the shape with the axes that `None` adds."""
    given = shapes.expand_key(key, array.ndim, f"`{array}`")
    given = [ranges.positions_of(item) if ranges.has_run_time_bound(item) else item for item in given]
    items = [item for item in given if item is not None]
    named = array
    if any(isinstance(item, slice) and not shapes.is_whole(item) for item in items):
        array = array.sliced(tuple(item if isinstance(item, slice) else slice(None) for item in items))
        array.name = repr(named)
    parts: list[Any] = [x if isinstance(x, slice | TileIndex) else as_position(x) for x in items]
    added: list[Shape] = [
        part.shape
        if isinstance(part, Value)
        else (shapes.dimension(array.shape[k] if isinstance(part, slice) else part),)
        for k, part in enumerate(parts)
    ]
    shape = tuple(size for sizes in added for size in sizes)
    indices, first = [], 0
    for axis, (part, sizes) in enumerate(zip(parts, added)):
        if isinstance(part, TileIndex):
            indices.append(_tile_index(part, array, axis, first))
        elif isinstance(part, slice):
            indices.append(Index(constant(0, current().index), first, checked=False))
        else:
            indices.append(_index(shapes.place(part, shape, first) if sizes else part, array.sizes[axis], set()))
        first += len(sizes)
    remaining = iter(added)
    whole = tuple(size for item in given for size in ((1,) if item is None else next(remaining)))
    return _Place(array, tuple(indices), shape), whole


def load_subscript(array: View, key: object) -> Tile:
    inside_grid("a load")
    place, shape = _subscript(array, key)
    return Tile(shapes.with_unit_axes(place.load(constant(0, array.dtype)), shape))


def store_subscript(array: View, key: object, item: object) -> None:
    inside_grid("a store")
    place, shape = _subscript(array, key)
    value = shapes.broadcast(convert(operand(item), array.dtype), shape)
    place.store(shapes.with_unit_axes(value, place.shape))


def _pointwise(array: View, indices: object, others: Sequence[Value | None], *, lenient: bool) -> _Place:
    """The indices broadcast together, and with `others`. Where there is nothing to pair, they are a subscript.

    `lenient` lets a tile index run past the array, as a fill or a mask implies.
    """
    items = shapes.as_tuple(indices)
    tiles = sum(isinstance(item, Tile) and bool(item.shape) for item in items)
    if len(items) != array.ndim and not any(item is Ellipsis for item in items):
        problem = f"`{array}` needs an index for each of its {array.ndim} axes, but is given {len(items)}"
        raise KernelError(problem, "End the indices with `...` to take the other axes whole.")
    whole = any(isinstance(item, slice) or item is Ellipsis for item in items)
    loops = sum(isinstance(item, TileIndex) for item in items)
    if (whole and tiles + loops <= 1) or (not tiles and (whole or loops)):
        with current().setting(conditional=lenient or current().conditional):
            return _subscript(array, items)[0]
    if whole:
        raise KernelError(
            "a slice cannot stand among several integer tiles, which broadcast together",
            "Take a whole axis as tc.arange(size), and give each index its own axis, as with [:, None].",
        )
    positions = [as_position(item.index if isinstance(item, TileIndex) else item) for item in items]
    own = shapes.broadcast_shapes(each.shape for each in positions)
    shape = shapes.broadcast_shapes([own, *(each.shape for each in others if each is not None)])
    for axis in {size for size in shape if isinstance(size, Axis)}:
        if shape.count(axis) > max(1, own.count(axis)):
            problem = f"the indices and the values broadcast to the shape {shape}, which repeats `{axis}`"
            raise KernelError(problem, "Give the indices and the values the same axes, as with [:, None].")
    taken: set[int] = set()
    # The last axis is the likeliest to be contiguous, so it has first claim to a span.
    found = [_index(shapes.spread(x, shape), size, taken) for x, size in zip(positions[::-1], array.sizes[::-1])]
    return _Place(array, tuple(found[::-1]), shape)


def _mask(where: object) -> Value | None:
    mask = None if where is None else convert(truth(operand(where)), dtypes.bool_)
    return None if mask is None or mask.constant else mask


def _spread(mask: Value | None, shape: Shape) -> Value | None:
    return None if mask is None else shapes.spread(mask, shape)


def _hint(hint: Any) -> Hint | None:
    if hint is not None and hint not in get_args(Hint):
        raise KernelError(f"{hint!r} is not a hint", 'Use "nontemporal" or "volatile".')
    return hint  # type: ignore[no-any-return]


def load(x: object, indices: object, fill: object = 0, *, where: object = None, hint: str | None = None) -> Tile:
    """The elements at `indices`, which broadcast together. Out of range, or where `where` is false, gives `fill`."""
    inside_grid("tc.load")
    array, mask = as_view(x, "tc.load"), _mask(where)
    filler = convert(operand(fill), array.dtype)
    place = _pointwise(array, indices, [filler, mask], lenient=True)
    return Tile(place.load(shapes.spread(filler, place.shape), _spread(mask, place.shape), _hint(hint)))


def store(x: object, indices: object, value: object, where: object = None, *, hint: str | None = None) -> None:
    """Writes `value` at `indices`, which broadcast together, except out of range and where `where` is false."""
    inside_grid("tc.store")
    array, mask = as_view(x, "tc.store"), _mask(where)
    stored = convert(operand(value), array.dtype)
    place = _pointwise(array, indices, [mask], lenient=where is not None)
    place.store(shapes.broadcast(stored, place.shape), _spread(mask, place.shape), _hint(hint))


def _atomic(kind: AtomicKind, x: object, indices: object, items: Sequence[object], where: object) -> Tile:
    what = f"tc.atomic_{kind}"
    builder = inside_grid(what).builder
    array, mask = as_view(x, what), _mask(where)
    _check_writable(array)
    dtype = array.dtype
    allowed = dtypes.is_integer(dtype) or (dtypes.is_float(dtype) and kind not in ("and", "or"))
    if dtype in dtypes.FOUR_BIT or not (allowed or (dtypes.is_complex(dtype) and kind == "add")):
        raise KernelError(f"{what} is not defined for {dtype}", "Use an array of int32 or of another wider dtype.")
    values = [convert(operand(item), dtype) for item in items]
    place = _pointwise(array, indices, [*values, mask], lenient=where is not None)
    if 0 in place.shape:
        return Tile(builder.splat(constant(0, dtype), place.shape))
    operands = tuple(shapes.broadcast(value, place.shape) for value in values)
    result = Value(Type(dtype, place.shape))
    return Tile(
        builder.emit(Atomic(result, kind, array.part(), place.indices, operands, _spread(mask, place.shape))).result
    )


def atomic_add(x: object, indices: object, value: object, where: object = None) -> Tile:
    """Adds `value` to the elements at `indices`, and gives what they held."""
    return _atomic("add", x, indices, [value], where)


def atomic_max(x: object, indices: object, value: object, where: object = None) -> Tile:
    """Raises the elements at `indices` to at least `value`, and gives what they held."""
    return _atomic("max", x, indices, [value], where)


def atomic_min(x: object, indices: object, value: object, where: object = None) -> Tile:
    """Lowers the elements at `indices` to at most `value`, and gives what they held."""
    return _atomic("min", x, indices, [value], where)


def atomic_and(x: object, indices: object, value: object, where: object = None) -> Tile:
    """Clears the bits that `value` lacks in the elements at `indices`, and gives what they held."""
    return _atomic("and", x, indices, [value], where)


def atomic_or(x: object, indices: object, value: object, where: object = None) -> Tile:
    """Sets the bits of `value` in the elements at `indices`, and gives what they held."""
    return _atomic("or", x, indices, [value], where)


def atomic_cas(x: object, indices: object, expected: object, desired: object, where: object = None) -> Tile:
    """Writes `desired` to those elements at `indices` that hold `expected`, and gives what they held."""
    return _atomic("cas", x, indices, [expected, desired], where)
