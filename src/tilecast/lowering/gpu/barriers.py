"""Places buffers in shared memory by their live ranges, and barriers between the accesses that conflict.

Each access leaves a "touch": a read or a write of a shared buffer or a global array, or an atomic, which does not
conflict with its like. A "turn" reads one of two buffers that take turns, which the next write leaves alone. A "last
read" ends a ring, which has ordered its own accesses. "keep" only keeps a buffer alive.
"""

from collections import Counter
from dataclasses import dataclass

from tilecast.ir.analysis import defined_in
from tilecast.ir.lane import Declare, Intrinsic
from tilecast.ir.ops import Block, For, If, Op, While, blocks_of, operands_of, walk
from tilecast.ir.program import root
from tilecast.ir.tile import Store
from tilecast.ir.values import Value
from tilecast.layout.shared import LINE_BYTES
from tilecast.lowering.gpu.passes import Pass

SWIZZLE_BYTES = 8 * LINE_BYTES
Touch = tuple[object, str]


@dataclass(frozen=True)
class SharedMemory:
    places: dict[Value, range]

    @property
    def size(self) -> int:
        return max((place.stop for place in self.places.values()), default=0)


def _touch(op: Op) -> Touch | None:
    if not (isinstance(op, Intrinsic) and op.name == "touch"):
        return None
    return (op.operands[0] if op.operands else op.parameters[1], str(op.parameters[0]))


def lone_stores(body: Block) -> set[Value]:
    """The arrays that need no barriers: one store touches them, at other places in each step of the loops around it."""
    ops = list(walk(body))
    touches = Counter(root(each) for op in ops for each in operands_of(op) if each.type.space)
    stores = {op for op in ops if isinstance(op, Store) and touches[root(op.array.pointer)] == 1}
    for loop in (op for op in ops if isinstance(op, For | While)):
        stores -= {op for op in stores.intersection(walk(loop)) if not (isinstance(loop, For) and _moves_on(op, loop))}
    return {root(op.array.pointer) for op in stores}


def _moves_on(op: Store, loop: For) -> bool:
    return op.array.pointer not in defined_in(loop) and any(
        index.value is loop.body.params[0]
        and loop.step.facts.low >= (1 if index.along is None else op.value.sizes[index.along])
        for index in op.indices
    )


def allocate_shared_memory(body: Block) -> SharedMemory:
    """A buffer that a loop uses but does not declare lives through all of that loop."""
    ops = list(walk(body))
    starts = {op.result: k for k, op in enumerate(ops) if isinstance(op, Declare) and op.result.type.space == "shared"}
    ends = dict(starts)
    loops = [
        range(k, k + len(list(walk(op))))
        for k, op in enumerate(ops)
        if isinstance(op, For | While) and any(map(_touch, walk(op)))
    ]
    for k, op in enumerate(ops):
        if isinstance(op, Intrinsic) and op.name == "touch" and op.operands:
            buffer = op.operands[0]
            ends[buffer] = max(
                [ends[buffer], k, *(loop.stop for loop in loops if k in loop and starts[buffer] not in loop)]
            )
    sizes = {op.result: (op.count or 1) * op.result.dtype.itemsize for op in ops if isinstance(op, Declare)}
    places: dict[Value, range] = {}
    for buffer in sorted(starts, key=lambda each: -sizes[each]):
        size = sizes[buffer]
        alignment = SWIZZLE_BYTES if size >= 2 * LINE_BYTES else LINE_BYTES if size >= LINE_BYTES else 16
        # Small buffers never share, which spares the barriers that sharing would need.
        taken = [
            place
            for other, place in places.items()
            if size <= LINE_BYTES or (starts[buffer] <= ends[other] and starts[other] <= ends[buffer])
        ]
        offsets = sorted({0, *(-(-place.stop // alignment) * alignment for place in taken)})
        start = next(each for each in offsets if all(each + size <= p.start or p.stop <= each for p in taken))
        places[buffer] = range(start, start + size)
    return SharedMemory(places)


def insert_barriers(body: Block, memory: SharedMemory, threads: int | None, *, scoped: bool = False) -> Block:
    """`threads` take part in each barrier, or with None the whole block.

    `scoped` barriers leave global memory unordered if nothing needs that, so that loads stay in flight across them.
    """
    hazards = _Hazards(memory)
    hazards.scan(body, frozenset())
    name = "shared_barrier" if scoped and not _conflicts_in_global(body, hazards) else "block_barrier"
    return _Insert(memory, hazards.needed, threads, name).run(body)


def _conflicts_in_global(body: Block, hazards: "_Hazards") -> bool:
    touches = [(op, touch) for op in walk(body) if (touch := _touch(op)) and not isinstance(touch[0], Value)]
    repeated = {op for loop in walk(body) if isinstance(loop, For | While) for op in walk(loop)}
    return any(
        hazards.conflict(before, after) and (first is not second or first in repeated)
        for first, before in touches
        for second, after in touches
    )


class _Hazards:
    def __init__(self, memory: SharedMemory) -> None:
        self.places = memory.places
        self.needed: set[Op] = set()

    def conflict(self, before: Touch, after: Touch) -> bool:
        (first, did), (second, does) = before, after
        if does == "last read":
            return False
        if first is not second and first != second:
            if not (isinstance(first, Value) and isinstance(second, Value)):
                return False
            a, b = self.places[first], self.places[second]
            return a.start < b.stop and b.start < a.stop
        reads = ("read", "turn", "last read")
        return did != "turn" and (did not in reads or does not in reads) and (did != does or did == "write")

    def scan(self, block: Block, pending: frozenset[Touch]) -> frozenset[Touch]:
        """The accesses that no barrier has followed by the end of the block."""
        together: frozenset[Touch] = frozenset()
        for op in block.ops:
            # Like touches in a row stand for accesses that all come after them, and so after any barrier among them.
            touch = _touch(op)
            together = frozenset(each for each in (*together, touch) if each and touch and each[1] == touch[1])
            if touch and touch[1] != "keep":
                if op in self.needed or any(self.conflict(before, touch) for before in pending):
                    self.needed.add(op)
                    pending = together
                pending |= {touch}
            elif isinstance(op, Intrinsic) and op.name == "barrier":
                pending = frozenset()
            elif isinstance(op, Intrinsic) and op.name == "end_program":
                pending = frozenset(each for each in pending if isinstance(each[0], Value))
            elif isinstance(op, If):
                pending = self.scan(op.then, pending) | self.scan(op.otherwise, pending)
            elif isinstance(op, For | While) and any(map(_touch, walk(op))):
                for _ in range(2):
                    state = pending
                    for inner in blocks_of(op):
                        state = self.scan(inner, state)
                        pending |= state
        return pending


class _Insert(Pass):
    def __init__(self, memory: SharedMemory, needed: set[Op], threads: int | None, barrier: str) -> None:
        super().__init__()
        self.places, self.needed, self.threads, self.barrier = memory.places, needed, threads, barrier

    def visit(self, op: Op) -> None:
        if op in self.needed or (isinstance(op, Intrinsic) and op.name == "barrier"):
            if self.threads is None:
                self.builder.effect(self.barrier)
            else:
                self.builder.effect("named_barrier", parameters=(self.threads,))
        elif isinstance(op, Intrinsic) and op.name == "assume":
            self.bind(op.results[0], self[op.operands[0]])
        elif isinstance(op, Declare) and op.result in self.places:
            self.clone(op, offset=self.places[op.result].start)
        elif not (isinstance(op, Intrinsic) and op.name in ("touch", "end_program")):
            self.copy(op)
