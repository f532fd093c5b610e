"""Says what the compiler made of a call, from the notes that its passes leave."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from html import escape
from typing import Any

from tilecast import dtypes
from tilecast.errors import ArgumentError, DeviceError, Location, UnsupportedError
from tilecast.explain import advice, cpu, gpu
from tilecast.explain.emulation import find_emulated
from tilecast.explain.facts import LaunchFacts, Remark, TargetFacts
from tilecast.explain.listing import Listing, find_listing
from tilecast.explain.page import draw_page
from tilecast.explain.text import as_text
from tilecast.ir.program import Launch, Program
from tilecast.layout import Layout, SharedLayout
from tilecast.lowering import choose
from tilecast.lowering.cpu.launches import CpuGrid
from tilecast.lowering.gpu import GpuChoices
from tilecast.lowering.gpu.choices import TooLarge
from tilecast.lowering.gpu.driver import GpuGrid
from tilecast.lowering.record import recording
from tilecast.lowering.schedule import Schedule
from tilecast.render import render
from tilecast.render.source import Source
from tilecast.runtime.call import Call
from tilecast.runtime.host import evaluate_host
from tilecast.runtime.variants import Definition
from tilecast.targets import find_target
from tilecast.targets.c import CpuTarget
from tilecast.targets.target import GpuTarget, Target
from tilecast.toolchain.amdgpu import compile_code_object
from tilecast.toolchain.nvrtc import compile_cubin

__all__ = ["Explanation", "explain"]


@dataclass(frozen=True)
class Explanation:
    """It prints as text, and shows as a page in a notebook."""

    kernel: str
    targets: tuple[TargetFacts, ...]
    _listing: Listing

    def __repr__(self) -> str:
        return "\n\n".join(as_text(self.kernel, each) for each in self.targets)

    def json(self) -> str:
        return json.dumps({"kernel": self.kernel, "targets": _plain(self.targets)})

    def html(self) -> str:
        """One page that needs no other file."""
        return draw_page(self.kernel, self.targets, self._listing)

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 48rem; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(self.html())}"></iframe>'


def _plain(item: Any) -> Any:
    if isinstance(item, Location | Layout | SharedLayout):
        return item.label if isinstance(item, Location) else str(item)
    if is_dataclass(item):
        return {each.name: _plain(getattr(item, each.name)) for each in fields(item)}
    return list(map(_plain, item)) if isinstance(item, tuple) else item


def explain(
    definition: Definition, values: Sequence[Any], schedule: Schedule, targets: Sequence[str] | str
) -> Explanation:
    if not isinstance(targets, str | list | tuple):
        raise ArgumentError(f"a {type(targets).__name__} is not a target", "Call it as kernel.explain(target, *args).")
    chosen = list(dict.fromkeys(map(find_target, [targets] if isinstance(targets, str) else targets)))
    if not chosen:
        raise ArgumentError("there is no target to explain", 'Name one, such as "cuda:sm_90a".')
    call = Call(definition, values, None, runs=False)
    facts = tuple(_on_target(call, schedule, target) for target in chosen)
    listing = find_listing(definition.function, call.specialize().variant.trace.program)
    return Explanation(definition.function.__name__, facts, listing)


def _on_target(call: Call, schedule: Schedule, target: Target) -> TargetFacts:
    specialized = call.specialize()
    traced, sample = specialized.variant.trace.program, specialized.host.numbers
    call.lower(target, schedule)  # it refuses a faulty schedule
    choices = choose(traced, target, call.tuned(schedule, specialized, target), sample)
    with recording() as notes:
        program = choices.lower(traced, target)
    source = render(program, target)
    retries = [k for k, each in enumerate(notes) if isinstance(each, TooLarge)]
    grids = [each for each in notes[max(retries, default=0) :] if isinstance(each, CpuGrid | GpuGrid)]
    host = evaluate_host(program, call.arguments, target.processors if isinstance(target, GpuTarget) else 1)
    assert host, "lowering adds no guards"
    launches = []
    remaining = [op for op in program.body.ops if isinstance(op, Launch)]
    for noted in grids:
        launch, *remaining = remaining[len(noted.copies) if isinstance(noted, CpuGrid) else 0 :]
        own: dict[str, Any]
        if isinstance(noted, GpuGrid):
            assert isinstance(target, GpuTarget)
            own = gpu.describe(noted, target) | {"threads": launch.threads, "blocks": host[launch.blocks]}
        else:
            assert isinstance(target, CpuTarget)
            own = cpu.describe(noted, notes, target)
        symbol, emulated = source.symbols[launch.function], find_emulated(noted.grid, launch, target)
        launches.append(
            LaunchFacts(noted.grid.location, symbol, shared_bytes=launch.shared_bytes, emulated=emulated, **own)
        )
    if isinstance(choices, GpuChoices) and isinstance(target, GpuTarget):
        remarks = list(advice.advise(traced, choices, sample, notes, target))
    else:
        assert isinstance(target, CpuTarget)
        remarks = list(cpu.advise([each.grid for each in grids], target))
    registers, spills = _compiled(source, program, target)
    remarks += _general_advice(program, spills)
    return TargetFacts(
        target.name, program.index.name, registers, spills, tuple(launches), tuple(dict.fromkeys(remarks)), source.text
    )


def _compiled(source: Source, program: Program, target: Target) -> tuple[int | None, int | None]:
    """A thread's registers and spilled bytes, if there is a compiler here that tells."""
    try:
        if target.language == "cuda":
            cubin = compile_cubin(source.text, target.architecture, name=program.name)
            return cubin.registers, cubin.spill_bytes
        if target.language == "hip":
            code = compile_code_object(source.text, target.architecture, name=program.name)
            return code.registers, 4 * code.spills
    except (DeviceError, UnsupportedError):
        pass
    return None, None


def _general_advice(program: Program, spills: int | None) -> Iterator[Remark]:
    if spills:
        yield Remark(None, f"Each thread spills {spills} bytes of registers. Try smaller tiles, or more warps.")
    if program.index == dtypes.int64:
        yield Remark(None, "Indices have 64 bits, since an array spans 2^30 bytes or a bound passes 2^30.")
