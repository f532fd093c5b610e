"""The bytes behind arrays, and a pool of them for each device."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from tilecast.devices.addresses import address_of, bytes_at
from tilecast.devices.device import Accelerator, Bytes, Device, Memory
from tilecast.devices.plan import ALIGNMENT
from tilecast.errors import DeviceError

_CACHE_LINE = 64
_MOST_IDLE_BYTES = 1 << 28
_SERIALS = itertools.count(1)


@dataclass(eq=False, slots=True)
class Storage:
    """`memory` keeps `handle` valid. Both are None while a function is traced, until its replay provides them.

    `shared` memory can be changed by another library at any time. `read_only` says why it may not be written.
    """

    device: Device
    size: int
    handle: Any = None
    memory: object = None
    misalignment: int = 0
    shared: bool = False
    read_only: str | None = None
    serial: int = field(default_factory=_SERIALS.__next__)

    def write(self, data: Bytes) -> None:
        if not isinstance(self.device, Accelerator):
            bytes_at(self.handle, data.size)[:] = data
        elif data.size:
            self.device.copy_in(self.handle, data)

    def read(self, start: int, stop: int) -> Bytes:
        """A host copy of some bytes. A device without addresses also reads all that lie before them."""
        if not isinstance(self.device, Accelerator):
            return bytes_at(self.handle + start, stop - start).copy()
        skipped = start if self.device.has_addresses else 0
        data = np.empty(stop - skipped, np.uint8)
        if data.size:
            self.device.copy_out(data, advanced(self.handle, skipped))
        return data[start - skipped :]


def advanced(handle: Any, start: int) -> Any:
    """A device without addresses has handles that cannot be added to, and its `start` is always 0."""
    return handle + start if start else handle


def allocate(device: Device, size: int) -> Storage:
    pooled = isinstance(device, Accelerator) and device.pools_memory
    memory = device.allocate(max(size, 1)) if pooled else _pool(device).lend(size)  # type: ignore[attr-defined]
    return Storage(device, size, memory.handle, memory)


def borrow(device: Device, address: int, size: int, owner: object, read_only: str | None = None) -> Storage:
    return Storage(device, size, address, owner, address % ALIGNMENT, shared=True, read_only=read_only)


class _HostMemory:
    def __init__(self, size: int) -> None:
        try:
            self._data = np.empty(size + _CACHE_LINE, np.uint8)
        except (MemoryError, ValueError):
            raise DeviceError(f"there is no room for an array of {size:,} bytes", "Work on smaller arrays.") from None
        self.handle = address_of(self._data) + -address_of(self._data) % _CACHE_LINE


class _Loan:
    """The pool holds the memory meanwhile. If the loan did, collecting a cycle would finalise both at once."""

    __slots__ = ("handle", "idle", "lent")

    def __init__(self, memory: Memory, idle: list[Memory], lent: dict[int, Memory]) -> None:
        self.handle, self.idle, self.lent = memory.handle, idle, lent
        lent[id(self)] = memory

    def __del__(self) -> None:
        self.idle.append(self.lent.pop(id(self)))


class Pool:
    """Keeps freed memory by size, which spares the host its page faults and a GPU its driver calls."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._idle: defaultdict[int, list[Memory]] = defaultdict(list)
        self._lent: dict[int, Memory] = {}

    def lend(self, size: int) -> Memory:
        # Sixteen sizes in each doubling waste at most a sixteenth.
        step = max(_CACHE_LINE, 1 << size.bit_length() >> 5)
        size = max(size + -size % step, _CACHE_LINE)
        idle = self._idle[size]
        try:
            return _Loan(idle.pop(), idle, self._lent)
        except IndexError:
            return _Loan(self._fresh(size), idle, self._lent)

    def _fresh(self, size: int) -> Memory:
        make = self._device.allocate if isinstance(self._device, Accelerator) else _HostMemory
        if sum(each * len(idle) for each, idle in list(self._idle.items())) > _MOST_IDLE_BYTES:
            self._release()
        try:
            return make(size)
        except DeviceError:
            self._release()
            return make(size)

    def _release(self) -> None:
        for idle in list(self._idle.values()):
            idle.clear()


@cache
def _pool(device: Device) -> Pool:
    return Pool(device)
