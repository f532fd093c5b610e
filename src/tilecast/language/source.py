"""Finds the syntax tree of a Python function, and the places in its text."""

import ast
import dis
import linecache
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from tilecast.errors import Location

Definition = ast.FunctionDef | ast.Lambda
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class Source:
    """A parsed file, notebook cell or string."""

    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.lines = text.split("\n")
        self.compiled: dict[tuple[ast.AST, bool], CodeType] = {}
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it first read this text
            self.tree = ast.parse(text, file)
            module = compile(text, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        self.codes = list(nested_codes(module))

    def location(self, node: Any) -> Location:
        return self.span(node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)

    def line(self, node: Any) -> Location:
        return self.span(node.lineno, None, None, None)

    def span(self, line: int, last_line: int | None, start: int | None, stop: int | None) -> Location:
        """Python counts columns in bytes of UTF-8."""
        text = self.lines[line - 1].rstrip()
        if start is None:
            return Location(self.file, line, text)
        first, last = (len(text.encode()[:at].decode(errors="ignore")) for at in (start, stop))
        return Location(self.file, line, text, (first, last if last_line == line else len(text)))

    def find(self, code: CodeType) -> Definition | None:
        """The definition that `code` was compiled from, unless the text has changed since."""
        twins = [x for x in self.codes if (x.co_name, x.co_firstlineno) == (code.co_name, code.co_firstlineno)]
        rewritten = any(  # pytest rewrites `assert`
            name.startswith("@py") for each in nested_codes(code) for name in each.co_names + each.co_varnames
        )
        if not any(rewritten or twin == code or _essence(twin) == _essence(code) for twin in twins):
            return None
        found = [node for node in _around(self.tree, code.co_firstlineno) if _begins(node, code)]
        if len(found) > 1:
            found = [node for node in found if isinstance(node, ast.Lambda) and _holds(node.body, code)]
        return found[-1] if found else None


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def _essence(code: CodeType) -> list[object]:
    """The names, constants and operators of some code, which do not depend on what was compiled along with it."""
    steps = (step for each in nested_codes(code) for step in dis.get_instructions(each))
    return [
        step.argval if isinstance(step.argval, str) else step.argrepr
        for step in steps
        if step.argrepr and step.opcode not in dis.hasjrel and not isinstance(step.argval, CodeType | frozenset)
    ]


def _around(tree: ast.AST, line: int) -> Iterator[Definition]:
    """The definitions in the statements that hold a line, outermost first."""
    pending = [tree]
    for node in pending:
        if isinstance(node, ast.stmt):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            if not first <= line <= (node.end_lineno or line):
                continue
        if isinstance(node, Definition):
            yield node
        pending += ast.iter_child_nodes(node)


def _begins(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno
    first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
    return node.name == code.co_name and first == code.co_firstlineno


def _holds(body: ast.expr, code: CodeType) -> bool:
    """Whether `code` has an instruction that lies within `body`, and none that lies outside it."""
    places: list[Any] = [at for at in code.co_positions() if None not in at and at[2:] != (0, 0)]
    first, last = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    inside = [first <= (line, start) and (last_line, stop) <= last for line, last_line, start, stop in places]
    return bool(inside) and all(inside)


@lru_cache(maxsize=64)
def _parsed(file: str, text: str) -> Source | None:
    try:
        return Source(file, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    except (SyntaxError, ValueError):
        return None


_KEPT: WeakKeyDictionary[FunctionType, list[str]] = WeakKeyDictionary()
_FOUND: WeakKeyDictionary[FunctionType, tuple[CodeType, Source, Definition]] = WeakKeyDictionary()


def _lines(function: FunctionType) -> list[str]:
    """Python imports a file whose comments are not valid UTF-8, but `linecache` cannot read it."""
    file = function.__code__.co_filename
    with suppress(SyntaxError, UnicodeError):
        if lines := linecache.getlines(file, function.__globals__):
            return lines
    read = getattr(function.__globals__.get("__loader__"), "get_data", lambda path: Path(path).read_bytes())
    try:
        return [read(file).decode(errors="replace")]
    except (OSError, ValueError):
        return []


def keep_source(function: object) -> None:
    """Holds on to a function's text, which may be edited or deleted before it is first traced."""
    if isinstance(function, FunctionType):
        linecache.checkcache(function.__code__.co_filename)
        _KEPT[function] = _lines(function)


def _candidates(function: FunctionType) -> Iterator[list[str]]:
    file = function.__code__.co_filename
    yield _KEPT.get(function, [])
    yield _lines(function)
    linecache.checkcache(file)
    yield _lines(function)
    if file == "<string>" and "-c" in sys.orig_argv[:-1]:
        yield [sys.orig_argv[sys.orig_argv.index("-c") + 1]]


def definition_of(function: FunctionType) -> tuple[Source, Definition] | None:
    code = function.__code__
    if (known := _FOUND.get(function)) and known[0] is code:
        return known[1:]
    for lines in _candidates(function):
        source = _parsed(code.co_filename, "".join(x if x.endswith("\n") else x + "\n" for x in lines))
        if source and (node := source.find(code)):
            _FOUND[function] = code, source, node
            return source, node
    return None


def own_nodes(statements: Any) -> Iterator[ast.AST]:
    """Every node of some statements, but for those inside the functions and classes that they define."""
    pending = list(statements)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def assigned_names(statements: Any) -> list[str]:
    names = set()
    for node in own_nodes(statements):
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.FunctionDef(name=name):
                names.add(name)
            case ast.alias(name=name, asname=alias):
                names.add(alias or name.partition(".")[0])
    return sorted(names)
