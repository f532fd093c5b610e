"""Emits ops into blocks, folding constants and sharing repeated pure work as it goes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import Location
from tilecast.ir import integers, operations
from tilecast.ir.evaluate import evaluate
from tilecast.ir.lane import Declare, Intrinsic, Read, Write
from tilecast.ir.ops import Advance, Block, Effect, Elementwise, For, If, Op, While, results_of
from tilecast.ir.tile import Arrange, Hint, Index, Iota, Pick
from tilecast.ir.values import BUILDERS, Dimension, Facts, Operand, Shape, Space, Type, Value, as_value, constant

AnyOp = TypeVar("AnyOp", bound=Op)
Yields = Sequence[Value] | None


@dataclass(eq=False)
class Scope:
    """A block under construction."""

    params: tuple[Value, ...] = ()
    ops: list[Op] = field(default_factory=list)
    shared: dict[object, Value] = field(default_factory=dict)

    def close(self, yields: Yields = None) -> Block:
        return Block(self.params, tuple(self.ops), tuple(yields or ()))


def splat_of(value: Value) -> Value | None:
    """The scalar that fills `value`, if it is one or a broadcast of one."""
    if not value.shape:
        return value
    return value.op.source if isinstance(value.op, Arrange) and not value.op.source.shape else None


class Builder:
    """Within `with builder:`, the operators of `Value` emit here too."""

    def __init__(self) -> None:
        self.scopes = [Scope()]
        self.location: Location | None = None

    def __enter__(self) -> Builder:
        BUILDERS.stack.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        BUILDERS.stack.pop()

    def emit(self, op: AnyOp) -> AnyOp:
        if op.location is None:
            object.__setattr__(op, "location", self.location)
        for result in results_of(op):
            result.op = op
        self.scopes[-1].ops.append(op)
        return op

    @contextmanager
    def scope(self, params: Sequence[Value] = ()) -> Iterator[Scope]:
        self.scopes.append(Scope(tuple(params)))
        try:
            yield self.scopes[-1]
        finally:
            self.scopes.pop()

    @contextmanager
    def hoisted(self, depth: int) -> Iterator[None]:
        """Emits into the scope at `depth`, ahead of the regions that are open within it."""
        inner = self.scopes[depth + 1 :]
        del self.scopes[depth + 1 :]
        try:
            yield
        finally:
            self.scopes += inner

    def block(self, params: Sequence[Value], body: Callable[..., Yields]) -> Block:
        with self.scope(params) as scope:
            return scope.close(body(*params))

    def once(self, key: object, make: Callable[[], Value]) -> Value:
        """What `make` gave for this key in a scope that is still open, or else what it gives now."""
        for scope in reversed(self.scopes):
            if key in scope.shared:
                return scope.shared[key]
        value = self.scopes[-1].shared[key] = make()
        return value

    # Elementwise work

    def apply(self, name: str, *operands: Operand, dtype: DType | None = None, exact: bool = False) -> Value:
        """An elementwise operation. Python numbers take the dtype of the values beside them."""
        typed = [each for each in operands[name == "where" :] if isinstance(each, Value)]
        common = typed[0].dtype if typed else dtype
        assert common is not None, f"{name} of Python numbers needs a dtype"
        values = tuple(each if isinstance(each, Value) else constant(each, common) for each in operands)
        if dtype is None:
            dtype = operations.result_dtype(name, [each.dtype for each in values])
        shape = next((each.shape for each in values if each.shape), ())
        values = tuple(splat_of(each) or each for each in values)
        result = self.once((name, values, dtype, exact), lambda: self._simplified(name, values, dtype, exact))
        return result if result.shape == shape else self.splat(result, shape)

    def _simplified(self, name: str, operands: tuple[Value, ...], dtype: DType, exact: bool) -> Value:
        simpler = _fold(name, operands, dtype)
        if simpler is None and len(operands) == 2 and dtypes.is_integer(operands[0].dtype):
            simpler = integers.simplify(name, operands, exact)
        if simpler is not None:
            return simpler if isinstance(simpler, Value) else constant(simpler, dtype)
        facts = None
        if dtypes.is_integer(dtype):
            unwrapped = integers.unwrapped_facts(name, operands)
            exact = (exact and dtype in (dtypes.int32, dtypes.int64)) or integers.fits(unwrapped, dtype)
            facts = integers.result_facts(name, unwrapped, dtype, exact)
            if facts and facts.low == facts.high:
                return constant(facts.low, dtype)
        else:
            exact = False
        shape = next((each.shape for each in operands if each.shape), ())
        return self.emit(Elementwise(Value(Type(dtype, shape), facts=facts), name, operands, exact)).result

    def where(self, condition: Value, a: Operand, b: Operand, dtype: DType | None = None) -> Value:
        return self.apply("where", condition, a, b, dtype=dtype)

    def minimum(self, a: Operand, b: Operand) -> Value:
        return self.apply("minimum", a, b)

    def maximum(self, a: Operand, b: Operand) -> Value:
        return self.apply("maximum", a, b)

    def all(self, conditions: Sequence[Value]) -> Value:
        result = constant(True, dtypes.bool_)
        for condition in conditions:
            result = result & condition
        return result

    # Tiles

    def arrange(self, source: Value, axes: Sequence[int | None], shape: Shape) -> Value:
        axes = tuple(None if axis is None or source.shape[axis] == 1 else axis for axis in axes)
        if isinstance(source.op, Arrange):
            inner = source.op
            source, axes = inner.source, tuple(None if axis is None else inner.axes[axis] for axis in axes)
        if shape == source.shape and all(axis == k or shape[k] == 1 for k, axis in enumerate(axes)):
            return source
        result = Value(Type(source.dtype, shape), facts=source.known)
        if not shape:
            # Every thread needs a scalar, while a tile's one element may be held by only some.
            first = (Index(constant(0, dtypes.int32), checked=False),) * len(source.shape)
            return self.once((source, axes, shape), lambda: self.emit(Pick(result, source, first)).result)
        return self.once((source, axes, shape), lambda: self.emit(Arrange(result, source, tuple(axes))).result)

    def splat(self, scalar: Value, shape: Shape) -> Value:
        """A tile, or a lane's vector, of one scalar."""
        return self.arrange(scalar, [None] * len(shape), shape)

    def iota(self, dimension: Dimension, dtype: DType) -> Value:
        """Its facts allow for a lowering's padding, so that they hold of every position that is computed."""
        if dimension == 1:
            return self.splat(constant(0, dtype), (1,))
        length = dimension if isinstance(dimension, int) else dimension.pinned
        high = 1 << 20 if length is None else (1 << (length - 1).bit_length()) - 1
        result = Value(Type(dtype, (dimension,)), facts=Facts(0, high))
        return self.once(("iota", dimension, dtype), lambda: self.emit(Iota(result)).result)

    def positions(self, shape: Shape, axis: int, dtype: DType) -> Value:
        """Each element's position along one axis of `shape`."""
        axes = [0 if k == axis else None for k in range(len(shape))]
        return self.arrange(self.iota(shape[axis], dtype), axes, shape)

    # Control flow

    def loop(
        self,
        start: Value | int,
        stop: Value | int,
        step: Value | int,
        body: Callable[..., Yields],
        inits: Sequence[Value] = (),
        *,
        name: str = "e",
        unroll: bool | None = None,
    ) -> tuple[Value, ...]:
        """A `For`. `body` takes the counter and the carried values. A loop of one known step is just its body."""
        dtype = next((each.dtype for each in (start, stop, step) if isinstance(each, Value)), dtypes.int32)
        first, last, stride = (
            each if isinstance(each, Value) else constant(each, dtype) for each in (start, stop, step)
        )
        if first.facts.low >= last.facts.high:
            return tuple(inits)
        if first.facts.high < last.facts.low and first.facts.low + stride.facts.low >= last.facts.high:
            return tuple(body(first, *inits) or ())
        counter = Value(Type(dtype), name, counter_facts(first, last, stride))
        block = self.block([counter, *map(_unknown, inits)], body)
        return self.emit(For(tuple(map(_unknown, inits)), first, last, stride, tuple(inits), block, unroll)).results

    def repeat(
        self, test: Callable[..., Value], body: Callable[..., Yields], inits: Sequence[Value]
    ) -> tuple[Value, ...]:
        """A `While`. Both functions take the carried values."""
        test_block = self.block(list(map(_unknown, inits)), lambda *carried: [test(*carried)])
        body_block = self.block(list(map(_unknown, inits)), body)
        return self.emit(While(tuple(map(_unknown, inits)), tuple(inits), test_block, body_block)).results

    def branch(
        self, condition: Value, then: Callable[[], Yields], otherwise: Callable[[], Yields] = lambda: None
    ) -> tuple[Value, ...]:
        """An `If`, or just one side when the condition is known."""
        if condition.constant is not None:
            return tuple((then if condition.constant else otherwise)() or ())
        blocks = self.block((), then), self.block((), otherwise)
        results = tuple(Value(each.type) for each in blocks[0].yields)
        return self.emit(If(results, condition, *blocks)).results

    # Lanes

    def declare(
        self, name: str | None, dtype: DType, count: int | None, space: Space = "private", offset: int = 0
    ) -> Value:
        return self.emit(Declare(Value(Type(dtype, space=space), name), count, offset)).result

    def advance(self, memory: Value, offset: Value | int, dtype: DType | None = None) -> Value:
        dtype = memory.dtype if dtype is None else dtype
        step = as_value(offset)
        if step.constant == 0 and dtype == memory.dtype:
            return memory
        moved = step.facts.multiple * dtype.itemsize
        alignment = min(memory.facts.multiple, moved & -moved) if moved else memory.facts.multiple
        result = Value(Type(dtype, space=memory.type.space), facts=Facts(0, 0, alignment))
        return self.once((memory, step, dtype), lambda: self.emit(Advance(result, memory, step)).result)

    def read(self, memory: Value, offset: Value | int = 0, width: int | None = None, hint: Hint | None = None) -> Value:
        result = Value(Type(memory.dtype, () if width is None else (width,)))
        return self.emit(Read(result, memory, as_value(offset), hint)).result

    def write(self, memory: Value, offset: Value | int, value: Value, hint: Hint | None = None) -> None:
        self.emit(Write(memory, as_value(offset), value, hint))

    def effect(self, name: str, *operands: Value, parameters: tuple[object, ...] = ()) -> None:
        """An intrinsic that gives nothing."""
        self.emit(Intrinsic((), name, operands, parameters))

    def intrinsic(
        self,
        name: str,
        type: Type,
        *operands: Value,
        parameters: tuple[object, ...] = (),
        kind: Effect = "pure",
        facts: Facts | None = None,
    ) -> Value:
        """An intrinsic that gives a value."""

        def make() -> Value:
            return self.emit(Intrinsic((Value(type, facts=facts),), name, operands, parameters, kind)).results[0]

        return self.once((name, type, operands, parameters), make) if kind == "pure" else make()


def counter_facts(start: Value, stop: Value, step: Value) -> Facts:
    """What holds of a counter inside the loop."""
    multiple = int(np.gcd(start.facts.multiple, step.facts.multiple)) or 1
    high = stop.facts.high - 1
    return Facts(start.facts.low, max(high - high % multiple, start.facts.low), multiple)


def _unknown(like: Value) -> Value:
    return Value(like.type, like.name)


def _fold(name: str, operands: tuple[Value, ...], dtype: DType) -> Operand | None:
    """Simplifications that hold for every dtype, NaN, wrapping and rounding included."""
    first, last = operands[0], operands[-1]
    known = name in operations.LANGUAGE or name in operations.PRIMITIVES
    if known and all(each.constant is not None for each in operands):
        result = evaluate(name, [np.asarray(each.constant, each.dtype) for each in operands], dtype)
        # A constant is a Python number, which cannot keep the payload of a NaN whose bits a kernel goes on to read.
        if not (name == "bitcast" and (result != result or first.constant != first.constant)):
            return (complex if dtypes.is_complex(dtype) else float if dtypes.is_float(dtype) else int)(result)
    match name:
        case "cast" | "bitcast" | "convert" | "to_index" if first.dtype == dtype:
            return first
        case "cast" | "to_index" if isinstance(op := first.op, Elementwise) and op.name == "cast" and op.exact:
            return op.operands[0] if op.operands[0].dtype == dtype else None
        case "where" if first.constant is not None or operands[1] is last:
            return operands[1] if first.constant else last
        case "logical_and" | "logical_or":
            for side, other in (operands, operands[::-1]):
                if side.constant is not None:
                    return other if side.constant == (name == "logical_and") else side
            return first if first is last else None
        case "logical_not" if isinstance(op := first.op, Elementwise) and op.name == name:
            return op.operands[0]
    return None
