"""Sorts the arguments of a jitted function into arrays, run-time scalars and a key."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilecast.array import creation
from tilecast.array.core import Array
from tilecast.array.evaluation import evaluate
from tilecast.array.graph import Cell, stored
from tilecast.array.memory import Storage, advanced
from tilecast.array.strided import dense
from tilecast.devices import find_device
from tilecast.devices.plan import ALIGNMENT
from tilecast.errors import Error
from tilecast.runtime.arguments import plain, static_key
from tilecast.runtime.libraries import library_of
from tilecast.runtime.operand import Spec


class Input(NamedTuple):
    """The elements of a cell, from `start` on, that a trace takes for a whole storage."""

    cell: Cell
    storage: Storage
    start: int
    length: int

    @property
    def misalignment(self) -> int:
        return (self.storage.misalignment + self.start * self.cell.node.dtype.itemsize) % ALIGNMENT

    @property
    def handle(self) -> Any:
        return advanced(self.storage.handle, self.start * self.cell.node.dtype.itemsize)


def map_tree(function: Callable[[Any, bool], Any], tree: Any, in_tuple: bool = False) -> Any:
    """Rebuilds lists, tuples and dicts. `function` takes each leaf, and whether a tuple holds it."""
    if type(tree) is list:
        return [map_tree(function, each) for each in tree]
    if type(tree) is dict:
        return {name: map_tree(function, each) for name, each in tree.items()}
    if isinstance(tree, tuple):
        items = [map_tree(function, each, in_tuple=True) for each in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)
    return function(tree, in_tuple)


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_tree(lambda leaf, _: leaves.append(leaf), tree)
    return leaves


def is_scalar(leaf: Any, in_tuple: bool) -> bool:
    return not in_tuple and (
        type(leaf) in (int, float) or (isinstance(leaf, np.generic) and type(plain(leaf)) in (int, float))
    )


class Arguments:
    """`arrays` and `scalars` are in the order in which `map_tree` meets them. `objects` are known by their identity.

    An array that some jitted function has captured is also known by its identity, and is no input.
    """

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.tree = [list(args), dict(kwargs)]
        self.arrays: list[Array] = []
        self.scalars: list[Any] = []
        self.objects: list[object] = []
        self._converted: dict[int, Array] = {}
        structure = (
            *[self._visit(each, False) for each in args],
            *[(k, self._visit(x, False)) for k, x in kwargs.items()],
        )
        self.inputs: dict[Cell, Input] = {}
        cells = [each._cell for each in self.arrays]
        alone = len(set(cells)) == len(cells)
        self.key = structure, *[self._place(array, cell, alone) for array, cell in zip(self.arrays, cells)]

    def _visit(self, value: Any, in_tuple: bool) -> object:
        if type(value) is Array:
            self.arrays.append(value)
            return Array
        if is_scalar(value, in_tuple):
            self.scalars.append(plain(value))
            return type(self.scalars[-1])
        if type(value) is dict:
            return dict, *[(static_key(name), self._visit(each, False)) for name, each in value.items()]
        if type(value) is list or isinstance(value, tuple):
            return type(value), *[self._visit(each, type(value) is not list) for each in value]
        if library_of(value):
            if id(value) not in self._converted:
                self._converted[id(value)] = _shared(value)
            return self._visit(self._converted[id(value)], in_tuple)
        self.objects.append(value)
        try:
            return static_key(value)
        except Error:
            return object, id(value)

    def _place(self, array: Array, cell: Cell, alone: bool) -> Hashable:
        layout, storage = array._layout, evaluate(cell.node)
        if cell.pinned:
            return cell, layout
        if cell not in self.inputs:
            # Rows of one matrix share a trace, where an address can carry the offset.
            low, high = (
                layout.reach
                if alone and storage.device.has_addresses
                else (-layout.offset, cell.node.size - layout.offset)
            )
            self.inputs[cell] = Input(cell, storage, layout.offset + low, high - low)
        found = self.inputs[cell]
        number = 0 if alone else list(self.inputs).index(cell)
        facts = storage.device, storage.read_only, found.length, found.misalignment
        return number, array.dtype, layout.shape, layout.strides, layout.offset - found.start, facts


def _shared(value: Any) -> Array:
    if isinstance(value, Spec):
        storage = Storage(find_device("cpu"), dense(value.shape).size * value.dtype.itemsize)
        return Array(Cell(stored(storage, value.dtype)), dense(value.shape))
    return creation.asarray(value, copy=False)
