"""The exponential and the functions built on it. Each reduces its argument to n * ln(2) + r, with a small r."""

import math
from collections.abc import Callable, Sequence

from tilecast.ir.values import Value, constant
from tilecast.lowering.scalar import coefficients
from tilecast.lowering.scalar.floats import bits_of, times_sign
from tilecast.lowering.scalar.formats import format_of, pieces
from tilecast.lowering.scalar.routines import (
    apply,
    at_least,
    at_most,
    clamp,
    is_native,
    named,
    polynomial,
    routine,
    where,
)


def nearest_whole(x: Value, offset: int) -> tuple[Value, Value]:
    """The whole number n nearest to `x`, and a float whose low bits hold n + offset."""
    rounder = format_of(x.dtype).rounder + offset
    shifted = x + rounder
    return named((shifted - rounder, shifted))


def _reduce(x: Value, offset: int) -> tuple[Value, Value]:
    """r, and a float whose low bits hold n + offset."""
    form = format_of(x.dtype)
    n, shifted = nearest_whole(x * (1 / math.log(2)), offset)
    high, low = pieces(coefficients.LN2, 2 * form.precision - form.width - 1, form.precision)
    r = x - n * high - n * low
    return named((r, shifted))


def _power(shifted: Value) -> Value:
    """The power of two whose biased exponent is in the low bits of `shifted`."""
    return (bits_of(shifted) << format_of(shifted.dtype).mantissa).bitcast(shifted.dtype)


def times_power(x: Value, shifted: Value) -> Value:
    """x * 2**n, where `shifted` holds n + 2 * bias. Two factors reach past overflow and through the subnormals."""
    form = format_of(x.dtype)
    first = bits_of(shifted) << form.mantissa - 1 & form.sign - (1 << form.mantissa)
    second = (bits_of(shifted) << form.mantissa) - first
    return named(x * first.bitcast(x.dtype) * second.bitcast(x.dtype))


def _lowest(x: Value) -> float:
    """Here n is -2 * bias, so both factors are 0. Masked inputs then give 0 without a slow subnormal step."""
    return float(round(-2 * format_of(x.dtype).bias * math.log(2), 1))


def _exp(x: Value, halvings: int = 0) -> Value:
    """exp(x) / 2**halvings, for x between `_lowest` and a little past overflow."""
    r, shifted = _reduce(x, 2 * format_of(x.dtype).bias - halvings)
    exp_r = polynomial(r, (1.0, 1.0, *coefficients.EXP[x.dtype]))
    return named(times_power(exp_r, shifted))


def _past_overflow(x: Value) -> float:
    return float(round((format_of(x.dtype).bias + 4) * math.log(2)))


@routine
def exp(x: Value) -> Value:
    clamped = clamp(x, _lowest(x), _past_overflow(x))
    return named(_exp(clamped))


def exp2_near_zero(r: Value) -> Value:
    return polynomial(r, (1.0, *coefficients.EXP2[r.dtype])).named("exp2_r")


@routine
def exp2(x: Value) -> Value:
    bias = format_of(x.dtype).bias
    clamped = clamp(x, -2.0 * bias, bias + 2.0)
    n, shifted = nearest_whole(clamped, 2 * bias)
    r = clamped - n
    return named(times_power(exp2_near_zero(r), shifted))


@routine
def fast_exp2(x: Value) -> Value:
    """Adds n to the exponent's bits, which is wrong only for subnormal results and for NaN. `r * 0` restores NaN."""
    form = format_of(x.dtype)
    clamped = clamp(x, -float(form.bias), form.bias + 1.0)
    n, shifted = nearest_whole(clamped, 0)
    r = clamped - n
    exp2_r = polynomial(r, (1.0, *coefficients.ROUGH_EXP2[x.dtype]))
    return named(r * 0.0 + (bits_of(exp2_r) + (bits_of(shifted) << form.mantissa)).bitcast(x.dtype))


def _expm1_near_zero(r: Value) -> Value:
    return (r * r * polynomial(r, coefficients.EXPM1[r.dtype]) + r).named("expm1_r")


@routine
def expm1(x: Value) -> Value:
    form = format_of(x.dtype)
    # Half the result is computed, since 2**n may overflow where the result does not.
    clamped = clamp(x, -float(form.precision), round((form.bias + 1.25) * math.log(2), 2))
    r, shifted = _reduce(clamped, form.bias - 1)
    half_power = _power(shifted)
    half = half_power * _expm1_near_zero(r) + (half_power - 0.5)
    return named(where(apply("abs", x) < 2.0**-form.precision, x, half + half))


def _fused_polynomial(x: Value, terms: Sequence[float]) -> Value:
    return apply("fma", _fused_polynomial(x, terms[1:]), x, terms[0]) if terms[1:] else constant(terms[0], x.dtype)


def _tanh_by_halves(x: Value) -> Value:
    """A short chain, for targets where fma and division are quick and exact.

    It uses nearly all of its 4 ulp,
    so every rounding is spelled out, and it gives the same bits under any compiler.

    If 2 * tanh(x / 2) is a / b, then tanh(x) is a * b / (a * b + (b - a / 2)**2). That never passes 1, and the nearer
    it comes the less the errors of a and b matter, so low degrees will do.
    """
    size = at_most(apply("abs", x), coefficients.TANH_LIMIT)
    square = size * size
    a = apply("fma", size * square, _fused_polynomial(square, coefficients.HALF_TANH_ABOVE), size)
    b_less_one = square * _fused_polynomial(square, coefficients.HALF_TANH_BELOW)
    product = apply("fma", a, b_less_one, a)
    gap = apply("fma", a, -0.5, b_less_one) + 1.0
    return named(times_sign(product / apply("fma", gap, gap, product), x))


@routine
def tanh(x: Value) -> Value:
    if is_native("tanh_by_halves", x.dtype):
        return _tanh_by_halves(x)
    form = format_of(x.dtype)
    size = at_most(apply("abs", x), float(form.precision // 2))
    r, shifted = _reduce(size + size, form.bias)
    power = _power(shifted)
    grown = power * _expm1_near_zero(r) + (power - 1.0)
    return named(times_sign(grown / (grown + 2.0), x))


@routine
def sigmoid(x: Value) -> Value:
    falling = at_least(-apply("abs", x), _lowest(x))
    small = _exp(falling)
    return named(where(x < 0, small, 1.0) / (small + 1.0))


@routine
def sinh(x: Value) -> Value:
    size = at_most(apply("abs", x), _past_overflow(x))
    square = size * size
    near_zero = size * square * polynomial(square, coefficients.SINH[x.dtype]) + size
    half_exp = _exp(size, halvings=1)
    return named(times_sign(where(size < 1, near_zero, half_exp - 0.25 / half_exp), x))


@routine
def cosh(x: Value) -> Value:
    size = at_most(apply("abs", x), _past_overflow(x))
    half_exp = _exp(size, halvings=1)
    return named(half_exp + 0.25 / half_exp)


@routine
def erf(x: Value) -> Value:
    """From 1 up, it is 1 - 2**p(x - 1), for a polynomial p."""
    size = at_most(apply("abs", x), coefficients.ERF_LIMIT[x.dtype])
    square = size * size
    near_zero = size * polynomial(square, coefficients.ERF[x.dtype]) + size
    beyond = size - 1.0
    log2_erfc = polynomial(beyond, coefficients.LOG2_ERFC[x.dtype])
    n, shifted = nearest_whole(log2_erfc, format_of(x.dtype).bias)
    r = log2_erfc - n
    far = 1.0 - polynomial(r, (1.0, *coefficients.ROUGH_EXP2[x.dtype])) * _power(shifted)
    return named(times_sign(where(size < 1, near_zero, far), x))


RULES: dict[str, Callable[..., Value]] = {
    "cosh": cosh,
    "erf": erf,
    "exp": exp,
    "exp2": exp2,
    "expm1": expm1,
    "sigmoid": sigmoid,
    "sinh": sinh,
    "tanh": tanh,
}
FAST_RULES: dict[str, Callable[..., Value]] = {"exp": lambda x: fast_exp2(x * (1 / math.log(2))), "exp2": fast_exp2}
