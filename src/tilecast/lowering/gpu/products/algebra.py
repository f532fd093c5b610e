"""Rearrangements that `fast_math` permits, each of which moves work from every element to every row."""

import math

from tilecast import dtypes
from tilecast.ir.analysis import ancestors
from tilecast.ir.builder import splat_of
from tilecast.ir.ops import Block, Elementwise, Op
from tilecast.ir.tile import Arrange, Reduce
from tilecast.ir.values import Value, constant
from tilecast.lowering.gpu.ops import Multiply
from tilecast.lowering.gpu.passes import Pass

LOG2_E = math.log2(math.e)
LARGEST = 3.4028234663852886e38
LARGEST_SCALE = 2.0**60
WHOLE_NUMBERS = 2.0**24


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
            # A finite stand-in for -inf must stay finite, or a tile of -inf would give NaN where it gave 0.
            tile, factor = self.scaled[old][0], self.scaled[old][1] * LOG2_E
            moved = builder.where(shift > -math.inf, builder.minimum(shift * -LOG2_E, LARGEST), -shift)
        else:
            # A row of a mask's -1e30 must cancel exactly. Its neighbours are so far apart that any base will do.
            own = builder.where(builder.apply("abs", shift) < WHOLE_NUMBERS, LOG2_E, 1.0, shift.dtype).named("factor")
            tile, factor, moved = self[old], builder.arrange(own, rows.axes, old.shape), -shift * own
        moved = builder.arrange(moved.named("shift"), rows.axes, old.shape)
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
