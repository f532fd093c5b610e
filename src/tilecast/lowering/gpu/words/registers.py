"""Replaces a thread's own array by the values written to it, where each read can tell which write it sees."""

from tilecast.ir.lane import Declare, Read, Write
from tilecast.ir.ops import Block, Op, blocks_of, walk
from tilecast.ir.values import Value, constant
from tilecast.lowering.gpu.passes import Pass
from tilecast.lowering.gpu.words.ops import WORD


def forward_registers(body: Block) -> Block:
    """It applies to arrays with constant indices, that only the block that declares them writes."""
    blocks = {op: block for block in (body, *(b for op in walk(body) for b in blocks_of(op))) for op in block.ops}
    homes = {op.result: block for op, block in blocks.items() if isinstance(op, Declare)}
    for op, block in blocks.items():
        if isinstance(op, Read | Write) and op.memory in homes:
            elsewhere = isinstance(op, Write) and homes[op.memory] is not block
            if op.offset.integer is None or elsewhere:
                del homes[op.memory]
    return _Forward({memory: {} for memory in homes}).run(body)


def indexed_bytes(body: Block) -> int:
    """The size of a thread's arrays that cannot be registers, since some index into each is not a constant."""
    indexed = {op.memory for op in walk(body) if isinstance(op, Read | Write) and op.offset.integer is None}
    own = [op for op in walk(body) if isinstance(op, Declare) and op.result in indexed]
    return sum((op.count or 1) * max(op.result.dtype.itemsize, WORD) for op in own)


class _Forward(Pass):
    def __init__(self, held: dict[Value, dict[int | None, Value]]) -> None:
        super().__init__()
        self.held = held

    def visit(self, op: Op) -> None:
        match op:
            case Write(memory, offset, value) if memory in self.held:
                self.held[memory][offset.integer] = self[value].named(memory.name)
            case Read(result, memory, offset) if memory in self.held:
                self.bind(result, self.held[memory].get(offset.integer) or constant(0, result.dtype))
            case _:
                self.copy(op)
