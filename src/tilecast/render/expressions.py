"""How C-like languages spell types, constants and scalar operations."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.ops import Elementwise
from tilecast.ir.values import Number, Type
from tilecast.targets.target import Target

# How tightly an expression binds, from the loosest.
TERNARY, OR, AND, BIT_OR, BIT_XOR, BIT_AND, EQUALITY, ORDER, SHIFT, SUM, PRODUCT, UNARY, ATOM = range(3, 16)

# an operator's binding: how tightly its operands must bind to be clear without brackets
_CLEAR = {
    **dict.fromkeys((SHIFT, BIT_AND, BIT_XOR, BIT_OR), PRODUCT),
    **dict.fromkeys((ORDER, EQUALITY), SHIFT),
    **dict.fromkeys((AND, OR), EQUALITY),
}

# operation: its operator, and how tightly that binds
OPERATORS = {
    "multiply": ("*", PRODUCT),
    "divide": ("/", PRODUCT),
    "quotient": ("/", PRODUCT),
    "modulo": ("%", PRODUCT),
    "add": ("+", SUM),
    "subtract": ("-", SUM),
    "shift_left": ("<<", SHIFT),
    "shift_right": (">>", SHIFT),
    "less": ("<", ORDER),
    "less_equal": ("<=", ORDER),
    "greater": (">", ORDER),
    "greater_equal": (">=", ORDER),
    "equal": ("==", EQUALITY),
    "not_equal": ("!=", EQUALITY),
    "logical_xor": ("!=", EQUALITY),
    "bitwise_and": ("&", BIT_AND),
    "bitwise_xor": ("^", BIT_XOR),
    "bitwise_or": ("|", BIT_OR),
    "logical_and": ("&&", AND),
    "logical_or": ("||", OR),
}
PREFIXES = {"negative": "-", "bitwise_invert": "~", "logical_not": "!"}
WRAPPING = ("add", "subtract", "multiply", "negative", "shift_left")
_COMPOUND = ("add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor")
_MIRRORED = {"less": "greater", "less_equal": "greater_equal", "greater": "less", "greater_equal": "less_equal"}


@dataclass(frozen=True)
class Expression:
    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        """The text, bracketed if it binds less tightly than its place needs."""
        return self.text if self.binding >= binding else f"({self.text})"

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, kw_only=True)
class Operation(Expression):
    name: str
    left: Expression
    right: Expression


@dataclass(frozen=True, kw_only=True)
class Wrapped(Expression):
    """A signed result that was worked out as `unsigned`, from which further wrapping work can go on."""

    unsigned: Expression


def call(name: str, *arguments: Expression | str) -> Expression:
    return Expression(f"{name}({', '.join(map(str, arguments))})")


def binary(name: str, a: Expression, b: Expression) -> Expression:
    """Brackets go wherever a compiler would ask for them, which is more often than the grammar does."""
    symbol, binding = OPERATORS[name]
    clear = _CLEAR.get(binding, binding)
    left = a.text if a.binding == binding and binding not in (EQUALITY, ORDER, SHIFT) else a.within(clear)
    if binding in (EQUALITY, ORDER) and a.text.startswith("!"):
        left = f"({a.text})"
    return Operation(f"{left} {symbol} {b.within(max(clear, binding + 1))}", binding, name=name, left=a, right=b)


def assignment(place: Expression, value: Expression) -> Expression:
    if isinstance(value, Operation) and value.name in _COMPOUND and value.left.text == place.text:
        return Expression(f"{place} {OPERATORS[value.name][0]}= {value.right}")
    return Expression(f"{place} = {value}")


def without_cast(pointer: Expression) -> Expression:
    """A pointer that is about to be cast, and so needs no cast of its own."""
    return Expression(re.sub(r"^\([\w ]+ \*\)", "", pointer.text), UNARY) if pointer.binding == UNARY else pointer


def storage(dtype: DType) -> DType:
    """The dtype that the language sees. Narrow floats and 4-bit values are names for unsigned integers."""
    if dtypes.is_narrow_float(dtype) or dtype in dtypes.FOUR_BIT:
        return dtypes.raw(dtype)
    return dtype


class Spelling:
    """The base rules. A language overrides the tables, and the methods where it differs."""

    TYPES: ClassVar[dict[DType, str]] = dtypes.SHORT_NAMES | {
        dtypes.int32: "int",
        dtypes.float32: "float",
        dtypes.float64: "double",
    }
    SUFFIXES: ClassVar[dict[DType, str]] = {dtypes.uint32: "u", dtypes.int64: "ll", dtypes.uint64: "ull"}

    def __init__(self, target: Target) -> None:
        self.target = target

    def type_name(self, type: Type) -> str:
        """The name of a scalar or a vector; of a pointer's element."""
        return self.TYPES[type.dtype]

    def literal(self, number: Number, dtype: DType) -> Expression:
        if dtype == dtypes.bool_:
            return Expression("true" if number else "false")
        if storage(dtype) != dtype:
            bits = int(np.asarray(number, dtype).view(storage(dtype))) & (1 << dtypes.bits(dtype)) - 1
            return Expression(f"{bits:#x}")
        assert not isinstance(number, complex)
        if dtypes.is_float(dtype):
            if not math.isfinite(number):
                return self.special(number, dtype)
            text = str(np.float32(number)) + "f" if dtype == dtypes.float32 else repr(float(number))
        elif number < 0 and number == dtypes.integer_range(dtype)[0] and dtype.itemsize >= 4:
            return Expression(f"({number + 1}{self.SUFFIXES.get(dtype, '')} - 1)")
        else:
            hexadecimal = number > 4096 and (dtypes.kind(dtype) == "unsigned" or number >= 1 << 22)
            text = (f"{int(number):#x}" if hexadecimal else str(int(number))) + self.SUFFIXES.get(dtype, "")
        return Expression(text, UNARY if text.startswith("-") else ATOM)

    def special(self, number: float, dtype: DType) -> Expression:
        """An infinity or a NaN."""
        bits = dtypes.raw(dtype)
        pattern = self.literal(int(np.asarray(number, dtype).view(bits)), bits)
        return self.reinterpret(pattern, Type(bits), Type(dtype))

    def convert(self, operand: Expression, source: Type, result: Type) -> Expression:
        return Expression(f"({self.type_name(result)}){operand.within(UNARY)}", UNARY)

    def reinterpret(self, operand: Expression, source: Type, result: Type) -> Expression:
        """The same bits between a float and an integer, through a helper such as `f32_from_bits`."""
        if dtypes.is_float(result.dtype):
            return call(f"{dtypes.SHORT_NAMES[result.dtype]}_from_bits", operand)
        bits = call(f"bits_of_{dtypes.SHORT_NAMES[source.dtype]}", operand)
        return bits if dtypes.kind(result.dtype) == "unsigned" else self.convert(bits, source, result)

    def elementwise(self, op: Elementwise, operands: Sequence[Expression]) -> Expression:
        source, result, first = op.operands[0].type, op.result.type, operands[0]
        match op.name:
            case "where":
                parts = (each.within(TERNARY + 1) for each in operands)
                return Expression("{} ? {} : {}".format(*parts), TERNARY)
            case "convert":
                return self.convert(first, source, result)
            case "bitcast":
                before, after = storage(source.dtype), storage(result.dtype)
                if dtypes.is_float(before) or dtypes.is_float(after):
                    return self.reinterpret(first, source, result)
                return first if before == after else self.convert(first, source, result)
            case "minimum" | "maximum":
                return self.extremum(op.name, operands, result)
            case name if name in OPERATORS or name in PREFIXES:
                return self.arithmetic(op, operands)
        assert op.name in self.target.native, f"{op.name} of {source} was not legalised"
        return call(op.name, *operands)

    def extremum(self, name: str, operands: Sequence[Expression], type: Type) -> Expression:
        a, b = operands
        test = binary("less" if name == "minimum" else "greater", a, b)
        return Expression(f"{test} ? {a.within(TERNARY + 1)} : {b.within(TERNARY + 1)}", TERNARY)

    def arithmetic(self, op: Elementwise, operands: Sequence[Expression]) -> Expression:
        """C leaves signed overflow undefined and widens narrow integers, so wrapping work is done unsigned."""
        type = op.result.type
        integer = dtypes.is_integer(type.dtype)
        wide = Type(dtypes.uint64 if type.dtype.itemsize == 8 else dtypes.uint32, type.shape)
        wraps = integer and op.name in WRAPPING and not op.exact and type != wide
        if wraps:
            operands = [
                each if value.integer is not None and value.integer >= 0 and k else self.unsigned(each, type, wide)
                for k, (each, value) in enumerate(zip(operands, op.operands))
            ]
        if op.name in PREFIXES:
            plain = Expression(PREFIXES[op.name] + operands[0].within(ATOM), UNARY)
        elif op.name in _MIRRORED and op.operands[0].constant is not None:
            plain = binary(_MIRRORED[op.name], operands[1], operands[0])
        else:
            plain = binary(op.name, *operands)
        if integer and type.dtype.itemsize < 4:
            return self.convert(plain, wide, type)
        if not wraps:
            return plain
        signed = self.convert(plain, wide, type)
        return Wrapped(signed.text, signed.binding, unsigned=plain)

    def unsigned(self, operand: Expression, type: Type, wide: Type) -> Expression:
        return operand.unsigned if isinstance(operand, Wrapped) else self.convert(operand, type, wide)
