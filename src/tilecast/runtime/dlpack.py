"""Reads and makes DLPack capsules. NumPy's own support has neither the narrow floats nor GPU memory."""

import ctypes
from typing import Any

import numpy as np

from tilecast import dtypes
from tilecast.devices.addresses import array_at
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError
from tilecast.runtime.operand import Operand, row_major

CUDA = 2
_HOST_TYPES = (1, 3, 11)  # pageable, and pinned by CUDA or by ROCm
_CUDA_TYPES = (CUDA, 13)  # device and managed
_READ_ONLY, _COPIED = 1, 2
_VERSION = (1, 1)  # the first with codes for fp8
_LEGACY_DEFAULT_STREAM = 1

_CODES: dict[DType, int] = {
    **dict.fromkeys(dtypes.SIGNED[1:], 0),
    **dict.fromkeys(dtypes.UNSIGNED[1:], 1),
    **dict.fromkeys((dtypes.float16, dtypes.float32, dtypes.float64), 2),
    dtypes.bfloat16: 4,
    **dict.fromkeys(dtypes.COMPLEX, 5),
    dtypes.bool_: 6,
    dtypes.float8_e4m3fn: 10,
    dtypes.float8_e4m3fnuz: 11,
    dtypes.float8_e5m2: 12,
    dtypes.float8_e5m2fnuz: 13,
    dtypes.float8_e8m0fnu: 14,
}
_DTYPES = {(code, dtypes.bits(dtype), 1): dtype for dtype, code in _CODES.items()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_index", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def request(producer: Any) -> object:
    """A capsule whose data is ready for work on the default stream."""
    on_gpu = producer.__dlpack_device__()[0] in _CUDA_TYPES
    options = {"stream": _LEGACY_DEFAULT_STREAM} if on_gpu else {}
    try:
        try:
            return producer.__dlpack__(max_version=_VERSION, **options)
        except TypeError:  # a producer older than DLPack 1.0
            return producer.__dlpack__(**options)
    except BufferError as error:
        raise ArgumentError(f"it cannot be shared through DLPack: {error}", "Pass a copy, or a NumPy array.") from None


def read(capsule: object) -> Operand:
    """The capsule stays unconsumed as the operand's owner, so its own destructor gives the memory back."""
    name = _capsule_name(capsule)
    pointer, flags = _capsule_pointer(capsule, name), 0
    if name == b"dltensor_versioned" and (versioned := _Versioned.from_address(pointer)).major == 1:
        tensor, flags = versioned.tensor, versioned.flags
    elif name == b"dltensor":
        tensor = _Tensor.from_address(pointer)
    else:
        raise ArgumentError("its DLPack capsule is used up or of an unknown version", "Pass a NumPy array.")
    if tensor.device_type not in _HOST_TYPES + _CUDA_TYPES:
        raise ArgumentError(
            f"it is on DLPack device type {tensor.device_type}, which is neither the host nor CUDA",
            "Copy it to the host first.",
        )
    dtype = _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise ArgumentError(
            f"its DLPack dtype (code {tensor.code}, {tensor.bits} bits, {tensor.lanes} lanes) is not supported",
            "Pass 4-bit values as uint8, and view them with tc.packed.",
        )
    shape = tuple(tensor.shape[axis] for axis in range(tensor.rank))
    strides = tensor.strides[: tensor.rank] if tensor.strides else row_major(shape)
    return Operand(
        dtype,
        shape,
        tuple(stride * dtype.itemsize for stride in strides),
        tensor.data + tensor.byte_offset,
        owner=capsule,
        gpu=tensor.device_index if tensor.device_type in _CUDA_TYPES else None,
        read_only="read-only" if flags & (_READ_ONLY | _COPIED) else None,
    )


def has_flags(max_version: Any) -> bool:
    """Whether a consumer gets a versioned capsule, the only kind that can say that it is read-only."""
    return max_version is not None and max_version[0] >= 1 and np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def export(operand: Operand, max_version: Any = None, *, copied: bool = False) -> object:
    """A capsule of the operand. NumPy makes it and is then corrected, so that the deleter is native code."""
    if operand.dtype not in _CODES:
        raise BufferError(f"DLPack has no {operand.dtype.name} that takes a whole byte")
    size = operand.dtype.itemsize
    stand_in = dtypes.complex128 if size == 16 else np.dtype(f"u{size}")
    window = array_at(operand.address, stand_in, operand.shape, operand.byte_strides, operand.owner)
    if has_flags(max_version):
        capsule = window.__dlpack__(max_version=_VERSION)
        versioned = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        versioned.major, versioned.minor = _VERSION
        versioned.flags = _READ_ONLY * (operand.read_only is not None) | _COPIED * copied
        tensor = versioned.tensor
    else:
        capsule = window.__dlpack__()
        tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    tensor.code, tensor.data, tensor.byte_offset = _CODES[operand.dtype], 0 if operand.is_empty else operand.address, 0
    if operand.gpu is not None:
        tensor.device_type, tensor.device_index = CUDA, operand.gpu
    return capsule
