"""Rings of shared tiles, filled by the threads' own asynchronous copies or by the copy engine."""

from dataclasses import dataclass, replace
from math import prod

from tilecast import dtypes
from tilecast.ir.ops import walk
from tilecast.ir.values import Type, Value, as_value, constant
from tilecast.layout import Digit, Layout, SharedLayout
from tilecast.layout.distributed import digits, extent
from tilecast.lowering.gpu.alignment import VECTOR_BYTES
from tilecast.lowering.gpu.lanes.places import Places
from tilecast.lowering.gpu.lanes.registers import Registers, along, per_word
from tilecast.lowering.gpu.lanes.shared import SharedTile, declare_shared, move, ordered_for
from tilecast.lowering.gpu.lanes.thread import Thread, layout_of
from tilecast.lowering.gpu.ops import Acquire, Boxes, Copy, CopyIn, Fill, Multiply, Offload, Ring, Roles, Trim, Unload
from tilecast.lowering.gpu.programs import cluster_rank
from tilecast.lowering.gpu.vectors import whole_vectors

BOX_BYTES = 2048
"""The most that a warp stores at once."""


def _unsigned(number: int) -> Value:
    return constant(number, dtypes.uint32)


@dataclass(frozen=True)
class Buffers:
    """A ring's memory, and how many stages this thread has filled, acquired and released.

    An engine ring has two barriers a stage: first all those that say that one is full, then that it is free.
    """

    ring: Ring
    tiles: tuple[Value, ...]
    barriers: Value | None
    filled: Value
    acquired: Value
    released: Value

    def next(self, thread: Thread, counter: Value) -> tuple[Value, Value]:
        """Counts a turn, and gives its stage and the parity of its round."""
        builder, stages = thread.builder, self.ring.stages
        turn = builder.read(counter).named("turn")
        builder.write(counter, 0, turn + 1)
        return (turn % stages).cast(dtypes.int32).named("stage"), turn // stages % 2

    def tile(self, thread: Thread, part: int, stage: Value) -> SharedTile:
        layout = self.ring.layouts[part]
        return SharedTile(thread.builder.advance(self.tiles[part], stage * _stride(layout)), layout)

    def guest(self, thread: Thread, part: int, stage: Value, layout: SharedLayout, dtype: dtypes.DType) -> SharedTile:
        return SharedTile(thread.builder.advance(self.tile(thread, part, stage).pointer(as_value(0)), 0, dtype), layout)

    def barrier(self, thread: Thread, stage: Value, *, free: bool = False) -> Value:
        assert self.barriers is not None
        return thread.builder.advance(self.barriers, stage + self.ring.stages * free)


def _stride(layout: SharedLayout) -> int:
    return -(-layout.bytes // layout.alignment) * layout.alignment * 8 // max(layout.bits, 8)


def declare_ring(thread: Thread, ring: Ring, dtypes_held: list[dtypes.DType]) -> Buffers:
    builder, name = thread.builder, ring.result.name
    tiles = tuple(
        declare_shared(thread, f"{each}_ring", dtype, _stride(layout) * ring.stages)
        for each, dtype, layout in zip(ring.names, dtypes_held, ring.layouts)
    )
    barriers = declare_shared(thread, f"{name}_barriers", dtypes.uint64, 2 * ring.stages) if ring.engine else None
    counters = []
    for each in ("filled", "acquired", "released"):
        counters.append(builder.declare(f"{name}_{each}", dtypes.uint32, None))
        if ring.engine or each != "released":
            builder.write(counters[-1], 0, _unsigned(0))
    for tile in () if ring.engine else tiles:
        thread.touch(tile, "write")
    return Buffers(ring, tiles, barriers, *counters)


def copy_in(thread: Thread, op: CopyIn, buffers: Buffers) -> None:
    first_round = thread.builder.read(buffers.filled) < buffers.ring.stages
    stage, _ = buffers.next(thread, buffers.filled)
    for part, copy in enumerate(op.copies):
        _copy(thread, copy, buffers.tile(thread, part, stage), first_round.named("first_round"))


def _copy(thread: Thread, copy: Copy, tile: SharedTile, first_round: Value) -> None:
    """The bytes of a vector that are out of range become zeros. Rows that stay so are written only once."""
    builder, bits, inner = thread.builder, tile.layout.bits, tile.layout.inner
    width = VECTOR_BYTES * 8 // bits
    layout = whole_vectors(tile.layout.shape, inner, width, thread.threads)
    places = Places(thread, copy.array, copy.indices, layout, vectors=True)
    remaining = places.remaining(width)

    def one(e: Value) -> None:
        size = as_value(VECTOR_BYTES)
        if remaining is not None:
            left = remaining - thread.coordinate(layout, inner, e).cast(remaining.dtype)
            size = builder.minimum(left, width).cast(dtypes.int32)
            size = (size + 1) // 2 if bits == 4 else size * (bits // 8)
        source = builder.advance(places.pointer, places.offset(e) >> (bits == 4))
        target = tile.pointer(tile.offset(thread, layout, e))
        builder.effect("copy_async", target, source, builder.where(places.inside(e), size, 0))

    def needed(e: Value) -> None:
        if copy.steady is None:
            one(e)
        else:
            builder.branch(places.before_end(copy.steady, e) | first_round, lambda: one(e))

    builder.branch(thread.first_of(layout), lambda: thread.each(layout.count, needed, width))


def acquire(thread: Thread, op: Acquire, buffers: Buffers) -> list[SharedTile]:
    builder, ring = thread.builder, buffers.ring
    stage, parity = buffers.next(thread, buffers.acquired)
    if ring.engine:
        builder.effect("await_barrier", buffers.barrier(thread, stage), parity)
    else:
        builder.effect("await_copies", parameters=(ring.stages - 2,))
        builder.effect("barrier")
    tiles = [buffers.tile(thread, part, stage) for part in range(len(op.results))]
    for result, tile in zip(op.results, tiles):
        tile.memory.named(result.name)
    for trim in op.trims:
        _trim(thread, trim, tiles[trim.part])
    return tiles


def _trim(thread: Thread, trim: Trim, tile: SharedTile) -> None:
    builder, layout, count = thread.builder, tile.layout, thread[trim.count]
    shape = layout.shape

    def clear_one(e: Value) -> None:
        coordinates = (e // shape[1], e % shape[1])
        row, column = coordinates[layout.order[1]], coordinates[layout.inner]
        plain = column // layout.width * layout.box_elements + row * layout.width + column % layout.width
        line, chunks, chunk = layout.swizzle()
        offset, zero = plain ^ (plain // line % chunks * chunk), constant(0, tile.memory.dtype)
        builder.branch(
            coordinates[trim.axis].cast(count.dtype) >= count, lambda: builder.write(tile.memory, offset, zero)
        )

    def clear() -> None:
        builder.effect("barrier")
        builder.loop(thread.number, prod(shape), thread.threads, clear_one, unroll=False)
        builder.effect("fence_for_engine")
        builder.effect("barrier")

    builder.branch(count < shape[trim.axis], clear)


def release(thread: Thread, buffers: Buffers) -> None:
    builder, ring = thread.builder, buffers.ring
    if not ring.engine:
        for tile in buffers.tiles:
            thread.touch(tile, "last read")
        return
    stage, _ = buffers.next(thread, buffers.released)
    lane, barrier = thread.lane, buffers.barrier(thread, stage, free=True).named("freed")
    builder.effect("warp_barrier")
    if ring.cluster == 1:
        builder.branch(lane.equal(0), lambda: builder.effect("arrive", barrier))
    else:
        builder.branch(lane < ring.cluster, lambda: builder.effect("arrive_in_block", barrier, lane))


def unload(thread: Thread, op: Unload, buffers: Buffers) -> Registers:
    layout, count = _box_order(op.layout, op.piece)
    registers = thread.declare(op.result.name, op.result.dtype, layout)

    def one(first: Value) -> None:
        stage, parity = buffers.next(thread, buffers.acquired)
        thread.builder.effect("await_barrier", buffers.barrier(thread, stage), parity)
        tile = buffers.guest(thread, op.part, stage, op.piece, op.result.dtype)
        move(thread, tile, replace(registers, memory=registers.pointer(first)), store=False, count=count)
        release(thread, buffers)

    thread.each(layout.count, one, count, name="piece")
    return registers


def _corner(thread: Thread, boxes: Boxes, moves: dict[int, Value]) -> list[Value]:
    """A box's coordinates in its array, `moves` from the tile's corner."""
    starts = [thread[index.value].cast(dtypes.int32) for index in boxes.indices]
    return [start if index.along is None else start + moves[index.along] for start, index in zip(starts, boxes.indices)]


def fill(thread: Thread, op: Fill, buffers: Buffers) -> None:
    builder, ring = thread.builder, buffers.ring
    stage, parity = buffers.next(thread, buffers.filled)
    full = buffers.barrier(thread, stage).named("full")
    builder.effect("await_barrier", buffers.barrier(thread, stage, free=True), parity ^ 1)
    if op.guest:
        part, layout = op.guest
        tiles = [buffers.guest(thread, part, stage, layout, dtypes.integer(layout.bits, signed=False))]
    else:
        tiles = [buffers.tile(thread, part, stage) for part in range(len(op.tiles))]
    builder.effect("expect_bytes", full, _unsigned(sum(tile.layout.bytes for tile in tiles)))
    for tile, boxes in zip(tiles, op.tiles):
        layout, sharers = tile.layout, ring.cluster if boxes.common else 1
        down = layout.shape[layout.order[1]] // boxes.rows

        def one(
            box: Value, tile: SharedTile = tile, boxes: Boxes = boxes, sharers: int = sharers, down: int = down
        ) -> None:
            box, layout = box + cluster_rank(sharers) if sharers > 1 else box, tile.layout
            corner = _corner(
                thread, boxes, {layout.inner: box // down * layout.width, layout.order[1]: box % down * boxes.rows}
            )
            corner[0] >>= layout.bits == 4
            target = tile.pointer(box * (boxes.rows * layout.width))
            builder.effect("load_box", target, thread[boxes.map], full, *corner, parameters=(sharers,))

        thread.each(prod(layout.shape) // (boxes.rows * layout.width), one, sharers, name="box")


def _box_order(layout: Layout, box: SharedLayout) -> tuple[Layout, int]:
    """A layout with each box's registers together, neighbours first, and how many those are."""
    within = {digit for axis, size in enumerate(box.shape) for digit in digits(axis, size)}
    own = [digit for digit in ordered_for(layout, box).registers if digit in within]
    rest = sorted((digit for digit in layout.registers if digit not in within), key=lambda each: each.stride)
    return Layout((*own, *rest), layout.threads), extent(own)


def offload(thread: Thread, op: Offload, roles: Roles) -> None:
    """Two buffers a warp take turns, so that one box is written while the one before is still on its way."""
    builder, dtype, subgroup = thread.builder, op.value.dtype, thread.target.subgroup
    layout, count = _box_order(layout_of(op.value), op.layout)
    orders = [_box_order(layout_of(each.value), each.layout) for each in walk(roles) if isinstance(each, Offload)]
    in_flight = int(all(each.count // size % 2 == 0 for each, size in orders))
    with thread.at_top():
        size = thread.threads // subgroup * 2 * BOX_BYTES
        staging = builder.once("staging", lambda: declare_shared(thread, "staging", dtypes.uint8, size))
    lanes, warps = layout.threads[: thread.lane_bits], layout.threads[thread.lane_bits :]
    warp, leads = (thread.number // subgroup).named("warp"), thread.lane.equal(0).named("leads")

    def one(box: Value) -> None:
        packing = per_word(dtype)
        memory = builder.declare("part", dtypes.uint32 if packing > 1 else dtype, count // packing)
        thread.fill(Registers(memory, dtype, layout, packing), op.value, box * count, count)
        buffer = builder.advance(builder.advance(staging, (warp * 2 + box % 2) * BOX_BYTES), 0, dtype).named("buffer")
        builder.branch(leads, lambda: builder.effect("await_stores", parameters=(in_flight,)))
        builder.effect("warp_barrier")
        # Further warps have buffers of their own, so within one they neither move nor replicate.
        own = Layout(layout.registers, (*lanes, *[Digit(0, 0)] * len(warps)))
        move(thread, SharedTile(buffer, op.layout), Registers(memory, dtype, own, packing), store=True, count=count)
        builder.effect("fence_for_engine")
        builder.effect("warp_barrier")
        moves = {axis: along(warp, warps, axis) + along(box * count, layout.registers, axis) for axis in (0, 1)}
        builder.branch(
            leads, lambda: builder.effect("store_box", thread[op.boxes.map], buffer, *_corner(thread, op.boxes, moves))
        )

    thread.each(layout.count // count, one, name="box")


def run_roles(thread: Thread, op: Roles, rings: list[Buffers], producers: int, cluster: int, heavy: bool) -> None:
    """The producer's threads come last. With a whole group of them, it gives most of its registers to the others."""
    builder, subgroup = thread.builder, thread.target.subgroup
    number = builder.intrinsic("role_thread", Type(dtypes.int32)).named("block_thread")

    def prepare() -> None:
        for each in rings:
            arrivals = _unsigned(thread.threads // subgroup * each.ring.cluster)

            def start(stage: Value, each: Buffers = each, arrivals: Value = arrivals) -> None:
                builder.effect("start_barrier", each.barrier(thread, stage), _unsigned(1))
                builder.effect("start_barrier", each.barrier(thread, stage, free=True), arrivals)

            thread.each(each.ring.stages, start, name="stage")
        builder.effect("publish_barriers")

    def leave() -> None:
        # No block may end while a partner can still signal it.
        if cluster > 1:
            builder.effect("warp_barrier")
            builder.effect("cluster_barrier")

    def produce() -> None:
        if producers > subgroup:
            builder.effect("shrink_registers", parameters=(24 if heavy else 40,))
        builder.branch(number.equal(thread.threads), lambda: thread.contents(op.producer))
        leave()

    def consume() -> None:
        if producers > subgroup:
            builder.effect("grow_registers", parameters=(240 if heavy else 232,))
        turns = any(isinstance(each, Multiply) and each.turn for each in walk(op.consumer))
        if turns:
            builder.branch(thread.group.equal(1), lambda: builder.effect("pass_turn", thread.group))
        thread.contents(op.consumer)
        if turns:
            builder.branch(thread.group.equal(0), lambda: builder.effect("take_turn", thread.group))
        if staging := builder.scopes[1].shared.get("staging"):
            builder.branch(thread.lane.equal(0), lambda: builder.effect("await_stores", parameters=(0,)))
            thread.touch(staging, "keep")
        leave()

    builder.branch(number.equal(0), prepare)
    builder.effect("cluster_barrier" if cluster > 1 else "block_barrier")
    role = builder.intrinsic("uniform", Type(dtypes.int32), number // thread.threads)
    builder.branch(role > 0, produce, consume)
    for memory in (memory for each in rings for memory in (*each.tiles, each.barriers) if memory):
        thread.touch(memory, "keep")
