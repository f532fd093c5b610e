"""Chooses the axis along which each loop runs its vectors, and along which each kept tile is contiguous."""

from collections.abc import Callable, Sequence

from tilecast.ir.ops import Block, If, Op, blocks_of, carried_params, results_of
from tilecast.ir.tile import Access, Dot, Load, Reduce, Scan, Sort, Store, accessed
from tilecast.ir.values import Dimension, Shape, Value
from tilecast.lowering.cpu.tiles import Formulas, Use, is_formula, shape_of


class Orientation:
    """`minors` has the contiguous axis of each kept tile, and `vectors` the axis of each op that runs on vectors."""

    def __init__(self, body: Block, formulas: Formulas, lanes: int, dot_minor: Callable[[Dot], int]) -> None:
        self.formulas = formulas
        self.lanes = lanes
        self.dot_minor = dot_minor
        self.minors: dict[Value, int | None] = {}
        self.vectors: dict[Op, int | None] = {}
        self.visit(body)

    def is_short(self, size: Dimension) -> bool:
        return isinstance(size, int) and size < min(self.lanes, 8) // 2 + 1

    def contiguous(self, value: Value) -> int | None:
        """The axis along which a leaf lies in memory."""
        if value in self.minors:
            return self.minors[value]
        return self.array_axis(value.op) if isinstance(value.op, Load) and value.shape else None

    def array_axis(self, op: Access) -> int | None:
        shape = accessed(op).shape
        for index, stride in reversed(list(zip(op.indices, op.array.strides))):
            if stride.constant == 1:
                moving = [k for k in range(len(shape)) if k == index.along or self.formulas.varies(index.value, k)]
                if moving and shape[moving[-1]] != 1:
                    return moving[-1]
        return None

    def favourite(self, shape: Shape, leaves: Sequence[Use]) -> int | None:
        """The axis along which the fullest leaf is contiguous, unless that would leave most lanes idle."""
        for leaf in sorted(leaves, key=lambda each: each.axes.count(None)):
            minor = self.contiguous(leaf.value)
            is_whole = all(axis is not None or size == 1 for axis, size in zip(leaf.axes, shape))
            if is_whole and minor is not None and minor in leaf.axes:
                axis = leaf.axes.index(minor)
                if not self.is_short(shape[axis]):
                    return axis
        return self.last_long(shape)

    def crossings(self, leaves: Sequence[Use], axis: int | None) -> list[tuple[Value, int, int]]:
        """The leaves that vectors along `axis` would cut across: each with the axis that it has, and that it needs."""
        found = []
        for leaf in leaves:
            has, needs = self.contiguous(leaf.value), None if axis is None else leaf.axes[axis]
            if has is not None and needs not in (None, has) and not self.is_short(leaf.value.shape[has]):
                found.append((leaf.value, has, needs))
        return list(dict.fromkeys(found))

    def last_long(self, shape: Shape) -> int | None:
        lengths = [self.lanes if not self.is_short(size) else size for size in shape]
        return max(range(len(shape)), key=lambda axis: (lengths[axis], axis), default=None)

    def visit(self, block: Block) -> None:
        for op in block.ops:
            match op:
                case Dot(result):
                    self.minors[result] = self.dot_minor(op)
                case Sort(result, keys):
                    self.minors[result] = self.minors.get(keys, self.last_long(keys.shape))
                case Reduce(results, axis=axis):
                    along = self.vectors[op] = self.favourite(shape_of(op), self.formulas.inputs(op))
                    assert along is not None
                    minor = self.last_long(results[0].shape) if along == axis else along - (along > axis)
                    self.minors |= dict.fromkeys(results, minor)
                case Store(hint=hint) if shape_of(op) and hint != "volatile":
                    shape, along = shape_of(op), self.array_axis(op)
                    is_usable = along is not None and not self.is_short(shape[along])
                    self.vectors[op] = along if is_usable else self.favourite(shape, self.formulas.inputs(op))
                case _ if blocks_of(op) and not isinstance(op, Scan):
                    self.visit_regions(op)
                case _ if any(map(self.formulas.is_kept, results_of(op))):
                    minor = self.favourite(shape_of(op), self.formulas.inputs(op))
                    self.minors |= dict.fromkeys(results_of(op), minor)
                    self.vectors[op] = minor if is_formula(op) or isinstance(op, Scan) else None

    def visit_regions(self, op: Op) -> None:
        """A carried tile lies as the value that replaces it does."""
        blocks = blocks_of(op)
        for block in blocks:
            self.visit(block)
        for k, (result, last) in enumerate(zip(results_of(op), blocks[-1].yields)):
            if result.shape:
                self.minors[result] = self.minors.get(last, self.last_long(result.shape))
                for block in [] if isinstance(op, If) else blocks:
                    self.minors[carried_params(op, block)[k]] = self.minors[result]
