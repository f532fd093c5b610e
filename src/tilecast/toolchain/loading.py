"""Loads shared libraries into this process, and unloads them."""

import _ctypes
import contextlib
import ctypes
import shutil
import sys
import tempfile
import uuid
import weakref
from pathlib import Path

from tilecast.errors import DeviceError

_unload = getattr(_ctypes, "FreeLibrary" if sys.platform == "win32" else "dlclose")


def load_privately(path: Path, *needed: str) -> ctypes.CDLL:
    """A library that stays loaded while the result is alive, whatever becomes of its file. `needed` ones stay."""
    try:
        for each in needed:
            ctypes.CDLL(each)
        library = _load_copy(path) or ctypes.CDLL(str(path))
    except OSError as error:
        hint = "If tc.extern calls that symbol, give it the `library` or the `source` that defines it."
        raise DeviceError(f"`{path.stem}` cannot be loaded: {error}", hint) from None
    weakref.finalize(library, _unload, library._handle).atexit = False
    return library


def _load_copy(path: Path) -> ctypes.CDLL | None:
    """A library is mapped and not read, so cutting its file short would kill the process. Windows locks the file."""
    if sys.platform == "win32":
        return None
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(prefix="tilecast-") as folder:
        # The loader takes a name that it has seen before for the same library.
        return ctypes.CDLL(str(shutil.copy(path, Path(folder, f"{uuid.uuid4().hex}-{path.name}"))))
    return None
