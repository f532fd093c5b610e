"""What one call asks of a device, with every host value worked out.

A plan holds no addresses, so it serves each call with the same shapes, strides, alignments and integers. What varies
between those calls arrives in a list of slots: first one for each of the plan's buffers, holding its address (or its
handle, on a device without addresses), and then the bits of each scalar that follows from a float or a counter.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy.typing as npt

from tilecast.dtypes import DType
from tilecast.ir.ops import Function
from tilecast.ir.tile import Grid
from tilecast.ir.values import Number, Value

ALIGNMENT = 16
"""Calls share a plan when their addresses agree modulo this, so no choice may rest on a greater alignment."""


@dataclass(frozen=True)
class Buffer:
    """An array argument or an allocation: the bytes from `low` up to `high`, counted from its slot's address.

    `low` is negative where strides are. An empty array has no bytes, and any address.
    """

    name: str
    low: int
    high: int
    written: bool
    allocated: bool


@dataclass(frozen=True)
class Pointer:
    """`offset` bytes past the address in a buffer's slot."""

    slot: int
    offset: int = 0


@dataclass(frozen=True)
class Scalar:
    """A value as an unsigned integer of its dtype's size: `bits`, or what `slot` holds if there is one."""

    dtype: DType
    bits: int
    slot: int | None = None


@dataclass(frozen=True)
class MappedTensor:
    """A tensor map, passed by value in 128 bytes. Axes run innermost first, and `strides` count bytes."""

    pointer: Pointer
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int


@dataclass(frozen=True)
class ImageOf:
    """An image of an array, whose last axis runs along the rows. `strides` count elements."""

    pointer: Pointer
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    written: bool


Argument = Pointer | Scalar | MappedTensor | ImageOf


@dataclass(frozen=True)
class Step:
    """A `Launch` of at least one block. `Source.symbols[function]` names what it runs."""

    function: Function
    arguments: tuple[Argument, ...]
    blocks: int
    threads: int
    shared_bytes: int
    cluster: int
    argument_buffer: bool = False


@dataclass(frozen=True, eq=False)
class TablePointer:
    """`offset` bytes into the data of a `Table`."""

    data: npt.NDArray[Any]
    offset: int = 0


@dataclass(frozen=True)
class GridStep:
    """A grid that has not been lowered, for a device with no target. `tiles` are the schedule's."""

    grid: Grid
    values: Mapping[Value, Number | Pointer | TablePointer]
    tiles: Mapping[str, int]


@dataclass(frozen=True)
class View:
    """An array that the call returns. `strides` count elements."""

    pointer: Pointer
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    """`buffers` are the array arguments, then the allocations. The runtime provides them all. Steps run in order."""

    name: str
    buffers: tuple[Buffer, ...]
    steps: tuple[Step, ...]
    results: tuple[View, ...]
    grids: tuple[GridStep, ...] = ()


def word(argument: Pointer | Scalar, slots: Sequence[int]) -> int:
    """An argument in one call, as an unsigned integer: an address, or a scalar's bits (128 for a complex128)."""
    if isinstance(argument, Pointer):
        return (slots[argument.slot] + argument.offset) % (1 << 64)
    return argument.bits if argument.slot is None else slots[argument.slot]
