"""One kernel for one target, on its way to files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import resources

from tilecast.export.interface import Interface
from tilecast.export.variants import Variant
from tilecast.render.names import comment
from tilecast.targets.target import Target

WIDTH = 120


@dataclass(frozen=True)
class Bundle:
    """`stem` names the launcher's function and begins its files' names."""

    stem: str
    kernel: str
    summary: str
    target: Target
    interface: Interface
    variants: tuple[Variant, ...]

    @property
    def title(self) -> str:
        return comment(f"{self.kernel}, exported by tilecast for {self.target.name}.")

    @property
    def notes(self) -> list[str]:
        """What a caller should know beyond the types."""
        constants = ", ".join(f"{each.name}={each.text}" for each in self.interface.constants)
        return list(filter(None, (self.summary, constants and f"Compiled in: {constants}.")))


@dataclass(frozen=True)
class Emitted:
    """The texts of a bundle's own `files`, and which of them play each part. `support` names files that bundles share.

    `flags` are the compiler's for the variants' `sources`. A launcher that embeds its sources has None.
    """

    files: Mapping[str, str]
    header: str
    launcher: str
    sources: tuple[str, ...]
    support: tuple[str, ...]
    flags: tuple[str, ...] | None = None


def support_text(name: str) -> str:
    return (resources.files("tilecast.export") / "support" / name).read_text(encoding="utf-8")


def as_text(lines: Iterable[str]) -> str:
    return "".join(f"{piece}\n" for line in lines for piece in _wrapped(line))


def _wrapped(line: str) -> list[str]:
    """Breaks a long statement after commas that are not within a string or a comment."""
    if len(line) <= WIDTH:
        return [line]
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    lines: list[str] = []
    start, last, quoted, escaped = 0, 0, False, False
    for place, character in enumerate(line):
        quoted ^= character == '"' and not escaped
        if not quoted and line.startswith("//", place):
            break
        escaped = character == "\\" and not escaped
        if place - start + len(indent) * bool(lines) >= WIDTH and last > start:
            lines.append(line[start:last].rstrip())
            start = last
        if not quoted and line[place - 1 : place + 1] == ", ":
            last = place + 1
    return [(indent if k else "") + each for k, each in enumerate([*lines, line[start:]])]
