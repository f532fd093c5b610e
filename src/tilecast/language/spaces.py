"""What run-time loops run over: grids, tiles, and ranges whose bounds are not known while compiling."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import gcd
from typing import Any

from tilecast.errors import KernelError
from tilecast.ir.ops import Elementwise
from tilecast.ir.tile import Grid, GridAxis
from tilecast.ir.values import Axis, Facts, Type, Value
from tilecast.language import host
from tilecast.language.context import current, outside_grid
from tilecast.language.operands import as_position, clamp_position, position_slack
from tilecast.language.races import warn_of_races
from tilecast.language.symbols import Host, Size, Tile, TileIndex, describe


class Space:
    def __iter__(self) -> Iterator[Any]:
        raise KernelError(
            "tc.grid, tc.tiles, tc.each and a run-time range can only be looped over directly, by a `for` statement",
            "The function that holds the loop must be a kernel, or a helper whose source Python can find.",
        )


@dataclass(frozen=True, eq=False)
class Interval(Space):
    """Tiles of a range of integers, or each of them."""

    start: Any
    stop: Any
    tiled: bool
    size: int | None = None


@dataclass(frozen=True, eq=False)
class Programs(Space):
    axes: tuple[Interval, ...]


@dataclass(frozen=True, eq=False)
class Range(Space):
    """A `range` with a bound that is not a compile-time value."""

    start: Any
    stop: Any
    step: Any

    def __iter__(self) -> Iterator[Any]:
        raise KernelError(
            "a range with run-time bounds can only be looped over by a `for` statement inside a grid loop",
            "Make the bounds compile-time values with tc.static(n), and the loop is unrolled.",
        )


def tiles(start: object, stop: object = None, *, size: object = None) -> Interval:
    """A sequential loop over the tiles of `range(start, stop)`, or an axis of a grid. `size` pins their length."""
    pinned = None if size is None else int(host.static(host.integer(size, "a tile's size")))
    if pinned is not None and pinned < 1:
        raise KernelError(f"a tile's size must be at least 1, not {pinned}")
    return Interval(0, start, True, pinned) if stop is None else Interval(start, stop, True, pinned)


def each(start: object, stop: object = None) -> Interval:
    """An axis of a grid with a program for each integer of `range(start, stop)`."""
    return Interval(0, start, False) if stop is None else Interval(start, stop, False)


def grid(*axes: object) -> Programs:
    """A loop of unordered programs. An axis is a size, which is tiled, `tc.tiles(...)` or `tc.each(n)`."""
    if any(isinstance(axis, tuple | list) for axis in axes):
        raise KernelError("tc.grid takes its axes one by one, not as a tuple", "Unpack it: tc.grid(*x.shape).")
    return Programs(tuple(axis if isinstance(axis, Interval) else tiles(axis) for axis in axes))


def bound(item: object) -> Value:
    if isinstance(item, Tile) and item.value.shape:
        raise KernelError(f"a loop's bound must be a scalar, not {describe(item)}", "Reduce it first, as with tc.max.")
    return as_position(item, "a loop's bound")


def ceiling(value: Value) -> Any:
    """A host integer that `value` never passes, if one is known."""
    if value.constant is not None:
        return value.constant
    known = current().ceilings.get(value)
    if known is None and isinstance(value.op, Elementwise) and value.op.name == "minimum":
        return next((found for side in value.op.operands if (found := ceiling(side)) is not None), None)
    return known


def _may_pass(item: object, *, upward: bool) -> bool:
    """Whether a bound may lie beyond the positions that the index dtype has room for."""
    if not isinstance(item, Tile):
        return False
    return (item.value.facts.high if upward else -item.value.facts.low) > position_slack()


def enter(interval: Interval, name: str) -> tuple[GridAxis, tuple[Value, Value], Callable[[], Tile | TileIndex]]:
    """A loop's axis, the two params of its body, and a function that makes its variable inside the body."""
    tracing = current()
    start, stop = clamp_position(bound(interval.start)), clamp_position(bound(interval.stop))
    axis = Axis(name, interval.size) if interval.tiled else None
    if axis and (_may_pass(interval.stop, upward=True) or _may_pass(interval.start, upward=False)):
        tracing.clamped.add(axis)
    low, high = start.facts.low, max(stop.facts.high - 1, start.facts.low)
    multiple = gcd(start.facts.multiple, interval.size or 1)
    first = Value(Type(tracing.index), name, Facts(low, high - high % multiple, multiple))
    last = Value(Type(tracing.index), f"{name}_stop", Facts(low + 1, high + 1))
    if (limit := ceiling(stop)) is not None:
        tracing.extents[first] = tracing.ceilings[first] = tracing.ceilings[last] = limit

    def variable() -> Tile | TileIndex:
        if axis is None:
            return Tile(first, positional=True)
        whole = start.constant == 0 and isinstance(interval.stop, Host | Size) and interval.stop.label
        index = tracing.tile_indices[axis] = TileIndex(axis, first, last, interval.stop if whole else None)
        return index

    return GridAxis(axis, start, stop), (first, last), variable


def run_grid(programs: Programs, names: Sequence[str], body: Callable[[tuple[Any, ...]], None]) -> None:
    """Emits a `Grid`. `body` takes a variable for each axis."""
    tracing = outside_grid("a grid loop")
    intervals = programs.axes or (each(1),)
    for interval in intervals:
        for limit in (interval.start, interval.stop):
            host.integer(limit, "a grid's bound")
    location = tracing.builder.location
    axes, params, variables = zip(*map(enter, intervals, names or ["program"]))
    with tracing.setting(in_grid=True, unrolled=1), tracing.region() as scope:
        scope.params = tuple(param for pair in params for param in pair)
        body(tuple(variable() for variable in variables[: len(programs.axes)]))
    warn_of_races(tracing.builder.emit(Grid(axes, scope.close(), location=location)))
