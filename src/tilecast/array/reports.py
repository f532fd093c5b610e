"""`source`, `explain` and `check` of a jitted function. Each traces it for the target, and runs nothing of it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast import explain as explaining
from tilecast.array.core import Array
from tilecast.array.jitted import Jitted
from tilecast.array.kernels import with_parameters
from tilecast.array.launch import Launch, Window, place
from tilecast.array.memory import Storage
from tilecast.array.recording import Output, Recording, record
from tilecast.array.signatures import Arguments, leaves_of, map_tree
from tilecast.devices import find_device
from tilecast.devices.addresses import address_of, array_at
from tilecast.devices.device import Bytes
from tilecast.dtypes import SHORT_NAMES
from tilecast.errors import ArgumentError
from tilecast.lowering.schedule import Schedule
from tilecast.runtime import check as checking
from tilecast.runtime.check import Report, Verdict
from tilecast.runtime.comparison import Tolerance, tolerance_of, worst_difference
from tilecast.runtime.libraries import library_of, to_numpy
from tilecast.runtime.variants import Definition, Lowered
from tilecast.targets import find_target
from tilecast.targets.target import Target


def _target(target: str | Target) -> Target:
    return target if isinstance(target, Target) else find_target(target)


def _kind(launch: Launch) -> Hashable:
    """Launches of one kind differ only in which memory and which scalars they are given."""
    return launch.definition, launch.schedule, *(x.layout[:2] for x in launch.arguments if type(x) is Window)


def _lower(definition: Definition, arguments: Sequence[Any], schedule: Schedule, target: Target) -> Lowered:
    return definition.lower(definition.specialize(place(arguments), {}), target, schedule)


def source(jitted: Jitted, target: str | Target, arguments: Arguments) -> str:
    found = _target(target)
    distinct = {
        _lower(each.definition, each.arguments, each.schedule, found): each
        for each in record(jitted._function, arguments, found).trace.launches
    }
    if len(distinct) == 1:
        return next(iter(distinct)).source.text
    launches = tuple((each.definition.function, len(each.arguments)) for each in distinct.values())

    def together(*given: Any) -> None:
        start = 0
        for function, count in launches:
            function(*given[start : start + count])
            start += count

    names = [f"{name}_{k}" for k, each in enumerate(distinct.values()) for name in each.definition.names]
    definition = Definition(with_parameters(together, jitted.__name__, names), fast_math=False)
    return _lower(definition, [x for each in distinct.values() for x in each.arguments], Schedule(), found).source.text


def explain(jitted: Jitted, target: str | Target, arguments: Arguments) -> str:
    found = _target(target)
    launches = record(jitted._function, arguments, found).trace.launches
    counts, examples = Counter(map(_kind, launches)), {_kind(each): each for each in launches}
    lines = [f"{jitted.__name__} on {found.name}: {len(launches)} launch{'es' * (len(launches) != 1)}"]
    for kind, launch in examples.items():
        function, windows = launch.definition.function, [x for x in launch.arguments if type(x) is Window]
        arrays = ", ".join(f"{SHORT_NAMES[each.dtype]}{list(each.layout.shape)}" for each in windows)
        values = [each.operand.window() if type(each) is Window else each for each in launch.arguments]
        details = str(explaining.explain(launch.definition, values, launch.schedule, found.name)).splitlines()[1:]
        lines.append(f"{counts[kind]} x {function.__name__}({arrays})")
        lines += [f"  {line}" for line in (function.__doc__ or "").splitlines()[:1]] + details
    return "\n".join(lines)


class _Rehearsal:
    """A recording on the interpreter, with host copies of all its memory."""

    def __init__(self, recording: Recording, arguments: Arguments) -> None:
        self.recording, self.memory = recording, dict[Storage, Bytes]()
        for storage, found in zip(recording.inputs, arguments.inputs.values()):
            if found.storage.handle is None:
                raise ArgumentError("an argument is a `tc.spec`, which holds no data", "Pass an array to check with.")
            start = found.start * found.cell.node.dtype.itemsize
            self.bytes(storage)[:] = found.storage.read(start, start + storage.size)
        if recording.trace.table:
            self.bytes(recording.trace.table)[:] = recording.table(recording.trace.tape.values)

    def bytes(self, storage: Storage) -> Bytes:
        if storage not in self.memory:
            padded = np.zeros(storage.size + 64, np.uint8)
            self.memory[storage] = padded[(storage.misalignment - address_of(padded)) % 64 :][: storage.size]
            if storage.handle is not None:
                self.memory[storage][:] = storage.read(0, storage.size)
        return self.memory[storage]

    def view(self, window: Window) -> Any:
        data, strides = self.bytes(window.storage), [each * window.dtype.itemsize for each in window.layout.strides]
        return array_at(address_of(data) + window.start, window.dtype, window.layout.shape, strides, data)

    def steps(self) -> Iterator[tuple[Launch, list[Any]]]:
        """Each launch with its arguments as NumPy arrays, just before it runs."""
        for launch in self.recording.trace.launches:
            yield launch, [self.view(each) if type(each) is Window else each for each in launch.arguments]
            launch.prepared.run([address_of(self.bytes(storage)) + start for storage, start in launch.slots], 0)

    def results(self) -> list[Any]:
        def host(output: Output) -> Any:
            at = output.source
            storage = (
                self.recording.inputs[at] if isinstance(at, int) else at if isinstance(at, Storage) else at.node.storage
            )
            assert storage
            return self.view(Window(storage, output.dtype, output.layout))

        return [host(each) for each in leaves_of(self.recording.results) if isinstance(each, Output)]


def check(
    jitted: Jitted,
    arguments: Arguments,
    targets: Sequence[str] | str | None,
    reference: Callable[..., object] | None,
    rtol: float | None,
    atol: float,
) -> Report:
    verdicts = []
    for name in checking.targets_to_check(targets):
        target = find_device("cpu").target if name == "interpreter" else find_target(name.removeprefix("sim:"))
        rehearsal = _Rehearsal(record(jitted._function, arguments, target), arguments)
        found: dict[Hashable, Verdict] = {}
        relative = 0.0
        for launch, values in rehearsal.steps():
            if _kind(launch) not in found:
                found[_kind(launch)] = checking.check(
                    launch.definition, values, launch.schedule, name, None, rtol, atol
                )[name]
                terms = max((size for each in values if isinstance(each, np.ndarray) for size in each.shape), default=1)
                relative += tolerance_of(launch.prepared.specialized.variant.trace.program, terms).relative
        verdict = max(found.values(), key=_severity, default=Verdict(name, "unchecked", note="it launches nothing"))
        if reference:
            tolerance = Tolerance(relative if rtol is None else rtol, atol)
            worst = worst_difference(*_paired(rehearsal.results(), reference, arguments), tolerance)
            verdict = max(verdict, replace(verdict, worst=worst), key=_severity)
        verdicts.append(verdict)
    return Report(jitted.__name__, "the reference" if reference else "the interpreter", tuple(verdicts))


def _severity(verdict: Verdict) -> tuple[bool, float]:
    return not verdict.ok, verdict.worst.excess if verdict.worst else 0.0


def _paired(
    results: list[Any], reference: Callable[..., object], arguments: Arguments
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The function's results and the reference's, which is given NumPy copies."""
    args, kwargs = map_tree(lambda leaf, _: to_numpy(leaf).copy() if library_of(leaf) else leaf, arguments.tree)
    leaves = leaves_of(reference(*args, **kwargs))
    returned = [each for each in leaves if isinstance(each, Array | np.generic) or library_of(each)]
    if len(returned) != len(results):
        raise ArgumentError(f"the reference returned {len(returned)} arrays, and the function returns {len(results)}")
    expected = [to_numpy(each) if library_of(each) else np.asarray(each) for each in returned]
    names = [f"result{k}" for k in range(len(results))]
    return dict(zip(names, results)), dict(zip(names, expected))
