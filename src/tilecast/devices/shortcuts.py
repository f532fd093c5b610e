"""Built-in functions from shortcuts.c. Where those cannot be built, callers do the same work in Python."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from tilecast.errors import DeviceError
from tilecast.toolchain import ahead
from tilecast.toolchain.host import load_library

Maker = Callable[[str, object], Callable[..., Any]]

MOST_TENSORS, MOST_ARGUMENTS, MOST_MAPS = 32, 128, 16

_PYTHON = (
    "PyBytes_FromStringAndSize",
    "PyByteArray_AsString",
    "PyList_New",
    "PyList_Append",
    "PyTuple_Pack",
    "PyTuple_GetItem",
    "PyTuple_Size",
    "PySequence_GetItem",
    "PySequence_InPlaceConcat",
    "PyDict_GetItem",
    "PyLong_FromUnsignedLongLong",
    "PyLong_AsUnsignedLongLongMask",
    "PyObject_Vectorcall",
    "PyObject_VectorcallMethod",
    "PyErr_ExceptionMatches",
    "PyErr_Clear",
    "Py_IncRef",
    "Py_DecRef",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
)
_OBJECTS = (False, None, sys.intern("is_neg"), sys.intern("is_conj"), Exception, MemoryError)
_ONE_ARGUMENT, _FAST_CALL, _KEYWORDS = 0x08, 0x80, 0x02
_CONVENTIONS = {
    "enter": _FAST_CALL | _KEYWORDS,
    "identify": _ONE_ARGUMENT,
    "repeat": _ONE_ARGUMENT,
    "launch": _FAST_CALL,
}
_LOADED: list[object] = []  # for good, since its functions are handed out
_DLPACK_MAJOR, _VIEW_FUNCTION = 1, 5


class _Method(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _load() -> Maker | None:
    # The C counts on the interpreter's lock, which a build with a "t" among its flags lacks.
    if sys.implementation.name != "cpython" or "t" in getattr(sys, "abiflags", ""):
        return None
    text = Path(__file__).with_name("shortcuts.c").read_text(encoding="utf-8")
    library = load_library(text, ["-O2"], name="shortcuts")
    table = [*(_address(getattr(ctypes.pythonapi, name)) for name in _PYTHON), *map(id, _OBJECTS)]
    (ctypes.c_size_t * len(table)).in_dll(library, "python")[:] = [*table]
    methods = {name: _Method(name.encode(), _address(library[name]), flags) for name, flags in _CONVENTIONS.items()}
    _LOADED.append((library, methods))
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    make = kind(("PyCFunction_NewEx", ctypes.pythonapi))
    return lambda name, bound: make(ctypes.addressof(methods[name]), bound, None)


@cache
def _maker() -> Maker | None:
    ahead.wait(_load)
    try:
        return _load()
    except DeviceError:
        return None


def build_ahead() -> None:
    ahead.start(_load)


def shortcut(name: str, bound: object) -> Callable[..., Any] | None:
    """A function of shortcuts.c, with `bound` as its `self`."""
    make = _maker()
    return make(name, bound) if make else None


@cache
def tensor_viewer(kind: type) -> int:
    """The address of the function that describes such a tensor, if it offers DLPack's exchange in C. Otherwise 0."""
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return 0
    open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dlpack_exchange_api")
    if ctypes.c_uint32.from_address(table).value != _DLPACK_MAJOR:
        return 0
    return int((ctypes.c_size_t * (_VIEW_FUNCTION + 1)).from_address(table)[_VIEW_FUNCTION])
