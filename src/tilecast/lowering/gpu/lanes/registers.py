"""A thread's part of a tile, and the arithmetic that finds its elements."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.values import Value, active, as_value, constant
from tilecast.layout import Digit, Layout
from tilecast.lowering.gpu.vectors import WORD_BITS


def weighted(number: Value, row: Sequence[Digit], weights: Sequence[int]) -> Value:
    """The sum of each digit of `number` times its weight. Neighbours whose weights agree are taken together."""
    runs: list[tuple[int, int, int]] = []
    place = 1
    for digit, weight in zip(row, weights):
        if runs and runs[-1][0] * runs[-1][1] == place and runs[-1][2] * runs[-1][1] == weight:
            runs[-1] = (runs[-1][0], runs[-1][1] * digit.size, runs[-1][2])
        elif weight:
            runs.append((place, digit.size, weight))
        place *= digit.size
    total = as_value(0)
    for start, size, weight in reversed(runs):
        total += (number // start if start * size == place else number // start % size) * weight
    return total


def along(number: Value, row: Sequence[Digit], axis: int) -> Value:
    return weighted(number, row, [digit.stride if digit.axis == axis else 0 for digit in row])


def renumbered(number: Value, row: Sequence[Digit], other: Sequence[Digit]) -> Value:
    """The number in `other` of what has this number in `row`. Digits that `other` lacks are dropped."""
    places, place = {}, 1
    for digit in other:
        places[digit] = place
        place *= digit.size
    return weighted(number, row, [0 if digit.axis is None else places.get(digit, 0) for digit in row])


def per_word(dtype: DType) -> int:
    return 1 if dtype == dtypes.bool_ else max(WORD_BITS // dtypes.bits(dtype), 1)


def to_bits(value: Value) -> Value:
    """A narrow value in the low bits of a word."""
    return value.bitcast(dtypes.raw(value.dtype)).cast(dtypes.uint32)


def from_bits(word: Value, dtype: DType) -> Value:
    return word.cast(dtypes.raw(dtype)).bitcast(dtype)


def nibble(byte: Value, offset: Value, dtype: DType) -> Value:
    """The packed element at `offset`, from the byte that holds it."""
    return from_bits(byte.cast(dtypes.uint32) >> ((offset & 1) * 4).cast(dtypes.uint32), dtype)


@dataclass(frozen=True)
class Registers:
    """An array in the order of `layout`. Where `packing` is above 1, it is of words that hold that many elements."""

    memory: Value
    dtype: DType
    layout: Layout
    packing: int = 1

    def read(self, index: Value) -> Value:
        stored = active().read(self.memory, index // self.packing)
        return stored if self.packing == 1 else from_bits(stored >> self._shift(index), self.dtype)

    def write(self, index: Value, value: Value) -> None:
        if self.packing > 1:
            shift, others = self._shift(index), active().read(self.memory, index // self.packing)
            field = constant((1 << WORD_BITS // self.packing) - 1, dtypes.uint32) << shift
            value = (others & ~field) | (to_bits(value) << shift)
        active().write(self.memory, index // self.packing, value)

    def pointer(self, index: Value | int) -> Value:
        return active().advance(self.memory, as_value(index) // self.packing)

    def _shift(self, index: Value) -> Value:
        return (index % self.packing * (WORD_BITS // self.packing)).cast(dtypes.uint32)
