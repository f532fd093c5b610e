"""Leaves only bools, 32-bit scalars and pairs of words.

A narrower integer lives in a word, extended by its sign, and so do the bits of a narrow float. A 64-bit integer keeps
its dtype, but is only moved, chosen between, combined bit by bit, and passed to intrinsics such as `add_64`.
"""

from dataclasses import replace

import numpy as np

from tilecast import dtypes
from tilecast.dtypes import DType, bool_, float32, int32, uint32, uint64
from tilecast.ir import operations
from tilecast.ir.integers import fits
from tilecast.ir.lane import Intrinsic
from tilecast.ir.ops import Block, Elementwise, Function, Inline, Op
from tilecast.ir.values import Facts, Type, Value, active, constant
from tilecast.lowering.gpu.passes import Pass
from tilecast.lowering.gpu.words.memory import component, convert
from tilecast.targets.target import operation_key

_SAME_ON_PAIRS = ("where", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert")
_SIGNLESS = ("add", "subtract", "multiply", "negative", "shift_left", "equal", "not_equal")
_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}


def widen_scalars(body: Block) -> Block:
    return _Widen({}).run(body)


def _held(dtype: DType) -> DType:
    """The integer that a narrow float or a 4-bit value is stored as. Any other dtype is itself."""
    stored = dtypes.is_narrow_float(dtype) or dtype in dtypes.FOUR_BIT
    return dtypes.raw(dtype) if stored else dtype


def _wide(dtype: DType) -> DType:
    if dtype == bool_ or dtype.itemsize >= 4:
        return dtype
    return int32 if dtypes.kind(_held(dtype)) == "signed" else uint32


def _is_pair(dtype: DType) -> bool:
    return dtype.itemsize == 8


def _wrapped(word: Value, dtype: DType) -> Value:
    """A word's low bits, as a value of `dtype` is held."""
    if word.dtype == dtype or fits(word.facts, _held(dtype)):
        return word
    bits = dtype.itemsize * 8
    if word.dtype == uint32:
        return word & (1 << bits) - 1
    return active().intrinsic(
        "sign_extend", word.type, word, parameters=(bits,), facts=Facts(*dtypes.integer_range(dtype))
    )


def _converted(value: Value, dtype: DType) -> Value:
    intrinsic, source = active().intrinsic, value.dtype
    if _is_pair(source) and _is_pair(dtype):
        return value.bitcast(dtype)
    if _is_pair(source) and dtype == bool_:
        return intrinsic("not_equal_64", Type(bool_), value, constant(0, source))
    large = source == uint32 and not fits(value.facts, int32)
    if float32 in (source, dtype) and (large or _is_pair(source) or _is_pair(dtype)):
        return intrinsic(operation_key("convert", source, dtype), Type(dtype), value)
    if _is_pair(source):
        return convert(component(value, 0), dtype)
    if _is_pair(dtype):
        high = convert(value >> 31, uint32) if source == int32 else constant(0, uint32)
        return intrinsic("vector", Type(dtype), convert(value, uint32), high)
    return convert(value, dtype)


def _on_pairs(name: str, operands: tuple[Value, ...], dtype: DType) -> Value:
    if name in _MIRRORED:
        name, operands = _MIRRORED[name], operands[::-1]
    key = f"{name}_64" if name in _SIGNLESS else operation_key(name, operands[0].dtype)
    if name.startswith("shift"):
        operands = (operands[0], component(operands[1], 0))
    return active().intrinsic(key, Type(dtype), *operands)


def _divided(name: str, a: Value, b: Value) -> Value:
    """Some drivers leave the remainder of a negative number undefined, and all guard a division with tests."""
    apply = active().apply
    if a.facts.low >= 0 and b.integer is not None and b.integer > 0 and b.integer.bit_count() == 1:
        return a >> b.integer.bit_length() - 1 if name == "quotient" else a & b.integer - 1
    if name == "modulo" and min(a.facts.low, b.facts.low) < 0:
        return apply("subtract", a, apply("multiply", a // b, b))
    return apply(name, a, b)


class _Widen(Pass):
    def __init__(self, done: dict[Function, Function]) -> None:
        super().__init__()
        self.done = done

    def function(self, function: Function) -> Function:
        if function not in self.done:
            self.done[function] = Function(function.name, _Widen(self.done).run(function.body))
        return self.done[function]

    def retype(self, old: Value) -> Type:
        return replace(old.type, dtype=_wide(old.dtype))

    def define(self, old: Value) -> Value:
        new = super().define(old)
        if new.dtype != old.dtype and not old.type.space:
            new.known = old.facts if _held(old.dtype) == old.dtype else Facts(*dtypes.integer_range(_held(old.dtype)))
        return new

    def lookup(self, old: Value) -> Value:
        if old.constant is None or _wide(old.dtype) == old.dtype:
            return super().lookup(old)
        bits = int(np.asarray(old.constant, old.dtype).view(_held(old.dtype)))
        return constant(bits & 15 if old.dtype in dtypes.FOUR_BIT else bits, _wide(old.dtype))

    def visit(self, op: Op) -> None:
        match op:
            case Elementwise(result):
                self.bind(result, self.elementwise(op, self[op.operands], _wide(result.dtype)))
            case Inline(result) if _wide(result.dtype) != result.dtype:
                self.clone(op)
                self[result].known = None
                self.mapping[result] = _wrapped(self[result], result.dtype)
            case Intrinsic((result,), "shuffle_xor", (value, lanes)) if value.dtype == bool_:
                word = self.builder.intrinsic(
                    op.name, Type(uint32), convert(self[value], uint32), self[lanes], kind=op.kind
                )
                self.bind(result, word.not_equal(0))
            case _:
                self.copy(op)

    def elementwise(self, op: Elementwise, operands: tuple[Value, ...], dtype: DType) -> Value:
        name, first = op.name, operands[0]
        if name == "convert" or (name == "bitcast" and op.result.dtype != dtype):
            return _wrapped(_converted(first, dtype), op.result.dtype)
        if name != "bitcast" and name not in _SAME_ON_PAIRS and _is_pair(first.dtype):
            return _on_pairs(name, operands, dtype)
        if name in ("quotient", "modulo"):
            result = _divided(name, *operands)
        else:
            result = self.builder.apply(name, *operands, dtype=dtype, exact=op.exact)
        if name in operations.LANGUAGE | operations.PRIMITIVES and name != "where":
            result = _wrapped(result, op.result.dtype)
        if result.constant is None and result.dtype == op.result.dtype != uint64 and result.known is None:
            result.known = op.result.known
        return result
