"""Evaluates a quantised operand in runs of positions that share their scales."""

from math import gcd

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.analysis import ancestors
from tilecast.ir.ops import Call, Elementwise, operands_of
from tilecast.ir.tile import Arrange, Load
from tilecast.ir.values import Value, active
from tilecast.lowering.cpu.elements import Elements
from tilecast.lowering.cpu.frame import Frame, Position

_LONGEST = 128
_CODES = 16


def run_length(frame: Frame, tile: Value) -> int | None:
    """The positions that may share a scale, to judge by what the tile's indices are divided by."""
    ops = [each.op for each in ancestors([tile]) if each.shape and isinstance(each.op, Elementwise)]
    divisors = [op.operands[1].integer or 1 for op in ops if op.name in ("quotient", "floor_divide")]
    length = gcd(_LONGEST, *divisors)
    return length if divisors and length >= 2 * frame.lanes else None


class Run:
    """`length` positions of a tile from `start` on. What holds for all of them is worked out here, once.

    If only a 4-bit code is left to vary, and a vector has a lane for each code, that is the whole formula.
    """

    def __init__(self, frame: Frame, tile: Value, dtype: DType, start: Position, length: int) -> None:
        assert start.along is not None
        self.frame, self.tile, self.dtype = frame, tile, dtype
        leaves, elements = frame.formulas.leaves(tile), Elements(frame)
        values = [leaf.value for leaf in leaves]
        loads = {
            leaf.value: leaf
            for leaf in leaves
            if isinstance(leaf.value.op, Load) and values.count(leaf.value) == 1 and leaf.value not in frame.buffers
        }
        places = {value: start.within(leaf.axes, len(value.shape), frame.zero) for value, leaf in loads.items()}
        self.steady = {
            value: elements.at(value, place.first)
            for value, place in places.items()
            if elements.is_steady(value, place, length)
        }
        codes = [value for value in loads if value.dtype in dtypes.FOUR_BIT and value not in self.steady]
        self.table: Value | None = None
        if frame.lanes == _CODES and dtype == dtypes.float32 and codes and self.follows_from(tile, codes[0]):
            self.code = loads[codes[0]]
            every = active().iota(_CODES, dtypes.int32).cast(dtypes.uint8).bitcast(codes[0].dtype)
            self.table = self.evaluate(self.steady | {codes[0]: every}, start).named("table")

    def follows_from(self, value: Value, code: Value) -> bool:
        if value is code or value in self.steady or not value.shape:
            return True
        if not isinstance(value.op, Elementwise | Arrange | Call) or self.frame.formulas.is_kept(value):
            return False
        return all(self.follows_from(each, code) for each in set(operands_of(value.op)))

    def evaluate(self, given: dict[Value, Value], position: Position) -> Value:
        return self.frame.vector(Elements(self.frame, given=given).at(self.tile, position).cast(self.dtype))

    def at(self, position: Position) -> Value:
        if self.table is None:
            return self.evaluate(self.steady, position)
        frame, code = self.frame, self.code
        codes = Elements(frame).at(code.value, position.within(code.axes, len(code.value.shape), frame.zero))
        places = frame.vector(codes).bitcast(dtypes.uint8).cast(dtypes.int32)
        return active().intrinsic("look_up", self.table.type, self.table, places)
