"""What OpenCL C and Metal share: every pointer names its address space, and the language has many names of its own."""

import re
from collections.abc import Sequence
from itertools import dropwhile
from typing import ClassVar

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import UnsupportedError
from tilecast.ir.lane import AtomicUpdate, Declare, Intrinsic, Read, Write
from tilecast.ir.ops import Advance, Elementwise, Extern, Function, Op, operands_of, results_of, walk
from tilecast.ir.program import Launch, root
from tilecast.ir.values import Space, Type, Value
from tilecast.render.base import Renderer
from tilecast.render.expressions import SUM, UNARY, Expression, binary, call, storage, without_cast
from tilecast.render.names import Names
from tilecast.targets.target import GpuTarget, Target

PLAIN_NAMES = {
    dtypes.int8: "char",
    dtypes.uint8: "uchar",
    dtypes.int16: "short",
    dtypes.uint16: "ushort",
    dtypes.int32: "int",
    dtypes.uint32: "uint",
    dtypes.int64: "long",
    dtypes.uint64: "ulong",
    dtypes.float32: "float",
    dtypes.float64: "double",
}
_VECTOR_TYPE = r"(packed_)?(bool|u?char|u?short|u?int|u?long|half|bfloat|float|double|quad)(\d+(x\d+)?)?"


class _Names(Names):
    """Built-in names come in families. A variable may hide a built-in function that the text does not call."""

    def __init__(self, reserved: set[str], families: str, functions: frozenset[str]) -> None:
        super().__init__(reserved)
        self.families, self.functions = re.compile(f"{_VECTOR_TYPE}|{families}"), functions

    def _take(self, stem: str, scope: set[str]) -> str:
        taken = self.families.fullmatch(stem) or (scope is self.scopes[0] and stem in self.functions)
        return super()._take(f"{stem}_" if taken else stem, scope)


class SpacedRenderer(Renderer):
    """`FAMILIES` is a pattern for names that nothing may take, and `BUILT_IN` names that no function may take."""

    SPACES: ClassVar[dict[Space, str]]
    FAMILIES: ClassVar[str]
    WITHOUT_FLOAT64: ClassVar[str] = "Use float32 or complex64."
    BUILT_IN: ClassVar[frozenset[str]]
    SUFFIXES: ClassVar[dict[DType, str]] = {dtypes.uint32: "u", dtypes.int64: "l", dtypes.uint64: "ul"}
    target: GpuTarget

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.names = _Names(self.names.scopes[0], self.FAMILIES, self.BUILT_IN)
        self.global_barriers: set[Op] = set()

    def prepare(self, function: Function) -> None:
        ops = () if self.target.has_float64 else walk(function.body)
        doubles = [op for op in ops if any(x.dtype == dtypes.float64 for x in (*operands_of(op), *results_of(op)))]
        if doubles:
            location = next(filter(None, (op.location for op in doubles)), None)
            raise UnsupportedError(f"{self.target.name} has no float64 or complex128", self.WITHOUT_FLOAT64, location)
        super().prepare(function)

    def type_name(self, type: Type) -> str:
        return f"{PLAIN_NAMES[storage(type.dtype)]}{type.shape[0]}" if type.shape else super().type_name(type)

    def extremum(self, name: str, operands: Sequence[Expression], type: Type) -> Expression:
        """Narrow integers are promoted on the way, which leaves the overloads ambiguous."""
        if type.dtype.itemsize < 4:
            return super().extremum(name, operands, type)
        return call(name[:3], *operands)

    def inlines_into(self, op: Op) -> bool:
        return (isinstance(op, Elementwise) and op.result.dtype.itemsize >= 4) or super().inlines_into(op)

    # Pointers

    def pointee(self, type: Type, qualifier: str = "") -> str:
        assert type.space is not None
        return f"{self.SPACES[type.space]} {qualifier}{self.type_name(type)}".lstrip()

    def declarator(self, type: Type, name: str, *, constant: bool = False) -> str:
        if not type.space:
            return super().declarator(type, name, constant=constant)
        return f"{self.pointee(type, 'const ' * (constant and type.space != 'constant'))} *{name}"

    def output(self, type: Type, name: str) -> str:
        return self.declarator(Type(type.dtype, type.shape, "private"), name)

    def pointer_cast(self, pointer: Expression, type: Type, qualifier: str = "") -> Expression:
        qualifier = qualifier.replace("const ", "") if type.space == "constant" else qualifier
        return Expression(f"({self.pointee(type, qualifier)} *){without_cast(pointer).within(UNARY)}", UNARY)

    def address(self, memory: Value, offset: Value) -> Expression:
        """Each term moves the pointer by itself. Otherwise, with 64-bit pointers to shared memory, a compiler may widen
        every sum of a thread's offset and a constant, and hold them all in registers."""
        terms = self.body.spelled.get(offset)
        is_sum = isinstance(offset.op, Elementwise) and offset.op.name == "add" and terms and terms.binding == SUM
        if memory.type.space == "shared" and is_sum:
            return Expression(f"{self.use(memory).within(SUM)} + {self.use(offset)}", SUM)
        return super().address(memory, offset)

    def advance(self, op: Advance) -> Expression:
        return self.address(op.memory, op.offset) if op.result.dtype == op.memory.dtype else super().advance(op)

    def element(self, memory: Value, offset: Value, type: Type, hint: str | None) -> Expression:
        return super().element(memory, offset, Type(type.dtype, type.shape, memory.type.space), hint)

    def declare(self, op: Declare) -> None:
        type = op.result.type
        if type.space != "shared":
            super().declare(op)
            return
        start = Expression("shared_memory")
        place = binary("add", start, Expression(str(op.offset // 16))) if op.offset else start
        self.line(f"{self.declarator(type, self.name(op.result))} = {self.pointer_cast(place, type)};")

    def start_kernel(self, launch: Launch) -> None:
        """A barrier that orders global memory waits for loads in flight, so those before any such need do not."""
        if launch.shared_bytes:
            # Buffers start on multiples of 16 bytes, which an array of vectors gives without an attribute.
            self.line(f"{self.SPACES['shared']} uint4 shared_memory[{-(-launch.shared_bytes // 16)}];")
        changing = {each for each in self.body.written if each.type.space == "global"}

        def is_unordered(op: Op) -> bool:
            accesses = (each for each in walk(op) if isinstance(each, Read | Write | AtomicUpdate | Extern))
            return not any(root(pointer) in changing for each in accesses for pointer in operands_of(each))

        self.global_barriers = {each for op in dropwhile(is_unordered, launch.function.body.ops) for each in walk(op)}

    def intrinsic(self, op: Intrinsic) -> Expression:
        if op.name not in ("align_down", "address_bits"):
            return super().intrinsic(op)
        pointer = self.use(op.operands[0])
        bits = Expression(f"(u32)(size_t){pointer.within(UNARY)}", UNARY)
        if op.name == "address_bits":
            return bits
        start = self.pointer_cast(pointer, Type(dtypes.uint8, space=op.operands[0].type.space))
        excess = binary("bitwise_and", bits, Expression(f"{op.parameters[0]} - 1", SUM))
        return self.pointer_cast(binary("subtract", start, excess), op.results[0].type)
