"""Simplifies a reduction that selects an element and breaks ties by position, for a thread that goes in order."""

from tilecast import dtypes
from tilecast.ir.builder import Builder
from tilecast.ir.ops import Block, Elementwise
from tilecast.ir.tile import Arrange, Iota, Reduce
from tilecast.ir.values import Value, constant
from tilecast.lowering.gpu.passes import Pass


def edge_of(mask: Value) -> tuple[Value, int] | None:
    """For a mask that holds up to some count along one axis: that count, and the axis's length."""
    match mask.op.source.op if isinstance(mask.op, Arrange) else mask.op:
        case Elementwise(name="less", operands=(Value(op=Iota(line)), count)) if not count.shape:
            return count, line.sizes[0]
    return None


def _counts_along(tile: Value, axis: int) -> bool:
    op = tile.op
    return isinstance(op, Iota) or (isinstance(op, Arrange) and op.axes[axis] == 0 and isinstance(op.source.op, Iota))


def _is_position(op: Reduce, k: int) -> bool:
    """Whether operand `k` rises along the axis, but for any positions past the edge, where all elements are alike."""
    length = op.operands[k].sizes[op.axis]
    match op.operands[k].op:
        case Elementwise(name="where", operands=(mask, tile, Value(integer=int(fill)))) if fill >= length:
            alike = all(_is_filled(each, mask) for each in op.operands)
            return edge_of(mask) is not None and alike and _counts_along(tile, op.axis)
    return _counts_along(op.operands[k], op.axis)


def _is_filled(tile: Value, mask: Value) -> bool:
    op = tile.op
    return isinstance(op, Elementwise) and op.name == "where" and op.operands[0] is mask and not op.operands[2].shape


def combine_in_order(op: Reduce) -> Block | None:
    """The combining block for a right side that comes after all that the left has folded, if that saves anything."""
    block, count = op.combine, len(op.operands)
    sides = list(zip(block.params[:count], block.params[count:]))
    for value, pair in zip(block.yields, sides):
        if not (isinstance(value.op, Elementwise) and value.op.name == "where" and value.op.operands[1:] == pair):
            return None
    positions = [pair for k, pair in enumerate(sides) if _is_position(op, k)]
    known = [x for x in block.ops if isinstance(x, Elementwise) and x.name == "less" and x.operands in positions]
    if not known:
        return None
    rewriter = Pass()
    rewriter.mapping = {each.result: constant(True, dtypes.bool_) for each in known}
    with Builder():
        return rewriter.block(Block(block.params, tuple(each for each in block.ops if each not in known), block.yields))
