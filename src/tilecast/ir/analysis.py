"""Questions that passes ask about who uses what."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

from tilecast.ir.ops import Block, Call, Elementwise, Extern, Function, Op, blocks_of, operands_of, results_of, walk
from tilecast.ir.program import root
from tilecast.ir.tile import Atomic, Grid, GridAxis, Store, TileLoop
from tilecast.ir.values import Value

Key = TypeVar("Key")
Result = TypeVar("Result")


def once_each(function: Callable[[Key], Result]) -> Callable[[Key], Result]:
    """Remembers what a function gives for a program or an op, for as long as that lives."""
    known: WeakKeyDictionary[Key, Result] = WeakKeyDictionary()

    @wraps(function)
    def remembered(key: Key) -> Result:
        return known[key] if key in known else known.setdefault(key, function(key))

    return remembered


def used_by(op: Op) -> list[Value]:
    """An op's operands, and what its own blocks yield."""
    return operands_of(op) + [value for block in blocks_of(op) for value in block.yields]


def use_counts(block: Block) -> Counter[Value]:
    return Counter([*block.yields, *(value for op in walk(block) for value in used_by(op))])


def users(block: Block) -> defaultdict[Value, list[Op]]:
    """The ops under `block` that use each value. A yield is a use by the op that owns the yielding block."""
    result: defaultdict[Value, list[Op]] = defaultdict(list)
    for op in walk(block):
        for value in used_by(op):
            result[value].append(op)
    return result


def defined_in(region: Block | Op) -> set[Value]:
    defined = set(region.params) if isinstance(region, Block) else set()
    for op in walk(region):
        defined.update(results_of(op))
        for block in blocks_of(op):
            defined.update(block.params)
    return defined


def free_values(region: Block | Op) -> list[Value]:
    """What `region` uses from outside, constants aside, in order of first use."""
    defined = defined_in(region)
    used = [value for op in walk(region) for value in used_by(op)]
    used += region.yields if isinstance(region, Block) else ()
    return [value for value in dict.fromkeys(used) if value.constant is None and value not in defined]


def ancestors(values: Iterable[Value]) -> set[Value]:
    """`values` and everything that they are computed from. It stops at params."""
    seen: set[Value] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            if value.op is not None:
                pending += free_values(value.op) if blocks_of(value.op) else operands_of(value.op)
    return seen


def tile_loops(root: Block | Grid) -> list[GridAxis | TileLoop]:
    """The loops over tiles under `root`, parallel or not."""
    loops = [loop for op in walk(root) if isinstance(op, Grid | TileLoop) for loop in getattr(op, "axes", [op])]
    return [loop for loop in loops if loop.axis]


def loop_names(block: Block) -> tuple[str, ...]:
    """The variables of the loops over tiles under `block`, each once."""
    return tuple(dict.fromkeys(loop.axis.name for loop in tile_loops(block) if loop.axis))


def written_roots(region: Block | Op) -> set[Value]:
    """The arguments and allocations that a tile-level region may write."""
    written = set()
    for op in walk(region):
        if isinstance(op, Store | Atomic):
            written.add(root(op.array.pointer))
        elif isinstance(op, Extern):
            written.update(root(each) for each in op.operands if each.type.space)
    return written


def is_straight(function: Function) -> bool:
    """Whether a function of scalars can run on vectors as it is."""
    return all(
        isinstance(op, Elementwise) or (isinstance(op, Call) and is_straight(op.function)) for op in function.body.ops
    )
