"""Ops on whole tiles, which know nothing of threads.

Edges. An axis has a count of valid positions: its size if it is an integer, or `stop - start` of the current tile if
it is a loop's. A lowering may hold more positions than that, with any contents. Those never reach memory, and the
ops that mix positions (`Reduce`, `Scan`, `Sort`, `Dot`) ignore them.
"""

from dataclasses import dataclass
from typing import Literal

from tilecast.dtypes import DType
from tilecast.ir.ops import Block, Effect, Op, Part
from tilecast.ir.values import Axis, Value

Hint = Literal["nontemporal", "volatile", "early"]
"""Only lowering makes a load `early`, which keeps it where it is."""

AtomicKind = Literal["add", "max", "min", "cas", "and", "or"]
Precision = Literal["tf32", "bf16", "fast"]


@dataclass(frozen=True)
class Array(Part):
    """A strided view of memory. Sizes and strides count elements, have the index dtype, and come from the host.

    With `packed`, elements are 4-bit, two to a byte with the low nibble first, and `pointer` points to uint8.
    Otherwise it points to `dtype`, and a 4-bit element takes a byte, as in ml_dtypes.
    """

    pointer: Value
    dtype: DType
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]
    packed: bool = False


@dataclass(frozen=True)
class Index(Part):
    """The positions that an access takes along one axis of an array.

    A span (`along` is set) counts up from the scalar `value` along that axis of the tile. Otherwise `value` is one
    position, or a tile of positions with the access's shape. `checked` means that valid positions of the tile may
    fall outside the array, where they read the fill and write nothing.
    """

    value: Value
    along: int | None = None
    checked: bool = True


@dataclass(frozen=True)
class GridAxis(Part):
    """Tiles along `axis` from `start` to `stop`, or with no axis each integer between them."""

    axis: Axis | None
    start: Value
    stop: Value


@dataclass(frozen=True, eq=False)
class Grid(Op):
    """Runs unordered programs. The body takes two params an axis: the tile's start, and its clipped stop."""

    axes: tuple[GridAxis, ...]
    body: Block

    EFFECT = "reads"


@dataclass(frozen=True, eq=False)
class TileLoop(Op):
    """A sequential loop over tiles. The body takes the tile's start, its clipped stop, and the carried values."""

    results: tuple[Value, ...]
    axis: Axis
    start: Value
    stop: Value
    inits: tuple[Value, ...]
    body: Block

    EFFECT = "reads"


@dataclass(frozen=True, eq=False)
class Iota(Op):
    """0, 1, 2, ... along the result's only axis."""

    result: Value


@dataclass(frozen=True, eq=False)
class Arrange(Op):
    """Transposes and broadcasts: the result's axis k is the source's axis `axes[k]`, or with None repeats the source.

    Axes of the source that are not listed have size 1. A tile of one constant is an `Arrange` of a scalar.
    """

    result: Value
    source: Value
    axes: tuple[int | None, ...]


@dataclass(frozen=True, eq=False)
class Pick(Op):
    """Reads a tile as `Load` reads an array. Valid positions of the result pick valid positions of the source."""

    result: Value
    source: Value
    indices: tuple[Index, ...]


@dataclass(frozen=True, eq=False)
class Load(Op):
    """`fill` and `mask` are scalars or have the result's shape. Where `mask` is false, the result is `fill`."""

    result: Value
    array: Array
    indices: tuple[Index, ...]
    fill: Value
    mask: Value | None = None
    hint: Hint | None = None

    @property
    def effect(self) -> Effect:
        return "writes" if self.hint == "volatile" else "reads"


@dataclass(frozen=True, eq=False)
class Store(Op):
    """`value` has the array's dtype and the access's shape."""

    array: Array
    indices: tuple[Index, ...]
    value: Value
    mask: Value | None = None
    hint: Hint | None = None

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Atomic(Op):
    """Gives the old values, or 0 where nothing was updated. Operands: the value, or for "cas" (expected, desired)."""

    result: Value
    kind: AtomicKind
    array: Array
    indices: tuple[Index, ...]
    operands: tuple[Value, ...]
    mask: Value | None = None

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Reduce(Op):
    """Folds one axis away. `combine` takes the scalars of a left and a right side, and yields their combination.

    It is associative, and holds only elementwise ops and calls. `identities` are constants.
    """

    results: tuple[Value, ...]
    operands: tuple[Value, ...]
    axis: int
    identities: tuple[Value, ...]
    combine: Block
    commutative: bool


@dataclass(frozen=True, eq=False)
class Scan(Op):
    """Every inclusive prefix of the `Reduce` with the same fields, in order."""

    results: tuple[Value, ...]
    operands: tuple[Value, ...]
    axis: int
    identities: tuple[Value, ...]
    combine: Block


@dataclass(frozen=True, eq=False)
class Sort(Op):
    """The positions that would sort integer `keys` along an axis, ascending and stable."""

    result: Value
    keys: Value
    axis: int


@dataclass(frozen=True, eq=False)
class Dot(Op):
    """`acc + a @ b` on matrices. `acc` has the result's type, in which products are taken and summed.

    That is float32 for floats of up to 32 bits, which may differ between `a` and `b`, and int32 for 8-bit integers.
    Otherwise all three have one dtype. `precision` permits rounding float32 inputs to tf32 or bfloat16, or summing
    fp8 products in the matrix unit's narrow accumulator throughout.
    """

    result: Value
    a: Value
    b: Value
    acc: Value
    precision: Precision | None = None


Access = Load | Store | Atomic


def accessed(op: Access) -> Value:
    """The tile that an access moves."""
    return op.value if isinstance(op, Store) else op.result
