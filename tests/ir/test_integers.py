"""The integer simplifier keeps every value, and its facts hold. Python's own integers are the reference."""

import operator
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilecast import dtypes
from tilecast.ir.builder import Builder, counter_facts
from tilecast.ir.evaluate import evaluate
from tilecast.ir.printer import show
from tilecast.ir.values import Facts, Type, Value, constant

DTYPES = [dtypes.int32] * 4 + [dtypes.int64, dtypes.int8, dtypes.uint8, dtypes.uint32, dtypes.uint64]
NUMBERS = [0, 1, 1, 2, 2, 3, 4, 4, 6, 8, 8, 12, 16, 31, 32, 64, 100, 127, -1, -2, -4, -7, -128]
COMPARISONS = dict(equal="eq", not_equal="ne", less="lt", less_equal="le", greater="gt", greater_equal="ge")


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def meanings(width):
    """Each operation before wrapping. None is for operands on which it is undefined."""
    return {
        "add": operator.add,
        "subtract": operator.sub,
        "multiply": operator.mul,
        "minimum": min,
        "maximum": max,
        "bitwise_and": operator.and_,
        "bitwise_or": operator.or_,
        "bitwise_xor": operator.xor,
        "floor_divide": lambda a, b: b and a // b,
        "remainder": lambda a, b: b and a % b,
        "quotient": lambda a, b: truncated(a, b) if b not in (0, -1) else None,
        "modulo": lambda a, b: a - truncated(a, b) * b if b not in (0, -1) else None,
        "shift_left": lambda a, b: a << b if 0 <= b < width else None,
        "shift_right": lambda a, b: a >> b if 0 <= b < width else None,
        "bitwise_left_shift": lambda a, b: a << b if 0 <= b < width else 0,
        "bitwise_right_shift": lambda a, b: a >> (b if 0 <= b < width else width),
    }


def wrapped(number, dtype):
    low, high = dtypes.integer_range(dtype)
    return (number - low) % (high - low + 1) + low


def holds(facts, number):
    return facts.low <= number <= facts.high and (number % facts.multiple if facts.multiple else number) == 0


def variable(random, dtype):
    """A value with some facts, and twelve numbers that satisfy them."""
    least, most = dtypes.integer_range(dtype)
    multiple = random.choice([1, 1, 1, 2, 3, 4, 8, 12, 16])
    low = max(random.choice([0, 0, 0, 1, -9, least]), -(-least // multiple))
    high = min(random.choice([1, 3, 7, 40, most]), most // multiple)
    numbers = [random.choice([low, high, random.randint(low, high)]) * multiple for _ in range(12)]
    return Value(Type(dtype), facts=Facts(low * multiple, high * multiple, multiple)), numbers


def grow(random, builder, known, dtype):
    """Applies one more operation, and gives its value with the numbers that it should hold."""
    least, most = dtypes.integer_range(dtype)
    number = wrapped(random.choice([*NUMBERS, least, most]), dtype)
    (a, left), (b, right) = random.choice(known[-3:]), random.choice([random.choice(known), (number, [number] * 12)])
    if random.random() < 0.15:
        a, left, b, right = b, right, a, left
    match random.choice(["binary"] * 9 + ["select", "cast", "negative"]):
        case "select":
            name = random.choice(list(COMPARISONS))
            chosen = [x if getattr(operator, COMPARISONS[name])(x, y) else y for x, y in zip(left, right)]
            return builder.where(builder.apply(name, a, b), a, b), chosen
        case "cast" if isinstance(a, Value):
            other = random.choice(DTYPES)
            return a.cast(other).cast(dtype), [wrapped(wrapped(x, other), dtype) for x in left]
        case "negative" if isinstance(a, Value):
            return builder.apply("negative", a), [wrapped(-x, dtype) for x in left]
    functions = meanings(dtypes.bits(dtype))
    name = random.choice([*functions, *["add", "multiply", "floor_divide", "remainder"] * 2])
    numbers = [functions[name](x, y) for x, y in zip(left, right)]
    if None in numbers:
        return known[-1]
    exact = name in ("add", "subtract", "multiply") and all(least <= x <= most for x in numbers)
    return builder.apply(name, a, b, exact=exact and random.random() < 0.7), [wrapped(x, dtype) for x in numbers]


def check_a_random_expression(seed):
    random = Random(seed)
    dtype = random.choice(DTYPES)
    known = [variable(random, dtype) for _ in range(3)]
    held = {value: np.array(numbers, dtype) for value, numbers in known}
    with Builder() as builder, builder.scope(list(held)) as scope:
        for _ in range(8):
            known.append(grow(random, builder, known, dtype))
    block = scope.close([value for value, _ in known[3:]])

    def read(value):
        return held[value] if value.constant is None else np.full(12, value.constant, value.dtype)

    for op in block.ops:
        operands = [read(each) for each in op.operands]
        held[op.result] = evaluate(op.name, operands, op.result.dtype)
        numbers = held[op.result].tolist()
        assert all(holds(op.result.facts, x) for x in numbers), f"{op.result.facts} of {op.name}\n{show(block)}"
        if op.exact and op.name in ("add", "subtract", "multiply"):
            assert numbers == list(map(meanings(0)[op.name], *(each.tolist() for each in operands))), show(block)
    for number, (value, numbers) in enumerate(known[3:]):
        assert read(value).tolist() == numbers, f"yield {number} of\n{show(block)}"


@settings(max_examples=100)
@given(st.integers(0, 1 << 60))
def test_simplified_expressions_keep_their_values_and_their_facts(seed):
    for offset in range(20):
        check_a_random_expression(seed * 20 + offset)


@given(st.integers(-20, 20), st.integers(-20, 90), st.integers(1, 17))
def test_a_counters_facts_hold(start, stop, step):
    facts = counter_facts(*(constant(each, dtypes.int32) for each in (start, stop, step)))
    assert all(holds(facts, counter) for counter in range(start, stop, step))


@pytest.mark.parametrize(
    ("expression", "simplest"),
    [
        ("(block * 32 + lane) // 32", "block"),
        ("(block * 32 + lane) % 32", "lane"),
        ("(block + lane) - block", "lane"),
        ("lane % 64", "lane"),
        ("block * 12 % 4", "0"),
        ("lane // 32", "0"),
        ("lane < 32", "True"),
        ("block + 2 + 3", "block + 5"),
        ("step // 4 * 512", "step * 128"),
    ],
)
def test_index_arithmetic_simplifies(expression, simplest):
    names = {name: Value(Type(dtypes.int32), name, Facts(0, high)) for name, high in (("block", 999), ("lane", 31))}
    names["step"] = Value(Type(dtypes.int32), "step", Facts(0, 60, 4))
    with Builder():
        got, want = eval(expression, names), eval(simplest, names)
    assert got is want if isinstance(want, Value) else got.constant == want
