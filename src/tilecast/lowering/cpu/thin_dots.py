"""Dots with few rows or few columns. The large operand is read once, where it lies, and widened in registers."""

from collections.abc import Callable

from tilecast.ir.tile import Dot
from tilecast.ir.values import Value, active
from tilecast.lowering.cpu.elements import Elements
from tilecast.lowering.cpu.folds import across_lanes
from tilecast.lowering.cpu.frame import Frame, Position
from tilecast.lowering.cpu.microkernel import declare_sums, multiply_add
from tilecast.lowering.cpu.runs import Run, run_length
from tilecast.lowering.cpu.scratch import Buffer
from tilecast.lowering.cpu.sizes import streamed_axis

_TERMS_AT_ONCE = 8


def multiply_thin(frame: Frame, op: Dot, out: Buffer, thin: int) -> None:
    """`out += a @ b`, where axis `thin` of `out` is short."""
    dot = _ThinDot(frame, op, out, thin)
    dot.pack_small()
    if streamed_axis(op, thin, frame.orientation) == thin:
        dot.sum_along_lanes()
    else:
        dot.add_scaled_lines()
    frame.scratch.release(dot.small)


class _ThinDot:
    """The product is seen as `small @ large`, transposed if need be: `rows` of the one, and `columns` of the other."""

    def __init__(self, frame: Frame, op: Dot, out: Buffer, thin: int) -> None:
        self.frame, self.op, self.out, self.thin, self.dtype = frame, op, out, thin, op.result.dtype
        rows, columns = op.result.shape[thin], op.result.shape[1 - thin]
        self.rows, self.columns, self.terms = map(frame.extent, (rows, columns, op.a.shape[1]))
        self.most_rows = frame.sizes.capacity(rows)
        lengths = [self.most_rows, frame.sizes.capacity(op.a.shape[1])]
        self.small = frame.scratch.allocate("few", self.dtype, lengths, 1)
        self.elements, self.tile = Elements(frame), op.a if thin else op.b

    def position(self, first: Value, second: Value, along: int | None = None, count: Value | None = None) -> Position:
        if self.thin:
            return Position((second, first), None if along is None else 1 - along, count)
        return Position((first, second), along, count)

    def large(self, position: Position) -> Value:
        return self.frame.vector(self.elements.at(self.tile, position).cast(self.dtype))

    def for_each_row(self, body: Callable[[Value], None]) -> None:
        active().loop(0, self.most_rows, 1, body, name="row", unroll=True)

    def pack_small(self) -> None:
        """Rows past the last repeat it, so that the loops over rows have a fixed length."""
        frame, builder = self.frame, active()
        operand = self.op.b if self.thin else self.op.a

        def line(row: Value) -> None:
            valid = builder.minimum(row.cast(frame.index), self.rows - 1)

            def copy(term: Value, count: Value | None) -> None:
                value = self.elements.at(operand, self.position(valid, term, 1, count))
                frame.write(self.small, Position((row, term), 1), value.cast(self.dtype))

            frame.for_vectors(frame.zero, self.terms, copy, name="k")

        builder.loop(0, frame.number(self.most_rows), 1, line, name="row")

    def sum_along_lanes(self) -> None:
        """Several lines of the large operand go at once, which keeps the multipliers and the memory system busy."""
        frame, builder, lanes = self.frame, active(), self.frame.lanes
        group = 4 if self.most_rows * 4 * max(self.dtype.itemsize // 4, 1) <= frame.target.registers // 2 else 2
        # Lines from far apart make long runs of memory, which the hardware prefetches even if each line is short.
        apart = ((self.columns + (group - 1)) // group).named("apart")
        length = run_length(frame, self.tile) or 0

        def lines(first: Value) -> None:
            sums = declare_sums(self.dtype, group * self.most_rows, lanes)

            def place(step: Value, term: Value, count: Value | None = None) -> Position:
                return self.position(term, builder.minimum(first + step * apart, self.columns - 1), 0, count)

            def accumulate(step: Value, term: Value, large: Value, is_valid: Value) -> None:
                def add(row: Value) -> None:
                    small = frame.read(self.small, self.dtype, Position((row.cast(frame.index), term), 1))
                    slot = (step * self.most_rows + row.cast(frame.index)) * lanes
                    total = builder.read(sums, slot, lanes)
                    added = multiply_add(frame.target, small, large, total)
                    builder.write(sums, slot, builder.where(is_valid, added, total))

                self.for_each_row(add)

            def terms(term: Value, count: Value | None) -> None:
                def line(step: Value) -> None:
                    position = place(step, term, count)
                    accumulate(step, term, self.large(position), frame.valid_lanes(position))

                builder.loop(0, frame.number(group), 1, line, name="line", unroll=True)

            def whole_run(start: Value) -> None:
                steps = map(frame.number, range(group))
                runs = {step: Run(frame, self.tile, self.dtype, place(step, start), length) for step in steps}

                def vector(offset: Value) -> None:
                    for step, run in runs.items():
                        position = place(step, start + offset)
                        accumulate(step, start + offset, run.at(position), frame.valid_lanes(position))

                builder.loop(0, frame.number(length), lanes, vector, name="k")

            def finish(step: Value) -> None:
                def add(row: Value) -> None:
                    row = row.cast(frame.index)
                    vector = builder.read(sums, (step * self.most_rows + row) * lanes, lanes)
                    (total,) = across_lanes(lanes, [vector], lambda a, b: [builder.apply("add", a[0], b[0])])
                    place = self.position(row, first + step * apart)
                    frame.write(self.out, place, builder.apply("add", frame.read(self.out, self.dtype, place), total))

                builder.branch(first + step * apart < self.columns, lambda: self.for_each_row(add))

            whole = (self.terms & -length).named("whole") if length else frame.zero
            builder.loop(0, whole, length, whole_run, name="run")
            frame.for_vectors(whole, self.terms, terms, name="k")
            builder.loop(0, frame.number(group), 1, finish, name="line", unroll=True)

        builder.loop(0, apart, 1, lines, name="first")

    def add_scaled_lines(self) -> None:
        frame, builder, lanes = self.frame, active(), self.frame.lanes

        def lines(first: Value) -> None:
            last = builder.minimum(first + _TERMS_AT_ONCE, self.terms).named("last")

            def columns(column: Value, count: Value | None) -> None:
                sums = declare_sums(self.dtype, self.most_rows, lanes)

                def line(term: Value) -> None:
                    large = self.large(self.position(term, column, 1, count))

                    def add(row: Value) -> None:
                        small = frame.read(self.small, self.dtype, Position((row.cast(frame.index), term)))
                        total = builder.read(sums, row * lanes, lanes)
                        builder.write(sums, row * lanes, multiply_add(frame.target, small, large, total))

                    self.for_each_row(add)

                def finish(row: Value) -> None:
                    place = self.position(row.cast(frame.index), column, 1)
                    before = frame.read(self.out, self.dtype, place)
                    frame.write(self.out, place, builder.apply("add", before, builder.read(sums, row * lanes, lanes)))

                builder.loop(first, last, 1, line, name="k")
                self.for_each_row(finish)

            frame.for_vectors(frame.zero, self.columns, columns, name="column")

        builder.loop(0, self.terms, _TERMS_AT_ONCE, lines, name="first")
