"""Layouts of tiles that are spread over threads and their registers.

A thread's number and a register's number are each read as a row of digits, lowest first. Each digit moves along one
axis by a stride, or along none, which replicates. The accumulator of a 16x8 `mma.sync` is

    registers (1:1, 0:8)                    register 1 is the next column, register 2 is eight rows down
    threads   (1:2, 1:4, 0:1, 0:2, 0:4)     four lanes across, then eight down

where `axis:stride` is a binary digit. An axis may also have one odd digit, its outermost.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod


@dataclass(frozen=True)
class Digit:
    axis: int | None
    stride: int = 0
    size: int = 2

    def __str__(self) -> str:
        place = "*" if self.axis is None else f"{self.axis}:{self.stride}"
        return place if self.size == 2 else f"{place}x{self.size}"


@lru_cache(maxsize=4096)
def digits(axis: int | None, count: int, stride: int = 1) -> tuple[Digit, ...]:
    """The digits that take `count` steps of `stride` along an axis: bits, then what is left if that is odd."""
    result = []
    while count > 1:
        size = 2 if count % 2 == 0 else count
        result.append(Digit(axis, 0 if axis is None else stride, size))
        count, stride = count // size, stride * size
    return tuple(result)


def extent(row: Iterable[Digit]) -> int:
    return prod(digit.size for digit in row)


def position(row: Sequence[Digit], number: int, rank: int) -> tuple[int, ...]:
    """How far a thread's or a register's number moves along each axis."""
    result = [0] * rank
    for digit in row:
        number, value = divmod(number, digit.size)
        if digit.axis is not None:
            result[digit.axis] += value * digit.stride
    return tuple(result)


@dataclass(frozen=True)
class Layout:
    registers: tuple[Digit, ...]
    threads: tuple[Digit, ...]

    @staticmethod
    def completed(shape: Sequence[int], registers: Sequence[Digit], threads: Sequence[Digit]) -> "Layout":
        """Gives every digit of `shape` that is not yet placed to further registers, the last axis first."""
        placed = {*registers, *threads}
        rest = [digit for axis in reversed(range(len(shape))) for digit in digits(axis, shape[axis])]
        return Layout((*registers, *(digit for digit in rest if digit not in placed)), tuple(threads))

    @property
    def count(self) -> int:
        """Elements a thread holds."""
        return extent(self.registers)

    @property
    def replicated(self) -> bool:
        return any(digit.axis is None for digit in self.threads)

    def coordinates(self, thread: int, register: int, rank: int) -> tuple[int, ...]:
        parts = position(self.threads, thread, rank), position(self.registers, register, rank)
        return tuple(a + b for a, b in zip(*parts))

    def covers(self, shape: Sequence[int]) -> bool:
        """Whether each digit of `shape` is placed exactly once."""
        placed = [digit for digit in (*self.registers, *self.threads) if digit.axis is not None]
        wanted = [digit for axis, size in enumerate(shape) for digit in digits(axis, size)]
        return len(placed) == len(wanted) and set(placed) == set(wanted)

    def renamed(self, axes: Sequence[int | None]) -> "Layout":
        """Axis k becomes `axes[k]`. The digits of an axis that becomes None stay, and replicate."""

        def rename(digit: Digit) -> Digit:
            axis = None if digit.axis is None else axes[digit.axis]
            return Digit(axis, 0 if axis is None else digit.stride, digit.size)

        return Layout(tuple(map(rename, self.registers)), tuple(map(rename, self.threads)))

    def compacted(self) -> "Layout":
        """Without the registers that repeat another register."""
        return Layout(tuple(digit for digit in self.registers if digit.axis is not None), self.threads)

    def reduced(self, axis: int, rank: int) -> "Layout":
        """The layout of a reduction along `axis`: every thread that took part holds the result."""
        return self.renamed([None if k == axis else k - (k > axis) for k in range(rank)]).compacted()

    def reordered(self, first: Sequence[Digit]) -> "Layout":
        """The same placement, with the registers numbered so that these digits come first."""
        return Layout((*first, *(digit for digit in self.registers if digit not in first)), self.threads)

    def serves(self, other: "Layout") -> bool:
        """Whether every thread here already holds what it holds in `other`, so that renaming registers converts."""
        return self.threads == other.threads

    def run(self, axis: int, *, threads: int = 0) -> int:
        """How many neighbours along `axis` one thread holds, or the first `threads` thread digits between them."""
        held = {*self.registers, *self.threads[:threads]}
        length = 1
        while Digit(axis, length) in held:
            length *= 2
        return length

    def __str__(self) -> str:
        return f"registers({' '.join(map(str, self.registers))}) threads({' '.join(map(str, self.threads))})"
