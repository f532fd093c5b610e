"""The CPU back end. A core runs a whole program, with its tiles in scratch and its formulas fused into vector loops."""

from dataclasses import dataclass

from tilecast.ir.program import Program
from tilecast.ir.prune import prune
from tilecast.ir.tile import Grid
from tilecast.lowering.assumptions import Assumption
from tilecast.lowering.cpu.choices import GridChoice, choose_for_grid
from tilecast.lowering.cpu.launches import drop_unused_arguments, launch_grids, legalize_launches
from tilecast.lowering.cpu.merging import find_mergeable, merge_rows
from tilecast.lowering.expand import expand_packed_stores, split_complex
from tilecast.lowering.schedule import Sample, Schedule
from tilecast.lowering.splitting import split_reductions
from tilecast.targets.c import CpuTarget
from tilecast.targets.target import Target


@dataclass(frozen=True)
class CpuChoices:
    grids: tuple[GridChoice, ...]
    merged: frozenset[Grid]

    def lower(self, program: Program, target: Target) -> Program:
        assert isinstance(target, CpuTarget)
        lengths = dict(pair for grid in self.grids for pair in grid.lengths)
        exact = {axis for grid in self.grids for axis in grid.exact}
        program = merge_rows(program, self.merged)
        if any(grid.split > 1 for grid in self.grids):
            program = split_reductions(program, self.grids)
        program = split_complex(program)
        program = expand_packed_stores(program)
        program = launch_grids(program, target, lengths, exact)
        program = legalize_launches(program, target)
        return drop_unused_arguments(prune(program))

    def assumptions(self, program: Program) -> tuple[Assumption, ...]:
        """Thin tiles and shared sums are right for any size, but slow for a larger one."""
        return tuple(each for grid in self.grids for each in grid.assumptions)

    def schedule(self) -> Schedule:
        tiles = {axis.name: length for grid in self.grids for axis, length in grid.lengths if axis.pinned is None}
        split = max((grid.split for grid in self.grids), default=1)
        return Schedule(tiles=tuple(sorted(tiles.items())), split=split if split > 1 else None)


def choose_for_cpu(program: Program, target: Target, schedule: Schedule, sample: Sample) -> CpuChoices:
    assert isinstance(target, CpuTarget)
    merged = find_mergeable(program, schedule, sample)
    grids = (op for op in merge_rows(program, merged).body.ops if isinstance(op, Grid))
    return CpuChoices(tuple(choose_for_grid(grid, target, schedule, sample) for grid in grids), merged)
