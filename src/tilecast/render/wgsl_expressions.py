"""How WGSL spells types, constants and scalar operations, and which names it keeps for itself."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.ops import Elementwise
from tilecast.ir.values import Number, Type
from tilecast.render.expressions import (
    ATOM,
    EQUALITY,
    OPERATORS,
    ORDER,
    PREFIXES,
    SHIFT,
    SUM,
    UNARY,
    Expression,
    Spelling,
    binary,
    call,
)

_KEYWORDS = """
alias const_assert continuing diagnostic discard enable fn let loop override requires var
NULL Self abstract active as asm_fragment async attribute await become binding_array cast coherent column_major common
compile compile_fragment crate debugger demote demote_to_helper external fallthrough filter final finally from fxgroup
get groupshared highp impl implements import instanceof interface layout lowp macro macro_rules match mediump meta mod
module move mut nil noinline nointerpolation non_coherent noncoherent noperspective null of package packoffset partition
pass patch pixelfragment precise precision premerge priv pub readonly ref regardless require resource self set shared
smooth snorm std subroutine super target trait type unless unorm unsafe unsized use varying wgsl where with writeonly
yield
"""
_PREDECLARED = """
array atomic f16 f32 f64 i16 i32 i64 u16 u32 u64 ptr sampler vec2 vec3 vec4 vec2f vec2i vec2u vec4f vec4i vec4u function
storage uniform workgroup handle read write read_write abs all any atomicAdd atomicAnd atomicCompareExchangeWeak
atomicLoad atomicMax atomicMin atomicOr atomicStore bitcast ceil countLeadingZeros exp2 floor fma inverseSqrt
pack2x16float round saturate select sqrt storageBarrier subgroupShuffleXor trunc unpack2x16float workgroupBarrier
workgroupUniformLoad
"""
RESERVED = frozenset((_KEYWORDS + _PREDECLARED).split())

_BUILT_IN = {
    **{f"{name}_f32": name for name in ("abs", "ceil", "floor", "round", "trunc")},
    "divide": "rounded_divide",
    "fast_divide_f32": "divide_f32",
    "fast_fma_f32": "fma",
    "fast_rsqrt_f32": "inverseSqrt",
    "fast_sqrt_f32": "sqrt",
    "maximum": "max",
    "minimum": "min",
    "multiply_add_f32": "fma",
}
_WITH_F16 = {"cast_f16_to_f32": "widen_half", "cast_f32_to_f16": "narrow_to_half"}
# Each `&&` is a branch, and some hundreds of them keep SwiftShader compiling for many minutes.
_WITHOUT_BRANCHES = {"logical_and": "bitwise_and", "logical_or": "bitwise_or"}


def arguments_of(operands: Sequence[Expression]) -> list[str]:
    """In a list, `a < b, c > d` would be read as a template."""
    last = len(operands) - 1
    return [each.within(SHIFT) if "<" in each.text and k < last else each.text for k, each in enumerate(operands)]


def _operator(name: str, a: Expression, b: Expression) -> Expression:
    """Only sums, products and comparisons have an order of precedence. Other operators do not mix without brackets."""
    symbol, binding = OPERATORS[_WITHOUT_BRANCHES.get(name, name)]
    if binding >= SUM:
        return binary(name, a, b)
    if binding in (EQUALITY, ORDER):
        left, right = a.within(SUM), b.within(SUM)
    else:
        left, right = a.text if a.binding == binding != SHIFT else a.within(UNARY), b.within(UNARY)
    return Expression(f"{left} {symbol} {right}", binding)


class WgslSpelling(Spelling):
    TYPES: ClassVar[dict[DType, str]] = {
        dtypes.bool_: "bool",
        dtypes.int32: "i32",
        dtypes.uint32: "u32",
        dtypes.float32: "f32",
        dtypes.int64: "vec2u",
        dtypes.uint64: "vec2u",
    }

    @property
    def has_f16(self) -> bool:
        return "add_f16x2" in self.target.native

    def type_name(self, type: Type) -> str:
        name = self.TYPES[type.dtype]
        return f"vec{type.shape[0]}{name[0]}" if type.shape else name

    def literal(self, number: Number, dtype: DType) -> Expression:
        if dtype.itemsize == 8:
            assert isinstance(number, int)
            return call("vec2u", *(self.literal(number >> shift & 0xFFFFFFFF, dtypes.uint32) for shift in (0, 32)))
        if dtype == dtypes.float32 and number != 0 and not 2.0**-126 <= abs(number) < np.finfo(np.float32).max:
            return self.special(number, dtype)  # type: ignore[arg-type]
        return super().literal(number, dtype)

    def special(self, number: float, dtype: DType) -> Expression:
        """Also subnormals, which a compiler may flush, and the largest float, whose shortest decimal is too large."""
        return call("f32_from_bits", self.literal(int(np.asarray(number, dtype).view(np.uint32)), dtypes.uint32))

    def convert(self, operand: Expression, source: Type, result: Type) -> Expression:
        return call(self.type_name(result), operand)

    def elementwise(self, op: Elementwise, operands: Sequence[Expression]) -> Expression:
        source, result, first = op.operands[0], op.result.type, operands[0]
        match op.name:
            case "where":
                return call("select", *arguments_of(operands[::-1]))
            case "bitcast" if result.dtype.itemsize == 8:
                return first
            case "bitcast" if source.constant is not None and result.dtype == dtypes.float32:
                return call("f32_from_bits", self.literal(int(source.integer or 0) & 0xFFFFFFFF, dtypes.uint32))
            case "bitcast" if dtypes.float32 in (source.dtype, result.dtype):
                return call(f"bitcast<{self.type_name(result)}>", first)
            case "bitcast" | "convert":
                return self.convert(first, source.type, result)
            case "negative" if result.dtype == dtypes.uint32:
                return binary("subtract", Expression("0u"), first)
            case "not_equal" if source.dtype == dtypes.float32:
                # WGSL's `!=` may be false for NaN.
                return Expression(f"!({_operator('equal', *operands)})", UNARY)
            case "shift_left" | "shift_right":
                return _operator(op.name, first, self.shift_count(op, operands[1]))
            case name if name in _WITH_F16 and self.has_f16:
                return call(_WITH_F16[name], first)
            case name if name in PREFIXES:
                return Expression(PREFIXES[name] + first.within(ATOM), UNARY)
            case name if name in OPERATORS and name not in _BUILT_IN:
                return _operator(name, *operands)
        assert op.name in _BUILT_IN or op.name in self.target.native, f"{op.name} of {source.type} was not legalised"
        return call(_BUILT_IN.get(op.name, op.name), *arguments_of(operands))

    def shift_count(self, op: Elementwise, count: Expression) -> Expression:
        if (known := op.operands[1].integer) is not None:
            return self.literal(known & 31, dtypes.uint32)
        return count if op.operands[1].dtype == dtypes.uint32 else call("u32", count)
