"""Default schedules for products by waves. The search is the general one, with the limits that waves have."""

from collections.abc import Iterator
from dataclasses import replace
from math import lcm

from tilecast.errors import ArgumentError
from tilecast.ir.tile import Grid, TileLoop
from tilecast.ir.values import Dimension
from tilecast.lowering.gpu.choices import GridChoice
from tilecast.lowering.gpu.planning.costs import SHARED_BYTES, Needs, Product
from tilecast.lowering.gpu.planning.dot_tiling import Search, tile_products
from tilecast.lowering.gpu.planning.tiling import Extents, scheduled_threads
from tilecast.lowering.gpu.products.instructions import PLAIN
from tilecast.lowering.gpu.waves.dots import KEPT_REGISTERS
from tilecast.lowering.gpu.waves.plans import Unit, units_for
from tilecast.lowering.gpu.waves.scales import scaled_operands
from tilecast.lowering.schedule import Schedule
from tilecast.targets.target import GpuTarget

DEPTHS = (64, 128)
"""Bytes along K in a step."""

LEAST_SIDE = 16
RESULTS_A_LANE = 64


def tile_waves(grid: Grid, target: GpuTarget, schedule: Schedule, extents: Extents) -> GridChoice:
    if schedule.accumulators not in (None, "a", "v"):
        raise ArgumentError(f"`accumulators` cannot be {schedule.accumulators!r}", 'Use "a" or "v".')
    search = _WaveSearch(grid, target, schedule, extents)
    best = min(search.candidates(), key=lambda each: each[0], default=None) if search.units else None
    if best is None:
        return next(tile_products(grid, target, replace(schedule, instruction=PLAIN), extents, engine=False))
    assembly, accumulators = bool(schedule.assembly), schedule.accumulators
    return replace(search.finish(best[1]), exchanged=search.exchanged, assembly=assembly, accumulators=accumulators)


class _WaveSearch(Search):
    def __init__(self, grid: Grid, target: GpuTarget, schedule: Schedule, extents: Extents) -> None:
        super().__init__(grid, target, replace(schedule, swap_operands=False), extents, "warp")
        self.exchanged = schedule.swap_operands is not False
        self.units = {each.op: unit for each in self.products if (unit := self.least_unit(each))}
        self.products = [
            replace(each, instruction=self.units[each.op].instruction if each.op in self.units else None)
            for each in self.products
        ]

    def least_unit(self, each: Product) -> Unit | None:
        """What a tile of the least size would get, which decides how tiles are padded."""
        op, name = each.op, self.schedule.instruction
        if name == PLAIN or 1 in (*op.a.shape, *op.b.shape):
            return None
        side = op.a.shape[1]
        shape = (LEAST_SIDE, LEAST_SIDE, side if isinstance(side, int) else self.pinned.get(side, self.extents[side]))
        offers = units_for(op, scaled_operands(op), shape, self.target.architecture, name, exchanged=self.exchanged)
        return next((units[0] for units in offers if units), None)

    def granules(self, swapped: bool) -> dict[Dimension, int]:
        found: dict[Dimension, int] = {}
        for each in self.products:
            for dimension, granule in zip(each.sides(False), self.units[each.op].shape if each.instruction else ()):
                found[dimension] = lcm(found.get(dimension, 1), granule)
        return found

    def depths(self, each: Product) -> list[int]:
        return [depth // each.itemsize for depth in DEPTHS] if each.instruction else super().depths(each)

    def threads(self, choice: GridChoice) -> int:
        if wanted := scheduled_threads(self.schedule, self.target):
            return wanted
        sides = [[choice.length(side) for side in each.sides(False)] for each in self.products]
        rows, area, lanes = min(m for m, _, _ in sides), max(m * n for m, n, _ in sides), self.target.subgroup
        if self.whole_rows:
            threads = min(rows // LEAST_SIDE * lanes, 256)
        else:
            threads = min(max(min(area // LEAST_SIDE**2, 4) * lanes, area // RESULTS_A_LANE), 512)
        return 1 << max(threads, lanes).bit_length() - 1

    def fit(self, choice: GridChoice, needs: Needs, *, forced: bool) -> GridChoice | None:
        """Loads run ahead in registers, where an A that a loop does not change stays too."""
        needs = replace(needs, registers=needs.registers + needs.stage // 4 // choice.threads)
        repeated = False
        for each in (each for each in self.products if each.instruction):
            (m, _, k), first = map(choice.length, each.sides(False)), each.operands[0]
            size, repeated = m * k * each.itemsize, self.units[each.op].layout("a").replicated
            if repeated:
                needs.stage += size * (first.moving and not first.direct)
            elif not first.moving and (size <= 4 * KEPT_REGISTERS * choice.threads if each.loops else not first.direct):
                kept = size * self.whole_rows
                needs.resident, needs.registers = needs.resident - kept, needs.registers + kept // 4 // choice.threads
        # A third of a lane's registers, or half where operands repeat, are left for fragments and addresses.
        most = min(self.target.registers // choice.threads, 256) * (3 if repeated else 4) // 6
        if self.schedule.assembly and self.schedule.accumulators == "a":
            most = most * 3 // 4  # the compiler gives half of the registers to each kind
        fitting = (self.target.shared_bytes - needs.resident) // max(needs.stage, 1)
        if needs.registers > most * (4 if forced else 1) or (fitting < 2 and not forced):
            return None
        return replace(choice, stages=2 if fitting >= 2 else 1)

    def prices(self, choice: GridChoice, needs: Needs) -> Iterator[tuple[float, GridChoice]]:
        """The threads write each stage themselves, at half the rate at which they read."""
        loops = {loop for each in self.products for loop in each.loops if isinstance(loop, TileLoop)}
        steps = max((self.extents.tiles(loop.axis, choice.step(loop.axis)) for loop in loops), default=0)
        writing = steps * needs.stage * 2 / SHARED_BYTES
        return super().prices(choice, replace(needs, loop_cycles=needs.loop_cycles + writing))
