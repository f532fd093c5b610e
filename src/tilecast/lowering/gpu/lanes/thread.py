"""What one thread knows while a block of tiles is rewritten: its number, and where it keeps each tile.

A tile is stored only if several ops use it. Any other is computed inside the loop of the op that does.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.analysis import use_counts, users, written_roots
from tilecast.ir.builder import Yields, splat_of
from tilecast.ir.ops import Block, Call, Elementwise, Inline, Op, blocks_of, operands_of, results_of, walk
from tilecast.ir.program import root
from tilecast.ir.tile import Arrange, Iota
from tilecast.ir.values import Facts, Type, Value, as_value
from tilecast.layout import Digit, Layout
from tilecast.lowering.gpu.lanes.pairs import compute_pair
from tilecast.lowering.gpu.lanes.registers import Registers, along, per_word, renumbered, to_bits, weighted
from tilecast.lowering.gpu.ops import Await, Convert, Multiply
from tilecast.lowering.gpu.passes import Pass
from tilecast.lowering.gpu.programs import thread_number
from tilecast.lowering.gpu.vectors import WORD_BITS, repeats
from tilecast.targets.target import GpuTarget

GROUP = 128
"""Threads that start a product together, where warps do not by themselves."""

DEEPEST_FUSION = 24


def layout_of(value: Value) -> Layout:
    assert isinstance(value.type.layout, Layout), f"{value} is not in registers"
    return value.type.layout


class Thread(Pass):
    def __init__(self, body: Block, target: GpuTarget, threads: int) -> None:
        super().__init__()
        self.target, self.threads = target, threads
        self.uses, self.written = use_counts(body), written_roots(body)
        self.multiplies = any(isinstance(op, Multiply) for op in walk(body))
        self.fused = _fused_tiles(body)
        self.stored: dict[Value, Registers] = {}
        self.lane_bits = target.subgroup.bit_length() - 1
        self.everywhere = Layout((), (Digit(None),) * (threads.bit_length() - 1))

    @contextmanager
    def at_top(self) -> Iterator[None]:
        """Emits ahead of every region that is open."""
        location, self.builder.location = self.builder.location, None
        with self.builder.hoisted(1):
            yield
        self.builder.location = location

    @property
    def number(self) -> Value:
        with self.at_top():
            return thread_number(self.threads) if self.threads > 1 else as_value(0)

    @property
    def lane(self) -> Value:
        with self.at_top():
            return (self.number % self.target.subgroup).named("lane")

    @property
    def group(self) -> Value:
        with self.at_top():
            group, known = self.number // GROUP, Facts(0, self.threads // GROUP - 1)
            if group.constant is not None:
                return group
            return self.builder.intrinsic("uniform", Type(dtypes.int32), group, facts=known).named("group")

    def weighted(self, row: tuple[Digit, ...], weights: list[int], name: str) -> Value:
        with self.at_top():
            return weighted(self.number, row, weights).named(name)

    def coordinate(self, layout: Layout, axis: int, e: Value) -> Value:
        weights = [digit.stride if digit.axis == axis else 0 for digit in layout.threads]
        return self.weighted(layout.threads, weights, "place") + along(e, layout.registers, axis)

    def first_of(
        self, layout: Layout, chosen: Callable[[int, Digit], bool] = lambda _, digit: digit.axis is None
    ) -> Value:
        """Whether this thread has 0 for all the chosen digits: by default, whether it is the first of its replicas."""
        mask = sum(1 << bit for bit, digit in enumerate(layout.threads) if chosen(bit, digit))
        with self.at_top():
            return (
                (self.number if mask == self.threads - 1 else self.number & mask).equal(0)
                if mask
                else as_value(0).equal(0)
            )

    def each(self, count: int, body: Callable[[Value], Yields], step: int = 1, name: str = "e") -> None:
        self.builder.loop(0, count, step, body, name=name, unroll=True)

    def touch(self, memory: Value, kind: str) -> None:
        """Marks an access that other threads may need a barrier against. See `barriers`."""
        if memory.type.space == "shared":
            self.builder.effect("touch", root(memory), parameters=(kind,))
        elif self.threads > 1 and root(memory) in self.written:
            self.builder.effect("touch", parameters=(kind, id(root(memory))))

    # Reading tiles

    def element(self, value: Value, layout: Layout, e: Value) -> Value:
        """The element of a tile at register `e` of `layout`, whose threads are the tile's own. A scalar is itself."""
        if not value.shape:
            return self[value]
        return self.builder.once((value, layout, e), lambda: self._element(value, layout, e))

    def _element(self, value: Value, layout: Layout, e: Value) -> Value:
        if own := self.stored.get(value):
            return own.read(renumbered(e, layout.registers, own.layout.registers))
        match op := value.op:
            case Iota():
                return self.coordinate(layout, 0, e).cast(value.dtype)
            case Arrange(source=source, axes=axes):
                return self.element(source, layout.renamed(axes), e)
            case Convert(source=source):
                return self.element(source, layout, e)
        assert op is not None
        return self.compute(op, layout, e)[0]

    def compute(self, op: Op, layout: Layout, e: Value) -> tuple[Value, ...]:
        """One element of each result of an elementwise op."""
        builder, outer = self.builder, self.builder.location
        if isinstance(op, Elementwise) and op.name == "bitwise_and" and layout.registers:
            # Spelled alike, equal neighbours and all that follows from them are computed once.
            digit = layout.registers[0]
            if digit.axis is not None and digit.size == 2 and repeats(op.result, digit.axis) > digit.stride:
                e = e // 2 * 2
        operands = tuple(self.element(each, layout, e) for each in operands_of(op))
        for old, new in zip(operands_of(op), operands):
            if old.type.layout and old in self.fused and isinstance(old.op, Elementwise):
                new.named(old.name)
        if isinstance(op, Elementwise):
            return (builder.apply(op.name, *operands, dtype=op.result.dtype, exact=op.exact),)
        results = tuple(Value(Type(each.dtype)) for each in results_of(op))
        if isinstance(op, Inline):
            builder.emit(Inline(results[0], op.templates, op.fallback, operands, location=outer))
        else:
            assert isinstance(op, Call)
            builder.emit(Call(results, op.function, operands, location=outer))
        return results

    def word(self, value: Value, layout: Layout, first: Value) -> Value:
        """The elements of a narrow tile from register `first` on, as many as a word holds."""
        builder, count, op = self.builder, per_word(value.dtype), value.op
        leading = count.bit_length() - 1
        if (own := self.stored.get(value)) is None:
            if isinstance(op, Arrange) and op.source.shape:
                return self.word(op.source, layout.renamed(op.axes), first)
            if isinstance(op, Elementwise) and count == 2 and (pair := compute_pair(self, op, layout, first)):
                return pair
        elif own.packing == count and own.layout.registers[:leading] == layout.registers[:leading]:
            return builder.read(own.memory, renumbered(first, layout.registers, own.layout.registers) // count)

        def add(part: Value, word: Value) -> list[Value]:
            shift = (part * (WORD_BITS // count)).cast(dtypes.uint32)
            return [word | (to_bits(self.element(value, layout, first + part)) << shift)]

        held = own.layout.registers if own else layout.registers
        if splat_of(value) or all(digit.axis is None or digit not in held for digit in layout.registers[:leading]):
            return to_bits(self.element(value, layout, first)) * (0xFFFFFFFF // ((1 << WORD_BITS // count) - 1))
        start = as_value(0).cast(dtypes.uint32)
        return builder.loop(0, count, 1, add, [start], name="part", unroll=True)[0].named("word")

    def sources(self, value: Value, *, rearranged: bool = False) -> set[tuple[Value, bool]]:
        """The stored tiles that reading `value` reads, and whether at other places than the one being computed."""
        if not value.shape or value.type.layout is None:
            return set()
        if value in self.stored or value not in self.fused or value.op is None:
            return {(value, rearranged)}
        rearranged |= isinstance(value.op, Arrange)
        return {found for each in operands_of(value.op) for found in self.sources(each, rearranged=rearranged)}

    # Storing tiles

    def declare(self, name: str | None, dtype: DType, layout: Layout, *, packed: bool | None = None) -> Registers:
        """Narrow elements are packed where they are neighbours in the tile, as memory and matrix units want them."""
        count = per_word(dtype)
        if packed is None:
            axis = layout.registers[0].axis if layout.registers else None
            packed = axis is not None and Layout(layout.registers[: count.bit_length() - 1], ()).run(axis) == count
        packing = count if packed else 1
        memory = self.builder.declare(name or "tile", dtypes.uint32 if packing > 1 else dtype, layout.count // packing)
        return Registers(memory, dtype, layout, packing)

    def fill(self, registers: Registers, value: Value, first: Value | int = 0, count: int | None = None) -> None:
        """Writes a tile or a scalar; or with `count`, that many elements from register `first` on, to the start."""
        builder, layout, packing = self.builder, registers.layout, registers.packing

        def write(e: Value) -> None:
            if packing > 1:
                builder.write(registers.memory, e, self.word(value, layout, first + e * packing))
            else:
                builder.write(registers.memory, e, self.element(value, layout, first + e))

        self.each((count or layout.count) // packing, write)

    def store(self, value: Value, layout: Layout, *, packed: bool | None = None) -> Registers:
        """A tile in registers that are in this very order, to be read only."""
        own = self.stored.get(value)
        if own and own.layout == layout and packed in (None, own.packing > 1 or per_word(value.dtype) == 1):
            return own
        registers = self.declare(value.name, value.dtype, layout, packed=packed)
        self.fill(registers, value)
        return registers


def _fused_tiles(body: Block) -> set[Value]:
    """Free tiles, rearrangements, and elementwise results with one use, which is in their own block."""
    used_by = users(body)
    depths: dict[Value, int] = {}
    for block in (body, *(block for op in walk(body) for block in blocks_of(op))):
        direct = set(block.ops)
        for op in block.ops:
            if not isinstance(op, Iota | Arrange | Elementwise | Convert) or not op.result.shape:
                continue
            result, takers = op.result, [each for each in used_by[op.result] if not isinstance(each, Await)]
            depth = 1 + max((depths.get(each, 0) for each in operands_of(op)), default=0)
            if isinstance(op, Convert):
                fused = op.source.type.layout is None
            elif isinstance(op, Arrange) or result.type.layout is None:
                fused = True
            else:
                (taker, *others) = takers or [op]
                near = result in block.yields or (taker in direct and result in operands_of(taker))
                operand = isinstance(taker, Multiply) and taker.acc is not result
                fused = (
                    near and not others and not operand and not isinstance(taker, Arrange) and depth < DEEPEST_FUSION
                )
            if fused:
                depths[result] = depth
    return set(depths)
