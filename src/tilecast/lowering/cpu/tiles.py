"""What a tile is made from.

Most tiles are never stored. A *formula* (elementwise work, a load, a transpose, a broadcast) is evaluated inside the
loop that needs it. Every other tile is *kept* in scratch.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tilecast.ir.analysis import is_straight
from tilecast.ir.ops import Call, Elementwise, Op, operands_of, results_of
from tilecast.ir.tile import Access, Arrange, Iota, Load, Pick, accessed
from tilecast.ir.values import Shape, Value

Axes = tuple[int | None, ...]


@dataclass(frozen=True)
class Use:
    """Axis k of the user runs along `axes[k]` of `value`. A `picked` tile is read at positions of the user's choice."""

    value: Value
    axes: Axes
    picked: bool = False

    @property
    def is_direct(self) -> bool:
        """Whether each position reads that same position."""
        return not self.picked and len(self.axes) == len(self.value.shape) and self.axes == own_axes(self.value.shape)

    def through(self, axes: Axes) -> "Use":
        return Use(self.value, tuple(None if axis is None else self.axes[axis] for axis in axes), self.picked)


def own_axes(shape: Shape) -> Axes:
    return tuple(None if size == 1 else axis for axis, size in enumerate(shape))


def is_formula(op: Op | None) -> bool:
    match op:
        case Load(hint=hint):
            return hint != "volatile"
        case Call(function=function):
            return is_straight(function)
    return isinstance(op, Elementwise | Arrange | Iota | Pick)


def has_run(op: Access) -> bool:
    """Whether an access takes a slice of an array along which its elements are adjacent."""
    return any(index.along is not None and step.constant == 1 for index, step in zip(op.indices, op.array.strides))


def shape_of(op: Op) -> Shape:
    """The positions at which an op works."""
    if isinstance(op, Access):
        return accessed(op).shape
    values = results_of(op) if is_formula(op) else operands_of(op)
    return next((value.shape for value in values if value.shape), ())


def uses_of(op: Op) -> list[Use]:
    """The operands of an op that works position by position."""
    if isinstance(op, Arrange):
        return [Use(op.source, op.axes)]
    axes = own_axes(shape_of(op))
    operands = [each for each in operands_of(op) if each.constant is None]
    picks = [Use(operands.pop(0), (None,) * len(axes), picked=True)] if isinstance(op, Pick) else []
    return picks + [Use(each, axes if each.shape else (None,) * len(axes)) for each in operands]


class Formulas:
    """Looks through the formulas of a grid, down to the tiles that are kept, the scalars, and the loads."""

    def __init__(self, staged: Iterable[Value]) -> None:
        self.staged = set(staged)
        self._leaves: dict[Value, tuple[Use, ...]] = {}

    def is_kept(self, value: Value) -> bool:
        return bool(value.shape) and (value in self.staged or not is_formula(value.op))

    def leaves(self, value: Value) -> tuple[Use, ...]:
        """What it takes to read `value`. Loads, picks and iotas are leaves, and so is whatever those take."""
        if not value.shape or self.is_kept(value):
            return (Use(value, own_axes(value.shape)),)
        if value not in self._leaves:
            assert value.op is not None
            self._leaves[value] = self.inputs(value.op)
        return self._leaves[value]

    def inputs(self, op: Op) -> tuple[Use, ...]:
        """What it takes to run `op`, whether or not its results are kept."""
        return tuple(dict.fromkeys(self._inputs(op)))

    def _inputs(self, op: Op) -> Iterator[Use]:
        if isinstance(op, Load | Pick | Iota):
            yield Use(op.result, own_axes(op.result.shape))
        for use in uses_of(op):
            yield from [use] if use.picked else (leaf.through(use.axes) for leaf in self.leaves(use.value))

    def varies(self, value: Value, axis: int) -> bool:
        return bool(value.shape) and any(leaf.axes[axis] is not None for leaf in self.leaves(value))
