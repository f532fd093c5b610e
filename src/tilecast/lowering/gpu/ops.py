"""Ops of the scheduled level: tiles with lengths and layouts, shared memory, and work that runs ahead.

A tile whose type has a `SharedLayout` lives in shared memory. One with a `Layout` lives in registers. One with neither
is free: it follows from positions and scalars alone, and is computed afresh wherever it is used.
"""

from dataclasses import dataclass
from typing import Literal

from tilecast.ir.ops import Block, Op, Part
from tilecast.ir.tile import Array, Index
from tilecast.ir.values import Value
from tilecast.layout import Layout, SharedLayout
from tilecast.matrix import Instruction


@dataclass(frozen=True)
class Span(Index):
    """A span whose positions from `count` on are out of range, wherever the array ends."""

    count: Value | None = None


def count_of(index: Index) -> Value | None:
    return index.count if isinstance(index, Span) else None


@dataclass(frozen=True, eq=False)
class EachValid(Op):
    """Runs `body` on the scalars of each element where `mask` holds: once, however many threads hold that element."""

    results: tuple[Value, ...]
    mask: Value
    operands: tuple[Value, ...]
    body: Block

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Convert(Op):
    """The same tile in the result's layout. The source may be in registers, in shared memory, or free."""

    result: Value
    source: Value

    EFFECT = "reads"


@dataclass(frozen=True, eq=False)
class Fold(Op):
    """Each thread folds the elements that it holds along `axis` of a tile into its own one element of `totals`."""

    result: Value
    totals: Value
    operand: Value
    axis: int
    combine: Block


@dataclass(frozen=True, eq=False)
class Stage(Op):
    """The same tile in shared memory. With `alternate`, two buffers take turns, which saves a loop one barrier.

    `writer` is the layout that the source should have, unless a product decides it. Copies of a stage that have
    one `site`, in two versions of a loop's body, take turns in the same two buffers.
    """

    result: Value
    source: Value
    alternate: bool = False
    writer: Layout | None = None
    site: object = None

    EFFECT = "reads"


@dataclass(frozen=True)
class DotPlan:
    """How the threads share a product of `shape` (M, N, K). With no `instruction`, they multiply and add.

    `swapped` computes the transposed product, and then everything here describes that one. Each layout numbers its
    registers by the instruction's own digits first, and then `a` by M and K, `b` by N and K, and `d` by N and M.
    `promoted` sums each run of terms apart, since the instruction's accumulator is narrower than it claims.
    """

    instruction: Instruction | None
    shape: tuple[int, int, int]
    a: Layout
    b: Layout | None
    d: Layout
    swapped: bool = False
    promoted: bool = False

    @property
    def result(self) -> Layout:
        return self.d.renamed((1, 0, 2)) if self.swapped else self.d

    @property
    def shares(self) -> int:
        """How many units share out K. Above 1, the result has a third axis, with each one's part of the sum."""
        return 1 << sum(digit.axis == 2 for digit in self.d.threads)

    @property
    def by_group(self) -> bool:
        """Whether a group of warps does the work, and reads its operands from shared memory by itself."""
        return self.instruction is not None and self.instruction.asynchronous

    @property
    def by_two_groups(self) -> bool:
        return self.instruction is not None and self.by_group and 1 << len(self.d.threads) == 2 * self.instruction.lanes

    @property
    def runs_on(self) -> bool:
        return self.by_group and not self.promoted


@dataclass(frozen=True, eq=False)
class Multiply(Op):
    """A `Dot`. `flipped` says of each of the plan's operands whether the value here is its transpose.

    Two groups of warps that take turns start their products one after the other, from a "take" to a "pass". A
    `lasting` product is still in flight when the loop's next step makes its operands.
    """

    result: Value
    a: Value
    b: Value
    acc: Value
    flipped: tuple[bool, bool]
    plan: DotPlan
    scales: tuple[Value, ...] = ()
    turn: Literal["take", "pass"] | None = None
    lasting: bool = False

    EFFECT = "reads"


@dataclass(frozen=True, eq=False)
class Await(Op):
    """Waits for all but the last `left` of the products that run on. `done` are the results and operands now free.

    The wait must not start before about half of the tile `after` has been computed.
    """

    left: int
    done: tuple[Value, ...]
    after: Value | None = None

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Stagger(Op):
    """Of two groups of warps, the second waits at one of these until the first has come to one that `leads`."""

    leads: bool

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Ring(Op):
    """`stages` sets of shared tiles, filled and used in turn.

    The copy engine fills an `engine` ring, from `cluster` blocks at once. The threads' own copies fill any other.
    """

    result: Value
    layouts: tuple[SharedLayout, ...]
    names: tuple[str, ...]
    stages: int
    engine: bool = False
    cluster: int = 1

    EFFECT = "reads"


@dataclass(frozen=True)
class Copy(Part):
    """A load into a ring. Along the `steady` axis of the array, if there is one, each step takes the same places."""

    array: Array
    indices: tuple[Index, ...]
    steady: int | None = None


@dataclass(frozen=True, eq=False)
class CopyIn(Op):
    """The threads start copies into the next stage of a ring."""

    ring: Value
    copies: tuple[Copy, ...]

    EFFECT = "writes"


@dataclass(frozen=True)
class Boxes(Part):
    """A tile as the copy engine moves it: `rows` at a time, by `map`, whose innermost axis comes first in `indices`.

    `common` tiles are the same throughout a cluster, whose blocks each load a part for all.
    """

    map: Value
    indices: tuple[Index, ...]
    rows: int
    common: bool = False


@dataclass(frozen=True, eq=False)
class Fill(Op):
    """The producer waits for a stage to be free, and has the copy engine fill it.

    A `guest` is one tile of another layout, which takes the place of that part of the stage.
    """

    ring: Value
    tiles: tuple[Boxes, ...]
    guest: tuple[int, SharedLayout] | None = None

    EFFECT = "writes"


@dataclass(frozen=True)
class Trim(Part):
    """Tile `part` of a stage must read as zero from `count` on along `axis`."""

    part: int
    axis: int
    count: Value


@dataclass(frozen=True, eq=False)
class Acquire(Op):
    """Waits for the next stage of a ring, and gives its tiles."""

    results: tuple[Value, ...]
    ring: Value
    trims: tuple[Trim, ...] = ()

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Release(Op):
    """Hands the oldest acquired stage of an engine ring back to the producer. Any other ring ends here."""

    ring: Value

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Unload(Op):
    """Takes a tile into `layout` from the next stages of an engine ring: a `piece` from `part` of each."""

    result: Value
    ring: Value
    part: int
    piece: SharedLayout
    layout: Layout

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Offload(Op):
    """A store by the copy engine: each warp passes its part of `value` through shared memory, a box at a time."""

    value: Value
    boxes: Boxes
    layout: SharedLayout

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Roles(Op):
    """One further thread runs `producer`, while the block's own threads run `consumer`."""

    producer: Block
    consumer: Block

    EFFECT = "writes"
