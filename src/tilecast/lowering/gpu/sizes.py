"""Gives every tile its length, and says what happens past its edges."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.builder import Builder, counter_facts, splat_of
from tilecast.ir.ops import Block, Elementwise, Extern, Op, Print, operands_of, results_of, walk
from tilecast.ir.tile import Access, Arrange, Atomic, Dot, Grid, Index, Load, Reduce, Sort, Store, TileLoop, accessed
from tilecast.ir.values import Axis, Dimension, Shape, Type, Value, constant
from tilecast.lowering.gpu.choices import GridChoice
from tilecast.lowering.gpu.ops import EachValid, Span
from tilecast.lowering.gpu.passes import Pass


def fix_tile_sizes(grid: Grid, choice: GridChoice, index: DType) -> Block:
    """One program, as a block that takes where it starts along each axis of the grid.

    Loads then stay within their arrays, stores within their tiles' valid positions, and reductions and dots see
    neutral values past an edge.
    """
    sizes = _Sizes(grid, choice, index)
    with Builder() as builder:
        steps = [constant(choice.step(each.axis) if each.axis else 1, each.start.dtype) for each in grid.axes]
        starts = [
            Value(old.type, old.name, counter_facts(each.start, each.stop, step))
            for old, each, step in zip(grid.body.params[::2], grid.axes, steps)
        ]
        with builder.scope(starts) as scope:
            bounds = []
            for each, start in zip(grid.axes, starts):
                # A cluster may hold one program more than the grid does, and that one has no valid position.
                bounds += [start, sizes.enter(each.axis, start, each.stop, ragged=choice.cluster > 1)]
            return scope.close(sizes.inline(grid.body, bounds))


@dataclass(frozen=True)
class _Edge:
    """`count` is how many positions are valid, or more if all are. It is None where all are known to be."""

    start: Value
    limit: Value
    count: Value | None


def _loaded_axis(value: Value, axis: int) -> tuple[Value, int] | None:
    """The load, and its axis, whose zeros would be zeros along this axis of `value`."""
    while True:
        match value.op:
            case Arrange(source=source, axes=axes) if (inner := axes[axis]) is not None:
                value, axis = source, inner
            case Elementwise(name="cast", operands=(source,)) if value.dtype != dtypes.float8_e8m0fnu:
                value = source
            case Load(fill=fill, indices=indices) if (splat_of(fill) or fill).constant == 0:
                return (value, axis) if any(index.along == axis for index in indices) else None
            case _:
                return None


class _Sizes(Pass):
    def __init__(self, grid: Grid, choice: GridChoice, index: DType) -> None:
        super().__init__()
        self.choice, self.index = choice, index
        self.edges: dict[Axis, _Edge] = {}
        dots = [op for op in walk(grid) if isinstance(op, Dot)]
        self.zeroed = {_loaded_axis(*operand) for op in dots for operand in ((op.a, 1), (op.b, 0))}

    def lengths(self, shape: Shape) -> Shape:
        return tuple(map(self.choice.length, shape))

    def retype(self, old: Value) -> Type:
        return Type(old.dtype, self.lengths(old.shape), old.type.space)

    def enter(self, axis: Axis | None, start: Value, limit: Value, *, ragged: bool = False) -> Value:
        """Notes the current tile of an axis, and gives its clipped stop."""
        if axis is None:
            return start + 1
        step, length = self.choice.step(axis), self.choice.length(axis)
        whole = not ragged and start.facts.multiple % step == 0 and limit.facts.multiple % step == 0
        count = constant(step, start.dtype) if whole else (limit - start).named(f"{axis.name}_left")
        if step < length:
            count = self.builder.minimum(count, step)
        self.edges[axis] = _Edge(start, limit, None if whole and step == length else count)
        return start + step if whole else self.builder.minimum(start + step, limit)

    def count(self, dimension: Dimension) -> Value | None:
        if isinstance(dimension, Axis):
            return self.edges[dimension].count
        return None if self.choice.length(dimension) == dimension else constant(dimension, self.index)

    def valid(self, shape: Shape, axes: Sequence[int]) -> Value:
        """Whether a position is valid along each of `axes`."""
        lengths, conditions = self.lengths(shape), []
        for axis in axes:
            if (count := self.count(shape[axis])) is not None:
                inside = self.builder.iota(lengths[axis], count.dtype) < count
                conditions.append(
                    self.builder.arrange(inside, [0 if k == axis else None for k in range(len(shape))], lengths)
                )
        return self.builder.all(conditions)

    def visit(self, op: Op) -> None:
        builder = self.builder
        match op:
            case TileLoop(results, axis, start, stop, inits, body):

                def step(counter: Value, *carried: Value) -> tuple[Value, ...]:
                    return self.inline(body, [counter, self.enter(axis, counter, self[stop]), *carried])

                name = body.params[0].name or axis.name
                starts = [self[init].named(param.name) for init, param in zip(inits, body.params[2:])]
                loop = builder.loop(self[start], self[stop], self.choice.step(axis), step, starts, name=name)
                self.bind_all(results, loop)
            case Load() | Store() | Atomic():
                self.access(op)
            case Reduce(_, operands, along, identities):
                inside = self.valid(operands[0].shape, [along])
                self.clone(op, operands=tuple(builder.where(inside, self[x], y) for x, y in zip(operands, identities)))
            case Sort(_, keys, along):
                # Ties go by position, so these come after valid keys that are as great.
                greatest = constant(self[keys].facts.high, keys.dtype)
                self.clone(op, keys=builder.where(self.valid(keys.shape, [along]), self[keys], greatest))
            case Dot(a=a, b=b):
                self.clone(op, a=self.zero_past_edge(a, 1), b=self.zero_past_edge(b, 0))
            case Print() | Extern():
                self.each_valid(op)
            case _:
                self.copy(op)

    def zero_past_edge(self, operand: Value, axis: int) -> Value:
        """Both operands of a dot need it, since zero times NaN is not zero."""
        if _loaded_axis(operand, axis) or self.count(operand.shape[axis]) is None:
            return self[operand]
        if isinstance(operand.op, Arrange) and operand.op.axes == (1, 0):
            source = self.zero_past_edge(operand.op.source, 1 - axis)
            return self.builder.arrange(source, (1, 0), source.shape[::-1])
        inside, new = self.valid(operand.shape, [axis]), self[operand]
        if new.dtype == dtypes.float8_e8m0fnu:
            new = new.cast(dtypes.bfloat16)
        if isinstance(new.op, Elementwise) and new.op.name == "cast" and new.op.operands[0].dtype == dtypes.float32:
            return self.builder.where(inside, new.op.operands[0], 0).cast(new.dtype).named(new.name)
        return self.builder.where(inside, new, 0)

    def access(self, op: Access) -> None:
        tile = accessed(op)
        ragged = [axis for axis, dimension in enumerate(tile.shape) if self.count(dimension) is not None]
        indices = []
        for size, index in zip(self[op.array.shape], op.indices):
            new = self[index]
            if index.along in ragged:
                exact = op.effect == "writes" or (tile, index.along) in self.zeroed
                dimension = tile.shape[index.along]
                if exact and not self.ends_with(dimension, new.value, size):
                    new = Span(new.value, new.along, new.checked, self.count(dimension))
                else:
                    new = Index(new.value, new.along)
            elif index.along is None and index.value.shape:
                new = Index(splat_of(new.value) or new.value, None, index.checked or bool(ragged))
            indices.append(new)
        mask = self[op.mask]
        if op.effect == "writes":
            spanned = {index.along for index in op.indices}
            inside = self.valid(tile.shape, [axis for axis in ragged if axis not in spanned])
            mask = mask if inside.constant else inside if mask is None else mask & inside
        self.clone(op, indices=tuple(indices), mask=mask)

    def ends_with(self, dimension: Dimension, start: Value, size: Value) -> bool:
        """Whether a span's valid positions are just those before the end of the array."""
        if isinstance(dimension, int):
            return start.integer is not None and start.integer + dimension == size.integer
        edge = self.edges[dimension]
        return (
            start is edge.start and size is edge.limit and self.choice.step(dimension) == self.choice.length(dimension)
        )

    def each_valid(self, op: Print | Extern) -> None:
        tiles = [each for each in dict.fromkeys(operands_of(op)) if each.shape]
        shape = tiles[0].shape if tiles else ()
        results = [Value(self.retype(each), each.name) for each in results_of(op)]
        once = _Scalars()
        once.mapping = {each: self[each] for each in operands_of(op)}

        def body(*elements: Value) -> tuple[Value, ...]:
            once.mapping.update(zip(tiles, elements))
            return results_of(once.clone(op))

        block = self.builder.block([Value(Type(each.dtype)) for each in tiles], body)
        inside = self.valid(shape, range(len(shape)))
        mask = inside if inside.shape else self.builder.splat(inside, self.lengths(shape))
        self.builder.emit(EachValid(tuple(results), mask, self[tuple(tiles)], block))
        self.bind_all(results_of(op), results)


class _Scalars(Pass):
    def retype(self, old: Value) -> Type:
        return Type(old.dtype)
