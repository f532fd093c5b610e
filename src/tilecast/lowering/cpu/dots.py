"""Dots over packed panels: loops over blocks that fit the caches, around a microkernel."""

from collections.abc import Callable
from dataclasses import dataclass

from tilecast import dtypes
from tilecast.ir.tile import Dot
from tilecast.ir.values import Value, active, constant
from tilecast.lowering.cpu.blocking import Blocking, choose_blocking
from tilecast.lowering.cpu.frame import Frame, Position
from tilecast.lowering.cpu.microkernel import microkernel
from tilecast.lowering.cpu.packing import Operand, Panels
from tilecast.lowering.cpu.procedures import perform
from tilecast.lowering.cpu.scratch import Buffer, round_up
from tilecast.lowering.cpu.sharing import PackedCopy
from tilecast.lowering.cpu.transposes import transpose_box
from tilecast.lowering.record import note

_FEW_ROWS = 96


@dataclass(frozen=True)
class BlockedDot:
    """A note of how a dot was lowered."""

    op: Dot
    blocking: Blocking


def multiply_packed(frame: Frame, op: Dot, out: Buffer, adds: Value, copy: PackedCopy | None) -> None:
    """`out = a @ b`, or if `adds` holds `out += a @ b`. A `copy` may have the panels of `b` ready."""
    _PackedDot(frame, op, out).run(adds, copy)


class _PackedDot:
    """B goes into panels that are one microkernel wide. A keeps its order, and is not copied if it is in scratch."""

    def __init__(self, frame: Frame, op: Dot, out: Buffer) -> None:
        self.frame, self.op, self.out = frame, op, out
        shape = (*op.a.shape, op.b.shape[1])
        self.extents = tuple(map(frame.extent, shape))
        self.capacities = rows, terms, columns = tuple(map(frame.sizes.capacity, shape))
        blocking = self.blocking = choose_blocking(op, frame.target, columns)
        note(BlockedDot(op, blocking))
        self.depth = min(-(-terms // blocking.group), blocking.depth)
        self.panel_size = blocking.panel_size(round_up(self.depth, frame.lanes))
        panels = -(-min(columns, blocking.block_columns) // blocking.width)
        self.panels = frame.scratch.allocate("panels", blocking.word, [panels * self.panel_size], 0)
        self.packs_a = not (frame.formulas.is_kept(op.a) and op.a.dtype == blocking.word)
        if self.packs_a:
            lengths = [round_up(min(rows, blocking.block_rows), blocking.rows), self.depth]
            minor = 1 if blocking.on_tiles else self.lies_along(op.a)
            self.a = frame.scratch.allocate("rows", blocking.word, lengths, minor)
        else:
            self.a = frame.buffers[op.a]

    def lies_along(self, operand: Value) -> int | None:
        return self.frame.orientation.favourite(operand.shape, self.frame.formulas.leaves(operand))

    def for_blocks(self, axis: int, size: Value, body: Callable[[Value, Value], None]) -> None:
        builder, extent = active(), self.extents[axis]
        name, length = (("row", "height"), ("term", "depth"), ("column", "width"))[axis]
        if self.capacities[axis] <= size.facts.low:
            body(self.frame.zero, extent)
        else:
            builder.loop(0, extent, size, lambda k: body(k, builder.minimum(extent - k, size).named(length)), name=name)

    def block_of_b(self, has_few_rows: Value) -> tuple[Value, Value]:
        """Its terms and columns. One that meets few rows should still be in the cache by then.

        It is cut across the axis that it lies along, which keeps the runs of memory long.
        """
        frame, blocking = self.frame, self.blocking
        depth, columns = self.depth, min(round_up(self.capacities[2], blocking.width), blocking.block_columns)
        words = frame.target.l2_bytes // 4 // blocking.word.itemsize
        if self.lies_along(self.op.b) == 1:
            small = min(round_up(words // columns, frame.lanes), depth), columns
        else:
            small = depth, min(round_up(words // depth, blocking.width), columns)
        depth_now, columns_now = (
            active().where(has_few_rows, few, many, frame.index) for few, many in zip(small, (depth, columns))
        )
        return depth_now * blocking.group, columns_now

    def run(self, adds: Value, copy: PackedCopy | None) -> None:
        frame, builder, blocking = self.frame, active(), self.blocking
        own = Panels(self.panels.pointer, frame.number(self.panel_size), blocking.width)
        is_shared = copy.serves(frame, *self.extents[1:]) if copy else constant(False, dtypes.bool_)
        is_one_block = self.extents[0] <= blocking.block_rows
        # The whole axis decides and not the tile, since the order of the sums must not follow the count of workers.
        terms, columns = self.block_of_b(frame.stops.get(self.op.a.shape[0], self.extents[0]) <= _FEW_ROWS)

        def slab(term: Value, depth: Value) -> None:
            def block_of_b(column: Value, width: Value) -> None:
                def block_of_a(row: Value, height: Value) -> None:
                    if self.packs_a:
                        rows = Operand(frame, blocking, self.op.a, 1, (row, term), (height, depth))
                        builder.branch(column.equal(0) | ~is_one_block, lambda: self.pack_a(rows))
                    a = self.a.pointer if self.packs_a else self.address(self.a, row, term)
                    c = self.address(self.out, row, column)
                    self.multiply(a, panels, c, (height, b.words, width), adds | (term > 0))

                b = Operand(frame, blocking, self.op.b, 0, (column, term), (width, depth))
                is_turned = self.lies_along(self.op.b) != 1
                builder.branch(~is_shared, lambda: b.pack_panels(own, self.depth, lies_along_terms=is_turned))
                panels = copy.panels_or(own, is_shared, frame, term, column) if copy else own
                self.for_blocks(0, frame.number(blocking.block_rows), block_of_a)

            self.for_blocks(2, columns, block_of_b)

        if blocking.on_tiles:
            builder.effect("start_tiles")
        self.for_blocks(1, terms, slab)
        if blocking.on_tiles:
            builder.effect("finish_tiles")
        frame.scratch.release(self.panels)
        if self.packs_a:
            frame.scratch.release(self.a)

    def address(self, buffer: Buffer, row: Value, column: Value) -> Value:
        return active().advance(buffer.pointer, buffer.offset((row, column), self.frame.index))

    def pack_a(self, a: Operand) -> None:
        frame, word = self.frame, self.blocking.word
        if self.lies_along(self.op.a) == 1:
            a.pack_along_terms(self.a, frame.zero, a.lines)
            return
        lengths = [round_up(min(self.capacities[0], self.blocking.block_rows), frame.lanes), self.depth]
        across = self.a if self.a.minor == 0 else frame.scratch.allocate("columns", word, lengths, 0)
        a.pack_across_lines(across.pointer, lambda *at: across.offset(at, frame.index))
        if across is not self.a:

            def read(term: Value, row: Value, _: Value | None) -> Value:
                return frame.read(across, word, Position((row, term), 0))

            def address(term: Value, row: Value) -> Value:
                return self.address(self.a, row, term)

            transpose_box(frame, word, a.words, a.lines, read, address, self.a.strides[0])
            frame.scratch.release(across)

    def multiply(self, a: Value, panels: Panels, c: Value, size: tuple[Value, Value, Value], adds: Value) -> None:
        """Each panel stays in the nearest cache while the rows of A pass it. A narrower kernel finishes the edge."""
        frame, builder, blocking = self.frame, active(), self.blocking
        height, depth, width = size

        def strip(column: Value, vectors: int) -> None:
            kernel = microkernel(frame.target, blocking, c.dtype, vectors, self.a.strides, self.out.strides[0])
            b = panels.address(column, frame.zero).named("panel")

            def block(row: Value) -> None:
                rows = builder.advance(a, row * self.a.strides[0])
                sums = builder.advance(c, row * self.out.strides[0] + column)
                perform(kernel, rows, b, sums, depth.cast(dtypes.int32), adds)

            builder.loop(0, height, blocking.rows, block, name="i")

        whole = ((width + (frame.lanes - 1)) // blocking.width * blocking.width).named("whole")
        builder.loop(0, whole, blocking.width, lambda column: strip(column, blocking.vectors), name="j")
        if blocking.vectors > 1 and width.facts.multiple % blocking.width:
            builder.loop(whole, width, frame.lanes, lambda column: strip(column, 1), name="j")
