"""Atomic sums into a small array. A block adds up its own in shared memory, and then sends each total once."""

from collections.abc import Callable
from math import prod

from tilecast import dtypes
from tilecast.ir.lane import AtomicUpdate
from tilecast.ir.tile import Atomic
from tilecast.ir.values import Type, Value, active, constant
from tilecast.lowering.gpu.lanes.places import Places
from tilecast.lowering.gpu.lanes.shared import declare_shared
from tilecast.lowering.gpu.lanes.thread import Thread

LEAST_TILE, MOST_TOTALS = 1024, 2048
LEAST_SAVING = 2


def _add(memory: Value, offset: Value, value: Value) -> None:
    active().emit(AtomicUpdate(Value(Type(value.dtype)), "add", memory, offset, (value,)))


def _can_tally(thread: Thread, op: Atomic) -> bool:
    """Only positions that are computed for each element are likely to collide."""
    return (
        thread.target.shared_atomics
        and not thread.multiplies
        and op.kind == "add"
        and not thread.uses[op.result]
        and op.result.dtype in (dtypes.int32, dtypes.uint32, dtypes.float32)
        and prod(op.result.sizes) >= LEAST_TILE
        and any(index.value.shape for index in op.indices)
    )


def tally_if_small(thread: Thread, op: Atomic, places: Places, directly: Callable[[], None]) -> None:
    if not _can_tally(thread, op):
        directly()
        return
    builder, dtype, sizes = thread.builder, op.result.dtype, thread[op.array.shape]
    room = min(prod(op.result.sizes) // LEAST_SAVING, MOST_TOTALS)
    count = prod(sizes[1:], start=sizes[0]).named("elements")

    def tally() -> None:
        totals = declare_shared(thread, "tally", dtype, room)

        def each_total(kind: str, body: Callable[[Value], None]) -> None:
            thread.touch(totals, kind)
            builder.loop(thread.number, count.cast(dtypes.int32), thread.threads, body, name="bin", unroll=False)

        def add(e: Value) -> None:
            place = constant(0, count.dtype)
            for index, size in zip(op.indices, sizes):
                place = place * size + places.position(index, e).cast(count.dtype)
            _add(totals, place.cast(dtypes.int32), thread.element(op.operands[0], places.layout, e))

        def send(place: Value) -> None:
            total, rest, offset = builder.read(totals, place), place.cast(count.dtype), constant(0, count.dtype)
            for size, stride in zip(sizes[:0:-1], thread[op.array.strides][::-1]):
                rest, offset = rest // size, offset + rest % size * stride
            offset += rest * thread[op.array.strides[0]]
            builder.branch(total.not_equal(0), lambda: _add(thread[op.array.pointer], offset, total))

        def add_all() -> None:
            thread.each(places.layout.count, lambda e: builder.branch(places.inside(e), lambda: add(e)))

        each_total("write", lambda place: builder.write(totals, place, constant(0, dtype)))
        thread.touch(totals, "add")
        builder.branch(thread.first_of(places.layout), add_all)
        each_total("read", send)
        thread.touch(op.array.pointer, "add")  # the tally's own barriers have cancelled the mark before it

    builder.branch(count <= room, tally, directly)
