"""The errors that users see, and the places in their code that errors point at."""

from dataclasses import dataclass
from pathlib import PurePath

RAISED_AT = "_raised_in_kernel_at"
"""The attribute that holds the `Location` of a kernel's own `raise`, on the exception that it lets through."""


@dataclass(frozen=True)
class Location:
    """A line of the user's Python. `columns` are the characters of `text` to underline."""

    file: str
    line: int
    text: str
    columns: tuple[int, int] | None = None

    @property
    def label(self) -> str:
        return f"{PurePath(self.file).name}:{self.line}"

    def excerpt(self) -> str:
        indent = len(self.text) - len(self.text.lstrip())
        start, stop = self.columns or (indent, len(self.text.rstrip()))
        prefix = f"  {self.label}    "
        return f"{prefix}{self.text.strip()}\n{' ' * (len(prefix) + start - indent)}{'^' * max(stop - start, 1)}"


class Error(Exception):
    """The base of every error that tilecast raises on purpose."""

    def __init__(self, message: str, hint: str | None = None, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.location = location
        self.callers: list[Location] = []

    def __str__(self) -> str:
        lines = [self.message]
        if self.location:
            lines.append(self.location.excerpt())
        lines += [f"  called from {caller.label}    {caller.text.strip()}" for caller in self.callers]
        if self.hint:
            lines.append(f"  {self.hint}")
        return "\n".join(lines)


class KernelError(Error):
    """The kernel's text breaks a rule of the language."""


class ArgumentError(Error):
    """A call's arguments do not suit the kernel."""


class UnsupportedError(Error):
    """The target cannot do what the kernel asks."""


class DeviceError(Error):
    """A device, its driver or its compiler is missing or has failed."""
