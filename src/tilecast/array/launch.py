"""Runs kernels on storage, or records them for a function that is being traced."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilecast.array.graph import CONTEXT
from tilecast.array.memory import Storage, advanced, allocate
from tilecast.array.strided import Layout
from tilecast.devices import find_device
from tilecast.devices.device import Device
from tilecast.devices.plan import ALIGNMENT
from tilecast.dtypes import DType
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.call import MOST_PLANS
from tilecast.runtime.host import FloatFlow, Placed, bits_of, float_flow
from tilecast.runtime.operand import Operand
from tilecast.runtime.prepared import Prepared, prepare
from tilecast.runtime.variants import Definition, remember

Slot = tuple[Storage, int]
"""Storage, and the bytes to add to its address."""


class Window(NamedTuple):
    """An array argument."""

    storage: Storage
    dtype: DType
    layout: Layout

    @property
    def start(self) -> int:
        return self.layout.offset * self.dtype.itemsize

    @property
    def slot(self) -> Slot:
        """With the offset in the address, one plan serves each row of a matrix."""
        return self.storage, self.start if self.storage.device.has_addresses else 0

    @property
    def key(self) -> Hashable:
        storage, dtype, (shape, strides, offset) = self
        start = offset * dtype.itemsize
        return shape, strides, (storage.misalignment + start) % ALIGNMENT if storage.device.has_addresses else start

    @property
    def operand(self) -> Operand:
        """Storage without an address is given one that no other has, and that must not be read."""
        storage, dtype, layout = self
        imagined = (storage.serial << 40) % (1 << 62) + (1 << 62) + storage.misalignment
        start = storage.handle if type(storage.handle) is int else imagined
        strides = tuple(stride * dtype.itemsize for stride in layout.strides)
        return Operand(dtype, layout.shape, strides, start + self.start, read_only=storage.read_only)

    def placed(self, slot: int) -> Placed:
        low, high = (each * self.dtype.itemsize for each in self.layout.reach)
        misalignment = (self.storage.misalignment + self.start) % ALIGNMENT
        return Placed(self.dtype, *self.layout[:2], (low, high), misalignment, slot, self.start - self.slot[1])


@dataclass(frozen=True, eq=False)
class Launch:
    """A planned call. `slots` are those of its arrays and then of its allocations.

    If its arguments follow from a jitted function's scalars, `replan` takes the values of that function's tape.
    """

    definition: Definition
    schedule: Schedule
    arguments: Sequence[Any]
    prepared: Prepared
    slots: Sequence[Slot]
    bits: tuple[int, ...]
    replan: Callable[[Sequence[Any]], tuple[Prepared, tuple[int, ...]]] | None = None

    def submit(self, device: Device) -> None:
        if trace := CONTEXT.trace:
            trace.record(self, device)
            return
        self.prepared.run([*(advanced(x.handle, start) for x, start in self.slots), *self.bits], 0)
        if any(storage.shared for storage, _ in self.slots):
            device.synchronize()


def new_storage(device: Device, size: int) -> Storage:
    return Storage(device, size) if CONTEXT.trace else allocate(device, size)


def new_slots(prepared: Prepared, device: Device) -> list[Slot]:
    return [(new_storage(device, buffer.high), 0) for buffer in prepared.plan.buffers if buffer.allocated]


def planning_device(device: Device) -> Device:
    """The interpreter compiles nothing, so it plans the calls of a trace that is only made for its source."""
    return find_device("interpreter") if CONTEXT.trace and CONTEXT.trace.target else device


@dataclass(eq=False)
class Fused:
    """A kernel whose scalar arguments numbered in `data` are only ever values, so that no plan depends on them."""

    definition: Definition
    data: Collection[int]
    plans: dict[Hashable, tuple[Prepared, FloatFlow | None]] = field(default_factory=dict)

    def launch(self, device: Device, arguments: Sequence[Any]) -> None:
        planner = planning_device(device)
        fixed = [x for number, x in enumerate(arguments) if number not in self.data or planner.target is None]
        key = (planner, *[each.key if type(each) is Window else repr(each) for each in fixed])
        prepared, flow = self.plans.get(key) or remember(self.plans, key, self._plan(planner, arguments), MOST_PLANS)
        bits: tuple[int, ...] = ()
        if flow and prepared.late:
            host = flow.again(prepared.host, arguments)
            bits = tuple([bits_of(host[value], value.dtype) for value in prepared.late])
        slots = [each.slot for each in arguments if type(each) is Window] + new_slots(prepared, device)
        Launch(self.definition, Schedule(), arguments, prepared, slots, bits).submit(device)

    def _plan(self, device: Device, arguments: Sequence[Any]) -> tuple[Prepared, FloatFlow | None]:
        placed = place(arguments)
        specialized = self.definition.specialize(placed, {})
        prepared = prepare(self.definition, specialized, placed, {}, device, Schedule(), b"", self.data)
        return prepared, float_flow(prepared.lowered.program, self.data) if prepared.lowered else None


def place(arguments: Sequence[Any], first_slot: int = 0) -> list[Any]:
    """The arguments as the runtime takes them."""
    slots = iter(range(first_slot, first_slot + len(arguments)))
    return [x.placed(next(slots)) if type(x) is Window else int(x) if type(x) is Bound else x for x in arguments]


class Bound(int):
    """A loop's bound, which unlike a fused kernel's other integers is part of a plan."""
