"""Arithmetic on sizes and scalar arguments, which the host does at each call, and the checks made of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError, KernelError
from tilecast.ir import exact, operations
from tilecast.ir.evaluate import evaluate
from tilecast.ir.ops import Op
from tilecast.ir.program import Guard, Require
from tilecast.ir.values import INDEX_LIMIT, Value, constant
from tilecast.language.context import current
from tilecast.language.symbols import Host, Size, Symbol, describe, spell, unquote

Extent = Any
"""An int or a `Host` integer. Both take Python's operators."""

_UNBOUNDED: dict[str, Callable[..., Any]] = {
    **exact.INTEGER,
    "bitwise_left_shift": lambda a, b: a << b if b >= 0 else 0,
    "where": lambda condition, a, b: a if condition else b,
}


def concrete(item: Any) -> Any:
    return item.concrete if isinstance(item, Host) else item


def compute(name: str, operands: Sequence[Any], dtype: DType) -> Any:
    """An operation in `dtype`, the widest of its kind. The result is a Python number unless it depends on the call."""
    operand_dtypes = [dtypes.bool_ if name == "where" and k == 0 else dtype for k in range(len(operands))]
    result_dtype = operations.result_dtype(name, operand_dtypes)
    numbers = [concrete(each) for each in operands]
    if dtype == dtypes.int64 and name in _UNBOUNDED:
        number = _UNBOUNDED[name](*map(int, numbers))
    elif dtype == dtypes.int64 and name == "pow" and numbers[1] >= 0:
        number = int(numbers[0]) ** int(numbers[1])
    else:
        number = evaluate(name, list(map(np.asarray, numbers, operand_dtypes)), result_dtype).item()
    hosts = [each for each in operands if isinstance(each, Host)]
    if not hosts:
        return number
    if dtype == dtypes.int64 and any(isinstance(each, int) and not -(1 << 63) <= each < 1 << 63 for each in operands):
        raise KernelError(
            "an integer beside a size or an argument must fit in int64",
            "Convert the other operand inside the grid, as with .astype(tc.uint64).",
        )
    builder = current().builder
    with builder.hoisted(0):
        value = builder.apply(name, *map(cast, operands, operand_dtypes), exact=True)
    recipe = (name, *(each.key if isinstance(each, Host) else repr(each) for each in operands))
    return define(value, number, recipe, from_sizes=all(each.from_sizes for each in hosts))


def truncate(item: Host) -> Any:
    """Python's `int`."""
    number = evaluate("cast", [np.asarray(item.concrete)], dtypes.int64).item()
    return define(cast(item, dtypes.int64), number, ("int", item.key), from_sizes=item.from_sizes)


def define(value: Value, number: Any, recipe: object, *, from_sizes: bool) -> Any:
    """The symbol for a host value, or its number if an earlier attempt found that it has to be a compile-time one."""
    if value.constant is not None:
        return value.constant
    lessons = current().lessons
    host = Host(value, number, lessons.keys.setdefault(recipe, len(lessons.keys)), from_sizes=from_sizes)
    if host.key not in lessons.static:
        return host
    if isinstance(number, float):
        decide(compute("signbit", [host], dtypes.float64))
    decide(compute("isnan", [host], dtypes.float64) if math.isnan(number) else host == number)
    return number


def cast(item: Any, dtype: DType) -> Value:
    if not isinstance(item, Host):
        if isinstance(item, float) and dtypes.is_integer(dtype):
            item = int(evaluate("cast", [np.asarray(item)], dtype))
        return constant(int(item) if isinstance(item, Size) else item, dtype)
    tracing = current()
    with tracing.builder.hoisted(0):
        value = item.value.cast(dtype).named(item.value.name)
    if dtypes.is_integer(dtype) and isinstance(item.concrete, int):
        tracing.hosts.setdefault(value, item)
    return value


def to_index(item: Extent) -> Value:
    """An integer in the index dtype, which widens for calls in which it would not fit."""
    tracing = current()
    if not isinstance(item, Host):
        if abs(item) > INDEX_LIMIT:
            widen_indices()
        return constant(int(item), tracing.index)
    with tracing.builder.hoisted(0):
        value = tracing.builder.apply("to_index", cast(item, dtypes.int64), dtype=tracing.index)
    tracing.ceilings.setdefault(value, item)
    tracing.hosts.setdefault(value, item)
    return value.named(item.value.name)


def widen_indices() -> None:
    tracing = current()
    if tracing.index != dtypes.int64:
        tracing.lessons.index, tracing.stale = dtypes.int64, True


def static(value: Any) -> Any:
    """Makes a size or a scalar argument a compile-time value. Each new value then compiles a new variant."""
    if isinstance(value, tuple):
        return tuple(map(static, value))
    if not isinstance(value, Host):
        if isinstance(value, Symbol):
            raise KernelError(
                f"{describe(value)} cannot be a compile-time value",
                "Only sizes, scalar arguments and arithmetic among them can.",
            )
        return value
    if isinstance(value.concrete, bool):
        return decide(value)
    tracing = current()
    tracing.lessons.static.add(value.key)
    tracing.stale = True
    return value.concrete


def labelled(size: Extent, label: str) -> Extent:
    """`size` as the size of an array, which messages call `label`."""
    if isinstance(size, Host):
        return Host(size.value, size.concrete, size.key, from_sizes=size.from_sizes, label=label)
    known = current().size_labels.setdefault(int(size), [])
    known += [label] * (label not in known)
    result = Size(size)
    result.label = label
    return result


def integer(item: object, what: str) -> Extent:
    """`item`, which has to be an integer that the host knows."""
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(concrete(item), int):
        return item
    hint = "Use a literal, a size, an int argument, or arithmetic among them; `//` divides integers."
    raise KernelError(f"{what} must be an integer that is known before the grid starts, not {describe(item)}", hint)


def same(a: Extent, b: Extent) -> bool:
    """Whether two integers are equal in every call."""
    if isinstance(a, Host) and isinstance(b, Host):
        return a.value is b.value
    return not isinstance(a, Host) and not isinstance(b, Host) and a == b


def _check(condition: Value, make: Callable[[], Op]) -> None:
    def emit() -> Value:
        builder.emit(make())
        return condition

    builder = current().builder
    with builder.hoisted(0):
        builder.once(("holds", condition), emit)


def decide(condition: Any) -> bool:
    """The truth of a condition in this call. Calls in which it differs get another variant."""
    if not isinstance(condition, Host):
        return bool(condition)
    truth = bool(condition.concrete)
    with current().builder.hoisted(0):
        value = cast(condition, dtypes.bool_)
        holds = value if truth else ~value
    if holds.constant is None:
        _check(holds, lambda: Guard(holds))
    return truth


def require(condition: Any, message: str, hint: str | None = None) -> None:
    """Fails every call in which `condition` is false. `message` may quote host values, as an f-string does."""
    if not concrete(condition):
        raise ArgumentError(spell(message), hint)
    if isinstance(condition, Host):
        holds = cast(condition, dtypes.bool_)
        parts = (
            each if isinstance(each, str) else each.value if isinstance(each, Host) else describe(each)
            for each in unquote(f"{message}. {hint}" if hint else message)
        )
        _check(holds, lambda: Require(holds, tuple(parts)))
