"""Hides floats from a driver's compiler where it would otherwise rearrange arithmetic on them.

Shader compilers treat floats as real numbers: they cancel `(x + c) - c`, fold `x * 0` and `x - x`, move constants
along products, and take a choice between compared values for a minimum, which loses NaN.
An `opaque` value passes through a run-time zero, so they know nothing of how it was made.
"""

from functools import lru_cache

from tilecast import dtypes
from tilecast.ir.analysis import users
from tilecast.ir.lane import Intrinsic, Write
from tilecast.ir.operations import COMPARISONS, LANGUAGE, PRIMITIVES
from tilecast.ir.ops import Block, Call, Elementwise, Function, If, Op
from tilecast.ir.values import Value, active
from tilecast.lowering.gpu.passes import Pass

_SUMS = ("add", "subtract")
_ON_BITS = ("bitcast", "isnan_f32")


def protect_floats(body: Block, *, fast_math: bool) -> Block:
    return _Protect(body, fast_math, {}).run(body)


def _opaque(value: Value) -> Value:
    return active().intrinsic("opaque", value.type, value).named("zero" if value.constant == 0 else None)


def _is_product(value: Value) -> bool:
    return isinstance(value.op, Elementwise) and value.op.name == "multiply"


def _has_constant(op: Op | None) -> bool:
    return isinstance(op, Elementwise) and any(each.constant is not None for each in op.operands)


def _negates(op: Elementwise) -> bool:
    return any(isinstance(each.op, Elementwise) and each.op.name == "negative" for each in op.operands)


@lru_cache(maxsize=1024)
def _read_as_bits(function: Function) -> set[Value]:
    """The params of which a function sees only the bits."""
    body, takers = function.body, users(function.body)
    kept = set(body.params) - set(body.yields)
    return {each for each in kept if all(isinstance(op, Elementwise) and op.name in _ON_BITS for op in takers[each])}


def _leaves_alone(user: Op, maker: Elementwise) -> bool:
    """Whether no rearrangement joins the two, other than the contraction and reordering that the language allows."""
    match user:
        case Write(memory):
            return memory.type.space == "global"
        case Intrinsic(name="vector"):
            return True
        case Elementwise(name="add") if maker.name == "add":
            return not (_has_constant(user) or _has_constant(maker) or _negates(user) or _negates(maker))
        case Call(function=function, operands=operands):
            taken = {param for param, each in zip(function.body.params, operands) if each is maker.result}
            return taken <= _read_as_bits(function)
        case Elementwise(name="exp_f32"):
            return not _has_constant(maker)
        case Elementwise(name="multiply"):
            return not (_has_constant(user) or (maker.name == "multiply" and _has_constant(maker)))
        case Elementwise(name=name):
            return name in _ON_BITS or (name in _SUMS and maker.name == "multiply")
    return False


class _Protect(Pass):
    def __init__(self, body: Block, fast_math: bool, done: dict[Function, Function]) -> None:
        super().__init__()
        self.users, self.fast_math, self.done = users(body), fast_math, done

    def function(self, function: Function) -> Function:
        """The library's routines count on each rounding, whatever the kernel permits."""
        if function not in self.done:
            self.done[function] = Function(function.name, _Protect(function.body, False, self.done).run(function.body))
        return self.done[function]

    def lookup(self, old: Value) -> Value:
        return _opaque(old) if old.dtype == dtypes.float32 and old.constant == 0 else super().lookup(old)

    def visit(self, op: Op) -> None:
        if isinstance(op, Elementwise) and op.result.dtype == dtypes.float32 and op.operands[0].dtype == dtypes.bool_:
            self.bind(op.result, self.choice(op))
        elif isinstance(op, If) and any(each.dtype == dtypes.float32 for each in op.results):

            def then() -> list[Value]:
                return [_opaque(each) if each.dtype == dtypes.float32 else each for each in self.contents(op.then)]

            self.clone(op, then=self.builder.block((), then))
        elif not isinstance(op, Elementwise) or op.operands[0].dtype != dtypes.float32:
            self.copy(op)
        elif op.name not in LANGUAGE | PRIMITIVES and all(each.constant is not None for each in op.operands):
            # A constant expression that overflows is an error.
            self.clone(op, operands=tuple(map(_opaque, self[op.operands])))
        elif op.name in COMPARISONS:
            self.bind(op.result, self.comparison(op.name, *(self.mapping.get(each, each) for each in op.operands)))
        elif op.name in (*_SUMS, "multiply"):
            a, b = self[op.operands]
            result = self.builder.apply(op.name, a, _opaque(b) if self.may_cancel(op) else b)
            takers = self.users[op.result]  # none if the function returns it
            safe = self.fast_math or (takers and all(_leaves_alone(user, op) for user in takers))
            self.bind(op.result, result if safe else _opaque(result))
        else:
            self.copy(op)

    def comparison(self, name: str, a: Value, b: Value) -> Value:
        """A driver may take a value to equal itself, also where only it can see that the two are the same."""
        if name in ("less", "greater") or a.constant is not None or b.constant is not None:
            return self.builder.apply(name, a, b)
        if a is not b:
            return self.builder.apply(name, a, _opaque(b))
        is_nan = self.builder.apply("isnan_f32", a, dtype=dtypes.bool_)
        return is_nan if name == "not_equal" else ~is_nan

    def choice(self, op: Elementwise) -> Value:
        """A `where`, or a bool as a number. Hiding a constant side costs nothing."""
        if op.name != "where":
            return _opaque(self.builder.apply(op.name, *self[op.operands], dtype=op.result.dtype))
        condition, a, b = self[op.operands]
        if b.constant is not None:
            b = _opaque(b)
        elif all(each.constant != 0 for each in op.operands[1:]):
            a = _opaque(a)
        return self.builder.where(condition, a, b)

    def may_cancel(self, op: Elementwise) -> bool:
        """Whether the compiler might find that the terms are the same, or that they have a common factor."""
        a, b = op.operands
        if op.name == "multiply" or a.constant is not None or b.constant is not None:
            return False
        if _is_product(a) and _is_product(b):
            return not self.fast_math or op.name == "subtract"
        return (op.name == "subtract" or _negates(op)) and not (_is_product(b) and _has_constant(b.op))
