"""What each lane does for a wave's product: it reads fragments, and runs the instruction over them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product, starmap
from math import gcd
from typing import TypeGuard, TypeVar

from tilecast import dtypes
from tilecast.ir.ops import Block, walk
from tilecast.ir.values import Value, as_value, constant
from tilecast.layout import Layout
from tilecast.lowering.gpu.lanes.products import Operand, read_fragment
from tilecast.lowering.gpu.lanes.registers import Registers, from_bits, to_bits
from tilecast.lowering.gpu.lanes.shared import SharedTile
from tilecast.lowering.gpu.lanes.thread import Thread
from tilecast.lowering.gpu.ops import Multiply
from tilecast.lowering.gpu.waves.plans import WavePlan
from tilecast.matrix.amd.steps import Steps

LONGEST_UNROLLED = 16
BATCH_REGISTERS = 16

Number = TypeVar("Number", int, Value)


def readers(body: Block, tile: Value) -> Iterator[Layout]:
    """The layouts in which waves read a staged tile."""
    for op in walk(body):
        if isinstance(op, Multiply) and isinstance(op.plan, WavePlan):
            for operand, layout, flipped in zip((op.a, op.b), (op.plan.a, op.plan.b), op.flipped):
                if operand is tile and layout is not None:
                    yield layout.renamed((1, 0)) if flipped else layout


def is_by_waves(plan: object) -> TypeGuard[WavePlan]:
    return isinstance(plan, WavePlan)


def starts_fresh(plan: object) -> bool:
    """Whether the plan's first step can do without zeroed accumulators."""
    return isinstance(plan, WavePlan) and plan.unit.instruction.acc.itemsize >= 4


def multiply_by_waves(thread: Thread, plan: WavePlan, d: Registers, sources: Sequence[Operand], *, fresh: bool) -> None:
    """`sources` are A, B and any scales. A `fresh` accumulator holds nothing yet."""
    product = _Product(thread, plan, sources)
    if plan.unit.instruction.acc == d.dtype:
        product.run(d.memory, fresh)
        return
    builder, dtype, bits = thread.builder, plan.unit.instruction.acc, plan.unit.instruction.slot_bits("d")
    packing = 32 // bits
    narrow = builder.declare("narrow_sums", dtypes.uint32, plan.d.count // packing)

    def pack(e: Value) -> None:
        halves = [to_bits(d.read(e * packing + part).cast(dtype)) << part * bits for part in range(packing)]
        builder.write(narrow, e, halves[0] | halves[-1])

    def unpack(e: Value) -> None:
        word = builder.read(narrow, e // packing) >> (e % packing * bits).cast(dtypes.uint32)
        d.write(e, from_bits(word, dtype).cast(d.dtype))

    thread.each(plan.d.count // packing, pack)
    product.run(narrow, False)
    thread.each(plan.d.count, unpack)


class _Product:
    """A step reads all of its A, and then its B in batches of `batch` instructions across, which spares registers."""

    def __init__(self, thread: Thread, plan: WavePlan, sources: Sequence[Operand]) -> None:
        assert plan.b is not None
        self.thread, self.plan, self.unit = thread, plan, plan.unit
        names = ("a", "b", "a_scale", "b_scale")
        self.sources = dict(zip(names, zip(sources, (plan.a, plan.b, *plan.scales))))
        self.steps = plan.shape[2] // plan.unit.shape[2] // plan.joined
        self.down, self.across = (self.sources[name][1].count // self.steps // self.count(name) for name in "ab")
        words = plan.joined * self.unit.instruction.registers(self.unit.operand("b"))
        self.batch = gcd(self.across, 1 << max(BATCH_REGISTERS // words, 1).bit_length() - 1)

    def count(self, name: str) -> int:
        """The elements of a source that a lane holds for one accumulator in one step."""
        return self.unit.layout(name).count * self.plan.joined

    def run(self, sums: Value, fresh: bool) -> None:
        builder = self.thread.builder
        unroll = self.steps <= LONGEST_UNROLLED or isinstance(self.sources["a"][0], Registers)
        if fresh:
            self.step(sums, as_value(0), True)
        builder.loop(int(fresh), self.steps, 1, lambda k: self.step(sums, k, False), name="k", unroll=unroll)

    def step(self, sums: Value, k: Value, fresh: bool) -> None:
        def read(side: str, first: Value, count: int) -> dict[str, Value]:
            return {name: self.fragment(name, first, count) for name in self.sources if name[0] == side}

        def batch(n: Value) -> None:
            arrays = left | read("b", k * self.across + n, self.batch)
            ordered = {name: arrays[self.unit.operand(name)] for name in Steps(self.unit.instruction).sources}
            multiply = self.by_assembly if self.plan.file else self.by_builtins
            multiply({"d": self.operand(sums, "d", n), **ordered}, fresh)

        left = read("a", k * self.down, self.down)
        self.thread.each(self.across, batch, self.batch, name="first")

    def places(self, part: Number, m: Number, n: Number) -> tuple[Number, Number, Number]:
        """The numbers of the instruction's own D, A and B."""
        a, b = m * self.plan.joined + part, n * self.plan.joined + part
        return (m * self.across + n, b, a) if self.unit.exchanged else (m * self.across + n, a, b)

    def operand(self, array: Value, name: str, number: Value) -> Value:
        size = 4 * self.unit.instruction.registers(name) // array.dtype.itemsize
        return self.thread.builder.advance(array, number * size)

    def by_assembly(self, arrays: Mapping[str, Value], fresh: bool) -> None:
        places = starmap(self.places, product(range(self.plan.joined), range(self.down), range(self.batch)))
        steps = Steps(self.unit.instruction, tuple(places), fresh, self.plan.file)
        self.thread.builder.effect("wave_matrix", *arrays.values(), parameters=(steps,))

    def by_builtins(self, arrays: Mapping[str, Value], fresh: bool) -> None:
        builder, each = self.thread.builder, self.thread.each

        def one(part: Value, m: Value, n: Value, fresh: bool) -> None:
            numbers = dict(zip("dab", self.places(part, m, n)))
            pointers = [self.operand(array, name, numbers[name[0]]) for name, array in arrays.items()]
            builder.effect("wave_matrix", *pointers, parameters=(Steps(self.unit.instruction, fresh=fresh),))

        def block(part: Value, fresh: bool) -> None:
            each(self.down, lambda m: each(self.batch, lambda n: one(part, m, n, fresh), name="n"), name="m")

        if fresh:
            block(as_value(0), True)
        builder.loop(int(fresh), self.plan.joined, 1, lambda part: block(part, False), name="part", unroll=True)

    def fragment(self, name: str, first: Value, accumulators: int) -> Value:
        """An array with what a row or a column of accumulators takes of a source."""
        source, layout = self.sources[name]
        first, count = first * self.count(name), accumulators * self.count(name)
        if isinstance(source, Registers):
            return source.pointer(first)
        if name.endswith("_scale"):
            return self.scales(name, source, layout, first, count)
        words = read_fragment(self.thread, f"{name}_fragment", source, layout, first, count).memory
        return self.nibbles(name, words, count) if self.unit.dtype(name) in dtypes.FOUR_BIT else words

    def scales(self, name: str, tile: SharedTile, layout: Layout, first: Value, count: int) -> Value:
        thread, builder, each = self.thread, self.thread.builder, self.unit.layout(name).count
        words = builder.declare(f"{name}s", dtypes.uint32, count // each)

        def gather(e: Value) -> None:
            word = constant(0, dtypes.uint32)
            for byte in range(each):
                word |= to_bits(tile.read(tile.offset(thread, layout, first + e * each + byte))) << 8 * byte
            builder.write(words, e, word)

        thread.each(count // each, gather)
        return words

    def nibbles(self, name: str, spread: Value, count: int) -> Value:
        """4-bit values are staged a byte each, and the instruction takes two to a byte."""
        builder = self.thread.builder
        words = builder.declare(f"{name}_nibbles", dtypes.uint32, count // 8)

        def halved(word: Value) -> Value:
            pairs = ((word | word >> 4) & 0x00FF00FF).named("pairs")
            return (pairs | pairs >> 8) & 0xFFFF

        def pack(e: Value) -> None:
            low, high = (halved(builder.read(spread, e * 2 + half)) for half in (0, 1))
            builder.write(words, e, low | high << 16)

        self.thread.each(count // 8, pack)
        return words
