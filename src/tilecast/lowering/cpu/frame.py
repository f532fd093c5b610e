"""The state of lowering one grid, and the loops that every step is built from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.builder import Yields
from tilecast.ir.tile import Atomic
from tilecast.ir.values import Axis, Dimension, Shape, Value, active, constant
from tilecast.lowering.cpu.orientation import Orientation
from tilecast.lowering.cpu.scratch import Buffer, Scratch
from tilecast.lowering.cpu.sizes import Sizes
from tilecast.lowering.cpu.tallies import Copy
from tilecast.lowering.cpu.tiles import Axes, Formulas
from tilecast.targets.c import CpuTarget

At = tuple[Value, ...]


@dataclass(frozen=True)
class Position:
    """One element of a tile, or a vector of those that follow it `along` an axis. Only `count` lanes may be valid."""

    at: At
    along: int | None = None
    count: Value | None = None

    @property
    def first(self) -> "Position":
        return Position(self.at)

    def moved(self, axis: int, coordinate: Value) -> "Position":
        return replace(self, at=(*self.at[:axis], coordinate, *self.at[axis + 1 :]))

    def within(self, axes: Axes, rank: int, zero: Value) -> "Position":
        """The same place in a tile whose axis `axes[k]` is this one's axis k."""
        at = tuple(self.at[axes.index(axis)] if axis in axes else zero for axis in range(rank))
        along = None if self.along is None else axes[self.along]
        return Position(at, along, None if along is None else self.count)


@dataclass(eq=False)
class Frame:
    """`scalars` maps the scalars of the tile level to those of the lane level, and `extents` counts valid positions.

    `stops` are where the loops end. `lanes` is the width of the loop that is being emitted.
    """

    target: CpuTarget
    index: DType
    formulas: Formulas
    orientation: Orientation
    sizes: Sizes
    scratch: Scratch
    scalars: dict[Value, Value]
    lanes: int
    extents: dict[Axis, Value] = field(default_factory=dict)
    buffers: dict[Value, Buffer] = field(default_factory=dict)
    stops: dict[Dimension, Value] = field(default_factory=dict)
    tallies: dict[Atomic, Copy] = field(default_factory=dict)

    @property
    def zero(self) -> Value:
        return self.number(0)

    def number(self, number: int) -> Value:
        return constant(number, self.index)

    def scalar(self, value: Value) -> Value:
        return self.scalars.get(value, value)

    def extent(self, size: Dimension) -> Value:
        return self.number(size) if isinstance(size, int) else self.extents[size]

    def allocate(self, value: Value, minor: int | None) -> Buffer:
        return self.scratch.allocate(value.name, value.dtype, [self.sizes.room(size) for size in value.shape], minor)

    def vector(self, value: Value) -> Value:
        return value if value.shape else active().splat(value, (self.lanes,))

    def valid_lanes(self, position: Position) -> Value:
        if position.count is None:
            return constant(True, dtypes.bool_)
        return active().iota(self.lanes, dtypes.int32) < position.count.cast(dtypes.int32)

    def read(self, buffer: Buffer, dtype: DType, position: Position) -> Value:
        assert position.along in (None, buffer.minor)
        width = None if position.along is None else self.lanes
        return from_memory(active().read(buffer.pointer, buffer.offset(position.at, self.index), width), dtype)

    def write(self, buffer: Buffer, position: Position, value: Value) -> None:
        assert position.along in (None, buffer.minor)
        value = to_memory(value if position.along is None else self.vector(value))
        active().write(buffer.pointer, buffer.offset(position.at, self.index), value)

    def for_rows(self, shape: Shape, skipped: Sequence[int | None], body: Callable[[At], object], at: At = ()) -> None:
        """Loops over every axis but the skipped ones, which stay at 0."""
        if len(at) == len(shape):
            body(at)
            return
        size = shape[len(at)]
        stop = self.number(1) if len(at) in skipped else self.extent(size)
        active().loop(0, stop, 1, lambda k: self.for_rows(shape, skipped, body, (*at, k)), name=counter_name(size))

    def for_vectors(
        self,
        start: Value,
        stop: Value,
        body: Callable[..., Yields],
        inits: Sequence[Value] = (),
        *,
        exact: bool = True,
        name: str = "e",
    ) -> Sequence[Value]:
        """`body` takes a vector's first position, its count of lanes or None, and the carried values.

        If the range need not be `exact`, the last vector simply runs on into the padding.
        """
        builder = active()
        left = ((stop - start) & (self.lanes - 1)).named("left") if exact else self.zero
        if (stop - start).facts.multiple % self.lanes == 0:
            left = self.zero
        whole = stop - left
        carried = builder.loop(start, whole, self.lanes, lambda k, *rest: body(k, None, *rest), inits, name=name)
        return builder.branch(
            left > 0, lambda: body(_aligned(whole, start, self.lanes), left, *carried), lambda: carried
        )

    def for_wide_vectors(
        self,
        start: Value,
        stop: Value,
        body: Callable[..., Yields],
        inits: Sequence[Value],
        *,
        exact: bool,
        name: str,
    ) -> Sequence[Value]:
        """`for_vectors` with wide vectors as far as they go."""
        builder, wide, multiple = active(), self.target.wide, (stop - start).facts.multiple
        whole = stop if multiple % wide == 0 else (stop - ((stop - start) & (wide - 1))).named("whole")
        self.lanes = wide
        carried = builder.loop(start, whole, wide, lambda k, *rest: body(k, None, *rest), inits, name=name)
        self.lanes = self.target.lanes

        def last(first: Value, *rest: Value) -> Yields:
            is_partial = exact and multiple % self.lanes
            return body(first, builder.minimum(stop - first, self.lanes).named("count") if is_partial else None, *rest)

        return carried if whole is stop else builder.loop(whole, stop, self.lanes, last, carried, name=name)


def _aligned(whole: Value, start: Value, lanes: int) -> Value:
    """`whole`, spelled so that its facts show that it is a multiple of the lanes where `start` is."""
    return whole if whole.constant is not None or start.facts.multiple % lanes else whole & -lanes


def counter_name(size: Dimension) -> str:
    return "e" if isinstance(size, int) else size.name


def from_memory(value: Value, dtype: DType) -> Value:
    return value.not_equal(0) if dtype == dtypes.bool_ else value


def to_memory(value: Value) -> Value:
    return value.cast(dtypes.uint8) if value.dtype == dtypes.bool_ else value
