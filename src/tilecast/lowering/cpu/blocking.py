"""How a dot is cut up to fit the registers and the caches."""

from dataclasses import dataclass
from typing import TypeVar

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.tile import Dot
from tilecast.ir.values import Value
from tilecast.lowering.cpu.scratch import LINE
from tilecast.targets.c import CpuTarget, DotInstruction

Count = TypeVar("Count", int, Value)

THIN = 4
"""With at most this many rows or columns, packing the other operand would take longer than the products."""

ROW_MULTIPLE = 12
"""A multiple of the rows of every microkernel on vectors."""


@dataclass(frozen=True)
class Blocking:
    """The microkernel holds `rows` by `vectors` sums in registers, over a panel of B that is `width` columns wide.

    Operands are packed as `element`s, `group` consecutive terms to a `word`. `depth` words of `block_columns` columns
    of B are packed at once, and meet `block_rows` rows of A at a time.
    """

    instruction: DotInstruction | None
    element: DType
    rows: int
    vectors: int
    width: int
    depth: int
    block_rows: int
    block_columns: int

    @property
    def word(self) -> DType:
        return dtypes.uint32 if self.instruction else self.element

    @property
    def group(self) -> int:
        return self.word.itemsize // self.element.itemsize

    @property
    def on_tiles(self) -> bool:
        return self.instruction is not None and self.instruction.on_tiles

    def panel_size(self, depth: Count) -> Count:
        """In words. The odd line keeps the same row of every panel from falling in one set of the cache."""
        return depth * self.width + LINE // self.word.itemsize


def choose_instruction(op: Dot, target: CpuTarget) -> DotInstruction | None:
    """The first instruction whose operands hold every value of the dot's, or that its precision allows."""

    def holds(element: DType, operand: DType) -> bool:
        if dtypes.is_float(element) or not dtypes.is_integer(operand):
            return operand == element or (op.precision == "bf16" and operand == dtypes.float32)
        (low, high), (least, most) = dtypes.integer_range(element), dtypes.integer_range(operand)
        return low <= least and most <= high

    usable = (each for each in target.dots if each.result == op.result.dtype)
    return next((each for each in usable if holds(each.element, op.a.dtype) and holds(each.element, op.b.dtype)), None)


def choose_blocking(op: Dot, target: CpuTarget, columns: int) -> Blocking:
    """24 sums of 32 registers, or 12 of 16, leave room for a row of B and an element of A.

    So do 2 by 2 of the 8 tiles, which go through memory so fast that a panel must fit the nearest cache.
    """
    instruction, size = choose_instruction(op, target), max(dtypes.real_part(op.result.dtype).itemsize, 4)
    sums, needed = target.registers * 3 // size, max(-(-columns // target.lanes), 1)
    if instruction and instruction.on_tiles:
        rows, vectors, row_bytes = 2 * target.lanes, min(needed, 2), 1024
    else:
        panels = -(-needed // (sums // 6))
        vectors = -(-needed // panels)
        rows, row_bytes = 12 if sums // vectors >= 12 else 6, 2048 if target.l2_bytes >= 1 << 20 else 1024
    width = vectors * target.lanes
    return Blocking(
        instruction=instruction,
        element=instruction.element if instruction else op.result.dtype,
        rows=rows,
        vectors=vectors,
        width=width,
        depth=row_bytes // size,
        block_rows=(192 << 10) // row_bytes,
        block_columns=-(-1024 // width) * width,
    )
