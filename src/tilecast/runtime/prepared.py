"""A plan that is ready to run, with what it takes to reuse it."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tilecast import dtypes
from tilecast.devices.device import Device, Runner
from tilecast.devices.plan import Plan, View
from tilecast.dtypes import DType
from tilecast.ir.values import Value
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.counters import find_counters
from tilecast.runtime.host import FloatFlow, HostValues, Placed, bits_of, evaluate_host, float_flow
from tilecast.runtime.operand import is_row_major
from tilecast.runtime.planning import argument_buffers, make_plan
from tilecast.runtime.schedules import check_loop_names
from tilecast.runtime.variants import Definition, Lowered, Specialized, remember

_MOST_FLOATS = 64


@dataclass(frozen=True)
class Allocation:
    """The array to make for a buffer: the result that fills it, or else bytes."""

    shape: tuple[int, ...]
    dtype: DType
    returned: bool


@dataclass(eq=False)
class Prepared:
    """`host` holds the lowered program's values. `late_bits` has the last slots for each packing of the floats.

    The integer arguments numbered in `counters` have slots too.
    """

    specialized: Specialized
    lowered: Lowered | None
    host: HostValues
    arrays: tuple[Placed, ...]
    plan: Plan
    late: tuple[Value, ...]
    run: Runner
    counters: frozenset[int]
    late_bits: dict[Hashable, tuple[int, ...]]

    def bits_for(self, floats: Hashable, arguments: Sequence[Any]) -> tuple[int, ...] | None:
        """The last slots of a call with other floats or counters, or None if those change more than scalars."""
        if (bits := self.late_bits.get(floats)) is not None or self.lowered is None:
            return bits
        if not all(-(1 << 63) <= int(arguments[number]) < 1 << 64 for number in self.counters):
            return None
        (traced, decisive, lowered), before = self._flows, self.specialized.host
        if decisive or self.counters:
            after = traced.again(before, arguments)
            if after.overflowed or not all(map(after.__getitem__, traced.required)):
                return None
            if any(repr(after[value]) != repr(before[value]) for value in decisive):
                return None
        host = lowered.again(self.host, arguments)
        if host.overflowed or not all(map(host.__getitem__, lowered.required)):
            return None
        bits = tuple([bits_of(host[value], value.dtype) for value in self.late])
        return remember(self.late_bits, floats, bits, _MOST_FLOATS)

    @cached_property
    def _flows(self) -> tuple[FloatFlow, list[Value], FloatFlow]:
        """The traced program's flow, what floats decide in it besides other floats, and the lowered program's flow."""
        assert self.lowered
        traced = self.specialized.variant.trace.program
        decisive = [op.result for op in float_flow(traced).ops if not dtypes.is_float(op.result.dtype)]
        return float_flow(traced, self.counters), decisive, float_flow(self.lowered.program, self.counters)

    @cached_property
    def allocations(self) -> tuple[Allocation, ...]:
        found = []
        for slot, buffer in enumerate(self.plan.buffers):
            if buffer.allocated:
                views = [view for view in self.plan.results if view.pointer.slot == slot]
                whole = next((view for view in views if _fills(view, buffer.high)), None)
                shape, dtype = (whole.shape, whole.dtype) if whole else ((buffer.high,), dtypes.uint8)
                found.append(Allocation(shape, dtype, returned=bool(views)))
        return tuple(found)

    @cached_property
    def whole_results(self) -> tuple[bool, ...]:
        """Which results are an argument or an allocation as it stands, and not a view of one."""
        return tuple(map(self._is_whole, self.plan.results))

    def _is_whole(self, view: View) -> bool:
        slot = view.pointer.slot
        if slot >= len(self.arrays):
            made = self.allocations[slot - len(self.arrays)]
            return _fills(view, self.plan.buffers[slot].high) and (view.shape, view.dtype) == (made.shape, made.dtype)
        array = self.arrays[slot]
        same_steps = all(size == 1 or a == b for size, a, b in zip(view.shape, view.strides, array.strides))
        return same_steps and (view.pointer.offset, view.shape, view.dtype) == (array.origin, array.shape, array.dtype)


def _fills(view: View, size: int) -> bool:
    whole = view.pointer.offset == 0 and math.prod(view.shape) * view.dtype.itemsize == size
    return whole and is_row_major(view.shape, view.strides)


def prepare(
    definition: Definition,
    specialized: Specialized,
    arguments: Sequence[Any],
    twins: Mapping[int, int],
    device: Device,
    schedule: Schedule,
    floats: bytes,
    integers: Collection[int] | None = (),
) -> Prepared:
    """Compiles what the call needs, unless an earlier call has, and plans it.

    `integers` get slots, as floats do. With None, all get them that can.
    """
    program, host, lowered, binary = specialized.variant.trace.program, specialized.host, None, None
    if device.target is None:
        check_loop_names(schedule, program)
    else:
        lowered = definition.lower(specialized, device.target, schedule)
        found = evaluate_host(lowered.program, arguments, device.processors)
        assert found, "lowering adds no guards"
        if found.failure:
            raise found.failure
        if found.overflowed and program.index == dtypes.int32:
            wide = definition.specialize(arguments, twins, wide=True)
            return prepare(definition, wide, arguments, twins, device, schedule, floats, integers)
        program, host, binary = lowered.program, found, definition.load(lowered, device)
    buffers = argument_buffers(definition.names, arguments, specialized.written | specialized.variant.written)
    if integers is None:
        integers = specialized.variant.counters.keys() & find_counters(program).keys() if lowered else ()
    varying = float_flow(program, integers).values if lowered else ()
    planned = make_plan(program, host, buffers, varying, dict(schedule.tiles))
    arrays = tuple(each for each in arguments if type(each) is Placed)
    run = device.prepare(planned.plan, binary)
    bits = tuple(bits_of(host[value], value.dtype) for value in planned.late)
    return Prepared(
        specialized, lowered, host, arrays, planned.plan, planned.late, run, frozenset(integers), {floats: bits}
    )
