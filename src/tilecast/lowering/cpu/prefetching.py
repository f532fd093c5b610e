"""Asks for memory before a loop needs it. A prefetch is only a hint, so it may name any address."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tilecast import dtypes
from tilecast.ir.tile import Load, Store, accessed
from tilecast.ir.values import Value, active, constant
from tilecast.lowering.cpu.frame import Frame, Position
from tilecast.lowering.cpu.fusion import Nest, Step
from tilecast.lowering.cpu.scratch import LINE
from tilecast.lowering.cpu.tiles import Axes, Use, own_axes

STREAM_BYTES = 2048
"""How far ahead of a long row to ask: the latency of memory times the rate of one core."""

_MANY_ROWS = 256


@dataclass(frozen=True)
class Prefetch:
    """What `access` would reach `distance` further along `axis` of its array. `axes` are its own, as in `Use`.

    Where that distance is 0 at run time, it moves by `otherwise`, another axis and distance.
    """

    access: Load | Store
    axes: Axes
    axis: int
    distance: Value | int
    soon: bool = True
    otherwise: tuple[int, Value] | None = None

    def emit(self, frame: Frame, position: Position) -> None:
        if position.count is not None:
            return
        builder, array = active(), self.access.array
        # An offset that may be outside the array is worked out in 64 bits.
        dtype = dtypes.int64 if any(index.checked for index in self.access.indices) else frame.index
        at, offset = position.within(self.axes, len(accessed(self.access).shape), frame.zero).at, constant(0, dtype)
        for index, stride in zip(self.access.indices, array.strides):
            along = 0 if index.along is None else at[index.along].cast(dtype)
            offset += (frame.scalar(index.value).cast(dtype) + along) * frame.scalar(stride).cast(dtype)
        distance = self.distance if isinstance(self.distance, int) else self.distance.cast(dtypes.int64)
        offset = offset.cast(dtypes.int64) + frame.scalar(array.strides[self.axis]).cast(dtypes.int64) * distance
        if self.otherwise and isinstance(distance, Value) and distance.facts.low == 0:
            axis, further = self.otherwise
            step = frame.scalar(array.strides[axis]).cast(dtypes.int64) * further.cast(dtypes.int64)
            offset += builder.where(distance.equal(0), step, 0)
        address = builder.advance(frame.scalar(array.pointer), offset >> 1 if array.packed else offset).named("ahead")
        for line in range(0, frame.lanes, LINE // array.dtype.itemsize):
            builder.effect("prefetch" if self.soon else "prefetch_for_later", builder.advance(address, line))


def _streams(frame: Frame, leaves: Iterable[Use], along: int) -> list[tuple[Load, Axes]]:
    """The loads of slices that supply a new element for each position, contiguous along the vectors."""
    return [
        (op, leaf.axes)
        for leaf in leaves
        if isinstance(op := leaf.value.op, Load)
        and leaf.value not in frame.buffers
        and leaf.axes[along] is not None
        and frame.orientation.contiguous(leaf.value) == leaf.axes[along]
        and not any(index.value.shape for index in op.indices)
    ]


def ahead(frame: Frame, leaves: Iterable[Use], along: int, axis: int, lines: int = 0) -> list[Prefetch]:
    """For loops that go on along `axis`: by so many `lines`, or within the row if that is the axis of the vectors."""
    return [
        Prefetch(load, axes, k, lines or STREAM_BYTES // load.array.dtype.itemsize)
        for load, axes in _streams(frame, leaves, along)
        for k, index in enumerate(load.indices)
        if index.along is not None and index.along == axes[axis]
    ]


def fetch_row_ends(frame: Frame, store: Store, first: Position, extent: Value) -> None:
    """The ends of a streamed row share their lines with other data, which a store there would have to wait for."""
    axes = own_axes(store.value.shape)
    across = [k for k, index in enumerate(store.indices) if index.along not in (None, first.along)]
    if across and first.along is not None:
        for position in (first, first.moved(first.along, extent - 1)):
            Prefetch(store, axes, across[-1], 4).emit(frame, position)


def _down_the_rows(frame: Frame, along_row: Prefetch, nest: Nest) -> Prefetch | None:
    """Further along a short row lies another program's data, so what comes next is some rows down."""
    assert nest.axis is not None
    access, lengths = along_row.access, [frame.sizes.capacity(size) for size in nest.shape]
    row_bytes = lengths[nest.axis] * access.array.dtype.itemsize
    down = [along_row.axes[axis] for axis, length in enumerate(lengths) if axis != nest.axis and length >= _MANY_ROWS]
    axes = [k for k, index in enumerate(access.indices) if down and index.along is not None and index.along == down[-1]]
    if not axes or row_bytes > 4 * STREAM_BYTES:
        return None
    return replace(along_row, axis=axes[0], distance=max(2 * STREAM_BYTES // max(row_bytes, 1), 2))


def plan_prefetches(
    frame: Frame, steps: Sequence[Step], advances: Sequence[tuple[Value, Value]]
) -> dict[Nest, list[Prefetch]]:
    """Each load is fetched by the first nest that reads it, or for the next tile by a later nest that has more to do.

    `advances` are the starts of the loops around the steps, innermost first, each with how far it moves next.
    """
    nests = [step for step in steps if isinstance(step, Nest) and step.axis is not None]
    plan: dict[Nest, list[Prefetch]] = {nest: [] for nest in nests}
    seen: set[Load | Store] = set()
    for place, nest in enumerate(nests):
        assert nest.axis is not None
        alike = [other for other in nests[place:] if (other.shape, other.axis) == (nest.shape, nest.axis)]
        busiest = max(alike, key=lambda other: other.cost)
        for own in ahead(frame, nest.inputs, nest.axis, nest.axis):
            if own.access in seen or len(accessed(own.access).shape) < len(nest.shape):
                continue
            seen.add(own.access)
            starts = [index.value for index in own.access.indices]
            moves = [(starts.index(start), distance) for start, distance in advances if start in starts]
            if busiest is not nest and moves:
                plan[busiest].append(Prefetch(own.access, own.axes, *moves[0], False, next(iter(moves[1:]), None)))
            else:
                plan[nest].append(_down_the_rows(frame, own, nest) or own)
    return plan
