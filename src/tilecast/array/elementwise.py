"""Elementwise functions. They promote as the kernel language does, and each is that language's function."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tilecast import dtypes
from tilecast.array import creation
from tilecast.array.core import Array, checked, common_device, wrap
from tilecast.array.data_types import cast, level, number_level, promote, raised
from tilecast.array.errors import DTypeError, RangeError
from tilecast.array.graph import CONSTANT, CONTEXT, COPY, Node, Ref
from tilecast.array.scalars import Scalar, value_of
from tilecast.array.strided import Layout, Shape, broadcast_shapes
from tilecast.array.tracing import leaked
from tilecast.devices.device import Device
from tilecast.dtypes import DType
from tilecast.ir import operations
from tilecast.language.promotion import BOOL, COMPLEX, FLOAT, INTEGER

_FLOATING = operations.FLOAT_UNARY | operations.FLOAT_BINARY | operations.PREDICATES | {"reciprocal"}
_ON_BOOLS = {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert", "minimum", "maximum", "equal", "not_equal"}
_ON_BOOLS |= {"where", COPY, "real", "conj", "abs", *operations.ROUNDING}
_REAL = (operations.COMPARISONS | operations.FLOAT_BINARY) - {"equal", "not_equal", "divide"}
_REAL |= {"floor_divide", "remainder", "minimum", "maximum", "ceil", "floor", "trunc", "erf", "signbit"}
_UNCHANGED_BELOW = {"real": COMPLEX, "conj": COMPLEX, "abs": INTEGER, **dict.fromkeys(operations.ROUNDING, FLOAT)}
_AS_LEVEL: dict[int, Any] = {BOOL: lambda x: int(bool(x)), INTEGER: int, FLOAT: float, COMPLEX: complex}


def is_operand(value: object) -> bool:
    return isinstance(value, Array | int | float | complex | Scalar | np.ndarray | np.generic)


def constant(number: Any, dtype: DType, device: Device, shape: Shape) -> Ref:
    """A number as a value of some shape. Kernels take it as an argument, so a new one compiles nothing."""
    if dtypes.is_integer(dtype):
        number = number if isinstance(value_of(number), int) else int(number)
        low, high = dtypes.integer_range(dtype)
        if not low <= number <= high:
            raise RangeError(f"{number} does not fit in {dtype}", "Widen the array first, with xp.astype.")
    if isinstance(number, Scalar):
        if CONTEXT.trace is None:
            raise leaked("a number")
        node, layout = CONTEXT.trace.parameter(number, dtype, device)
        return Ref(node, layout.broadcast(shape))
    exact = _AS_LEVEL[level(dtype)](number)
    return Ref(Node(CONSTANT, dtype, (), device, (), exact), Layout(shape, (0,) * len(shape)))


def as_operands(name: str, values: Sequence[Any]) -> tuple[list[Any], Device]:
    """Arrays and Python numbers. NumPy's arrays are copied to the others' device, and its 64-bit scalars are weak."""
    arrays = [each for each in values if isinstance(each, Array)]
    if not arrays or not all(map(is_operand, values)):
        kinds = " and ".join(type(each).__name__ for each in values)
        raise DTypeError(f"`{name}` takes a tilecast array, and numbers beside it, not {kinds}", "Use xp.asarray.")
    device = common_device(*arrays)

    def converted(value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype in (dtypes.int64, dtypes.float64, dtypes.complex128):
            return value.item()
        return creation.asarray(value, device=device) if isinstance(value, np.ndarray | np.generic) else value

    return list(map(converted, values)), device


def common_dtype(operands: Sequence[Any], least: int = BOOL) -> DType:
    strong = [each.dtype for each in operands if isinstance(each, Array)]
    weak = max((number_level(each) or 0 for each in operands if not isinstance(each, Array)), default=BOOL)
    return raised(reduce(promote, strong) if strong else dtypes.bool_, max(weak, least))


def _node(name: str, result: DType, device: Device, operands: Sequence[tuple[Any, DType]]) -> Array:
    shape = broadcast_shapes(*(each.shape for each, _ in operands if isinstance(each, Array)))
    refs = [
        cast(each, dtype)._ref(shape) if isinstance(each, Array) else constant(each, dtype, device, shape)
        for each, dtype in operands
    ]
    return wrap(Node(name, result, shape, device, tuple(refs)))


def apply(name: str, *values: Any) -> Array:
    operands, device = as_operands(name, values)
    dtype = common_dtype(operands, FLOAT if name in _FLOATING else BOOL if name in _ON_BOOLS else INTEGER)
    if name in operations.LOGICAL:
        dtype = dtypes.bool_
    if (name in operations.BITWISE and level(dtype) > INTEGER) or (name in _REAL and level(dtype) == COMPLEX):
        raise DTypeError(f"`{name}` is not defined for {dtype}")
    if level(dtype) < _UNCHANGED_BELOW.get(name, BOOL):
        name = COPY
    if name in operations.COMPARISONS and dtypes.is_integer(dtype):
        low, high = dtypes.integer_range(dtype)
        if any(not isinstance(each, Array) and not low <= each <= high for each in operands):
            array = next(each for each in operands if isinstance(each, Array))
            answer = getattr(np, name)(*(0 if each is array else 1 if each > 0 else -1 for each in operands))
            return creation.full_like(array, bool(answer), dtype=dtypes.bool_)
    return _node(name, operations.result_dtype(name, [dtype]), device, [(each, dtype) for each in operands])


def _unary(name: str) -> Callable[[Array], Array]:
    def function(x: Array, /) -> Array:
        return apply(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of each element."
    return function


def _binary(name: str) -> Callable[[Any, Any], Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        return apply(name, x1, x2)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of each pair of elements. One side may be a number."
    return function


abs, negative, positive, sign, square = map(_unary, ("abs", "negative", "positive", "sign", "square"))
acos, acosh, asin, asinh, atan, atanh = map(_unary, ("acos", "acosh", "asin", "asinh", "atan", "atanh"))
cos, cosh, sin, sinh, tan, tanh = map(_unary, ("cos", "cosh", "sin", "sinh", "tan", "tanh"))
exp, exp2, expm1, log, log1p, log2, log10 = map(_unary, ("exp", "exp2", "expm1", "log", "log1p", "log2", "log10"))
erf, reciprocal, rsqrt, sigmoid, sqrt = map(_unary, ("erf", "reciprocal", "rsqrt", "sigmoid", "sqrt"))
ceil, floor, round, trunc = map(_unary, ("ceil", "floor", "round", "trunc"))
isfinite, isinf, isnan, signbit = map(_unary, ("isfinite", "isinf", "isnan", "signbit"))
bitwise_invert, logical_not, conj, real, imag = map(_unary, ("bitwise_invert", "logical_not", "conj", "real", "imag"))

add, subtract, multiply, divide = map(_binary, ("add", "subtract", "multiply", "divide"))
floor_divide, remainder, maximum, minimum = map(_binary, ("floor_divide", "remainder", "maximum", "minimum"))
atan2, copysign, hypot, logaddexp, nextafter = map(_binary, ("atan2", "copysign", "hypot", "logaddexp", "nextafter"))
equal, not_equal, less, less_equal = map(_binary, ("equal", "not_equal", "less", "less_equal"))
greater, greater_equal = map(_binary, ("greater", "greater_equal"))
logical_and, logical_or, logical_xor = map(_binary, ("logical_and", "logical_or", "logical_xor"))
bitwise_and, bitwise_or, bitwise_xor = map(_binary, ("bitwise_and", "bitwise_or", "bitwise_xor"))
bitwise_left_shift, bitwise_right_shift = map(_binary, ("bitwise_left_shift", "bitwise_right_shift"))


def pow(x1: Any, x2: Any, /) -> Array:
    """`x1` to the power `x2`. Squares and cubes of real numbers are products."""
    if isinstance(x1, Array) and type(x2) in (int, float) and x2 in (2, 3) and level(x1.dtype) < COMPLEX:
        dtype = common_dtype([x1, x2], INTEGER)
        base = cast(cast(x1, dtype), dtypes.float32 if dtypes.is_narrow_float(dtype) else dtype)
        return cast(base * base if x2 == 2 else base * base * base, dtype)
    return apply("pow", x1, x2)


def where(condition: Array, x1: Any, x2: Any, /) -> Array:
    """`x1` where the condition holds, and `x2` elsewhere."""
    (_, *sides), device = as_operands("where", [checked(condition, "condition"), x1, x2])
    dtype = common_dtype(sides)
    return _node("where", dtype, device, [(condition, dtypes.bool_), *((each, dtype) for each in sides)])


def clip(x: Array, /, min: Any = None, max: Any = None) -> Array:
    """`x` within the bounds that are given, in its own dtype. NaN in any of them gives NaN."""
    result = positive(x)
    if dtypes.is_integer(x.dtype):
        least, greatest = dtypes.integer_range(x.dtype)
        min = builtins.max(min, least) if number_level(min) == INTEGER else min
        max = builtins.min(max, greatest) if number_level(max) == INTEGER else max
    if min is not None:
        result = maximum(result, min)
    if max is not None:
        result = minimum(result, max)
    return cast(result, x.dtype)
