"""Sorts each line of a tile, through the helpers of the C renderer."""

from tilecast import dtypes
from tilecast.ir.tile import Sort
from tilecast.ir.values import Value, active
from tilecast.lowering.cpu.frame import At, Frame, Position
from tilecast.lowering.cpu.scratch import Buffer


def sort_lines(frame: Frame, op: Sort, out: Buffer) -> None:
    """A key of up to 32 bits shares a word with its position, which makes it distinct. Longer keys are merged."""
    builder, size = active(), op.keys.shape[op.axis]
    count, shares_word = frame.extent(size), op.keys.dtype.itemsize <= 4
    room = frame.sizes.capacity(size) * (1 if shares_word else 4)
    memory = frame.scratch.allocate("items", dtypes.int64, [room], 0)
    items = memory.pointer

    def line(at: At) -> None:
        def fetch(k: Value) -> None:
            key = _signed(frame.read(frame.buffers[op.keys], op.keys.dtype, Position(at).moved(op.axis, k)))
            if shares_word:
                builder.write(items, k, key * (1 << 32) + k.cast(dtypes.int64))
            else:
                builder.write(items, k * 2, key)
                builder.write(items, k * 2 + 1, k.cast(dtypes.int64))

        def deliver(k: Value) -> None:
            position = builder.read(items, k) & 0xFFFFFFFF if shares_word else builder.read(items, k * 2 + 1)
            frame.write(out, Position(at).moved(op.axis, k), position.cast(op.result.dtype))

        builder.loop(0, count, 1, fetch)
        builder.effect("sort_distinct" if shares_word else "sort_pairs", items, count)
        builder.loop(0, count, 1, deliver)

    frame.for_rows(op.keys.shape, (op.axis,), line)
    frame.scratch.release(memory)


def _signed(key: Value) -> Value:
    """An int64 in the same order as the key, which fits a signed integer as wide as the key's own."""
    if key.dtype in (dtypes.uint32, dtypes.uint64):
        bits = dtypes.bits(key.dtype)
        key = (key ^ 1 << bits - 1).bitcast(dtypes.integer(bits, signed=True))
    return key.cast(dtypes.int64)
