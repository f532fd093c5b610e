"""An array of any library, as the runtime sees it."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy.typing as npt

from tilecast import dtypes
from tilecast.devices.addresses import array_at
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError

# The stride of an outer axis that is never stepped along, where the row-major stride would be taken for a unit one.
_IDLE_STRIDE = 16


@dataclass(frozen=True)
class Operand:
    """`byte_strides` are the array's own. `gpu` is the CUDA device that holds it, or None for host memory.

    `owner` keeps the memory alive. `read_only` says why a kernel may not write it. `stream` is where work on it is
    queued, and `swapped` is for the other byte order.
    """

    dtype: DType
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]
    address: int
    owner: object = None
    gpu: int | None = None
    stream: int = 0
    read_only: str | None = None
    swapped: bool = False

    @property
    def place(self) -> str:
        return "the host" if self.gpu is None else f"cuda:{self.gpu}"

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def payload(self) -> int:
        """The bytes of all its elements."""
        return math.prod(self.shape) * self.dtype.itemsize

    @cached_property
    def extent(self) -> tuple[int, int]:
        """Where its bytes start and stop, counted from `address`."""
        if self.is_empty:
            return 0, 0
        low, high = 0, self.dtype.itemsize
        for size, stride in zip(self.shape, self.byte_strides):
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return low, high

    @property
    def is_addressable(self) -> bool:
        """Whether a kernel can use it where it lies: every element is aligned, and in this machine's byte order."""
        steps = [stride for size, stride in zip(self.shape, self.byte_strides) if size > 1]
        return self.is_empty or not (self.swapped or math.gcd(self.address, *steps) % self.dtype.itemsize)

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """In elements. Libraries give arbitrary strides to axes that are never stepped along: those are row-major."""
        strides: list[int] = []
        inner, empty = 1, self.is_empty
        for size, stride in zip(reversed(self.shape), reversed(self.byte_strides)):
            if size > 1 and not empty:
                strides.append(stride // self.dtype.itemsize)
            else:
                strides.append(_IDLE_STRIDE if strides and inner <= 1 else inner)
            inner = abs(strides[-1]) * size
        return tuple(reversed(strides))

    def window(self) -> npt.NDArray[Any]:
        """A NumPy array at the same address. If that is on a GPU, only its geometry may be used."""
        dtype = self.dtype.newbyteorder() if self.swapped else self.dtype
        return array_at(self.address, dtype, self.shape, self.byte_strides, self.owner)


def row_major(shape: Sequence[int], itemsize: int = 1) -> tuple[int, ...]:
    return tuple(accumulate(reversed(shape), operator.mul, initial=itemsize))[-2::-1]


def is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    expected = row_major(shape)
    return strides == expected or 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, strides, expected))


@dataclass(frozen=True)
class Spec:
    """Stands for a contiguous, aligned array where no data is needed."""

    shape: tuple[int, ...]
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"tc.spec({self.shape}, tc.{self.dtype.name})"


def spec(shape: int | Sequence[int], dtype: object) -> Spec:
    """A stand-in for a contiguous, aligned array, for `kernel.source` and whatever else runs nothing."""
    given: Any = shape
    try:
        sizes = tuple(map(operator.index, given if isinstance(given, Sequence) else [given]))
    except TypeError:
        sizes = (-1,)
    if any(size < 0 for size in sizes):
        raise ArgumentError(
            f"{shape!r} is not a shape", "Give sizes of 0 or more, as in tc.spec((64, 128), tc.float16)."
        )
    return Spec(sizes, dtypes.as_dtype(dtype))
