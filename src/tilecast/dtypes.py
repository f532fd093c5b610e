"""The element types. They are NumPy's and ml_dtypes' own dtype objects."""

import builtins
import re
from typing import Any, Literal

import ml_dtypes
import numpy as np

from tilecast.errors import ArgumentError

DType = np.dtype[Any]
Kind = Literal["bool", "signed", "unsigned", "float", "complex"]

bool_: DType = np.dtype(np.bool_)
int4: DType = np.dtype(ml_dtypes.int4)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint4: DType = np.dtype(ml_dtypes.uint4)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float4_e2m1fn: DType = np.dtype(ml_dtypes.float4_e2m1fn)
float8_e4m3fn: DType = np.dtype(ml_dtypes.float8_e4m3fn)
float8_e5m2: DType = np.dtype(ml_dtypes.float8_e5m2)
float8_e4m3fnuz: DType = np.dtype(ml_dtypes.float8_e4m3fnuz)
float8_e5m2fnuz: DType = np.dtype(ml_dtypes.float8_e5m2fnuz)
float8_e8m0fnu: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

SIGNED = (int4, int8, int16, int32, int64)
UNSIGNED = (uint4, uint8, uint16, uint32, uint64)
FLOAT8 = (float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz)
NARROW_FLOATS = (float4_e2m1fn, *FLOAT8, float8_e8m0fnu, float16, bfloat16)
FLOATS = (*NARROW_FLOATS, float32, float64)
COMPLEX = (complex64, complex128)
FOUR_BIT = (int4, uint4, float4_e2m1fn)
ALL = (bool_, *SIGNED, *UNSIGNED, *FLOATS, *COMPLEX)

_GROUPS: dict[Kind, tuple[DType, ...]] = {
    "bool": (bool_,),
    "signed": SIGNED,
    "unsigned": UNSIGNED,
    "float": FLOATS,
    "complex": COMPLEX,
}
_KINDS = {dtype: kind for kind, group in _GROUPS.items() for dtype in group}
_BITS = {dtype: 4 if dtype in FOUR_BIT else dtype.itemsize * 8 for dtype in ALL}
NAMES = {dtype: dtype.name for dtype in ALL}  # NumPy computes `.name` afresh each time, slowly
SHORT_NAMES = {
    dtype: name.replace("float8_", "").replace("float4_", "").replace("float", "f").replace("complex", "c")
    .replace("uint", "u").replace("int", "i")
    for dtype, name in NAMES.items()
}  # fmt: skip
_SPELLINGS = {name: dtype for names in (NAMES, SHORT_NAMES) for dtype, name in names.items()}
_SPELLINGS |= {"half": float16, "fp16": float16, "fp32": float32, "fp64": float64, "double": float64}
_SPELLINGS |= {
    prefix + layout: dtype
    for prefixes, layouts in (
        (("", "f8", "f8_", "fp8", "fp8_"), {"e4m3": float8_e4m3fn, "e8m0": float8_e8m0fnu}),
        (("f8", "f8_", "fp8", "fp8_"), {SHORT_NAMES[dtype]: dtype for dtype in (*FLOAT8, float8_e8m0fnu)}),
        (("", "f4", "f4_", "fp4", "fp4_"), {"e2m1": float4_e2m1fn, "e2m1fn": float4_e2m1fn}),
    )
    for prefix in prefixes
    for layout, dtype in layouts.items()
}
_LIBRARY = re.compile(r"^(torch|numpy|np|tc)\.")
_PYTHON_TYPES: dict[object, DType] = {builtins.bool: bool_, int: int32, float: float32, complex: complex64}


def kind(dtype: DType) -> Kind:
    return _KINDS[dtype]


def bits(dtype: DType) -> int:
    return _BITS[dtype]


def is_integer(dtype: DType) -> bool:
    return _KINDS[dtype] in ("signed", "unsigned")


def is_float(dtype: DType) -> bool:
    return _KINDS[dtype] == "float"


def is_narrow_float(dtype: DType) -> bool:
    return _KINDS[dtype] == "float" and _BITS[dtype] < 32


def is_complex(dtype: DType) -> bool:
    return _KINDS[dtype] == "complex"


def integer(width: int, *, signed: bool) -> DType:
    return (SIGNED if signed else UNSIGNED)[width.bit_length() - 3]


def raw(dtype: DType) -> DType:
    """The unsigned integer that takes as many bytes."""
    return integer(8 * dtype.itemsize, signed=False)


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer dtype or of bool."""
    width = _BITS[dtype]
    match _KINDS[dtype]:
        case "bool":
            return 0, 1
        case "signed":
            return -(1 << width - 1), (1 << width - 1) - 1
        case _:
            return 0, (1 << width) - 1


def real_part(dtype: DType) -> DType:
    """The dtype of a complex number's halves. Any other dtype is its own real part."""
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def as_dtype(spelling: object) -> DType:
    """The dtype that a user means by a dtype, a scalar type, a name, or another library's dtype."""
    if isinstance(spelling, type):
        if spelling in _PYTHON_TYPES:
            return _PYTHON_TYPES[spelling]
        if issubclass(spelling, np.generic) or hasattr(spelling, "dtype"):
            spelling = np.dtype(spelling)
    name = spelling.name if isinstance(spelling, np.dtype) else _LIBRARY.sub("", str(spelling).strip().lower())
    if name not in _SPELLINGS:
        raise ArgumentError(f"{spelling} is not a supported dtype", f"Use one of: {', '.join(NAMES.values())}.")
    return _SPELLINGS[name]
