"""Lets a loop's loads run ahead of its products: into a ring by asynchronous copies, or else into registers."""

from collections.abc import Callable, Sequence

from tilecast import dtypes
from tilecast.ir.analysis import ancestors, defined_in, users, written_roots
from tilecast.ir.builder import splat_of
from tilecast.ir.ops import Block, Elementwise, For, Op, operands_of, results_of
from tilecast.ir.program import root
from tilecast.ir.tile import Arrange, Iota, Load
from tilecast.ir.values import Type, Value, constant
from tilecast.layout import SharedLayout
from tilecast.lowering.gpu.alignment import VECTOR_BYTES, element_bits, unit_axis
from tilecast.lowering.gpu.ops import Acquire, Convert, Copy, CopyIn, Release, Ring, Stage, count_of
from tilecast.lowering.gpu.passes import Pass, is_dot_loop, needed_ops
from tilecast.lowering.gpu.vectors import vector_width

FEW_ROWS = 8


def ring_layout(op: Op, written: set[Value], used_by: Sequence[Op] = ()) -> SharedLayout | None:
    """The form that a load takes in a ring, if it is a plain matrix whose rows can be copied as whole vectors."""
    if not isinstance(op, Load) or len(op.result.shape) != 2 or op.mask is not None or op.hint == "volatile":
        return None
    fill, inner = splat_of(op.fill), unit_axis(op.array, op.indices)
    spans = sorted(index.along for index in op.indices if index.along is not None)
    if root(op.array.pointer) in written or inner is None or spans != [0, 1]:
        return None
    if fill is None or repr(fill.constant) not in ("0", "0.0") or any(index.value.shape for index in op.indices):
        return None
    bits = element_bits(op.array)
    if vector_width(op.array, op.indices, op.result.sizes) * bits < VECTOR_BYTES * 8:
        return None
    layout = SharedLayout.of(op.result.sizes, op.indices[inner].along or 0, bits)
    staged = (user.result.type.layout for user in used_by if isinstance(user, Stage))
    return next(
        (each for each in staged if isinstance(each, SharedLayout) and (each.inner, each.bits) == (layout.inner, bits)),
        layout,
    )


class RingReader(Pass):
    """Uses the tiles of acquired stages in place of the loads that filled them."""

    def __init__(self) -> None:
        super().__init__()
        self.tiles: dict[Value, Value] = {}

    def acquire(self, ring: Value, loads: Sequence[Load], **fields: object) -> None:
        assert isinstance(ring.op, Ring)
        tiles = tuple(
            Value(Type(load.result.dtype, load.result.shape, layout=layout), f"{name}_tile")
            for load, layout, name in zip(loads, ring.op.layouts, ring.op.names)
        )
        self.builder.emit(Acquire(tiles, ring, **fields))  # type: ignore[arg-type]
        self.tiles.update(zip((load.result for load in loads), tiles))

    def visit(self, op: Op) -> None:
        if isinstance(op, Load) and op.result in self.tiles:
            self.bind(op.result, self.builder.emit(Convert(op.result.fresh(), self.tiles[op.result])).result)
        elif isinstance(op, Stage) and op.source in self.tiles and self.tiles[op.source].type == op.result.type:
            self.mapping[op.result] = self.tiles[op.source]
        else:
            self.copy(op)


def new_ring(loads: Sequence[Load], layouts: Sequence[SharedLayout], stages: int, **fields: int) -> Ring:
    names = tuple(load.result.name or load.array.pointer.name or "operand" for load in loads)
    handle = Value(Type(dtypes.int32), "_".join(dict.fromkeys(names)))
    return Ring(handle, tuple(layouts), names, stages, **fields)  # type: ignore[arg-type]


def loads_ahead(loop: For, written: set[Value]) -> list[Load]:
    """The loads of tiles that can be done for a later step of the loop, before the steps between."""
    carried = set(loop.body.params[1:])
    found = []
    for op in loop.body.ops:
        if isinstance(op, Load) and op.result.shape and carried.isdisjoint(ancestors([op.result])):
            steps = needed_ops(loop.body, [op.result])
            loads = [each for each in steps if isinstance(each, Load)]
            plain = all(isinstance(each, Elementwise | Arrange | Iota | Load) for each in steps)
            if plain and all(root(each.array.pointer) not in written and each.effect == "reads" for each in loads):
                found.append(op)
    return found


def _steady_axis(load: Load, loop: For) -> int | None:
    """The axis of rows, if there are so few that most are likely to be past the edge."""
    inside, inner = defined_in(loop), unit_axis(load.array, load.indices)
    for axis, index in enumerate(load.indices):
        if axis != inner and index.along is not None and load.result.sizes[index.along] <= FEW_ROWS:
            return None if count_of(index) or not inside.isdisjoint((index.value, load.array.shape[axis])) else axis
    return None


def copy_ahead(body: Block, stages: int) -> Block:
    """Each step waits for its own stage, and starts the copies for the step `stages - 1` after it."""
    return _CopyAhead(body, stages).run(body)


class _CopyAhead(RingReader):
    def __init__(self, body: Block, stages: int) -> None:
        super().__init__()
        self.written, self.users, self.stages = written_roots(body), users(body), stages

    def visit(self, op: Op) -> None:
        if not (isinstance(op, For) and is_dot_loop(op)):
            super().visit(op)
            return
        layouts = {
            load: ring_layout(load, self.written, self.users[load.result]) for load in loads_ahead(op, self.written)
        }
        if chosen := {load: layout for load, layout in layouts.items() if layout is not None}:
            self.pipeline(op, list(chosen), list(chosen.values()))
        else:
            super().visit(op)

    def pipeline(self, loop: For, loads: Sequence[Load], layouts: Sequence[SharedLayout]) -> None:
        builder = self.builder
        ring = builder.emit(new_ring(loads, layouts, self.stages)).result
        start, stop, step = self[loop.start], self[loop.stop], self[loop.step]

        def start_copies(counter: Value) -> None:
            def copy() -> None:
                later = self.replay(loop, counter, [each for load in loads for each in operands_of(load)])
                builder.emit(
                    CopyIn(
                        ring, tuple(later[Copy(load.array, load.indices, _steady_axis(load, loop))] for load in loads)
                    )
                )

            builder.branch(counter.named("ahead") < stop, copy)
            builder.effect("commit_copies")

        def body(counter: Value, *carried: Value) -> tuple[Value, ...]:
            self.acquire(ring, loads)
            start_copies(counter + step * (self.stages - 1))
            return self.inline(loop.body, [counter, *carried])

        builder.loop(
            constant(0, step.dtype), self.stages - 1, 1, lambda k: start_copies(start + k * step), name="stage"
        )
        results = builder.loop(start, stop, step, body, self[loop.inits], name=loop.body.params[0].name or "e")
        builder.emit(Release(ring))
        self.bind_all(loop.results, results)


def load_ahead(body: Block, wanted: Callable[[Op], bool] = is_dot_loop) -> Block:
    """The loop carries its next step's loads, which start once this step's have been staged."""
    return _LoadAhead(body, wanted).run(body)


class _LoadAhead(Pass):
    def __init__(self, body: Block, wanted: Callable[[Op], bool]) -> None:
        super().__init__()
        self.written, self.wanted = written_roots(body), wanted

    def visit(self, op: Op) -> None:
        loads = loads_ahead(op, self.written) if isinstance(op, For) and self.wanted(op) else []
        if not (isinstance(op, For) and loads):
            self.copy(op)
            return
        builder, loop, tiles = self.builder, op, tuple(load.result for load in loads)
        start, stop, step = self[loop.start], self[loop.stop], self[loop.step]
        ops = [each for each in loop.body.ops if each not in loads]
        staged = [
            k
            for k, each in enumerate(ops)
            if isinstance(each, Stage) and not set(tiles).isdisjoint(ancestors(results_of(each)))
        ]
        split = max(staged, default=-1) + 1

        def fetch(counter: Value) -> tuple[Value, ...]:
            return self.replay(loop, counter, tiles)[tiles]

        def nothing() -> list[Value]:
            return [builder.splat(constant(0, tile.dtype), tile.shape) for tile in tiles]

        def body(counter: Value, *carried: Value) -> tuple[Value, ...]:
            self.mapping.update(zip((*loop.body.params, *tiles), (counter, *carried)))
            self.visit_all(ops[:split])
            # The last step loads its own tiles again, which is safe and needs no branch.
            following = fetch(builder.where(counter + step < stop, counter + step, counter).named("ahead"))
            self.visit_all(ops[split:])
            return (*self[loop.body.yields], *following)

        first = builder.branch(start < stop, lambda: fetch(start), nothing)
        for load, value in zip(loads, first):
            value.named(load.result.name or f"{load.array.pointer.name}_next")
        results = builder.loop(
            start, stop, step, body, [*self[loop.inits], *first], name=loop.body.params[0].name or "e"
        )
        self.bind_all(loop.results, results[: len(loop.results)])
