"""The kernels that array code becomes. Each asks its recipe for loads and stores, so tracing it does the fusing."""

import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import tilecast as tc
from tilecast.array.graph import PRODUCT, REDUCE, SCAN
from tilecast.array.recipes import Recipe, Tiles, identity

_PREFIXES = {"add": tc.cumulative_sum, "multiply": tc.cumulative_prod}


def elementwise(recipe: Recipe, arguments: Sequence[Any]) -> None:
    sizes = recipe.sizes(arguments)
    for (*i,) in tc.grid(*_grid(recipe, sizes)):
        Tiles(recipe, arguments, i, range(recipe.batches, len(sizes)), {}).store()


def whole_rows(recipe: Recipe, arguments: Sequence[Any]) -> None:
    """Each row fits in one tile, so it is read once however many reductions there are."""
    *sizes, length = recipe.sizes(arguments)
    if recipe.is_full:
        tc.static(length)
    for *i, j in tc.grid(*_grid(recipe, sizes), tc.tiles(length, size=recipe.capacity)):
        tiles = Tiles(recipe, arguments, [*i, j], range(recipe.batches, len(sizes) + 1), {})
        tiles.load_early()
        tiles.store()


def rows(recipe: Recipe, arguments: Sequence[Any]) -> None:
    """One pass along each row for each reduction, and one more if the result runs along it too."""
    *sizes, length = recipe.sizes(arguments)
    frame = range(recipe.batches, len(sizes) + 1)
    for (*i,) in tc.grid(*_grid(recipe, sizes)):
        totals: dict[int, Any] = {}
        for number, step in enumerate(recipe.steps):
            if step.op == REDUCE:
                shape = Tiles(recipe, arguments, [*i, None], frame, {}).shape(step.axes)
                total = tc.full(shape, identity(step.combine, step.dtype), step.dtype)
                for j in tc.tiles(length):
                    part = Tiles(recipe, arguments, [*i, j], frame, totals).fold(step)
                    total = getattr(tc, step.combine)(total, part)
                totals = totals | {number: total}
        if recipe.steps[-1].op == SCAN:
            _scan(recipe, arguments, i, length, totals)
        elif recipe.loop in recipe.store.axes:
            for j in tc.tiles(length):
                Tiles(recipe, arguments, [*i, j], frame, totals).store()
        else:
            Tiles(recipe, arguments, [*i, None], frame, totals).store()


def _scan(recipe: Recipe, arguments: Sequence[Any], i: Sequence[Any], length: Any, totals: dict[int, Any]) -> None:
    step, frame = recipe.steps[-1], range(recipe.batches, len(i) + 1)
    combine = getattr(tc, step.combine)
    before = tc.full((*i[recipe.batches :], 1), identity(step.combine, step.dtype), step.dtype)
    for j in tc.tiles(length):
        part = Tiles(recipe, arguments, [*i, j], frame, totals).spread(step.operands[0], frame)
        prefixes = combine(before, _PREFIXES[step.combine](part, axis=-1))
        Tiles(recipe, arguments, [*i, j], frame, {len(recipe.steps) - 1: prefixes}).store()
        before = tc.sum(tc.where(j.index == j.stop - 1, prefixes, 0), axis=-1, keepdims=True)


def product(recipe: Recipe, arguments: Sequence[Any]) -> None:
    """The tiled axes are the rows, the loop and the columns. Rows or columns of which there is one have no axis."""
    sizes, loop = recipe.sizes(arguments), recipe.loop or 0
    left, right = range(recipe.batches, loop + 1), range(loop, len(sizes))
    number, step = next((number, step) for number, step in enumerate(recipe.steps) if step.op == PRODUCT)
    for (*i,) in tc.grid(*_grid(recipe, sizes[:loop] + sizes[loop + 1 :])):
        acc = tc.zeros(i[recipe.batches :], step.dtype)
        for r in tc.tiles(sizes[loop]):
            a = Tiles(recipe, arguments, [*i[:loop], r, *i[loop:]], left, {}).spread(step.operands[0], left)
            b = Tiles(recipe, arguments, [*i[:loop], r, *i[loop:]], right, {}).spread(step.operands[1], right)
            acc = tc.dot(a, b, acc)
        Tiles(recipe, arguments, [*i[:loop], None, *i[loop:]], [*left[:-1], *right[1:]], {number: acc}).store()


def _grid(recipe: Recipe, sizes: Sequence[Any]) -> list[Any]:
    return [*map(tc.each, sizes[: recipe.batches]), *sizes[recipe.batches :]]


def kernel_function(recipe: Recipe, names: Sequence[str]) -> Callable[..., None]:
    if any(step.op == PRODUCT for step in recipe.steps):
        kind = product
    else:
        kind = elementwise if recipe.loop is None else whole_rows if recipe.capacity else rows

    def fused(*arguments: Any) -> None:
        kind(recipe, arguments)

    fused.__doc__ = "computes: " + ", ".join(
        f"{step.op.strip('<>')} {step.combine}".strip() for step in recipe.steps if step.operands
    )
    return with_parameters(fused, kind.__name__, names)


def with_parameters(function: Callable[..., Any], name: str, parameters: Sequence[str]) -> Callable[..., Any]:
    """A function of `*arguments`, shown with the named parameters that a kernel needs."""
    shown: Any = FunctionType(function.__code__, function.__globals__, name, None, function.__closure__)
    shown.__signature__ = inspect.Signature(
        [inspect.Parameter(x, inspect.Parameter.POSITIONAL_ONLY) for x in parameters]
    )
    function.__name__, function.__wrapped__ = name, shown  # type: ignore[attr-defined]
    return function
