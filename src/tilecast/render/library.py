"""The definitions that a text may use, of which only those that it does use are emitted."""

import re
from functools import cache
from pathlib import Path

_NOISE = re.compile(r'//[^\n]*|"(?:[^"\\\n]|\\.)*"')
_WORD = re.compile(r"[A-Za-z_]\w*")
_ATTRIBUTES = re.compile(r"__attribute__\(\((?:[^()]|\([^()]*\))*\)\)|__align__\(\d+\)|template\s*<[^>]*>")
_DEFINED = re.compile(
    r"#\s*define\s+(\w+)|typedef\b(?:[^;{]|\{[^}]*\})*?(\w+)\s*;|struct\s+(\w+)\s*\{|(\w+)\s*(?:\(|\[\w*\]\s*[=;])"
    r"|using\s+(\w+)\s*=|constant\s+\w+\s+(\w+)\s*="
)


def words(text: str) -> set[str]:
    return set(_WORD.findall(_NOISE.sub("", text)))


def _defined_name(definition: str) -> str | None:
    code = re.sub(r"^\s*#\s*(if|else|elif|endif|pragma).*", "", _NOISE.sub("", definition), flags=re.MULTILINE)
    found = _DEFINED.search(_ATTRIBUTES.sub("", code))
    return next(filter(None, found.groups())) if found else None


@cache
def _read(file: str) -> tuple[tuple[str, str, frozenset[str]], ...]:
    text = (Path(__file__).with_name("helpers") / file).read_text(encoding="utf-8")
    chunks = [chunk.strip("\n") for chunk in re.split(r"\n\n+(?=\S)", text)]
    return tuple((name, chunk, frozenset(words(chunk))) for chunk in chunks if (name := _defined_name(chunk)))


class Library:
    """Files in `helpers/` hold definitions with blank lines between them, each after those that it uses."""

    def __init__(self, files: tuple[str, ...]) -> None:
        self.definitions = [entry for file in files for entry in _read(file)]
        self.names = {name for name, _, _ in self.definitions}

    def add(self, name: str, definition: str) -> None:
        if name not in self.names:
            self.names.add(name)
            self.definitions.append((name, definition, frozenset(words(definition))))

    def needed_by(self, text: str) -> str:
        wanted, chosen = words(text), []
        for name, definition, uses in reversed(self.definitions):
            if name in wanted:
                chosen.append(definition)
                wanted |= uses
        result = ""
        for definition in reversed(chosen):
            brief = definition.startswith("typedef") and result.rpartition("\n")[2].startswith("typedef")
            result += ("\n" if brief else "\n\n") + definition
        return result.lstrip("\n")
