"""Reads the notes of the CPU back end."""

from collections.abc import Iterator, Sequence
from typing import Any

from tilecast.explain.facts import Product, Remark
from tilecast.ir.ops import walk
from tilecast.ir.program import root
from tilecast.ir.tile import Access, Dot, Grid
from tilecast.lowering.cpu.blocking import THIN
from tilecast.lowering.cpu.dots import BlockedDot
from tilecast.lowering.cpu.launches import CpuGrid
from tilecast.lowering.cpu.sizes import loop_bounds
from tilecast.targets.c import CpuTarget


def describe(noted: CpuGrid, notes: Sequence[object], target: CpuTarget) -> dict[str, Any]:
    blockings = {each.op: each.blocking for each in notes if isinstance(each, BlockedDot)}
    products = []
    for op in (op for op in walk(noted.grid) if isinstance(op, Dot)):
        shape = tuple(map(noted.sizes.capacity, (*op.result.shape, op.a.shape[1])))
        types = (op.a.dtype.name, op.b.dtype.name, op.result.dtype.name)
        name, detail = None, f"with at most {THIN} rows or columns, it streams the larger operand and packs nothing"
        if blocking := blockings.get(op):
            name = blocking.instruction.name if blocking.instruction else None
            detail = (
                f"a microkernel holds {blocking.rows}x{blocking.width} sums in {blocking.rows * blocking.vectors} of "
                f"{target.registers} vector registers, over packed panels of {blocking.element}"
            )
            if blocking.on_tiles:
                detail = f"four tile registers hold its sums, over packed panels of {blocking.element}"
            detail += ", which workers share where that pays" * (op in noted.copies)
            detail += "" if name else f"; {target.name} has no dot instruction for these dtypes"
        products.append(Product(op.location, shape, types, name, detail))
    tiles = {axis.name: noted.sizes.capacity(axis) for axis in loop_bounds(noted.grid)}
    return {"tiles": tiles, "products": tuple(products)}


def advise(grids: Sequence[Grid], target: CpuTarget) -> Iterator[Remark]:
    if target.machine is None:
        yield Remark(None, f"{target.name} has vectors of {target.lanes} lanes and no FMA. Name a processor's target.")
    for op in (op for grid in grids for op in walk(grid) if isinstance(op, Access)):
        strides = [stride for stride, index in zip(op.array.strides, op.indices) if index.along is not None]
        if strides and all(each.constant != 1 for each in strides):
            name = root(op.array.pointer).name
            text = f"`{name}` has no unit stride along this tile, so it moves by single elements. Make it contiguous."
            yield Remark(op.location, text)
