"""The wait states that matrix assembly needs.

A compiler finds no hazard within an `asm` statement, and may put any instruction just before or after it. So a
statement must wait for the vector ALU before its first matrix instruction, and for all of its own before it ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tilecast.simulator.hip.products import Product
from tilecast.simulator.syntax import CannotRun


class MissingWait(CannotRun):
    """Its message says between what."""

    HEADING = "missing wait state:"


@dataclass(frozen=True)
class Waits:
    """States before the instruction, and after it until its result may be C again, A or B, or used in any way."""

    before: int
    repeat: int
    source: int
    anything: int


@dataclass(frozen=True)
class Issue:
    """An instruction on numbered operands, after `start` wait states of its statement. C is None for the literal."""

    line: str
    product: Product
    start: int
    d: int
    c: int | None
    sources: tuple[int, ...]


def waits_of(product: Product, family: str) -> Waits:
    if product.unit != "mfma":
        slow = product.d == "i32" or (product.block_format and product.has_byte_input)
        busy = 0 if product.unit != "gfx125" or product.a == "f32" else 8 if slow else 4
        return Waits(0, 0, busy + 1, busy + 1)
    if product.d == "f64":
        result = 6 if product.m == 4 else 19 if family == "gfx950" else 11
        return Waits(2, 4 * (product.m == 4), result, 9 if product.m == 4 else max(result, 18))
    early = family in ("gfx908", "gfx90a")
    slow = early or product.blocks > 1 or product.a == "f32" or (product.block_format and product.has_byte_input)
    passes = product.m // (2 if slow else 4)
    if family == "gfx908":
        return Waits(2, 0, 4, passes + 2)
    result = passes + (2 if product.a == "f32" and not early else 4 if family == "gfx950" and passes > 2 else 3)
    return Waits(2, 2 * (passes == 2 and not early), result, result)


def check_waits(issues: Sequence[Issue], length: int, family: str) -> None:
    """`length` is the count of wait states in the whole statement."""

    def require(needed: int, found: int, between: str) -> None:
        if found < needed:
            raise MissingWait(f"{between} need {needed} wait state{'s' * (needed > 1)} between them, and have {found}")

    for number, issue in enumerate(issues):
        waits = waits_of(issue.product, family)
        require(waits.before, issue.start, f"the code before the asm statement and `{issue.line}`")
        require(waits.anything, length - issue.start - 1, f"`{issue.line}` and the code after the asm statement")
        for later in issues[number + 1 :]:
            needed = waits.source if issue.d in later.sources else 0
            if issue.d in (later.c, later.d):
                repeats = later.product == issue.product and later.c == later.d
                needed = max(needed, waits.repeat if repeats else waits.anything)
            require(needed, later.start - issue.start - 1, f"`{issue.line}` and `{later.line}`")
