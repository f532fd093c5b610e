"""Reductions: within each thread, then across lanes by shuffles, then by a tree in shared memory."""

from collections.abc import Callable, Sequence
from itertools import groupby

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.ops import Block, Elementwise
from tilecast.ir.rewrite import inline
from tilecast.ir.tile import Reduce
from tilecast.ir.values import Value, active, as_value
from tilecast.layout import Digit
from tilecast.layout.distributed import digits
from tilecast.lowering.gpu.lanes.registers import Registers, from_bits, renumbered, to_bits, weighted
from tilecast.lowering.gpu.lanes.shared import declare_shared, registers_at_once
from tilecast.lowering.gpu.lanes.thread import Thread, layout_of
from tilecast.lowering.gpu.ops import Fold
from tilecast.lowering.gpu.selections import combine_in_order, edge_of

RADIX_BITS = 3
WORTH_A_BRANCH = 8


def _combine(combine: Block, totals: Sequence[Registers], slot: Value, others: Sequence[Value]) -> None:
    for total, value in zip(totals, inline(combine, [*(each.read(slot) for each in totals), *others])):
        total.write(slot, value)


def _edge(thread: Thread, tile: Value) -> tuple[Value, Value] | None:
    """For a tile that is masked past an edge: the tile without the mask, and whether all lies before that edge."""
    if tile in thread.stored or not (isinstance(tile.op, Elementwise) and tile.op.name == "where"):
        return None
    mask, inside, _ = tile.op.operands
    edge = edge_of(mask)
    return (inside, thread[edge[0]] >= edge[1]) if edge and edge[0].constant is None else None


def _within_thread(
    thread: Thread,
    operands: Sequence[Value],
    axis: int,
    combine: Block,
    totals: Sequence[Registers],
    *,
    in_order: bool = False,
    guarded: bool = False,
) -> None:
    """Folds a thread's own elements into the totals, or `in_order` along the axis and in place of them.

    A mask costs as much as a sum does, so only a tile on the edge has one. A `guarded` mask has its branch already.
    """
    layout = layout_of(operands[0])
    slots = [digit for digit in layout.registers if digit.axis not in (axis, None)]
    if in_order:
        along = sorted((digit for digit in layout.registers if digit.axis == axis), key=lambda digit: digit.stride)
        layout = layout.reordered([*slots, *along])

    def run(tiles: Sequence[Value]) -> None:
        def one(e: Value) -> None:
            elements = [thread.element(each, layout, e) for each in tiles]
            _combine(combine, totals, renumbered(e, layout.registers, slots), elements)

        def start(e: Value) -> None:
            for total, tile in zip(totals, tiles):
                total.write(e, thread.element(tile, layout, e))

        first = totals[0].layout.count if in_order else 0
        thread.each(first, start)
        thread.builder.loop(first, layout.count, 1, one, unroll=True)

    edges = [edge for each in operands if (edge := _edge(thread, each))]
    if len(edges) == len(operands) and layout.count >= WORTH_A_BRANCH and not guarded:
        tiles, whole = zip(*edges)
        thread.builder.branch(thread.builder.all(whole), lambda: run(tiles), lambda: run(operands))
    else:
        run(operands)


def fold(thread: Thread, op: Fold) -> None:
    """The totals are a loop's, which has no other use for them, so they change in place."""
    totals = thread.stored[op.result] = thread.stored[op.totals]
    _within_thread(thread, [op.operand], op.axis, op.combine, [totals])


def reduce(thread: Thread, op: Reduce) -> None:
    builder, layout, rank = thread.builder, layout_of(op.operands[0]), len(op.operands[0].shape)
    reduced = layout.reduced(op.axis, rank)
    totals = [thread.declare(each.name or "folded", each.dtype, reduced, packed=False) for each in op.results]

    def combine(slot: Value, others: Sequence[Value]) -> None:
        _combine(op.combine, totals, slot, others)

    def clear() -> None:
        for total, identity in zip(totals, op.identities):
            thread.fill(total, identity)

    def across_lanes(bit: Value, slot: Value) -> None:
        mine = [each.read(slot) for each in totals]
        combine(slot, [builder.intrinsic("shuffle_xor", each.type, each, 1 << bit, kind="writes") for each in mine])

    if simpler := combine_in_order(op):
        _within_thread(thread, op.operands, op.axis, simpler, totals, in_order=True, guarded=thread.multiplies)
    else:
        clear()
        _within_thread(thread, op.operands, op.axis, op.combine, totals, guarded=thread.multiplies)
    on_axis = [digit.axis == op.axis for digit in layout.threads]
    for taken, group in groupby(range(min(thread.lane_bits, len(on_axis))), on_axis.__getitem__):
        if taken:
            low, *rest = group

            def shuffles(slot: Value, low: int = low, count: int = len(rest) + 1) -> None:
                builder.loop(low, low + count, 1, lambda bit: across_lanes(bit, slot), name="bit", unroll=True)

            thread.each(reduced.count, shuffles)
    if any(on_axis[thread.lane_bits :]):
        _Tree(thread, op, totals).run()
    for result, total in zip(op.results, totals):
        if result.shape:
            thread.stored[result] = total
        else:
            thread.bind(result, total.read(as_value(0)))


def _put(partials: Value, place: Value, value: Value) -> None:
    if value.dtype != partials.dtype:
        value = value.cast(partials.dtype) if value.dtype == dtypes.bool_ else to_bits(value)
    active().write(partials, place, value)


def _get(partials: Value, place: Value, dtype: DType) -> Value:
    held = active().read(partials, place)
    if dtype == held.dtype:
        return held
    return held.not_equal(0) if dtype == dtypes.bool_ else from_bits(held, dtype)


class _Tree:
    """Combines the totals of threads that cannot shuffle with each other, and gives each thread the same result.

    A level holds partial results in shared memory, numbered by `bits` of the thread's number and then by register,
    so that neighbouring threads use neighbouring banks. While each thread would have much to gather, a few threads
    first fold a level into a smaller one.
    """

    def __init__(self, thread: Thread, op: Reduce, totals: Sequence[Registers]) -> None:
        self.thread, self.op, self.totals = thread, op, totals
        self.layout = layout_of(op.operands[0])
        row = self.layout.threads
        self.across = [bit for bit, digit in enumerate(row) if digit.axis == op.axis and bit >= thread.lane_bits]
        self.bits = [bit for bit, digit in enumerate(row) if digit.axis not in (None, op.axis) or bit in self.across]
        count, size = totals[0].layout.count, sum(self.held(each.dtype).itemsize for each in totals) << len(self.bits)
        self.slots = registers_at_once(thread, count, size)

    def held(self, dtype: DType) -> DType:
        """Where memory has only words, threads that shared one would need atomics."""
        return dtypes.uint32 if self.thread.target.bindings and dtype.itemsize < 4 else dtype

    def read(self, level: Sequence[Value], place: Value) -> list[Value]:
        return [_get(partials, place, total.dtype) for partials, total in zip(level, self.totals)]

    def run(self) -> None:
        self.thread.each(self.totals[0].layout.count, self.combine_slots, self.slots, name="first")

    def combine_slots(self, first: Value) -> None:
        thread, bits, across = self.thread, self.bits, self.across
        level = self.share(first)
        # Where whole warps have shuffled, few partial results are left, and a further barrier is seldom worth it.
        most = 32 if thread.target.subgroup == thread.target.warp else 8
        while len(across) >= RADIX_BITS + (most > 8) and self.slots << len(across) > most:
            folded, across = across[-RADIX_BITS:], across[:-RADIX_BITS]
            level = self.fold(level, bits, folded)
            bits = [bit for bit in bits if bit not in folded]

        def gather(slot: Value) -> None:
            start = slot * (1 << len(bits)) + self.own_place(bits, across)
            for total, value in zip(self.totals, self.combined(level, start, bits, across)):
                total.write(first + slot, value)

        thread.each(self.slots, gather)

    def own_place(self, bits: Sequence[int], without: Sequence[int] = ()) -> Value:
        row = self.layout.threads
        weights = [1 << bits.index(bit) if bit in bits and bit not in without else 0 for bit in range(len(row))]
        return self.thread.weighted(row, weights, "partial")

    def write_level(self, count: int, write: Callable[[Sequence[Value]], object]) -> list[Value]:
        level = [declare_shared(self.thread, "partials", self.held(each.dtype), count) for each in self.totals]
        for partials in level:
            self.thread.touch(partials, "write")
        write(level)
        for partials in level:
            self.thread.touch(partials, "read")
        return level

    def share(self, first: Value) -> list[Value]:
        thread, builder = self.thread, self.thread.builder
        speaks = thread.first_of(self.layout, lambda bit, _: bit not in self.bits)

        def write(level: Sequence[Value]) -> None:
            def one(slot: Value) -> None:
                place = slot * (1 << len(self.bits)) + self.own_place(self.bits)
                for partials, total in zip(level, self.totals):
                    _put(partials, place, total.read(first + slot))

            builder.branch(speaks, lambda: thread.each(self.slots, one))

        return self.write_level(self.slots << len(self.bits), write)

    def fold(self, source: Sequence[Value], bits: Sequence[int], folded: Sequence[int]) -> list[Value]:
        thread, builder = self.thread, self.thread.builder
        kept = [1 << place for place, bit in enumerate(bits) if bit not in folded]
        jobs = self.slots << len(kept)

        def write(level: Sequence[Value]) -> None:
            def one(job: Value) -> None:
                row = [*digits(0, 1 << len(kept)), Digit(1, 1, self.slots)]
                start = weighted(job, row, [*kept, 1 << len(bits)])
                for partials, value in zip(level, self.combined(source, start, bits, folded)):
                    _put(partials, job, value)

            def turn(first: Value) -> None:
                job = (first + thread.number).named("job")
                builder.branch(job < jobs, lambda: one(job))

            thread.each(jobs, turn, thread.threads)
            for partials in source:
                thread.touch(partials, "keep")

        return self.write_level(jobs, write)

    def combined(
        self, level: Sequence[Value], start: Value, bits: Sequence[int], along: Sequence[int]
    ) -> Sequence[Value]:
        """The combination of the partial results that differ from the one at `start` only in the bits `along`."""
        builder, weights = self.thread.builder, [1 << bits.index(bit) for bit in along]

        def step(other: Value, *sums: Value) -> Sequence[Value]:
            place = start + weighted(other, digits(0, 1 << len(along)), weights)
            return inline(self.op.combine, [*sums, *self.read(level, place)])

        firsts = [each.named("gathered") for each in self.read(level, start)]
        return builder.loop(1, 1 << len(along), 1, step, firsts, name="other", unroll=True)
