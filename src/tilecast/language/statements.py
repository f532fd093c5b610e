"""Runs a function's statements on symbolic values."""

import ast
import importlib
import operator
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from tilecast.errors import RAISED_AT, KernelError
from tilecast.language import host, loops
from tilecast.language.arrays import ArrayShape
from tilecast.language.branches import branch, negation, unless_left
from tilecast.language.context import current
from tilecast.language.frames import BREAK, CONTINUE, FLAGS, RESULT, RETURN, Frame
from tilecast.language.symbols import Symbol, Tile, spell

_IN_PLACE: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.iadd,
    ast.Sub: operator.isub,
    ast.Mult: operator.imul,
    ast.MatMult: operator.imatmul,
    ast.Div: operator.itruediv,
    ast.FloorDiv: operator.ifloordiv,
    ast.Mod: operator.imod,
    ast.Pow: operator.ipow,
    ast.LShift: operator.ilshift,
    ast.RShift: operator.irshift,
    ast.BitAnd: operator.iand,
    ast.BitOr: operator.ior,
    ast.BitXor: operator.ixor,
}
_REFUSED = {
    "Try": ("`try`", "Check the arguments with `assert`."),
    "TryStar": ("`try`", "Check the arguments with `assert`."),
    "With": ("`with`", "Move it outside the kernel."),
    "Match": ("`match`", "Use `if` and `elif`."),
    "ClassDef": ("`class`", "Define it outside the kernel."),
    "Global": ("`global`", "Globals are compile-time values, which a kernel only reads."),
    "Nonlocal": ("`nonlocal`", "Return the new value instead."),
    "AsyncFunctionDef": ("`async def`", None),
    "TypeAlias": ("`type`", None),
}


def run(frame: Frame, statements: Sequence[ast.stmt]) -> None:
    builder = current().builder
    for k, statement in enumerate(statements):
        if any(frame.variables[flag] is not False for flag in FLAGS):
            unless_left(frame, lambda: run(frame, statements[k:]))  # noqa: B023
            return
        builder.location = frame.source.line(statement)
        with frame.blaming(statement):
            builder.count_statement()
            _execute(frame, statement)


def _execute(frame: Frame, node: ast.stmt) -> None:
    match node:
        case ast.Expr(value=value):
            frame.evaluate(value)
        case ast.Assign(targets=targets, value=value):
            result = frame.evaluate(value)
            for target in targets:
                _assign(frame, target, result)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            _assign(frame, target, frame.evaluate(value))
        case ast.AugAssign():
            _update(frame, node)
        case ast.If(test=test, body=body, orelse=otherwise):
            branch(frame, frame.evaluate(test, condition=True), lambda: run(frame, body), lambda: run(frame, otherwise))
        case ast.For() | ast.While():
            _loop(frame, node)
        case ast.Break() | ast.Continue():
            frame.variables[BREAK if isinstance(node, ast.Break) else CONTINUE] = True
        case ast.Return(value=returned):
            result = None if returned is None else frame.evaluate(returned)
            frame.variables.update({RESULT: result, RETURN: True})
        case ast.Assert():
            _assert(frame, node)
        case ast.Raise(exc=ast.expr() as exception):
            _raise(frame.evaluate(exception))
        case ast.FunctionDef():
            from tilecast.language.calls import define

            frame.bind(node.name, define(frame, node))
        case ast.Import() | ast.ImportFrom(level=0):
            _import(frame, node)
        case ast.Delete(targets=targets) if all(isinstance(each, ast.Name) for each in targets):
            for each in targets:
                del frame.variables[each.id]  # type: ignore[attr-defined]
        case ast.Pass() | ast.AnnAssign():
            pass
        case _:
            what, hint = _REFUSED.get(type(node).__name__, (f"this form of `{ast.unparse(node).split()[0]}`", None))
            raise KernelError(f"{what} is not supported in a kernel", hint)


def _assign(frame: Frame, target: ast.expr, value: Any) -> None:
    with frame.blaming(target):
        match target:
            case ast.Name(id=name):
                frame.bind(name, value)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                for each, item in zip(targets, _unpacked(targets, value)):
                    _assign(frame, each.value if isinstance(each, ast.Starred) else each, item)
            case ast.Subscript(value=owner, slice=key):
                frame.evaluate(owner)[frame.evaluate(key)] = value
            case ast.Attribute(value=owner, attr=name):
                setattr(_settable(frame.evaluate(owner)), name, value)


def _settable(owner: object) -> object:
    if isinstance(owner, Symbol | type | ModuleType):
        raise KernelError("assigning to this attribute is not supported in a kernel", "Assign to a variable instead.")
    return owner


def _unpacked(targets: Sequence[ast.expr], value: Any) -> list[Any]:
    items = list(value)
    star = next((k for k, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
    if len(items) != len(targets) if star is None else len(items) < len(targets) - 1:
        if isinstance(value, ArrayShape):
            raise value.wrong_rank(str(len(targets)) if star is None else f"at least {len(targets) - 1}")
        raise KernelError(f"{len(items)} values cannot be unpacked into {len(targets)} names")
    if star is None:
        return items
    end = len(items) - (len(targets) - star - 1)
    return [*items[:star], items[star:end], *items[end:]]


def _update(frame: Frame, node: ast.AugAssign) -> None:
    combine = _IN_PLACE[type(node.op)]
    match node.target:
        case ast.Name(id=name):
            frame.bind(name, combine(frame[name], frame.evaluate(node.value)))
        case ast.Subscript(value=container, slice=subscript):
            owner, key = frame.evaluate(container), frame.evaluate(subscript)
            owner[key] = combine(owner[key], frame.evaluate(node.value))
        case ast.Attribute(value=container, attr=name):
            owner = _settable(frame.evaluate(container))
            setattr(owner, name, combine(getattr(owner, name), frame.evaluate(node.value)))


def _loop(frame: Frame, node: ast.For | ast.While) -> None:
    if isinstance(node, ast.While):
        loops.run_while(frame, node, lambda: run(frame, node.body))
    else:

        def step(item: object) -> None:
            _assign(frame, node.target, item)
            run(frame, node.body)

        loops.run_for(frame, node, frame.evaluate(node.iter), step)
    broke, frame.variables[BREAK] = frame.variables[BREAK], False
    if node.orelse:
        branch(frame, negation(broke), lambda: run(frame, node.orelse), lambda: None)


def _assert(frame: Frame, node: ast.Assert) -> None:
    tracing = current()
    # Where nothing can have an effect, `and` and `or` need not short-circuit, so they do not split variants.
    with tracing.setting(asserting=not any(isinstance(each, ast.Call | ast.IfExp) for each in ast.walk(node.test))):
        holds = frame.evaluate(node.test, condition=True)
    if holds is True:
        return
    if isinstance(holds, Tile) or tracing.conditional:
        raise KernelError(
            "`assert` is checked before the grid starts, so it cannot depend on what a program computes",
            "Assert on sizes and scalar arguments, outside any run-time `if`.",
        )
    message = f"the kernel asserts `{ast.unparse(node.test)}`, which does not hold"
    host.require(holds, message if node.msg is None else str(frame.evaluate(node.msg)))


def _raise(exception: Any) -> None:
    tracing = current()
    if tracing.conditional:
        raise KernelError("`raise` is not supported under a run-time condition", "Store a flag in an array instead.")
    error = exception() if isinstance(exception, type) else exception
    error.args = tuple(spell(each) if isinstance(each, str) else each for each in error.args)
    setattr(error, RAISED_AT, tracing.builder.location)
    tracing.raised = error
    raise error


def _import(frame: Frame, node: ast.Import | ast.ImportFrom) -> None:
    from tilecast.language.calls import attribute

    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            module = __import__(node.module or "", fromlist=[alias.name])
            frame.bind(alias.asname or alias.name, attribute(module, alias.name))
        elif alias.asname:
            frame.bind(alias.asname, importlib.import_module(alias.name))
        else:
            frame.bind(alias.name.partition(".")[0], __import__(alias.name))
