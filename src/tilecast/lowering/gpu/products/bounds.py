"""Proves masks all true or all false, from the least and the greatest element of each side of a comparison."""

from collections.abc import Container

from tilecast import dtypes
from tilecast.ir.ops import Elementwise
from tilecast.ir.tile import Arrange, Iota
from tilecast.ir.values import Value, constant
from tilecast.lowering.gpu.passes import Pass

_OPPOSITES = {"less": "greater_equal", "less_equal": "greater", "greater": "less_equal", "greater_equal": "less"}
DEEPEST = 8
Span = tuple[Value, Value]


class Bounds:
    """Emits its arithmetic on the scalars that `outer` has rewritten, which the `unavailable` ones are not."""

    def __init__(self, outer: Pass, unavailable: Container[Value] = ()) -> None:
        self.outer, self.builder, self.unavailable = outer, outer.builder, unavailable

    def throughout(self, mask: Value, truth: bool, depth: int = DEEPEST) -> Value | None:
        """A condition under which every element of the mask is `truth`."""
        if not mask.shape:
            return None if mask in self.unavailable else self.outer[mask] if truth else ~self.outer[mask]
        match mask.op:
            case _ if depth == 0:
                return None
            case Arrange(source=source):
                return self.throughout(source, truth, depth)
            case Elementwise(name="logical_not", operands=(source,)):
                return self.throughout(source, not truth, depth - 1)
            case Elementwise(name="logical_and" | "logical_or" as name, operands=sides):
                a, b = (self.throughout(side, truth, depth - 1) for side in sides)
                if (name == "logical_and") == truth:
                    return a and b and a & b
                return a | b if a and b else a or b
            case Elementwise(name=name, operands=(a, b)) if dtypes.kind(a.dtype) == "signed":
                return self.compare(name, a, b, truth, depth)
        return None

    def compare(self, name: str, a: Value, b: Value, truth: bool, depth: int) -> Value | None:
        conditions: list[Value] = []
        left, right = self.span(a, conditions, depth), self.span(b, conditions, depth)
        if left is None or right is None:
            return None
        if name in _OPPOSITES:
            tests = [name if truth else _OPPOSITES[name]]
        elif name == ("equal" if truth else "not_equal"):
            tests = ["less_equal", "greater_equal"]
        else:
            return None
        for test in tests:
            pair = (left[1], right[0]) if test.startswith("less") else (left[0], right[1])
            conditions.append(self.builder.apply(test, *_alike(*pair)))
        return self.builder.all(conditions)

    def span(self, value: Value, conditions: list[Value], depth: int) -> Span | None:
        """The least and the greatest element, provided that what this adds to `conditions` holds."""
        if not value.shape:
            return None if value in self.unavailable else (self.outer[value], self.outer[value])
        match op := value.op:
            case Iota():
                return constant(0, value.dtype), constant(value.sizes[0] - 1, value.dtype)
            case Arrange(source=source):
                return self.span(source, conditions, depth)
            case Elementwise(name="add" | "subtract" | "abs" | "floor_divide" | "quotient" | "shift_right") if depth:
                spans = [found for each in op.operands if (found := self.span(each, conditions, depth - 1))]
                return self.result(op, spans, conditions) if len(spans) == len(op.operands) else None
        return None

    def result(self, op: Elementwise, spans: list[Span], conditions: list[Value]) -> Span | None:
        builder, dtype, (low, high) = self.builder, op.result.dtype, spans[0]
        if op.name not in ("add", "subtract", "abs"):
            divisor = spans[1][0]
            if op.operands[1].shape:
                return None
            conditions.append(divisor > 0)
            low, high = (builder.apply(op.name, each.cast(dtype), divisor) for each in (low, high))
            return (low, high) if op.name != "quotient" or divisor.facts.low > 0 else None
        if not op.exact and dtype != dtypes.int32:
            return None
        ends = _alike(*(end for span in spans for end in span), wide=not op.exact)
        if op.name == "abs":
            low, high = constant(0, ends[0].dtype), builder.maximum(-ends[0], ends[1])
        else:
            others = ends[2:] if op.name == "add" else ends[:1:-1]
            low, high = (builder.apply(op.name, x, y, exact=True) for x, y in zip(ends, others))
        if not op.exact:
            least, greatest = dtypes.integer_range(dtype)
            conditions += [low >= least, high <= greatest]
        return low, high


def _alike(*values: Value, wide: bool = False) -> list[Value]:
    wide |= any(each.dtype == dtypes.int64 for each in values)
    return [each.cast(dtypes.int64) if wide else each for each in values]
