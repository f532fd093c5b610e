"""Breaks statements that are too long for a line."""

import re

WIDTH = 120

_BREAK = re.compile(r"(?:,|[-+*&|^]?=|&&|\|\||[?:|]) (?<![=!<>]= )|[()\[\]]")
_UNBREAKABLE = re.compile(r"""["'#]|//|/\*""")


def wrapped(line: str) -> list[str]:
    """Each break is within as few brackets as can be. Comments, directives and lines with strings stay whole."""
    if len(line) <= WIDTH or _UNBREAKABLE.search(line):
        return [line]
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    lines = []
    while len(line) > WIDTH and (end := _best_break(line, len(indent))):
        lines.append(line[:end].rstrip())
        line = indent + line[end:]
    return [*lines, line]


def _best_break(line: str, indent: int) -> int | None:
    """The best leaves the rest short enough; then it is the least nested, after a comma, and the last."""
    depth, options = 0, []
    for match in _BREAK.finditer(line, 0, WIDTH + 1):
        if match[0] in "()[]":
            depth += 1 if match[0] in "([" else -1
        elif match.end() > indent:
            options.append((indent + len(line) - match.end() <= WIDTH, -depth, match[0] == ", ", match.end()))
    return max(options)[-1] if options else None
