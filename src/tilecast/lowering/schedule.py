"""How a kernel is run, as opposed to what it computes."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilecast.errors import ArgumentError
from tilecast.ir.analysis import once_each, tile_loops
from tilecast.ir.program import Program
from tilecast.ir.values import INDEX_LIMIT, Number, Value

MOST_SHARES = 4096

Sample = Mapping[Value, Number]
"""What each host value of a program comes to in one call. A pointer is its address; an allocation's is 0."""


def span(start: Value, stop: Value, sample: Sample, *, unknown: int = 0) -> int:
    """How many positions lie between two bounds in one call, where the host knows both."""
    first, last = (sample.get(each, each.constant) for each in (start, stop))
    return max(last - first, 0) if isinstance(first, int) and isinstance(last, int) else unknown


@dataclass(frozen=True)
class Schedule:
    """A user's overrides. The back end chooses whatever is left out, and ignores what does not apply to it.

    `tiles` are lengths by loop variable. `instruction` names a matrix instruction, or is "fma" for none. `stages` is
    the depth of the ring that loads run ahead in. `warps` compute a program, `cluster` neighbouring programs share
    their loads, and `split` programs share one reduction loop. `images` names the arrays to keep in images, and
    `argument_buffer` passes every argument through one buffer. `assembly` writes AMD's matrix steps as inline assembly,
    with `accumulators` in "a" or "v" registers.
    """

    tiles: tuple[tuple[str, int], ...] = ()
    instruction: str | None = None
    stages: int | None = None
    swap_operands: bool | None = None
    warps: int | None = None
    cluster: int | None = None
    split: int | None = None
    assembly: bool | None = None
    accumulators: str | None = None
    images: tuple[str, ...] | None = None
    argument_buffer: bool | None = None


def check_reach(program: Program, schedule: Schedule) -> None:
    """Refuses tiles and splits so large that a step by them could overflow an index."""
    shares, longest = schedule.split or 1, max([_longest_pinned(program), *(size for _, size in schedule.tiles)])
    if shares > MOST_SHARES:
        raise ArgumentError(f"`split` cannot be {shares:,}", f"Give at most {MOST_SHARES:,}.")
    if longest * shares > INDEX_LIMIT:
        among = f" with `split` {shares}" if shares > 1 else ""
        raise ArgumentError(
            f"a tile cannot have {longest:,} positions{among}",
            f"Give at most {INDEX_LIMIT // shares:,}, or leave the size to the compiler.",
        )


@once_each
def _longest_pinned(program: Program) -> int:
    return max((loop.axis.pinned or 1 for loop in tile_loops(program.body) if loop.axis), default=1)
