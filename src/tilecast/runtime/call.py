"""One call on the general path, which takes any array, and copies where it must."""

import struct
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tilecast.devices.addresses import address_of, array_at, bytes_at
from tilecast.devices.device import Accelerator, Device, Memory
from tilecast.devices.plan import Buffer, View
from tilecast.errors import DeviceError
from tilecast.language.signature import ArrayArgument
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.arguments import convert, operands_in, static_key
from tilecast.runtime.gpu_memory import gpu_device
from tilecast.runtime.host import Placed
from tilecast.runtime.libraries import NUMPY, Library, library_of, note_writes
from tilecast.runtime.operand import Operand
from tilecast.runtime.overlap import check_writes, find_twins
from tilecast.runtime.placement import choose_device, is_staged, place, usable
from tilecast.runtime.prepared import Allocation, Prepared, prepare
from tilecast.runtime.tuned import tuned
from tilecast.runtime.variants import Definition, Lowered, Specialized, remember
from tilecast.targets.target import Target

MOST_PLANS = 1024


class Call:
    """`operands` are the user's arrays by argument number, and `images` what stands for them: themselves, or copies."""

    def __init__(self, definition: Definition, values: Sequence[Any], device: Device | None, *, runs: bool) -> None:
        self.definition = definition
        self.values = values
        converted = [convert(name, value) for name, value in zip(definition.names, values)]
        self.operands = operands_in(converted)
        self.libraries = {number: library_of(values[number]) or NUMPY for number in self.operands}
        self.device = choose_device(definition.names, self.operands, device) if runs else None
        self.twins = find_twins(self.operands)
        self.images: dict[int, Operand] = {}
        for number, operand in self.operands.items():
            self.images[number] = (
                self.images[self.twins[number]] if number in self.twins else usable(operand, self.device)
            )
        self.arguments = place(converted, self.images, self.device)

    def specialize(self) -> Specialized:
        specialized = self.definition.specialize(self.arguments, self.twins)
        check_writes(self.definition.names, self.operands, specialized.written, self.twins)
        return specialized

    def written(self, specialized: Specialized) -> frozenset[int]:
        """The arguments that the kernel writes, with the first of any that are the same view standing for all."""
        return frozenset(self.twins.get(number, number) for number in specialized.written)

    def lower(self, target: Target, schedule: Schedule) -> Lowered:
        specialized = self.specialize()
        return self.definition.lower(specialized, target, self.tuned(schedule, specialized, target))

    def tuned(self, schedule: Schedule, specialized: Specialized, where: Device | Target) -> Schedule:
        return tuned(self.definition, schedule, specialized, self.arguments, where)

    def prepare(
        self, schedule: Schedule, plans: dict[Hashable, Prepared], *, counters: bool = False
    ) -> tuple[Prepared, tuple[int, ...]]:
        """The plan for this call, and the bits of its last slots. With `counters`, a new plan gives those slots."""
        assert self.device
        floats = b"".join(struct.pack("d", each) for each in self.arguments if type(each) is float)
        key = (self.device, *self.twins.items(), *map(_plan_key, self.arguments))
        prepared = plans.get(key)
        current = prepared and prepared.specialized.variant.trace.is_current()
        if prepared and current and (bits := prepared.bits_for(floats, self.arguments)) is not None:
            check_writes(self.definition.names, self.operands, prepared.specialized.written, self.twins)
            return prepared, bits
        specialized = self.specialize()
        schedule = self.tuned(schedule, specialized, self.device)
        integers = None if counters else ()
        prepared = prepare(
            self.definition, specialized, self.arguments, self.twins, self.device, schedule, floats, integers
        )
        bits = prepared.late_bits[floats]
        return remember(plans, key, prepared, MOST_PLANS), bits

    @cached_property
    def home(self) -> tuple[Library, int | None]:
        """The library and the place of the results: the first array's."""
        return next(((self.libraries[number], each.gpu) for number, each in self.operands.items()), (NUMPY, None))

    @property
    def is_remote(self) -> bool:
        """Whether the results belong on the host, and the device has memory of its own."""
        return self.home[1] is None and isinstance(self.device, Accelerator)

    def run(self, prepared: Prepared, bits: Sequence[int]) -> Any:
        note_writes(self.values[number] for number in prepared.specialized.written)
        return Execution(self, prepared).run(bits)


def _plan_key(argument: Any) -> Hashable:
    if type(argument) is float:
        return float
    return argument if type(argument) in (int, Placed) else static_key(argument)


class Execution:
    """`made` are the caller's arrays for the allocations, with None for scratch that only an accelerator holds."""

    def __init__(self, call: Call, prepared: Prepared) -> None:
        self.call = call
        self.prepared = prepared
        self.library, self.gpu = call.home
        self.resident = {number: each for number, each in call.operands.items() if each.gpu is not None}
        self.stream = next((each.stream for each in self.resident.values()), 0)
        self.slots: list[Any] = []
        self.made: list[Any] = []
        self.memories: list[Memory] = []

    def run(self, bits: Sequence[int]) -> Any:
        self.stage()
        self.launch([*self.slots, *bits])
        return self.collect()

    def stage(self) -> None:
        self.send_arguments()
        for allocation, buffer in zip(self.prepared.allocations, self.prepared.plan.buffers[len(self.slots) :]):
            try:
                self.allocate(allocation, buffer.high)
            except MemoryError as error:
                raise DeviceError(
                    f"there is no room for the {buffer.high:,} bytes of {buffer.name}", "Work on smaller arrays."
                ) from error

    def collect(self) -> Any:
        self.receive()
        results = tuple(map(self.result, self.prepared.plan.results, self.prepared.whole_results))
        returns = self.prepared.specialized.variant.trace.returns
        return results[0] if returns is ArrayArgument else results if returns is tuple else None

    @property
    def accelerator(self) -> Accelerator:
        assert isinstance(self.call.device, Accelerator)
        return self.call.device

    def reserve(self, size: int) -> Memory:
        self.memories.append(self.accelerator.allocate(size, self.stream))
        return self.memories[-1]

    def send_arguments(self) -> None:
        call = self.call
        for (number, image), buffer in zip(call.images.items(), self.prepared.plan.buffers):
            if number in call.twins:
                self.slots.append(self.slots[call.arguments[call.twins[number]].slot])
            elif is_staged(image, call.device):
                self.slots.append(self.send(number, buffer).handle)
            else:
                self.slots.append(image.address)

    def send(self, number: int, buffer: Buffer) -> Memory:
        memory = self.reserve(buffer.high)
        # This starts at the aligned address below the array, which is on the same page.
        data = bytes_at(self.call.images[number].address - self.call.arguments[number].origin, buffer.high)
        self.accelerator.copy_in(memory.handle, data, self.stream)
        return memory

    def allocate(self, allocation: Allocation, size: int) -> None:
        staged = self.call.is_remote
        wanted = allocation.returned or not staged
        made = self.library.allocator(allocation.shape, allocation.dtype, self.gpu)() if wanted else None
        self.made.append(made)
        self.slots.append(self.reserve(size).handle if staged else self.library.addresser(self.gpu)(made))

    def launch(self, slots: Sequence[Any]) -> None:
        if not self.resident:
            self.prepared.run(slots, self.stream)
            return
        device = gpu_device(next(each.gpu for each in self.resident.values() if each.gpu is not None))
        others = {each.stream for each in self.resident.values()} - {self.stream}
        for other in others:
            device.order(other, self.stream)
        self.prepared.run(slots, self.stream)
        for other in others:
            device.order(self.stream, other)
        if not all(self.call.libraries[number].ORDERED for number in self.resident):
            device.wait(self.stream)

    def receive(self) -> None:
        call = self.call
        for number in call.written(self.prepared.specialized):
            operand, image = call.operands[number], call.images[number]
            if is_staged(image, call.device) and not image.is_empty:
                self.receive_argument(image, call.arguments[number])
            if image is not operand:
                operand.window()[...] = image.window()
        if call.is_remote:
            for slot, made in enumerate(self.made, len(call.images)):
                if made is not None:
                    data = bytes_at(self.library.addresser(None)(made), self.prepared.plan.buffers[slot].high)
                    self.accelerator.copy_out(data, self.slots[slot], self.stream)

    def receive_argument(self, image: Operand, placed: Placed) -> None:
        size = self.prepared.plan.buffers[placed.slot].high
        if size == image.payload:
            self.accelerator.copy_out(
                bytes_at(image.address - placed.origin, size), self.slots[placed.slot], self.stream
            )
            return
        # The bytes between its elements may belong to another array.
        data = np.empty(size, np.uint8)
        self.accelerator.copy_out(data, self.slots[placed.slot], self.stream)
        image.window()[...] = array_at(address_of(data) + placed.origin, image.dtype, image.shape, image.byte_strides)

    def result(self, view: View, whole: bool) -> Any:
        call, slot = self.call, view.pointer.slot
        library, gpu, read_only = self.library, self.gpu, None
        if slot < len(call.images):
            number = list(call.images)[slot]
            if whole:
                return call.values[self.prepared.specialized.returned.get(number, number)]
            image, library = call.images[number], call.libraries[number]
            owner, gpu, read_only = image.owner, image.gpu, image.read_only
            start = image.address - call.arguments[number].origin
        else:
            owner = self.made[slot - len(call.images)]
            if whole:
                return library.finish(owner)
            start = library.addresser(gpu)(owner)
        if 0 in view.shape:
            return library.finish(library.allocator(view.shape, view.dtype, gpu)())
        strides = tuple(stride * view.dtype.itemsize for stride in view.strides)
        address = start + view.pointer.offset
        return library.adopt(Operand(view.dtype, view.shape, strides, address, owner, gpu, read_only=read_only))
