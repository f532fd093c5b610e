"""Sorts, as a bitonic network on records of a key and its position. Ties go by position, so a sort is stable.

A record may start anywhere, so the network takes a thread's registers for the lowest digits of the axis, whatever
they are in the tile. Most steps then stay within a thread, and most others within a subgroup.
"""

from collections.abc import Sequence
from functools import partial

from tilecast import dtypes
from tilecast.ir.tile import Index, Sort
from tilecast.ir.values import Value, as_value, constant
from tilecast.layout.distributed import Digit, Layout, digits, extent
from tilecast.lowering.gpu.lanes.registers import weighted
from tilecast.lowering.gpu.lanes.shared import declare_shared, exchange, registers_at_once, through_windows
from tilecast.lowering.gpu.lanes.thread import Thread, layout_of

Record = Sequence[Value]


def sort(thread: Thread, op: Sort) -> None:
    network = _Network(thread, op)
    network.fill()
    network.run()
    ranked = thread.declare("order", dtypes.int32, network.layout, packed=False)
    thread.each(ranked.layout.count, lambda e: ranked.write(e, network.position(e)))
    placed = thread.declare("order", dtypes.int32, layout_of(op.keys), packed=False)
    if network.shape == op.keys.shape:
        exchange(thread, ranked, placed, network.shape)
    else:
        spans = [Index(as_value(0), axis) for axis in range(len(network.shape))]
        through_windows(thread, ranked, network.shape, placed, spans)
    result = thread.stored[op.result] = thread.declare(op.result.name, op.result.dtype, placed.layout, packed=False)
    thread.each(placed.layout.count, lambda e: result.write(e, placed.read(e).cast(result.dtype)))


def _precedes(a: Record, b: Record) -> Value:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | (a[0].equal(b[0]) & (a[1] < b[1]))


class _Network:
    """A thread has `length` records of each sequence, padded to a power of two. `bits` of its number count the rest."""

    def __init__(self, thread: Thread, op: Sort) -> None:
        self.thread, self.builder, self.op = thread, thread.builder, op
        source, axis = layout_of(op.keys), op.axis
        self.own = [each for each in source.registers if each.axis == axis]
        self.others = [each for each in source.registers if each.axis != axis]
        self.bits = [bit for bit, each in enumerate(source.threads) if each.axis == axis]
        self.length = 1 << (extent(self.own) - 1).bit_length()
        threads = [
            Digit(axis, self.length << self.bits.index(bit)) if bit in self.bits else each
            for bit, each in enumerate(source.threads)
        ]
        self.layout = Layout((*digits(axis, self.length), *self.others), tuple(threads))
        self.shape = (*op.keys.sizes[:axis], self.length << len(self.bits), *op.keys.sizes[axis + 1 :])
        self.position_bits = self.shape[axis].bit_length() - 1
        bits = (op.keys.facts.high - op.keys.facts.low).bit_length() + self.position_bits
        kinds = [dtypes.uint32] if bits <= 32 else [dtypes.uint64] if bits <= 64 else [op.keys.dtype, dtypes.int32]
        self.columns = [thread.declare("records", dtype, self.layout, packed=False) for dtype in kinds]

    def read(self, e: Value) -> Record:
        return [each.read(e) for each in self.columns]

    def write(self, e: Value, record: Record) -> None:
        for column, value in zip(self.columns, record):
            column.write(e, value)

    def record(self, key: Value, position: Value) -> Record:
        """Where it fits, the position rides in the key's low bits."""
        if len(self.columns) == 2:
            return key, position
        word = self.columns[0].dtype
        return [(key.cast(word) - self.op.keys.facts.low) << self.position_bits | position.cast(word)]

    def position(self, e: Value) -> Value:
        return self.columns[-1].read(e).cast(dtypes.int32) & (1 << self.position_bits) - 1

    def fill(self) -> None:
        thread, keys, count = self.thread, self.op.keys, extent(self.own)
        source = layout_of(keys).reordered(self.own)

        def one(e: Value) -> None:
            record = self.record(thread.element(keys, source, e), thread.coordinate(source, self.op.axis, e))
            self.write(e // count * self.length + e % count, record)

        if count < self.length:
            last = self.record(constant(keys.facts.high, keys.dtype), as_value((1 << self.position_bits) - 1))
            thread.each(self.layout.count, lambda e: self.write(e, last))
        thread.each(source.count, one)

    def run(self) -> None:
        """Each level merges runs in pairs, to rise or to fall by the next digit up, so that they pair off again."""
        thread, builder, inner = self.thread, self.builder, self.length.bit_length() - 1
        with thread.at_top():
            weights = [each.stride // self.length * (each.axis == self.op.axis) for each in self.layout.threads]
            rank = weighted(thread.number, self.layout.threads, weights).named("rank")
        for level in range(1, inner):
            self.merge_in_thread(level, None)
        lanes = sum(bit < thread.lane_bits for bit in self.bits)

        def merge(level: Value) -> None:
            falling = (rank >> level & 1).not_equal(0).named("falling")

            def across(step: Value, *, shuffled: bool) -> None:
                lesser = ((rank >> step & 1).not_equal(0)).equal(falling).named("keeps_lesser")
                apart = weighted(1 << step, digits(0, 1 << len(self.bits)), [1 << bit for bit in self.bits])
                (self.by_shuffles if shuffled else self.through_shared)(apart.named("apart"), lesser)

            near = builder.minimum(level, lanes)
            builder.loop(0, level - near, 1, lambda k: across(level - 1 - k, shuffled=False), name="k", unroll=False)
            builder.loop(0, near, 1, lambda k: across(near - 1 - k, shuffled=True), name="k", unroll=False)
            self.merge_in_thread(inner, falling)

        builder.loop(0, len(self.bits) + 1, 1, merge, name="level", unroll=False)

    def merge_in_thread(self, level: int, falling: Value | None) -> None:
        def order(pair: Value, apart: int) -> None:
            low = pair // apart * (2 * apart) + pair % apart
            a, b = self.read(low), self.read(low + apart)
            swap = _precedes(b, a) ^ (falling or (low >> level & 1).not_equal(0))
            self.write(low, [self.builder.where(swap, y, x) for x, y in zip(a, b)])
            self.write(low + apart, [self.builder.where(swap, x, y) for x, y in zip(a, b)])

        for step in reversed(range(level)):
            self.thread.each(self.layout.count // 2, partial(order, apart=1 << step), name="pair")

    def keep(self, e: Value, other: Record, lesser: Value) -> None:
        own = self.read(e)
        take = _precedes(other, own).equal(lesser)
        self.write(e, [self.builder.where(take, theirs, ours) for theirs, ours in zip(other, own)])

    def by_shuffles(self, apart: Value, lesser: Value) -> None:
        def one(e: Value) -> None:
            other = [self.builder.intrinsic("shuffle_xor", x.type, x, apart, kind="writes") for x in self.read(e)]
            self.keep(e, other, lesser)

        self.thread.each(self.layout.count, one)

    def through_shared(self, apart: Value, lesser: Value) -> None:
        thread, builder, threads = self.thread, self.builder, self.thread.threads
        slots = registers_at_once(thread, self.layout.count, threads * sum(x.dtype.itemsize for x in self.columns))

        def run(first: Value) -> None:
            shown = [declare_shared(thread, "shown", each.dtype, slots * threads) for each in self.columns]

            def show(e: Value) -> None:
                for memory, value in zip(shown, self.read(first + e)):
                    builder.write(memory, e * threads + thread.number, value)

            def take(e: Value) -> None:
                other = [builder.read(memory, e * threads + (thread.number ^ apart)) for memory in shown]
                self.keep(first + e, other, lesser)

            for kind, move in (("write", show), ("read", take)):
                for memory in shown:
                    thread.touch(memory, kind)
                thread.each(slots, move)

        thread.each(self.layout.count, run, slots, name="first")
