"""Roots, fused multiply-add and floored division, for targets that have no instruction for them."""

import math
from collections.abc import Callable

from tilecast.dtypes import float32
from tilecast.ir.values import Value, active
from tilecast.lowering.scalar.exact import decompose, odd_sum, power_of_two, scale, two_product, two_sum
from tilecast.lowering.scalar.floats import bits_of, times_sign
from tilecast.lowering.scalar.formats import format_of
from tilecast.lowering.scalar.routines import any_lane, apply, convert, is_nan, named, routine, where


@routine
def sqrt(x: Value) -> Value:
    form = format_of(x.dtype)
    mantissa, exponent = decompose(x)
    square = where((exponent & 1).equal(1), mantissa + mantissa, mantissa)
    root = square * 0.343 + 0.686  # within 3% on [1, 4], and each of Newton's steps doubles the good bits
    for _ in range(2 if form.width == 32 else 3):
        root = (root + square / root) * 0.5
    root = root + (square / root - root) * 0.5
    # The correctly rounded root is the r for which r * below(r) < square <= r * above(r).
    step = 2.0**-form.mantissa
    below, below_error = two_product(root, root - step)
    above, above_error = two_product(root, root + step)
    rounded = where(square - above > above_error, root + step, where(square - below > below_error, root, root - step))
    result = rounded * power_of_two(exponent >> 1, x.dtype)
    return named(where((x > 0) & (x < math.inf), result, where(x < 0, math.nan, x)))


@routine
def rsqrt(x: Value) -> Value:
    return 1.0 / apply("sqrt", x)


@routine
def hypot(x: Value, y: Value) -> Value:
    a, b = apply("abs", x), apply("abs", y)
    reach = 2.0 ** (format_of(x.dtype).bias * 3 // 4)
    limit = 2.0 ** (format_of(x.dtype).bias * 3 // 8)
    larger = where(a > b, a, b)
    factor = where(larger > limit, 1 / reach, where(larger < 1 / limit, reach, 1.0, x.dtype))
    u, v = a * factor, b * factor
    length = apply("sqrt", u * u + v * v) / factor
    return named(where(a.equal(math.inf) | b.equal(math.inf), math.inf, length))


def _is_ordinary(x: Value) -> Value:
    return apply("isfinite", x) & x.not_equal(0)


@routine
def fma(a: Value, b: Value, c: Value) -> Value:
    """Sums the exact product and `c` near 1, rounding the small parts to odd, and scales the sum back."""
    form = format_of(a.dtype)
    (a_mantissa, a_exponent), (b_mantissa, b_exponent), (c_mantissa, c_exponent) = (
        decompose(apply("abs", each)) for each in (a, b, c)
    )
    exponent = a_exponent + b_exponent
    gap = c_exponent - exponent
    # Far below the product, `c` only breaks a tie. Far above it, `c` is the result.
    far_below, far_above = -2 * form.precision - 2, form.precision + 4
    factor = power_of_two(apply("minimum", apply("maximum", gap, far_below), far_above), a.dtype)
    addend = where(c.equal(0), c, times_sign(c_mantissa * factor, c))
    product, product_error = two_sum(*two_product(times_sign(a_mantissa, a), times_sign(b_mantissa, b)))
    total, total_error = two_sum(addend, product)
    rounded, lost = two_sum(total, odd_sum(total_error, product_error))
    result = scale(rounded, exponent)
    # A subnormal result was rounded twice, which is wrong where the first rounding made a tie.
    half_step = apply("minimum", apply("maximum", -form.bias - form.mantissa - exponent, 1 - form.bias), far_above + 4)
    half = power_of_two(half_step, a.dtype)
    missed = apply("abs", rounded) - convert(bits_of(apply("abs", result)), a.dtype) * (half + half)
    false_tie = apply("abs", missed).equal(half) & lost.not_equal(0) & (missed > 0).equal((lost > 0).equal(rounded > 0))
    false_tie = false_tie & (apply("abs", result) <= form.smallest_normal)
    mended = where(false_tie, where(missed > 0, bits_of(result) + 1, bits_of(result) - 1).bitcast(a.dtype), result)
    only_c = ~apply("isfinite", c) | ((gap >= far_above) & c.not_equal(0))
    return named(where(_is_ordinary(a) & _is_ordinary(b), where(only_c, c, mended), a * b + c))


def narrow_fma(a: Value, b: Value, c: Value) -> Value:
    return _odd_fma(a.cast(float32), b.cast(float32), c.cast(float32)).cast(a.dtype)


@routine
def _odd_fma(a: Value, b: Value, c: Value) -> Value:
    """For widened narrow floats, whose product is exact unless it leaves float32's range."""
    product = a * b
    fused = apply("fma", a, b, c)
    # A tiny product's last bits may be flushed. `c` is then too near it for the fused sum to make a false tie.
    usual = apply("isfinite", product) & _is_ordinary(fused) & (apply("abs", product) >= 2.0**-110)
    return named(where(usual, odd_sum(product, c), fused))


@routine
def fmod(a: Value, b: Value) -> Value:
    """The exact remainder with the sign of `a`: long division, by as many bits a step as a word spares."""
    form = format_of(a.dtype)

    def split(size: Value) -> tuple[Value, Value]:
        field = apply("maximum", bits_of(size) >> form.mantissa, 1)
        return bits_of(size) - (field - 1 << form.mantissa), field

    def step(rest: Value, left: Value) -> list[Value]:
        rest.name, left.name = "rest", "left"
        shift = apply("minimum", left, form.width - form.precision)
        return [(rest << shift) % divisor, left - shift]

    a_size, b_size = apply("abs", a), apply("abs", b)
    valid = (a_size < math.inf) & (b_size > 0)
    divides = valid & (a_size >= b_size)
    (dividend, a_field), (b_digits, b_field) = split(a_size), split(b_size)
    divisor = apply("maximum", b_digits, 1)
    inits = [dividend % divisor, where(divides, a_field - b_field, 0)]
    digits = active().repeat(lambda _, left: any_lane(left.not_equal(0)), step, inits)[0]
    size = convert(digits.bitcast(form.signed), a.dtype) * 2.0**-form.mantissa
    result = times_sign(size * (b_field << form.mantissa).bitcast(a.dtype), a)
    return named(where(divides, result, where(valid, a, math.nan)))


def _has_wrong_sign(rest: Value, b: Value) -> Value:
    return rest.not_equal(0) & (rest < 0).not_equal(b < 0)


@routine
def remainder(a: Value, b: Value) -> Value:
    rest = fmod(a, b)
    return named(where(_has_wrong_sign(rest, b), rest + b, apply("copysign", rest, b)))


@routine
def floor_divide(a: Value, b: Value) -> Value:
    """NumPy's steps, so that the result agrees with `remainder`."""
    rest = fmod(a, b)
    truncated = (a - rest) / b
    nearly = where(_has_wrong_sign(rest, b), truncated - 1.0, truncated)
    below = apply("floor", nearly)
    whole = where(nearly - below > 0.5, below + 1.0, below)
    quotient = a / b
    return named(where(b.equal(0) | is_nan(b), quotient, apply("copysign", whole, quotient)))


RULES: dict[str, Callable[..., Value]] = {
    "floor_divide": floor_divide,
    "fma": fma,
    "hypot": hypot,
    "remainder": remainder,
    "rsqrt": rsqrt,
    "sqrt": sqrt,
}
