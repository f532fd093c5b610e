"""Default schedules for grids that multiply matrices: the candidate that the model says is fastest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import lcm, prod

from tilecast.ir.tile import Grid
from tilecast.ir.values import Axis, Dimension
from tilecast.lowering.gpu.alignment import loops_of, number
from tilecast.lowering.gpu.choices import Family, GridChoice
from tilecast.lowering.gpu.lanes.rings import BOX_BYTES
from tilecast.lowering.gpu.planning.costs import Needs, Product, estimate, find_products, total_cycles
from tilecast.lowering.gpu.planning.tiling import (
    MOST_PER_THREAD,
    Extents,
    count_programs,
    pinned_steps,
    scheduled_threads,
    shapes_of,
    tile_stream,
)
from tilecast.lowering.gpu.products.dots import feeds_rows
from tilecast.lowering.gpu.products.instructions import PROMOTED_WIDTH, families, is_promoted
from tilecast.lowering.gpu.programs import can_pair, paired_axis
from tilecast.lowering.schedule import Sample, Schedule
from tilecast.lowering.splitting import find_reduction
from tilecast.targets.target import GpuTarget

SIDES = (16, 32, 64, 128, 256)
SIDES_BETWEEN = (80, 96, 112, 144, 160, 192, 224)
"""Layouts can hold these too. The model cannot tell when they gain, so only the tuner tries them."""

SPLITS = (1, 2, 4, 8, 16, 32, 64)
PACKED_DEPTHS = (128, 256, 512)
THIN, THIN_DEPTH = 16, 1024
MISJUDGED = 1.6
BARRIER_BYTES = 1024
GROUP_COLUMNS = 16
NARROWER_COST = 0.85
"""A wave of tiles that are a quarter narrower takes 0.78 as long. The rest is a margin, to keep sizes in one class."""


@dataclass(frozen=True)
class _Rules:
    """A family's bytes along K in a step, the registers that a thread can spare for tiles, and its deepest ring."""

    depth: int
    registers: int
    stages: int


_RULES: dict[Family, _Rules] = {"group": _Rules(128, 176, 8), "warp": _Rules(64, 128, 4), "plain": _Rules(64, 64, 3)}


def tile_products(
    grid: Grid, target: GpuTarget, schedule: Schedule, extents: Extents, *, engine: bool, sides: Sequence[int] = SIDES
) -> Iterator[GridChoice]:
    """The fastest candidate, and then those that the model may have misjudged, in its order.

    `engine` says that the copy engine can load the operands, without which groups of warps gain nothing.
    """
    allowed = [each for each in families(target, schedule.instruction) if each != "group" or engine]
    for family in (*allowed, "plain"):
        search = Search(grid, target, schedule, extents, family)
        kinds = {each.instruction.asynchronous for each in search.products if each.instruction}
        if (family != "plain" and (family == "group") not in kinds) or (family == "group" and search.thin):
            continue
        if priced := sorted(search.candidates(sides), key=lambda each: each[0]):
            yield from (search.finish(choice) for price, choice in priced if price <= MISJUDGED * priced[0][0])
            return
    yield tile_stream(grid, target, schedule, extents, {})


class Search:
    def __init__(self, grid: Grid, target: GpuTarget, schedule: Schedule, extents: Extents, family: Family) -> None:
        self.grid, self.target, self.schedule, self.extents, self.family = grid, target, schedule, extents, family
        self.rules, self.pinned, self.whole_rows = _RULES[family], pinned_steps(grid, schedule), feeds_rows(grid)
        self.products = find_products(grid, target, family, schedule.instruction)
        matrices = {each.shape for one in self.products for each in (one.op.a, one.op.b, one.op.result)}
        # Unpacking for a single row is bound by latency, which many short programs of warps with long steps hide best.
        self.thin = family != "plain" and all(
            each.instruction and each.is_packed and min(extents[side] for side in each.op.result.shape) == 1
            for each in self.products
        )
        self.other_shapes = [shape for shape in shapes_of(grid) if matrices.isdisjoint((shape, shape[::-1]))]

    def candidates(self, sides: Sequence[int] = SIDES) -> Iterator[tuple[float, GridChoice]]:
        wanted, base = self.schedule.swap_operands, dict.fromkeys(loops_of(self.grid), 1) | self.pinned
        for swapped in (False, True) if wanted is None and not self.whole_rows else (bool(wanted),):
            granules = self.granules(swapped)
            options, depths = self.options(swapped, granules, sides)
            for deep, steps in product(depths, product(*options.values())):
                chosen = tuple((base | deep | dict(zip(options, steps))).items())
                choice = GridChoice(chosen, 1, tuple(granules.items()), self.family, swapped=swapped)
                choice = replace(choice, threads=self.threads(choice))
                needs = estimate(self.products, choice, self.extents, self.target.warp)
                smallest = deep is depths[0] and all(step == sizes[0] for step, sizes in zip(steps, options.values()))
                if self.has_registers(choice, needs, forced=smallest) and (
                    fitted := self.fit(choice, needs, forced=smallest)
                ):
                    yield from self.prices(fitted, needs)

    def granules(self, swapped: bool) -> dict[Dimension, int]:
        found: dict[Dimension, int] = {}
        for each in self.products:
            if instruction := each.instruction:
                m, n, k = instruction.shape
                for dimension, granule in zip(
                    each.sides(swapped), (m, GROUP_COLUMNS if instruction.asynchronous else n, k)
                ):
                    found[dimension] = lcm(found.get(dimension, 1), granule)
        return found

    def options(
        self, swapped: bool, granules: Mapping[Dimension, int], sides: Sequence[int]
    ) -> tuple[dict[Axis, list[int]], list[dict[Axis, int]]]:
        """The lengths to try for each side of a result, and for the axes of all sums together. The least are first."""
        outer = {side for each in self.products for side in each.sides(swapped)[:2]}
        options: dict[Axis, list[int]] = {}
        depths: dict[Axis, list[int]] = {}
        for each in self.products:
            for side in each.sides(swapped):
                if isinstance(side, Axis) and side not in self.pinned:
                    least = granules.get(side, 1)
                    longest = max(min(self.extents[side], THIN if self.thin else SIDES[-1]), least)
                    sizes = [size for size in sorted({least, *sides}) if min(16, longest) <= size <= longest]
                    if side in outer:
                        options[side] = [size for size in sizes if size % least == 0]
                    else:
                        depths[side] = [max(size, least) for size in self.depths(each)]
        levels = range(max(map(len, depths.values()), default=1))
        return options, [{side: row[min(k, len(row) - 1)] for side, row in depths.items()} for k in levels]

    def depths(self, each: Product) -> list[int]:
        if self.thin:
            return [max(min(self.extents[each.op.a.shape[1]], THIN_DEPTH), PACKED_DEPTHS[0])]
        depth = self.rules.depth // (each.itemsize if each.instruction else max(each.itemsize, 4))
        if self.family == "group" and all(operand.direct for operand in each.operands):
            return [depth // 2, depth] if len(self.products) > 1 else [depth]
        if self.family == "group":
            return [depth, 2 * depth, 4 * depth]
        if each.instruction and each.is_packed:
            return list(PACKED_DEPTHS)
        return [depth if self.target.shared_bytes >= 32 << 10 else depth // 2]

    def threads(self, choice: GridChoice) -> int:
        if wanted := scheduled_threads(self.schedule, self.target):
            return wanted
        sides = [[choice.length(side) for side in each.sides(choice.swapped)] for each in self.products]
        rows, area = min(m for m, _, _ in sides), max(m * n for m, n, _ in sides)
        if self.family == "group":
            return 256 if rows % 128 == 0 else 128
        if self.thin:
            threads = min(k for _, _, k in sides) // 256 * self.target.warp
        elif self.family == "plain":
            # Where a kernel cannot bound its registers, smaller blocks lose less when it takes a few too many.
            threads = min(area // 16, 128 if self.target.bindings else 256)
        elif self.whole_rows or any(each.is_packed for each in self.products):
            threads = min(rows // 16 * self.target.subgroup, 256)
        else:
            threads = min(area // 4, 256 if area >= 128 * 128 else 128)
        return 1 << max(threads, self.target.warp).bit_length() - 1

    def has_registers(self, choice: GridChoice, needs: Needs, *, forced: bool) -> bool:
        """A candidate that is `forced`, being the least, may spill."""
        promoted = any(each.instruction and is_promoted(each.op, each.instruction) for each in self.products)
        most = min(self.rules.registers, self.target.tile_registers)
        most = most * (3 if self.family == "warp" and self.whole_rows else 2) // 2
        others = max((prod(map(choice.length, shape)) for shape in self.other_shapes), default=0)
        most_others = 2 * MOST_PER_THREAD * choice.threads * (4 if forced and self.family != "group" else 1)
        taken = needs.registers + promoted * (PROMOTED_WIDTH // 2 - 16)
        return taken <= most * (4 if forced else 1) and others <= most_others

    def fit(self, choice: GridChoice, needs: Needs, *, forced: bool) -> GridChoice | None:
        """The candidate with as many stages as fit."""
        rules, target, engine = self.rules, self.target, self.family == "group"
        if engine and choice.threads + target.subgroup > target.max_threads:  # no room for the producer
            return None
        staging = 2 * BOX_BYTES * choice.threads // target.subgroup + BARRIER_BYTES if engine else 0
        room, stage = target.shared_bytes - needs.resident - staging, needs.stage
        if single := engine and room < 2 * stage and needs.joining > 0:
            room, stage = room - needs.joining, stage - needs.joining
        fitting = room // stage if stage else rules.stages
        if room < 0 or fitting < (1 if forced and not engine else 2):
            return None
        shallow = self.thin or not target.asynchronous_copies or (self.whole_rows and not engine)
        stages = min(fitting, 2 if shallow else rules.stages)
        used = stages * stage + needs.resident
        pairs = choice.threads == 256 and needs.registers <= 64 and 2 * (used + BARRIER_BYTES) <= target.shared_bytes
        return replace(
            choice,
            stages=stages,
            outer_stages=2 if room >= used else 1,
            single_joiners=single,
            engine=engine,
            residents=1 if engine else 2 if pairs else None,
        )

    def prices(self, choice: GridChoice, needs: Needs) -> Iterator[tuple[float, GridChoice]]:
        programs, processors = count_programs(self.grid, self.extents, dict(choice.steps)), self.target.processors
        penalty = (1.03 if choice.swapped else 1) * (1 if self.whole_rows else self.starving(choice))
        splits = [1]
        if reduction := find_reduction(self.grid):
            steps = self.extents.tiles(reduction.loop.axis, choice.step(reduction.loop.axis))
            few = [each for each in SPLITS if each == 1 or (programs * each <= processors and steps >= 4 * each)]
            splits = [self.schedule.split] if self.schedule.split else few
        for split in splits:
            yield total_cycles(needs, programs, split, processors, penalty), replace(choice, split=split)

    def starving(self, choice: GridChoice) -> float:
        """A product that runs on holds one stage more, which leaves a shallow ring little to fill meanwhile."""
        return {2: 1.3 if choice.engine else 1.1, 3: 1.05 if choice.engine else 1}.get(max(choice.stages, 2), 1)

    def finish(self, choice: GridChoice) -> GridChoice:
        """Sizes the axes that no dot has, and heeds the rest of the schedule."""
        sides = {side for each in self.products for side in each.sides(False)}
        fixed = {axis: step for axis, step in choice.steps if axis in sides}
        others = tile_stream(self.grid, self.target, Schedule(tiles=self.schedule.tiles), self.extents, fixed)
        choice = replace(choice, steps=others.steps, huge=others.huge, instruction=self.schedule.instruction)
        return replace(choice, stages=self.schedule.stages or choice.stages, cluster=self.cluster(choice))

    def cluster(self, choice: GridChoice) -> int:
        """Pairs halve what the cache must deliver of the operand that they share."""
        if not choice.engine or choice.split > 1 or not can_pair(self.grid):
            return 1
        if self.schedule.cluster is not None:
            return min(self.schedule.cluster, 2)
        axis = self.grid.axes[paired_axis(self.grid)].axis
        many = axis is not None and self.extents.tiles(axis, choice.step(axis)) >= 8
        busy = count_programs(self.grid, self.extents, dict(choice.steps)) > self.target.processors
        return 2 if many and busy and not self.whole_rows else 1


def fill_last_wave(grid: Grid, choice: GridChoice, target: GpuTarget, schedule: Schedule, sample: Sample) -> GridChoice:
    """The widest tiles narrow by a quarter, where they would leave many multiprocessors idle in the last wave.

    This alone depends on exact sizes, and so adds one variant at most.
    """
    steps = dict(choice.steps)
    wide = [each.axis for each in grid.axes if each.axis and steps[each.axis] == SIDES[-1] and not each.axis.pinned]
    if not choice.engine or choice.split > 1 or schedule.tiles or len(wide) != 1:
        return choice
    if dict(choice.granules).get(wide[0]) != GROUP_COLUMNS:
        return choice

    def waves(steps: Mapping[Axis, int]) -> int:
        lengths = ((number(each.stop, sample) or 0) - (number(each.start, sample) or 0) for each in grid.axes)
        counts = (-(-length // (steps[each.axis] if each.axis else 1)) for length, each in zip(lengths, grid.axes))
        return -(-prod(counts) // target.processors)

    narrower = steps | {wide[0]: SIDES[-1] * 3 // 4}
    worth = waves(narrower) * NARROWER_COST < waves(steps)
    return replace(choice, steps=tuple(narrower.items())) if worth else choice
