"""Takes a dot whose operands do not fit in shared memory a slice of K at a time."""

from collections.abc import Sequence

from tilecast import dtypes
from tilecast.ir.ops import Block, Op
from tilecast.ir.tile import Dot, Index, Pick
from tilecast.ir.values import Type, Value, constant
from tilecast.lowering.gpu.choices import LARGEST_TILE, GridChoice
from tilecast.lowering.gpu.passes import Pass
from tilecast.targets.target import GpuTarget

SMALL_SHARED_BYTES = 32 << 10
THIN = 8


def _most_terms(op: Dot, rows: int, columns: int, target: GpuTarget) -> int:
    return target.shared_bytes // 2 // (rows * op.a.dtype.itemsize + columns * op.b.dtype.itemsize)


def is_sliced(op: Dot, choice: GridChoice, target: GpuTarget) -> bool:
    """Where shared memory is small, ordinary dots overflow it, and all their products would overflow the registers.

    Elsewhere a dot is sliced only if its products are more than a tile may hold.
    """
    rows, columns, depth = map(choice.length, (*op.result.shape, op.a.shape[1]))
    if target.shared_bytes > SMALL_SHARED_BYTES and rows * columns * depth <= LARGEST_TILE:
        return False
    return min(rows, columns) >= THIN and _most_terms(op, rows, columns, target) > 0


def slice_dots(body: Block, choice: GridChoice, target: GpuTarget) -> Block:
    return _Slice(target).run(body) if choice.unrolled else body


class _Slice(Pass):
    def __init__(self, target: GpuTarget) -> None:
        super().__init__()
        self.target = target

    def visit(self, op: Op) -> None:
        if not isinstance(op, Dot):
            self.copy(op)
            return
        builder, (rows, depth), columns = self.builder, op.a.sizes, op.b.sizes[1]
        terms = min(depth & -depth, 1 << _most_terms(op, rows, columns, self.target).bit_length() - 1)
        zero = constant(0, dtypes.int32)

        def part(tile: Value, shape: tuple[int, int], starts: Sequence[Value]) -> Value:
            indices = tuple(Index(start, axis) for axis, start in enumerate(starts))
            return builder.emit(Pick(Value(Type(tile.dtype, shape), tile.name), self[tile], indices)).result

        def step(start: Value, sums: Value) -> list[Value]:
            a, b = part(op.a, (rows, terms), (zero, start)), part(op.b, (terms, columns), (start, zero))
            self.clone(op, a=a, b=b, acc=sums)
            return [self[op.result]]

        self.bind(op.result, builder.loop(0, depth, terms, step, [self[op.acc]], name="slice", unroll=False)[0])
