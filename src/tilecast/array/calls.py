"""Calls of users' kernels on tilecast arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast.array import creation, exchange
from tilecast.array.core import Array, common_device
from tilecast.array.errors import ShapeError
from tilecast.array.evaluation import evaluate, protect
from tilecast.array.graph import CONTEXT, LOCK, Cell, stored
from tilecast.array.launch import Launch, Window, new_slots, place, planning_device
from tilecast.array.scalars import Scalar, value_of
from tilecast.array.strided import strided
from tilecast.devices.device import Device
from tilecast.devices.plan import View
from tilecast.errors import ArgumentError
from tilecast.language.signature import ArrayArgument
from tilecast.runtime.arguments import convert
from tilecast.runtime.call import Call
from tilecast.runtime.kernel import Kernel
from tilecast.runtime.libraries import library_of, note_writes, to_numpy
from tilecast.runtime.overlap import find_twins
from tilecast.runtime.prepared import Prepared


class _ResidentCall(Call):
    """A call whose arrays are all windows on storage, which need not have an address yet."""

    def __init__(self, kernel: Kernel, values: Sequence[Any], device: Device) -> None:
        self.definition, self.device = kernel._definition, device
        self.operands = {number: each.operand for number, each in enumerate(values) if type(each) is Window}
        self.twins = find_twins(self.operands)
        names = kernel._definition.names
        self.arguments = place([x if type(x) is Window else convert(name, x) for name, x in zip(names, values)])


def _window(x: Array) -> Window:
    """Axes that are never stepped along get the strides that the runtime gives them."""
    offset = x._layout.offset + sum(int(shift.position) * shift.stride for shift in x._shifts)
    window = Window(evaluate(x._cell.node), x.dtype, x._layout._replace(offset=offset))
    return window._replace(layout=window.layout._replace(strides=window.operand.strides))


def call_kernel(kernel: Kernel, values: Sequence[Any]) -> Any:
    """Arrays that are elsewhere than a kernel's own device are copied in and out."""
    given = {number: each for number, each in enumerate(values) if library_of(each)}
    device = kernel._device or common_device(*(each for each in given.values() if isinstance(each, Array)))
    brought = {id(each): _bring(each, device, may_copy=kernel._device is not None) for each in given.values()}
    arrays = {number: brought[id(each)][0] for number, each in given.items()}
    prepared, results = _run(kernel, values, arrays, device)
    note_writes(values[number] for number in prepared.specialized.written)
    for number in prepared.specialized.written:
        if brought[id(values[number])][1]:
            _copy_back(values[number], arrays[number], kernel._definition.names[number])
    originals = {id(arrays[number]): each for number, each in given.items()}
    home = next(iter(given.values()))
    results = [originals[id(each)] if id(each) in originals else _send_home(each, home) for each in results]
    returns = prepared.specialized.variant.trace.returns
    return results[0] if returns is ArrayArgument else tuple(results) if returns is tuple else None


def _bring(value: Any, device: Device, *, may_copy: bool) -> tuple[Array, bool]:
    """The array on the device, and whether that is a copy."""
    if isinstance(value, Array):
        return value.to_device(device), value._device is not device
    try:
        if not CONTEXT.trace:
            return creation.asarray(value, device=device, copy=False), False
    except ShapeError:
        if not may_copy and not (isinstance(value, np.ndarray) and device.name == "cpu"):
            hint = "Move it with xp.asarray(x, device=...), or name the device with `kernel.on`."
            raise ArgumentError(f"the arrays are in different places: one is not on {device.name}", hint) from None
    return creation.asarray(value, device=device), True


def _copy_back(original: Any, copy: Array, name: str) -> None:
    if isinstance(original, Array):
        original[...] = copy.to_device(original.device)
        return
    library, data = library_of(original), exchange.download(copy)
    operand = library.describe(original) if library else None
    if operand is None or operand.read_only or operand.gpu is not None:
        raise ArgumentError(f"the kernel writes `{name}`, but it is read-only or on another GPU", "Pass a copy.")
    to_numpy(original)[...] = data


def _send_home(result: Array, home: Any) -> Any:
    """Results are of the first array's kind, and in its place."""
    library = library_of(home)
    if isinstance(home, Array) or library is None or CONTEXT.trace:
        return result.to_device(home.device) if isinstance(home, Array) else result
    gpu = library.describe(home).gpu
    return library.adopt(exchange.lend(result.to_device("cpu" if gpu is None else f"cuda:{gpu}")))


def _run(
    kernel: Kernel, values: Sequence[Any], arrays: Mapping[int, Array], device: Device
) -> tuple[Prepared, list[Array]]:
    planner = planning_device(device)

    def plan(arguments: Sequence[Any]) -> tuple[Prepared, tuple[int, ...]]:
        return _ResidentCall(kernel, arguments, planner).prepare(kernel._schedule, kernel._plans)

    with LOCK:
        open_values = [_window(arrays[number]) if number in arrays else each for number, each in enumerate(values)]
        arguments = list(map(value_of, open_values))
        prepared, bits = plan(arguments)
        for number in prepared.specialized.written:
            protect(arrays[number]._cell)
        slots = [arguments[number].slot for number in arrays] + new_slots(prepared, device)
        launch = Launch(kernel._definition, kernel._schedule, arguments, prepared, slots, bits)
        if any(isinstance(each, Scalar) for each in values):
            launch = replace(
                launch, replan=lambda tape: plan([tape[x.number] if type(x) is Scalar else x for x in open_values])
            )
        launch.submit(device)
    cells: dict[int, Cell] = {}

    def result(view: View, is_whole: bool) -> Array:
        slot = view.pointer.slot
        storage, start = slots[slot]
        layout = strided(view.shape, view.strides, (start + view.pointer.offset) // view.dtype.itemsize)
        if slot < len(arrays):
            number = list(arrays)[slot]
            if is_whole:
                return arrays[prepared.specialized.returned.get(number, number)]
            cell = arrays[number]._cell
        else:
            cell = cells.setdefault(slot, Cell(stored(storage, view.dtype)))
        if cell.node.dtype == view.dtype:
            return Array(cell, layout)
        copy = +Array(Cell(stored(storage, view.dtype)), layout)  # arrays that share memory have one dtype
        evaluate(copy._cell.node)
        return copy

    return prepared, list(map(result, prepared.plan.results, prepared.whole_results))
