"""Rewrites each op of a scheduled program as what one thread does for it."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING

from tilecast import dtypes
from tilecast.ir.analysis import used_by
from tilecast.ir.builder import Builder, splat_of
from tilecast.ir.ops import Advance, Block, Call, Elementwise, For, If, Inline, Op, While, results_of, walk
from tilecast.ir.program import Table, root
from tilecast.ir.tile import Atomic, Load, Pick, Reduce, Scan, Sort, Store
from tilecast.ir.values import Value, as_value
from tilecast.layout import SharedLayout
from tilecast.lazy import lazily
from tilecast.lowering.gpu import ops
from tilecast.lowering.gpu.choices import GridChoice
from tilecast.lowering.gpu.lanes import memory, products, rings, shared
from tilecast.lowering.gpu.lanes.registers import Registers
from tilecast.lowering.gpu.lanes.shared import SharedTile
from tilecast.lowering.gpu.lanes.thread import GROUP, Thread, layout_of
from tilecast.lowering.gpu.passes import in_shared
from tilecast.targets.target import GpuTarget

if TYPE_CHECKING:
    from tilecast.lowering.gpu.lanes import picks, reductions, scans, sorts
    from tilecast.lowering.gpu.waves import banks
    from tilecast.lowering.gpu.waves import products as waves
else:
    picks, reductions, scans, sorts = lazily("tilecast.lowering.gpu.lanes", "picks", "reductions", "scans", "sorts")
    banks, waves = lazily("tilecast.lowering.gpu.waves", "banks", "products")


def producer_threads(body: Block, choice: GridChoice, target: GpuTarget) -> int:
    """Two groups need more registers than an even share gives them, and only a whole group can give up its own."""
    if not any(isinstance(op, ops.Roles) for op in body.ops):
        return 0
    return GROUP if choice.threads == 2 * GROUP else target.subgroup


def distribute_to_lanes(body: Block, target: GpuTarget, choice: GridChoice, unordered: set[Value]) -> Block:
    """Accesses to the `unordered` arrays need no barriers."""
    with Builder():
        distribute = _Distribute(body, target, choice)
        distribute.written -= unordered
        return distribute.block(body)


class _Distribute(Thread):
    def __init__(self, body: Block, target: GpuTarget, choice: GridChoice) -> None:
        super().__init__(body, target, choice.threads)
        self.body, self.choice = body, choice
        self.tiles: dict[Value, SharedTile] = {}
        self.rings: dict[Value, rings.Buffers] = {}
        self.turns: dict[object, tuple[Value, Value]] = {}
        self.destinations: dict[Value, Registers] = {}
        self.frames: list[tuple[Block, Op]] = []

    def lookup(self, old: Value) -> Value:
        """Tables are defined where they are used, not passed."""
        if old not in self.mapping and old.type.space and isinstance(root(old).op, Table):
            assert isinstance(old.op, Table | Advance)
            with self.at_top():
                self.copy(old.op)
        return super().lookup(old)

    def contents(self, block: Block) -> tuple[Value, ...]:
        for op in block.ops:
            self.frames.append((block, op))
            self.visit_all([op])
            self.frames.pop()
        return tuple(self[each] for each in block.yields if not each.shape)

    def visit(self, op: Op) -> None:
        builder, results = self.builder, results_of(op)
        match op:
            case _ if results and results[0] in self.fused:
                pass
            case Elementwise(result) if result.shape:
                self.stored[result] = self.store(result, layout_of(result))
            case Call() | Inline() if results[0].shape:
                self.call(op)
            case Load():
                memory.load(self, op)
            case Store():
                memory.store(self, op)
            case Atomic():
                memory.atomic(self, op)
            case ops.EachValid():
                memory.each_valid(self, op)
            case Reduce():
                reductions.reduce(self, op)
            case ops.Fold():
                reductions.fold(self, op)
            case Scan():
                scans.scan(self, op)
            case Sort():
                sorts.sort(self, op)
            case Pick():
                picks.pick(self, op)
            case ops.Convert():
                self.convert(op)
            case ops.Stage():
                self.stage(op)
            case ops.Multiply():
                self.multiply(op)
            case ops.Await(left, done, after):
                if after:
                    layout = layout_of(after)
                    builder.effect("hold_waits", self.element(after, layout, as_value(max(layout.count // 2 - 1, 0))))
                builder.effect("await_products", parameters=(left,))
                for each in done:
                    if each in self.stored and (each.op is None or isinstance(each.op, ops.Multiply | For)):
                        own = self.stored[each]
                        if own.dtype.itemsize == 4:
                            builder.effect("pin", own.memory, parameters=(own.layout.count,))
                    elif in_shared(each):
                        self.read_tile(each)
            case ops.Ring(result):
                taken = next(each for each in walk(self.body) if isinstance(each, ops.Acquire) and each.ring is result)
                self.rings[result] = rings.declare_ring(self, op, [each.dtype for each in taken.results])
            case ops.CopyIn(ring):
                rings.copy_in(self, op, self.rings[ring])
            case ops.Fill(ring):
                rings.fill(self, op, self.rings[ring])
            case ops.Acquire(_, ring):
                self.tiles.update(zip(results, rings.acquire(self, op, self.rings[ring])))
            case ops.Unload(result, ring):
                self.stored[result] = rings.unload(self, op, self.rings[ring])
            case ops.Stagger(leads):
                name = "start_follower" if leads else "await_leader"
                builder.branch(self.group.equal(int(not leads)), lambda: builder.effect(name))
            case ops.Release(ring):
                rings.release(self, self.rings[ring])
            case ops.Offload():
                rings.offload(self, op, next(each for each in self.body.ops if isinstance(each, ops.Roles)))
            case ops.Roles():
                heavy = any(
                    isinstance(each, Reduce) or (isinstance(each, ops.Multiply) and each.plan.promoted)
                    for each in walk(op)
                )
                producers = producer_threads(self.body, self.choice, self.target)
                rings.run_roles(self, op, list(self.rings.values()), producers, self.choice.cluster, heavy)
            case For() | While():
                self.loop(op)
            case If():
                self.branch(op)
            case _:
                self.copy(op)

    def call(self, op: Call | Inline) -> None:
        layout = layout_of(results_of(op)[0])
        arrays = {each: self.declare(each.name, each.dtype, layout, packed=False) for each in results_of(op)}

        def one(e: Value) -> None:
            for registers, value in zip(arrays.values(), self.compute(op, layout, e)):
                registers.write(e, value)

        self.each(layout.count, one)
        self.stored |= arrays

    # Shared memory

    def read_tile(self, value: Value) -> SharedTile:
        """Rings order their own accesses."""
        tile = self.tiles[value]
        if isinstance(value.op, ops.Stage):
            self.touch(tile.memory, "turn" if value.op.alternate else "read")
        return tile

    def convert(self, op: ops.Convert) -> None:
        result, layout = op.result, layout_of(op.result)
        if in_shared(op.source):
            tile = self.read_tile(op.source)
            registers = self.declare(result.name, result.dtype, shared.ordered_for(layout, tile.layout))
            shared.move(self, tile, registers, store=False)
        else:
            source = self.store(op.source, layout_of(op.source))
            registers = self.declare(result.name, result.dtype, layout)
            shared.exchange(self, source, registers, result.sizes)
        self.stored[result] = registers

    def stage(self, op: ops.Stage) -> None:
        builder, result, layout = self.builder, op.result, op.result.type.layout
        assert isinstance(layout, SharedLayout)
        name, size = (
            result.name or "tile",
            -(-prod(layout.shape) // 1024) * 1024 if layout.swizzled else -(-prod(layout.shape) // 16) * 16,
        )
        if op.alternate:
            if (op.site or op) not in self.turns:
                with self.at_top():
                    both = shared.declare_shared(self, f"{name}s", result.dtype, 2 * size)
                    turn = builder.declare(f"{name}_turn", dtypes.int32, None)
                    builder.write(turn, 0, as_value(0))
                self.turns[op.site or op] = both, turn
            both, turn = self.turns[op.site or op]
            builder.write(turn, 0, builder.read(turn) ^ size)
            # Where the driver clamps each index, the mask shows it that there is no need.
            start = builder.read(turn) & size if self.target.bindings else builder.read(turn)
            place = builder.advance(both, start).named(name)
        else:
            place = shared.declare_shared(self, name, result.dtype, prod(layout.shape))
        self.tiles[result] = SharedTile(place, layout)
        if self.target.banks and (read_as := list(waves.readers(self.body, result))):
            written_as = shared.ordered_for(layout_of(op.source), layout)
            self.tiles[result] = banks.without_conflicts(self.tiles[result], written_as, read_as, self.target.banks)
        shared.put(self, self.tiles[result], op.source)
        if self.choice.family == "group":
            builder.effect("fence_for_engine")

    # Products

    def multiply(self, op: ops.Multiply) -> None:
        plan, a_flipped = op.plan, op.flipped[0]
        # Every barrier that the operands need comes first. One between two of their marks would cancel the earlier.
        for each in filter(in_shared, (op.a, op.b, *op.scales)):
            self.read_tile(each)
        a: products.Operand
        if in_shared(op.a):
            a = self.read_tile(op.a).transposed() if a_flipped else self.read_tile(op.a)
        else:
            a = replace(self.store(op.a, plan.a.renamed((1, 0)) if a_flipped else plan.a, packed=True), layout=plan.a)
            a = products.set_apart(self, a) if op.lasting else a
        b = self.read_tile(op.b).transposed() if op.flipped[1] else self.read_tile(op.b)
        sums = self.spent(op) or self.declare(op.result.name or "product", op.result.dtype, plan.result, packed=False)
        skips_zeros = plan.by_group or (self.target.wave_matrices and waves.starts_fresh(plan))
        fresh = skips_zeros and (zero := splat_of(op.acc)) is not None and zero.constant == 0
        if not fresh and self.stored.get(op.acc) is not sums:
            self.fill(sums, op.acc)
        if self.target.wave_matrices and waves.is_by_waves(plan):
            waves.multiply_by_waves(self, plan, sums, (a, b, *map(self.read_tile, op.scales)), fresh=fresh)
        else:
            if op.turn == "take":
                self.builder.effect("take_turn", self.group)
            products.multiply(self, plan, replace(sums, layout=plan.d), a, b, fresh=fresh)
            if op.turn == "pass":
                self.builder.effect("pass_turn", self.group)
        self.stored[op.result] = sums

    def spent(self, op: ops.Multiply) -> Registers | None:
        """Registers that the accumulator is computed from, element by element, and that nothing reads afterwards."""
        sources = self.sources(op.acc)
        busy = {value for value, moved in sources if moved} | {value for value, _ in self.sources(op.a)}
        for value in sorted({value for value, _ in sources} - busy, key=lambda each: each.name or ""):
            own = self.stored[value]
            if (own.dtype, own.layout, own.packing) == (op.result.dtype, op.plan.result, 1) and self.is_last_use(value):
                return own
        return None

    def is_last_use(self, value: Value) -> bool:
        for block, op in reversed(self.frames):
            if any(isinstance(each, While) and block is each.test for _, each in self.frames):
                return False
            later = block.ops[block.ops.index(op) + 1 :]
            reads = [
                each
                for after in later
                for inner in walk(after)
                if not isinstance(inner, ops.Await)
                for each in used_by(inner)
            ]
            if any(value is found for each in {*reads, *block.yields} for found, _ in self.sources(each)):
                return False
            if value in block.params or value.op in block.ops:
                return True
            if not any(isinstance(each, If) and block in (each.then, each.otherwise) for _, each in self.frames):
                return False
        return False

    # Control flow

    def carry(self, results: Sequence[Value]) -> dict[int, Registers]:
        """Registers for the tiles among an op's results, by their places."""
        return {
            k: self.destinations.get(each) or self.declare(each.name, each.dtype, memory.without_repeats(each))
            for k, each in enumerate(results)
            if each.shape
        }

    def leave(self, block: Block, arrays: dict[int, Registers]) -> tuple[Value, ...]:
        """Rewrites a block, puts the tiles that it yields in `arrays` all at once, and gives its scalars."""
        last = block.ops[-1] if block.ops else None
        if isinstance(last, If) and last.results == block.yields:
            self.destinations |= {last.results[k]: registers for k, registers in arrays.items()}
        scalars = self.contents(block)
        pending = {
            k: block.yields[k] for k, registers in arrays.items() if self.stored.get(block.yields[k]) is not registers
        }
        while pending:
            reads = {
                k: {(self.stored[value].memory, moved) for value, moved in self.sources(each)}
                for k, each in pending.items()
            }

            def is_safe(k: int, reads: dict[int, set[tuple[Value, bool]]] = reads) -> bool:
                others = {found for other, row in reads.items() for found, moved in row if other != k or moved}
                return arrays[k].memory not in others

            if (k := next(filter(is_safe, pending), None)) is not None:
                self.builder.location = getattr(pending[k].op, "location", None) or self.builder.location
                self.fill(arrays[k], pending.pop(k))
                continue
            overwritten = {arrays[each].memory for each in pending}
            k = next(k for k in pending if any(found in overwritten for found, _ in reads[k]))
            copy = Value(pending[k].type, pending[k].name)
            self.stored[copy] = self.declare(copy.name, copy.dtype, arrays[k].layout)
            self.fill(self.stored[copy], pending[k])
            pending[k] = copy
        return scalars

    def loop(self, op: For | While) -> None:
        builder, arrays = self.builder, self.carry(op.results)
        for k, registers in arrays.items():
            builder.location = getattr(op.inits[k].op, "location", None) or op.location
            self.fill(registers, op.inits[k])
        builder.location = op.location
        inits, results = (tuple(each for each in row if not each.shape) for row in (op.inits, op.results))

        def enter(block: Block) -> list[Value]:
            carried = block.params[len(block.params) - len(op.inits) :]
            self.stored |= {carried[k]: registers for k, registers in arrays.items()}
            return [self.define(each) for each in block.params if not each.shape]

        blocks = {}
        if isinstance(op, While):
            blocks["test"] = builder.block(enter(op.test), lambda *_: self.contents(op.test))
        blocks["body"] = builder.block(enter(op.body), lambda *_: self.leave(op.body, arrays))
        self.clone(replace(op, results=results, inits=inits), **blocks)
        self.stored |= {op.results[k]: registers for k, registers in arrays.items()}

    def branch(self, op: If) -> None:
        arrays = self.carry(op.results)
        scalars = self.builder.branch(
            self[op.condition], lambda: self.leave(op.then, arrays), lambda: self.leave(op.otherwise, arrays)
        )
        self.bind_all([each for each in op.results if not each.shape], scalars)
        self.stored |= {op.results[k]: registers for k, registers in arrays.items()}
