"""What tells one kernel from another in the results file.

Users ship those files, so the outline is part of their format. It holds what the kernel's text decides and a schedule
depends on, in words of its own, and little that a release may trace differently: no names but the loops' and named
functions', no order within a loop, no counts, constants, casts, branches or arithmetic on positions.
"""

import hashlib
from collections.abc import Iterable

from tilecast.ir.ops import (
    Block,
    Call,
    Elementwise,
    Extern,
    For,
    Inline,
    Op,
    While,
    blocks_of,
    carried_params,
    operands_of,
    results_of,
    walk,
)
from tilecast.ir.program import Program, root
from tilecast.ir.tile import Access, Atomic, Dot, Grid, Load, Reduce, Scan, Sort, Store, TileLoop, accessed
from tilecast.ir.values import Axis, Value


def digest(program: Program) -> str:
    return hashlib.sha256(outline(program).encode()).hexdigest()[:16]


def outline(program: Program) -> str:
    """The nest of loops, and for each the set of its accesses and of its operations on what was loaded.

    For a product:

        grid i j {store new float32[i,j]; tiles r {dot float32 float32; load 0 float32[i,r]; load 1 float32[r,j]}}
    """
    outliner = _Outliner(program)
    grids = [outliner.loop(op) + _longest_axis(op) for op in program.body.ops if isinstance(op, Grid)]
    return "; ".join(["fast_math"] * program.fast_math + grids)


def _longest_axis(grid: Grid) -> str:
    """The longest compile-time axis of any tile, unless an access has it. The other tiles must make room for it."""

    def longest(tiles: Iterable[Value]) -> int:
        return max((size for tile in tiles for size in tile.shape if isinstance(size, int)), default=1)

    computed = longest(result for op in walk(grid) for result in results_of(op))
    moved = longest(accessed(op) for op in walk(grid) if isinstance(op, Access))
    return f" axis {computed}" if computed > moved else ""


class _Outliner:
    def __init__(self, program: Program) -> None:
        pointers = (param for param, source in zip(program.body.params, program.inputs) if source.kind == "pointer")
        self.arrays = {pointer: str(number) for number, pointer in enumerate(pointers)}
        self.data: set[Value] = set()

    def loop(self, op: Grid | TileLoop | For | While) -> str:
        work: set[str] = set()
        loops: list[str] = []
        for block in blocks_of(op):
            self.data.update(carried_params(op, block))
            self.visit(block, work, loops)
        return f"{_heading(op)} {{{'; '.join([*sorted(work), *loops])}}}"

    def visit(self, block: Block, work: set[str], loops: list[str]) -> None:
        for op in block.ops:
            is_data = isinstance(op, Load | Atomic) or bool(blocks_of(op)) or not self.data.isdisjoint(operands_of(op))
            if is_data:
                self.data.update(results_of(op))
            if isinstance(op, TileLoop | For | While):
                loops.append(self.loop(op))
                continue
            if (is_data or not isinstance(op, Elementwise)) and (words := self.words(op)):
                work.add(words)
            for inner in blocks_of(op):
                self.data.update(inner.params)
                self.visit(inner, work, loops)

    def words(self, op: Op) -> str | None:
        match op:
            case Load():
                return f"load {self.place(op)}"
            case Store():
                return f"store {self.place(op)}"
            case Atomic():
                return f"atomic {op.kind} {self.place(op)}"
            case Dot():
                return " ".join(filter(None, ["dot", op.a.dtype.name, op.b.dtype.name, op.precision]))
            case Reduce():
                return "reduce"
            case Scan():
                return "scan"
            case Sort():
                return "sort"
            case Call():
                return f"call {op.function.name}"
            case Extern():
                return f"extern {op.symbol}"
            case Inline():
                return "inline"
            case Elementwise() if op.name not in ("cast", "bitcast"):
                return op.name
        return None

    def place(self, op: Access) -> str:
        shape = ",".join(each.name if isinstance(each, Axis) else str(each) for each in accessed(op).shape)
        return f"{self.arrays.get(root(op.array.pointer), 'new')} {op.array.dtype.name}[{shape}]"


def _heading(op: Grid | TileLoop | For | While) -> str:
    if isinstance(op, Grid):
        return " ".join(["grid", *(_axis(each.axis) if each.axis else "each" for each in op.axes)])
    return f"tiles {_axis(op.axis)}" if isinstance(op, TileLoop) else "loop"


def _axis(axis: Axis) -> str:
    return f"{axis.name}={axis.pinned}" if axis.pinned else axis.name
