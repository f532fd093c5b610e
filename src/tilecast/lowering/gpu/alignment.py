"""Specialises a program on what a call shows of its arrays: which are aligned, and which end where their loops do."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import lcm

from tilecast import dtypes
from tilecast.ir.analysis import once_each, tile_loops
from tilecast.ir.ops import Op, results_of, walk
from tilecast.ir.program import Program
from tilecast.ir.rewrite import Rewriter
from tilecast.ir.tile import Access, Array, Grid, GridAxis, Index, TileLoop, accessed
from tilecast.ir.values import Axis, Facts, Value
from tilecast.lowering.schedule import Sample

VECTOR_BYTES = 16


@dataclass(frozen=True)
class Alignment:
    """Host values that are not negative and have a known multiple, and pairs of a size and a loop's equal bound."""

    multiples: frozenset[tuple[Value, int]]
    ends: frozenset[tuple[Value, Value]]


def number(value: Value, sample: Sample) -> int | None:
    """What a constant or a host value comes to in a call."""
    found = sample.get(value, value.constant)
    return found if isinstance(found, int) else None


def element_bits(array: Array) -> int:
    return dtypes.bits(array.dtype) if array.packed else array.dtype.itemsize * 8


def unit_axis(array: Array, indices: tuple[Index, ...]) -> int | None:
    """The axis of the array along which an access takes neighbours in memory."""
    spans = (axis for axis, index in enumerate(indices) if index.along is not None)
    return max((axis for axis in spans if array.strides[axis].constant == 1), default=None)


@once_each
def loops_of(grid: Grid) -> Mapping[Axis, GridAxis | TileLoop]:
    return {loop.axis: loop for loop in tile_loops(grid) if loop.axis}


@once_each
def accesses(grid: Grid) -> tuple[Access, ...]:
    return tuple(op for op in walk(grid) if isinstance(op, Access))


@once_each
def _row_strides(op: Access) -> tuple[Value, ...] | None:
    """The strides between the rows that an access takes from, or None if it takes no rows of global memory."""
    array, inner = op.array, unit_axis(op.array, op.indices)
    if inner is None or array.pointer.type.space != "global":
        return None
    return tuple(stride for axis, stride in enumerate(array.strides) if axis != inner)


def is_aligned(op: Access, sample: Sample) -> bool:
    """Whether, in this call, each row that the access takes from starts on a vector's boundary."""
    strides, bits = _row_strides(op), element_bits(op.array)
    if strides is None or (number(op.array.pointer, sample) or 0) % VECTOR_BYTES:
        return False
    for stride in strides:
        if (found := number(stride, sample)) is None or found < 0 or found * bits % (VECTOR_BYTES * 8):
            return False
    return True


@once_each
def _hopes(grid: Grid) -> list[tuple[Access, Alignment]]:
    """What would be worth knowing of each access. Every new size asks again, so this is worked out once."""
    found = []
    for op in accesses(grid):
        array, steps, ends = op.array, [], []
        for size, stride, index in zip(array.shape, array.strides, op.indices):
            dimension = None if index.along is None else accessed(op).shape[index.along]
            loop = loops_of(grid).get(dimension) if isinstance(dimension, Axis) else None
            if loop:
                ends.append((size, loop.stop))
            if stride.constant != 1:
                steps.append(stride)
            elif index.along is not None:
                steps += [size, index.value, *((loop.start, loop.stop) if loop else ())]
        width = max(VECTOR_BYTES * 8 // element_bits(array), 1)
        multiples = [(array.pointer, VECTOR_BYTES), *((each, width) for each in steps if each.constant is None)]
        found.append((op, Alignment(frozenset(multiples), frozenset(ends))))
    return found


def observe_alignment(program: Program, sample: Sample) -> Alignment:
    wanted: set[tuple[Value, int]] = set()
    ends: set[tuple[Value, Value]] = set()
    for grid in (op for op in program.body.ops if isinstance(op, Grid)):
        for op, hoped in _hopes(grid):
            ends |= hoped.ends
            if is_aligned(op, sample):
                wanted |= hoped.multiples
    multiples: dict[Value, int] = {}
    for value, multiple in wanted:
        if (found := number(value, sample)) is not None and found >= 0 and found % multiple == 0:
            multiples[value] = lcm(multiples.get(value, 1), multiple)
    equal = [(a, b) for a, b in ends if (size := number(a, sample)) is not None and size == number(b, sample)]
    return Alignment(frozenset(multiples.items()), frozenset(equal))


def assume_alignment(program: Program, alignment: Alignment) -> tuple[Program, dict[Value, Value]]:
    """Gives host values their facts, and makes an array's size the very value that its loop stops at.

    Also gives the new form of each value.
    """
    rewriter = _Assume(alignment)
    return rewriter.program(program), rewriter.mapping


class _Assume(Rewriter):
    def __init__(self, alignment: Alignment) -> None:
        super().__init__()
        self.multiples, self.ends = dict(alignment.multiples), alignment.ends
        self.loops: Mapping[Axis, GridAxis | TileLoop] = {}

    def define(self, old: Value) -> Value:
        return self.inform(old, super().define(old))

    def inform(self, old: Value, new: Value) -> Value:
        if old in self.multiples and new.constant is None:
            multiple = lcm(new.facts.multiple, self.multiples[old])
            new.known = Facts(max(new.facts.low, 0), new.facts.high - new.facts.high % multiple, multiple)
        return new

    def visit(self, op: Op) -> None:
        if isinstance(op, Grid):
            self.loops = loops_of(op)
        if isinstance(op, Access):
            shape = tuple(self.end(op, size, index) for size, index in zip(op.array.shape, op.indices))
            op = replace(op, array=replace(op.array, shape=shape))
        self.copy(op)
        for result in results_of(op):
            self.inform(result, self[result])

    def end(self, op: Access, size: Value, index: Index) -> Value:
        dimension = None if index.along is None else accessed(op).shape[index.along]
        if isinstance(dimension, Axis) and (size, self.loops[dimension].stop) in self.ends:
            return self.loops[dimension].stop
        return size
