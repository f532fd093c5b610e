"""Atomics that a target lacks, built from those that it has. This pass works on lane-level functions."""

from collections.abc import Callable
from dataclasses import dataclass

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import UnsupportedError
from tilecast.ir.lane import AtomicUpdate
from tilecast.ir.ops import Function, Op, walk
from tilecast.ir.rewrite import Rewriter
from tilecast.ir.tile import AtomicKind
from tilecast.ir.values import Facts, Type, Value, active, constant
from tilecast.targets.target import Target, operation_key

ON_NUMBERS = {"add": "add", "max": "maximum", "min": "minimum", "and": "bitwise_and", "or": "bitwise_or"}
_ON_BOOLS: dict[AtomicKind, AtomicKind] = {"add": "or", "max": "or", "min": "and"}


def expand_atomics(function: Function, target: Target) -> Function:
    """Run this before `legalize`, since the updates that it writes out may need emulation themselves."""
    expander = _Atomics(target)
    return expander.function(function) if any(map(expander.lacks, walk(function.body))) else function


def _to_bits(value: Value) -> Value:
    if value.dtype == dtypes.bool_:
        return value.cast(dtypes.uint8)
    return value.bitcast(dtypes.raw(value.dtype))


def _from_bits(bits: Value, dtype: DType) -> Value:
    return bits.not_equal(0) if dtype == dtypes.bool_ else bits.bitcast(dtype)


@dataclass(frozen=True)
class _Field:
    """An element's bits, `shift` bits up in the unsigned integer at `word`."""

    word: Value
    shift: Value
    dtype: DType

    def extract(self, word: Value) -> Value:
        return (word >> self.shift).cast(self.dtype)

    def place(self, bits: Value) -> Value:
        return bits.cast(self.word.dtype) << self.shift

    def others(self) -> Value:
        return ~self.place(constant(-1, self.dtype))

    def insert(self, word: Value, bits: Value) -> Value:
        return bits if self.dtype == word.dtype else word & self.others() | self.place(bits)

    def read(self) -> Value:
        if self.dtype == self.word.dtype:
            return active().read(self.word, hint="volatile")
        # The word may overhang its array, which only an atomic may do. This one changes nothing.
        zero = constant(0, self.word.dtype)
        return self.atomic("cas", zero, zero)

    def atomic(self, kind: AtomicKind, *operands: Value) -> Value:
        old = Value(Type(self.word.dtype))
        return active().emit(AtomicUpdate(old, kind, self.word, constant(0, dtypes.int32), operands)).result


class _Atomics(Rewriter):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def has(self, kind: AtomicKind, dtype: DType) -> bool:
        return operation_key(f"atomic_{kind}", dtype) in self.target.native

    def lacks(self, op: Op) -> bool:
        return isinstance(op, AtomicUpdate) and not self.has(op.kind, op.result.dtype)

    def visit(self, op: Op) -> None:
        if isinstance(op, AtomicUpdate) and self.lacks(op):
            self.bind(op.result, _from_bits(self.old_bits(op), op.result.dtype))
        elif getattr(op, "function", None) is not None:
            self.clone(op, function=op.__dict__["function"])  # callees have no effects, and keep their identity
        else:
            self.copy(op)

    def old_bits(self, op: AtomicUpdate) -> Value:
        builder, dtype, operands = self.builder, op.result.dtype, self[op.operands]
        kind = _ON_BOOLS.get(op.kind, op.kind) if dtype == dtypes.bool_ else op.kind
        field = self.field(op)
        bits = [_to_bits(each) for each in operands]
        whole = field.dtype == field.word.dtype
        if self.has(kind, field.word.dtype):
            if whole and (kind == "cas" or (kind == "add" and dtypes.is_integer(dtype) and dtypes.bits(dtype) > 4)):
                return field.atomic(kind, *bits)
            if kind == "or":
                return field.extract(field.atomic(kind, field.place(bits[0])))
            if kind == "and":
                return field.extract(field.atomic(kind, field.place(bits[0]) | field.others()))

        def updated(old: Value) -> Value:
            if kind == "cas":
                return builder.where(_to_bits(_from_bits(old, dtype)).equal(bits[0]), bits[1], old)
            if kind in ("and", "or"):
                return builder.apply(ON_NUMBERS[kind], old, bits[0])
            return _to_bits(builder.apply(ON_NUMBERS[kind], _from_bits(old, dtype), operands[0]))

        return self.swap_until_seen(field, updated, often_idle=kind != "add")

    def field(self, op: AtomicUpdate) -> _Field:
        builder, dtype = self.builder, op.result.dtype
        unsigned = dtypes.raw(dtype)
        element = builder.advance(self[op.memory], self[op.offset], unsigned)
        if self.has("cas", unsigned):
            return _Field(element.named("word"), constant(0, unsigned), unsigned)
        if dtype.itemsize >= 4 or not self.has("cas", dtypes.uint32):
            message = f"{self.target.name} has no atomics on {dtype}"
            raise UnsupportedError(message, "Keep the array in a dtype of at most 32 bits.", op.location)
        pointer = Type(dtypes.uint32, space=element.type.space)
        word = builder.intrinsic("align_down", pointer, element, parameters=(4,), facts=Facts(0, 0, 4))
        address = builder.intrinsic("address_bits", Type(dtypes.uint32), element)
        return _Field(word.named("word"), ((address & 3) << 3).named("shift"), unsigned)

    def swap_until_seen(self, field: _Field, updated: Callable[[Value], Value], *, often_idle: bool) -> Value:
        """Compares bits and not values, so that it ends on NaN. An update that changes nothing may skip the swap."""
        builder = self.builder

        def attempt(expected: Value, _again: Value) -> list[Value]:
            desired = field.insert(expected, updated(field.extract(expected))).named("desired")
            needed = desired.not_equal(expected) if often_idle else constant(True, dtypes.bool_)
            (seen,) = builder.branch(needed, lambda: [field.atomic("cas", expected, desired)], lambda: [expected])
            return [seen.named("seen"), seen.not_equal(expected)]

        first = field.read().named("expected")
        last, _ = builder.repeat(lambda _, again: again, attempt, [first, constant(True, dtypes.bool_)])
        return field.extract(last)
