"""Two 16-bit results in one word, by the target's instructions for pairs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tilecast import dtypes
from tilecast.ir.ops import Elementwise
from tilecast.ir.values import Value, constant
from tilecast.layout import Layout
from tilecast.lowering.gpu.lanes.registers import renumbered, to_bits
from tilecast.targets.target import operation_key

if TYPE_CHECKING:
    from tilecast.lowering.gpu.lanes.thread import Thread

NIBBLE_BASES = {dtypes.float16: (1024, 64), dtypes.bfloat16: (128, 128)}
"""What a target's `spread_nibbles` adds to the low and the high nibble of a byte."""

BYTE_BASE = 1024
"""From here to twice as much, the last place of a float16 counts ones."""


def compute_pair(thread: Thread, op: Elementwise, layout: Layout, first: Value) -> Value | None:
    """The results at register `first` and the next, unless the target would compute them one by one."""
    builder, source, dtype = thread.builder, op.operands[0], op.result.dtype
    if widened := _small_integers(thread, op, layout, first):
        return widened
    if op.name == "where":
        low, high = (thread.element(source, layout, first + part) for part in (0, 1))
        taken = builder.where(low, 0xFFFF, 0, dtypes.uint32) | builder.where(high, 0xFFFF0000, 0, dtypes.uint32)
        a, b = (thread.word(each, layout, first) for each in op.operands[1:])
        return a & taken if b.constant == 0 else (a & taken) | (b & ~taken)
    if op.name != "cast":
        if (key := operation_key(op.name, source.dtype) + "x2") not in thread.target.native:
            return None
        return builder.apply(key, *(thread.word(each, layout, first) for each in op.operands), dtype=dtypes.uint32)
    key = operation_key("cast", dtypes.float32, dtype) + "x2"
    if key not in thread.target.native or source.dtype not in (dtypes.float32, dtypes.int8, dtypes.uint8):
        return None
    if source in thread.stored:
        halves = [thread.element(source, layout, first + part) for part in (0, 1)]
    else:
        pair = builder.declare("pair", source.dtype, 2)
        thread.each(
            2, lambda part: builder.write(pair, part, thread.element(source, layout, first + part)), name="part"
        )
        halves = [builder.read(pair, part) for part in (0, 1)]
    return builder.apply(key, *(each.cast(dtypes.float32) for each in halves), dtype=dtypes.uint32)


def _small_integers(thread: Thread, op: Elementwise, layout: Layout, first: Value) -> Value | None:
    """Two integers as floats: their bits go into a float's last places, and what that adds is taken away again.

    Adding a small integer is exact too, and so costs nothing more.
    """
    dtype, addend = op.result.dtype, 0.0
    if op.name in ("add", "subtract") and isinstance(number := op.operands[1].constant, float):
        addend, inner = number if op.name == "add" else -number, op.operands[0]
        if inner in thread.stored or not isinstance(inner.op, Elementwise) or addend not in range(-32, 33):
            return None
        op = inner.op
    builder, source, key = thread.builder, op.operands[0], operation_key("spread_nibbles", dtype) + "x2"
    if op.name != "cast" or key not in thread.target.native:
        return None
    flip = 1 << dtypes.bits(source.dtype) - 1 if source.dtype in (dtypes.int4, dtypes.int8) else 0
    if source.dtype in (dtypes.int4, dtypes.uint4):
        spread = builder.apply(key, *_nibbles(thread, source, layout, first), flip, dtype=dtypes.uint32)
        bases = NIBBLE_BASES[dtype]
    elif source.dtype in (dtypes.int8, dtypes.uint8) and dtype == dtypes.float16:
        low, high = (to_bits(thread.element(source, layout, first + part)) for part in (0, 1))
        spread, bases = (low | high << 16) ^ (to_bits(constant(BYTE_BASE, dtype)) + flip) * 0x10001, (BYTE_BASE,) * 2
    else:
        return None
    low, high = (to_bits(constant(addend - flip - base, dtype)) for base in bases)
    return builder.apply(operation_key("add", dtype) + "x2", spread, low | high << 16, dtype=dtypes.uint32)


def _nibbles(thread: Thread, source: Value, layout: Layout, first: Value) -> tuple[Value, Value]:
    """A word, and which of its bytes holds the two nibbles."""
    own = thread.stored.get(source)
    if own and own.packing > 1 and own.layout.registers[0] == layout.registers[0]:
        index = renumbered(first, layout.registers, own.layout.registers)
        word = thread.builder.read(own.memory, index // own.packing)
        return word, (index % own.packing // 2).cast(dtypes.uint32)
    low, high = (to_bits(thread.element(source, layout, first + part)) & 15 for part in (0, 1))
    return low | high << 4, constant(0, dtypes.uint32)
