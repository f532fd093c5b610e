"""Conversions among all real dtypes, with one rounding. Narrow floats go by way of float32."""

import math

from tilecast import dtypes
from tilecast.dtypes import DType, bfloat16, float8_e8m0fnu, float16, float32, float64, int32, uint8, uint16, uint32
from tilecast.ir.integers import fits
from tilecast.ir.values import Value
from tilecast.lowering.scalar.formats import format_of
from tilecast.lowering.scalar.routines import apply, call, clamp, convert, is_nan, is_native, named, routine, where

_FLOAT32_INFINITY = 0x7F800000


def widened(x: Value) -> Value:
    """The same number in a dtype that C computes with."""
    if dtypes.is_narrow_float(x.dtype):
        return x.cast(float32)
    if x.dtype in dtypes.FOUR_BIT:
        return x.cast(dtypes.int8 if x.dtype == dtypes.int4 else uint8)
    return x


def cast(x: Value, dtype: DType) -> Value:
    source = x.dtype
    if source == dtypes.float8_e5m2 and dtype == float16:
        return (convert(x.bitcast(uint8), uint16) << 8).bitcast(float16)
    if _fits_mantissa(source, dtype) and is_native("subtract", dtype):
        return _from_small_integer(x, dtype)
    if dtype == dtypes.float4_e2m1fn and source in (float16, *dtypes.FLOAT8):
        # Only here does the sign of a NaN show, and a native conversion may lose it.
        return call(_name(source, float32), _from_small_float, x).cast(dtype)
    if dtypes.is_narrow_float(source):
        return _widen(x) if dtype == float32 else x.cast(float32).cast(dtype)
    if source in dtypes.FOUR_BIT:
        nibble = convert(x.bitcast(uint8), int32) & 15
        return ((nibble ^ 8) - 8 if source == dtypes.int4 else nibble).cast(dtype)
    if dtype == dtypes.bool_:
        # A target that flushes would take a subnormal for zero in a comparison.
        return (x.bitcast(int32) & 0x7FFFFFFF if source == float32 else x).not_equal(0)
    if dtypes.is_narrow_float(dtype):
        return _narrow(x, dtype) if source == float32 else _to_odd_float32(x, dtype).cast(dtype)
    if dtypes.is_float(source) and dtypes.is_integer(dtype):
        if dtypes.bits(dtype) < 32:
            return apply("saturate", x.cast(int32), dtype=dtype)
        return call(_name(source, dtype), _float_to_integer, x, dtype=dtype)
    if dtype in dtypes.FOUR_BIT:
        return convert(x, uint8).bitcast(dtype)
    return convert(x, dtype)


def saturate(x: Value, dtype: DType) -> Value:
    """A cast that takes what is out of range, infinities included, to the nearest finite value."""
    if (wide := widened(x)) is not x:
        return apply("saturate", wide, dtype=dtype)
    if dtypes.is_float(dtype):
        if dtypes.is_narrow_float(dtype) and x.dtype != float32:
            return apply("saturate", _to_odd_float32(x, dtype), dtype=dtype)
        # float4_e2m1fn saturates anyway, and takes a NaN's sign, which a clamp may lose.
        if not dtypes.is_float(x.dtype) or dtype == dtypes.float4_e2m1fn:
            return x.cast(dtype)
        largest = format_of(dtype).largest
        return clamp(x.cast(float64) if dtype == float64 else x, -largest, largest).cast(dtype)
    if dtypes.is_integer(dtype) and dtypes.is_integer(x.dtype):
        low, high = dtypes.integer_range(dtype)
        x = apply("maximum", x, low) if x.facts.low < low else x
        x = apply("minimum", x, high) if x.facts.high > high else x
    return x.cast(dtype)


def _name(source: DType, dtype: DType) -> str:
    return f"{dtypes.SHORT_NAMES[source]}_to_{dtypes.SHORT_NAMES[dtype]}"


def _float_to_integer(x: Value, dtype: DType) -> Value:
    low, high = dtypes.integer_range(dtype)
    too_large = x >= float(high + 1)
    raised = where(x < float(low), float(low), x)
    whole = convert(where(too_large | is_nan(x), 0.0, raised), dtype)
    return named(where(too_large, high, whole))


def _fits_mantissa(source: DType, dtype: DType) -> bool:
    halves = (float16, bfloat16)
    return dtypes.is_integer(source) and dtype in halves and dtypes.bits(source) <= format_of(dtype).mantissa


def _from_small_integer(x: Value, dtype: DType) -> Value:
    """Sets the integer into the mantissa of a power of two and subtracts that, which is quicker than converting."""
    form, offset = format_of(dtype), -dtypes.integer_range(x.dtype)[0]
    digits = convert(x.bitcast(uint8), uint16) & (1 << dtypes.bits(x.dtype)) - 1
    raised = digits ^ (form.bias + form.mantissa << form.mantissa | offset)
    return raised.bitcast(dtype) - float((1 << form.mantissa) + offset)


# Rounding to odd: an inexact result takes the neighbour whose last bit is set. It then lies on the same side of every
# tie of a narrower format as the number itself, so a second rounding gives what a single one would.


def _to_odd_float32(x: Value, final: DType) -> Value:
    if x.dtype == float64:
        return _to_odd_f32(x)
    if max(-x.facts.low, x.facts.high) <= 1 << 24 or format_of(final).largest < 1 << 24:
        return convert(convert(x, int32) if dtypes.bits(x.dtype) < 64 and fits(x.facts, int32) else x, float32)
    return call(f"to_odd_f32_{dtypes.SHORT_NAMES[x.dtype]}", _integer_to_odd, x)


@routine
def _to_odd_f32(x: Value) -> Value:
    nearest = convert(x, float32)
    back = convert(nearest, float64)
    bits = nearest.bitcast(uint32)
    truncated = where(apply("abs", back) > apply("abs", x), bits - 1, bits)
    return named(where(back.equal(x), bits, truncated | 1).bitcast(float32))


def _integer_to_odd(x: Value) -> Value:
    """Keeps at least 10 bits and at most 24, which is enough for bfloat16 and exact in float32."""
    size = where(x < 0, ~x, x)
    dropped = where(size >= 1 << 24, (1 << 14) - 1, 0, x.dtype)
    for start in range(38, dtypes.bits(x.dtype), 14):
        dropped = where(size >= 1 << start, (1 << start - 10) - 1, dropped)
    return named(convert((x | ((x & dropped) + dropped)) & ~dropped, float32))


# Widening


def _widen(x: Value) -> Value:
    if x.dtype == dtypes.float8_e5m2 or is_native("cast", x.dtype, float16):
        return x.cast(float16).cast(float32)
    body = {bfloat16: _from_bfloat16, float8_e8m0fnu: _from_exponent}.get(x.dtype, _from_small_float)
    return call(_name(x.dtype, float32), body, x)


def _from_bfloat16(x: Value) -> Value:
    return (convert(x.bitcast(uint16), uint32) << 16).bitcast(float32)


def _from_exponent(x: Value) -> Value:
    code = convert(x.bitcast(uint8), uint32)
    # The top bit of the mantissa makes both ends: 2**-127, which is subnormal, and NaN.
    ends = code.equal(0) | code.equal(0xFF)
    return named(where(ends, code << 23 | 1 << 22, code << 23).bitcast(float32))


def _from_small_float(x: Value) -> Value:
    form = format_of(x.dtype)
    code = convert(x.bitcast(form.unsigned), int32)
    size = code & form.sign - 1
    normal = (size << 23 - form.mantissa) + (127 - form.bias << 23)
    subnormal = convert(size, float32) * 2.0 ** (1 - form.bias - form.mantissa)
    bits = where(size < 1 << form.mantissa, subnormal.bitcast(int32), normal)
    if form.infinity is not None:
        bits = where(size >= form.infinity, normal | _FLOAT32_INFINITY, bits)
    elif form.nan is not None:
        bits = where((size if form.has_negative_zero else code).equal(form.nan), _FLOAT32_INFINITY | 1 << 22, bits)
    sign = (code & form.sign).bitcast(uint32) << 32 - form.width
    return named((bits.bitcast(uint32) | sign).bitcast(float32))


# Narrowing


def _narrow(x: Value, dtype: DType) -> Value:
    if dtype == bfloat16:
        return call(_name(float32, dtype), _to_bfloat16, x)
    if dtype == float8_e8m0fnu:
        return call(_name(float32, dtype), _to_exponent, x)
    return call(_name(float32, dtype), _to_small_float, x, dtype=dtype)


def _to_bfloat16(x: Value) -> Value:
    bits = x.bitcast(uint32)
    rounded = where(is_nan(x), 0x7FC00000, bits + (bits >> 16 & 1) + 0x7FFF)
    return named(convert(rounded >> 16, uint16).bitcast(bfloat16))


def _to_exponent(x: Value) -> Value:
    """With no mantissa, no code is even: ties go up. Zero and negative numbers are NaN."""
    bits = x.bitcast(uint32)
    code = where(bits < 3 << 21, 0, bits + (1 << 22) >> 23)
    valid = (bits - 1) < _FLOAT32_INFINITY
    return named(convert(where(valid, code, 0xFF), uint8).bitcast(float8_e8m0fnu))


def _to_small_float(x: Value, dtype: DType) -> Value:
    form = format_of(dtype)
    dropped = 23 - form.mantissa
    size = x.bitcast(int32) & 0x7FFFFFFF
    normal = size - ((127 - form.bias << 23) - (1 << dropped - 1) + 1) + (size >> dropped & 1) >> dropped
    # In a sum with this power of two, the last place is worth one subnormal step, so the addition rounds.
    anchor = 127 + 1 - form.bias + dropped
    subnormal = (size.bitcast(float32) + math.ldexp(1, anchor - 127)).bitcast(int32) & (1 << 23) - 1
    overflow = form.largest_code + (form.nan is not None)
    code = apply("minimum", where(size < 127 + 1 - form.bias << 23, subnormal, normal), overflow)
    sign = (x.bitcast(uint32) >> 32 - form.width).bitcast(int32) & form.sign
    if not form.has_negative_zero:
        signed = where(code.equal(0), 0, code | sign)
    elif form.nan is None:
        signed = where(size > _FLOAT32_INFINITY, sign ^ form.sign, code | sign)  # ml_dtypes makes NaN such a zero
    else:
        signed = (code if form.nan == overflow else where(size > _FLOAT32_INFINITY, form.nan, code)) | sign
    return named(convert(signed, form.unsigned).bitcast(dtype))
