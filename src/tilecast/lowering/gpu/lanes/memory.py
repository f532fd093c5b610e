"""Loads, stores and atomics on global memory."""

from collections.abc import Callable, Sequence

from tilecast import dtypes
from tilecast.ir.builder import splat_of
from tilecast.ir.lane import AtomicUpdate
from tilecast.ir.ops import Extern, For, If, results_of, walk
from tilecast.ir.tile import Access, Array, Atomic, Load, Store, accessed
from tilecast.ir.values import Type, Value, as_value, constant
from tilecast.layout.distributed import Digit, Layout, digits
from tilecast.lowering.gpu.lanes.places import Places
from tilecast.lowering.gpu.lanes.registers import Registers, nibble, per_word
from tilecast.lowering.gpu.lanes.shared import exchange
from tilecast.lowering.gpu.lanes.tallies import tally_if_small
from tilecast.lowering.gpu.lanes.thread import Thread, layout_of
from tilecast.lowering.gpu.ops import EachValid, count_of
from tilecast.lowering.gpu.vectors import access_width, inner_axis, repeats

MANY_LOADS = 16


def _loads_behind(value: Value) -> list[Load] | None:
    """The loads that a tile is one of, unless it is a constant; or None if it may be anything else."""
    match op := value.op:
        case Load() if op.effect == "reads":
            return [op]
        case If(results, _, then, otherwise):
            choices = (then.yields, otherwise.yields)
        case For(results, inits=inits, body=body):
            choices = (inits, body.yields)
        case _:
            return [] if splat_of(value) else None
    first, second = (_loads_behind(row[results.index(value)]) for row in choices)
    return None if first is None or second is None else first + second


def without_repeats(value: Value) -> Layout:
    """A loaded tile's layout, without the registers that would only repeat others."""
    layout, loads = layout_of(value), _loads_behind(value)

    def is_repeated(op: Load, digit: Digit) -> bool:
        runs = (repeats(each, digit.axis or 0) for each in (op.fill, op.mask, *(index.value for index in op.indices)))
        return all(index.along != digit.axis for index in op.indices) and min(runs) > digit.stride and digit.size == 2

    needed = (each for each in layout.registers if not (loads and all(is_repeated(op, each) for op in loads)))
    return Layout(tuple(needed), layout.threads)


def _arranged(thread: Thread, op: Access) -> tuple[Places, int]:
    """An access's places, with neighbours in memory in neighbouring registers, and how many move as one."""
    tile = accessed(op)
    if not tile.shape:
        return Places(thread, op.array, op.indices, thread.everywhere, op.mask), 1
    layout, width = layout_of(tile), access_width(op)
    if isinstance(op, Load):
        layout = without_repeats(tile)
    if width > 1:
        inner = inner_axis(op.array, op.indices) or 0
        width = min(width, layout.run(inner))
        width = width if width >= per_word(tile.dtype) else 1
        layout = layout.reordered(digits(inner, width))
    return Places(thread, op.array, op.indices, layout, op.mask, vectors=width > 1), width


def _by_vectors(op: Access, places: Places, width: int, move: Callable[[int], None]) -> None:
    """Moves whole vectors, except in a tile whose edge may cut one."""
    remaining = places.remaining(width) if width > 1 else None
    if remaining is None:
        move(width)
    else:
        length = accessed(op).sizes[inner_axis(op.array, op.indices) or 0]
        places.thread.builder.branch(remaining >= length, lambda: move(width), lambda: move(1))


def _words(pointer: Value, offset: Value, array: Array, registers: Registers, thread: Thread) -> tuple[Value, Value]:
    """Where a vector of the registers' own type lies."""
    if registers.packing == 1:
        return pointer, offset
    moved = thread.builder.advance(pointer, offset >> 1 if array.packed else offset)
    return thread.builder.advance(moved, 0, dtypes.uint32), as_value(0)


def load(thread: Thread, op: Load) -> None:
    places, width = _arranged(thread, op)
    builder, array, pointer = thread.builder, op.array, places.pointer
    thread.touch(array.pointer, "read")

    def one(e: Value) -> Value:
        offset = places.offset(e)
        if not array.packed:
            return builder.read(pointer, offset, hint=op.hint)
        return nibble(builder.read(pointer, offset >> 1, hint=op.hint), offset, array.dtype)

    def guarded(e: Value) -> Sequence[Value]:
        return builder.branch(places.inside(e), lambda: [one(e)], lambda: [thread.element(op.fill, places.layout, e)])

    if op.hint == "volatile":
        # Threads that each read for themselves might see different values, and part ways.
        _by_owners(thread, [op.result], places.layout, guarded)
        return
    if not op.result.shape:
        thread.bind(op.result, guarded(as_value(0))[0])
        return
    name = op.result.name or f"{array.pointer.name or 'loaded'}_part"
    registers = thread.declare(name, array.dtype, places.layout, packed=width > 1)
    if (
        op.mask is not None
        or (registers.packing > 1 and places.remaining(width))
        or any(each.checked or count_of(each) for each in op.indices)
    ):
        thread.fill(registers, op.fill)

    def move(width: int) -> None:
        def read(e: Value) -> None:
            if width == 1:
                registers.write(e, one(e))
                return
            count = width // registers.packing
            source = _words(pointer, places.offset(e), array, registers, thread)
            vector = builder.read(*source, count if count > 1 else None, op.hint)
            builder.write(registers.memory, e // registers.packing, vector)

        thread.each(places.layout.count, lambda e: thread.builder.branch(places.inside(e), lambda: read(e)), width)

    # A test for each of many small loads would keep most of them from being in flight together.
    whole = places.whole(op.result.sizes) if width == 1 and places.layout.count >= MANY_LOADS else None
    if whole is None:
        _by_vectors(op, places, width, move)
    else:
        builder.branch(
            whole, lambda: thread.each(places.layout.count, lambda e: registers.write(e, one(e))), lambda: move(1)
        )
    thread.stored[op.result] = registers


def store(thread: Thread, op: Store) -> None:
    places, width = _arranged(thread, op)
    builder, pointer = thread.builder, places.pointer
    thread.touch(op.array.pointer, "write")

    def move(width: int) -> None:
        def write(e: Value) -> None:
            if width == 1:
                value = thread.element(op.value, places.layout, e)
                thread.builder.branch(
                    places.inside(e), lambda: builder.write(pointer, places.offset(e), value, op.hint)
                )
                return
            packing = per_word(op.value.dtype)
            count = width // packing
            memory = builder.declare("vector", dtypes.uint32 if packing > 1 else op.value.dtype, count)
            vector = Registers(memory, op.value.dtype, places.layout, packing)
            thread.fill(vector, op.value, e, width)

            def put() -> None:
                place = _words(pointer, places.offset(e), op.array, vector, thread)
                builder.write(*place, builder.read(memory, 0, count if count > 1 else None), op.hint)

            thread.builder.branch(places.inside(e), put)

        thread.each(places.layout.count, write, width)

    thread.builder.branch(thread.first_of(places.layout), lambda: _by_vectors(op, places, width, move))


def atomic(thread: Thread, op: Atomic) -> None:
    builder = thread.builder
    places, _ = _arranged(thread, op)
    thread.touch(op.array.pointer, "write" if thread.uses[op.result] or op.kind == "cas" else op.kind)

    def update(e: Value) -> Sequence[Value]:
        operands = tuple(thread.element(each, places.layout, e) for each in op.operands)
        old, pointer = Value(Type(op.result.dtype)), places.pointer
        return builder.branch(
            places.inside(e),
            lambda: [builder.emit(AtomicUpdate(old, op.kind, pointer, places.offset(e), operands)).result],
            lambda: [constant(0, old.dtype)],
        )

    tally_if_small(thread, op, places, lambda: _by_owners(thread, [op.result], places.layout, update))


def each_valid(thread: Thread, op: EachValid) -> None:
    layout = layout_of(op.mask) if op.mask.shape else thread.everywhere
    for pointer in (each for call in walk(op) if isinstance(call, Extern) for each in call.operands if each.type.space):
        thread.touch(pointer, "write")

    def run(e: Value) -> Sequence[Value]:
        elements = [thread.element(each, layout, e) for each in op.operands]
        return thread.builder.branch(
            thread.element(op.mask, layout, e),
            lambda: thread.inline(op.body, elements),
            lambda: [constant(0, each.dtype) for each in results_of(op)],
        )

    _by_owners(thread, op.results, layout, run)


def _by_owners(
    thread: Thread, results: Sequence[Value], layout: Layout, run: Callable[[Value], Sequence[Value]]
) -> None:
    """Runs something with effects for each element on one of the threads that hold it, which tells the others."""
    used = [each for each in results if thread.uses[each]]
    arrays = {each: thread.declare(each.name, each.dtype, layout, packed=False) for each in used}

    def step(e: Value) -> None:
        for result, value in zip(results, run(e)):
            if result in arrays:
                arrays[result].write(e, value)

    thread.builder.branch(thread.first_of(layout), lambda: thread.each(layout.count, step))
    for result, registers in arrays.items():
        if layout.replicated:
            exchange(thread, registers, registers, result.sizes or (1,))
        if result.shape:
            thread.stored[result] = registers
        else:
            thread.bind(result, registers.read(as_value(0)))
