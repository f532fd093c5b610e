"""Decides where a call runs, and how the device will see each array."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast.devices import find_device
from tilecast.devices.device import Accelerator, Device
from tilecast.devices.plan import ALIGNMENT
from tilecast.errors import ArgumentError
from tilecast.runtime.host import Placed
from tilecast.runtime.libraries import NUMPY
from tilecast.runtime.operand import Operand, Spec

_TOLERATED_GAPS = 1 << 16


def choose_device(names: Sequence[str], operands: Mapping[int, Operand], chosen: Device | None) -> Device:
    """The chosen device, else the one that holds the arrays."""
    for number, operand in operands.items():
        if isinstance(operand.owner, Spec):
            raise ArgumentError(
                f"argument `{names[number]}` is a `tc.spec`, which holds no data",
                "Pass an array to run the kernel. A spec serves `kernel.source`.",
            )
    if chosen is None:
        places = {operand.place: names[number] for number, operand in operands.items()}
        if len(places) > 1:
            raise ArgumentError(
                "the arrays are in different places: " + ", ".join(f"`{name}` on {at}" for at, name in places.items()),
                'Move them to one device. `kernel.on("cuda")` copies host arrays in and out.',
            )
        chosen = find_device(next((each.place for each in operands.values() if each.gpu is not None), "cpu"))
    for number, operand in operands.items():
        if operand.gpu is not None and operand.place != chosen.name:
            raise ArgumentError(
                f"argument `{names[number]}` is on {operand.place}, and the kernel runs on {chosen.name}",
                "Copy it to the host, or run the kernel where it is.",
            )
        if operand.gpu is not None and not operand.is_addressable:
            raise ArgumentError(
                f"argument `{names[number]}` is on {operand.place}, with elements that are misaligned or big-endian",
                "Pass a contiguous copy.",
            )
    return chosen


def is_staged(operand: Operand, device: Device | None) -> bool:
    """Whether the device works on a copy in its own memory."""
    return operand.gpu is None and isinstance(device, Accelerator)


def usable(operand: Operand, device: Device | None) -> Operand:
    """The operand, or a compact host copy where its elements cannot be addressed or are too sparse to send."""
    if operand.gpu is not None:
        return operand
    low, high = operand.extent
    sparse = is_staged(operand, device) and high - low > 2 * operand.payload + _TOLERATED_GAPS
    if operand.is_addressable and not sparse:
        return operand
    distinct = operand.window()[*(slice(None) if stride else slice(1) for stride in operand.byte_strides), ...]
    copy = np.array(distinct, operand.dtype, order="K")
    return replace(NUMPY.describe(np.broadcast_to(copy, operand.shape)), read_only=operand.read_only)


def place(arguments: Sequence[Any], images: Mapping[int, Operand], device: Device | None) -> list[Any]:
    """The arguments with each array `Placed`. A staged one keeps its strides and its alignment."""
    placed = list(arguments)
    for slot, (number, image) in enumerate(images.items()):
        misalignment = 0 if image.is_empty else image.address % ALIGNMENT
        low = image.extent[0]
        origin = (misalignment + low) % ALIGNMENT - low if is_staged(image, device) else 0
        placed[number] = Placed(image.dtype, image.shape, image.strides, image.extent, misalignment, slot, origin)
    return placed
