"""The GPU back end. `driver` lists the passes over one grid; here are the choices, and the passes over a program."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from tilecast.errors import KernelError
from tilecast.ir.analysis import once_each
from tilecast.ir.builder import Builder
from tilecast.ir.ops import Block, Op, walk
from tilecast.ir.program import Launch, Program
from tilecast.ir.prune import prune
from tilecast.ir.tile import Dot, Grid, Load
from tilecast.ir.values import Value
from tilecast.lowering import expand
from tilecast.lowering.assumptions import Assumption
from tilecast.lowering.gpu.alignment import Alignment, accesses, assume_alignment, is_aligned, number, observe_alignment
from tilecast.lowering.gpu.choices import LARGEST_TILE, GridChoice, TooLarge
from tilecast.lowering.gpu.driver import lower_grid
from tilecast.lowering.gpu.images import choose_images, require_images
from tilecast.lowering.gpu.planning.assumed import find_assumptions
from tilecast.lowering.gpu.planning.dot_tiling import SIDES, SIDES_BETWEEN, fill_last_wave, tile_products
from tilecast.lowering.gpu.planning.long_sums import tile_long_sums
from tilecast.lowering.gpu.planning.repack import repack_operands, worth_repacking
from tilecast.lowering.gpu.planning.tiling import Extents, count_programs, largest_tile, measure_extents, tile_stream
from tilecast.lowering.gpu.products.dots import feeds_rows, main_load, untransposed
from tilecast.lowering.gpu.products.instructions import families
from tilecast.lowering.gpu.products.slices import is_sliced
from tilecast.lowering.gpu.products.unrolling import unroll_dots
from tilecast.lowering.gpu.programs import can_pair
from tilecast.lowering.record import note
from tilecast.lowering.schedule import Sample, Schedule
from tilecast.lowering.splitting import find_reduction, split_reductions
from tilecast.targets.target import GpuTarget, Target

MOST_RIVALS, MOST_RIVALS_BETWEEN = 12, 4


def choose_for_gpu(
    program: Program, target: GpuTarget, schedule: Schedule, sample: Sample, *, general: bool = False
) -> "GpuChoices":
    program, choices = tile_long_sums(program), []
    repacked: dict[Value, int] = {}
    schedule = replace(schedule, split=1) if general else schedule
    if target.images and schedule.images:
        require_images(program, schedule.images, sample)
        schedule = replace(schedule, split=1)  # a split loop leaves its store to another grid
    for grid in _grids(program):
        extents = measure_extents(grid, sample)
        family = families(target, schedule.instruction)[0]
        repacked |= (copied := {} if general else worth_repacking(grid, target, family, extents, sample))
        choice = _choose(grid, target, schedule, extents, not general and _suits_engine(grid, sample, copied))
        choice = _within_launch(grid, fill_last_wave(grid, choice, target, schedule, sample), target, extents)
        choices.append(choose_images(grid, choice, target, schedule.images, sample))
    named = frozenset(name for name, _ in schedule.tiles)
    packed = bool(schedule.argument_buffer and target.buffer_slots)
    alignment = Alignment(frozenset(), frozenset()) if general else observe_alignment(program, sample)
    fixed = _ignored_options(program)
    return GpuChoices(alignment, tuple(choices), frozenset(repacked.items()), named, packed, target.warp, fixed)


@once_each
def _ignored_options(program: Program) -> tuple[str, ...]:
    """What the tuner would vary in vain."""
    tests = {"split": find_reduction, "cluster": can_pair}
    return tuple(name for name, applies in tests.items() if not any(map(applies, _grids(program))))


def rival_schedules(program: Program, target: GpuTarget, sample: Sample) -> list[Schedule]:
    """The cost model's next best choices for the last grid of products, and then the best with sides in between."""
    default = choose_for_gpu(program, target, Schedule(), sample)
    for grid, choice in reversed(list(zip(_grids(tile_long_sums(program)), default.grids))):
        if choice.stages > 1 and not target.wave_matrices:
            rank = partial(tile_products, grid, target, Schedule(), measure_extents(grid, sample), engine=choice.engine)
            finer = rank(sides=SIDES + SIDES_BETWEEN) if choice.engine else iter(())
            between = (each for each in finer if any(step in SIDES_BETWEEN for _, step in each.steps))
            ranked = *islice(rank(), MOST_RIVALS), *islice(between, MOST_RIVALS_BETWEEN)
            others = tuple(each for each in default.grids if each.stages == 1)
            return [replace(default, grids=(*others, each)).schedule() for each in dict.fromkeys(ranked)]
    return []


def _grids(program: Program) -> list[Grid]:
    return [op for op in program.body.ops if isinstance(op, Grid)]


def _within_launch(grid: Grid, choice: GridChoice, target: GpuTarget, extents: Extents) -> GridChoice:
    """Extents are rounded, so the margin is wide."""
    threads = count_programs(grid, extents, dict(choice.steps)) * choice.split * choice.threads
    return replace(choice, huge=True) if target.launch_threads and 16 * threads >= target.launch_threads else choice


@once_each
def _engine_work(grid: Grid) -> tuple[list[Load], set[Value]]:
    """The loads that a copy engine would take over, and the sizes of all arrays."""
    operands = [untransposed(each)[0] for op in walk(grid) if isinstance(op, Dot) for each in (op.a, op.b)]
    loads = [load for each in operands if (load := main_load(each))]
    return loads, {size for op in accesses(grid) for size in op.array.shape}


def _suits_engine(grid: Grid, sample: Sample, repacked: Container[Value]) -> bool:
    loads, sizes = _engine_work(grid)
    fitting = all(op.result in repacked or is_aligned(op, sample) for op in loads)
    return bool(loads) and fitting and all(0 < (number(size, sample) or 0) < 1 << 30 for size in sizes)


@once_each
def _earlier_choices(_: Grid) -> dict[object, GridChoice]:
    return {}


def _choose(grid: Grid, target: GpuTarget, schedule: Schedule, extents: Extents, engine: bool) -> GridChoice:
    known, key = _earlier_choices(grid), (target, schedule, extents, engine)
    if key not in known and any(isinstance(op, Dot) for op in walk(grid)):
        if target.wave_matrices:
            from tilecast.lowering.gpu.waves.tiling import tile_waves

            known[key] = tile_waves(grid, target, schedule, extents)
        else:
            known[key] = next(tile_products(grid, target, schedule, extents, engine=engine and target.copy_engine))
    elif key not in known:
        known[key] = tile_stream(grid, target, schedule, extents, {})
    return known[key]


@dataclass(frozen=True)
class GpuChoices:
    """`repacked` are loads to copy first, with the axis to make contiguous. The schedule sized the `named` loops."""

    alignment: Alignment
    grids: tuple[GridChoice, ...]
    repacked: frozenset[tuple[Value, int]]
    named: frozenset[str]
    argument_buffer: bool
    warp: int = 32
    ignored: tuple[str, ...] = ()

    def assumptions(self, program: Program) -> tuple[Assumption, ...]:
        return find_assumptions(tile_long_sums(program), self.alignment, self.grids)

    def schedule(self) -> Schedule:
        """Each loop's tile, and the other overrides that would make the same choices for the main grid.

        That is the last of those with the most loops, among any that are pipelined.
        """
        if not self.grids:
            return Schedule()
        main = max(reversed(self.grids), key=lambda each: (each.stages > 1, len(each.steps)))
        steps = (each for grid in (*self.grids, main) for each in grid.steps)
        tiles = tuple({axis.name: step for axis, step in steps if not axis.pinned}.items())
        if main.stages == 1:
            return Schedule(tiles, warps=max(main.threads // self.warp, 1))
        cluster = main.cluster if main.engine and "cluster" not in self.ignored else None
        split = None if "split" in self.ignored else main.split
        warps = main.threads // self.warp
        return Schedule(tiles, None, main.stages, main.swapped or main.exchanged, warps, cluster, split)

    def lower(self, program: Program, target: Target) -> Program:
        """A grid that turns out too large for the target is tried again with less."""
        assert isinstance(target, GpuTarget)
        program, choices = self._arranged(program, target)
        while True:
            launches: list[Launch] = []
            try:
                return _lower(program, target, choices, launches)
            except TooLarge as error:
                note(error)
                grid = _grids(program)[len(launches)]
                choices[len(launches)] = self._smaller(grid, choices[len(launches)], error)

    def _arranged(self, program: Program, target: GpuTarget) -> tuple[Program, list[GridChoice]]:
        """The program with the grids that these choices add to it, and a choice for each grid."""

        def default(grid: Grid, extents: Extents) -> GridChoice:
            return tile_stream(grid, target, Schedule(split=1), extents, {})

        program, renamed = assume_alignment(tile_long_sums(program), self.alignment)
        choices = list(self.grids)
        if self.repacked:
            program, added = repack_operands(program, {renamed[tile]: axis for tile, axis in self.repacked})
            own = iter(choices)
            choices = [default(grid, Extents()) if grid in added else next(own) for grid in _grids(program)]
        if any(choice.split > 1 for choice in choices):
            program = split_reductions(program, choices)
            grids, before, choices = iter(_grids(program)), choices, []
            for choice, _ in zip(before, grids):
                choices += [choice, default(next(grids), Extents(choice.steps))] if choice.split > 1 else [choice]
        return program, [replace(choice, argument_buffer=self.argument_buffer) for choice in choices]

    def _smaller(self, grid: Grid, choice: GridChoice, error: TooLarge) -> GridChoice:
        steps = dict(choice.steps)
        loose = [axis for axis, step in steps.items() if not axis.pinned and step > dict(choice.granules).get(axis, 1)]
        loose = [axis for axis in loose if axis.name not in self.named]
        if choice.outer_stages > 1 or choice.stages > 2:
            return replace(choice, outer_stages=1, stages=choice.stages - (choice.outer_stages == 1))
        if choice.stages == 2 and not choice.engine and feeds_rows(grid):
            return replace(choice, stages=1)  # smaller tiles would leave whole warps without rows
        if loose:
            longest = max(reversed(loose), key=steps.__getitem__)
            return replace(choice, steps=tuple((steps | {longest: steps[longest] // 2}).items()))
        if choice.stages > 1:
            return replace(
                choice, stages=1, engine=False, cluster=1, family=min(choice.family, "warp", key="group".__eq__)
            )
        if not choice.unrolled and any(isinstance(op, Dot) for op in walk(grid)):
            return replace(choice, unrolled=True, granules=(), family="plain", residents=None)
        raise KernelError(
            f"the tiles of this grid are too large: they need {error}",
            "Take a long axis in pieces with tc.tiles. If a schedule fixes tiles or warps, leave them to the compiler.",
            grid.location,
        )


def _lower(program: Program, target: GpuTarget, choices: Sequence[GridChoice], launches: list[Launch]) -> Program:
    """Adds each launch to `launches` as it is made."""
    program = expand.split_complex(program)
    oversized = [(op, choice) for grid, choice in zip(_grids(program), choices) if choice.unrolled for op in walk(grid)]
    dots: set[Op] = {op for op, choice in oversized if isinstance(op, Dot) and not is_sliced(op, choice, target)}
    program = unroll_dots(program, dots)
    program = expand.expand_packed_stores(program)
    program = expand.expand_ordered_reductions(program)
    host = Builder()
    for op in program.body.ops:
        if not isinstance(op, Grid):
            host.scopes[0].ops.append(op)
            continue
        choice = choices[len(launches)]
        if (largest := largest_tile(op, choice)) > LARGEST_TILE:
            raise TooLarge(f"{largest:,} elements in one tile, and the most is {LARGEST_TILE:,}")
        launch = lower_grid(op, program.name, choice, target, host, index=program.index, fast_math=program.fast_math)
        launches.append(host.emit(launch))
    return prune(replace(program, body=Block(program.body.params, tuple(host.scopes[0].ops))))
