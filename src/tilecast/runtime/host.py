"""Works out a program's host values for one call. Integers have no bound here, and floats are float64."""

import math
import operator
import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tilecast import dtypes
from tilecast.devices.plan import Pointer, TablePointer
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError
from tilecast.ir import exact
from tilecast.ir.analysis import once_each
from tilecast.ir.evaluate import evaluate, round_to
from tilecast.ir.ops import Advance, Elementwise
from tilecast.ir.program import Allocate, Guard, Processors, Program, Require, Table
from tilecast.ir.values import INDEX_LIMIT, Value


@dataclass(frozen=True)
class Placed:
    """An array argument as the device will see it.

    Its first element is `origin` bytes past the address in `slot`, and `misalignment` bytes past an aligned one. Its
    bytes lie within `extent` of that element.
    """

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    extent: tuple[int, int]
    misalignment: int
    slot: int
    origin: int = 0


@dataclass(eq=False)
class HostValues:
    """`numbers` is the `Sample`. `allocations` take the slots after the arguments', and give their sizes in bytes.

    `failure` is the first `Require` that failed, and `overflowed` says that 32-bit indices are too narrow.
    """

    numbers: dict[Value, Any] = field(default_factory=dict)
    pointers: dict[Value, Pointer | TablePointer] = field(default_factory=dict)
    allocations: list[tuple[Allocate, int]] = field(default_factory=list)
    failure: ArgumentError | None = None
    overflowed: bool = False

    def __getitem__(self, value: Value) -> Any:
        return self.numbers[value] if value.constant is None else value.constant

    def integers(self, values: Iterable[Value]) -> tuple[int, ...]:
        return tuple([int(self[value]) for value in values])

    def fail(self, error: ArgumentError) -> None:
        self.failure = self.failure or error


def _step(op: Elementwise) -> tuple[Elementwise, Callable[..., Any], int]:
    """The op, its function, and the largest result that 32-bit indices permit, or 0 for any."""
    limit = INDEX_LIMIT if op.name == "to_index" else (1 << 31) - 1 if op.exact else 0
    return op, _function_of(op), limit if op.result.dtype == dtypes.int32 else 0


class _Script:
    """A program's host code, sorted out once so that each call only does the arithmetic."""

    def __init__(self, program: Program) -> None:
        self.inputs = [
            (param, each.kind, each.argument, each.axis)
            for param, each in zip(program.body.params, program.inputs, strict=True)
        ]
        self.steps: list[tuple[Any, Callable[..., Any] | None, int]] = []
        self.constants: dict[Value, Any] = {}
        for op in program.body.ops:
            if isinstance(op, Elementwise):
                self.steps.append(_step(op))
                self.constants |= {each: each.constant for each in op.operands if each.constant is not None}
            elif isinstance(op, Guard | Require | Advance | Allocate | Table | Processors):
                self.steps.append((op, None, 0))


_script_of = once_each(_Script)


def evaluate_host(program: Program, arguments: Sequence[Any], processors: int = 1) -> HostValues | None:
    """The values of a call whose arrays are `Placed`, or None if a `Guard` says that it needs another variant."""
    script = _script_of(program)
    host = HostValues(numbers := script.constants.copy())
    for param, kind, number, axis in script.inputs:
        argument = arguments[number]
        if kind == "size":
            numbers[param] = argument.shape[axis]
        elif kind == "stride":
            numbers[param] = argument.strides[axis]
        elif kind == "pointer":
            host.pointers[param] = Pointer(argument.slot, argument.origin)
            numbers[param] = argument.misalignment
        else:
            numbers[param] = argument
    arrays, look_up = list(map(type, arguments)).count(Placed), numbers.__getitem__
    for op, function, limit in script.steps:
        if function:
            result = numbers[op.result] = function(*map(look_up, op.operands))
            if limit and abs(result) > limit:
                host.overflowed = True
            continue
        match op:
            case Guard():
                if not host[op.condition]:
                    return None
            case Require():
                if not host[op.condition]:
                    text = "".join(part if isinstance(part, str) else str(host[part]) for part in op.message)
                    host.fail(ArgumentError(text, location=op.location))
            case Advance(result=result, memory=memory, offset=offset):
                distance, start = host[offset] * result.dtype.itemsize, host.pointers[memory]
                host.pointers[result] = replace(start, offset=start.offset + distance)
                host.numbers[result] = host.numbers[memory] + distance
                if result.dtype.itemsize > memory.dtype.itemsize and host.numbers[result] % result.dtype.itemsize:
                    host.fail(ArgumentError(f"a view as {result.dtype} is not aligned to its size", None, op.location))
            case Allocate(result=result, shape=sizes):
                shape = host.integers(sizes)
                size = math.prod(shape) * result.dtype.itemsize
                if any(each < 0 for each in shape) or math.prod(filter(None, shape)) >= 1 << 58:
                    host.fail(ArgumentError(f"an array cannot have the shape {shape}", location=op.location))
                host.overflowed |= size >= INDEX_LIMIT
                host.pointers[result], host.numbers[result] = Pointer(arrays + len(host.allocations)), 0
                host.allocations.append((op, size))
            case Table(result=result, data=data):
                host.pointers[result], host.numbers[result] = TablePointer(data), 0
            case Processors(result=result):
                host.numbers[result] = processors
    return host


@dataclass(frozen=True)
class FloatFlow:
    """The part of a program that float arguments reach: their params by argument number, and the ops downstream."""

    params: Mapping[Value, int]
    ops: tuple[Elementwise, ...]
    values: frozenset[Value]
    required: tuple[Value, ...]

    @cached_property
    def _steps(self) -> list[tuple[Elementwise, Callable[..., Any], int]]:
        return list(map(_step, self.ops))

    def again(self, host: HostValues, arguments: Sequence[Any]) -> HostValues:
        """`host` for a call that differs only in these arguments. Only these ops can make it `overflowed`."""
        changed = HostValues(numbers := host.numbers.copy())
        for param, number in self.params.items():
            numbers[param] = float(arguments[number]) if param.dtype == dtypes.float64 else int(arguments[number])
        for op, function, limit in self._steps:
            result = numbers[op.result] = function(*map(numbers.__getitem__, op.operands))
            if limit and abs(result) > limit:
                changed.overflowed = True
        return changed


@once_each
def _flows_of(_: Program) -> dict[frozenset[int], FloatFlow]:
    return {}


def float_flow(program: Program, integers: Collection[int] = ()) -> FloatFlow:
    """The arguments numbered in `integers` flow too. Nothing but values and assertions may depend on them."""
    known, key = _flows_of(program), frozenset(integers)
    return known.get(key) or known.setdefault(key, _find_flow(program, key))


def _find_flow(program: Program, integers: Collection[int]) -> FloatFlow:
    params = {
        param: source.argument
        for param, source in zip(program.body.params, program.inputs)
        if source.kind == "scalar" and (dtypes.is_float(param.dtype) or source.argument in integers)
    }
    reached, ops = set(params), []
    for op in program.body.ops:
        if isinstance(op, Elementwise) and not reached.isdisjoint(op.operands):
            reached.add(op.result)
            ops.append(op)
    conditions = [op.condition for op in program.body.ops if isinstance(op, Require) and op.condition in reached]
    return FloatFlow(params, tuple(ops), frozenset(reached), tuple(conditions))


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def _power(base: int, exponent: int) -> int:
    if exponent < 0:
        return int(base ** (exponent % 2)) if abs(base) == 1 else 0
    return int(base**exponent if exponent <= _LONGEST_SHIFT or abs(base) <= 1 else pow(base, exponent, 1 << 64))


def _shift_left(a: int, count: int) -> int:
    return a << count if 0 <= count <= _LONGEST_SHIFT else 0


_LONGEST_SHIFT = 4096  # past this, an unbounded result would only exhaust memory, so it wraps as it would on a device

_INTEGER: dict[str, Callable[..., Any]] = {
    **exact.INTEGER,
    "sign": lambda a: (a > 0) - (a < 0),
    "quotient": _quotient,
    "modulo": lambda a, b: a - _quotient(a, b) * b if b else 0,
    "pow": _power,
    "bitwise_invert": operator.invert,
    "shift_left": _shift_left,
    "bitwise_left_shift": _shift_left,
    "shift_right": exact.INTEGER["bitwise_right_shift"],
    "to_index": int,
}
_LOGICAL: dict[str, Callable[..., Any]] = {
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.not_,
}
_FLOAT_FORMATS = {dtypes.float32: struct.Struct("<f"), dtypes.float64: struct.Struct("<d")}
_EXACT = {dtypes.int32: _INTEGER, dtypes.int64: _INTEGER, dtypes.float64: exact.ANY_NUMBER, dtypes.bool_: _LOGICAL}


def apply(op: Elementwise, operands: Sequence[Any]) -> Any:
    """Python's arithmetic on int32, int64 and float64. A value that was cast to another dtype behaves as that dtype."""
    return _function_of(op)(*operands)


def _function_of(op: Elementwise) -> Callable[..., Any]:
    source, dtype = op.operands[0].dtype, op.result.dtype
    if op.name == "where":
        return _where
    if function := _EXACT.get(source, {}).get(op.name):
        return function
    if op.name in ("cast", "convert") and dtypes.is_integer(source) and dtypes.is_integer(dtype):
        return int if dtype == dtypes.int64 and source != dtypes.uint64 else partial(round_to, dtype=dtype)
    if op.name == "to_index" and dtypes.is_integer(source):
        return int
    return partial(_cast_to_float if op.name == "cast" and dtypes.is_float(dtype) else _by_numpy, op)


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen if condition else otherwise


def _cast_to_float(op: Elementwise, number: Any) -> Any:
    if type(number) not in (int, float) or not _is_plain(number):
        return _by_numpy(op, number)
    if form := _FLOAT_FORMATS.get(op.result.dtype):
        return form.unpack(form.pack(number))[0]
    return round_to(number, op.result.dtype) if type(number) is int else _by_numpy(op, number)


def _by_numpy(op: Elementwise, *operands: Any) -> Any:
    data = [_as_data(number, each.dtype, op.name) for number, each in zip(operands, op.operands)]
    return evaluate(op.name, data, op.result.dtype).item()


def _is_plain(number: float) -> bool:
    """Whether `struct` rounds it once and in range. NumPy is much slower, and each new float would pay."""
    return abs(number) < 1 << 53


def _as_data(number: Any, dtype: DType, use: str) -> Any:
    if dtype not in (dtypes.int32, dtypes.int64):
        return np.asarray(number, dtype)
    if use == "bitcast":
        return np.asarray(round_to(number, dtype), dtype)
    if -(1 << 63) <= number < 1 << 64:
        return np.asarray(number, dtypes.int64 if number < 1 << 63 else dtypes.uint64)
    return np.asarray(float(number) if number.bit_length() < 1024 else math.inf if number > 0 else -math.inf)


def bits_of(number: Any, dtype: DType) -> int:
    """A scalar as a launch takes it. A 4-bit value is the low half of a byte."""
    if dtypes.is_integer(dtype):
        return int(number) % (1 << dtypes.bits(dtype))
    if dtype == dtypes.bool_:
        return int(bool(number))
    if dtype in _FLOAT_FORMATS and _is_plain(number):
        return int.from_bytes(_FLOAT_FORMATS[dtype].pack(number), "little")
    return int.from_bytes(np.asarray(number, dtype).tobytes(), "little")
