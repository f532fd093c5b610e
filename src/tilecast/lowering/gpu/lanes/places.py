"""Where in an array each of a thread's registers belongs."""

from collections.abc import Sequence

from tilecast.ir.tile import Array, Index
from tilecast.ir.values import Value, as_value
from tilecast.layout import Layout
from tilecast.lowering.gpu.alignment import unit_axis
from tilecast.lowering.gpu.lanes.registers import along
from tilecast.lowering.gpu.lanes.thread import Thread
from tilecast.lowering.gpu.ops import count_of


class Places:
    """The thread's first place is worked out once, which leaves each register a constant step and a comparison.

    That takes spans that cannot start below zero, so that a first place out of range means that all are. `pointer`
    leads to it. A packed array has such a place only if the access is by `vectors`, which start on whole bytes.
    """

    def __init__(
        self,
        thread: Thread,
        array: Array,
        indices: tuple[Index, ...],
        layout: Layout,
        mask: Value | None = None,
        *,
        vectors: bool = False,
    ) -> None:
        self.thread, self.array, self.indices, self.layout, self.mask = thread, array, indices, layout, mask
        self.room: dict[int, Value] = {}
        self.fixed: set[int] = set()
        terms, name = [], array.pointer.name or "array"
        for axis, index in enumerate(indices if layout.count > 1 and (vectors or not array.packed) else ()):
            if index.value.shape or (first := self.position(index, as_value(0))).facts.low < 0:
                continue
            self.fixed.add(axis)
            terms.append(first * thread[array.strides[axis]])
            if index.checked:
                self.room[axis] = (thread[array.shape[axis]] - first).named(f"{name}_room{axis}")
        self.pointer = thread[array.pointer]
        if terms:
            self.pointer = thread.builder.advance(self.pointer, sum(terms[1:], terms[0]) >> array.packed)
            self.pointer.named(f"{name}_start")

    def position(self, index: Index, e: Value) -> Value:
        thread = self.thread
        if index.along is None:
            return thread.element(index.value, self.layout, e)
        within = thread.coordinate(self.layout, index.along, e).cast(index.value.dtype)
        return thread.builder.apply("add", thread[index.value], within)

    def step(self, axis: int, e: Value) -> Value:
        """How far a register's place is along an axis of the array, from where `pointer` leads."""
        index = self.indices[axis]
        if axis not in self.fixed:
            return self.position(index, e)
        moved = as_value(0) if index.along is None else along(e, self.layout.registers, index.along)
        return moved.cast(index.value.dtype)

    def offset(self, e: Value) -> Value:
        """From `pointer`, in elements."""
        terms = [self.step(axis, e) * self.thread[stride] for axis, stride in enumerate(self.array.strides)]
        return sum(terms[1:], terms[0]) if terms else as_value(0)

    def before_end(self, axis: int, e: Value) -> Value:
        if axis in self.room:
            step, room = self.step(axis, e), self.room[axis]
            # The first test is of constants, once the loop over registers is unrolled.
            return (
                (step < room.facts.low) | (step < room) if room.facts.low > 0 and room.constant is None else step < room
            )
        return self.position(self.indices[axis], e) < self.thread[self.array.shape[axis]]

    def inside(self, e: Value) -> Value:
        thread = self.thread
        conditions = [] if self.mask is None else [thread.element(self.mask, self.layout, e)]
        for axis, index in enumerate(self.indices):
            if (count := count_of(index)) is not None:
                conditions.append(thread.coordinate(self.layout, index.along or 0, e).cast(count.dtype) < thread[count])
            if index.checked:
                conditions += [self.step(axis, e) >= 0, self.before_end(axis, e)]
        return thread.builder.all(conditions)

    def whole(self, shape: Sequence[int]) -> Value | None:
        """Whether all of a tile is in range, where spans and scalars alone decide that."""
        thread, conditions = self.thread, []
        for axis, index in enumerate(self.indices):
            if axis not in self.fixed or count_of(index) or self.mask is not None:
                return None
            if index.checked:
                length = 1 if index.along is None else shape[index.along]
                conditions.append(thread[self.array.shape[axis]] - thread[index.value] >= length)
        return thread.builder.all(conditions)

    def remaining(self, width: int) -> Value | None:
        """How much of the inner span is in range, unless that is known to end between vectors."""
        axis = unit_axis(self.array, self.indices) or 0
        index, thread = self.indices[axis], self.thread
        count, size = thread[count_of(index)], thread[self.array.shape[axis]]
        limits = [count] if count is not None and count.facts.multiple % width else []
        if index.checked and size.facts.multiple % width:
            limits.append(size - thread.builder.maximum(thread[index.value], -(1 << 20)))
        return None if not limits else limits[0] if len(limits) == 1 else thread.builder.minimum(*limits)
