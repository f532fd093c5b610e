"""Warns of a sum that programs share by plain stores, as in `total[0] += tc.sum(x[i])`.

Such a kernel is right on small inputs, which fit in one tile, so its author's own tests may well pass.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator

from tilecast.ir.analysis import ancestors, free_values
from tilecast.ir.ops import Block, Extern, If, Op, blocks_of, operands_of, results_of, walk
from tilecast.ir.tile import Atomic, Dot, Grid, GridAxis, Load, Reduce, Store
from tilecast.ir.values import Value
from tilecast.language import host
from tilecast.language.context import current

Axes = frozenset[int]
"""The numbers of the grid's axes along which something may differ from one program to the next."""


def warn_of_races(grid: Grid) -> None:
    if any(map(_may_synchronize, walk(grid))):
        return
    every = frozenset(range(len(grid.axes)))
    varying: defaultdict[Value, Axes] = defaultdict(frozenset)
    varying.update((param, frozenset([k // 2])) for k, param in enumerate(grid.body.params))
    for store, chosen_by in _stores(grid.body, frozenset(), varying):
        for k in sorted(every - chosen_by):
            if store.location and _has_several(grid.axes[k]) and _is_partial(store, grid.axes[k]):
                warnings.warn_explicit(
                    f"programs along `{grid.body.params[2 * k].name}` overwrite each other's results here. "
                    "Combine them with tc.atomic_add, or walk that axis inside the grid with tc.tiles or range.",
                    RuntimeWarning,
                    store.location.file,
                    store.location.line,
                )


def _stores(block: Block, control: Axes, varying: defaultdict[Value, Axes]) -> Iterator[tuple[Store, Axes]]:
    """Each store, and the axes that may decide where it writes, or whether it does."""
    for op in block.ops:
        used = free_values(op) if blocks_of(op) else operands_of(op)
        axes = frozenset().union(*(varying[each] for each in used))
        varying.update(dict.fromkeys(results_of(op), axes))
        if isinstance(op, Store):
            deciding = [op.mask, *(index.value for index in op.indices)]
            yield op, control.union(*(varying[each] for each in deciding if each is not None))
        for inner in blocks_of(op):
            # Only a loop that carries nothing is known to run the same steps wherever its bounds are the same.
            own = frozenset().union(*(varying[each] for each in operands_of(op)))
            own = own if isinstance(op, If) or not results_of(op) else axes
            varying.update(dict.fromkeys(inner.params, own))
            yield from _stores(inner, control | own, varying)


def _may_synchronize(op: Op) -> bool:
    return isinstance(op, Atomic | Extern) or (isinstance(op, Load) and op.hint == "volatile")


def _has_several(axis: GridAxis) -> bool:
    """In the call that is being traced."""
    start, stop = (host.concrete(current().hosts.get(bound, bound.integer)) for bound in (axis.start, axis.stop))
    least = axis.axis.pinned or 1 if axis.axis else 1
    return start is not None and stop is not None and stop - start > least


def _is_partial(store: Store, along: GridAxis) -> bool:
    """Whether the value updates what the place held, or folds one program's share of the axis."""
    for value in ancestors([store.value]):
        match value.op:
            case Load(array=array, indices=indices) if (array, indices) == (store.array, store.indices):
                return True
            case Reduce(operands=operands, axis=axis) if operands[0].shape[axis] is along.axis:
                return True
            case Dot(a=a) if a.shape[1] is along.axis:
                return True
    return False
