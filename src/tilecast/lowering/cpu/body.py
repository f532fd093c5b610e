"""Lowers the body of one program: its control flow, and where in scratch each kept tile lives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from tilecast import dtypes
from tilecast.ir.builder import splat_of
from tilecast.ir.ops import Advance, Block, For, If, Op, While, carried_params, results_of
from tilecast.ir.rewrite import Rewriter
from tilecast.ir.tile import Dot, Reduce, Scan, Sort, TileLoop
from tilecast.ir.values import Axis, Value, constant
from tilecast.lowering.cpu.dots import multiply_packed
from tilecast.lowering.cpu.frame import Frame, Position
from tilecast.lowering.cpu.fusion import Nest, Step, Steps
from tilecast.lowering.cpu.nests import copy_tile, run_at, run_nest
from tilecast.lowering.cpu.prefetching import Prefetch, plan_prefetches
from tilecast.lowering.cpu.scratch import Buffer
from tilecast.lowering.cpu.sharing import PackedCopy
from tilecast.lowering.cpu.sorting import sort_lines
from tilecast.lowering.cpu.thin_dots import multiply_thin
from tilecast.lowering.cpu.tiles import Use

Values = Sequence[Value]


@dataclass
class _Lifetimes:
    """`owned` tiles of a block give up their memory after their `last` step. `homes` are where its yields must end."""

    last: dict[Value, Step | None]
    homes: dict[Value, Buffer]
    owned: set[Value] = field(default_factory=set)


class Body(Rewriter):
    def __init__(
        self, frame: Frame, steps: Steps, streaming: Mapping[Op, Value], copies: Mapping[Dot, PackedCopy]
    ) -> None:
        super().__init__()
        self.frame, self.steps, self.streaming, self.copies = frame, steps, streaming, copies
        self.mapping = frame.scalars
        self.advances: list[tuple[Value, Value]] = []
        self.prefetches: dict[Nest, list[Prefetch]] = {}
        self.is_started: dict[Value, Value] = {}

    def enter_tile(self, axis: Axis, params: Values, start: Value, stop: Value, step: Value) -> None:
        count = self.builder.minimum(stop - start, step).named(f"{axis.name}_count")
        self.frame.extents[axis], self.frame.stops[axis] = count, stop
        self.advances.insert(0, (params[0], step))
        self.mapping[params[0]], self.mapping[params[1]] = start, (start + count).named(f"{axis.name}_stop")

    def run(self, block: Block, homes: Sequence[Buffer] = (), carried: Values = ()) -> Values:
        """Emits a block, leaves the tiles that it yields in `homes`, and gives the scalars that it yields."""
        builder, steps, tiles = self.builder, self.steps[block], _tiles(block.yields)
        last: dict[Value, Step | None] = {value: step for step in steps for value in self.steps.reads(step)}
        last |= {leaf.value: None for value in tiles for leaf in self.frame.formulas.leaves(value)}
        lives = _Lifetimes(last, dict(zip(tiles, homes)), set(carried))
        self.prefetches |= plan_prefetches(self.frame, steps, self.advances)
        outer = builder.location
        for step in steps:
            builder.location = (step.ops[0] if isinstance(step, Nest) else step).location or outer
            self.step(step, lives)
            self.release([value for value in lives.owned if last.get(value, step) is step], lives, homes)
        builder.location = outer
        self.move(tiles, homes)
        self.release(list(lives.owned), lives, homes)
        return self[_scalars(block.yields)]

    # Scratch

    def release(self, values: Iterable[Value], lives: _Lifetimes, homes: Sequence[Buffer]) -> None:
        for value in values:
            lives.owned.remove(value)
            buffer = self.frame.buffers.pop(value)
            if all(buffer.start != home.start for home in homes):
                self.frame.scratch.release(buffer)

    def place(self, result: Value, step: Step, lives: _Lifetimes, spares: Iterable[Value] = ()) -> Buffer:
        """Memory for a result: that of a spare input whose last use this is, or else new."""
        frame, minor, home = self.frame, self.frame.orientation.minors[result], lives.homes.get(result)
        usable = [
            value
            for value in spares
            if value in lives.owned and lives.last.get(value) is step
            and (value.type, frame.buffers[value].minor) == (result.type, minor)
        ]  # fmt: skip
        usable.sort(key=lambda value: home is None or frame.buffers[value].start != home.start)
        if usable:
            lives.owned.remove(usable[0])
        frame.buffers[result] = (
            frame.buffers[usable[0]].renamed(result.name) if usable else frame.allocate(result, minor)
        )
        lives.owned.add(result)
        return frame.buffers[result]

    def move(self, values: Values, homes: Sequence[Buffer]) -> None:
        """Copies all at once: a tile that lies in another's home goes aside first."""
        frame, starts, moves, aside = self.frame, {home.start for home in homes}, [], []
        for value, home in zip(values, homes):
            buffer = frame.buffers.get(value)
            if buffer and buffer.start == home.start:
                continue
            if buffer and buffer.start in starts:
                copy = value.fresh()
                aside.append(frame.buffers.setdefault(copy, frame.allocate(value, buffer.minor)))
                copy_tile(frame, value, aside[-1])
                value, frame.orientation.minors[copy] = copy, buffer.minor
            moves.append((value, home))
        for value, home in moves:
            copy_tile(frame, value, home)
        for buffer in aside:
            frame.scratch.release(buffer)

    def fill(self, buffer: Buffer, value: Value) -> None:
        if value not in self.frame.buffers or self.frame.buffers[value].start != buffer.start:
            copy_tile(self.frame, value, buffer)

    # Steps

    def step(self, step: Step, lives: _Lifetimes) -> None:
        match step:
            case Nest():
                self.nest(step, lives)
            case Dot():
                self.dot(step, lives)
            case Sort():
                sort_lines(self.frame, step, self.place(step.result, step, lives))
            case For() | While() | TileLoop():
                self.loop(step, lives)
            case If(results, condition, then, otherwise):
                homes = [self.place(result, step, lives) for result in _tiles(results)]
                found = self.builder.branch(
                    self[condition], lambda: self.run(then, homes), lambda: self.run(otherwise, homes)
                )
                self.bind_all(_scalars(results), found)
            case Advance():
                self.copy(step)
            case _:
                self.bind_all(results_of(step), run_at(self.frame, step, Position(())))

    def nest(self, nest: Nest, lives: _Lifetimes) -> None:
        frame, spares = self.frame, _read_in_place(nest.inputs)
        for op in nest.ops:
            for result in results_of(op):
                if isinstance(op, Reduce | Scan):
                    self.place(result, nest, lives)
                elif lives.last.get(result, nest) is not nest:
                    self.place(result, nest, lives, spares)
        run_nest(frame, nest, self.streaming, self.prefetches.get(nest, ()))
        for result in _scalars(nest.results):
            self.bind(result, frame.read(frame.buffers[result], result.dtype, Position(())))

    def dot(self, op: Dot, lives: _Lifetimes) -> None:
        frame, leaves, copy = self.frame, self.frame.formulas.leaves, self.copies.get(op)
        if frame.sizes.is_packed(op) and _is_zero(op.acc):
            multiply_packed(frame, op, self.place(op.result, op, lives), constant(False, dtypes.bool_), copy)
            return
        operands = {leaf.value for leaf in (*leaves(op.a), *leaves(op.b))}
        spares = [value for value in _read_in_place(leaves(op.acc)) if value not in operands]
        out = self.place(op.result, op, lives, spares)
        self.fill(out, op.acc)
        if frame.sizes.is_packed(op):
            multiply_packed(frame, op, out, self.is_started.get(op.acc, constant(True, dtypes.bool_)), copy)
        elif (thin := frame.sizes.thin_axis(op)) is not None and 0 not in (*op.a.shape, *op.b.shape):
            multiply_thin(frame, op, out, thin)

    def sums_from_zero(self, op: For | While | TileLoop) -> list[Value]:
        """Carried tiles that start as zero and are read only by a packed dot, whose first round can overwrite them."""
        steps, leaves = self.steps[op.body], self.frame.formulas.leaves
        reads = [value for step in steps for value in self.steps.reads(step)]
        reads += [leaf.value for value in op.body.yields for leaf in leaves(value)]
        dots = [step for step in steps if isinstance(step, Dot) and self.frame.sizes.is_packed(step)]
        return [
            param
            for param, init in zip(carried_params(op, op.body), op.inits)
            if _is_zero(init) and reads.count(param) == 1 and any(dot.acc is param for dot in dots)
        ]

    def loop(self, op: For | While | TileLoop, lives: _Lifetimes) -> None:
        frame, builder, reads = self.frame, self.builder, self.steps.reads(op)
        homes, sums = [], self.sums_from_zero(op)
        for result, init, param in zip(_tiles(op.results), _tiles(op.inits), _tiles(op.body.params)):
            homes.append(self.place(result, op, lives, [init] * (reads.count(init) == 1)))
            is_needed = constant(True, dtypes.bool_)
            if param in sums and not isinstance(op, While):
                is_needed = self[op.start] >= self[op.stop]
            builder.branch(is_needed, partial(self.fill, homes[-1], init))

        def enter(block: Block, scalars: Values) -> Values:
            params = carried_params(op, block)
            self.bind_all(_scalars(params), scalars)
            frame.buffers.update(zip(_tiles(params), homes))
            return _tiles(params)

        def body(*scalars: Value) -> Values:
            return self.run(op.body, homes, enter(op.body, scalars))

        def test(*scalars: Value) -> Value:
            assert isinstance(op, While)
            enter(op.test, scalars)
            return self.run(op.test)[0]

        def counted(counter: Value, *scalars: Value) -> Values:
            assert not isinstance(op, While)
            self.is_started |= {param: counter > self[op.start] for param in sums}
            if isinstance(op, TileLoop):
                self.enter_tile(op.axis, op.body.params, counter, self[op.stop], step)
            else:
                self.mapping[op.body.params[0]] = counter
            return body(*scalars)

        inits = self[_scalars(op.inits)]
        if isinstance(op, While):
            results = builder.repeat(test, body, inits)
        else:
            step = self[op.step] if isinstance(op, For) else constant(frame.sizes.capacity(op.axis), op.start.dtype)
            name = op.body.params[0].name or "e" if isinstance(op, For) else f"{op.axis.name}_start"
            results = builder.loop(self[op.start], self[op.stop], step, counted, inits, name=name)
        self.bind_all(_scalars(op.results), results)


def _tiles(values: Values) -> tuple[Value, ...]:
    return tuple(value for value in values if value.shape)


def _is_zero(value: Value) -> bool:
    return splat_of(value) is constant(0, value.dtype)


def _scalars(values: Values) -> tuple[Value, ...]:
    return tuple(value for value in values if not value.shape)


def _read_in_place(uses: Sequence[Use]) -> list[Value]:
    """The tiles that are read only at the position that is being computed."""
    elsewhere = {use.value for use in uses if not use.is_direct}
    return [use.value for use in uses if use.value not in elsewhere]
