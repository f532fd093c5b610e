"""The results file: the schedule that later calls use, for each kernel, target and set of arguments."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args, get_type_hints

from tilecast.errors import ArgumentError
from tilecast.lowering.schedule import Schedule
from tilecast.toolchain.cache import cache_folder

FORMAT = 1

_KINDS = {name: get_args(hint)[0] for name, hint in get_type_hints(Schedule).items()}


@dataclass(frozen=True, order=True)
class Key:
    """`program` is the digest of the kernel's outline, so another kernel of the same name keeps its default."""

    kernel: str
    target: str
    arguments: str
    program: str


@dataclass(frozen=True)
class Record:
    """`speedup` is over the default schedule, in the same run."""

    schedule: Schedule
    speedup: float


def results_path() -> Path:
    chosen = os.environ.get("TILECAST_TUNING")
    return Path(chosen).expanduser().absolute() if chosen else _file_in(cache_folder())


@lru_cache(maxsize=1)
def _file_in(folder: Path) -> Path:
    return folder / "tuning.json"


def options_of(schedule: Schedule) -> dict[str, Any]:
    """The arguments of `with_schedule` that give `schedule`."""
    options = asdict(schedule) | {"tiles": dict(schedule.tiles) or None}
    return {name: value for name, value in options.items() if value is not None}


def read(path: Path) -> dict[Key, Record]:
    """What the file holds. It is parsed again only once it has changed."""
    try:
        status = path.stat()
    except OSError:
        return {}
    return _read(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=4)
def _read(path: Path, _version: object) -> dict[Key, Record]:
    hint = "Mend or remove it, or name another file in TILECAST_TUNING. It has not been changed."
    try:
        contents = json.loads(path.read_bytes())
        if contents["format"] > FORMAT:
            raise ArgumentError(
                f"the tuning results in {path} have format {contents['format']}, and this tilecast reads {FORMAT}",
                "Upgrade tilecast, or name another file in TILECAST_TUNING. It has not been changed.",
            )
        return dict(map(_parse_entry, contents["results"]))
    except KeyError as error:
        raise ArgumentError(f"the tuning results in {path} are damaged: {error} is missing", hint) from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ArgumentError(f"the tuning results in {path} are damaged: {error}", hint) from None
    except OSError as error:
        raise ArgumentError(f"cannot read the tuning results in {path}: {error.strerror}", hint) from None


def _parse_entry(entry: dict[str, Any]) -> tuple[Key, Record]:
    options = dict(entry["schedule"])
    tiles = options.pop("tiles", {})
    settings: list[tuple[str, Any, type]] = [(name, value, int) for name, value in tiles.items()]
    for name, value in options.items():
        if name == "images" and type(value) is list:
            options[name] = tuple(value)
            settings += [(name, each, str) for each in value]
        else:
            settings.append((name, value, _KINDS.get(name, int)))
    for name, value, kind in settings:
        if (type(value) is int and value < 1) or type(value) is not kind:
            raise ValueError(f"{name} cannot be {value!r}")
    key = Key(*(str(entry[field.name]) for field in fields(Key)))
    return key, Record(Schedule(tuple(tiles.items()), **options), float(entry["speedup"]))


def keep(path: Path, key: Key, record: Record | None, outdated: Record | None = None) -> None:
    """Sets or removes one entry, unless it holds a faster record than this and not the `outdated` one.

    The file changes whole or not at all, and other writers' entries stay.
    """
    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path.with_name(f".{path.name}.lock")):
            _read.cache_clear()
            present = read(path).get(key)
            if present and present != outdated and present.speedup > (round(record.speedup, 3) if record else 0):
                return
            records = {**read(path), key: record}
            entries = [
                asdict(each) | {"schedule": options_of(found.schedule), "speedup": round(found.speedup, 3)}
                for each in sorted(records)
                if (found := records[each])
            ]
            draft = path.with_name(f".{path.name}.draft")
            text = json.dumps({"format": FORMAT, "results": entries}, indent=2, ensure_ascii=False)
            draft.write_text(text + "\n", encoding="utf-8")
            draft.replace(path)
    except OSError as error:
        raise ArgumentError(
            f"cannot write the tuning results to {path}: {error.strerror}", "Name another file in TILECAST_TUNING."
        ) from None


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("a") as file:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield
