"""Ranges and divisibility of integers, and the simplifications that follow from them."""

from collections.abc import Sequence
from math import gcd

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.ops import Elementwise
from tilecast.ir.values import INDEX_LIMIT, Facts, Operand, Value, active


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _power_of_two_in(multiple: int) -> int:
    return multiple & -multiple


def unwrapped_facts(name: str, operands: Sequence[Value]) -> Facts | None:
    """What is known of an integer result before it wraps to its dtype."""
    if name == "where":
        name, operands = "either", operands[1:]
    if not all(dtypes.is_integer(each.dtype) or each.dtype == dtypes.bool_ for each in operands):
        return None
    a, b = operands[0].facts, operands[-1].facts
    common = gcd(a.multiple, b.multiple)
    match name:
        case "cast" | "convert" | "to_index":
            return a
        case "either":
            return Facts(min(a.low, b.low), max(a.high, b.high), common)
        case "negative":
            return Facts(-a.high, -a.low, a.multiple)
        case "add":
            return Facts(a.low + b.low, a.high + b.high, common)
        case "subtract":
            return Facts(a.low - b.high, a.high - b.low, common)
        case "multiply":
            corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return Facts(min(corners), max(corners), a.multiple * b.multiple)
        case "minimum":
            return Facts(min(a.low, b.low), min(a.high, b.high), common)
        case "maximum":
            return Facts(max(a.low, b.low), max(a.high, b.high), common)
        case "quotient" | "floor_divide" if b.low >= 0 and b.high > 0:
            divide = _truncated if name == "quotient" else int.__floordiv__
            corners = [divide(x, y) for x in (a.low, a.high) for y in (max(b.low, 1), b.high)]
            corners += [0] * (b.low == 0)
            evenly = b.low == b.high and a.multiple % b.low == 0
            return Facts(min(corners), max(corners), a.multiple // b.low if evenly else 1)
        case "modulo" | "remainder" if b.low >= 0 and b.high > 0 and (a.low >= 0 or name == "remainder"):
            return Facts(0, min(b.high - 1, a.high) if a.low >= 0 else b.high - 1, common)
        case "shift_right" if b.low >= 0 and a.low >= 0:
            return Facts(a.low >> min(b.high, 64), a.high >> min(b.low, 64))
        case "shift_left" if 0 <= b.low <= b.high < 64 and a.low >= 0:
            return Facts(a.low << b.low, a.high << b.high, a.multiple << b.low)
        case "bitwise_and" if a.low >= 0 or b.low >= 0:
            high = min(each.high for each in (a, b) if each.low >= 0)
            return Facts(0, high, max(_power_of_two_in(a.multiple), _power_of_two_in(b.multiple)))
        case "bitwise_or" | "bitwise_xor" if a.low >= 0 and b.low >= 0:
            return Facts(0, (1 << max(a.high, b.high).bit_length()) - 1, _power_of_two_in(common))
    return None


def fits(facts: Facts | None, dtype: DType) -> bool:
    low, high = dtypes.integer_range(dtype)
    return facts is not None and low <= facts.low and facts.high <= high


def result_facts(name: str, facts: Facts | None, dtype: DType, exact: bool) -> Facts | None:
    """Narrows `unwrapped_facts` to what holds of the result itself."""
    if facts is None:
        return None
    low, high = dtypes.integer_range(dtype)
    if name == "to_index":
        low, high, exact = -INDEX_LIMIT, INDEX_LIMIT, True
    if not exact and not fits(facts, dtype):
        return Facts(low, high, _power_of_two_in(facts.multiple) or 1)
    low, high = max(facts.low, low), min(facts.high, high)
    if facts.multiple > 1:
        low, high = low + -low % facts.multiple, high - high % facts.multiple
    return Facts(low, high, facts.multiple) if low <= high else None


def _made_by(value: Value, name: str) -> tuple[Value, ...] | None:
    """The operands of `value` if it is the named operation and has not wrapped."""
    op = value.op
    return op.operands if isinstance(op, Elementwise) and op.name == name and op.exact else None


def _compare(name: str, a: Facts, b: Facts) -> bool | None:
    match name:
        case "less":
            return True if a.high < b.low else False if a.low >= b.high else None
        case "less_equal":
            return True if a.high <= b.low else False if a.low > b.high else None
        case "greater":
            return _compare("less", b, a)
        case "greater_equal":
            return _compare("less_equal", b, a)
        case "equal" | "not_equal" if a.high < b.low or b.high < a.low:
            return name == "not_equal"
    return None


def simplify(name: str, operands: Sequence[Value], exact: bool) -> Operand | None:
    """A simpler form of a binary operation on integers, if there is one."""
    a, b = operands
    left, right = a.integer, b.integer
    width = dtypes.bits(a.dtype)
    apply = active().apply
    match name:
        case "add" | "multiply" | "bitwise_and" | "bitwise_or" | "bitwise_xor" if left is not None and right is None:
            return apply(name, b, a, exact=exact)
        case "add" | "subtract" | "bitwise_or" | "bitwise_xor" | "shift_left" | "shift_right" if right == 0:
            return a
        case "multiply" | "quotient" | "floor_divide" if right == 1:
            return a
        case "add" if right is not None and right < 0 and -right <= dtypes.integer_range(a.dtype)[1]:
            return apply("subtract", a, -right, exact=exact)
        case "add" | "multiply" if exact and right is not None and (inner := _made_by(a, name)):
            if (first := inner[1].integer) is not None and 0 < first < 1 << 15 and 0 < right < 1 << 15:
                return apply(name, inner[0], first + right if name == "add" else first * right, exact=True)
        case "multiply" if right and (whole := _exactly_divided(a)) and right % whole[1] == 0:
            return apply(name, whole[0], right // whole[1], exact=exact)
        case "subtract" if a is b:
            return 0
        case "subtract" if (inner := _made_by(a, "add")) and inner[0] is b:
            return inner[1]
        case "floor_divide" | "remainder" if a.facts.low >= 0 and b.facts.low > 0:
            return apply("quotient" if name == "floor_divide" else "modulo", a, b)
        case "bitwise_left_shift" | "bitwise_right_shift" if b.facts.low >= 0 and b.facts.high < width:
            return apply("shift_left" if name == "bitwise_left_shift" else "shift_right", a, b)
        case "modulo" if a.facts.low >= 0 and a.facts.high < b.facts.low:
            return a
        case "modulo" | "remainder" if right and a.facts.multiple % right == 0:
            return 0
        case "quotient" | "modulo" if right is not None and right > 0:
            return _divide(name, a, right)
        case "minimum" | "maximum" if a is b or a.facts.high <= b.facts.low:
            return a if name == "minimum" else b
        case "minimum" | "maximum" if b.facts.high <= a.facts.low:
            return b if name == "minimum" else a
        case "equal" | "less_equal" | "greater_equal" | "not_equal" | "less" | "greater":
            return name in ("equal", "less_equal", "greater_equal") if a is b else _compare(name, a.facts, b.facts)
    return None


def _exactly_divided(value: Value) -> tuple[Value, int] | None:
    """The dividend and the constant divisor of a quotient that leaves no remainder."""
    if isinstance(op := value.op, Elementwise) and op.name == "quotient":
        dividend, divisor = op.operands[0], op.operands[1].integer
        if divisor and divisor > 0 and dividend.shape == value.shape and dividend.facts.multiple % divisor == 0:
            return dividend, divisor
    return None


def _divide(name: str, a: Value, divisor: int) -> Value | None:
    if (factors := _made_by(a, "multiply")) and (factor := factors[1].integer) and factor % divisor == 0:
        return factors[0] * (factor // divisor) if name == "quotient" else None
    if (terms := _made_by(a, "add")) and all(term.facts.low >= 0 for term in terms):
        for whole, rest in (terms, terms[::-1]):
            if whole.facts.multiple % divisor == 0 and name == "modulo":
                return rest % divisor
            if whole.facts.multiple % divisor == 0 and (rest.facts.high < divisor or whole.integer is not None):
                return whole // divisor + rest // divisor
    return None
