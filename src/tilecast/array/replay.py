"""Runs a recording again, on planned buffers."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tilecast.array.core import Array
from tilecast.array.evaluation import protect
from tilecast.array.graph import Cell, stored
from tilecast.array.launch import Launch, Slot
from tilecast.array.memory import Storage, advanced, allocate
from tilecast.array.recording import Output, Recording, number_of
from tilecast.array.signatures import Arguments, Input, leaves_of, map_tree
from tilecast.devices import find_device
from tilecast.devices.device import Device, Part, Runner
from tilecast.errors import ArgumentError
from tilecast.locks import ForkSafeLock

MISS = object()

_MOST_KEPT_BYTES = 1 << 24
"""Temporaries beyond this go back to the pool after each call, so that many variants do not hoard memory."""


def share_temporaries(launches: Sequence[Launch], temporaries: Iterable[Storage]) -> dict[Storage, Storage]:
    """Which buffer each temporary takes. It may be that of one as large whose last reader came earlier."""
    wanted, last = set(temporaries), {storage: k for k, each in enumerate(launches) for storage, _ in each.slots}
    idle: defaultdict[int, list[Storage]] = defaultdict(list)
    buffers: dict[Storage, Storage] = {}
    for k, launch in enumerate(launches):
        used = dict.fromkeys(storage for storage, _ in launch.slots if storage in wanted)
        for storage in used:
            if storage not in buffers:
                buffers[storage] = idle[storage.size].pop() if idle[storage.size] else storage
        for storage in used:
            if last[storage] == k:
                idle[storage.size].append(buffers[storage])
    return buffers


class Replay:
    """All launches take their memory from one list of `slots`.

    `kept` storage lives as long as the replay, and `fresh` storage is allocated by each call. A call fills in the
    `patches`: each is a slot, a number among the inputs and the fresh storage, and an offset in bytes.
    """

    def __init__(self, recording: Recording) -> None:
        trace, launches = recording.trace, recording.trace.launches
        self.recording, self.lock = recording, ForkSafeLock()
        self.device = trace.device or find_device("cpu")
        used = {storage for each in launches for storage, _ in each.slots}
        buffers = self._plan_memory(used)
        self._plan_steps(buffers)
        written = {
            storage
            for launch in launches
            for (storage, _), buffer in zip(launch.slots, launch.prepared.plan.buffers)
            if buffer.written
        }
        self.written_inputs = [k for k, storage in enumerate(recording.inputs) if storage in written]
        self.written_cells = [cell for cell in trace.captured if cell.node.storage in written]
        self.outside = [each for each in used if each.handle is not None]

    def _plan_memory(self, used: set[Storage]) -> dict[Storage, Storage]:
        """Gives the buffer that each temporary takes."""
        trace = self.recording.trace
        sources = (leaf.source for leaf in leaves_of(self.recording.results) if isinstance(leaf, Output))
        outputs = dict.fromkeys(each for each in sources if isinstance(each, Storage))
        temporaries = {each for each in used if each.handle is None} - {*self.recording.inputs, *outputs, trace.table}
        buffers = share_temporaries(trace.launches, temporaries)
        by_size = sorted(dict.fromkeys(buffers.values()), key=lambda each: each.size)
        totals = itertools.accumulate(each.size for each in by_size)
        passing = [each for each, total in zip(by_size, totals) if total > _MOST_KEPT_BYTES]
        self.fresh = [*outputs, *passing]
        self.table = trace.table and allocate(self.device, trace.table.size)
        self.kept = {each: allocate(self.device, each.size) for each in {*buffers.values()} - {*passing}}
        if trace.table and self.table:
            self.kept[trace.table] = self.table
        return buffers

    def _plan_steps(self, buffers: dict[Storage, Storage]) -> None:
        """Neighbouring launches whose plans are fixed become one step."""
        launches = self.recording.trace.launches
        numbers: dict[Slot, int] = {}

        def number(storage: Storage, start: int) -> int:
            return numbers.setdefault((buffers.get(storage, storage), start), len(numbers))

        parts = [_part(each, [number(*slot) for slot in each.slots], self.device) for each in launches]
        sources = {storage: k for k, storage in enumerate([*self.recording.inputs, *self.fresh])}
        self.patches = [(k, sources[storage], start) for (storage, start), k in numbers.items() if storage in sources]
        self.slots = [
            None if storage in sources else advanced(self.kept.get(storage, storage).handle, start)
            for storage, start in numbers
        ]
        patched = {slot for slot, _, _ in self.patches}
        self.steps: list[Runner | tuple[Launch, Part]] = []
        for is_open, group in itertools.groupby(zip(launches, parts), lambda pair: pair[0].replan is not None):
            if is_open:
                self.steps += group
            else:
                self.steps.append(self.device.prepare_sequence([part for _, part in group], patched))

    def __call__(self, arguments: Arguments) -> Any:
        """The results, or `MISS` if nothing was done because these arguments need another recording."""
        values = self.recording.trace.tape.replay(arguments.scalars)
        steps = None if values is None else self._runners(values)
        if steps is None or values is None:
            return MISS
        inputs = list(arguments.inputs.values())
        for number in self.written_inputs:
            _check_apart(inputs[number], inputs)
        for cell in (*self.written_cells, *[inputs[number].cell for number in self.written_inputs]):
            if cell.node.users:
                protect(cell)
        made = {each: allocate(self.device, each.size) for each in self.fresh}
        handles, slots = [x.handle for x in inputs] + [x.handle for x in made.values()], self.slots.copy()
        for number, source, start in self.patches:
            slots[number] = handles[source] + start if start else handles[source]
        with self.lock:
            if self.table:
                self.table.write(self.recording.table(values))
            for step in steps:
                step(slots, 0)
        if any([each.storage.shared for each in inputs]) or any([each.shared for each in self.outside]):
            self.device.synchronize()
        return self._results(inputs, made, values)

    def _runners(self, values: list[Any]) -> list[Runner] | None:
        """A user's kernel that takes the function's scalars is planned at each call, and must need the same buffers."""
        runners: list[Runner] = []
        for step in self.steps:
            if isinstance(step, tuple):
                launch, part = step
                assert launch.replan
                prepared, bits = launch.replan(values)
                if (prepared.plan.buffers, prepared.plan.results) != (part.plan.buffers, part.plan.results):
                    return None
                step = _single(prepared.run, part.slots, bits)
            runners.append(step)
        return runners

    def _results(self, inputs: Sequence[Input], made: dict[Storage, Storage], values: list[Any]) -> Any:
        cells: dict[Storage, Cell] = {}

        def result(leaf: Any, _in_tuple: bool) -> Any:
            if type(leaf) is not Output:
                return number_of(leaf, values)
            source, layout = leaf.source, leaf.layout
            if isinstance(source, int):
                return Array(inputs[source].cell, layout._replace(offset=layout.offset + inputs[source].start))
            if isinstance(source, Storage) and source not in cells:
                cells[source] = Cell(stored(made[source], leaf.dtype))
            return Array(source if isinstance(source, Cell) else cells[source], layout)

        return map_tree(result, self.recording.results)


def _part(launch: Launch, slots: Sequence[int], device: Device) -> Part:
    prepared = launch.prepared
    binary = prepared.lowered and prepared.lowered.binaries[device]
    return Part(prepared.plan, binary, prepared.run, tuple(slots), launch.bits)


def _single(run: Runner, numbers: Sequence[int], bits: Sequence[int]) -> Runner:
    return lambda slots, stream: run([*[slots[number] for number in numbers], *bits], stream)


def _check_apart(written: Input, inputs: Sequence[Input]) -> None:
    """Arrays of other libraries may overlap without being views of one tilecast array."""
    if not written.storage.shared:
        return
    for other in inputs:
        first, second = sorted((written, other), key=lambda each: each.handle)
        if other is not written and first.handle + first.length * first.cell.node.dtype.itemsize > second.handle:
            raise ArgumentError(
                "a jitted function writes an argument whose memory overlaps another's",
                "Pass views of one tilecast array, or a copy of one of them.",
            )
