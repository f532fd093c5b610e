"""Finds the code that Python may run by itself during a trace, and the names that such code may read.

The tracer sees only the functions that it interprets. Python runs others: a property, an operator's method, a function
given to `map`. They are found from the objects that lead to them, and read from their bytecode, since a trace or
profile hook would slow all tracing and displace a debugger's.
"""

import dis
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from importlib.util import resolve_name
from types import BuiltinMethodType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any
from weakref import ProxyTypes

from tilecast.language.source import nested_codes

_LIBRARIES = {"numpy", "ml_dtypes", *sys.stdlib_module_names} - {"__main__"}
_MAKING = {"__new__", "__init__", "__post_init__"}
_CALLED = {*_MAKING, "__call__"}
"""These run only through a call, which the tracer sees."""

_IDLE = {"__repr__", "__del__", "__annotate_func__"}
"""No kernel rests on these, and what they name may change at every call."""

MOST_PARTS = 4096
"""Of a container that is searched for code, or that only an operator names. More would slow every call."""

Namespace = Mapping[str, object]


def is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES or module == "tilecast"


def contents(item: Any) -> list[Any] | None:
    """The parts of a mutable object."""
    if isinstance(item, list | set | deque):
        return list(item)
    if isinstance(item, dict):
        return [*item, *item.values()]
    if isinstance(item, ModuleType | type | FunctionType) or type(item).__module__.startswith("tilecast."):
        return None
    if isinstance(item, MethodType | BuiltinMethodType):
        return [item.__self__]
    if isinstance(item, partial):
        return [item.func, item.args, item.keywords]
    slots = [getattr(item, name, None) for name in _slot_names(type(item).__mro__)]
    return [*slots, *vars(item).values()] if hasattr(item, "__dict__") else slots or None


@lru_cache(maxsize=256)
def _slot_names(classes: tuple[type, ...]) -> list[str]:
    members = (pair for each in classes if "__slots__" in vars(each) for pair in vars(each).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def is_large(item: object) -> bool:
    return isinstance(item, tuple | list | set | frozenset | dict | deque) and len(item) > MOST_PARTS


def _parts(item: Any) -> Iterable[object]:
    """What an object leads to, without running any code."""
    if is_large(item):
        return ()
    if isinstance(item, tuple | frozenset):
        return item
    if isinstance(item, property):
        return item.fget, item.fset
    if isinstance(item, MethodType | staticmethod | classmethod):
        return item.__func__, getattr(item, "__self__", None)
    if type(item).__module__.startswith("tilecast."):
        return [getattr(item, "__dict__", {}).get("__wrapped__")]  # the function of a kernel or of `jit`
    return contents(item) or ()


def leading_from(values: Iterable[object], seen: dict[int, object]) -> Iterator[object]:
    """`values` and their parts at any depth, but for numbers and those in `seen`, which they join."""
    pending = list(values)
    while pending:
        item = pending.pop()
        if type(item) not in (int, float, *ProxyTypes) and id(item) not in seen:
            seen[id(item)] = item
            yield item
            pending += _parts(item)


@dataclass(frozen=True)
class _Reads:
    """`attributes` has the code's strings too, which `getattr` may take."""

    globals: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]


@lru_cache(maxsize=1024)
def _reads(code: CodeType) -> _Reads:
    names, attributes, imports = set(), set(), set()
    for each in nested_codes(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for k, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                imports |= {"." * steps[k - 2].argval + step.argval, step.argval.partition(".")[0]}
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names.add(step.argval)
            elif step.opcode in dis.hasname and not step.opname.startswith("STORE"):
                attributes.add(step.argval)
        attributes.update(item for item in leading_from(each.co_consts, {}) if isinstance(item, str))
    return _Reads(frozenset(names), frozenset(attributes), frozenset(imports))


class Reach:
    """All that code may read once it is given some values.

    An attribute counts if any of that code names it, on any class or module that any of it leads to.
    """

    def __init__(self) -> None:
        self.homes: set[str] = set()  # the modules and packages that count even if they are installed
        self.functions: list[FunctionType] = []
        self.names: list[tuple[Namespace, str]] = []
        self.operators: list[object] = []  # special methods that have been met, and not yet followed
        self._attributes: set[str] = set()
        self._unread: dict[int, tuple[Any, set[str]]] = {}  # each owner, and its attributes that do not count yet
        self._computes_names = False
        self._remakes = False  # whether code may call the class of an object that it holds
        self._seen: dict[int, object] = {}

    def implicit(self, values: Iterable[object]) -> list[object]:
        """Those objects among some values, at any depth, that run a user's code without being called."""
        return [
            item
            for item in leading_from(values, {})
            if not isinstance(item, FunctionType)
            if isinstance(item, property) or any(self._special(vars(owner)) - _CALLED for owner in self._owners(item))
        ]

    def extend(self, values: Iterable[object]) -> None:
        pending = list(values)
        while pending:
            reached, pending = list(leading_from(pending, self._seen)), []
            for item in reached:
                if isinstance(item, str):
                    self._attributes.add(item)
                elif isinstance(item, FunctionType):
                    pending += self._enter(item)
                for owner in self._owners(item):
                    if id(owner) not in self._unread:
                        self._unread[id(owner)] = owner, set(vars(owner))
                        special = self._special(vars(owner))
                        pending += self._read(vars(owner), special & {"__call__"})
                        self.operators += self._read(vars(owner), special - _CALLED)
                    if isinstance(item, type):
                        pending += self._read(vars(owner), self._special(vars(owner)) & _MAKING)
                        # A dataclass's constructor holds its default factories.
                        pending.append(vars(owner).get("__init__"))
            for owner, unread in self._unread.values():
                names = unread & self._attributes
                if self._computes_names and isinstance(owner, type):  # as in `getattr(self, f"step_{kind}")`
                    names |= {name for name in unread if not name.startswith("__")}
                names |= unread & _MAKING if self._remakes else set()
                pending += self._read(vars(owner), names)
                unread -= names

    def _read(self, namespace: Namespace, names: Iterable[str]) -> list[object]:
        present = [name for name in names if name in namespace]
        self.names += [(namespace, name) for name in present]
        return [namespace[name] for name in present]

    def _enter(self, function: FunctionType) -> list[object]:
        """What a function leads to. A library's may be a decorator's wrapper, which holds a user's."""
        found: list[object] = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                found.append(cell.cell_contents)
        self._remakes |= function is replace
        if not self._is_written_by_user(function):
            return found
        self.functions.append(function)
        reads, namespace = _reads(function.__code__), function.__globals__
        self._attributes |= reads.attributes
        self._computes_names |= "getattr" in reads.globals
        self._remakes |= "type" in reads.globals or not reads.attributes.isdisjoint(("__class__", "replace"))
        for name in reads.imports:
            with suppress(ImportError):  # a relative import outside a package
                found.append(sys.modules.get(resolve_name(name, namespace.get("__package__"))))
        names = reads.globals | reads.attributes if "globals" in reads.globals else reads.globals
        return [*found, function.__defaults__, function.__kwdefaults__, *self._read(namespace, names)]

    def _owners(self, item: object) -> list[Any]:
        """A user's classes, modules and functions that an attribute of `item` may come from."""
        if isinstance(item, FunctionType):
            return [item] if self._is_written_by_user(item) else []
        if isinstance(item, ModuleType):
            return [item] if self._is_users(item.__name__) else []
        classes = (*type(item).__mro__, *(item.__mro__ if isinstance(item, type) else ()))
        return [each for each in classes if self._is_users(each.__module__)]

    def _special(self, namespace: Namespace) -> set[str]:
        """The special methods that a user has written."""
        members = ((name, each) for name, each in namespace.items() if name.startswith("__") and name.endswith("__"))
        return {
            name
            for name, member in members
            if name not in _IDLE
            if callable(member) or isinstance(member, classmethod)
            if any(isinstance(x, FunctionType) and self._is_written_by_user(x) for x in _unwrapped(member))
        }

    def _is_written_by_user(self, function: FunctionType) -> bool:
        """Not by `dataclass` or `namedtuple`, nor a kernel's own lambda, whose globals note what it reads."""
        module = str(function.__globals__.get("__name__"))
        made = function.__code__.co_qualname.startswith("__create_fn__") or module.startswith("namedtuple_")
        return not made and type(function.__globals__) is dict and self._is_users(module)

    def _is_users(self, module: str) -> bool:
        """A walk through a package such as PyTorch would find thousands of names to compare at each call."""
        package = str(module).partition(".")[0]
        if package in _LIBRARIES or package == "tilecast":
            return False
        file = str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__"))
        return module in self.homes or package in self.homes or not ("site-packages" in file or "dist-packages" in file)


def _unwrapped(member: object) -> Iterator[object]:
    """A method, and what each of its decorators wraps."""
    for _ in range(16):
        yield member
        try:
            member = member.__wrapped__  # type: ignore[attr-defined]
        except Exception:  # a user's `__getattr__` may raise anything
            return
