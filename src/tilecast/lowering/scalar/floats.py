"""Float operations that are exact: signs, classes, order, whole numbers and neighbours."""

import math
from collections.abc import Callable, Sequence

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.values import Value
from tilecast.lowering.scalar.formats import format_of
from tilecast.lowering.scalar.integers import small_power
from tilecast.lowering.scalar.routines import apply, at_least, at_most, is_nan, named, routine, where


def bits_of(x: Value) -> Value:
    return x.bitcast(format_of(x.dtype).unsigned)


def rule_on_bits(name: str, dtype: DType) -> Callable[..., Value] | None:
    """The rule for `name` that takes a narrow float as it is, if there is one."""
    if name == "nextafter":
        return nextafter
    # Hardware that widens a NaN may change its sign, so signs are read from the bits wherever there is one.
    signs: dict[str, Callable[..., Value]] = {"copysign": copysign, "signbit": signbit}
    if format_of(dtype).has_negative_zero:
        signs |= {"abs": _abs, "negative": negative}
    return None if dtype == dtypes.float8_e8m0fnu else signs.get(name)


def shortcut(name: str, operands: Sequence[Value]) -> Value | None:
    """A cheaper form that a constant operand allows, within the operation's error bound."""
    x, known = operands[0], operands[-1].constant
    if not isinstance(known, float) or dtypes.is_narrow_float(x.dtype):
        return None
    match name:
        case "pow" if known in (0, 1, 2, 3, 4):
            return small_power(x, int(known))
        case "pow" if known == -1:
            return 1.0 / x
        case "pow" if abs(known) == 0.5:
            root = apply("sqrt" if known > 0 else "rsqrt", where(x.equal(-math.inf), math.inf, x))
            return apply("abs", root)
        case "divide" if abs(math.frexp(known)[0]) == 0.5 and 2.0**-126 <= abs(known) <= 2.0**126:
            return x * (1 / known)
    return None


@routine
def _abs(x: Value) -> Value:
    return (bits_of(x) & format_of(x.dtype).sign - 1).bitcast(x.dtype)


@routine
def copysign(x: Value, y: Value) -> Value:
    form = format_of(x.dtype)
    size = bits_of(x) & form.sign - 1
    signed = (size | bits_of(y) & form.sign).bitcast(x.dtype)
    return signed if form.has_negative_zero else where(size.equal(0), x, signed)  # FNUZ's zero and NaN stay as they are


def times_sign(x: Value, y: Value) -> Value:
    """`x`, negated where `y` has its sign bit set."""
    return (bits_of(x) ^ bits_of(y) & format_of(x.dtype).sign).bitcast(x.dtype)


@routine
def negative(x: Value) -> Value:
    return (bits_of(x) ^ format_of(x.dtype).sign).bitcast(x.dtype)


def signbit(x: Value) -> Value:
    form = format_of(x.dtype)
    return (bits_of(x) & form.sign).not_equal(0) if form.width < 8 else x.bitcast(form.signed) < 0


@routine
def sign(x: Value) -> Value:
    return where(x > 0, 1.0, where(x < 0, -1.0, apply("abs", x)))


def maximum(a: Value, b: Value) -> Value:
    for x, bound in ((a, b.constant), (b, a.constant)):
        if isinstance(bound, float) and not math.isnan(bound):
            return where(x <= bound, bound, x) if repr(bound) == "0.0" else at_least(x, bound)
    return _maximum(a, b)


def minimum(a: Value, b: Value) -> Value:
    for x, bound in ((a, b.constant), (b, a.constant)):
        if isinstance(bound, float) and bound != 0 and not math.isnan(bound):
            return at_most(x, bound)
    return _minimum(a, b)


@routine
def _maximum(a: Value, b: Value) -> Value:
    """The two choices differ only for NaN, and for zeros of both signs, whose common bits are +0."""
    common = bits_of(where(a > b, a, b)) & bits_of(where(b > a, b, a))
    return named(where(is_nan(a) | is_nan(b), -1, common).bitcast(a.dtype))


@routine
def _minimum(a: Value, b: Value) -> Value:
    """Joining the bits of the two choices keeps a NaN, and takes -0 over +0."""
    return (bits_of(where(a < b, a, b)) | bits_of(where(b < a, b, a))).bitcast(a.dtype)


@routine
def _round(x: Value) -> Value:
    all_whole = 2.0 ** format_of(x.dtype).mantissa
    size = apply("abs", x)
    return named(where(size < all_whole, times_sign(size + all_whole - all_whole, x), x))


@routine
def floor(x: Value) -> Value:
    nearest = apply("round", x)
    return named(where(nearest > x, nearest - 1.0, nearest))


@routine
def ceil(x: Value) -> Value:
    return -apply("floor", -x)


@routine
def trunc(x: Value) -> Value:
    return times_sign(apply("floor", apply("abs", x)), x)


@routine
def nextafter(x: Value, towards: Value) -> Value:
    form = format_of(x.dtype)
    bits = bits_of(x)
    rising = towards > x
    unsigned = x.dtype == dtypes.float8_e8m0fnu
    stepped = where(rising if unsigned else rising.equal(x > 0), bits + 1, bits - 1)
    if not unsigned:
        if not form.has_negative_zero:
            stepped = where(bits.equal(form.sign + 1) & rising, 0, stepped)
        stepped = where(x.equal(0), where(rising, 1, form.sign + 1, bits.dtype), stepped)
    moved = where(x.equal(towards), towards, stepped.bitcast(x.dtype))
    return named(where(is_nan(x), x, where(is_nan(towards), towards, moved)))


RULES: dict[str, Callable[..., Value]] = {
    "abs": _abs,
    "ceil": ceil,
    "copysign": copysign,
    "floor": floor,
    "isfinite": lambda x: apply("abs", x) < math.inf,
    "isinf": lambda x: apply("abs", x).equal(math.inf),
    "isnan": lambda x: x.not_equal(x),
    "maximum": maximum,
    "minimum": minimum,
    "nextafter": nextafter,
    "round": _round,
    "sign": sign,
    "signbit": signbit,
    "trunc": trunc,
}
