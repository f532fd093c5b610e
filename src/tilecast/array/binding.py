"""Turns a region into a recipe and its arguments. Axes merge where every array's strides allow."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilecast import dtypes
from tilecast.array.fusion import Access, Region, Use
from tilecast.array.graph import CONSTANT, DATA, GATHER, POSITION, PRODUCT, REDUCE, SCAN, Node, target_of
from tilecast.array.launch import Bound, Window
from tilecast.array.memory import Storage
from tilecast.array.recipes import Recipe, Step
from tilecast.array.strided import Layout
from tilecast.dtypes import DType
from tilecast.targets.target import GpuTarget

SCATTER = "<scatter>"
"""The root of a kernel that stores its first input at the indices that its others give. `detail` is a gather's."""

Gathered = Sequence[tuple[int, int]]

_LONGEST_WHOLE_ROW = 16384
_LONGEST_STRIDED_ROW = 512
_LARGE_WORK, _MOST_FITTED = 1 << 22, 3
_FITTED: defaultdict[Recipe, set[int]] = defaultdict(set)


@dataclass(frozen=True)
class _Axis:
    """Axes of the region, merged. Its strides are those of the `innermost`."""

    size: int
    innermost: int


def bind(region: Region, storage: Storage, place: Layout, rewritten: Node | None = None) -> tuple[Recipe, list[Any]]:
    """`rewritten` is a node in `storage` that the kernel reads at the very positions that it writes."""
    out = region.through(region.identity, place)
    assert out is not None
    leaves = [access[0] for node, access in region.operands if node.storage or node.op == POSITION]
    axes, batches = _arrange(region, [out[0], *leaves])
    binder = _Binder(region, axes, rewritten)
    root = region.root
    binder.window(storage, root.dtype, out, root.detail if root.op == SCATTER else ())
    for use in reversed(region.operands):
        binder.add(use)
    binder.number((root, region.identity))  # a piece of a joined array may be stored already
    top = binder.steps.pop() if root.op == SCATTER else Step(SCATTER, root.dtype, (), (len(binder.steps) - 1,))
    own = binder.along(out)
    others = [k for k, axis in enumerate(axes) if k not in own and axis.innermost != len(region.sizes) - 1]
    store = Step(SCATTER, root.dtype, (*own, *others), top.operands)
    bounds = tuple(binder.bounds.get(k) or (binder.argument(Bound(x.size)), None) for k, x in enumerate(axes))
    capacity = _capacity(region, binder.steps, store, binder.loop, leaves)
    recipe = Recipe(tuple(binder.steps), store, bounds, batches, binder.loop, capacity, is_full=False)
    return _fitted(recipe, region), binder.arguments


def _fitted(recipe: Recipe, region: Region) -> Recipe:
    """A GPU pays for masking each element of a row, so the first few lengths of large work are compiled in."""
    is_large = isinstance(target_of(region.root.device), GpuTarget) and math.prod(region.sizes) >= _LARGE_WORK
    if recipe.capacity is None or region.loop is None or not is_large:
        return recipe
    length, lengths = region.sizes[region.loop], _FITTED[recipe]
    if len(lengths) < _MOST_FITTED:
        lengths.add(length)
    return recipe._replace(capacity=length, is_full=True) if length in lengths else recipe


def _arrange(region: Region, strides: Sequence[tuple[int, ...]]) -> tuple[list[_Axis], int]:
    """The kernel's axes in order, and how many of them are scalar. `strides` start with the result's."""
    sizes, loop = region.sizes, region.loop
    apart = range(len(sizes) - 3, len(sizes)) if region.product else [loop]
    free: list[_Axis] = []
    for axis in sorted(range(len(sizes)), key=lambda axis: -abs(strides[0][axis]) or -(1 << 63)):
        if sizes[axis] == 1 or axis in apart:
            continue
        if free and all(each[free[-1].innermost] == each[axis] * sizes[axis] for each in strides):
            free[-1] = _Axis(free[-1].size * sizes[axis], axis)
        else:
            free.append(_Axis(sizes[axis], axis))
    if region.product:
        rows, columns, terms = apart
        assert rows is not None and columns is not None and terms is not None
        tiled = [_Axis(sizes[k], k) for k in (rows, terms, columns) if sizes[k] > 1 or k == terms]
        return [*free, *tiled], len(free)
    tiled = [_Axis(sizes[loop], loop)] if loop is not None else [free.pop()] if free else []
    if free:
        turned = [abs(each[tiled[0].innermost]) > 1 for each in strides]

        def merit(axis: _Axis) -> tuple[bool, int]:
            return any(is_turned and each[axis.innermost] == 1 for is_turned, each in zip(turned, strides)), axis.size

        tiled.insert(0, max(reversed(free), key=merit))
        free.remove(tiled[0])
    return [*free, *tiled], len(free)


def _capacity(
    region: Region, steps: Sequence[Step], store: Step, loop: int | None, strides: Sequence[tuple[int, ...]]
) -> int | None:
    """The length of a tile that holds a whole row, if one should. There are few, so that new sizes compile little."""
    if region.loop is None or region.product or region.root.op == SCAN:
        return None
    length, target = region.sizes[region.loop], target_of(region.root.device)
    contiguous = all(abs(each[region.loop]) <= 1 for each in strides)
    if length > (_LONGEST_WHOLE_ROW if contiguous else _LONGEST_STRIDED_ROW):
        return None
    if isinstance(target, GpuTarget):
        power = max(1 << (length - 1).bit_length(), 64)
        return power * 3 // 4 if power >= 1024 and length <= power * 3 // 4 else power
    passes = sum(step.op == REDUCE for step in steps) + (loop in store.axes)
    return next(each for each in (256, 1024, 4096, 16384) if length <= each) if passes > 1 and contiguous else None


class _Binder:
    def __init__(self, region: Region, axes: Sequence[_Axis], rewritten: Node | None) -> None:
        self.region, self.axes, self.rewritten = region, axes, rewritten
        self.loop = next((k for k, axis in enumerate(axes) if axis.innermost == region.loop), None)
        self.arguments: list[Any] = []
        self.bounds: dict[int, tuple[int, int]] = {}
        self.steps: list[Step] = []
        self.numbers: dict[Use, int] = {}

    def argument(self, value: object) -> int:
        self.arguments.append(value)
        return len(self.arguments) - 1

    def along(self, access: Access) -> tuple[int, ...]:
        return tuple([k for k, axis in enumerate(self.axes) if access[0][axis.innermost]])

    def window(self, storage: Storage, dtype: DType, access: Access, gathered: Gathered = ()) -> int:
        own = self.along(access)
        for position, k in enumerate(own, len(gathered)):
            self.bounds.setdefault(k, (len(self.arguments), position))
        pairs = [*gathered, *((self.axes[k].size, access[0][self.axes[k].innermost]) for k in own)]
        shape, strides = zip(*pairs) if pairs else ((), ())
        return self.argument(Window(storage, dtype, Layout(shape, strides, access[1])))

    def add(self, use: Use) -> None:
        """Stored nodes become steps when they are first read, since a gather's source is no step of its own."""
        if not use[0].storage:
            self.number(use)

    def number(self, use: Use) -> int:
        if use not in self.numbers:
            self.steps.append(self.step(use))
            self.numbers[use] = len(self.steps) - 1
        return self.numbers[use]

    def step(self, use: Use) -> Step:
        (node, access), uses = use, self.region.operands[use]
        op, dtype = node.op, node.dtype
        if node.storage:
            array = 0 if node is self.rewritten else self.window(node.storage, dtype, access)
            return Step(DATA, dtype, self.along(access), (), (array,))
        if op == CONSTANT:
            parts = (node.detail.real, node.detail.imag) if dtypes.is_complex(dtype) else (node.detail,)
            return Step(op, dtype, (), (), tuple(map(self.argument, parts)))
        if op == POSITION:
            own = self.along(access)
            numbers = access[1], *(access[0][self.axes[k].innermost] for k in own)
            return Step(op, dtype, own, (), tuple(map(self.argument, numbers)))
        operands = tuple(map(self.number, uses[op == GATHER :]))
        axes = sorted({axis for each in operands for axis in self.steps[each].axes})
        if op == GATHER:
            source, at = uses[0]
            assert source.storage
            own, array = self.along(at), self.window(source.storage, dtype, at, node.detail)
            return Step(op, dtype, (*own, *(axis for axis in axes if axis not in own)), operands, (array,))
        if op in (REDUCE, PRODUCT):
            axes = [axis for axis in (axes if op == REDUCE else range(len(self.axes))) if axis != self.loop]
        return Step(op, dtype, tuple(axes), operands, (), node.detail[0] if op in (REDUCE, SCAN) else "")
