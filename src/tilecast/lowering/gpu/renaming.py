"""Finds the picks that only rename digits, as most slices, reshapes and joins do, and so need move nothing.

`row[:, 64:]` of 128 columns keeps six digits of the columns and fixes the seventh at 1. If threads differ only in the
six, each already holds its part of the result.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from tilecast.ir.analysis import once_each
from tilecast.ir.evaluate import Data, evaluate
from tilecast.ir.ops import Elementwise
from tilecast.ir.tile import Arrange, Iota, Pick
from tilecast.ir.values import Value
from tilecast.layout.distributed import Digit, Layout, digits

REPLICA = Digit(None)


def _elements(value: Value, known: dict[Value, Data | None]) -> Data | None:
    """A tile that follows from positions and constants alone, with a length of 1 where it repeats."""
    if value not in known:
        known[value] = None
        match value.op:
            case _ if value.constant is not None:
                known[value] = np.asarray(value.constant, value.dtype)
            case Iota():
                known[value] = np.arange(value.sizes[0], dtype=value.dtype)
            case Arrange(source=source, axes=axes) if (data := _elements(source, known)) is not None:
                data = np.broadcast_to(data, data.shape or (1,) * len(source.shape))
                order = sorted(range(data.ndim), key=lambda axis: axes.index(axis) if axis in axes else 0)
                known[value] = data.transpose(order).reshape([1 if k is None else data.shape[k] for k in axes])
            case Elementwise(name=name, operands=operands):
                found = [data for each in operands if (data := _elements(each, known)) is not None]
                known[value] = evaluate(name, found, value.dtype) if len(found) == len(operands) else None
    return known[value]


@once_each
def picked_places(op: Pick) -> Data | None:
    """For each element of the result, its place in the source in row-major order, if that is known now."""
    shape, known = op.result.sizes, dict[Value, Data | None]()
    places = np.zeros(shape, np.int64)
    for index, length in zip(op.indices, op.source.sizes):
        if (positions := _elements(index.value, known)) is None:
            return None
        steps = 0 if index.along is None else np.indices(shape, sparse=True)[index.along]
        places = places * length + positions + steps
    return places if places.min() >= 0 and places.max() < prod(op.source.sizes) else None


def all_digits(shape: tuple[int, ...]) -> list[Digit]:
    return [digit for axis, size in enumerate(shape) for digit in digits(axis, size)]


@dataclass(frozen=True)
class Renaming:
    """`sources` has the source's digit for each digit of the result that moves along one. The rest repeat.

    `start` is each digit of the source for the result's first element.
    """

    sources: Mapping[Digit, Digit]
    start: Mapping[Digit, int]

    @property
    def pairs(self) -> dict[Digit, Digit]:
        """The digits that threads may differ in: the result's, each with the source's."""
        return {own: other for own, other in self.sources.items() if own.size == other.size == 2}

    def is_local(self, source: Layout, result: Layout) -> bool:
        """Whether each thread holds what it picks."""
        pairs = self.pairs
        wanted = tuple(pairs.get(each) if each in self.sources else REPLICA for each in result.threads)
        return wanted == source.threads


@once_each
def find_renaming(op: Pick) -> Renaming | None:
    if not op.result.shape or (places := picked_places(op)) is None:
        return None
    shape, rank, first = op.source.sizes, places.ndim, int(places.flat[0])
    by_step = {each.stride * prod(shape[(each.axis or 0) + 1 :]): each for each in all_digits(shape)}
    start = {each: first // step % each.size for step, each in by_step.items()}
    sources: dict[Digit, Digit] = {}
    expected, positions = np.asarray(first), np.indices(places.shape, sparse=True)
    for digit in all_digits(op.result.sizes):
        step = int(places[tuple(digit.stride * (axis == digit.axis) for axis in range(rank))]) - first
        if step:
            other = by_step.get(step)
            if other is None or other in sources.values() or start[other] + digit.size > other.size:
                return None
            sources[digit] = other
            expected = expected + positions[digit.axis or 0] // digit.stride % digit.size * step
    return Renaming(sources, start) if (places == expected).all() else None


def carried_over(layout: Layout, names: Mapping[Digit, Digit], shape: tuple[int, ...]) -> Layout | None:
    """A layout of `shape` with these new names for the digits, unless threads differ in a digit that has none."""
    names = {**names, REPLICA: REPLICA}
    if not all(each in names for each in layout.threads):
        return None
    registers = [names[each] for each in layout.registers if each in names]
    return Layout.completed(shape, registers, [names[each] for each in layout.threads])
