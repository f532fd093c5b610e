"""Finds the kernels that 32-bit indices would make wrong, because they take loaded positions for numbers.

A position that is too large for the index dtype is clamped. That suits an index or a mask, since no array reaches so
far. It does not suit a loop that counts its steps, or that stores or sums its positions.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from tilecast.ir import operations
from tilecast.ir.analysis import used_by
from tilecast.ir.ops import (
    Block,
    Elementwise,
    Extern,
    For,
    If,
    Op,
    While,
    blocks_of,
    carried_params,
    operands_of,
    results_of,
    walk,
)
from tilecast.ir.tile import Access, Atomic, Load, Pick, Store, TileLoop
from tilecast.ir.values import Axis, Value


def needs_wide_indices(body: Block, clamped: Collection[Axis | Value]) -> bool:
    """`clamped` has the axes of the loops whose bounds were clamped, and the tiles of `tc.arange` whose starts were."""
    if not clamped:
        return False
    flow, ops = _Flow(body), list(walk(body))
    loaded = flow.affected(value for op in ops if isinstance(op, Load | Atomic | Extern) for value in results_of(op))
    suspects = [each for each in clamped if isinstance(each, Value) and each in loaded]
    for loop in ops:
        if isinstance(loop, TileLoop) and loop.axis in clamped and loaded & {loop.start, loop.stop}:
            positions = flow.affected(loop.body.params[:2])
            indexed = {op for op in walk(loop) if isinstance(op, Access) and positions.intersection(_indices(op))}
            elements = flow.affected(value for op in indexed for value in results_of(op))
            others = (op for op in walk(loop) if op.effect == "writes" and op not in indexed)
            if any(elements.isdisjoint(operands_of(op)) for op in others):
                return True
            # What the loop carries without regard to the elements that it reads is a count of its steps.
            suspects += [*loop.body.params[:2], *(each for each in loop.results if each not in elements)]
    written = (value for op in ops if op.effect == "writes" for value in _numbers(op))
    return not flow.computed(suspects).isdisjoint(written)


def _indices(op: Access) -> list[Value]:
    return [index.value for index in op.indices]


def _numbers(op: Op) -> list[Value]:
    """The operands of an op that are neither indices nor masks."""
    match op:
        case Load():
            return [op.fill]
        case Store():
            return [op.value]
        case Atomic():
            return list(op.operands)
        case Pick():
            return [op.source]
        case Elementwise() if op.name in operations.COMPARISONS:
            return []
    return used_by(op)


def _deciding(op: Op) -> Iterable[Value]:
    """The values that may affect all of an op's results. What a loop carries, or a branch yields, goes to one."""
    match op:
        case For() | TileLoop():
            return op.start, op.stop
        case While():
            return op.test.yields
        case If():
            return [op.condition]
    return used_by(op)


def _links(op: Op) -> Iterable[tuple[Iterable[Value], Iterable[Value]]]:
    """Groups of values, each with those that take their numbers from it."""
    if isinstance(op, For | While | TileLoop):
        params = [carried_params(op, block) for block in blocks_of(op)]
        yield from zip(zip(op.inits, op.body.yields), zip(op.results, *params))
        if not isinstance(op, While):
            yield (op.start, op.stop), op.body.params[: len(op.body.params) - len(op.inits)]
    elif isinstance(op, If):
        yield from zip(zip(op.then.yields, op.otherwise.yields), zip(op.results))
    else:
        yield _numbers(op), results_of(op)


class _Flow:
    """Where each value goes: as a number, or in any way, which takes in indices, comparisons and conditions."""

    def __init__(self, body: Block) -> None:
        self.as_number: defaultdict[Value, list[Value]] = defaultdict(list)
        self.otherwise: defaultdict[Value, list[Value]] = defaultdict(list)
        for op in walk(body):
            for value in _deciding(op):
                self.otherwise[value] += results_of(op)
            for sources, targets in _links(op):
                for value in sources:
                    self.as_number[value] += targets

    def computed(self, values: Iterable[Value]) -> set[Value]:
        return _closure(values, self.as_number)

    def affected(self, values: Iterable[Value]) -> set[Value]:
        return _closure(values, self.as_number, self.otherwise)


def _closure(values: Iterable[Value], *graphs: dict[Value, list[Value]]) -> set[Value]:
    found: set[Value] = set()
    pending = list(values)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += [each for graph in graphs for each in graph.get(value, ())]
    return found
