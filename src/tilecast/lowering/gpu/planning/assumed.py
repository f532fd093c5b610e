"""States what a GPU's choices rest on, for a launcher to check."""

from collections.abc import Sequence

from tilecast.ir.ops import results_of
from tilecast.ir.program import Program
from tilecast.ir.tile import Grid
from tilecast.ir.values import INDEX_LIMIT, Value, constant
from tilecast.lowering.assumptions import Assumption, Equal, Multiple, Volume
from tilecast.lowering.gpu.alignment import Alignment, accesses
from tilecast.lowering.gpu.choices import GridChoice
from tilecast.lowering.gpu.programs import MOST_BLOCKS


def find_assumptions(program: Program, alignment: Alignment, choices: Sequence[GridChoice]) -> tuple[Assumption, ...]:
    """In the order of the program's values, so that it is the same on every run."""
    values = [*program.body.params, *(result for op in program.body.ops for result in results_of(op))]
    positions = {value: k for k, value in enumerate(values)}

    def order(value: Value) -> tuple[int, int]:
        return positions.get(value, -1), value.integer or 0

    multiples = sorted(alignment.multiples, key=lambda pair: order(pair[0]))
    ends = sorted(alignment.ends, key=lambda pair: (order(pair[0]), order(pair[1])))
    found: list[Assumption] = [Multiple(value, factor) for value, factor in multiples]
    found += [Equal(a, b) for a, b in ends if a is not b]
    for grid, choice in zip((op for op in program.body.ops if isinstance(op, Grid)), choices):
        if not choice.huge:
            found.append(Volume(tuple((each.start, each.stop) for each in grid.axes), 0, MOST_BLOCKS // 2 - 1))
        if choice.engine:
            sizes = (size for op in accesses(grid) for size in op.array.shape if size.constant is None)
            found += [Volume(((constant(0, size.dtype), size),), 1, INDEX_LIMIT - 1) for size in sizes]
    return tuple(dict.fromkeys(found))
