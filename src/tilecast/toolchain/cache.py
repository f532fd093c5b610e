"""The disk cache: one folder an entry, holding a binary, its source and their checksums."""

import atexit
import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from tilecast.errors import DeviceError
from tilecast.toolchain.upkeep import DRAFT_PREFIX, distrust, size_limit, trim

Product = TypeVar("Product")

_CHECKSUMS = "checksums.json"
_DIGITS = 32
_TRIMS_A_FILLING = 64


def cache_folder() -> Path:
    """The folder that `TILECAST_CACHE` names, else the user's cache folder. It may not exist yet."""
    return _named_folder(*map(os.environ.get, ("TILECAST_CACHE", "HOME", "XDG_CACHE_HOME"))).absolute()


@functools.lru_cache(maxsize=1)
def _named_folder(chosen: str | None, *_environment: str | None) -> Path:
    """Every new plan asks, and making a path takes longer than looking for a file in it."""
    if chosen:
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("tilecast", appauthor=False)


def is_shared() -> bool:
    """Whether one process finds what another has built. Where the cache cannot be used, each has its own folder."""
    with contextlib.suppress(OSError):
        (folder := cache_folder()).mkdir(0o700, parents=True, exist_ok=True)
        return os.access(folder, os.W_OK) and not distrust(folder)
    return False


def file_stem(name: str) -> str:
    """`name` as a short file name that neither a file system nor a command line reads anything into."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name)[:48] or "kernel"


def cached(name: str, key: Sequence[str], build: Callable[[Path], None]) -> Path:
    """The entry for `key`, which must hold everything that decides the files that `build` writes into a folder.

    An entry appears whole or not at all, so processes may share a cache. A damaged one is built again.
    """
    return read_cached(name, key, build, Path)


def read_cached(
    name: str, key: Sequence[str], build: Callable[[Path], None], read: Callable[[Path], Product]
) -> Product:
    """What `read` makes of the entry, even if the cache is full, read-only, or cleared in the meantime."""
    entry_name = f"{file_stem(name)}-{_digest(json.dumps(list(key)).encode())}"
    folder = cache_folder()
    # A compiler that finds the disk full or its files gone fails like any other, so every failure gets a second try.
    with contextlib.suppress(OSError, DeviceError):
        return read(_find_or_build(folder / entry_name, build))
    try:
        return read(_find_or_build(_temporary_folder() / entry_name, build))
    except OSError as error:
        raise DeviceError(
            f"neither the cache {folder} nor a temporary folder can be used: {error}",
            "Set TILECAST_CACHE to a folder of your own that has room.",
        ) from error


def keep_source(file_name: str, source: str) -> Path:
    """Stores text that has no binary, such as text that failed to compile, so that an error can point at it."""

    def write(folder: Path) -> None:
        (folder / file_name).write_text(source, encoding="utf-8")

    return cached(Path(file_name).stem, ["source", file_name, source], write) / file_name


def _find_or_build(entry: Path, build: Callable[[Path], None]) -> Path:
    limit = size_limit()
    entry.parent.mkdir(0o700, parents=True, exist_ok=True)
    if reason := distrust(entry.parent):
        warnings.warn(
            f"tilecast does not use the cache {entry.parent}, because {reason}. "
            "Set TILECAST_CACHE to a folder that only you can write.",
            RuntimeWarning,
            stacklevel=1,
        )
        raise PermissionError(reason)
    if _is_whole(entry):
        with contextlib.suppress(OSError):
            os.utime(entry)
        return entry
    # The draft lies beside the entry because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=entry.parent, ignore_cleanup_errors=True) as scratch:
        draft = Path(scratch, "new")
        draft.mkdir(0o700)
        build(draft)
        files = {file.name: file.read_bytes() for file in draft.iterdir()}
        (draft / _CHECKSUMS).write_text(json.dumps({name: _digest(data) for name, data in files.items()}))
        if not _rename(draft, entry) and not _is_whole(entry):
            _rename(entry, Path(scratch, "damaged"))
            if not _rename(draft, entry) and not _is_whole(entry):
                raise OSError(f"cannot replace {entry}")
    # Measuring a full cache takes longer than compiling. The digest is a die that all processes share, with no counter.
    if int(entry.name[-_DIGITS:], 16) * limit < 16**_DIGITS * _TRIMS_A_FILLING * sum(map(len, files.values())):
        trim(entry.parent, limit, spare=entry)
    return entry


def _rename(old: Path, new: Path) -> bool:
    """Failure is ordinary here: another process may have got there first."""
    try:
        old.rename(new)
    except OSError:
        return False
    return True


def _is_whole(entry: Path) -> bool:
    try:
        checksums = json.loads((entry / _CHECKSUMS).read_bytes())
        if not checksums or distrust(entry):
            return False
        return all(_digest((entry / name).read_bytes()) == sum for name, sum in checksums.items())
    except (OSError, ValueError, AttributeError):
        return False


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGITS]


@functools.cache
def _temporary_folder() -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="tilecast-")), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    return folder
