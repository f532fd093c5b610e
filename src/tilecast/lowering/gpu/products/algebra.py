"""Rearrangements that `fast_math` permits, each of which moves work from every element to every row."""

import math

import numpy as np

from tilecast import dtypes
from tilecast.ir.analysis import ancestors
from tilecast.ir.builder import splat_of
from tilecast.ir.ops import Block, Elementwise, Op
from tilecast.ir.tile import Arrange, Reduce
from tilecast.ir.values import Value, active, constant
from tilecast.lowering.gpu.ops import Multiply
from tilecast.lowering.gpu.passes import Pass

LOG2_E = math.log2(math.e)
WHOLE_NUMBERS = 2.0**24
LARGEST_SCALE = 2.0**20
"""Any scale up to this far from 1 stays a normal number when `_damped` multiplies it."""


def reassociate(body: Block) -> Block:
    return _Reassociate().run(body)


def _is_moderate(tile: Value) -> bool:
    """Whether a tile may leave its scale to an exponential. A mask's -1e30 would not survive that."""
    match tile.op:
        case Elementwise(name="where", operands=(_, a, b)):
            return any(fill.constant == -math.inf and _is_moderate(kept) for kept, fill in ((a, b), (b, a)))
        case Elementwise(name="tanh"):
            return True
        case Multiply(acc=acc):
            return ((start := splat_of(acc)) is not None and start.constant == 0) or _is_moderate(acc)
    return False


def _repeated(value: Value) -> Arrange | None:
    op = value.op
    return op if isinstance(op, Arrange) and math.prod(op.source.sizes) < math.prod(value.sizes) else None


def _damped(shift: Value) -> Value:
    """log2(e), halved for each doubling of `shift` past 2^24.

    A scaled tile cancels with its shift only to the last place or two, which must not grow enough to overflow a power.
    """
    base, limit = (int(np.float32(each).view(np.int32)) for each in (LOG2_E, WHOLE_NUMBERS))
    exponent = shift.bitcast(dtypes.int32) & 0x7F800000
    return (active().minimum(limit - exponent, 0) + base).bitcast(dtypes.float32)


class _Reassociate(Pass):
    """`scaled` holds tiles that are also known as a new tile times a positive, finite scalar."""

    def __init__(self) -> None:
        super().__init__()
        self.scaled: dict[Value, tuple[Value, Value]] = {}

    def visit(self, op: Op) -> None:
        builder = self.builder
        match op:
            case Elementwise(result) if result.dtype != dtypes.float32 or not result.shape:
                self.copy(op)
            case Elementwise(result, "divide", (a, b)) if rows := _repeated(b):
                inverse = (1.0 / self[rows.source]).named("inverse")
                self.bind(result, self[a] * builder.arrange(inverse, rows.axes, result.shape))
            case Elementwise(result, "divide", (a, b)) if not b.shape and (a in self.scaled or _is_moderate(a)):
                self.scale(op, a, 1.0 / self[b])
            case Elementwise(result, "multiply", (a, b)) if not (a.shape and b.shape):
                self.scale(op, *((a, self[b]) if a.shape else (b, self[a])))
            case Elementwise(result, "where", (mask, a, b)) if any(
                fill.constant == -math.inf and kept in self.scaled for kept, fill in ((a, b), (b, a))
            ):
                tile, scale = self.scaled[a if a in self.scaled else b]
                masked = builder.where(self[mask], *((tile, b) if a in self.scaled else (a, tile)))
                self.scaled[result] = masked.named(result.name), scale
                self.bind(result, masked * scale)
            case Elementwise(result, "exp", (Value(op=Elementwise(name="subtract", operands=(a, b))),)) if (
                rows := _repeated(b)
            ) and (a in self.scaled or (a.shape and any(isinstance(each.op, Multiply) for each in ancestors([a])))):
                self.bind(result, self.exponential(a, rows))
            case Reduce((result,), (operand,), combine=Block(ops=(Elementwise(name="maximum" | "minimum"),))) if (
                operand in self.scaled and _is_unbounded(op)
            ):
                tile, scale = self.scaled[operand]
                self.clone(op, operands=(tile,))
                self.mapping[result] = self[result] * scale
            case _:
                self.copy(op)

    def exponential(self, old: Value, rows: Arrange) -> Value:
        """`exp(old - rows)`, with one multiply-add before the power of two."""
        builder, shift = self.builder, self[rows.source]
        if old in self.scaled:
            (tile, scale), own = self.scaled[old], _damped(shift)
            factor = (own * scale).named("factor")
        else:
            # A row of a mask's -1e30 must cancel exactly. Its neighbours are so far apart that any base will do.
            own = builder.where(builder.apply("abs", shift) < WHOLE_NUMBERS, LOG2_E, 1.0, shift.dtype).named("factor")
            tile, factor = self[old], own
        moved = (-shift * own).named("shift")
        factor, moved = (builder.arrange(each, rows.axes, old.shape) for each in (factor, moved))
        return builder.apply("exp2", builder.apply("fma", tile, factor, moved))

    def scale(self, op: Elementwise, old: Value, factor: Value) -> None:
        """A factor that turns out not to be positive, or is extreme, goes into the tile after all."""
        if old not in self.scaled and not _is_moderate(old):
            self.copy(op)
            return
        tile, scale = (self.scaled[old][0], self.scaled[old][1] * factor) if old in self.scaled else (self[old], factor)
        usual = ((scale > 1 / LARGEST_SCALE) & (scale < LARGEST_SCALE)).named("usual_scale")
        (kept,) = self.builder.branch(usual, lambda: [tile], lambda: [self.builder.apply("multiply", tile, scale)])
        self.scaled[op.result] = kept, self.builder.where(usual, scale, constant(1, scale.dtype))
        self.bind(op.result, tile * scale)


def _is_unbounded(op: Reduce) -> bool:
    return op.identities[0].constant in (math.inf, -math.inf)
