"""A call that can be run any number of times, on any device, and leaves the user's arrays as they were."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from tilecast.devices import find_device
from tilecast.devices.addresses import address_of, array_at, bytes_at
from tilecast.devices.device import Device, Memory
from tilecast.devices.plan import Buffer
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError
from tilecast.ir.ops import walk
from tilecast.ir.program import root
from tilecast.ir.tile import Atomic, Load
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.call import Call, Execution
from tilecast.runtime.comparison import Tolerance, tolerance_of
from tilecast.runtime.gpu_memory import download
from tilecast.runtime.libraries import NUMPY
from tilecast.runtime.operand import Operand, Spec
from tilecast.runtime.prepared import Allocation, prepare
from tilecast.runtime.variants import Definition, Specialized

Array = npt.NDArray[Any]
Sent = dict[int, Memory]
"""The arguments that a kernel only reads, in one device's memory. Calls that share this send each of them once."""

_ALIGNMENT = 256
_POISON = 0xFF  # a NaN in every common float


@dataclass(frozen=True)
class SavedArray:
    """An array's bytes, with what it takes to lay them out again at the same strides and alignment."""

    data: npt.NDArray[np.uint8]
    dtype: DType
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]
    origin: int
    misalignment: int

    def restore(self, *, writable: bool) -> Array:
        data = self.data
        if writable or address_of(data) % _ALIGNMENT != self.misalignment:
            memory = np.empty(len(data) + _ALIGNMENT, np.uint8)
            data = memory[(self.misalignment - address_of(memory)) % _ALIGNMENT :][: len(data)]
            data[...] = self.data
        return array_at(address_of(data) + self.origin, self.dtype, self.shape, self.byte_strides, data)


def _save(operand: Operand) -> SavedArray:
    low, high = operand.extent
    host = operand if operand.gpu is None else NUMPY.describe(download(operand))
    data = array_at(host.address + low, np.dtype(np.uint8), (high - low,), None, host.owner)
    return SavedArray(
        data, operand.dtype, operand.shape, operand.byte_strides, -low, (operand.address + low) % _ALIGNMENT
    )


@dataclass(frozen=True)
class Rehearsal:
    """`values` hold a `SavedArray` for each array. `twins` maps an argument to an earlier one that is the same view."""

    definition: Definition
    values: tuple[Any, ...]
    twins: dict[int, int]
    written: frozenset[int]

    @staticmethod
    def of(definition: Definition, values: Sequence[Any]) -> "Rehearsal":
        call = Call(definition, values, None, runs=False)
        for number, operand in call.operands.items():
            if isinstance(operand.owner, Spec):
                raise ArgumentError(f"argument `{definition.names[number]}` is a `tc.spec`, which holds no data")
        written = call.written(call.specialize())
        saved = [_save(call.images[number]) if number in call.images else each for number, each in enumerate(values)]
        return Rehearsal(definition, tuple(saved), call.twins, written)

    def arguments(self, *, private: bool = False) -> list[Any]:
        """NumPy arrays. Those that the kernel writes are fresh copies, and with `private` all are."""
        values: list[Any] = []
        for number, each in enumerate(self.values):
            if number in self.twins:
                each = values[self.twins[number]]
            elif isinstance(each, SavedArray):
                each = each.restore(writable=True) if private or number in self.written else self._inputs[number]
            values.append(each)
        return values

    @cached_property
    def _inputs(self) -> dict[int, Array]:
        """The arrays that are only read, which all calls share."""
        saved = {number: each for number, each in enumerate(self.values) if isinstance(each, SavedArray)}
        return {number: saved[number].restore(writable=False) for number in saved.keys() - {*self.written, *self.twins}}

    def call(self, device: Device | None = None) -> Call:
        return Call(self.definition, self.arguments(), device, runs=device is not None)

    @cached_property
    def specialized(self) -> Specialized:
        return self.call().specialize()

    def outputs(self, device: Device, schedule: Schedule) -> dict[str, Array]:
        """Runs once under exactly this schedule, and gives the results and the written arguments by name."""
        return self.outputs_of(Staged(self.call(device), schedule))

    def outputs_of(self, staged: "Staged") -> dict[str, Array]:
        staged()
        return self.name_outputs(staged.call.values, staged.collect())

    def output_sources(self) -> dict[str, int | None]:
        """The argument that each output is, if it is one. Nothing is run."""
        staged = Staged(self.call(find_device("interpreter")), Schedule())
        numbers = {id(each): number for number, each in enumerate(staged.call.values)}
        outputs = self.name_outputs(staged.call.values, staged.collect())
        return {name: numbers.get(id(each)) for name, each in outputs.items()}

    def name_outputs(self, arguments: Sequence[Any], returned: Any) -> dict[str, Array]:
        results = list(returned) if isinstance(returned, tuple) else [] if returned is None else [returned]
        named = {"result" if len(results) == 1 else f"result{at}": each for at, each in enumerate(results)}
        for number in sorted(self.written):
            if not any(arguments[number] is each for each in results):
                name = self.definition.names[number]
                named[f"argument {name}" if name in named else name] = arguments[number]
        return named

    def tolerance(self, outputs: dict[str, Array]) -> Tolerance:
        """No sum is taken to be longer than the longest axis, or than the elements that there are to an output."""
        shapes = [each.shape for each in self.values if isinstance(each, SavedArray)]
        largest = max((int(np.prod(shape)) for shape in shapes), default=1)
        smallest = min((each.size for each in outputs.values() if each.size), default=1)
        terms = max(largest // smallest, *(size for shape in shapes for size in shape), 1)
        return tolerance_of(self.specialized.variant.trace.program, terms)

    def launcher(self, device: Device, schedule: Schedule, sent: Sent | None = None) -> Callable[[], "Staged"]:
        """A function that gives the call ready to launch: afresh each time, if a launch changes what the next reads."""
        variant, sent = self.specialized.variant, {} if sent is None else sent
        read = {root(op.array.pointer) for op in walk(variant.trace.program.body) if isinstance(op, Load | Atomic)}
        if any(pointer in read and number in self.written for pointer, number in variant.pointers.items()):
            return lambda: Staged(self.call(device), schedule, sent)
        staged = Staged(self.call(device), schedule, sent)
        return lambda: staged


class Staged(Execution):
    """A call with its arrays on the device and its allocations poisoned. Calling it launches, and does nothing else."""

    def __init__(self, call: Call, schedule: Schedule, sent: Sent | None = None) -> None:
        assert call.device
        prepared = prepare(call.definition, call.specialize(), call.arguments, call.twins, call.device, schedule, b"")
        super().__init__(call, prepared)
        self.stream = call.device.current_stream()
        self._sent = {} if sent is None else sent
        self.stage()
        self._slots = [*self.slots, *prepared.late_bits[b""]]

    def send(self, number: int, buffer: Buffer) -> Memory:
        if number in self.call.written(self.prepared.specialized):
            return super().send(number, buffer)
        if number not in self._sent:
            self._sent[number] = super().send(number, buffer)
        return self._sent[number]

    def allocate(self, allocation: Allocation, size: int) -> None:
        super().allocate(allocation, size)
        if self.call.is_remote:
            self.accelerator.copy_in(self.slots[-1], np.full(size, _POISON, np.uint8), self.stream)
        else:
            bytes_at(self.slots[-1], size).fill(_POISON)

    def borrow_memory(self, other: "Staged") -> None:
        """Later launches use the buffers of `other`, a staging of the same call, wherever their sizes agree."""
        self._lender = other  # which owns them
        for slot, (own, lent) in enumerate(zip(self.prepared.plan.buffers, other.prepared.plan.buffers)):
            if (own.low, own.high) == (lent.low, lent.high):
                self._slots[slot] = other._slots[slot]

    def __call__(self) -> None:
        self.prepared.run(self._slots, self.stream)
