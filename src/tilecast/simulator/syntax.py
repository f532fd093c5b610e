"""The little of C++'s syntax that adapting a kernel's text needs."""

import re
from collections.abc import Callable

from tilecast.errors import DeviceError

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_NOT_CODE = re.compile(rf"//[^\n]*|/\*.*?\*/|{_STRING}|'(?:[^'\\\n]|\\.)+'", re.DOTALL)
_ESCAPES = {"n": "\n", "t": " "}


ASSEMBLY = r"\b(?P<assembly>(?:asm|__asm__)(?:\s+(?:volatile|__volatile__))?\s*\()"


class CannotRun(Exception):
    """Its message completes `HEADING`."""

    HEADING = "the simulator cannot run"


def replace_each(foreign: re.Pattern[str], text: str, replaced: Callable[[re.Match[str]], tuple[str, int]]) -> str:
    """Keeps every line's number. `replaced` takes a match in the code, and gives new text and where the old ends."""
    code = code_only(text)
    pieces, position = [], 0
    while match := foreign.search(code, position):
        try:
            replacement, end = replaced(match)
        except CannotRun as error:
            number = text.count("\n", 0, match.start()) + 1
            line = text.split("\n")[number - 1].strip()[:160]
            raise DeviceError(f"{error.HEADING} {error}\n    line {number}: {line}") from None
        pieces += [text[position : match.start()], replacement, "\n" * text.count("\n", match.start(), end)]
        position = end
    return "".join([*pieces, text[position:]])


def code_only(text: str) -> str:
    """The text with blanks in place of its comments and literals."""
    return _NOT_CODE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)


def closing_bracket(code: str, start: int) -> int:
    """The position after the bracket that closes the one before `start`."""
    depth = 1
    for bracket in re.compile(r"[()]").finditer(code, start):
        depth += 1 if bracket[0] == "(" else -1
        if not depth:
            return bracket.end()
    raise CannotRun("a bracket that never closes")


def split_outside_brackets(text: str, separator: str) -> list[str]:
    parts, depth, start = [], 0, 0
    for match in re.finditer(rf"[(\[{{}}\]){separator}]", text):
        if match[0] != separator:
            depth += 1 if match[0] in "([{" else -1
        elif depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]


def take_assembly(inside: str, binding: re.Pattern[str]) -> tuple[str, list[re.Match[str]]]:
    """The template within an `asm` statement's brackets, and each of its operands as `binding` matches it."""
    inside = _NOT_CODE.sub(lambda match: " " if match[0].startswith("/") else match[0], inside)
    literals = re.match(rf"(?:\s*{_STRING})+\s*(?=:|$)", inside)
    if not literals:
        raise CannotRun("an asm statement whose text is not a plain string literal")
    template = "".join(literal[1:-1] for literal in re.findall(_STRING, literals[0]))
    template = re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), template)
    sections = split_outside_brackets(inside[literals.end() :], ":")[1:3]
    matches = []
    for operand in (each for section in sections for each in split_outside_brackets(section, ",") if each):
        if not (match := binding.fullmatch(operand)):
            raise CannotRun(f"the asm operand `{operand}`")
        matches.append(match)
    return template, matches
