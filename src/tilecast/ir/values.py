"""Values, their types, and what is known about the integers among them."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.layout import Layout, SharedLayout

if TYPE_CHECKING:
    from tilecast.ir.builder import Builder
    from tilecast.ir.ops import Op

Number = bool | int | float | complex
Space = Literal["global", "constant", "shared", "private"]

INDEX_LIMIT = 1 << 30
"""With 32-bit indices, no size, offset or bound from the host passes this, which leaves room to add a tile."""


@dataclass(frozen=True, eq=False)
class Axis:
    """The axis of a loop over tiles. The schedule picks its length unless the kernel has pinned it."""

    name: str
    pinned: int | None = None

    def __repr__(self) -> str:
        return self.name


Dimension = int | Axis
Shape = tuple[Dimension, ...]


@dataclass(frozen=True)
class Type:
    """A scalar (no shape), a tile, a lane's vector (one integer axis), or with `space` a pointer to `dtype`."""

    dtype: DType
    shape: Shape = ()
    space: Space | None = None
    layout: Layout | SharedLayout | None = None

    def __str__(self) -> str:
        text = dtypes.SHORT_NAMES[self.dtype] + (f"[{', '.join(map(str, self.shape))}]" if self.shape else "")
        return (f"{self.space} *{text}" if self.space else text) + (f" {{{self.layout}}}" if self.layout else "")


@dataclass(frozen=True)
class Facts:
    """Every element lies in [low, high] and is a multiple of `multiple`. For a pointer, that is its byte alignment."""

    low: int
    high: int
    multiple: int = 1


class Value:
    """An SSA value. Constants are scalars that belong to no op and may be used anywhere.

    The operators emit the compiler's own arithmetic into the active builder: signed 32- and 64-bit results are
    promised not to overflow, `//` and `%` are C's, and shift counts are in range. `==` is identity: use `.equal`.
    """

    __slots__ = ("constant", "known", "name", "op", "type")

    def __init__(self, type: Type, name: str | None = None, facts: Facts | None = None) -> None:
        self.type = type
        self.name = name
        self.known = facts
        self.op: Op | None = None
        self.constant: Number | None = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape, once every axis has its length."""
        return self.type.shape  # type: ignore[return-value]

    @property
    def facts(self) -> Facts:
        if self.known is None:
            return Facts(0, 0) if self.type.space else Facts(*dtypes.integer_range(self.dtype))
        return self.known

    @property
    def integer(self) -> int | None:
        return self.constant if isinstance(self.constant, int) else None

    def named(self, name: str | None) -> Value:
        """Gives the value a name for the generated source, unless it has one."""
        if self.name is None and self.constant is None:
            self.name = name
        return self

    def fresh(self, type: Type | None = None) -> Value:
        """A new value with this one's name, and its facts if the dtype stays."""
        type = type or self.type
        return Value(type, self.name, self.known if type.dtype == self.dtype else None)

    def __repr__(self) -> str:
        return f"<{self.name or self.constant}: {self.type}>"

    def __bool__(self) -> bool:
        return True

    def __add__(self, other: Operand) -> Value:
        return active().apply("add", self, other, exact=True)

    def __radd__(self, other: Operand) -> Value:
        return active().apply("add", other, self, exact=True)

    def __sub__(self, other: Operand) -> Value:
        return active().apply("subtract", self, other, exact=True)

    def __rsub__(self, other: Operand) -> Value:
        return active().apply("subtract", other, self, exact=True)

    def __mul__(self, other: Operand) -> Value:
        return active().apply("multiply", self, other, exact=True)

    def __rmul__(self, other: Operand) -> Value:
        return active().apply("multiply", other, self, exact=True)

    def __neg__(self) -> Value:
        return active().apply("negative", self, exact=True)

    def __truediv__(self, other: Operand) -> Value:
        return active().apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return active().apply("divide", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return active().apply("quotient", self, other)

    def __mod__(self, other: Operand) -> Value:
        return active().apply("modulo", self, other)

    def __lshift__(self, other: Operand) -> Value:
        return active().apply("shift_left", self, other)

    def __rlshift__(self, other: Operand) -> Value:
        return active().apply("shift_left", other, self)

    def __rshift__(self, other: Operand) -> Value:
        return active().apply("shift_right", self, other)

    def __and__(self, other: Operand) -> Value:
        return active().apply("logical_and" if self.dtype == dtypes.bool_ else "bitwise_and", self, other)

    def __or__(self, other: Operand) -> Value:
        return active().apply("logical_or" if self.dtype == dtypes.bool_ else "bitwise_or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return active().apply("logical_xor" if self.dtype == dtypes.bool_ else "bitwise_xor", self, other)

    def __invert__(self) -> Value:
        return active().apply("logical_not" if self.dtype == dtypes.bool_ else "bitwise_invert", self)

    def __lt__(self, other: Operand) -> Value:
        return active().apply("less", self, other)

    def __le__(self, other: Operand) -> Value:
        return active().apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Value:
        return active().apply("greater", self, other)

    def __ge__(self, other: Operand) -> Value:
        return active().apply("greater_equal", self, other)

    def equal(self, other: Operand) -> Value:
        return active().apply("equal", self, other)

    def not_equal(self, other: Operand) -> Value:
        return active().apply("not_equal", self, other)

    def cast(self, dtype: DType) -> Value:
        return active().apply("cast", self, dtype=dtype)

    def bitcast(self, dtype: DType) -> Value:
        return active().apply("bitcast", self, dtype=dtype)


Operand = Value | Number


def constant(number: Number, dtype: DType) -> Value:
    """The constant for a number that `dtype` holds. Floats are rounded to it, and integers wrap."""
    return _constant(number, repr(number), dtype)


@lru_cache(maxsize=1 << 14)
def _constant(number: Any, _spelling: str, dtype: DType) -> Value:  # the spelling keeps -0.0 apart from 0.0
    from tilecast.ir.evaluate import round_to

    rounded = round_to(number, dtype)
    if repr(rounded) != _spelling:
        return constant(rounded, dtype)
    value = Value(Type(dtype))
    value.constant = rounded
    if isinstance(rounded, int):
        value.known = Facts(int(rounded), int(rounded), abs(rounded))
    return value


def as_value(number: Value | int) -> Value:
    return number if isinstance(number, Value) else constant(number, dtypes.int32)


class _Builders(threading.local):
    def __init__(self) -> None:
        self.stack: list[Builder] = []


BUILDERS = _Builders()


def active() -> Builder:
    """The builder that this thread is emitting into."""
    return BUILDERS.stack[-1]
