"""Python's own functions, as they behave on run-time values."""

import builtins
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tilecast import dtypes
from tilecast.errors import KernelError
from tilecast.language import elementwise, host, promotion, trees
from tilecast.language.arithmetic import apply, astype, truth
from tilecast.language.arrays import View
from tilecast.language.branches import any_of, condition, negation
from tilecast.language.context import current
from tilecast.language.operands import convert, level_of, operand
from tilecast.language.spaces import Interval, Range
from tilecast.language.symbols import Host, Symbol, Tile, spell


def _symbolic(*items: object) -> bool:
    return any(isinstance(leaf, Symbol) for leaf in trees.leaves(items))


def _elements(items: Iterable[Any], name: str) -> list[Any]:
    if isinstance(items, Symbol):
        raise KernelError(f"Python's `{name}` cannot go over a tile or an array", f"Reduce a tile with tc.{name}.")
    return list(items)


def _extreme(plain: Callable[..., Any], name: str, *items: Any, **options: Any) -> Any:
    values = _elements(items[0], plain.__name__) if len(items) == 1 else list(items)
    if options or not _symbolic(values):
        return plain(values, **options)
    return functools.reduce(lambda a, b: apply(name, a, b), map(operand, values))


def _any(items: Iterable[Any]) -> Any:
    return any_of([condition(each) for each in _elements(items, "any")])


def _all(items: Iterable[Any]) -> Any:
    return negation(any_of([negation(each) for each in _elements(items, "all")]))


def _int(item: Any) -> Any:
    number = operand(item)
    if level_of(number) == promotion.INTEGER:
        return number
    if isinstance(number, Host):
        return host.truncate(number)
    value = convert(number, current().index)
    return Tile(value, weak=not value.shape, positional=True)


def _float(item: Any) -> Any:
    number = operand(item)
    if isinstance(number, Tile) and not number.weak:
        return number if number.dtype == dtypes.float64 else astype(number, dtypes.float32)
    return apply("multiply", number, 1.0)


def _range(*bounds: Any) -> Range:
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if isinstance(step, int) and step == 0:
        raise KernelError("a range's step cannot be 0")
    return Range(start, stop, step)


def _reversed(items: Any) -> Any:
    if isinstance(items, range):
        return items[::-1]
    if isinstance(items, Interval):
        raise KernelError("tiles cannot be walked backwards", "Walk them forwards, and index with n - 1 - r.")
    if not isinstance(items, Range):
        return reversed(items)
    steps = -((items.start - items.stop) // items.step)
    return Range(items.start + (steps - 1) * items.step, items.start - items.step, -items.step)


def _len(item: Any) -> Any:
    return item.shape[0] if isinstance(item, View) and item.ndim else len(item)


def _print(*items: Any, **options: Any) -> None:
    from tilecast.language import escapes

    if current().in_grid:
        return escapes.print(*items, **options)
    return print(*(spell(str(item)) for item in items), **options)


def _logarithm(x: Any, base: Any = None) -> Any:
    return apply("log", x) if base is None else apply("log", x) / apply("log", base)


def _rounding(name: str) -> Callable[..., Any]:
    return lambda *items: _int(getattr(elementwise, name)(*items))


def _hypot(*sides: Any) -> Any:
    return functools.reduce(
        elementwise.hypot, sides[1:], apply("abs", _float(sides[0])) if len(sides) == 1 else sides[0]
    )


def _pow(base: Any, exponent: Any, modulus: Any = None) -> Any:
    if modulus is None:
        return base**exponent
    if any(isinstance(each, Tile) for each in (base, exponent, modulus)):
        raise KernelError("`pow` with a modulus takes only compile-time values", "Square and multiply in a loop.")
    return pow(*host.static((base, exponent, modulus)))


def _refuse(name: str, *_: Any, **__: Any) -> None:
    raise KernelError(f"`{name}` is not supported in a kernel", "Call it outside, and pass its result in.")


_ALWAYS: dict[object, Callable[..., Any]] = {
    min: functools.partial(_extreme, min, "minimum"),
    max: functools.partial(_extreme, max, "maximum"),
    any: _any,
    all: _all,
    len: _len,
    print: _print,
    reversed: _reversed,
    isinstance: lambda item, kinds: isinstance(host.concrete(item), kinds),
    **{getattr(builtins, name): functools.partial(_refuse, name) for name in ("eval", "exec", "globals", "locals")},
}
_SAME_NAME = (
    "acos acosh asin asinh atan atan2 atanh copysign cos cosh erf exp exp2 expm1 hypot isfinite isinf isnan log10 "
    "log1p log2 sin sinh sqrt tan tanh"
)
_ON_SYMBOLS: dict[object, Callable[..., Any]] = {
    int: _int,
    float: _float,
    bool: lambda item: truth(operand(item)),
    complex: lambda real, imaginary=0: apply("complex", real, imaginary),
    range: _range,
    round: _rounding("round"),
    math.log: _logarithm,
    math.fabs: lambda x: apply("abs", _float(x)),
    math.pow: lambda x, y: apply("pow", _float(x), y),
    **{getattr(math, name): _rounding(name) for name in ("ceil", "floor", "trunc")},
    **{getattr(math, name): getattr(elementwise, name) for name in _SAME_NAME.split()},
    math.hypot: _hypot,
    pow: _pow,
    type: lambda item: type(host.concrete(item)),
}


def _numpy_function(function: Any, *items: Any, **options: Any) -> Any:
    if any(isinstance(leaf, Symbol) and not isinstance(leaf, Host) for leaf in trees.leaves(items)):
        hint = "Use the function of tilecast, such as tc.exp, tc.where or tc.sum."
        raise KernelError(f"NumPy's `{function.__name__}` cannot take a kernel's tiles or arrays", hint)
    if function is np.prod and _symbolic(items) and not options:
        return math.prod(*items)
    if function.__name__ in _SAME_NAME.split() and _symbolic(items) and not options:
        return getattr(elementwise, function.__name__)(*items)
    return function(*trees.rebuild(items, map(host.static, trees.leaves(items))), **options)


def _cast(dtype: Any, item: Any) -> Any:
    return astype(item, dtype) if current().in_grid or _symbolic(item) else dtypes.as_dtype(dtype).type(item)


def replacement(function: Any) -> Callable[..., Any] | None:
    """What a kernel calls in place of a function of Python's or of NumPy's, if anything."""
    if isinstance(function, np.dtype) or (isinstance(function, type) and issubclass(function, np.generic)):
        return functools.partial(_cast, function)
    if isinstance(function, np.ufunc) or (
        getattr(function, "__module__", None) == "numpy" and type(function) is not type
    ):
        return functools.partial(_numpy_function, function)
    if type(function) not in (type, type(len)):
        return None
    if function in _ON_SYMBOLS:
        return lambda *items, **options: (_ON_SYMBOLS[function] if _symbolic(items) else function)(*items, **options)
    return _ALWAYS.get(function)
