"""Tiles through shared memory: staging, and changes of layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import prod

from tilecast import dtypes
from tilecast.ir.builder import Builder
from tilecast.ir.ops import Call, Function
from tilecast.ir.tile import Index
from tilecast.ir.values import Facts, Type, Value, active, as_value
from tilecast.layout import Digit, Layout, SharedLayout
from tilecast.layout.distributed import digits, extent
from tilecast.layout.shared import CHUNK_BYTES
from tilecast.lowering.gpu.lanes.registers import Registers, from_bits, nibble, per_word, weighted
from tilecast.lowering.gpu.lanes.thread import Thread, layout_of

WINDOW_BYTES = 32 << 10
"""A tile that passes through shared memory takes no more than this at a time, unless the target has room to spare."""


def window_bytes(thread: Thread) -> int:
    """A small shared memory keeps half its room for the tiles that live meanwhile."""
    return min(WINDOW_BYTES, 1 << thread.target.shared_bytes.bit_length() - 2)


def registers_at_once(thread: Thread, count: int, size: int) -> int:
    """How many of `count` registers pass through half a window at a time, if each takes `size` bytes in all."""
    room = max(window_bytes(thread) // 2 // size, 1)
    return max(each for each in range(1, min(count, room) + 1) if count % each == 0)


@cache
def _swizzle(line: int, chunks: int, chunk: int) -> Function:
    """The swizzled sum of a thread's offset and a register's, in a form that leaves most of the latter a constant."""
    mask = (chunks - 1) * chunk
    params = [Value(Type(dtypes.int32), name, Facts(0, 1 << 24)) for name in ("lane", "step")]

    def body(lane: Value, step: Value) -> list[Value]:
        start = (lane ^ (lane // line % chunks * chunk)).named("start")
        turn = ((step & mask) ^ (step // line % chunks * chunk)).named("turn")
        return [(start ^ turn) + (step & ~mask)]

    with Builder() as builder:
        return Function(f"swizzle_{chunks}x{chunk}", builder.block(params, body))


@dataclass(frozen=True)
class SharedTile:
    memory: Value
    layout: SharedLayout

    def transposed(self) -> "SharedTile":
        return SharedTile(self.memory, self.layout.transposed())

    def pointer(self, offset: Value) -> Value:
        return active().advance(self.memory, offset >> (self.layout.bits == 4))

    def read(self, offset: Value) -> Value:
        if self.layout.bits != 4:
            return active().read(self.memory, offset)
        return nibble(active().read(active().advance(self.pointer(offset), 0, dtypes.uint8)), offset, self.memory.dtype)

    def weights(self, row: Sequence[Digit]) -> list[int]:
        rank = len(self.layout.shape)
        return [self.layout.unswizzled([each.stride * (each.axis == k) for k in range(rank)]) for each in row]

    def offset(self, thread: Thread, layout: Layout, e: Value) -> Value:
        lane = thread.weighted(layout.threads, self.weights(layout.threads), "lane_offset")
        step = weighted(e, layout.registers, self.weights(layout.registers))
        if not self.layout.swizzled:
            return lane + step
        call = Call((Value(Type(dtypes.int32)),), _swizzle(*self.layout.swizzle()), (lane, step))
        return thread.builder.emit(call).results[0]


def declare_shared(thread: Thread, name: str, dtype: dtypes.DType, count: int) -> Value:
    return thread.builder.declare(name, dtype, count, "shared")


def ordered_for(layout: Layout, tile: SharedLayout) -> Layout:
    """`layout` with the registers first that are neighbours in the tile."""
    return layout.reordered(digits(tile.inner, min(layout.run(tile.inner), CHUNK_BYTES * 8 // tile.bits)))


def move(
    thread: Thread, tile: SharedTile, registers: Registers, *, store: bool, first: Value | int = 0, count: int = 0
) -> None:
    """Moves a thread's registers to or from a tile; or with `count`, that many from `first` on, held at the start."""
    builder, layout, packing = thread.builder, registers.layout, registers.packing
    count = count or layout.count
    held = _leading(layout.registers, count)
    in_words = (
        registers.dtype != dtypes.bool_
        and packing == per_word(registers.dtype)
        and dtypes.bits(registers.dtype) == tile.layout.bits
    )
    matrices = _as_matrices(thread, tile.layout, layout, held, store=store) if in_words else None
    run = 1
    while (
        in_words
        and run < CHUNK_BYTES * 8 // tile.layout.bits
        and held[run.bit_length() - 1 :][:1] == (Digit(tile.layout.inner, run),)
    ):
        run *= 2

    narrow = dtypes.bits(registers.dtype) == tile.layout.bits <= 8 and registers.dtype != dtypes.bool_
    pairs = narrow and not store and packing == 1 and held[:1] == (Digit(tile.layout.inner, 1),)

    def by_matrices(e: Value) -> None:
        assert matrices is not None
        rows, words, transposed = matrices
        place = builder.advance(tile.memory, tile.offset(thread, rows, first + e))
        name = "store_matrices" if store else "load_matrices"
        builder.effect(name, registers.pointer(e), place, parameters=(words, transposed))

    def by_vectors(e: Value) -> None:
        memory, offset = tile.memory, tile.offset(thread, layout, first + e)
        if packing > 1:
            memory, offset = builder.advance(tile.pointer(offset), 0, dtypes.uint32), as_value(0)
        ends = [(memory, offset), (registers.memory, e // packing)]
        target, source = ends if store else ends[::-1]
        builder.write(*target, builder.read(*source, run // packing if run > packing else None))

    def by_elements(e: Value) -> None:
        offset = tile.offset(thread, layout, first + e)
        if store:
            builder.write(tile.memory, offset, registers.read(e))
        else:
            registers.write(e, tile.read(offset))

    def by_pairs(e: Value) -> None:
        pairs, halved = _in_pairs(tile, layout)
        pair = builder.read(pairs.memory, pairs.offset(thread, halved, (first + e) // 2)).cast(dtypes.uint32)
        for part in (0, 1):
            registers.write(e + part, from_bits(pair.named("pair") >> part * tile.layout.bits, registers.dtype))

    def run_all() -> None:
        if matrices and (matrices[1] * packing > run or not store):
            thread.each(count, by_matrices, matrices[1] * packing)
        elif in_words and run >= packing:
            thread.each(count, by_vectors, run)
        elif pairs:
            thread.each(count, by_pairs, 2)
        else:
            if packing > 1 and not store:
                thread.each(
                    count // packing, lambda e: builder.write(registers.memory, e, as_value(0).cast(dtypes.uint32))
                )
            thread.each(count, by_elements)

    builder.branch(thread.first_of(layout) if store else as_value(0).equal(0), run_all)


def _in_pairs(tile: SharedTile, layout: Layout) -> tuple[SharedTile, Layout]:
    """A tile and a layout whose elements are each two neighbours, which are the first two registers of `layout`."""
    old, inner = tile.layout, tile.layout.inner
    shape = tuple(size // 2 if axis == inner else size for axis, size in enumerate(old.shape))
    memory = active().advance(tile.memory, 0, dtypes.integer(2 * old.bits, signed=False))
    registers, threads = (
        tuple(replace(digit, stride=digit.stride // 2) if digit.axis == inner else digit for digit in row)
        for row in (layout.registers[1:], layout.threads)
    )
    return SharedTile(memory, replace(old, shape=shape, width=old.width // 2, bits=2 * old.bits)), Layout(
        registers, threads
    )


def _leading(row: tuple[Digit, ...], count: int) -> tuple[Digit, ...]:
    return next(row[:length] for length in range(len(row) + 1) if extent(row[:length]) >= count)


def _as_matrices(
    thread: Thread, tile: SharedLayout, layout: Layout, held: tuple[Digit, ...], *, store: bool
) -> tuple[Layout, int, bool] | None:
    """How a warp moves up to four matrices of eight 16-byte rows, if that gives this layout.

    Returns the layout in which each lane names one row, the count of matrices, and whether they are transposed.
    """
    if not (thread.target.matrix_stores if store else thread.target.matrix_loads) or not 8 <= tile.bits <= 32:
        return None
    lanes, warps = layout.threads[:5], layout.threads[5:]
    leading = (32 // tile.bits).bit_length() - 1
    row = digits(tile.inner, CHUNK_BYTES * 8 // tile.bits)
    if (*held[:leading], *lanes[:2]) == row:
        rows, transposed = lanes[2:], False
    elif tile.bits == 16 and lanes[2:] == row and held and held[0].size == 2:
        rows, transposed = (held[0], *lanes[:2]), True
    else:
        return None
    if store and any(digit.axis is None for digit in lanes):
        return None
    further = list(held[leading : leading + 2])
    while further and extent(further) != 1 << len(further):
        further.pop()
    naming = (*rows, *further, *[Digit(None)] * (2 - len(further)), *warps)
    return Layout(layout.registers, naming), extent(further), transposed


def put(thread: Thread, tile: SharedTile, value: Value) -> None:
    layout = ordered_for(layout_of(value), tile.layout)
    registers = thread.store(value, layout)
    thread.touch(tile.memory, "write")
    move(thread, tile, registers, store=True)


def _turned(thread: Thread, sides: Sequence[Registers], shape: tuple[int, ...], inner: int) -> list[Registers] | None:
    """Both sides of a transposition as a matrix, in which lanes that go down a column take neighbouring rows.

    The swizzle parts only neighbouring rows, and lanes that each hold a vector along the column start further apart.
    """
    for layout in (each.layout for each in sides if prod(shape).bit_count() == 1):
        lanes = layout.threads[: thread.target.warp.bit_length() - 1]
        if layout.run(inner) == 1 and lanes and lanes[0].axis not in (None, inner) and lanes[0].stride > 2:
            rows = [each for each in (*layout.threads, *layout.registers) if each.axis not in (None, inner)]
            names = dict(zip(rows, digits(0, extent(rows)))) | dict(zip(*(digits(k, shape[inner]) for k in (inner, 1))))
            return [replace(each, layout=_with_names(each.layout, names)) for each in sides]
    return None


def _with_names(layout: Layout, names: Mapping[Digit, Digit]) -> Layout:
    return Layout(*(tuple(names.get(each, each) for each in row) for row in (layout.registers, layout.threads)))


def exchange(thread: Thread, source: Registers, result: Registers, shape: tuple[int, ...]) -> None:
    """Passes a tile from the first thread that holds each element in one layout, to all that do in another."""
    size = prod(shape) * source.dtype.itemsize
    if size > max(window_bytes(thread), thread.target.shared_bytes // 3):
        spans = [Index(as_value(0), axis) for axis in range(len(shape))]
        through_windows(thread, source, shape, result, spans)
        return
    inner = max(range(len(shape)), key=lambda k: (sum(each.layout.run(k) for each in (source, result)), k))
    if turned := _turned(thread, (source, result), shape, inner):
        (source, result), shape, inner = turned, (prod(shape) // shape[inner], shape[inner]), 1
    regular = len(shape) <= 2 or prod(shape).bit_count() == 1
    layout = SharedLayout.of(shape, inner, source.dtype.itemsize * 8, swizzled=regular)
    tile = SharedTile(declare_shared(thread, "exchange", source.dtype, prod(shape)), layout)
    for registers, kind in ((source, "write"), (result, "read")):
        thread.touch(tile.memory, kind)
        move(thread, tile, registers, store=kind == "write")


def flat_place(thread: Thread, indices: Sequence[Index], shape: tuple[int, ...], layout: Layout, e: Value) -> Value:
    """Where register `e` picks from, in the row-major order of a source of `shape`."""
    builder, flat = thread.builder, as_value(0)
    for index, length in zip(indices, shape):
        position = thread.element(index.value, layout, e).cast(dtypes.int32)
        if index.along is not None:
            position = builder.apply("add", position, thread.coordinate(layout, index.along, e))
        flat = builder.apply("add", builder.apply("multiply", flat, length), position)
    return flat


def through_windows(
    thread: Thread, source: Registers, shape: tuple[int, ...], result: Registers, indices: Sequence[Index]
) -> None:
    """Shows the source in row-major order, one window at a time. Positions outside it pick zero."""
    builder, dtype, total = thread.builder, source.dtype, prod(shape)
    size = min(total, window_bytes(thread) // dtype.itemsize)
    window = declare_shared(thread, "window", dtype, size)
    tile = SharedTile(window, SharedLayout.of(shape, len(shape) - 1, dtype.itemsize * 8, swizzled=False))

    def show(start: Value) -> None:
        def write(e: Value) -> None:
            place = tile.offset(thread, source.layout, e) - start
            builder.branch((place >= 0) & (place < size), lambda: builder.write(window, place, source.read(e)))

        def read(e: Value) -> None:
            place = builder.apply("subtract", flat_place(thread, indices, shape, result.layout, e), start)
            builder.branch((place >= 0) & (place < size), lambda: result.write(e, builder.read(window, place)))

        thread.touch(window, "write")
        if size == total:
            move(thread, tile, source, store=True)
        else:
            builder.branch(thread.first_of(source.layout), lambda: thread.each(source.layout.count, write))
        thread.touch(window, "read")
        thread.each(result.layout.count, read)

    if result is not source:
        thread.fill(result, as_value(0).cast(dtype))
    builder.loop(0, total, size, show, name="start", unroll=False)
