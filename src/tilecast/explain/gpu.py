"""Reads the notes of the GPU back end."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tilecast import dtypes
from tilecast.explain.facts import Product, Remark, Tile
from tilecast.ir.ops import Op, results_of, walk
from tilecast.ir.program import Image, root
from tilecast.ir.tile import Access, Array, Atomic, Dot, Load, Store, accessed
from tilecast.ir.values import Value
from tilecast.layout import Layout
from tilecast.lowering.gpu.alignment import element_bits
from tilecast.lowering.gpu.driver import GpuGrid
from tilecast.lowering.gpu.ops import Acquire, Convert, CopyIn, Fill, Multiply, Offload, Ring, Stage
from tilecast.lowering.gpu.passes import in_shared
from tilecast.lowering.gpu.products.instructions import PLAIN, families, has_instructions, usable_instructions
from tilecast.lowering.gpu.vectors import access_width, inner_axis
from tilecast.targets.target import GpuTarget

_MOST_LAYOUTS = 8


def describe(noted: GpuGrid, target: GpuTarget) -> dict[str, Any]:
    ops, choice = list(walk(noted.body)), noted.choice
    buffers: dict[str, int] = {}
    for buffer, place in noted.memory.places.items():
        buffers[buffer.name or "buffer"] = buffers.get(buffer.name or "buffer", 0) + len(place)
    return {
        "tiles": {axis.name: step for axis, step in choice.steps},
        "products": tuple(dict.fromkeys(_products(noted, target))),
        "cluster": choice.cluster,
        "stages": max((op.stages for op in ops if isinstance(op, Ring)), default=min(choice.stages, 2)),
        "buffers": buffers,
        "accesses": tuple(dict.fromkeys(remark for op in ops for remark in _accesses(op))),
        "conversions": tuple(dict.fromkeys(filter(None, map(_conversion, ops)))),
        "layouts": _layouts(ops),
    }


def array_name(array: Array) -> str:
    return root(array.pointer).name or "an array"


def _products(noted: GpuGrid, target: GpuTarget) -> Iterator[Product]:
    dots = {op.location: op for op in walk(noted.grid) if isinstance(op, Dot)}
    for op in (op for op in walk(noted.body) if isinstance(op, Multiply)):
        plan, dot = op.plan, dots.get(op.location)
        a, b = (dot.a, dot.b) if dot else (op.a, op.b)
        types, shape = (a.dtype.name, b.dtype.name, op.result.dtype.name), (*op.result.sizes, plan.shape[2])
        details = [f"a thread holds {plan.d.count} sums"]
        details += ["it computes the transpose"] * plan.swapped + ["partial sums move to float32"] * plan.promoted
        if plan.instruction is None:
            details.insert(0, why_plain(dot, noted, target) if dot else "threads multiply and add")
        elif plan.instruction.a != a.dtype and not plan.swapped:
            details.append(f"operands are converted to {plan.instruction.a}")
        yield Product(
            op.location, shape, types, plan.instruction.mnemonic if plan.instruction else None, "; ".join(details)
        )


def why_plain(dot: Dot, noted: GpuGrid, target: GpuTarget) -> str:
    name = noted.choice.instruction
    if name == PLAIN:
        return "the schedule asks for multiply-adds"
    if not has_instructions(target):
        return f"{target.name} has no matrix instructions"
    if not usable_instructions(dot, target, families(target, name)[0], name):
        return f"{target.name} has none that multiplies {dot.a.dtype} by {dot.b.dtype} at full precision"
    return "none fits these tiles and threads"


def gains_by_rounding(dot: Dot, target: GpuTarget) -> str | None:
    """The precision with which a dot that has no instruction would have one."""
    family = families(target, None)[0]
    if dot.a.dtype != dtypes.float32 or usable_instructions(dot, target, family, None):
        return None
    variants = (replace(dot, precision="tf32"), replace(dot, precision="bf16"))
    return next((each.precision for each in variants if usable_instructions(each, target, family, None)), None)


def _accesses(op: Op) -> Iterator[Remark]:
    match op:
        case Fill(tiles=tiles):
            for each in tiles:
                shared = ", once for its cluster" * each.common
                yield Remark(op.location, f"the copy engine loads `{_mapped(each.map)}`{shared}")
        case Offload(boxes=boxes):
            yield Remark(op.location, f"the copy engine stores `{_mapped(boxes.map)}`")
        case CopyIn(copies=copies):
            yield from (
                Remark(op.location, f"`{array_name(each.array)}` is copied ahead, asynchronously") for each in copies
            )
        case Load() | Store() | Atomic() if accessed(op).shape:
            verb = "loads" if isinstance(op, Load) else "updates" if isinstance(op, Atomic) else "stores"
            way = (
                "through an image"
                if isinstance(op.array.pointer.op, Image)
                else f"{bytes_at_once(op):g} bytes at a time"
            )
            yield Remark(op.location, f"a thread {verb} `{array_name(op.array)}` {way}")


def bytes_at_once(op: Access) -> float:
    layout, inner = accessed(op).type.layout, inner_axis(op.array, op.indices)
    held = layout.run(inner) if isinstance(layout, Layout) and inner is not None else 1
    return min(access_width(op), held) * element_bits(op.array) / 8


def _mapped(handle: Value) -> str:
    return (handle.name or "an array").removesuffix("_map")


def _named(tile: Value) -> str:
    return f"{f'`{tile.name}`' if tile.name else 'a tile'} of {'x'.join(map(str, tile.shape))} {tile.dtype}"


def _conversion(op: Op) -> Remark | None:
    if isinstance(op, Convert) and op.source.type.layout and not in_shared(op.source):
        return Remark(op.location, f"{_named(op.source)} changes threads, through shared memory")
    if isinstance(op, Stage):
        return Remark(op.location, f"{_named(op.result)} goes from registers to shared memory, for a dot")
    return None


def _layouts(ops: list[Op]) -> tuple[Tile, ...]:
    """Each layout once, under the first name that it has: products first, then what is in shared memory."""
    found: dict[object, Tile] = {}
    for kinds in (Multiply, Acquire | Stage, Convert | Access):
        for op in (op for op in ops if isinstance(op, kinds)):
            for tile in [accessed(op)] if isinstance(op, Access) else results_of(op):
                if tile.type.layout and len(tile.shape) <= 2:
                    name = (
                        array_name(op.array) if isinstance(op, Access) else "product" if kinds is Multiply else "tile"
                    )
                    picture = Tile(tile.name or name, tile.dtype.name, tile.sizes, tile.type.layout)
                    found.setdefault((tile.shape, tile.type.layout), picture)
    return tuple(found.values())[:_MOST_LAYOUTS]
