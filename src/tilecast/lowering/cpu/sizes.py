"""Chooses the length of each loop's tiles.

A length is a capacity. Loops run over the valid positions only, and a grid cuts its tiles shorter at run time when
that keeps more workers busy, so one choice serves every size.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import lcm, prod

from tilecast import dtypes
from tilecast.ir.analysis import tile_loops, users
from tilecast.ir.ops import Op, results_of, walk
from tilecast.ir.tile import Dot, Grid, Load, Store, TileLoop
from tilecast.ir.values import Axis, Dimension, Shape, Value
from tilecast.lowering.cpu.blocking import ROW_MULTIPLE, THIN, choose_blocking
from tilecast.lowering.cpu.fusion import Nest, Steps
from tilecast.lowering.cpu.orientation import Orientation
from tilecast.lowering.cpu.scratch import round_up
from tilecast.lowering.cpu.staging import stage_tiles
from tilecast.targets.c import CpuTarget

# Elements of a tile that is visited once, that is visited again, and that is transposed.
_STREAMED, _REVISITED, _TURNED = 1 << 18, 1 << 13, 1 << 16
_REREAD = 1 << 15
"""Of a loop's tile that is loaded twice. Each step ends in reductions across lanes, which cost more than L2 does."""
_LONG_ROW, _FEW_ROWS = 2048, 4
_KEPT_BYTES = 4 << 20


@dataclass(frozen=True)
class Sizes:
    """`dot_rows` has the rows of the packed dots, each with the multiple to which microkernels may overrun it."""

    lengths: Mapping[Axis, int]
    dot_rows: Mapping[Dimension, int] = field(default_factory=dict)

    def capacity(self, size: Dimension) -> int:
        return size if isinstance(size, int) else self.lengths.get(size, 1 << 20)

    def room(self, size: Dimension) -> int:
        """The positions that scratch holds along an axis."""
        return round_up(self.capacity(size), self.dot_rows.get(size, 1))

    def thin_axis(self, op: Dot) -> int | None:
        """The axis of a dot's result that is too short for packing to pay, if one is."""
        rows, columns = map(self.capacity, op.result.shape)
        return None if min(rows, columns) > THIN else int(columns < rows)

    def is_packed(self, op: Dot) -> bool:
        return self.thin_axis(op) is None and op.a.shape[1] != 0


def sizes_of(grid: Grid, target: CpuTarget, lengths: Mapping[Axis, int]) -> Sizes:
    plain, multiples = Sizes(lengths), dict[Dimension, int]()
    for op in walk(grid.body):
        if isinstance(op, Dot) and plain.is_packed(op):
            rows, columns = op.result.shape
            multiples[rows] = lcm(multiples.get(rows, 1), choose_blocking(op, target, plain.capacity(columns)).rows)
    return Sizes(lengths, multiples)


def loop_bounds(grid: Grid) -> dict[Axis, tuple[Value, Value]]:
    return {loop.axis: (loop.start, loop.stop) for loop in tile_loops(grid) if loop.axis}


def plan_steps(grid: Grid, target: CpuTarget, sizes: Sizes) -> Steps:
    formulas = stage_tiles(grid.body)
    orientation = Orientation(grid.body, formulas, target.lanes, lambda op: int(sizes.thin_axis(op) != 1))
    return Steps(formulas, orientation)


def choose_lengths(grid: Grid, target: CpuTarget, given: Mapping[Axis, int]) -> dict[Axis, int]:
    bounds = loop_bounds(grid)
    lengths = {axis: given[axis] for axis in bounds if axis in given}
    steps = plan_steps(grid, target, Sizes(lengths))
    for_dots = _dot_lengths(grid, target, steps, Sizes(lengths))
    free = [axis for axis in bounds if axis not in lengths]
    lengths = dict.fromkeys(free, 1) | for_dots | lengths
    tiles = [value for op in walk(grid.body) for value in results_of(op)]
    # A tile with all three axes of a dot would be huge, should a transpose need it in scratch.
    kept = [value for value in tiles if steps.formulas.is_kept(value) or _rank(value.shape) > 2]
    _shrink(lengths, [axis for axis in free if axis in for_dots], kept)
    _grow(lengths, [axis for axis in free if axis not in for_dots], grid, steps, tiles)
    for axis in free:
        start, stop = bounds[axis]
        lengths[axis] = max(min(lengths[axis], stop.facts.high - start.facts.low), 1)
    return lengths


def _dot_lengths(grid: Grid, target: CpuTarget, steps: Steps, given: Sizes) -> dict[Axis, int]:
    """Large tiles pack each operand few times. A product that is worked on within its loop must stay in cache."""
    lengths: dict[Axis, int] = {}
    for op, is_passing in _dots(grid):
        (rows, columns), terms = op.result.shape, op.a.shape[1]
        if (thin := given.thin_axis(op)) is not None:
            runs_along_terms = streamed_axis(op, thin, steps.orientation) == thin
            wanted = {terms: 8192, op.result.shape[1 - thin]: 256 if runs_along_terms else 4096}
        elif is_passing:
            wanted = {rows: 96, columns: 256, terms: 256}
        else:
            blocking = choose_blocking(op, target, 1024)
            wanted = {rows: 768, columns: blocking.block_columns, terms: blocking.depth * blocking.group}
        for axis, length in wanted.items():
            if isinstance(axis, Axis):
                lengths[axis] = min(lengths.get(axis, length), length)
    return lengths


def _dots(grid: Grid) -> list[tuple[Dot, bool]]:
    """Each dot, and whether something other than a sum of products uses it."""
    uses = users(grid.body)
    return [
        (op, not all(isinstance(user, TileLoop | Dot) for user in uses[op.result]) and op not in grid.body.ops)
        for op in walk(grid.body)
        if isinstance(op, Dot)
    ]


def streamed_axis(op: Dot, thin: int, orientation: Orientation) -> int:
    """The axis along which the large operand of a thin dot lies. It equals `thin` where that is the summed one."""
    large = op.a if thin else op.b
    axis = orientation.favourite(large.shape, orientation.formulas.leaves(large))
    assert axis is not None
    return axis


def _elements(shape: Shape, lengths: Mapping[Axis, int]) -> int:
    return prod(size if isinstance(size, int) else lengths[size] for size in shape)


def _is_expanded_later(grid: Grid, tiles: list[Value]) -> bool:
    """Splitting complex numbers and packing nibbles may put tiles in scratch that are only streamed now."""
    packs = any(isinstance(op, Store) and op.array.packed for op in walk(grid.body))
    return packs or any(dtypes.is_complex(each.dtype) for each in tiles)


def _rank(shape: Shape) -> int:
    return len(shape) - shape.count(1)


def _shrink(lengths: dict[Axis, int], axes: list[Axis], kept: list[Value]) -> None:
    """Tiles of one shape mostly take over each other's memory, so each shape counts once."""
    shapes = {value.shape: value.dtype.itemsize for value in sorted(kept, key=lambda each: each.dtype.itemsize)}
    while shapes:
        sizes = {shape: _elements(shape, lengths) * itemsize for shape, itemsize in shapes.items()}
        largest = max(sizes, key=sizes.__getitem__)
        axis = max((axis for axis in axes if axis in largest), key=lengths.__getitem__, default=None)
        if sum(sizes.values()) <= _KEPT_BYTES or axis is None or lengths[axis] <= ROW_MULTIPLE:
            return
        lengths[axis] = round_up(lengths[axis] // 2, ROW_MULTIPLE if lengths[axis] % 3 == 0 else 1)


def _grow(lengths: dict[Axis, int], axes: list[Axis], grid: Grid, steps: Steps, tiles: list[Value]) -> None:
    """Doubles axes in turn, first those that memory runs along, while every tile stays within its limit."""
    limits, runs = _limits(grid, steps)
    ranks = {axis: max((_rank(shape) for shape in limits if axis in shape), default=0) for axis in axes}
    inner = [axis for axis in axes if (axis, ranks[axis]) in runs]

    def fits(axis: Axis, trial: Mapping[Axis, int], eased: Mapping[int, int]) -> bool:
        kept = (each for each in tiles if eased and axis in each.shape and steps.formulas.is_kept(each))
        return sum(_elements(each.shape, trial) * each.dtype.itemsize for each in kept) <= _KEPT_BYTES and all(
            _elements(shape, trial) <= eased.get(most, most) for shape, most in limits.items() if axis in shape
        )

    def double(group: Iterable[Axis], longest: int, eased: Mapping[int, int]) -> bool:
        grew = False
        for axis in group:
            if 2 * lengths[axis] <= longest and fits(axis, lengths | {axis: 2 * lengths[axis]}, eased):
                lengths[axis], grew = 2 * lengths[axis], True
        return grew

    lengths |= dict.fromkeys(inner, steps.orientation.lanes)
    outer = [axis for axis in reversed(axes) if axis not in inner]
    for group, longest in ((inner, _LONG_ROW), (outer, _FEW_ROWS), (inner, _STREAMED), (outer, _STREAMED)):
        while double(group, longest, {}):
            pass
    if _is_expanded_later(grid, tiles):
        return
    # Limits give way where runs would be short, beside a long axis that is taken whole, or a program would be tiny,
    # should its rows turn out short.
    for group, longest, eased in (
        (inner, 128, {_REVISITED: 1 << 19, _REREAD: 1 << 19, _STREAMED: 1 << 30}),
        (inner, _LONG_ROW, {_STREAMED: 1 << 30}),
        (outer, 8 * _FEW_ROWS, {_STREAMED: 8 * _STREAMED}),
    ):
        while double(group, longest, eased):
            pass


def _limits(grid: Grid, steps: Steps) -> tuple[dict[Shape, int], set[tuple[Dimension, int]]]:
    """The most elements for each shape of tile, and the axes that vectors run along, each with its tile's rank."""
    limits: dict[Shape, int] = {}
    runs: set[tuple[Dimension, int]] = set()
    visits: Counter[Op | None] = Counter()
    looped = {op.axis for op in walk(grid.body) if isinstance(op, TileLoop)}

    def limit(shape: Shape, most: int) -> None:
        limits[shape] = min(limits.get(shape, most), most)

    for step in steps.all(grid.body):
        for value in step.results if isinstance(step, Nest) else results_of(step):
            limit(value.shape, _REVISITED)
        if isinstance(step, Nest):
            limit(step.shape, _STREAMED)
            runs.add((step.shape[-1 if step.axis is None else step.axis], _rank(step.shape)))
            for value in dict.fromkeys(use.value for use in step.inputs if isinstance(use.value.op, Load)):
                visits[value.op] += 1
                again = _REREAD if looped & set(value.shape) else _REVISITED
                limit(value.shape, _STREAMED if visits[value.op] == 1 else again)
            for value, source_axis, _ in steps.orientation.crossings(step.inputs, step.axis):
                limit(value.shape, _TURNED)
                runs.add((value.shape[source_axis], _rank(value.shape)))
    return limits, runs
