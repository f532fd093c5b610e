"""Default tile sizes and thread counts for a grid. They depend on sizes only through the nearest power of two."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import log2, prod

from tilecast.errors import ArgumentError
from tilecast.ir.analysis import once_each
from tilecast.ir.ops import For, While, results_of, walk
from tilecast.ir.tile import Access, Atomic, Dot, Grid, GridAxis, Load, TileLoop, accessed
from tilecast.ir.values import Axis, Dimension, Shape, Value
from tilecast.layout.shared import LINE_BYTES
from tilecast.lowering.gpu.alignment import accesses, element_bits, loops_of, number
from tilecast.lowering.gpu.choices import GridChoice, padded
from tilecast.lowering.gpu.programs import MOST_BLOCKS
from tilecast.lowering.gpu.vectors import inner_axis
from tilecast.lowering.schedule import Sample, Schedule
from tilecast.lowering.splitting import find_reduction
from tilecast.targets.target import GpuTarget

UNKNOWN_EXTENT = 4096
WIDEST_ROW = 512
MOST_PER_THREAD = 64
LEAST_SHARE = 8
MINOR = 32
LARGE = 1 << 20
MOST_LOADED_BITS = 64


@dataclass(frozen=True)
class Extents:
    """Roughly how long each axis is, and how many programs the scalar axes make. `huge` is exact."""

    axes: tuple[tuple[Axis, int], ...] = ()
    scalars: int = 1
    huge: bool = False

    def __getitem__(self, dimension: Dimension) -> int:
        return dimension if isinstance(dimension, int) else dict(self.axes).get(dimension, UNKNOWN_EXTENT)

    def tiles(self, axis: Axis, step: int) -> int:
        return -(-self[axis] // step)


def _rounded(extent: int) -> int:
    return 1 if extent <= 1 else max(1 << round(log2(extent)), 16)


@once_each
def _measures(grid: Grid) -> tuple[list[tuple[Axis, Value]], list[GridAxis | TileLoop]]:
    """Each axis with the size of each array that it runs along, and all the loops."""
    sizes = [
        (dimension, size)
        for op in accesses(grid)
        for size, index in zip(op.array.shape, op.indices)
        if index.along is not None and isinstance(dimension := accessed(op).shape[index.along], Axis)
    ]
    return sizes, [*grid.axes, *(op for op in walk(grid) if isinstance(op, TileLoop))]


def measure_extents(grid: Grid, sample: Sample) -> Extents:
    """A loop whose bounds come from the device is taken to be as long as an array that it runs along."""
    sizes, loops = _measures(grid)
    found = {axis: extent for axis, size in sizes if (extent := number(size, sample)) is not None}
    lengths = []
    for loop in loops:
        start, stop = number(loop.start, sample), number(loop.stop, sample)
        lengths.append(UNKNOWN_EXTENT if start is None or stop is None else max(stop - start, 0))
        if loop.axis and start is not None and stop is not None:
            found[loop.axis] = stop - start
    scalars = prod(length for length, each in zip(lengths, grid.axes) if each.axis is None)
    # Short axes share a class, but for those of a large grid, where most threads would then have nothing to do.
    exact = scalars * prod(found.values()) >= LARGE and not any(isinstance(op, Dot) for op in walk(grid))
    rounded = {
        axis: 1 << (size - 1).bit_length() if exact and 1 < size <= 8 else _rounded(size)
        for axis, size in found.items()
    }
    axes = tuple((axis, rounded[axis]) for axis in loops_of(grid) if axis in found)
    return Extents(axes, _rounded(scalars), prod(lengths[: len(grid.axes)]) >= MOST_BLOCKS // 2)


@once_each
def shapes_of(grid: Grid) -> Mapping[Shape, int]:
    """Each shape of tile in a grid, with the bytes in the widest element that a tile of that shape has."""
    shapes: dict[Shape, int] = {}
    for value in (value for op in walk(grid) for value in results_of(op) if value.shape):
        shapes[value.shape] = max(shapes.get(value.shape, 0), value.dtype.itemsize)
    return shapes


def pinned_steps(grid: Grid, schedule: Schedule) -> dict[Axis, int]:
    named = dict(schedule.tiles)
    return {axis: step for axis in loops_of(grid) if (step := axis.pinned or named.get(axis.name))}


def largest_tile(grid: Grid, choice: GridChoice) -> int:
    return max((prod(map(choice.length, shape)) for shape in shapes_of(grid)), default=0)


def count_programs(grid: Grid, extents: Extents, steps: Mapping[Axis, int]) -> int:
    return extents.scalars * prod(extents.tiles(each.axis, steps[each.axis]) for each in grid.axes if each.axis)


def scheduled_threads(schedule: Schedule, target: GpuTarget) -> int | None:
    if schedule.warps is None:
        return None
    if schedule.warps.bit_count() != 1 or schedule.warps * target.warp > target.max_threads:
        most = target.max_threads // target.warp
        raise ArgumentError(f"warps must be a power of two, and at most {most} on {target.name}, not {schedule.warps}")
    return schedule.warps * target.warp


def _major_accesses(grid: Grid, extents: Extents) -> list[Access]:
    """All but those that move little beside the largest, such as one value for each long row."""
    moved = {op: prod(extents[each] for each in accessed(op).shape) * element_bits(op.array) for op in accesses(grid)}
    most = max(moved.values(), default=0)
    return [op for op, bits in moved.items() if bits * MINOR >= most]


def _collides(op: Atomic, parallel: Sequence[Axis]) -> bool:
    """Whether it sums over an axis of the grid, or has no part of its array to itself."""
    spanned = {op.result.shape[index.along] for index in op.indices if index.along is not None}
    return spanned.isdisjoint(parallel) or any(axis not in op.result.shape for axis in parallel)


def _crowding(major: Sequence[Access]) -> int:
    """How many times smaller a tile should be, since a thread holds its part of every load at once."""
    loaded = sum(element_bits(op.array) for op in major if isinstance(op, Load))
    return 1 if loaded <= MOST_LOADED_BITS else 2 if loaded <= 2 * MOST_LOADED_BITS else 4


def _reads_twice(major: Sequence[Access], sequential: Sequence[Axis]) -> bool:
    """Whether two loops run along one array."""
    loads = [op for op in major if isinstance(op, Load)]
    passes = {(op.array.pointer, axis) for op in loads for axis in sequential if axis in op.result.shape[-1:]}
    return len(passes) > len({pointer for pointer, _ in passes})


def tile_stream(
    grid: Grid, target: GpuTarget, schedule: Schedule, extents: Extents, fixed: Mapping[Axis, int]
) -> GridChoice:
    """Tiles for work that memory bounds: whole lines first, then long rows, then enough for each thread to do.

    `fixed` steps stay, as do those that the kernel or the schedule pins.
    """
    shapes, fixed = shapes_of(grid), {**fixed, **pinned_steps(grid, schedule)}
    steps = dict.fromkeys(loops_of(grid), 1) | fixed
    parallel = [each.axis for each in grid.axes if each.axis]
    lines: dict[Axis, int] = {}
    narrowest = 32
    major = _major_accesses(grid, extents)
    for op in major:
        inner = inner_axis(op.array, op.indices)
        narrowest = min(narrowest, max(element_bits(op.array), 16)) if accessed(op).shape else narrowest
        if inner is not None and isinstance(axis := accessed(op).shape[inner], Axis):
            lines[axis] = max(lines.get(axis, 0), 8 * LINE_BYTES // max(element_bits(op.array), 16))
    sequential = [axis for axis in steps if axis not in parallel]
    unrolled = any(isinstance(op, Dot) for op in walk(grid))
    colliding = [op for op in accesses(grid) if isinstance(op, Atomic) and op.result.shape and _collides(op, parallel)]
    budget, widest = 4096 if max(shapes.values(), default=0) <= 4 else 2048, 256
    if not sequential:
        whole = max((prod(extents[each] for each in shape) for shape in shapes), default=0) * extents.scalars
        if colliding and not unrolled and whole >= 4 * LARGE and target.max_threads >= 2 * widest:
            budget, widest = 4 * budget, 2 * widest  # each program's atomics wait for those of the others
        else:
            budget //= 4 if whole < LARGE else _crowding(major)

    wanted = scheduled_threads(schedule, target)

    def size(shape: Shape) -> int:
        return prod(padded(each if isinstance(each, int) else steps[each]) for each in shape)

    def grow(axis: Axis, limit: int, room: int, fewest: int = 0) -> None:
        # The few threads that a schedule asks for must not each get thousands of elements, which a driver may refuse.
        room = min(room, 2 * MOST_PER_THREAD * wanted) if wanted else room
        while axis not in fixed and steps[axis] < min(limit, extents[axis]):
            sizes = [size(shape) << shape.count(axis) for shape in shapes if axis in shape]
            if max(sizes, default=steps[axis] * 2) > room:
                return
            if fewest and count_programs(grid, extents, steps) < fewest:
                return
            steps[axis] *= 2

    for axis, line in lines.items():
        grow(axis, line // 4, 4 * budget)
    for axis, line in lines.items():
        grow(axis, line, budget)
    if sequential and count_programs(grid, extents, steps) < 2 * target.processors:
        budget *= 4
    elif _reads_twice(major, sequential):
        budget *= 2  # fewer programs run at once, so more of what each has read is still in the cache
    for axis in (*(each for each in sequential if each in lines), *reversed(sequential)):
        grow(axis, budget, budget)
    # Programs that count through a loop run long, so each processor should have some.
    fewest = 2 * target.processors if any(isinstance(op, For | While) for op in walk(grid)) else 0
    for axis in (each for each in parallel if any(each not in op.result.shape for op in colliding)):
        grow(axis, budget, budget, 2 * target.processors)
    for limit in (WIDEST_ROW, budget):
        for axis in (*(each for each in parallel if each in lines), *reversed(parallel)):
            grow(axis, limit, budget, fewest)
    split = 1
    if reduction := find_reduction(grid):
        tiles, programs = (
            extents.tiles(reduction.loop.axis, steps[reduction.loop.axis]),
            count_programs(grid, extents, steps),
        )
        spare = min(tiles // LEAST_SHARE, 2 * target.processors // programs)
        split = schedule.split or (1 << spare.bit_length() - 1 if spare >= 4 else 1)
    choice = GridChoice(tuple(steps.items()), 1, huge=extents.huge, split=split)
    if count_programs(grid, extents, steps) <= 2 * fewest:
        # Or else the compiler saves registers for blocks that will not come, by starting loads later.
        choice = replace(choice, residents=1)
    largest = largest_tile(grid, choice)
    if largest == 0:
        return choice
    threads = min(max(largest * narrowest // 512, min(largest // 4, 128), target.warp), widest)
    threads = min(max(threads, largest // MOST_PER_THREAD), target.max_threads)
    return replace(choice, threads=wanted or 1 << threads.bit_length() - 1, unrolled=unrolled)
