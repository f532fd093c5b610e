"""Matrix products: by each thread, by a warp from fragments, or by a group of warps from shared memory."""

from collections.abc import Callable
from dataclasses import replace

from tilecast import dtypes
from tilecast.ir.values import Type, Value, active, as_value, constant
from tilecast.layout import Digit, Layout
from tilecast.layout.distributed import digits, extent
from tilecast.lowering.gpu.alignment import VECTOR_BYTES
from tilecast.lowering.gpu.lanes.registers import Registers, per_word, renumbered, weighted
from tilecast.lowering.gpu.lanes.shared import SharedTile, move
from tilecast.lowering.gpu.lanes.thread import Thread
from tilecast.lowering.gpu.ops import DotPlan
from tilecast.targets.target import operation_key

Operand = Registers | SharedTile
PROMOTED_TERMS = 128
LONGEST_UNROLLED = 32


def multiply(thread: Thread, plan: DotPlan, d: Registers, a: Operand, b: SharedTile, *, fresh: bool) -> None:
    """Adds `a @ b` to `d`, all as the plan sees them. A `fresh` accumulator holds nothing yet."""
    if plan.by_group:
        _by_group(thread, plan, d, a, b, fresh)
    elif plan.instruction:
        _by_warp(thread, plan, d, a, b)
    else:
        assert isinstance(a, SharedTile)
        _by_thread(thread, plan, d, a, b)


def set_apart(thread: Thread, a: Registers) -> Registers:
    """A copy that lives through the enclosing loop, so that `a` may be written while a product still reads the copy."""
    builder, dtype, count = thread.builder, a.memory.dtype, a.layout.count // a.packing
    with builder.hoisted(len(builder.scopes) - 2):
        memory = builder.declare(f"{a.memory.name}_in_flight", dtype, count)
        thread.each(count, lambda e: builder.write(memory, e, constant(0, dtype)))

    def copy(e: Value) -> None:
        old, new = (builder.read(each, e).bitcast(dtypes.uint32) for each in (memory, a.memory))
        builder.write(memory, e, builder.intrinsic("overwrite", new.type, old, new, kind="writes").bitcast(dtype))

    thread.each(count, copy)
    return replace(a, memory=memory)


def read_fragment(thread: Thread, name: str, tile: SharedTile, layout: Layout, first: Value, count: int) -> Registers:
    dtype = tile.memory.dtype
    packing = per_word(dtype) if count % per_word(dtype) == 0 and dtypes.bits(dtype) >= 8 else 1
    memory = thread.builder.declare(name, dtypes.uint32 if packing > 1 else dtype, count // packing)
    registers = Registers(memory, dtype, layout, packing)
    move(thread, tile, registers, store=False, first=first, count=count)
    return registers


def _by_thread(thread: Thread, plan: DotPlan, d: Registers, a: SharedTile, b: SharedTile) -> None:
    """An operand that is contiguous along K is read a vector of terms at a time."""
    builder, k = thread.builder, plan.shape[2]
    assert plan.b is not None
    sides = ((a, plan.a, 1, (0, None)), (b, plan.b, 0, (None, 1)))
    widths = [
        VECTOR_BYTES // tile.memory.dtype.itemsize if tile.layout.inner == axis else 1 for tile, _, axis, _ in sides
    ]
    terms = min(max(widths), k & -k, 4)

    def step(start: Value) -> None:
        fragments = []
        for name, (tile, layout, axis, _) in zip("ab", sides):
            layout = layout.reordered(digits(axis, terms)) if tile.layout.inner == axis else layout
            count = layout.count // k * terms
            fragments.append(read_fragment(thread, f"{name}_fragment", tile, layout, start // terms * count, count))

        def add(term: Value, e: Value) -> None:
            factors = []
            for fragment, (_, _, axis, kept) in zip(fragments, sides):
                order = fragment.layout.registers
                index = renumbered(e, plan.d.renamed(kept).registers, order) + renumbered(
                    term, digits(axis, terms), order
                )
                factors.append(fragment.read(index).cast(d.dtype))
            if (unfused := operation_key("multiply_add", d.dtype)) in thread.target.native:
                d.write(e, builder.apply(unfused, *factors, d.read(e)))
            elif operation_key("fma", d.dtype) in thread.target.native or dtypes.is_narrow_float(d.dtype):
                d.write(e, builder.apply("fma", *factors, d.read(e)))
            else:
                d.write(e, builder.apply("add", d.read(e), builder.apply("multiply", *factors)))

        thread.each(terms, lambda term: thread.each(plan.d.count, lambda e: add(term, e)), name="term")

    builder.loop(0, k, terms, step, name="k", unroll=k <= LONGEST_UNROLLED)


def _repeats(plan: DotPlan) -> tuple[int, int, int]:
    """How many instructions one unit of threads does along M, N and K."""
    assert plan.instruction is not None
    further = plan.d.registers[len(plan.instruction.layouts[2].registers) :]
    down, across = (extent(digit for digit in further if digit.axis == axis) for axis in (0, 1))
    return down, across, plan.shape[2] // plan.instruction.shape[2] // plan.shares


def _by_warp(thread: Thread, plan: DotPlan, d: Registers, a: Operand, b: SharedTile) -> None:
    instruction, layout_b = plan.instruction, plan.b
    assert instruction is not None and layout_b is not None
    down, across, steps = _repeats(plan)
    size_a, size_b, size_d = (
        plan.a.count // steps // down,
        layout_b.count // steps // across,
        plan.d.count // down // across,
    )

    # With few instructions in a step, each would wait for the one before. Two sums that take turns do not.
    chains = 2 if down * across <= 2 and steps >= 8 and steps % 2 == 0 and isinstance(a, Registers) else 1
    sums = d if chains == 1 else replace(d, memory=thread.builder.declare("sums", d.dtype, 2 * d.layout.count))
    if chains > 1:
        thread.each(2 * plan.d.count, lambda e: sums.write(e, constant(0, d.dtype)))

    def step(k: Value) -> None:
        first = k * (down * size_a)
        left = read_fragment(thread, "a_fragment", a, plan.a, first, down * size_a) if isinstance(a, SharedTile) else a
        right = read_fragment(thread, "b_fragment", b, layout_b, k * (across * size_b), across * size_b)

        def one(m: Value, n: Value) -> None:
            operands = left.pointer(m * size_a + (first if left is a else 0)), right.pointer(n * size_b)
            place = sums.pointer(((k % chains * down + m) * across + n) * size_d)
            thread.builder.effect("matrix", place, *operands, parameters=(instruction,))

        thread.each(down, lambda m: thread.each(across, lambda n: one(m, n), name="n"), name="m")

    thread.builder.loop(0, steps, 1, step, name="k", unroll=steps <= 16 or isinstance(a, Registers))
    if chains > 1:
        thread.each(plan.d.count, lambda e: d.write(e, _sum(d.read(e), sums.read(e), sums.read(e + plan.d.count))))


def _sum(a: Value, b: Value, c: Value) -> Value:
    return active().apply("add", a, active().apply("add", b, c))


def _descriptor(thread: Thread, tile: SharedTile, plan: DotPlan, axis: int, name: str) -> Value:
    """Names this group's first matrix of an operand to the matrix unit. `axis` is the operand's own, M or N."""
    assert plan.instruction is not None
    builder, lanes = thread.builder, plan.instruction.lanes
    units = [digit if digit.axis == axis else Digit(None) for digit in plan.d.threads[lanes.bit_length() - 1 :]]
    start = builder.advance(tile.memory, weighted(thread.group, units, tile.weights(units)))
    layout = tile.layout
    shape = (layout.row_bytes, layout.box_elements * layout.bits // 8 if layout.inner == axis else 16)
    return builder.intrinsic("describe_matrix", Type(dtypes.uint64), start, parameters=shape).named(name)


def _by_group(thread: Thread, plan: DotPlan, d: Registers, a: Operand, b: SharedTile, fresh: bool) -> None:
    builder, instruction = thread.builder, plan.instruction
    assert instruction is not None
    down, across, steps = _repeats(plan)
    size_d, depth = plan.d.count // down // across, instruction.shape[2]
    further = plan.d.registers[len(instruction.layouts[2].registers) :]
    rows, columns = ([digit for digit in further if digit.axis == axis] for axis in (0, 1))
    start_a = _descriptor(thread, a, plan, 0, "a_matrix") if isinstance(a, SharedTile) else None
    start_b = _descriptor(thread, b, plan, 1, "b_matrix")
    transposed = (isinstance(a, SharedTile) and a.layout.inner == 0, b.layout.inner == 1)

    def moved(start: Value, tile: SharedTile, number: Value, row: list[Digit], k: Value, k_axis: int) -> Value:
        along_k = digits(k_axis, steps, depth)
        units = [[each * tile.layout.bits // 128 for each in tile.weights(part)] for part in (row, along_k)]
        return start + (weighted(number, row, units[0]) + weighted(k, along_k, units[1])).cast(dtypes.uint64)

    def one(sums: Value, m: Value, n: Value, k: Value, adds: Value) -> None:
        if isinstance(a, SharedTile) and start_a is not None:
            left = moved(start_a, a, m, rows, k, 1)
        else:
            assert isinstance(a, Registers)
            left = a.pointer((k * down + m) * (plan.a.count // steps // down))
        right = moved(start_b, b, n, columns, k, 0)
        builder.effect(
            "group_matrix", sums, left, right, adds.cast(dtypes.int32), parameters=(instruction, *transposed)
        )

    def blocks(body: Callable[[Value, Value], None]) -> None:
        thread.each(down, lambda m: thread.each(across, lambda n: body(m, n), name="n"), name="m")

    if not plan.promoted:
        if not fresh:
            builder.effect("pin", d.memory, parameters=(plan.d.count,))
        builder.effect("begin_products")

        def step(k: Value) -> None:
            blocks(lambda m, n: one(d.pointer((m * across + n) * size_d), m, n, k, k > 0 if fresh else as_value(1)))

        thread.each(steps, step, name="k")
        builder.effect("commit_products")
        return
    run = min(PROMOTED_TERMS // depth, steps & -steps)

    def promote(m: Value, n: Value, first: Value) -> None:
        partial, start = builder.declare("partial", d.dtype, size_d), (m * across + n) * size_d
        builder.effect("begin_products")
        thread.each(run, lambda k: one(partial, m, n, first + k, k > 0), name="k")
        builder.effect("commit_products")
        builder.effect("await_products", parameters=(0,))
        builder.effect("pin", partial, parameters=(size_d,))
        builder.branch(
            first.equal(0) & constant(fresh, dtypes.bool_),
            lambda: thread.each(size_d, lambda e: d.write(start + e, builder.read(partial, e))),
            lambda: thread.each(size_d, lambda e: d.write(start + e, d.read(start + e) + builder.read(partial, e))),
        )

    thread.each(steps, lambda first: blocks(lambda m, n: promote(m, n, first)), run, name="first")
