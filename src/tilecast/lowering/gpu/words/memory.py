"""Turns each access through a pointer into accesses to whole elements of an array of words."""

from collections.abc import Sequence

from tilecast import dtypes
from tilecast.dtypes import DType, int32, uint32
from tilecast.ir.builder import Builder
from tilecast.ir.lane import AtomicUpdate, Declare, Intrinsic, Read, Write
from tilecast.ir.ops import Advance, Block, Op
from tilecast.ir.program import Table
from tilecast.ir.prune import prune_block
from tilecast.ir.values import Type, Value, active, constant
from tilecast.lowering.gpu.passes import Pass
from tilecast.lowering.gpu.words.addresses import Address
from tilecast.lowering.gpu.words.arrays import plan_arrays
from tilecast.lowering.gpu.words.ops import WORD, Bind
from tilecast.targets.target import GpuTarget


def bind_memory(body: Block, arguments: Sequence[Value], target: GpuTarget) -> Block:
    """Only elements of arrays are vectors afterwards. A thread's own arrays keep their dtypes, and hold scalars."""
    memory = _Memory()
    params = [
        Value(Type(int32), f"{old.name or 'data'}_start") if old.type.space else memory.define(old)
        for old in body.params
    ]
    starts = dict(zip(body.params, params))
    with Builder() as builder, builder.scope(params) as scope:
        for planned in plan_arrays(body, arguments, target):
            array = builder.emit(planned.op).result
            for origin, start in planned.starts.items():
                memory.addresses[origin] = Address(array, (), start)
                if origin in starts:
                    size = min(max(origin.facts.multiple, 1), 16)
                    first = (starts[origin] >> size.bit_length() - 1).named(f"{origin.name or 'data'}_first")
                    memory.addresses[origin] = Address(array).moved(first, size)
        return prune_block(scope.close(memory.contents(body)))


def convert(value: Value, dtype: DType) -> Value:
    return active().apply("convert", value, dtype=dtype)


def component(vector: Value, number: int) -> Value:
    """One word of a vector or of a 64-bit integer."""
    if vector.integer is not None:
        return constant(vector.integer >> 32 * number, uint32)
    dtype = vector.dtype if vector.shape else uint32
    return active().intrinsic("component", Type(dtype), vector, parameters=(number,))


def _width(array: Value) -> int:
    return array.op.width if isinstance(array.op, Bind) else 1


class _Memory(Pass):
    def __init__(self) -> None:
        super().__init__()
        self.addresses: dict[Value, Address] = {}
        self.vectors: dict[Value, list[Value]] = {}

    def visit(self, op: Op) -> None:
        match op:
            case Declare(result) | Table(result) if result in self.addresses:
                pass
            case Table(result, data):
                words = Value(Type(uint32, space=result.type.space), result.name)
                self.addresses[result] = Address(self.builder.emit(Table(words, data)).result)
            case Advance(result, memory, offset):
                self.addresses[result] = self.addresses[memory].moved(self[offset], result.dtype.itemsize)
            case Intrinsic((result,), "align_down", (pointer,), (size,)) if isinstance(size, int):
                address = self.addresses[pointer]
                self.addresses[result] = Address(address.array).moved(address.split(size)[0], size)
            case Intrinsic((result,), "address_bits", (pointer,)):
                self.bind(result, convert(self.addresses[pointer].split(WORD)[1], uint32))
            case Read(result):
                values = self.read(op, result.sizes[0] if result.shape else 1)
                if result.shape:
                    self.vectors[result] = values
                else:
                    self.bind(result, values[0])
            case Write(value=value):
                self.write(op, self.vectors[value] if value.shape else [self[value]])
            case AtomicUpdate():
                self.update(op)
            case _:
                self.copy(op)

    def address(self, op: Read | Write | AtomicUpdate) -> Address:
        return self.addresses[op.memory].moved(self[op.offset], op.memory.dtype.itemsize)

    def read(self, op: Read, count: int) -> list[Value]:
        builder, dtype = self.builder, op.result.dtype
        if op.memory not in self.addresses:
            return [builder.read(self[op.memory], self[op.offset] + k) for k in range(count)]
        address = self.address(op)
        words = self.read_words(op, address, max(count * dtype.itemsize // WORD, 1))
        if dtype.itemsize == WORD:
            return [word.bitcast(dtype) for word in words]
        if dtype.itemsize > WORD:
            return [builder.intrinsic("vector", Type(dtype), *pair) for pair in zip(words[::2], words[1::2])]
        assert count == 1, "narrow elements move together only as words"
        bits = convert(words[0] >> _shift(address), dtypes.raw(dtype))
        return [bits.not_equal(0) if dtype == dtypes.bool_ else bits.bitcast(dtype)]

    def read_words(self, op: Read, address: Address, count: int) -> list[Value]:
        builder, array = self.builder, address.array
        width = _width(array)
        index, spare = address.split(width * WORD)
        if width == 1:
            return [builder.read(array, index + k, hint=op.hint) for k in range(count)]
        if count < width:
            type, first = Type(array.dtype), spare >> 2
            return [builder.intrinsic("read_part", type, array, index, first + k, kind="reads") for k in range(count)]
        vectors = [builder.read(array, index + k, width).named(f"{array.name}_part") for k in range(count // width)]
        return [component(vector, k) for vector in vectors for k in range(width)]

    def write(self, op: Write, values: Sequence[Value]) -> None:
        builder, dtype = self.builder, op.value.dtype
        if op.memory not in self.addresses:
            for k, value in enumerate(values):
                builder.write(self[op.memory], self[op.offset] + k, value)
            return
        address = self.address(op)
        array, width = address.array, _width(address.array)
        index = address.split(width * WORD)[0]
        if dtype.itemsize < WORD:
            (value,) = values
            bits = convert(value if dtype == dtypes.bool_ else value.bitcast(dtypes.raw(dtype)), uint32)
            field = constant((1 << 8 * dtype.itemsize) - 1, uint32)
            builder.effect("write_field", array, index, _shift(address), field, bits)
            return
        if dtype.itemsize > WORD:
            values = [component(value, k) for value in values for k in (0, 1)]
        words = [value.bitcast(array.dtype) for value in values]
        for k in range(0, len(words), width):
            whole = (
                builder.intrinsic("vector", Type(array.dtype, (width,)), *words[k : k + width]) if width > 1 else None
            )
            builder.write(array, index + k // width, whole or words[k])

    def update(self, op: AtomicUpdate) -> None:
        builder, address = self.builder, self.address(op)
        array, index = address.array, address.split(WORD)[0]
        if op.kind in ("max", "min") and op.result.dtype != array.dtype:
            name = f"signed_{op.kind}"
            self.bind(op.result, builder.intrinsic(name, Type(int32), array, index, *self[op.operands], kind="writes"))
            return
        operands = tuple(each.bitcast(array.dtype) for each in self[op.operands])
        old = builder.emit(AtomicUpdate(Value(Type(array.dtype)), op.kind, array, index, operands)).result
        self.bind(op.result, old.bitcast(op.result.dtype))


def _shift(address: Address) -> Value:
    return convert(address.split(WORD)[1] * 8, uint32)
