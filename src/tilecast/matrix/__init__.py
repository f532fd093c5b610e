"""The catalog of matrix instructions: NVIDIA's, AMD's and Apple's."""

from tilecast.matrix.catalog import family, instructions
from tilecast.matrix.instruction import Instruction
from tilecast.matrix.selection import Selection, plan, select

__all__ = ["Instruction", "Selection", "family", "instructions", "plan", "select"]


def __dir__() -> list[str]:
    return __all__
