"""Host code that shares a grid's programs among the workers."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce

from tilecast import dtypes
from tilecast.ir.ops import walk
from tilecast.ir.program import Processors
from tilecast.ir.tile import Dot, Grid
from tilecast.ir.values import Axis, Type, Value, active
from tilecast.lowering.cpu.sizes import Sizes
from tilecast.lowering.cpu.work import Work, ceiling, extent, product, wide
from tilecast.targets.c import CpuTarget

_LEAST_CYCLES = 40_000
"""A worker that would get less than this is not worth waking."""

_MOST_CYCLES = 1 << 27
"""Ctrl-C takes effect between blocks, so a long launch has many."""

_BLOCKS_PER_WORKER = 32


@dataclass(frozen=True)
class _Cutting:
    """A tile of a dot is at least `shortest`, and costs as if it were longer by `overhead`.

    Each worker should get one of `shares` tiles. Many short ones let a worker that was held up be made up for.
    """

    shortest: int
    overhead: int
    shares: tuple[int, ...]


_PACKING_AGAIN = _Cutting(96, 24, (1,))
_READING_PANELS = _Cutting(48, 4, (1, 2, 4, 8))


class Partition:
    """`steps` are the tile lengths of this call, and `counts` the tiles along each axis."""

    steps: list[Value]
    counts: list[Value]

    def __init__(self, grid: Grid, sizes: Sizes, exact: Collection[Axis], target: CpuTarget) -> None:
        builder, lanes = active(), target.lanes
        self.axes = [each.axis for each in grid.axes]
        self.extents = [extent(each.start, each.stop) for each in grid.axes]
        self.work = Work(grid, lanes)
        self.cycles = self.work.total() // lanes
        processors = builder.emit(Processors(Value(Type(dtypes.int64), "processors"))).result
        self.workers = builder.minimum(self.cycles // _LEAST_CYCLES + 1, processors)
        self.capacities = [sizes.capacity(axis or 1) for axis in self.axes]
        self.granules = list(self.capacities)
        dots = [op for op in walk(grid.body) if isinstance(op, Dot) and sizes.thin_axis(op) is None]
        self.packed = {size for op in dots for size in op.result.shape}
        self.free = [k for k, axis in enumerate(self.axes) if axis and axis not in exact]
        self.longest = list(map(wide, self.capacities))
        for k in self.free:
            axis = self.axes[k]
            assert axis is not None
            self.granules[k] = _granule(self.capacities[k], sizes.dot_rows.get(axis))
            # Rows that are read in passes should wait in the core's own cache.
            if axis not in self.packed and (each := self.work.bytes_read_again(axis)).constant != 0:
                fitting = wide(target.l2_bytes // 4) // builder.maximum(each, 1)
                self.longest[k] = builder.minimum(self.longest[k], builder.maximum(fitting, self.granules[k]))
        self.limits: list[tuple[Value, Value]] = []
        self.cut(())

    @property
    def programs(self) -> Value:
        return product(self.counts)

    @property
    def blocks(self) -> Value:
        """The tasks that workers take in turn."""
        builder = active()
        most = builder.where(self.workers > 1, self.workers * _BLOCKS_PER_WORKER, 1)
        for limit, holds in self.limits:
            most = builder.where(holds, builder.minimum(most, limit // self.workers * self.workers), most)
        most = builder.maximum(most, builder.minimum(self.cycles // _MOST_CYCLES, 1 << 16))
        return builder.minimum(self.programs, most)

    def limit_blocks(self, limit: Value, condition: Value) -> None:
        """`limit` is at least the count of workers wherever `condition` holds."""
        self.limits.append((limit, condition))

    def cut_finer(self, rows: Collection[object], condition: Value) -> None:
        """If `condition` holds, the dots along these axes find their panels packed, so short tiles cost little."""
        before = self.steps, self.counts
        self.cut(rows)
        self.steps, self.counts = (
            [active().where(condition, new, old) for new, old in zip(*pair)]
            for pair in zip((self.steps, self.counts), before)
        )

    def cut(self, cheap: Collection[object]) -> None:
        self.steps = list(self.longest)
        self.counts = list(map(ceiling, self.extents, self.steps))
        for k in self.free:
            axis = self.axes[k]
            self.shorten(k, _READING_PANELS if axis in cheap else _PACKING_AGAIN if axis in self.packed else None)

    def shorten(self, k: int, cutting: _Cutting | None) -> None:
        """Evens out an axis's tiles, and adds more where that lets the last worker finish sooner."""
        builder, workers, granule = active(), self.workers, self.granules[k]
        others = builder.maximum(product(self.counts[:k] + self.counts[k + 1 :]), 1)
        length, least = builder.maximum(self.extents[k], 1), builder.maximum(self.counts[k], 1)

        def step_for(count: Value) -> Value:
            return ceiling(ceiling(length, builder.maximum(count, least)), granule) * granule

        if cutting is None:
            self.steps[k] = step_for(ceiling(builder.where(workers > 1, workers * 4, 1), others))
        else:
            filled = ceiling(others * least, workers) * workers
            counts = [filled // others, least + 1, *(ceiling(filled * share, others) for share in cutting.shares)]
            longest, shortest = step_for(least), ceiling(wide(cutting.shortest), granule) * granule
            steps = [builder.minimum(builder.maximum(step_for(count), shortest), longest) for count in counts]

            def time(step: Value) -> Value:
                waiting = builder.where(workers > 1, step // 4, 0) if len(cutting.shares) > 1 else 0
                return ceiling(others * ceiling(length, step), workers) * (step + cutting.overhead) + waiting

            self.steps[k] = reduce(
                lambda best, step: builder.where(time(step) < time(best), step, best), steps, longest
            )
        self.counts[k] = builder.where(self.counts[k] > 0, ceiling(length, self.steps[k]), 0)


def _granule(capacity: int, dot_rows: int | None) -> int:
    """Tiles keep to whole microkernels or whole cache lines, where they are long enough to."""
    wanted = (dot_rows,) if dot_rows else (64,) * (capacity >= 512) + (16,) * (capacity >= 128)
    return next((each for each in wanted if capacity % each == 0), 1)
