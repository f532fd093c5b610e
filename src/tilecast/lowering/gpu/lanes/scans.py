"""Scans, by stages that each take some digits of the axis: in a thread, by shuffles, or through shared memory.

Going up from the lowest digits, a stage folds blocks into larger ones, and notes for each block the fold of those
before it within the larger. Coming down, those join into all that precedes each element. Nothing precedes the first,
which a condition says: an identity would turn -0 into 0, and infinity times its zeros into NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from tilecast.ir.tile import Scan
from tilecast.ir.values import Value, as_value
from tilecast.layout.distributed import Digit, Layout, digits, extent
from tilecast.lowering.gpu.lanes.reductions import RADIX_BITS
from tilecast.lowering.gpu.lanes.registers import Registers, renumbered, weighted
from tilecast.lowering.gpu.lanes.shared import declare_shared, registers_at_once
from tilecast.lowering.gpu.lanes.thread import Thread, layout_of

Values = Sequence[Value]


@dataclass(frozen=True)
class _Blocks:
    """A value of each operand for each block. Digits that lie within a block are gone from the layout."""

    parts: Sequence[Registers]

    @property
    def layout(self) -> Layout:
        return self.parts[0].layout

    def read(self, e: Value) -> Values:
        return [each.read(e) for each in self.parts]

    def write(self, e: Value, values: Values) -> None:
        for each, value in zip(self.parts, values):
            each.write(e, value)


def scan(thread: Thread, op: Scan) -> None:
    scanner, layout = _Scanner(thread, op), layout_of(op.operands[0])
    values = scanner.declare("prefix", layout)
    thread.each(layout.count, lambda e: values.write(e, [thread.element(each, layout, e) for each in op.operands]))
    stages = _stages(thread, layout, op.axis)
    run, blocks = (stages.pop(0) if stages and stages[0][0] in layout.registers else ()), values
    if run:
        blocks = scanner.declare("total", _without(layout, run))
        scanner.in_thread(values, run, None, blocks)
    if before := scanner.preceding(blocks, stages):

        def finish(e: Value) -> None:
            own, first = values.read(e), thread.coordinate(layout, op.axis, e) < extent(run)
            earlier = before.read(renumbered(e, layout.registers, before.layout.registers))
            values.write(e, scanner.choose(first, own, scanner.combine(earlier, own)))

        thread.each(layout.count, finish)
    thread.stored.update(zip(op.results, values.parts))


def _without(layout: Layout, stage: Sequence[Digit]) -> Layout:
    threads = tuple(Digit(None) if each in stage else each for each in layout.threads)
    return Layout(tuple(each for each in layout.registers if each not in stage), threads)


def _stages(thread: Thread, layout: Layout, axis: int) -> list[tuple[Digit, ...]]:
    def holder(digit: Digit) -> int:
        return -1 if digit in layout.registers else layout.threads.index(digit) >= thread.lane_bits

    own = sorted((each for each in (*layout.registers, *layout.threads) if each.axis == axis), key=lambda x: x.stride)
    stages: list[tuple[Digit, ...]] = []
    for kind, group in groupby(own, holder):
        run = tuple(group)
        most = RADIX_BITS if kind == 1 else len(run)
        stages += [run[first : first + most] for first in range(0, len(run), most)]
    return stages


class _Scanner:
    def __init__(self, thread: Thread, op: Scan) -> None:
        self.thread, self.op, self.builder = thread, op, thread.builder

    def declare(self, name: str, layout: Layout) -> _Blocks:
        return _Blocks([self.thread.declare(name, each.dtype, layout, packed=False) for each in self.op.results])

    def combine(self, left: Values, right: Values) -> Values:
        return self.thread.inline(self.op.combine, [*left, *right])

    def choose(self, condition: Value, a: Values, b: Values) -> Values:
        return [self.builder.where(condition, x, y) for x, y in zip(a, b)]

    def preceding(self, blocks: _Blocks, stages: Sequence[tuple[Digit, ...]]) -> _Blocks | None:
        """For each block but the first, the fold of all those before it."""
        if not stages:
            return None
        thread, layout, stage = self.thread, blocks.layout, stages[0]
        larger = _without(layout, stage)
        before, totals = self.declare("before", layout), self.declare("total", larger)
        if stage[0] in layout.registers:
            self.in_thread(blocks, stage, before, totals)
        elif layout.threads.index(stage[0]) < thread.lane_bits:
            self.by_shuffles(blocks, stage, before, totals)
        else:
            self.through_shared(blocks, stage, before, totals)
        if earlier := self.preceding(totals, stages[1:]):
            length = stage[0].stride * extent(stage)

            def join(e: Value) -> None:
                position = thread.coordinate(layout, self.op.axis, e)
                outer, inner = earlier.read(renumbered(e, layout.registers, larger.registers)), before.read(e)
                joined = self.choose((position % length).equal(0), outer, self.combine(outer, inner))
                before.write(e, self.choose(position < length, inner, joined))

            thread.each(layout.count, join)
        return before

    def in_thread(self, blocks: _Blocks, stage: tuple[Digit, ...], before: _Blocks | None, totals: _Blocks) -> None:
        """With no `before`, each block becomes its own prefix, which spares as many registers."""
        count, row = extent(stage), blocks.layout.registers

        def run(slot: Value) -> None:
            def place(k: Value | int) -> Value:
                return renumbered(slot * count + k, (*stage, *totals.layout.registers), row)

            def step(k: Value, *sums: Value) -> Values:
                prefix = self.combine(sums, blocks.read(place(k)))
                (before or blocks).write(place(k), sums if before else prefix)
                return prefix

            first = blocks.read(place(0))
            if before:
                before.write(place(0), first)
            totals.write(slot, self.builder.loop(1, count, 1, step, first, name="k", unroll=True))

        self.thread.each(totals.layout.count, run, name="slot")

    def by_shuffles(self, blocks: _Blocks, stage: tuple[Digit, ...], before: _Blocks, totals: _Blocks) -> None:
        thread, builder = self.thread, self.builder

        def run(e: Value) -> None:
            sums = earlier = blocks.read(e)
            passed = 0
            for bit in (1 << blocks.layout.threads.index(digit) for digit in stage):
                other = [builder.intrinsic("shuffle_xor", x.type, x, as_value(bit), kind="writes") for x in sums]
                upper = (thread.number & bit).not_equal(0)
                joined = self.choose((thread.number & passed).equal(0), other, self.combine(other, earlier))
                earlier = self.choose(upper, joined, earlier) if passed else other
                sums = self.combine(self.choose(upper, other, sums), self.choose(upper, sums, other))
                passed |= bit
            before.write(e, earlier)
            totals.write(e, sums)

        thread.each(blocks.layout.count, run)

    def through_shared(self, blocks: _Blocks, stage: tuple[Digit, ...], before: _Blocks, totals: _Blocks) -> None:
        thread, builder, layout = self.thread, self.builder, blocks.layout
        held = [each for each in layout.threads if each.axis is not None]

        def number(among: Sequence[Digit], order: Sequence[Digit], name: str) -> Value:
            weights = [1 << order.index(each) if each in among else 0 for each in layout.threads]
            return thread.weighted(layout.threads, weights, name)

        mine, own = number(stage, stage, "block"), number(held, held, "partial")
        start = number([each for each in held if each not in stage], held, "partial")
        steps, size = [1 << held.index(each) for each in stage], 1 << len(held)
        slots = registers_at_once(thread, layout.count, size * sum(each.dtype.itemsize for each in blocks.parts))

        def run(first: Value) -> None:
            shown = [declare_shared(thread, "partials", each.dtype, slots * size) for each in blocks.parts]

            def show(slot: Value) -> None:
                for memory, value in zip(shown, blocks.read(first + slot)):
                    builder.write(memory, slot * size + own, value)

            def gather(slot: Value) -> None:
                def step(k: Value, *sums: Value) -> Values:
                    before.write(first + slot, self.choose(mine.equal(k), sums, before.read(first + slot)))
                    place = slot * size + start + weighted(k, digits(0, extent(stage)), steps)
                    return self.combine(sums, [builder.read(each, place) for each in shown])

                firsts = [builder.read(each, slot * size + start).named("gathered") for each in shown]
                before.write(first + slot, firsts)
                totals.write(first + slot, builder.loop(1, extent(stage), 1, step, firsts, name="k", unroll=True))

            for memory in shown:
                thread.touch(memory, "write")
            builder.branch(thread.first_of(layout), lambda: thread.each(slots, show, name="slot"))
            for memory in shown:
                thread.touch(memory, "read")
            thread.each(slots, gather, name="slot")

        thread.each(layout.count, run, slots, name="first")
