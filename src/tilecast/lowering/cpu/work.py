"""Host code that estimates how much a grid has to do."""

from collections import Counter
from collections.abc import Iterable
from functools import reduce

from tilecast import dtypes
from tilecast.ir.analysis import defined_in
from tilecast.ir.ops import Block, Elementwise, For, If, Op, blocks_of
from tilecast.ir.tile import Access, Atomic, Dot, Grid, Load, Reduce, Scan, Sort, TileLoop
from tilecast.ir.values import Axis, Dimension, Operand, Value, active, constant
from tilecast.lowering.cpu.staging import own_cost
from tilecast.lowering.cpu.tiles import shape_of

_UNKNOWN_TRIPS = 64

Bounds = tuple[Value, Value]


def ceiling(a: Value, b: Operand) -> Value:
    return (a + b - 1) // b


def wide(number: int) -> Value:
    return constant(number, dtypes.int64)


def product(values: Iterable[Value]) -> Value:
    return reduce(Value.__mul__, values, wide(1))


def extent(start: Value, stop: Value) -> Value:
    return active().maximum(stop.cast(dtypes.int64) - start.cast(dtypes.int64), 0)


class Work:
    """A rough count of a grid's operations on single lanes, as a polynomial in the lengths of its loops."""

    def __init__(self, grid: Grid, lanes: int) -> None:
        self.grid, self.lanes = grid, lanes
        self.inside = defined_in(grid.body)
        self.terms: Counter[tuple[Bounds, ...]] = Counter()
        self.runs: dict[Op, tuple[Bounds, ...]] = {}
        self.bounds = {each.axis: (each.start, each.stop) for each in grid.axes if each.axis}
        self.visit(grid.body, tuple((each.start, each.stop) for each in grid.axes if not each.axis))

    def known(self, start: Value, stop: Value, guess: int) -> Bounds:
        """Host values that are as far apart as a loop's bounds may be."""
        match stop.op:
            case _ if not {start, stop} & self.inside:
                return start, stop
            case Elementwise(name="add", operands=(first, length)) if first is start and length not in self.inside:
                return wide(0), length
            case Elementwise(name="minimum", operands=(first, _)):
                return self.known(start, first, guess)
        return wide(0), wide(guess)

    def visit(self, block: Block, repeats: tuple[Bounds, ...]) -> None:
        for op in block.ops:
            if isinstance(op, TileLoop):
                self.bounds[op.axis] = self.known(op.start, op.stop, 16 * _UNKNOWN_TRIPS)
                self.visit(op.body, repeats)
            elif isinstance(op, For):
                self.visit(op.body, (*repeats, self.known(op.start, op.stop, _UNKNOWN_TRIPS)))
            elif blocks_of(op) and not isinstance(op, Reduce | Scan):
                trips = () if isinstance(op, If) else ((wide(0), wide(_UNKNOWN_TRIPS)),)
                for inner in blocks_of(op):
                    self.visit(inner, repeats + trips)
            else:
                shape = (*op.a.shape, op.b.shape[1]) if isinstance(op, Dot) else shape_of(op)
                self.runs[op] = (*repeats, *map(self.bounds_of, shape))
                self.terms[self.runs[op]] += self.cost(op) * (1 if shape else self.lanes)

    def bounds_of(self, size: Dimension) -> Bounds:
        return (wide(0), wide(size)) if isinstance(size, int) else self.bounds[size]

    def cost(self, op: Op) -> int:
        if isinstance(op, Atomic | Sort):
            return 20 * self.lanes
        return own_cost(op) + 2 * isinstance(op, Access | Reduce | Scan) + isinstance(op, Dot)

    def count(self, op: Op) -> Value:
        """At how many positions an op runs, in all programs."""
        return product(extent(*each) for each in self.runs[op])

    def total(self) -> Value:
        products = (product(extent(*each) for each in bounds) * cost for bounds, cost in self.terms.items())
        return sum(products, wide(0))

    def bytes_read_again(self, rows: Axis) -> Value:
        """For each of a program's `rows`, how much of it one loop over tiles reads and a later one reads again."""
        sweeps: dict[Value, dict[TileLoop, Value]] = {}
        for loop in (op for op in self.grid.body.ops if isinstance(op, TileLoop)):
            for op in loop.body.ops:
                if isinstance(op, Load) and loop.axis in op.result.shape and _steps_down(op, rows):
                    lengths = (extent(*self.bounds_of(size)) for size in op.result.shape if size is not rows)
                    sweeps.setdefault(op.array.pointer, {})[loop] = product(lengths) * op.array.dtype.itemsize
        return sum((next(iter(sizes.values())) for sizes in sweeps.values() if len(sizes) > 1), wide(0))


def _steps_down(op: Load, rows: Axis) -> bool:
    """Whether `rows` is an axis of a slice that is contiguous along another."""
    spans = [
        (op.result.shape[index.along], stride)
        for index, stride in zip(op.indices, op.array.strides)
        if index.along is not None
    ]
    return {size is rows for size, stride in spans if stride.constant == 1} == {False} and rows in op.result.shape
