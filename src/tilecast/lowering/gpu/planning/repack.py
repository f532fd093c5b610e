"""Copies an operand that many programs read, once, into the form that their products read fastest."""

from collections.abc import Mapping
from dataclasses import replace

from tilecast.ir.analysis import once_each, written_roots
from tilecast.ir.ops import Op, walk
from tilecast.ir.program import Allocate, Program, root
from tilecast.ir.rewrite import Rewriter
from tilecast.ir.tile import Array, Dot, Grid, GridAxis, Index, Load, Store
from tilecast.ir.values import Axis, Facts, Type, Value, constant
from tilecast.layout.shared import LINE_BYTES
from tilecast.lowering.gpu.alignment import VECTOR_BYTES, is_aligned, number, unit_axis
from tilecast.lowering.gpu.choices import Family
from tilecast.lowering.gpu.planning.tiling import Extents
from tilecast.lowering.gpu.products.dots import untransposed
from tilecast.lowering.gpu.products.instructions import usable_instructions
from tilecast.lowering.schedule import Sample
from tilecast.targets.target import GpuTarget

LEAST_WORK = 1 << 29
"""Multiply-adds below which a further launch costs more than it saves."""

LEAST_REUSE = 512


_written_in = once_each(written_roots)


@once_each
def _dots_in(grid: Grid) -> list[Dot]:
    return [op for op in walk(grid) if isinstance(op, Dot)]


def worth_repacking(
    grid: Grid, target: GpuTarget, family: Family, extents: Extents, sample: Sample
) -> dict[Value, int]:
    """The loaded operands to copy, each with the axis of its array that should be contiguous."""
    found = {}
    for op in _dots_in(grid) if target.asynchronous_copies else ():
        m, k, n = (extents[each] for each in (*op.a.shape, op.b.shape[1]))
        for operand, k_axis, reuse in ((op.a, 1, n), (op.b, 0, m)):
            tile, flipped = untransposed(operand)
            load = tile.op
            if m * k * n * extents.scalars < LEAST_WORK or reuse < LEAST_REUSE or not isinstance(load, Load):
                continue
            spans = {index.along: axis for axis, index in enumerate(load.indices) if index.along is not None}
            sizes = [
                (number(size, sample), number(stride, sample))
                for size, stride in zip(load.array.shape, load.array.strides)
            ]
            # An array that repeats itself would grow, and a small corner of a large one is not worth the whole.
            dense = all(size == 1 or stride for size, stride in sizes)
            whole = all((sizes[axis][0] or 0) <= 2 * extents[tile.shape[along]] for along, axis in spans.items())
            plain = len(spans) == 2 and not load.array.packed and not any(each.value.shape for each in load.indices)
            if (
                not (plain and dense and whole)
                or root(load.array.pointer) in _written_in(grid)
                or load.effect != "reads"
            ):
                continue
            usable = usable_instructions(op, target, family, None)
            inner = unit_axis(load.array, load.indices)
            along_k, across = spans[k_axis ^ flipped], spans[1 - (k_axis ^ flipped)]
            # Threads read a vector across K at a time, and matrix units transpose only 16-bit values.
            wanted = across if not usable else inner if inner is not None and tile.dtype.itemsize == 2 else along_k
            if wanted != inner or not is_aligned(load, sample):
                found[tile] = wanted
    return found


def repack_operands(program: Program, chosen: Mapping[Value, int]) -> tuple[Program, list[Grid]]:
    """Also gives the grids that were added."""
    rewriter = _Repack(chosen)
    return rewriter.program(program), rewriter.added


class _Repack(Rewriter):
    def __init__(self, chosen: Mapping[Value, int]) -> None:
        super().__init__()
        self.chosen = chosen
        self.added: list[Grid] = []
        self.copies: dict[tuple[Array, int], Array] = {}

    def visit(self, op: Op) -> None:
        if isinstance(op, Grid):
            self.copies = {}
            for load in (each for each in walk(op) if isinstance(each, Load) and each.result in self.chosen):
                key = (load.array, self.chosen[load.result])
                if key not in self.copies:
                    other = next(k for k, index in enumerate(load.indices) if index.along is not None and k != key[1])
                    self.copies[key] = self.pack(self[load.array], key[1], other)
        if isinstance(op, Load) and op.result in self.chosen:
            self.clone(op, array=self.copies[op.array, self.chosen[op.result]])
        else:
            self.copy(op)

    def pack(self, array: Array, inner: int, other: int) -> Array:
        """Each row of the copy starts a line of the cache."""
        builder, index, line = self.builder, array.shape[0].dtype, LINE_BYTES // array.dtype.itemsize
        order = [*(axis for axis in range(len(array.shape)) if axis not in (inner, other)), other, inner]
        sizes = [*(array.shape[axis] for axis in order[:-1]), (array.shape[inner] + (line - 1)) // line * line]
        name = f"packed_{array.pointer.name or 'operand'}"
        pointer = Value(Type(array.dtype, space="global"), name, Facts(0, 0, VECTOR_BYTES))
        builder.emit(Allocate(pointer, tuple(sizes)))
        strides, stride = {}, constant(1, index)
        for axis, size in zip(reversed(order), reversed(sizes)):
            strides[axis], stride = stride.named(f"{name}_stride{axis}"), stride * size
        packed = replace(array, pointer=pointer, strides=tuple(strides[axis] for axis in range(len(order))))
        axes = {other: Axis("row"), inner: Axis("column")}
        bounds = {
            axis: (Value(Type(index), axes[axis].name if axis in axes else "plane"), Value(Type(index)))
            for axis in order
        }

        def copy(*_: Value) -> None:
            along = {other: 0, inner: 1}
            indices = tuple(Index(bounds[axis][0], along.get(axis), checked=False) for axis in range(len(order)))
            tile = Value(Type(array.dtype, (axes[other], axes[inner])))
            builder.emit(Load(tile, array, indices, constant(0, array.dtype)))
            builder.emit(Store(packed, indices, tile))

        ranges = tuple(GridAxis(axes.get(axis), constant(0, index), array.shape[axis]) for axis in order)
        self.added.append(
            builder.emit(Grid(ranges, builder.block([each for axis in order for each in bounds[axis]], copy)))
        )
        return packed
