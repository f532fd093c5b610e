"""Removes work whose results nothing uses, values that loops carry and variables that nothing reads included."""

from dataclasses import replace

from tilecast.ir.lane import Declare, Write
from tilecast.ir.ops import Block, For, Function, If, Op, While, blocks_of, carried_params, operands_of, results_of
from tilecast.ir.program import Launch, Program
from tilecast.ir.tile import TileLoop
from tilecast.ir.values import Value

Loop = For | While | TileLoop


def prune(program: Program) -> Program:
    return replace(program, body=prune_block(program.body))


def prune_block(block: Block) -> Block:
    """Values keep their identity, so the block that was given must not be used again."""
    return _Liveness(block).swept(block, block.params, block.yields)


class _Liveness:
    def __init__(self, block: Block) -> None:
        self.values: set[Value] = set()
        self.ops: set[Op] = set()
        self.parents: dict[Op, Op | None] = {}
        self.producers: dict[Value, Op] = {}
        self.linked: dict[Value, list[Value | Op]] = {}
        self.index(block, None)
        local = dict.fromkeys(op for op in self.parents if isinstance(op, Write) and self.is_local(op.memory))
        for write in local:
            self.linked.setdefault(write.memory, []).append(write)
        effects = (op for op in self.parents if op.effect == "writes" and op not in local)
        pending: list[Value | Op] = [*block.yields, *effects]
        while pending:
            pending += self.mark(pending.pop())
        for write in local:
            if write not in self.ops:
                write.value.named(write.memory.name)

    def is_local(self, memory: Value) -> bool:
        """Whether nothing can see this memory but through this very value, within the block."""
        return memory.type.space == "private" and isinstance(self.producers.get(memory), Declare)

    def index(self, block: Block, parent: Op | None) -> None:
        for op in block.ops:
            self.parents[op] = parent
            self.producers.update(dict.fromkeys(results_of(op), op))
            for inner in blocks_of(op):
                self.index(inner, op)
            if isinstance(op, If):
                self.linked.update(zip(op.results, map(list, zip(op.then.yields, op.otherwise.yields))))
            elif isinstance(op, Loop):
                params = [carried_params(op, inner) for inner in blocks_of(op)]
                for result, init, last, *inside in zip(op.results, op.inits, op.body.yields, *params):
                    self.linked[result] = [init, last]
                    self.linked.update({param: [result] for param in inside})

    def mark(self, item: Value | Op) -> list[Value | Op]:
        """Marks a value or an op as needed, and gives what it needs in turn."""
        if item in self.values or item in self.ops:
            return []
        if isinstance(item, Value):
            self.values.add(item)
            return [*self.linked.get(item, ()), *([self.producers[item]] if item in self.producers else [])]
        self.ops.add(item)
        needed: list[Value | Op] = [parent] if (parent := self.parents[item]) else []
        match item:
            case While(test=test):
                return [*needed, *test.yields]
            case For() | TileLoop():
                operands = operands_of(item)
                return [*needed, *operands[: len(operands) - len(item.inits)]]
            case If(condition=condition):
                return [*needed, condition]
        return [*needed, *operands_of(item), *(value for block in blocks_of(item) for value in block.yields)]

    def swept(self, block: Block, params: tuple[Value, ...], yields: tuple[Value, ...]) -> Block:
        return Block(params, tuple(self.sweep(op) for op in block.ops if op in self.ops), yields)

    def sweep(self, op: Op) -> Op:
        if not blocks_of(op) and not isinstance(op, Launch):
            return op
        changes: dict[str, object] = {}
        trims = isinstance(op, Loop | If)
        keep = [result in self.values or not trims for result in results_of(op)]

        def kept(values: tuple[Value, ...]) -> tuple[Value, ...]:
            """Drops from the end of `values`, which lines up with the op's results."""
            fixed = len(values) - len(keep)
            return values[:fixed] + tuple(value for value, wanted in zip(values[fixed:], keep) if wanted)

        for name, item in op.__dict__.items():
            if isinstance(item, Block):
                params = kept(item.params) if isinstance(op, Loop) else item.params
                changes[name] = self.swept(item, params, kept(item.yields) if trims and name != "test" else item.yields)
            elif trims and name in ("results", "inits"):
                changes[name] = kept(item)
            elif isinstance(op, Launch) and isinstance(item, Function):
                changes[name] = Function(item.name, prune_block(item.body))
        if changes:
            op = replace(op, **changes)  # type: ignore[arg-type]
            for result in results_of(op):
                result.op = op
        return op
