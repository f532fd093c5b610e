"""Finds the loads that a producer can run ahead with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilecast.ir.analysis import ancestors, defined_in, users, written_roots
from tilecast.ir.lane import Intrinsic
from tilecast.ir.ops import Block, Elementwise, For, If, blocks_of, operands_of, walk
from tilecast.ir.program import root
from tilecast.ir.tile import Load
from tilecast.ir.values import Value
from tilecast.layout import Layout, SharedLayout
from tilecast.lowering.gpu.engine.boxes import can_describe
from tilecast.lowering.gpu.ops import Multiply, Stage, count_of
from tilecast.lowering.gpu.passes import is_dot_loop
from tilecast.lowering.gpu.products.pipeline import ring_layout
from tilecast.lowering.gpu.programs import is_program_loop

MOST_WORDS = 64
"""What a thread may hold of a guest, beside the sums."""

LEAST_WORDS = 8


@dataclass(frozen=True)
class Group:
    """Loads that are first needed together, and so share a ring. `turn` counts the groups before it in its dot loop."""

    loads: tuple[Load, ...]
    layouts: tuple[SharedLayout, ...]
    in_loop: bool
    turn: int | None
    operands: bool


@dataclass(frozen=True)
class Guest:
    """A matrix that joins a loop's result, such as a residual, and comes in pieces through `part` of that loop's ring.

    The ring is idle by then, and no other room is left in shared memory. Threads take the matrix in `layout`.
    """

    host: Group
    part: int
    piece: SharedLayout
    layout: Layout


class Finder:
    """Finds the loads whose places, and whose turn, follow from scalars that the producer can compute too."""

    def __init__(self, body: Block) -> None:
        self.written, self.users, self.inside = written_roots(body), users(body), defined_in(body)
        self.counters = {op.body.params[0] for op in walk(body) if isinstance(op, For)}
        self.writers = [op for op in walk(body) if op.effect == "writes"]
        self.groups: list[Group] = []
        self.guests: dict[Load, Guest] = {}
        self.search(body, in_loop=False, in_dot_loop=False)

    def is_known(self, values: Sequence[Value]) -> bool:
        for value in ancestors(values) & self.inside:
            match value.op:
                case Elementwise() | Intrinsic() if not value.shape:
                    pass
                case Load(array=array, hint=hint) if not value.shape and hint != "volatile":
                    if root(array.pointer) in self.written:
                        return False
                case _ if value not in self.counters:
                    return False
        return True

    def search(self, block: Block, *, in_loop: bool, in_dot_loop: bool, whole: bool = True) -> None:
        """No group reaches across an inner ring or a guest, where the producer would wait on a waiting consumer."""
        found: dict[tuple[int, int], list[tuple[Load, SharedLayout]]] = {}
        hosts: dict[For, list[Group]] = {}
        for op in block.ops:
            if isinstance(op, For) and self.is_known([op.start, op.stop, op.step]):
                before = len(self.groups)
                self.search(op.body, in_loop=in_loop or not is_program_loop(op), in_dot_loop=is_dot_loop(op))
                hosts[op] = self.groups[before:] if is_dot_loop(op) else []
            elif isinstance(op, Load) and (guest := self.guest(op, hosts, None if in_loop else block)):
                self.guests[op] = guest
            elif isinstance(op, If) and self.is_known([op.condition]):
                for branch in blocks_of(op):
                    self.search(branch, in_loop=in_loop, in_dot_loop=in_dot_loop, whole=False)
            elif (
                isinstance(op, Load)
                and (layout := ring_layout(op, self.written, self.users[op.result]))
                and can_describe(op, layout)
            ):
                staged = [user for user in self.users[op.result] if isinstance(user, Stage)]
                if (staged or in_dot_loop) and self.is_known(operands_of(op)):
                    key = len(self.groups) + len(self.guests), self.first_product(block, op)
                    found.setdefault(key, []).append((op, layout))
        for turn, ((_, product), members) in enumerate(found.items()):
            loads, layouts = zip(*members)
            shares = in_dot_loop and in_loop and whole
            self.groups.append(Group(loads, layouts, in_loop, turn if shares else None, product < len(block.ops)))

    def guest(self, load: Load, hosts: dict[For, list[Group]], once: Block | None) -> Guest | None:
        """In a block that a program runs `once`, the array may also be one that the block stores to afterwards."""
        later = set(once.ops[once.ops.index(load) :] if once else ())
        written = written_roots(Block((), tuple(op for op in self.writers if op not in later)))
        whole, users = ring_layout(load, written), self.users[load.result]
        if not (whole and can_describe(load, whole) and self.is_known(operands_of(load))) or load.array.packed:
            return None
        if any(map(count_of, load.indices)) or not all(isinstance(each, Elementwise) for each in users):
            return None
        for loop, groups in reversed(hosts.items()):
            for product in (op for op in loop.body.ops if isinstance(op, Multiply)):
                layout = product.plan.result
                fits = product.result.shape == load.result.shape and not layout.replicated
                if groups and fits and LEAST_WORDS <= layout.count * whole.bits // 32 <= MOST_WORDS:
                    part, room = max(enumerate(groups[0].layouts), key=lambda each: each[1].bytes)
                    if room.alignment >= whole.alignment and (piece := _piece(whole, layout, room.bytes)):
                        return Guest(groups[0], part, piece, layout)
        return None

    def first_product(self, block: Block, load: Load) -> int:
        """Where in the block the first product that needs the load is. What joins a result on its way has none."""
        for position, op in enumerate(block.ops):
            products = [each for each in walk(op) if isinstance(each, Multiply)]
            sources = ancestors(operand for each in products for operand in (each.a, each.b))
            if load.result in sources:
                onward = any(isinstance(each.op, Multiply) for each in sources)
                return (
                    len(block.ops)
                    if onward and not any(isinstance(each, Stage) for each in self.users[load.result])
                    else position
                )
        return len(block.ops)


def _piece(whole: SharedLayout, layout: Layout, room: int) -> SharedLayout | None:
    """The largest part of a tile that fits, and of which every thread holds a like share."""
    for axis in whole.order:
        size = whole.shape[axis]
        length = min(size & -size, 1 << max(room * size // whole.bytes, 1).bit_length() - 1)
        piece = replace(whole, shape=tuple(length if k == axis else each for k, each in enumerate(whole.shape)))
        held = all(digit.axis != axis or digit.stride < length for digit in layout.threads)
        if held and piece.bytes <= room and length >= (whole.width if axis == whole.inner else 16):
            return piece
    return None
