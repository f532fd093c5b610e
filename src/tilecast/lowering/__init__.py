"""Tile IR to lane IR. A back end first makes its choices for a call, cheaply, and compiles once for each."""

from collections.abc import Hashable
from typing import Protocol

from tilecast.ir.program import Program
from tilecast.lowering.assumptions import Assumption
from tilecast.lowering.schedule import Sample, Schedule, check_reach
from tilecast.targets.target import GpuTarget, Target


class Choices(Hashable, Protocol):
    """Tile sizes and whatever else decides the source, besides the traced program and the target."""

    def lower(self, program: Program, target: Target) -> Program:
        """A new program with `Launch`es for the grids. It is right for every call that makes these choices."""

    def assumptions(self, program: Program) -> tuple[Assumption, ...]:
        """What a call must meet, besides the traced program's guards, for the lowered program to suit it."""

    def schedule(self) -> Schedule:
        """The overrides that would make these choices, from which the tuner starts. None marks what is ignored."""


def choose(program: Program, target: Target, schedule: Schedule, sample: Sample, *, general: bool = False) -> Choices:
    """`general` choices assume as little as they can, and take the sample only as a hint of typical sizes."""
    check_reach(program, schedule)
    if isinstance(target, GpuTarget):
        from tilecast.lowering.gpu import choose_for_gpu

        return choose_for_gpu(program, target, schedule, sample, general=general)
    from tilecast.lowering.cpu import choose_for_cpu

    return choose_for_cpu(program, target, schedule, {} if general else sample)


def rivals(program: Program, target: Target, sample: Sample) -> list[Schedule]:
    """Schedules that a cost model ranks near the default, the best first, where the back end has such a list."""
    if not isinstance(target, GpuTarget):
        return []
    from tilecast.lowering.gpu import rival_schedules

    return rival_schedules(program, target, sample)
