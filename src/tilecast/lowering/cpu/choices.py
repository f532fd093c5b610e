"""What a call decides. Sizes matter in two ways only: a dot may be thin, and a small grid may hold a long sum."""

from dataclasses import dataclass, field
from math import prod

from tilecast.ir.analysis import once_each
from tilecast.ir.ops import walk
from tilecast.ir.tile import Dot, Grid
from tilecast.ir.values import INDEX_LIMIT, Axis
from tilecast.lowering.assumptions import Assumption, Volume
from tilecast.lowering.cpu.blocking import THIN
from tilecast.lowering.cpu.sizes import choose_lengths, loop_bounds
from tilecast.lowering.schedule import Sample, Schedule, span
from tilecast.lowering.splitting import find_reduction
from tilecast.targets.c import CpuTarget

_SHARES = 32
_LONG_LOOP, _FEW_RESULTS, _MUCH_WORK = 1 << 15, 1 << 14, 1 << 20


@dataclass(frozen=True)
class GridChoice:
    """The longest tile along each axis, which only `exact` axes always reach. `split` programs share a sum."""

    lengths: tuple[tuple[Axis, int], ...]
    exact: frozenset[Axis]
    split: int
    assumptions: tuple[Assumption, ...] = field(default=(), compare=False)

    def step(self, axis: Axis) -> int:
        """Each share of a split loop starts at a multiple of this."""
        length = dict(self.lengths)[axis]
        return length if axis in self.exact else min(length, 256)


class _Chooser:
    def __init__(self, grid: Grid) -> None:
        self.bounds = loop_bounds(grid)
        sizes = [size for op in walk(grid.body) if isinstance(op, Dot) for size in op.result.shape]
        self.dot_axes = [size for size in dict.fromkeys(sizes) if isinstance(size, Axis)]
        self.reduction = find_reduction(grid)
        self.made: dict[object, GridChoice] = {}

    def choose(self, grid: Grid, target: CpuTarget, schedule: Schedule, sample: Sample) -> GridChoice:
        named = dict(schedule.tiles)
        extents = {axis: span(*self.bounds[axis], sample) for axis in self.dot_axes}
        thin = {axis: 1 if extent == 1 else THIN for axis, extent in extents.items() if 0 < extent <= THIN}
        given = thin | {axis: length for axis in self.bounds if (length := axis.pinned or named.get(axis.name))}
        split = self.split(grid, schedule, sample)
        key = (target, tuple(given.items()), tuple(thin), split, schedule.split)
        if key not in self.made:
            assumed = [Volume((self.bounds[axis],), 0, most) for axis, most in thin.items() if given[axis] == most]
            if split > 1 and not schedule.split:
                assumed.append(Volume(tuple((each.start, each.stop) for each in grid.axes), 0, _FEW_RESULTS))
            lengths = tuple(choose_lengths(grid, target, given).items())
            self.made[key] = GridChoice(lengths, frozenset(given), split, tuple(assumed))
        return self.made[key]

    def split(self, grid: Grid, schedule: Schedule, sample: Sample) -> int:
        if self.reduction is None or schedule.split:
            return (self.reduction and schedule.split) or 1
        loop = self.reduction.loop
        results = prod(span(each.start, each.stop, sample) for each in grid.axes)
        results *= max(prod(size for size in each.shape if isinstance(size, int)) for each in loop.results)
        terms = span(loop.start, loop.stop, sample)
        if (loop.axis.pinned or dict(schedule.tiles).get(loop.axis.name, 1)) * _SHARES > INDEX_LIMIT:
            return 1
        return _SHARES if terms >= _LONG_LOOP and results <= _FEW_RESULTS and terms * results >= _MUCH_WORK else 1


_chooser_for = once_each(_Chooser)


def choose_for_grid(grid: Grid, target: CpuTarget, schedule: Schedule, sample: Sample) -> GridChoice:
    return _chooser_for(grid).choose(grid, target, schedule, sample)
