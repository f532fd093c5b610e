"""Turns a dot along a long axis that was taken whole, such as `a[i, :] @ b[:, j]`, into a loop over tiles of it."""

from dataclasses import replace

from tilecast.dtypes import DType
from tilecast.ir.analysis import once_each, written_roots
from tilecast.ir.builder import Builder
from tilecast.ir.ops import Elementwise, Op, operands_of, walk
from tilecast.ir.program import Program, root
from tilecast.ir.tile import Arrange, Dot, Grid, Index, Iota, Load, TileLoop
from tilecast.ir.values import Axis, Facts, Type, Value, constant
from tilecast.lowering.gpu.passes import Pass

LONGEST_WHOLE = 256
DEEPEST = 32


@once_each
def tile_long_sums(program: Program) -> Program:
    """Only grids change, so the program's host values stay what they were. Each call gives the same loops."""

    def rewritten(op: Op) -> Op:
        if not (isinstance(op, Grid) and any(_is_long(each) for each in walk(op))):
            return op
        return replace(op, body=_LongSums(written_roots(op), program.index).run(op.body))

    return replace(program, body=replace(program.body, ops=tuple(map(rewritten, program.body.ops))))


def _is_long(op: Op) -> bool:
    return isinstance(op, Dot) and isinstance(length := op.a.shape[1], int) and length > LONGEST_WHOLE


class _LongSums(Pass):
    def __init__(self, written: set[Value], index: DType) -> None:
        super().__init__()
        self.written, self.index = written, index
        self.known: dict[tuple[Value, int], bool] = {}

    def visit(self, op: Op) -> None:
        if not (isinstance(op, Dot) and _is_long(op) and self.can_cut(op.a, 1) and self.can_cut(op.b, 0)):
            self.copy(op)
            return
        builder, axis, length = self.builder, Axis("term"), op.a.sizes[1]

        def step(start: Value, _: Value, acc: Value) -> list[Value]:
            a, b = self.cut(builder, op.a, 1, axis, start), self.cut(builder, op.b, 0, axis, start)
            return [builder.emit(Dot(acc.fresh(), a, b, acc, op.precision)).result]

        bounds = [Value(Type(self.index), name, Facts(0, length)) for name in ("term", None)]
        body = builder.block([*bounds, op.result.fresh()], step)
        ends = constant(0, self.index), constant(length, self.index)
        builder.emit(TileLoop((self.define(op.result),), axis, *ends, (self[op.acc],), body))

    def can_cut(self, value: Value, along: int, depth: int = DEEPEST) -> bool:
        """Whether any part of a tile along one axis can be computed again by itself."""
        if (value, along) not in self.known:
            match op := value.op:
                case Arrange(source=source, axes=axes):
                    result = (inner := axes[along]) is None or self.can_cut(source, inner, depth)
                case Load() if op.effect != "reads" or root(op.array.pointer) in self.written:
                    result = False
                case Load() | Elementwise() | Iota() if depth:
                    result = all(self.can_cut(each, along, depth - 1) for each in operands_of(op) if each.shape)
                case _:
                    result = False
            self.known[value, along] = result
        return self.known[value, along]

    def cut(self, builder: Builder, value: Value, along: int, axis: Axis, start: Value) -> Value:
        if not value.shape:
            return self[value]
        shape, op = (*value.shape[:along], axis, *value.shape[along + 1 :]), value.op

        def part(each: Value) -> Value:
            return self.cut(builder, each, along, axis, start)

        def make() -> Value:
            match op:
                case Arrange(source=source, axes=axes):
                    inner = axes[along]
                    new = self[source] if inner is None else self.cut(builder, source, inner, axis, start)
                    return builder.arrange(new, axes, shape)
                case Elementwise(name=name, operands=operands):
                    return builder.apply(name, *map(part, operands), dtype=value.dtype).named(value.name)
                case Load(array=array, indices=indices, fill=fill, mask=mask, hint=hint):
                    moved = tuple(
                        Index(
                            builder.apply("add", part(each.value), start) if each.along == along else part(each.value),
                            each.along,
                            each.checked,
                        )
                        for each in indices
                    )
                    result = Value(Type(value.dtype, shape), value.name)
                    return builder.emit(Load(result, array, moved, part(fill), mask and part(mask), hint)).result
            return builder.iota(axis, value.dtype) + start.cast(value.dtype)

        return builder.once((value, along, axis), make)
