"""The Array API's elementwise functions, and a few more. All take tiles, scalars and Python numbers."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from tilecast.errors import KernelError
from tilecast.language.arithmetic import apply
from tilecast.language.operands import operand


def _function(name: str, arity: int, params: str = "") -> Callable[..., Any]:
    def function(*operands: object) -> Any:
        if len(operands) != arity:
            raise KernelError(f"tc.{name} takes {arity} {'operand' if arity == 1 else 'operands'}, not {len(operands)}")
        return apply(name, *map(operand, operands))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of each element."
    names = params.split() or (["x"] if arity == 1 else [f"x{k + 1}" for k in range(arity)])
    signature = Signature([Parameter(each, Parameter.POSITIONAL_ONLY) for each in names])
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


abs = _function("abs", 1)
acos = _function("acos", 1)
acosh = _function("acosh", 1)
asin = _function("asin", 1)
asinh = _function("asinh", 1)
atan = _function("atan", 1)
atanh = _function("atanh", 1)
bitwise_invert = _function("bitwise_invert", 1)
ceil = _function("ceil", 1)
conj = _function("conj", 1)
cos = _function("cos", 1)
cosh = _function("cosh", 1)
erf = _function("erf", 1)
exp = _function("exp", 1)
exp2 = _function("exp2", 1)
expm1 = _function("expm1", 1)
floor = _function("floor", 1)
imag = _function("imag", 1)
isfinite = _function("isfinite", 1)
isinf = _function("isinf", 1)
isnan = _function("isnan", 1)
log = _function("log", 1)
log10 = _function("log10", 1)
log1p = _function("log1p", 1)
log2 = _function("log2", 1)
logical_not = _function("logical_not", 1)
negative = _function("negative", 1)
real = _function("real", 1)
round = _function("round", 1)
rsqrt = _function("rsqrt", 1)
sigmoid = _function("sigmoid", 1)
sign = _function("sign", 1)
signbit = _function("signbit", 1)
sin = _function("sin", 1)
sinh = _function("sinh", 1)
sqrt = _function("sqrt", 1)
tan = _function("tan", 1)
tanh = _function("tanh", 1)
trunc = _function("trunc", 1)

add = _function("add", 2)
atan2 = _function("atan2", 2)
bitwise_and = _function("bitwise_and", 2)
bitwise_left_shift = _function("bitwise_left_shift", 2)
bitwise_or = _function("bitwise_or", 2)
bitwise_right_shift = _function("bitwise_right_shift", 2)
bitwise_xor = _function("bitwise_xor", 2)
complex = _function("complex", 2, "real imag")
copysign = _function("copysign", 2)
divide = _function("divide", 2)
equal = _function("equal", 2)
floor_divide = _function("floor_divide", 2)
greater = _function("greater", 2)
greater_equal = _function("greater_equal", 2)
hypot = _function("hypot", 2)
less = _function("less", 2)
less_equal = _function("less_equal", 2)
logaddexp = _function("logaddexp", 2)
logical_and = _function("logical_and", 2)
logical_or = _function("logical_or", 2)
logical_xor = _function("logical_xor", 2)
maximum = _function("maximum", 2)
minimum = _function("minimum", 2)
multiply = _function("multiply", 2)
nextafter = _function("nextafter", 2)
not_equal = _function("not_equal", 2)
pow = _function("pow", 2)
remainder = _function("remainder", 2)
subtract = _function("subtract", 2)

fma = _function("fma", 3)
where = _function("where", 3, "condition x1 x2")


def positive(x: object, /) -> Any:
    """`+x`, which is `x`."""
    return operand(x)


def square(x: object, /) -> Any:
    """`x * x` for each element."""
    return multiply(x, x)


def reciprocal(x: object, /) -> Any:
    """`1 / x` for each element."""
    return divide(1, x)


def clip(x: object, /, min: object = None, max: object = None) -> Any:
    """`x` within the bounds that are given. NaN stays NaN."""
    x = operand(x) if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def cdiv(a: object, b: object, /) -> Any:
    """`a / b` rounded up, for a positive `b`."""
    return floor_divide(add(a, subtract(b, 1)), b)
