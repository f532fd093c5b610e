"""Legalizes a lane-level function, and the functions that it calls."""

from collections.abc import Sequence
from dataclasses import replace

from tilecast.errors import UnsupportedError
from tilecast.ir import operations
from tilecast.ir.analysis import is_straight
from tilecast.ir.ops import Call, Elementwise, Function, Inline, Op, Print
from tilecast.ir.prune import prune_block
from tilecast.ir.rewrite import Rewriter
from tilecast.ir.values import Shape, Value
from tilecast.lowering.scalar.casts import widened
from tilecast.lowering.scalar.rules import LegalBuilder
from tilecast.targets.target import Target

# A target's own may use all of the 4 ulp that the language allows. The library's stay well within that.
_APPROXIMATED = operations.FLOAT_UNARY - {"sqrt"} | {"atan2", "hypot", "pow"}


def legalize(function: Function, target: Target, fast_math: bool) -> Function:
    """`function` with only C's own operators, calls of library routines, and the target's native operations.

    Narrow floats and 4-bit values keep their dtypes, but are only moved, chosen between, bitcast and passed on.
    """
    return _Legalizer(target, fast_math).function(function)


class _Legalizer(Rewriter):
    def __init__(self, target: Target, fast_math: bool) -> None:
        super().__init__()
        self.target = target
        self.fast_math = fast_math
        self.legal: dict[tuple[Function, Shape], Function] = {}

    def function(self, function: Function, shape: Shape = ()) -> Function:
        """With a shape, the version for vectors of a function on scalars."""
        if (function, shape) not in self.legal:
            params = [old.fresh(replace(old.type, shape=shape or old.shape)) for old in function.body.params]
            native = self.target.native
            if function.precise and not self.fast_math:
                native = frozenset(key for key in native if key.partition("_")[0] not in _APPROXIMATED)
            with LegalBuilder(native, self.fast_math) as builder:

                def contents(*arguments: Value) -> list[Value]:
                    return self.spread(self.inline(function.body, arguments), shape)

                name = f"{function.name}_x{shape[0]}" if shape else function.name
                self.legal[function, shape] = Function(name, prune_block(builder.block(params, contents)))
        return self.legal[function, shape]

    def spread(self, values: Sequence[Value], shape: Shape) -> list[Value]:
        return [self.builder.splat(each, shape) if shape and not each.shape else each for each in values]

    def visit(self, op: Op) -> None:
        match op:
            case Elementwise(result):
                self.copy(op)
                if (new := self[result]).known is None:
                    new.known = result.known
            case Call(results, function, operands) if op.effect == "pure":
                self.bind_all(results, self.call(function, self[operands], results))
            case Inline(result, templates, fallback, operands) if self.target.language not in dict(templates):
                if fallback is None:
                    raise UnsupportedError(
                        f"this tc.inline has no expression for {self.target.language}, the language of "
                        f"{self.target.name}",
                        f'Add a "{self.target.language}" entry, or pass fallback= a function that works everywhere.',
                        op.location,
                    )
                self.bind_all([result], self.call(fallback, self[operands], [result]))
            case Inline():
                self.clone(op, fallback=None)
            case Print(parts):
                self.clone(op, parts=tuple(widened(each) if isinstance(each, Value) else each for each in self[parts]))
            case _:
                self.copy(op)

    def call(self, function: Function, operands: Sequence[Value], results: Sequence[Value]) -> Sequence[Value]:
        shape = next((each.shape for each in (*operands, *results) if each.shape), ())
        if any(each.shape for each in (*function.body.params, *function.body.yields)):
            shape = ()
        if shape and not is_straight(function):
            return self.call_by_lane(function, operands, shape)
        legal = self.function(function, shape)
        fresh = tuple(Value(each.type) for each in legal.body.yields)
        return self.builder.emit(Call(fresh, legal, tuple(self.spread(operands, shape)))).results

    def call_by_lane(self, function: Function, operands: Sequence[Value], shape: Shape) -> list[Value]:
        """Lanes may part ways inside the function, so each takes its turn."""
        builder, (width,) = self.builder, shape
        assert isinstance(width, int)
        inputs = {each: builder.declare("lanes", each.dtype, width) for each in operands if each.shape}
        for vector, memory in inputs.items():
            builder.write(memory, 0, vector)
        outputs = [builder.declare("lanes", each.dtype, width) for each in function.body.yields]

        def step(lane: Value) -> None:
            scalars = [builder.read(inputs[each], lane) if each.shape else each for each in operands]
            for memory, value in zip(outputs, self.call(function, scalars, ())):
                builder.write(memory, lane, value)

        builder.loop(0, width, 1, step, name="lane")
        return [builder.read(memory, 0, width) for memory in outputs]
