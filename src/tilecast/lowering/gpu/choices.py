"""What is decided for one grid before it is lowered."""

from dataclasses import dataclass
from typing import Literal

from tilecast.ir.values import Axis, Dimension

LARGEST_TILE = 1 << 18

Family = Literal["group", "warp", "plain"]
"""Who multiplies matrices: a group of warps, a warp, or each thread by itself. Each falls back to the next."""


@dataclass(frozen=True)
class GridChoice:
    """`steps` are the tile sizes. A tile's length is its step, padded to a multiple of its entry in `granules`.

    `threads` is 1 where programs hold only scalars, and so run one to a lane. `engine` permits the copy engine.
    `stages` is the depth of rings in loops, and `outer_stages` of others. With `single_joiners`, a matrix that only
    joins a product's result in a loop has one stage. `huge` grids have more programs than a launch has blocks.
    `unrolled` dots are lowered as products and sums. `split` programs share the reduction loop.
    Waves swap by giving an instruction its sources `exchanged`, which leaves each operand its part in the plan.
    `images` are the names of the arrays that are kept in images.
    """

    steps: tuple[tuple[Axis, int], ...]
    threads: int
    granules: tuple[tuple[Dimension, int], ...] = ()
    family: Family = "plain"
    instruction: str | None = None
    swapped: bool = False
    engine: bool = False
    stages: int = 1
    outer_stages: int = 1
    single_joiners: bool = False
    cluster: int = 1
    residents: int | None = None
    huge: bool = False
    unrolled: bool = False
    split: int = 1
    exchanged: bool = False
    assembly: bool = False
    accumulators: str | None = None
    images: frozenset[str] = frozenset()
    argument_buffer: bool = False

    def step(self, dimension: Dimension) -> int:
        return dimension if isinstance(dimension, int) else dict(self.steps)[dimension]

    def length(self, dimension: Dimension) -> int:
        return padded(self.step(dimension), dict(self.granules).get(dimension, 1))


class TooLarge(Exception):
    """The tiles that were chosen do not fit the target."""


def padded(size: int, granule: int = 1) -> int:
    """The least length that layouts can hold: a power of two, perhaps times a small odd number."""
    lengths = [odd << shift for odd in (1, 3, 5, 7, 9) for shift in range(size.bit_length() + 9)]
    return min(each for each in lengths if each >= size and each % granule == 0 and (each < 10 or each % 16 == 0))
