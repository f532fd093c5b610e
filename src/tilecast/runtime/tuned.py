"""Finds the schedule that the tuner has kept for a call."""

import contextlib
from collections.abc import Sequence
from typing import Any

from tilecast.devices.device import Device
from tilecast.errors import KernelError
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.host import Placed
from tilecast.runtime.operand import is_row_major
from tilecast.runtime.variants import Definition, Specialized
from tilecast.targets.target import Target
from tilecast.tuning import results
from tilecast.tuning.outline import digest

_DEFAULT = Schedule()


def tuned(
    definition: Definition,
    schedule: Schedule,
    specialized: Specialized,
    arguments: Sequence[Any],
    where: Device | Target,
) -> Schedule:
    """A user's overrides if there are any, and otherwise the tuner's, if those fit.

    A key leaves out much, such as the dtypes that a kernel computes in, so its tiles may be too large for this call.
    """
    target = where.target if isinstance(where, Device) else where
    if schedule != _DEFAULT or target is None:
        return schedule
    records, name = results.read(results.results_path()), specialized.variant.trace.program.name
    if not any(key.kernel == name for key in records):
        return schedule
    if record := records.get(tuning_key(specialized, arguments, where)):
        with contextlib.suppress(KernelError):
            definition.lower(specialized, target, record.schedule)
            return record.schedule
    return schedule


def tuning_key(specialized: Specialized, arguments: Sequence[Any], where: Device | Target) -> results.Key:
    """It holds exact sizes, because a schedule that wins at one size may lose to the default at another."""
    program = specialized.variant.trace.program
    arrays = ", ".join(_describe(each) for each in arguments if type(each) is Placed)
    return results.Key(program.name, _place(where), arrays, digest(program))


def _place(where: Device | Target) -> str:
    """A target's name without options. What is fast in the simulator says nothing of a GPU, so that keeps `sim:`."""
    if isinstance(where, Target):
        if where.name == "c:native":
            return "c" if where.architecture == "portable" else f"c:{where.architecture}"
        return where.name.partition("+")[0]
    return where.name if where.target is None or where.name.startswith("sim:") else _place(where.target)


def _describe(array: Placed) -> str:
    text = f"{array.dtype.name}[{','.join(map(str, array.shape))}]"
    if not is_row_major(array.shape, array.strides):
        text += f" strides {','.join(map(str, array.strides))}"
    return f"{text} offset {array.misalignment}" if array.misalignment else text
