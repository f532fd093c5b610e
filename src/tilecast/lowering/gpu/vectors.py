"""How wide an access can be, and the layouts in which a warp's accesses are neighbours."""

from collections.abc import Container, Sequence
from math import gcd

from tilecast import dtypes
from tilecast.ir.ops import Elementwise
from tilecast.ir.tile import Access, Arrange, Array, Index, Iota, accessed
from tilecast.ir.values import Value
from tilecast.layout.distributed import Digit, Layout, digits
from tilecast.lowering.gpu.alignment import VECTOR_BYTES, element_bits, unit_axis

WORD_BITS = 32
LONGEST_RUN = 1 << 30


def varies(value: Value | None, axis: int) -> bool:
    """Whether a tile may differ along an axis."""
    pending, seen = [(value, axis)], set()
    while pending:
        each, axis = item = pending.pop()
        if each is None or not each.shape or item in seen:
            continue
        seen.add(item)
        match each.op:
            case Arrange(source=source, axes=axes):
                pending += [] if (inner := axes[axis]) is None else [(source, inner)]
            case Elementwise(operands=operands):
                pending += [(operand, axis) for operand in operands]
            case _:
                return True
    return False


def repeats(value: Value | None, axis: int, depth: int = 8) -> int:
    """How many neighbours along an axis are known to be equal, in runs that start at multiples of that."""
    if not varies(value, axis):
        return LONGEST_RUN
    assert value is not None
    match value.op:
        case Arrange(source=source, axes=axes):
            return repeats(source, axes[axis] or 0, depth)
        case Elementwise(
            name="quotient" | "floor_divide" | "shift_right" as name, operands=(a, Value(integer=int(b)))
        ) if b > 0:
            run = gcd(_counts_from(a), 1 << b if name == "shift_right" else b)
            return run & -run
        case Elementwise(name="bitwise_and", operands=(a, Value(integer=int(b)))) if _low_start(a, axis) != 1:
            run = gcd(_low_start(a, axis), b)
            return run & -run
        case Elementwise(operands=operands) if depth:
            return min(repeats(each, axis, depth - 1) for each in operands)
    return 1


def _counts_from(value: Value) -> int:
    """A multiple of what a tile counts up from, one by one, with 0 for none; or 1 if it may do anything else."""
    match value.op:
        case Iota():
            return 0
        case Arrange(source=source):
            return _counts_from(source)
        case Elementwise(name="add", operands=operands, exact=True) if value.facts.low >= 0:
            tile, *others = sorted(operands, key=lambda each: not each.shape)
            return 1 if others[0].shape else gcd(_counts_from(tile), others[0].facts.multiple)
    return 1


def _low_start(value: Value, axis: int) -> int:
    """As `_counts_from`, along one axis, for the low bits alone. Those survive wrapping."""
    match value.op:
        case Iota():
            return 0
        case Arrange(source=source, axes=axes) if (inner := axes[axis]) is not None:
            return _low_start(source, inner)
        case Elementwise(name="cast", operands=(source,)) if dtypes.is_integer(source.dtype):
            return gcd(_low_start(source, axis), 8)
        case Elementwise(name="add", operands=operands):
            steady, moving = sorted(operands, key=lambda each: varies(each, axis))
            return 1 if varies(steady, axis) else gcd(_low_start(moving, axis), steady.facts.multiple)
    return 1


def inner_axis(array: Array, indices: tuple[Index, ...]) -> int | None:
    """The axis of the tile along which it is contiguous in memory, or may be."""
    if (axis := unit_axis(array, indices)) is not None:
        return indices[axis].along
    for stride, index in zip(array.strides, indices):
        if stride.constant == 1:
            return max((k for k in range(len(index.value.shape)) if varies(index.value, k)), default=None)
    return None


def vector_width(array: Array, indices: tuple[Index, ...], shape: Sequence[int], mask: Value | None = None) -> int:
    """How many neighbours along the inner axis can move as one, away from the array's end. They fill whole words."""
    inner, bits = unit_axis(array, indices), element_bits(array)
    if inner is None or array.dtype == dtypes.bool_ or bits != dtypes.bits(array.dtype):
        return 1
    along = indices[inner].along or 0
    others = [(index, stride) for axis, (index, stride) in enumerate(zip(indices, array.strides)) if axis != inner]
    if varies(mask, along) or any(index.along == along or varies(index.value, along) for index, _ in others):
        return 1
    width = gcd(
        max(min(array.pointer.facts.multiple, VECTOR_BYTES) * 8 // bits, 1),
        shape[along],
        indices[inner].value.facts.multiple,
        *(stride.facts.multiple for _, stride in others),
    )
    return width if width * bits >= WORD_BITS else 1


def access_width(op: Access) -> int:
    if op.effect == "writes" and getattr(op, "hint", "volatile") == "volatile":
        return 1
    return vector_width(op.array, op.indices, accessed(op).sizes, op.mask)


def coalesced(shape: Sequence[int], inner: int | None, width: int, threads: int, kept: Container[Digit] = ()) -> Layout:
    """Each thread takes `width` neighbours along `inner`, and its neighbour the next; other axes follow, last first.

    Threads differ in `kept` digits only if there are too few others.
    """
    order = sorted(reversed(range(len(shape))), key=lambda axis: axis != inner)
    bits = [digit for axis in order for digit in digits(axis, shape[axis]) if digit.size == 2]
    wanted = threads.bit_length() - 1
    own = min(width.bit_length() - 1, max(len(bits) - wanted, 0))
    own = next((k for k in range(own, -1, -1) if sum(each not in kept for each in bits[k:]) >= wanted), own)
    spread = sorted(sorted(bits[own:], key=lambda each: each in kept)[:wanted], key=bits.index)
    return Layout.completed(shape, bits[:own], [*spread, *[Digit(None)] * (wanted - len(spread))])


def whole_vectors(shape: Sequence[int], inner: int, width: int, threads: int) -> Layout:
    """As `coalesced`, but threads go without work before any takes less than `width`."""
    vectors = [size // width if axis == inner else size for axis, size in enumerate(shape)]
    spread = coalesced(vectors, inner, 1, threads).threads
    scaled = [Digit(inner, digit.stride * width) if digit.axis == inner else digit for digit in spread]
    return Layout.completed(shape, digits(inner, width), scaled)
