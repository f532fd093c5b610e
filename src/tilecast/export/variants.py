"""The lowered programs that one launcher chooses among."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilecast import dtypes, language, lowering
from tilecast.errors import ArgumentError, UnsupportedError
from tilecast.export.interface import Interface, find_interface
from tilecast.ir.ops import Extern, Op, walk
from tilecast.ir.program import Guard, Launch, Program
from tilecast.language.signature import ArrayArgument
from tilecast.lowering.assumptions import Assumption
from tilecast.lowering.schedule import Schedule
from tilecast.render import render
from tilecast.render.source import Source
from tilecast.runtime.call import Call
from tilecast.runtime.host import Placed, evaluate_host
from tilecast.runtime.variants import Definition
from tilecast.targets.target import GpuTarget, Target


@dataclass(frozen=True, eq=False)
class Variant:
    """It suits a call that meets `traced`'s guards and the `assumptions`, which are about `traced`'s values."""

    label: str
    traced: Program
    assumptions: tuple[Assumption, ...]
    program: Program
    source: Source

    @property
    def launches(self) -> list[Launch]:
        return [op for op in self.program.body.ops if isinstance(op, Launch)]


def find_variants(
    definition: Definition, examples: Sequence[Sequence[Any]], schedule: Schedule, target: Target, stem: str
) -> tuple[Interface, list[Variant]]:
    """For each example, what a call from Python would run, and then a variant that assumes as little as it can."""
    interfaces, fast, general = [], [], []
    for values in examples:
        interface, variants = _for_example(definition, values, schedule, target)
        interfaces.append(interface)
        fast += variants[:-1]
        general.append(variants[-1])
    if any(each != interfaces[0] for each in interfaces):
        raise ArgumentError(
            "the examples of one export differ in a dtype, a rank, a compile-time argument or what is returned",
            "Export them apart, each under a name of its own.",
        )
    named = [
        _named(variant, stem, f"{variant.label}{count if count > 1 else ''}", target)
        for group in (fast, general)
        for count, variant in enumerate(group, 1)
    ]
    return interfaces[0], named


def _for_example(
    definition: Definition, values: Sequence[Any], schedule: Schedule, target: Target
) -> tuple[Interface, list[Variant]]:
    call = Call(definition, values, None, runs=False)
    specialized = call.specialize()
    asked, schedule = schedule, call.tuned(schedule, specialized, target)
    if isinstance(target, GpuTarget) and target.images:
        if asked.images:
            raise UnsupportedError("an exported launcher cannot keep arrays in images", "Leave `images` out.")
        schedule = replace(schedule, images=())
    lowered = definition.lower(specialized, target, schedule)
    if lowered.source.libraries and isinstance(target, GpuTarget):
        hint = "Give tc.extern the function's text as `source`."
        raise UnsupportedError(f"an export for {target.name} cannot link {lowered.source.libraries[0]}", hint)
    host = evaluate_host(lowered.program, call.arguments)
    if host and host.overflowed and lowered.program.index == dtypes.int32:
        specialized = definition.specialize(call.arguments, call.twins, wide=True)
        lowered = definition.lower(specialized, target, schedule)
    traced = specialized.variant.trace.program
    twins = {
        number: first for number, first in call.twins.items() if number not in specialized.variant.pointers.values()
    }
    interface = find_interface(definition.signature, call.arguments, traced, specialized.written, twins)
    fast = Variant("fast", traced, lowered.choices.assumptions(traced), lowered.program, lowered.source)

    arguments = {
        name: ArrayArgument(each.dtype, each.shape, each.strides, twins.get(number)) if type(each) is Placed else each
        for number, (name, each) in enumerate(zip(definition.names, call.arguments))
    }
    cautious = language.trace(
        definition.function, arguments, fast_math=definition.fast_math, index=traced.index, cautious=True
    ).program
    sample = evaluate_host(cautious, call.arguments)
    assert sample, "a trace's guards hold for the call that it was made from"
    choices = lowering.choose(cautious, target, schedule, sample.numbers, general=True)
    assumptions = choices.assumptions(cautious)
    if len(assumptions) == len(fast.assumptions) and _guards(cautious) == _guards(traced):
        return interface, [replace(fast, label="general")]
    program = choices.lower(cautious, target)
    general = Variant("general", cautious, assumptions, program, render(program, target))
    # Each variant's file would define the outside function again.
    defines = any(isinstance(op, Extern) and op.source for op in walk(traced.body))
    is_same = general.source.text == fast.source.text
    return interface, [general] if is_same or defines else [fast, general]


def _guards(program: Program) -> int:
    return sum(isinstance(op, Guard) for op in program.body.ops)


def _named(variant: Variant, stem: str, label: str, target: Target) -> Variant:
    """With symbols that no other variant or export has."""

    def renamed(op: Op) -> Op:
        return replace(op, function=replace(op.function, name=f"{stem}_{label}")) if isinstance(op, Launch) else op

    body = variant.program.body
    program = replace(variant.program, body=replace(body, ops=tuple(map(renamed, body.ops))))
    return replace(variant, label=label, program=program, source=render(program, target))
