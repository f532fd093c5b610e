"""The traces of a kernel's function, and the source and binaries made from each."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from tilecast import dtypes, language, lowering
from tilecast.devices.device import Device
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError, KernelError
from tilecast.ir.analysis import written_roots
from tilecast.ir.program import Program, Return, root
from tilecast.ir.values import INDEX_LIMIT, Value
from tilecast.language.limits import bounded_depth
from tilecast.language.signature import ArrayArgument, Trace
from tilecast.locks import ForkSafeLock
from tilecast.lowering.schedule import Schedule
from tilecast.render import render
from tilecast.render.source import Source
from tilecast.runtime.arguments import static_key
from tilecast.runtime.counters import WatchedSample, find_counters
from tilecast.runtime.host import HostValues, Placed, evaluate_host
from tilecast.runtime.overlap import stray_access
from tilecast.runtime.schedules import check_loop_names
from tilecast.targets.target import Target

_MOST_VARIANTS = 512

Key = TypeVar("Key")
Item = TypeVar("Item")


def remember(cache: dict[Key, Item], key: Key, item: Item, limit: int) -> Item:
    """Stores an item, and drops the older half of a full cache. Threads may share the cache without a lock."""
    if len(cache) >= limit:
        for old in list(cache)[: limit // 2]:
            cache.pop(old, None)
    cache[key] = item
    return item


@dataclass(eq=False)
class Lowered:
    """A variant on one target, for one set of the back end's choices."""

    choices: lowering.Choices
    program: Program
    source: Source
    binaries: dict[Device, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Variant:
    """`counters` are those of its program that no back end has looked at so far."""

    trace: Trace
    lowered: dict[tuple[Target, lowering.Choices], Lowered] = field(default_factory=dict)
    counters: Mapping[int, frozenset[Value]] = field(init=False)

    def __post_init__(self) -> None:
        self.counters = find_counters(self.trace.program)

    @cached_property
    def pointers(self) -> dict[Value, int]:
        """The argument that each pointer param comes from."""
        program = self.trace.program
        sources = zip(program.body.params, program.inputs)
        return {param: source.argument for param, source in sources if source.kind == "pointer"}

    @cached_property
    def written(self) -> frozenset[int]:
        roots = written_roots(self.trace.program.body)
        return frozenset(number for pointer, number in self.pointers.items() if pointer in roots)

    @cached_property
    def returned(self) -> frozenset[int]:
        """The arguments that results are views of."""
        arrays = [array for op in self.trace.program.body.ops if isinstance(op, Return) for array in op.arrays]
        return frozenset(self.pointers[start] for array in arrays if (start := root(array.pointer)) in self.pointers)


@dataclass(frozen=True)
class Specialized:
    """The variant for one call, and its host values. `written` are the arguments that the kernel's text stores into.

    A merged variant knows only the first of some twins. `returned` says which of them the text gives back instead.
    """

    variant: Variant
    host: HostValues
    written: frozenset[int]
    returned: Mapping[int, int] = field(default_factory=dict)


class Definition:
    """A kernel's function, with all that has been compiled from it. Its devices and schedules share one."""

    def __init__(self, function: Callable[..., object], fast_math: bool) -> None:
        language.keep_source(function)
        self.function = function
        self.fast_math = fast_math
        self.signature = inspect.signature(function)
        self.names = tuple(self.signature.parameters)
        for parameter in self.signature.parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise KernelError(f"the kernel `{function.__name__}` cannot take `{parameter}`", "Name each parameter.")
        self._variants: dict[Hashable, list[Variant]] = {}
        self._lock = ForkSafeLock()

    def specialize(self, arguments: Sequence[Any], twins: Mapping[int, int], *, wide: bool = False) -> Specialized:
        """`arguments` hold `Placed` arrays. `twins` merge only if they are written, so that `f(x, x)` is `f(x, y)`."""
        wide = wide or any(_is_large(each) for each in arguments if type(each) is Placed)
        variant, host = self._find(arguments, {}, wide)
        groups = {twins.get(number, number) for number in variant.written}
        merged = {number: first for number, first in twins.items() if first in groups}
        if not merged:
            return Specialized(variant, host, variant.written)
        joint, host = self._find(arguments, merged, wide)
        self._check_merge(joint, merged)
        returned = {first: number for number, first in merged.items() if number in variant.returned}
        return Specialized(joint, host, variant.written | (joint.written - groups), returned)

    def lower(self, specialized: Specialized, target: Target, schedule: Schedule) -> Lowered:
        variant, sample = specialized.variant, specialized.host.numbers
        program = variant.trace.program
        check_loop_names(schedule, program)
        with self._lock, bounded_depth():
            watched = WatchedSample(sample) if variant.counters else None
            choices = lowering.choose(program, target, schedule, sample if watched is None else watched)
            if watched is not None:
                variant.counters = {k: each for k, each in variant.counters.items() if each.isdisjoint(watched.seen)}
            if not (known := variant.lowered.get((target, choices))):
                lowered = choices.lower(program, target)
                known = variant.lowered[target, choices] = Lowered(choices, lowered, render(lowered, target))
            return known

    def load(self, lowered: Lowered, device: Device) -> Any:
        with self._lock:
            if device not in lowered.binaries:
                lowered.binaries[device] = device.load(lowered.source, lowered.program.name)
            return lowered.binaries[device]

    def _find(self, arguments: Sequence[Any], merged: Mapping[int, int], wide: bool) -> tuple[Variant, HostValues]:
        with self._lock, bounded_depth():
            variant, host = self._find_at(arguments, merged, dtypes.int64 if wide else dtypes.int32)
            if host.overflowed and not wide:
                variant, host = self._find_at(arguments, merged, dtypes.int64)
        if host.failure:
            raise host.failure
        return variant, host

    def _find_at(self, arguments: Sequence[Any], merged: Mapping[int, int], index: DType) -> tuple[Variant, HostValues]:
        key = (index, *(_trace_key(each, merged.get(number)) for number, each in enumerate(arguments)))
        variants = self._variants.get(key) or remember(self._variants, key, [], _MOST_VARIANTS)
        for variant in list(variants):
            if not variant.trace.is_current():
                variants.remove(variant)
            elif host := evaluate_host(variant.trace.program, arguments):
                return variant, host
        traced = {
            name: ArrayArgument(each.dtype, each.shape, each.strides, merged.get(number))
            if type(each) is Placed
            else each
            for number, (name, each) in enumerate(zip(self.names, arguments))
        }
        variant = Variant(language.trace(self.function, traced, fast_math=self.fast_math, index=index))
        host = evaluate_host(variant.trace.program, arguments)
        assert host, "a trace's guards hold for the call that it was made from"
        variants[:] = [variant, *variants[: _MOST_VARIANTS - 1]]
        return variant, host

    def _check_merge(self, variant: Variant, merged: Mapping[int, int]) -> None:
        for number, first in merged.items():
            pointers = (pointer for pointer, source in variant.pointers.items() if source == first)
            for pointer in pointers:
                if stray := stray_access(variant.trace.program, pointer):
                    raise ArgumentError(
                        f"`{self.names[first]}` and `{self.names[number]}` overlap: they are the same array, "
                        "which the kernel reads at other positions than it writes",
                        "Pass a separate array for the result.",
                        stray.location,
                    )


def _is_large(array: Placed) -> bool:
    return max(array.extent[1] - array.extent[0], *array.shape, *map(abs, array.strides), 0) >= INDEX_LIMIT


def _trace_key(argument: Any, same_as: int | None) -> object:
    if type(argument) is Placed:
        return argument.dtype, tuple([stride == 1 for stride in argument.strides]), same_as
    return type(argument) if type(argument) in (int, float) else static_key(argument)
