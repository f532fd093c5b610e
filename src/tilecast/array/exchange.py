"""Moving values to and from the host, and sharing memory with other libraries."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from tilecast.array import data_types
from tilecast.array.core import Array, checked, chosen_device, wrap
from tilecast.array.errors import DTypeError, ShapeError
from tilecast.array.evaluation import copy_of, evaluate, protect
from tilecast.array.graph import CONTEXT, Cell, stored
from tilecast.array.memory import Storage, allocate, borrow
from tilecast.array.strided import dense, strided
from tilecast.array.tracing import refuse_reading
from tilecast.devices import find_device
from tilecast.devices.addresses import address_of, array_at
from tilecast.devices.device import Accelerator, Device
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError
from tilecast.runtime import dlpack
from tilecast.runtime.libraries import NUMPY, SPECS, library_of, to_numpy
from tilecast.runtime.operand import Operand

_DLPACK_HOST = 1
_DLPACK_TYPES = {"cuda": dlpack.CUDA, "opencl": 4, "metal": 8, "hip": 10, "webgpu": 15}
_SPARE_BYTES = 1 << 16
_TOO_MANY_TO_KEEP = 1 << 24


def upload(data: npt.NDArray[Any], device: object) -> Array:
    """A copy of a NumPy array."""
    dtype, chosen = data_types.as_dtype(data.dtype), chosen_device(device)
    storage = allocate(chosen, data.nbytes)
    if isinstance(chosen, Accelerator):
        storage.write(np.ascontiguousarray(data, dtype).reshape(-1).view(np.uint8))
    else:
        array_at(storage.handle, dtype, data.shape)[...] = data
    array = Array(Cell(stored(storage, dtype)), dense(data.shape))
    # Each call of a jitted function must start from these values, and get a result of its own.
    return +array if CONTEXT.trace else array


def compute(*arrays: Array) -> None:
    """Starts the work that some arrays wait for. `tc.synchronize` then waits for a GPU to finish it."""
    for each in arrays:
        evaluate(checked(each, "arrays")._cell.node)


def download(x: Array) -> npt.NDArray[Any]:
    """A copy on the host."""
    refuse_reading()
    node, layout = x._ref()
    if not x.size:
        return np.empty(x.shape, x.dtype)
    (low, high), size = layout.reach, x.dtype.itemsize
    read = (high - low if x._device.has_addresses else layout.offset + high) * size
    if (isinstance(x._device, Accelerator) and read > 4 * x.size * size + _SPARE_BYTES) or (
        node.storage is None and node.size > max(_TOO_MANY_TO_KEEP, 16 * x.size)
    ):
        return download(wrap(copy_of(x._ref())))
    storage, strides = evaluate(node), [stride * size for stride in layout.strides]
    if not isinstance(x._device, Accelerator):
        copy: npt.NDArray[Any] = NUMPY.allocator(x.shape, x.dtype, None)()
        copy[...] = array_at(storage.handle + layout.offset * size, x.dtype, x.shape, strides)
        return copy
    data = storage.read((layout.offset + low) * size, (layout.offset + high) * size)
    return np.asarray(array_at(address_of(data) - low * size, x.dtype, x.shape, strides, data), order="C")


def _gpu_of(device: Device) -> int | None:
    kind, _, index = device.name.partition(":")
    return int(index) if kind == "cuda" else None


def is_shareable(device: Device) -> bool:
    return not isinstance(device, Accelerator) or _gpu_of(device) is not None


def _operand(x: Array, storage: Storage) -> Operand:
    size, (shape, strides, offset) = x.dtype.itemsize, x._layout
    steps = tuple(stride * size for stride in strides)
    read_only = storage.read_only or ("a broadcast view" if x._layout.repeats else None)
    return Operand(x.dtype, shape, steps, storage.handle + offset * size, storage, _gpu_of(x._device), 0, read_only)


def describe(x: Array) -> Operand:
    """The array for the runtime to read, which on a device without addresses is a copy on the host."""
    refuse_reading()
    return _operand(x, evaluate(x._ref().node)) if is_shareable(x._device) else NUMPY.describe(download(x))


def lend(x: Array) -> Operand:
    """Opens an array's memory to another library. From now on, work on it is done before each function returns."""
    refuse_reading()
    storage = protect(x._cell)
    storage.shared = True
    x._device.synchronize()
    return _operand(x, storage)


def share_with_numpy(x: Array) -> npt.NDArray[Any]:
    if isinstance(x._device, Accelerator):
        raise ShapeError(f"reading an array on {x.device} takes a copy", "Leave out `copy=False`.")
    window: npt.NDArray[Any] = NUMPY.adopt(lend(x))
    return window


def cuda_interface(x: Array) -> dict[str, object]:
    if _gpu_of(x._device) is None:
        raise AttributeError(f"an array on {x.device} has no CUDA array interface")
    operand = lend(x)
    data = (0 if operand.is_empty else operand.address, operand.read_only is not None)
    return {"version": 3, "data": data, "typestr": x.dtype.str, "shape": x.shape, "strides": operand.byte_strides}


def dlpack_device(device: Device) -> tuple[int, int]:
    if not isinstance(device, Accelerator):
        return _DLPACK_HOST, 0
    kind, index, *_ = f"{device.name}:".split(":")
    return _DLPACK_TYPES[kind], int(index) if index.isdecimal() else 0


def to_dlpack(x: Array, max_version: Any, wanted: Any, copy: bool | None) -> object:
    """Memory on the host and on CUDA is shared. Any array can be copied to the host."""
    own = dlpack_device(x._device)
    place = own if wanted is None else (int(wanted[0]), int(wanted[1]))
    if place == own and is_shareable(x._device):
        operand = describe(x)
        unprotected = operand.read_only is not None and not dlpack.has_flags(max_version)
        if unprotected and copy is False:
            raise BufferError(f"the array is {operand.read_only}, which DLPack cannot say before version 1.0")
        # PyTorch cannot take negative strides.
        copied = bool(copy) or unprotected or (copy is None and any(stride < 0 for stride in x._layout.strides))
        operand = lend(+x if copied else x)
    elif place == (_DLPACK_HOST, 0) and copy is not False:
        operand, copied = NUMPY.describe(download(x)), True
    else:
        raise BufferError(f"an array on {x.device} can only be copied to the host: use numpy.asarray")
    return dlpack.export(operand, max_version, copied=copied)


def adopt(operand: Operand, *, shared: bool, device: Device | None = None) -> Array:
    """An array over an operand's memory. Unless it is `shared`, nothing else has it."""
    device = device or find_device("cpu" if operand.gpu is None else operand.place)
    (low, high), size = operand.extent, operand.dtype.itemsize
    storage = borrow(device, operand.address + low, high - low, operand.owner, operand.read_only)
    storage.shared = shared
    layout = strided(operand.shape, [stride // size for stride in operand.byte_strides], -low // size)
    return Array(Cell(stored(storage, operand.dtype)), layout)


def import_array(source: Any, dtype: DType | None, device: object, copy: bool | None) -> Array:
    """Another library's array, by default where it lies. Its memory is shared only if `copy` is False."""
    library = library_of(source)
    if library is None or library is SPECS:
        raise DTypeError(f"{source!r} holds no array data")
    try:
        operand = library.describe(source)
    except ArgumentError as error:
        raise DTypeError(f"this {type(source).__name__} cannot become an array: {error.message}", error.hint) from None
    chosen = chosen_device(operand.place if device is None and operand.gpu is not None else device)
    is_there = is_shareable(chosen) and _gpu_of(chosen) == operand.gpu and operand.is_addressable
    if copy is False and not (is_there and dtype in (None, operand.dtype)):
        raise ShapeError("another dtype, device, byte order or alignment takes a copy", "Leave out `copy=False`.")
    if is_there and operand.gpu is not None:
        chosen.synchronize()
    if copy is False or (is_there and operand.gpu is not None):
        array = adopt(operand, shared=True, device=chosen)
        return array if copy is False else data_types.astype(array, dtype or operand.dtype)
    data = operand.window() if operand.gpu is None else to_numpy(source)
    if dtype is not None and dtype != operand.dtype and chosen is not find_device("cpu") and not CONTEXT.trace:
        # The device may lack the source's dtype, so the host casts.
        return data_types.astype(upload(data, "cpu"), dtype).to_device(chosen)
    return data_types.cast(upload(data, chosen), dtype or operand.dtype)
