"""Gives each block its own copy of a small array that a grid only accumulates into, as a histogram does.

Plain updates of the copy take the place of atomic ones, and the block combines it with the array when it ends.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.analysis import use_counts, used_by
from tilecast.ir.lane import AtomicUpdate
from tilecast.ir.ops import Op, substituted, walk
from tilecast.ir.program import root
from tilecast.ir.tile import Array, Atomic, AtomicKind, Grid
from tilecast.ir.values import Type, Value, active, constant
from tilecast.lowering.cpu.partition import Partition
from tilecast.lowering.cpu.scratch import Scratch
from tilecast.lowering.cpu.work import product, wide
from tilecast.lowering.expand.atomics import ON_NUMBERS

_MOST_BYTES = 4 << 20
_LEAST_UPDATES = 4
"""For each element of a block's copy. With fewer, clearing it and handing it in cost more than it spares."""


@dataclass(frozen=True)
class Tally:
    """Atomics of one kind on one array. The host says whether a call `is_worth` copies of up to `capacity` elements."""

    ops: tuple[Atomic, ...]
    capacity: int
    is_worth: Value


def plan_tallies(grid: Grid, partition: Partition) -> list[Tally]:
    """Emits the host's decisions, and leaves the partition no more blocks than repay their copies."""
    builder, groups, tallies = active(), _accumulations(grid), []
    for ops in groups:
        array = ops[0].array
        size = product(each.cast(dtypes.int64) for each in array.shape)
        capacity = min(_MOST_BYTES // len(groups) // array.dtype.itemsize, size.facts.high)
        updates = sum(map(partition.work.count, ops), wide(0))
        copies = updates // builder.maximum(size, 1) // _LEAST_UPDATES
        is_worth = (size <= capacity) & (copies >= partition.workers)
        if capacity > 0 and is_worth.constant is not False:
            partition.limit_blocks(copies, is_worth)
            tallies.append(Tally(tuple(ops), int(capacity), is_worth))
    return tallies


def _accumulations(grid: Grid) -> list[list[Atomic]]:
    """Nothing in the grid can tell when these take effect: it sees neither their old values nor their array."""
    uses = use_counts(grid.body)
    touching: defaultdict[Value, list[Op]] = defaultdict(list)
    for op in walk(grid.body):
        for pointer in dict.fromkeys(root(each) for each in used_by(op) if each.type.space):
            touching[pointer].append(op)
    groups = []
    for ops in touching.values():
        atomics = [op for op in ops if isinstance(op, Atomic) and op.kind != "cas" and not uses[op.result]]
        is_uniform = len(atomics) == len(ops) and len({(op.kind, op.array) for op in atomics}) == 1
        if is_uniform and _can_regroup(atomics[0].array.dtype):
            groups.append(atomics)
    return groups


def _can_regroup(dtype: DType) -> bool:
    """A narrow float's sum would round elsewhere by far more than reordering allows."""
    return dtype in (dtypes.float32, dtypes.float64) or (dtypes.is_integer(dtype) and dtypes.bits(dtype) >= 8)


def _identity(kind: AtomicKind, dtype: DType) -> Value:
    if dtypes.is_float(dtype):
        return constant({"add": -0.0, "max": -math.inf, "min": math.inf}[kind], dtype)
    least, greatest = dtypes.integer_range(dtype)
    return constant(
        {"add": 0, "or": 0, "and": greatest if least == 0 else -1, "max": least, "min": greatest}[kind], dtype
    )


class Copy:
    """A block's copy, in row-major order. It is made as the block starts, and holds nothing unless it `is_used`."""

    def __init__(self, tally: Tally, is_used: Value, scratch: Scratch, inside: Callable[[Value], Value]) -> None:
        """`inside` gives what stands for a host value in the block."""
        builder, first = active(), tally.ops[0]
        self.kind, self.is_used = first.kind, is_used
        self.original = substituted(first.array, inside)
        self.identity = _identity(first.kind, first.array.dtype)
        name = f"{root(first.array.pointer).name or 'array'}_tally"
        pointer = scratch.allocate(name, first.array.dtype, [tally.capacity], 0).pointer
        strides: list[Value] = []
        size = constant(1, self.original.shape[0].dtype if self.original.shape else dtypes.int32)
        for length in reversed(self.original.shape):
            strides.insert(0, size)
            size = builder.apply("multiply", size, length)
        self.array = replace(self.original, pointer=pointer, strides=tuple(strides))

        def clear(start: Value) -> None:
            builder.write(pointer, start, builder.splat(self.identity, (scratch.lanes,)))

        builder.branch(is_used, lambda: builder.loop(0, size, scratch.lanes, clear, name="e"))

    def update(self, offset: Value, value: Value) -> None:
        builder, pointer = active(), self.array.pointer
        builder.write(pointer, offset, builder.apply(ON_NUMBERS[self.kind], builder.read(pointer, offset), value))

    def hand_in(self) -> None:
        builder, raw = active(), dtypes.raw(self.array.dtype)

        def element(at: Sequence[Value]) -> None:
            def offset(array: Array) -> Value:
                return reduce(Value.__add__, map(Value.__mul__, at, array.strides)) if at else constant(0, dtypes.int32)

            def update() -> None:
                old = Value(Type(total.dtype))
                builder.emit(AtomicUpdate(old, self.kind, self.original.pointer, offset(self.original), (total,)))

            total = builder.read(self.array.pointer, offset(self.array)).named("total")
            builder.branch(total.bitcast(raw).not_equal(self.identity.bitcast(raw)), update)

        builder.branch(self.is_used, lambda: _for_each(self.array.shape, element))


def _for_each(shape: Sequence[Value], body: Callable[[Sequence[Value]], None], at: Sequence[Value] = ()) -> None:
    if len(at) == len(shape):
        body(at)
    else:
        active().loop(0, shape[len(at)], 1, lambda k: _for_each(shape, body, (*at, k)), name="e")
