"""`manifest.json`, which says what a folder holds. The files that describe the whole folder are made from it."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilecast.errors import ArgumentError
from tilecast.export.bundle import Bundle, Emitted
from tilecast.export.interface import ArrayParameter, ScalarParameter

NAME = "manifest.json"
FORMAT = "tilecast-export"
VERSION = 1

Entry = dict[str, Any]


def digest(contents: bytes) -> str:
    """It survives a checkout that changes line ends."""
    return hashlib.sha256(contents.replace(b"\r\n", b"\n")).hexdigest()


def describe(bundle: Bundle, emitted: Emitted) -> Entry:
    owners = bundle.interface.owners
    results = [
        {"name": each.field, "dtype": each.dtype.name, "rank": each.rank, "memory": owners[each.slot].field}
        for each in bundle.interface.results
    ]
    variants = [
        {
            "name": variant.label,
            "source": source,
            "index": variant.program.index.name,
            "launches": [
                {"symbol": variant.source.symbols[each.function], "threads": each.threads}
                | {"shared_bytes": each.shared_bytes, "cluster": each.cluster}
                for each in variant.launches
            ],
        }
        for variant, source in zip(bundle.variants, emitted.sources)
    ]
    return {
        "kernel": bundle.kernel,
        "target": bundle.target.name,
        "language": bundle.target.language,
        "parameters": list(map(_parameter, bundle.interface.parameters)),
        "constants": {each.name: each.value for each in bundle.interface.constants},
        "results": results,
        "header": emitted.header,
        "launcher": emitted.launcher,
        "support": list(emitted.support),
        "variants": variants,
        "flags": None if emitted.flags is None else list(emitted.flags),
        "libraries": list(dict.fromkeys(name for each in bundle.variants for name in each.source.libraries)),
    }


def _parameter(parameter: ArrayParameter | ScalarParameter) -> Entry:
    common = {"name": parameter.field, "dtype": parameter.dtype.name}
    if isinstance(parameter, ScalarParameter):
        return common | {"kind": "scalar"}
    return common | {"kind": "array", "rank": parameter.rank, "written": parameter.written}


def own_files(entry: Entry) -> list[str]:
    return [entry["header"], entry["launcher"], *(variant["source"] for variant in entry["variants"])]


def spell(launchers: Mapping[str, Entry], digests: Mapping[str, str]) -> str:
    contents = {"launchers": dict(sorted(launchers.items())), "files": dict(sorted(digests.items()))}
    return json.dumps({"format": FORMAT, "version": VERSION} | contents, indent=2) + "\n"


def read(folder: Path) -> tuple[dict[str, Entry], dict[str, str]]:
    """The launchers that a folder holds, and the digests of the files that exports have written there."""
    path = folder / NAME
    if not path.exists() and not path.is_symlink():
        return {}, {}
    try:
        contents = json.loads(path.read_bytes())
        is_ours, version = contents["format"] == FORMAT, contents["version"]
        if is_ours and version != VERSION:
            hint = "Export into an empty folder."
            raise ArgumentError(f"{path} has format version {version}, and this tilecast writes {VERSION}", hint)
        launchers, digests = dict(contents["launchers"]), dict(contents["files"])
        listed = [name for entry in launchers.values() for name in (*own_files(entry), *entry["support"])]
        if is_ours and all(name in digests for name in listed) and all(Path(name).name == name for name in digests):
            return launchers, digests
    except (OSError, ValueError, LookupError, TypeError):
        pass
    raise ArgumentError(f"{path} was not written by an export, or is damaged", "Choose another folder, or delete it.")
