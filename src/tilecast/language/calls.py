"""Calls from a kernel: a user's functions are traced statement by statement, and some of Python's are replaced."""

import ast
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

from tilecast.errors import Error, KernelError
from tilecast.language import advice, statements
from tilecast.language.arithmetic import apply
from tilecast.language.branches import any_of, branch, condition, negation
from tilecast.language.context import current
from tilecast.language.frames import RESULT, RETURN, Frame, usable
from tilecast.language.intercepts import replacement
from tilecast.language.operands import is_numeric, level_of, operand
from tilecast.language.promotion import BOOL
from tilecast.language.reach import is_library
from tilecast.language.source import Definition, Source, assigned_names, definition_of, own_nodes
from tilecast.language.symbols import Numeric

_PLAIN_ONLY = (ast.Yield, ast.YieldFrom, ast.Try, ast.With, ast.Match)
"""Python itself runs a helper that holds one of these. A run-time condition within it is then an error."""
_DEEPEST = 40
_IMMUTABLE_TYPE = 1 << 8  # CPython's flag on the types that it defines itself


def interpret(source: Source, node: Definition, outer: Frame | FunctionType, arguments: Mapping[str, Any]) -> Any:
    tracing = current()
    if len(tracing.frames) >= _DEEPEST:
        raise KernelError(f"calls are nested more than {_DEEPEST} deep", "Recursion must end on compile-time values.")
    body = node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node.body)]
    frame = Frame(source, outer, {*arguments, *_local_names(node)})
    frame.update(_hooks(frame))
    for loop in _loops(node):
        tracing.reached.setdefault(loop, False)
    for name, value in arguments.items():
        frame.bind(name, value)
    location = tracing.builder.location
    caller = location if tracing.frames else None
    tracing.frames.append(frame)
    try:
        statements.run(frame, body)
        if frame.variables[RETURN] is not True:
            statements.run(frame, [ast.copy_location(ast.Return(None), body[-1])])
    except Error as error:
        if caller is not None and caller not in error.callers:
            error.callers.append(caller)
        raise
    finally:
        tracing.frames.pop()
        tracing.builder.location = location
    return usable(frame.variables[RESULT])


@functools.lru_cache(maxsize=256)
def _local_names(node: Definition) -> list[str]:
    return assigned_names(node.body if isinstance(node.body, list) else [node.body])


@functools.lru_cache(maxsize=256)
def _loops(node: Definition) -> list[ast.For]:
    return [each for each in ast.walk(node) if isinstance(each, ast.For)]


@functools.lru_cache(maxsize=256)
def _is_plain_only(node: Definition) -> bool:
    return any(isinstance(each, _PLAIN_ONLY) for each in own_nodes(ast.iter_child_nodes(node)))


def bind(like: Callable[..., Any], name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    try:
        bound = inspect.signature(like, follow_wrapped=False).bind(*arguments, **keywords)
    except TypeError as error:
        raise KernelError(f"the arguments do not suit {name}(): {error}") from None
    bound.apply_defaults()
    return bound.arguments


@dataclass(eq=False)
class _Nested:
    """A function that a `def` inside a kernel has made. `header` is a lambda with its params and their defaults."""

    frame: Frame
    node: ast.FunctionDef
    header: Callable[..., Any]

    @property
    def __name__(self) -> str:
        return self.node.name

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        bound = bind(self.header, self.node.name, arguments, keywords)
        return interpret(self.frame.source, self.node, self.frame, bound)


def define(frame: Frame, node: ast.FunctionDef) -> Any:
    decorators = [frame.evaluate(each) for each in node.decorator_list]
    header = ast.fix_missing_locations(ast.copy_location(ast.Lambda(node.args, ast.Constant(None)), node))
    function: Any = _Nested(frame, node, frame.evaluate(header))
    for decorator in decorators[::-1]:
        function = call(decorator, function)
    return function


def _unseen(function: Any) -> Callable[..., Any]:
    """Lets Python run a function, which may call or read whatever it is given."""

    def run(*arguments: Any, **keywords: Any) -> Any:
        current().dependencies.unseen(function, *arguments, *keywords.values())
        return function(*arguments, **keywords)

    return run


def _traced(function: FunctionType) -> Callable[..., Any]:
    module = function.__globals__.get("__name__") or ""
    if module.startswith("tilecast.language"):
        return functools.partial(advice.call_explained, function)
    if isinstance(function.__globals__, Frame):
        return function
    if is_library(module):
        return _unseen(function)
    dependencies = current().dependencies
    dependencies.home(function)
    dependencies.helper(function)
    found = definition_of(function)
    uses_super = "__class__" in function.__code__.co_freevars
    if found is None or uses_super or _is_plain_only(found[1]):
        return _unseen(function)
    return lambda *x, **keywords: interpret(*found, function, bind(function, function.__name__, x, keywords))


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    if function is isinstance or function is issubclass:
        return replacement(function) or function
    if (other := replacement(function)) is not None:
        return _unseen(other)
    if isinstance(function, FunctionType):
        return _traced(function)
    if isinstance(function, MethodType):
        return functools.partial(callee(function.__func__), function.__self__)
    if isinstance(function, functools.partial):
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    module = type(function).__module__
    if module.startswith("tilecast.runtime") and hasattr(function, "__wrapped__"):
        return callee(function.__wrapped__)  # a kernel that another calls is a helper like any other
    method = inspect.getattr_static(type(function), "__call__", None)
    if isinstance(method, FunctionType) and not isinstance(function, type):
        return functools.partial(_traced(method), function)
    return _unseen(function)


def call(function: Any, *arguments: Any, **keywords: Any) -> Any:
    return callee(function)(*arguments, **keywords)


def attribute(owner: object, name: str) -> Any:
    try:
        value = getattr(owner, name)
    except AttributeError as error:
        raise advice.missing_attribute(owner, name) or error from None
    if isinstance(owner, FunctionType) or (isinstance(owner, ModuleType) and not is_library(owner.__name__)):
        current().dependencies.name(vars(owner), name)
    elif not type(owner).__module__.startswith("tilecast."):
        current().dependencies.array(value)
        for base in (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__):
            if name in vars(base) and not base.__flags__ & _IMMUTABLE_TYPE:
                current().dependencies.name(vars(base), name)
    return value


def _contains(item: Any, container: Any) -> Any:
    if isinstance(item, Numeric) and isinstance(container, range):
        low, high = sorted((container[0], container[-1])) if container else (1, 0)
        return condition((item >= low) & (item <= high) & ((item - low) % abs(container.step) == 0))
    if isinstance(item, Numeric) and isinstance(container, tuple | list | set | frozenset):
        return any_of([condition(item == each) for each in container if is_numeric(each)])
    return item in container


def _invert(item: Any) -> Any:
    """`~` of a bool is `not`, whether the bool is known while compiling or only later."""
    return apply("logical_not", item) if isinstance(item, bool) else ~item


def _hooks(frame: Frame) -> dict[str, Any]:
    def short_circuit(stop_at: bool, left: Any, right: Callable[[], Any]) -> Any:
        def stopped() -> Any:
            return stop_at if isinstance(left, Numeric) and level_of(operand(left)) == BOOL else left

        return branch(frame, left, *((stopped, right) if stop_at else (right, stopped)))

    return {
        "<and>": functools.partial(short_circuit, False),
        "<or>": functools.partial(short_circuit, True),
        "<choose>": functools.partial(branch, frame),
        "<truth>": condition,
        "<not>": negation,
        "<invert>": _invert,
        "<in>": _contains,
        "<callee>": callee,
        "<attribute>": attribute,
        "<bind>": frame.bind,
    }
