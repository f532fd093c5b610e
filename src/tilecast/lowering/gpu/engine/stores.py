"""Gives the stores of results to the copy engine, so that they overlap the next program."""

from collections import Counter

from tilecast.ir.builder import Builder
from tilecast.ir.ops import Block, Extern, If, blocks_of, walk
from tilecast.ir.program import root
from tilecast.ir.tile import Access, Index, Store
from tilecast.ir.values import Value
from tilecast.layout import Layout, SharedLayout
from tilecast.layout.distributed import digits
from tilecast.layout.shared import LINE_BYTES
from tilecast.lowering.gpu.alignment import VECTOR_BYTES
from tilecast.lowering.gpu.engine.boxes import can_describe, describe
from tilecast.lowering.gpu.ops import Offload, Roles, count_of
from tilecast.lowering.gpu.programs import is_program_loop
from tilecast.lowering.gpu.vectors import access_width, inner_axis

WARP_ROWS = 16


class StoreOffloader:
    """Takes the stores that happen once a program, to an array that nothing else in the grid touches."""

    def __init__(self, body: Block, host: Builder, subgroup: int) -> None:
        self.host, self.lanes = host, subgroup.bit_length() - 1
        ops = list(walk(body))
        touched = Counter(root(op.array.pointer) for op in ops if isinstance(op, Access))
        touched.update(root(each) for op in ops if isinstance(op, Extern) for each in op.operands if each.type.space)
        loops = [op for op in ops if blocks_of(op) and not isinstance(op, Roles | If)]
        repeated = {op for loop in loops if not is_program_loop(loop) for op in walk(loop)}
        self.stores = {op for op in ops if isinstance(op, Store) and touched[root(op.array.pointer)] == 1} - repeated

    def box(self, op: Store, layout: Layout) -> SharedLayout | None:
        """The box that each warp would store, if the engine can do this store."""
        array, shape = op.array, op.value.sizes
        spans = sorted(index.along for index in op.indices if index.along is not None)
        if op not in self.stores or op.mask is not None or spans != [0, 1] or len(shape) != 2 or layout.replicated:
            return None
        if access_width(op) * array.dtype.itemsize < VECTOR_BYTES or any(
            count_of(i) or i.value.shape for i in op.indices
        ):
            return None
        if any(index.value.facts.low < 0 for index in op.indices):
            return None
        inner = inner_axis(array, op.indices) or 0
        width = min(
            shape[inner] & -shape[inner], LINE_BYTES // array.dtype.itemsize, layout.run(inner, threads=self.lanes)
        )
        rows = min(shape[1 - inner] & -shape[1 - inner], WARP_ROWS, layout.run(1 - inner, threads=self.lanes))
        box = SharedLayout.of((width, rows) if inner == 0 else (rows, width), inner, array.dtype.itemsize * 8)
        within = {*digits(inner, width), *digits(1 - inner, rows)}
        return (
            box if box.swizzled and within.issuperset(layout.threads[: self.lanes]) and can_describe(op, box) else None
        )

    def offload(self, op: Store, value: Value, indices: tuple[Index, ...], box: SharedLayout) -> Offload:
        return Offload(value, describe(op.array, indices, box, box.shape[box.order[1]], self.host), box)
