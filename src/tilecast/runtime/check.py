"""Runs each target's text against the interpreter or a user's reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tilecast.devices import device_names, find_device
from tilecast.devices.device import Device
from tilecast.errors import ArgumentError, DeviceError, Error
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.comparison import Array, Difference, Tolerance, worst_difference
from tilecast.runtime.libraries import NUMPY, Torch, library_of, to_numpy
from tilecast.runtime.rehearsal import Rehearsal
from tilecast.runtime.variants import Definition
from tilecast.targets import find_target
from tilecast.targets.c import CpuTarget, runs_here
from tilecast.targets.target import Target
from tilecast.toolchain import nvrtc

Status = Literal["ran", "simulated", "compiled", "unchecked"]

# The devices that take the name of a target to run.
_ANY_TARGET = {"c": "cpu:{}", "metal": "metal:{}", "opencl": "opencl:{}", "wgsl": "webgpu:{}"}

_STATUS_WORDS = {"ran": "ran on {}", "simulated": "simulated", "compiled": "compiled only", "unchecked": "unchecked"}


@dataclass(frozen=True)
class Verdict:
    """How far one target got. `worst` is the element furthest from the expected, and `error` what stopped a run."""

    target: str
    status: Status
    device: str | None = None
    worst: Difference | None = None
    error: str | None = None
    note: str | None = None

    @property
    def ok(self) -> bool:
        return self.error is None and not (self.worst and self.worst.wrong)

    def __str__(self) -> str:
        how = _STATUS_WORDS[self.status].format(self.device)
        if not self.ok:
            return f"{how}: FAILED\n    " + str(self.error or self.worst).replace("\n", "\n    ")
        if self.note:
            return f"{how} ({self.note})"
        return f"{how}: ok" + (f", within {self.worst.excess:.0%} of the tolerance" if self.worst else "")


@dataclass(frozen=True)
class Report:
    """`ok` says that no target failed and that at least one was checked. `report["cuda:sm_80"]` is one `Verdict`."""

    kernel: str
    against: str
    verdicts: tuple[Verdict, ...]

    @property
    def ok(self) -> bool:
        return all(each.ok for each in self.verdicts) and any(each.status != "unchecked" for each in self.verdicts)

    def __bool__(self) -> bool:
        return self.ok

    def __iter__(self) -> Iterator[Verdict]:
        return iter(self.verdicts)

    def __getitem__(self, target: str) -> Verdict:
        return {each.target: each for each in self.verdicts}[target]

    def __repr__(self) -> str:
        width = max(len(each.target) for each in self.verdicts)
        lines = [f"  {each.target:{width}}  {each}" for each in self.verdicts]
        return "\n".join([f"{self.kernel} against {self.against}: {'ok' if self.ok else 'FAILED'}", *lines])


@dataclass(frozen=True)
class Reference:
    """A user's function, which is called as `check` was: with so many arguments by position, and these by name."""

    function: Callable[..., object]
    positional: int
    named: tuple[str, ...]


def check(
    definition: Definition,
    values: Sequence[Any],
    schedule: Schedule,
    targets: Sequence[str] | str | None,
    reference: Reference | None,
    rtol: float | None,
    atol: float,
) -> Report:
    names = targets_to_check(targets)
    if not (atol >= 0 and (rtol is None or rtol >= 0)):
        raise ArgumentError(f"`rtol` and `atol` cannot be {rtol} and {atol}", "Give numbers of 0 or more.")
    chosen = {name: None if name == "interpreter" else find_target(name.removeprefix("sim:")) for name in names}
    rehearsal = Rehearsal.of(definition, values)
    if reference:
        expected = _call_reference(reference, rehearsal, values)
    else:
        expected = rehearsal.outputs(find_device("interpreter"), Schedule())
    tolerance = Tolerance(rehearsal.tolerance(expected).relative if rtol is None else rtol, atol)
    verdicts = (
        _check_target(name, target, rehearsal, schedule, expected, tolerance) for name, target in chosen.items()
    )
    return Report(definition.function.__name__, "the reference" if reference else "the interpreter", tuple(verdicts))


def targets_to_check(targets: Sequence[str] | str | None) -> list[str]:
    names = [targets] if isinstance(targets, str) else _default_targets() if targets is None else list(targets)
    if not names:
        raise ArgumentError("`targets` is empty", "Name at least one, or leave it out for the default ones.")
    return names


def _default_targets() -> list[str]:
    """This machine's own, and one of each of the two CUDA lowerings."""
    own = [device.target.name for name in ("cpu", "cuda") if (device := _open(name)) and device.target]
    return list(dict.fromkeys([*own, "cuda:sm_80", "cuda:sm_90a"]))


def device_for(target: Target) -> Device | None:
    """The device that runs this very target's text here: real if there is one, and else simulated."""
    real = _open(_ANY_TARGET.get(target.language, target.language).format(target.name))
    if real and real.target == target:
        return real
    return _open(f"sim:{target.name}") if f"sim:{target.name}" in device_names() else None


def is_real(device: Device) -> bool:
    """The CPU runs another processor's C too, but built with its own instructions."""
    return runs_here(device.target) if isinstance(device.target, CpuTarget) else not device.name.startswith("sim:")


def _open(name: str) -> Device | None:
    try:
        return find_device(name)
    except Error:
        return None


def _check_target(
    name: str,
    target: Target | None,
    rehearsal: Rehearsal,
    schedule: Schedule,
    expected: Mapping[str, Array],
    tolerance: Tolerance,
) -> Verdict:
    device = find_device(name) if target is None or name.startswith("sim:") else device_for(target)
    call = rehearsal.call(device)
    schedule = call.tuned(schedule, call.specialize(), target) if target else schedule
    verdict = Verdict(name, "unchecked")
    try:
        lowered = target and rehearsal.definition.lower(call.specialize(), target, schedule)
        if device is None:
            assert target and lowered
            return _compile_only(name, target, lowered.source.text, lowered.program.name)
        verdict = Verdict(name, "ran" if is_real(device) else "simulated", device.name)
        return replace(verdict, worst=worst_difference(rehearsal.outputs(device, schedule), expected, tolerance))
    except Error as error:
        return replace(verdict, error=f"{type(error).__name__}: {error}")


def _compile_only(name: str, target: Target, text: str, kernel: str) -> Verdict:
    if target.language != "cuda":
        return Verdict(name, "unchecked", note="this machine can neither run nor compile it")
    try:
        nvrtc.compile_cubin("", target.architecture, name="probe")
    except DeviceError as error:
        return Verdict(name, "unchecked", note=error.message)
    nvrtc.compile_cubin(text, target.architecture, name=kernel)
    return Verdict(name, "compiled", note="no device or simulator for it")


def _call_reference(reference: Reference, rehearsal: Rehearsal, originals: Sequence[Any]) -> dict[str, Array]:
    """The function is given copies, as tensors where the user gave tensors. It returns the outputs or stores them."""
    if not callable(reference.function):
        raise ArgumentError("`reference` must be a function", "Give one that takes the kernel's arguments.")
    copies = rehearsal.arguments(private=True)
    given = [
        library.adopt(NUMPY.describe(copy)) if isinstance(library := library_of(original), Torch) else copy
        for original, copy in zip(originals, copies)
    ]
    by_name = dict(zip(rehearsal.definition.names, given))
    returned = reference.function(*given[: reference.positional], **{name: by_name[name] for name in reference.named})
    results = list(returned) if isinstance(returned, tuple) else [] if returned is None else [returned]
    expected = [to_numpy(each) if library_of(each) else np.asarray(each) for each in results]
    sources = rehearsal.output_sources()
    stored = list(sources.values())[len(expected) :]
    if len(expected) > len(sources) or None in stored:
        raise ArgumentError(
            f"the reference returned {len(expected)} arrays, and the kernel's outputs are: {', '.join(sources)}",
            "Return them in that order, as a tuple if there are several.",
        )
    return dict(zip(sources, [*expected, *(copies[number] for number in stored if number is not None)]))
