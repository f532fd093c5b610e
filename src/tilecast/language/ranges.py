"""The positions between two bounds that only the running program knows, as in `x[h * d : (h + 1) * d]`.

A tile needs its length while compiling, so the bounds are multiplied out until their run-time parts cancel.
"""

from collections import Counter
from math import prod

from tilecast import dtypes
from tilecast.errors import KernelError
from tilecast.ir.ops import Elementwise
from tilecast.ir.values import Axis, Dimension, Value, active
from tilecast.language import host
from tilecast.language.context import current
from tilecast.language.operands import as_position
from tilecast.language.symbols import Tile

Polynomial = Counter[tuple[Value, ...]]
"""The coefficient of each product of values."""

_DEEPEST = 32
_MOST_TERMS = 64


def has_run_time_bound(item: object) -> bool:
    return isinstance(item, slice) and any(isinstance(bound, Tile) for bound in (item.start, item.stop))


def positions_of(item: slice, what: str = "a slice") -> Tile:
    step = 1 if item.step is None else int(host.static(host.integer(item.step, f"the step of {what}")))
    start = 0 if item.start is None and step > 0 else item.start
    length = _length(start, item.stop, step)
    if length is None:
        raise KernelError(
            f"{what} with a run-time bound needs a compile-time length",
            "Write start + tc.arange(length) for the positions, or loop over tc.tiles(start, stop).",
        )
    first = as_position(start)
    return Tile(first + active().iota(length, first.dtype) * step, positional=True)


def _length(start: object, stop: object, step: int) -> Dimension | None:
    if not (isinstance(start, Tile) and isinstance(stop, Tile) and step):
        return None
    if as_position(start).shape or as_position(stop).shape:
        return None
    known: dict[Value, Polynomial] = {}
    first = _expanded(start.value, known)
    distance = _sum(_expanded(stop.value, known), first, -1)
    hosts = current().hosts
    if all(factor in hosts for term in distance for factor in term):
        total = sum(times * prod(hosts[factor] for factor in term) for term, times in distance.items())
        return len(range(0, host.static(total), step))
    return _loop_axis(distance) if step == 1 else None


def _loop_axis(distance: Polynomial) -> Axis | None:
    for axis, index in current().tile_indices.items():
        if distance == Counter({(index.stop.held,): 1, (index.start.held,): -1}):
            return axis
    return None


def _sum(a: Polynomial, b: Polynomial, sign: int) -> Polynomial:
    return Counter({term: total for term in {**a, **b} if (total := a[term] + sign * b[term])})


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = Counter()
    for left in a:
        for right in b:
            result[tuple(sorted(left + right, key=id))] += a[left] * b[right]
    return result


def _expanded(value: Value, known: dict[Value, Polynomial], depth: int = 0) -> Polynomial:
    """`known` makes two bounds agree on a value that they share, however deep it lies in each."""
    if value.integer is not None:
        return Counter({(): value.integer})
    if value in known:
        return known[value]
    result: Polynomial = Counter({(value,): 1})
    match value.op if depth < _DEEPEST and value not in current().hosts else None:
        case Elementwise(_, "add" | "subtract" | "multiply" as name, operands):
            a, b = (_expanded(each, known, depth + 1) for each in operands)
            combined = _product(a, b) if name == "multiply" else _sum(a, b, 1 if name == "add" else -1)
            result = combined if len(combined) + max(map(len, combined), default=0) <= _MOST_TERMS else result
        case Elementwise(_, "cast", (source,)) if dtypes.is_integer(source.dtype):
            result = _expanded(source, known, depth + 1)
    known[value] = result
    return result
