"""One matrix instruction, as data."""

from dataclasses import dataclass
from math import prod
from typing import Literal, Self, get_args

from tilecast.dtypes import DType
from tilecast.errors import ArgumentError, UnsupportedError
from tilecast.layout import Layout
from tilecast.matrix.elements import as_element, element_bits

Hazard = Literal[
    "valu_read", "valu_write", "store", "same_accumulator", "overlapping_c", "a_operand", "overwrite_a", "overwrite_c"
]
"""What a later instruction does: to the result (a vector ALU reads or writes it, it is stored, a matrix instruction
takes it as all of C, as part of C, or as A or B), or to a source (a vector ALU overwrites A or B, or C)."""

OPERANDS = ("a", "b", "c", "d")
SCALES = ("a_scale", "b_scale")


@dataclass(frozen=True)
class Instruction:
    """`d = a @ b + c` with `shape` (M, N, K), done by `lanes` threads together, for each of `blocks` products.

    `layouts` are those of A (M x K), B (K x N) and D (M x N), with None for an operand that the instruction reads from
    shared memory. Blocks are a third axis. Registers count elements, which are packed into 32-bit words from the low
    end. `precision` is "tf32" where float32 inputs are rounded. An `asynchronous` instruction runs on while its
    threads do. `cycles` is how long it occupies the matrix unit, where that is published.

    Some instructions take any pair from `formats` as inputs, and some scale each `scale_block` terms along K.
    """

    mnemonic: str
    shape: tuple[int, int, int]
    a: DType
    b: DType
    acc: DType
    lanes: int
    layouts: tuple[Layout, Layout | None, Layout]
    precision: Literal["tf32"] | None = None
    asynchronous: bool = False
    builtin: str | None = None
    blocks: int = 1
    cycles: int | None = None
    formats: tuple[DType, ...] = ()
    scale_block: int | None = None

    def __repr__(self) -> str:
        return f"<{self.mnemonic}: {self.a} x {self.b} -> {self.acc}>"

    @property
    def operands(self) -> tuple[str, ...]:
        return OPERANDS + (SCALES if self.scale_block else ())

    @property
    def throughput(self) -> float | None:
        """Multiply-adds a cycle."""
        return self.cycles and prod(self.shape) * self.blocks / self.cycles

    def operand(self, name: str) -> str:
        if str(name).lower() not in self.operands:
            raise ArgumentError(f"{self.mnemonic} has no operand {name!r}", f"Use one of: {', '.join(self.operands)}.")
        return name.lower()

    def dtype(self, operand: str) -> DType:
        return {"a": self.a, "b": self.b}.get(self.operand(operand), self.acc)

    def operand_shape(self, operand: str) -> tuple[int, int]:
        m, n, k = self.shape
        scales = k // (self.scale_block or k)
        return {"a": (m, k), "b": (k, n), "a_scale": (m, scales), "b_scale": (scales, n)}.get(
            self.operand(operand), (m, n)
        )

    def layout(self, operand: str) -> Layout | None:
        """Lanes beyond those that the layout's thread digits reach hold nothing of the operand."""
        return self.layouts[{"a": 0, "b": 1}.get(self.operand(operand), 2)]

    def slot_bits(self, operand: str) -> int:
        """The distance between the elements in a lane's registers."""
        return element_bits(self.dtype(operand))

    def registers(self, operand: str) -> int:
        """How many 32-bit registers of each lane the operand takes."""
        layout = self.layout(operand)
        return 0 if layout is None else -(-layout.count * self.slot_bits(operand) // 32)

    def with_inputs(self, a: object, b: object) -> Self:
        """The same instruction on another pair of its `formats`."""
        return self._with_inputs(as_element(a), as_element(b))

    def _with_inputs(self, a: DType, b: DType) -> Self:
        if (a, b) != (self.a, self.b):
            taken = f"any two of {', '.join(map(str, self.formats))}" if self.formats else f"{self.a} and {self.b}"
            raise ArgumentError(f"{self.mnemonic} does not multiply {a} by {b}", f"It takes {taken}.")
        return self

    def wait_states(self, next: "Hazard | Instruction") -> int:
        """How many unrelated instructions assembly must put between this one and the next that touches its registers.

        `next` is a `Hazard`, or a matrix instruction on the same accumulator.
        """
        if isinstance(next, Instruction):
            if (next.mnemonic, next.cycles) == (self.mnemonic, self.cycles):
                return self.wait_states("same_accumulator")
            # Only a repeat of one instruction is forwarded its accumulator. Any other waits for the whole result.
            return max(self.wait_states("overlapping_c"), self.wait_states("a_operand"), self.wait_states("valu_read"))
        if next not in get_args(Hazard):
            raise ArgumentError(f"{next!r} is not a hazard", f"Use one of: {', '.join(get_args(Hazard))}.")
        return self._hazards().get(next, 0)

    def wait_states_before(self, operand: str) -> int:
        """How many instructions must pass between a vector ALU's write of a source operand and this instruction."""
        self.operand(operand)
        return 0

    def _hazards(self) -> dict[Hazard, int]:
        return {}

    def assembly(self, d: str, a: str, b: str, c: str | int = 0, swap: bool = False, **modifiers: object) -> str:
        """The line of assembly, on operands that name registers. `swap` computes the transposed product."""
        raise UnsupportedError(f"{self.mnemonic} has no public assembly language", f"Call {self.builtin}.")
