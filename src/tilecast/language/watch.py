"""Notices changes to the Python objects that a trace has read."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from operator import is_
from types import CellType, FunctionType
from typing import Any
from weakref import ProxyTypes

import numpy as np

from tilecast.language.reach import Reach, contents, is_large

_MISSING = object()
_LARGEST_ARRAY = 1 << 16
"""In bytes, for an array that a kernel could reach and has not named. Comparing more would slow every call."""


def _is_ours(namespace: Mapping[str, object]) -> bool:
    """tilecast's own modules do not change, and watching them would slow each call of `tilecast.kernels`."""
    return str(namespace.get("__name__")).startswith("tilecast.")


class Snapshot:
    """The contents of every mutable object that some values lead to."""

    def __init__(self, values: Iterable[object] = ()) -> None:
        self.objects: dict[int, tuple[object, list[object]]] = {}
        self.arrays: dict[int, tuple[Any, bytes]] = {}
        self.iterators: dict[int, object] = {}
        self.add(values)

    def add(self, values: Iterable[object], *, only_small: bool = False) -> None:
        pending = list(values)
        while pending:
            item = pending.pop()
            if only_small and (type(item) in ProxyTypes or is_large(item)):
                continue
            if isinstance(item, tuple):
                pending += item
            elif isinstance(item, Iterator):
                self.iterators[id(item)] = item
            elif isinstance(item, np.ndarray):
                if item.nbytes <= _LARGEST_ARRAY:
                    self.arrays.setdefault(id(item), (item, item.tobytes()))
            elif id(item) not in self.objects and (parts := contents(item)) is not None:
                self.objects[id(item)] = item, parts
                pending += parts

    def add_arrays(self, values: Iterable[object]) -> None:
        """Watches the arrays among some values, however large they are."""
        self.arrays |= {id(each): (each, each.tobytes()) for each in values if isinstance(each, np.ndarray)}

    def changed(self) -> object | None:
        for item, before in self.objects.values():
            now = contents(item) or []
            if len(now) != len(before) or not all(map(is_, now, before)):
                return item
        return next((array for array, before in self.arrays.values() if array.tobytes() != before), None)


class Dependencies:
    """The globals, closure cells and helpers that a trace has read."""

    def __init__(self) -> None:
        self.names: dict[tuple[int, str], tuple[Mapping[str, object], str]] = {}
        self.attributes: dict[tuple[int, str], tuple[object, str]] = {}
        self.arrays: list[object] = []
        self.handed: list[object] = []
        self.reach = Reach()

    def array(self, value: object) -> None:
        """Notes a large array that the kernel has used, or a view of one. Small ones are watched unasked."""
        if isinstance(value, np.ndarray) and max(value.nbytes, getattr(value.base, "nbytes", 0)) > _LARGEST_ARRAY:
            self.arrays.append(value)

    def name(self, namespace: Mapping[str, object], name: str) -> None:
        if not _is_ours(namespace):
            self.names[id(namespace), name] = namespace, name

    def cell(self, cell: CellType) -> None:
        with suppress(ValueError):  # the cell is empty
            _ = cell.cell_contents
            self.attributes[id(cell), ""] = cell, "cell_contents"

    def home(self, function: object) -> None:
        """Takes a function's package for the user's own code, even if it is installed."""
        self.reach.homes.add(str(getattr(function, "__module__", None)).partition(".")[0])

    def helper(self, function: FunctionType) -> None:
        for name in () if _is_ours(function.__globals__) else ("__code__", "__defaults__", "__kwdefaults__"):
            self.attributes[id(function), name] = function, name

    def unseen(self, *values: object) -> None:
        """Notes a function that Python itself runs, and what it is given."""
        self.handed += values

    def _follow(self, values: Iterable[object], read: list[object]) -> None:
        """Notes what the code that `values` lead to may have read. Most kernels lead to no such code."""
        self.reach.extend(values)
        if self.reach.functions:
            self.reach.extend(read)  # an operator may have handed it any of them
        while self.reach.names:
            self.name(*self.reach.names.pop())
        while self.reach.functions:
            self.helper(function := self.reach.functions.pop())
            for cell in function.__closure__ or ():
                self.cell(cell)

    def _values(self) -> list[object]:
        named = [space.get(name) for space, name in self.names.values()]
        return named + [getattr(owner, name) for owner, name in self.attributes.values()]

    def checker(self, arguments: Collection[object]) -> Callable[[], bool]:
        """A function that says whether the compile-time `arguments`, and all that was noted since the last such
        function was made, are still as they are now.
        """
        read = [*arguments, *(space.get(name) for space, name in self.names.values())]
        read += [owner.cell_contents for owner, _ in self.attributes.values() if isinstance(owner, CellType)]
        self._follow([*self.handed, *self.reach.implicit(read)], read)
        likely = self._values()
        # Most of an object's operators never run, so the large things that they name are not compared.
        while operators := self.reach.operators:
            self.reach.operators = []
            self._follow(operators, read)
        names = tuple((space, name, space.get(name, _MISSING)) for space, name in self.names.values())
        attributes = tuple((owner, name, getattr(owner, name)) for owner, name in self.attributes.values())
        snapshot = Snapshot([*arguments, *likely])
        snapshot.add_arrays([*self.arrays, *likely])
        snapshot.add(self._values(), only_small=True)
        mutable = bool(snapshot.objects or snapshot.arrays)
        self.names, self.attributes, self.arrays, self.handed = {}, {}, [], []

        def is_current() -> bool:
            for space, name, value in names:
                if space.get(name, _MISSING) is not value:
                    return False
            for owner, name, value in attributes:
                if getattr(owner, name) is not value:
                    return False
            return not mutable or snapshot.changed() is None

        return is_current
