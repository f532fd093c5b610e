"""Joins rows that lie end to end into one, so that a short last axis, such as an image's channels, fills vectors.

The host decides at each call, and changes only the grid's bounds: `m` rows of `n` become one of `m * n`.
"""

from collections.abc import Mapping
from dataclasses import replace

from tilecast.dtypes import DType
from tilecast.ir.analysis import once_each, use_counts
from tilecast.ir.builder import Builder
from tilecast.ir.ops import Elementwise, Op, operands_of, results_of
from tilecast.ir.program import Program
from tilecast.ir.rewrite import Rewriter
from tilecast.ir.tile import Arrange, Array, Grid, GridAxis, Load, Store
from tilecast.ir.values import INDEX_LIMIT, Axis, Dimension, Facts, Shape, Type, Value, constant
from tilecast.lowering.schedule import Sample, Schedule

_SHORT, _RUN = 64, 1 << 14
"""A whole axis shorter than the first becomes one of the grid's, with tiles of the second."""


def find_mergeable(program: Program, schedule: Schedule, sample: Sample) -> frozenset[Grid]:
    """Not where the last axis is fixed to short tiles, nor a whole one whose rows lie apart in this call.

    Vectors then do better down the rows.
    """

    def is_worth(grid: Grid, shape: Shape) -> bool:
        if isinstance(last := shape[-1], Axis):
            return (last.pinned or dict(schedule.tiles).get(last.name, _RUN)) >= _RUN // 16
        return all(sample.get(each.strides[-2], each.strides[-2].constant) == last for each in _arrays(grid))

    grids = (op for op in program.body.ops if isinstance(op, Grid))
    return frozenset(grid for grid in grids if (shape := _only_shape(grid)) and is_worth(grid, shape))


def merge_rows(program: Program, grids: frozenset[Grid]) -> Program:
    """The program's own host values stay what they were, and each call gives the same loops."""
    known = _earlier_merges(program)
    if grids and grids not in known:
        with Builder() as host:
            for op in program.body.ops:
                if isinstance(op, Grid) and op in grids:
                    host.location = op.location
                    _Merger(op, _only_shape(op), program.index).emit()
                else:
                    host.scopes[-1].ops.append(op)
            known[grids] = replace(program, body=replace(program.body, ops=tuple(host.scopes[-1].ops)))
    return known.get(grids, program)


@once_each
def _earlier_merges(_: Program) -> dict[frozenset[Grid], Program]:
    return {}


def _arrays(grid: Grid) -> list[Array]:
    return [op.array for op in grid.body.ops if isinstance(op, Load | Store)]


def _starts(grid: Grid) -> dict[Dimension, Value]:
    return {each.axis: start for each, start in zip(grid.axes, grid.body.params[::2]) if each.axis}


@once_each
def _only_shape(grid: Grid) -> Shape:
    """The shape of every tile, if the grid works element by element and never asks where an element is; else ()."""
    ops, starts = grid.body.ops, _starts(grid)
    shapes = {each.shape for op in ops for each in (*operands_of(op), *results_of(op)) if each.shape}
    if len(shapes) != 1 or len(shape := shapes.pop()) < 2 or not all(_is_plain(op, shape, starts) for op in ops):
        return ()
    tiled = shape[:-1] if isinstance(shape[-1], int) and 0 < shape[-1] < _SHORT else shape
    uses, accesses = use_counts(grid.body), len(_arrays(grid))
    whole = all(each.axis and each.start.constant == 0 for each in grid.axes) and len(tiled) == len(starts)
    unplaced = all(uses[each] == accesses > 0 for each in starts.values())
    unplaced &= not any(uses[each] for each in grid.body.params[1::2])
    return shape if whole and unplaced and set(tiled) == set(starts) else ()


def _is_plain(op: Op, shape: Shape, starts: Mapping[Dimension, Value]) -> bool:
    if not isinstance(op, Load | Store):
        return isinstance(op, Elementwise) or (isinstance(op, Arrange) and not op.source.shape)
    if op.array.packed or [each.along for each in op.indices] != list(range(len(shape))):
        return False
    return op.array.strides[-1].constant == 1 and all(
        not each.checked and (each.value is starts[size] if size in starts else each.value.constant == 0)
        for each, size in zip(op.indices, shape)
    )


class _Merger(Rewriter):
    def __init__(self, grid: Grid, shape: Shape, index: DType) -> None:
        super().__init__()
        self.grid, self.index, self.limit = grid, index, INDEX_LIMIT if index.itemsize == 4 else 1 << 60
        self.axes = tuple(size if isinstance(size, Axis) else Axis("run", _RUN) for size in shape)
        stops: dict[object, Value] = {each.axis: each.stop for each in grid.axes}
        self.stops = self.merged([stops[size] if isinstance(size, Axis) else constant(size, index) for size in shape])
        self.starts = [Value(Type(index), axis.name, Facts(0, self.limit - 1)) for axis in self.axes]

    def merged(self, stops: list[Value]) -> tuple[Value, ...]:
        """From the last axis outward, each joins the row while every array's stride is the row's length so far."""
        builder, arrays = self.builder, _arrays(self.grid)
        *outer, row = (builder.maximum(stop, 0) for stop in stops)
        joined: list[Value] = []
        for k in reversed(range(len(outer))):
            joined = [builder.all([*joined, *(each.strides[k].equal(row) for each in arrays)]).named("dense")]
            row = builder.minimum(builder.maximum(row * builder.where(joined[0], outer[k], 1), 0), self.limit)
            outer[k] = builder.where(joined[0], builder.minimum(outer[k], 1), outer[k])
        return *outer, row

    def emit(self) -> None:
        axes = tuple(GridAxis(axis, constant(0, self.index), stop) for axis, stop in zip(self.axes, self.stops))
        params = [each for start in self.starts for each in (start, Value(Type(self.index)))]
        self.builder.emit(Grid(axes, self.builder.block(params, lambda *_: self.contents(self.grid.body))))

    def retype(self, old: Value) -> Type:
        return Type(old.dtype, self.axes) if old.shape else old.type

    def visit(self, op: Op) -> None:
        if isinstance(op, Load | Store):
            indices = tuple(replace(each, value=start) for each, start in zip(op.indices, self.starts))
            self.clone(op, array=replace(op.array, shape=self.stops), indices=indices)
        else:
            self.copy(op)
