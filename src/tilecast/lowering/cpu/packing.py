"""Copies blocks of a dot's operands into scratch. They are evaluated, widened and transposed on the way."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from tilecast import dtypes
from tilecast.ir.values import Value, active, constant
from tilecast.lowering.cpu.blocking import Blocking
from tilecast.lowering.cpu.elements import Elements
from tilecast.lowering.cpu.frame import Frame, Position
from tilecast.lowering.cpu.prefetching import ahead
from tilecast.lowering.cpu.scratch import Buffer
from tilecast.lowering.cpu.transposes import transpose_box


@dataclass(frozen=True)
class Panels:
    """Packed columns of B, `width` to a panel. Each panel starts `size` words after the last."""

    pointer: Value
    size: Value
    width: int

    def offset(self, column: Value, word: Value) -> Value:
        return column // self.width * self.size + word * self.width + column % self.width

    def address(self, column: Value, word: Value) -> Value:
        return active().advance(self.pointer, self.offset(column, word))


class Operand:
    """Part of A or B, seen as `lines` (rows of A, columns of B) of `terms`. `summed` is the tile's axis of terms."""

    def __init__(
        self,
        frame: Frame,
        blocking: Blocking,
        tile: Value,
        summed: int,
        start: tuple[Value, Value],
        size: tuple[Value, Value],
    ) -> None:
        self.frame, self.blocking, self.tile, self.summed = frame, blocking, tile, summed
        self.first_line, self.first_term = start
        self.lines, self.terms = size
        self.words = (self.terms + (blocking.group - 1)) // blocking.group
        self.elements = Elements(frame)

    def read(self, line: Value, term: Value, count: Value | None, *, along_terms: bool, ahead_by: int) -> Value:
        frame, along = self.frame, self.summed if along_terms else 1 - self.summed
        position = Position((line, term) if self.summed else (term, line), along, count)
        for prefetch in ahead(frame, frame.formulas.leaves(self.tile), along, 1 - along, ahead_by):
            prefetch.emit(frame, position)
        return frame.vector(self.elements.at(self.tile, position).cast(self.blocking.element))

    def pack_panels(self, panels: Panels, depth: int, *, lies_along_terms: bool) -> None:
        """Writes part of B, which has at most `depth` words."""
        if lies_along_terms:
            self.pack_transposed(panels.address, depth)
        else:
            self.pack_across_lines(panels.pointer, panels.offset)

    def pack_across_lines(self, memory: Value, offset: Callable[[Value, Value], Value]) -> None:
        """Writes vectors that hold one word of neighbouring lines, at `offset(line, word)`."""
        frame, builder, group = self.frame, active(), self.blocking.group
        bits = 32 // group

        def words(word: Value) -> None:
            later = [builder.minimum(word * group + k, self.terms - 1) for k in range(1, group)]
            terms = [self.first_term + term for term in (word * group, *later)]

            def field(line: Value, count: Value | None, k: int) -> Value:
                value = self.read(self.first_line + line, terms[k], count, along_terms=False, ahead_by=2 * group)
                if group == 1:
                    return value
                value = value.bitcast(dtypes.integer(bits, signed=False)).cast(dtypes.uint32) << k * bits
                return builder.where(word * group + k < self.terms, value, 0) if k else value

            def copy(line: Value, count: Value | None) -> None:
                fields = [field(line, count, k) for k in range(group)]
                builder.write(memory, offset(line, word), reduce(Value.__or__, fields))

            with self.elements.row():
                frame.for_vectors(frame.zero, self.lines, copy, name="line")

        builder.loop(0, self.words, 1, words, name="k")

    def pack_along_terms(self, buffer: Buffer, first: Value, lines: Value) -> None:
        """Writes `lines` lines from `first` on as the rows of `buffer`, with zeros to fill the last word."""
        frame, builder, blocking = self.frame, active(), self.blocking
        memory = builder.advance(buffer.pointer, 0, blocking.element)

        def row(line: Value) -> None:
            source = self.first_line + first + line

            def copy(term: Value, count: Value | None) -> None:
                value = self.read(source, self.first_term + term, count, along_terms=True, ahead_by=4)
                if blocking.group > 1:
                    value = builder.where(frame.valid_lanes(Position((), 0, count)), value, constant(0, value.dtype))
                builder.write(memory, line * (buffer.strides[0] * blocking.group) + term, value)

            with self.elements.row():
                frame.for_vectors(frame.zero, self.terms, copy, name="k")

        builder.loop(0, lines, 1, row, name="line")

    def pack_transposed(self, address: Callable[[Value, Value], Value], depth: int) -> None:
        """What `pack_across_lines` writes, for an operand that lies along its terms."""
        frame, builder, blocking = self.frame, active(), self.blocking
        if blocking.group == 1:

            def read(line: Value, term: Value, count: Value | None) -> Value:
                line, term = self.first_line + line, self.first_term + term
                return self.read(line, term, count, along_terms=True, ahead_by=frame.lanes)

            transpose_box(frame, blocking.word, self.lines, self.terms, read, address, blocking.width)
            return
        band = frame.scratch.allocate("band", blocking.word, [frame.lanes, depth], 1)

        def lines(first: Value) -> None:
            count = builder.minimum(self.lines - first, frame.lanes).named("lines")
            self.pack_along_terms(band, first, count)
            transpose_box(
                frame,
                blocking.word,
                count,
                self.words,
                lambda line, word, _: frame.read(band, blocking.word, Position((line, word), 1)),
                lambda line, word: address(first + line, word),
                blocking.width,
            )

        builder.loop(0, self.lines, frame.lanes, lines, name="first")
        frame.scratch.release(band)
