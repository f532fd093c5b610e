"""What barriers need on targets whose compilers must prove that every thread reaches them."""

from collections.abc import Sequence

from tilecast import dtypes
from tilecast.ir.lane import Declare, Intrinsic, Read, Write
from tilecast.ir.ops import Block, Call, Elementwise, For, If, Op, While, blocks_of, operands_of, results_of, walk
from tilecast.ir.values import Type, Value
from tilecast.lowering.gpu.passes import Pass
from tilecast.lowering.gpu.programs import thread_number
from tilecast.lowering.gpu.words.memory import component, convert
from tilecast.lowering.gpu.words.ops import Bind

_COLLECTIVE = ("block_barrier", "shuffle_xor")


def order_storage(body: Block) -> Block:
    """A barrier orders only shared memory, so one between two uses of a written array gets a second beside it."""
    ops = list(walk(body))
    loops = [range(k, k + len(list(walk(op)))) for k, op in enumerate(ops) if isinstance(op, For | While)]
    between: set[Op] = set()
    for bind in (op for op in ops if isinstance(op, Bind) and op.written and op.arguments):
        uses = [k for k, op in enumerate(ops) if bind.result in operands_of(op)]
        uses += [end for loop in loops if any(k in loop for k in uses) for end in (loop.start, loop.stop)]
        between.update(ops[min(uses) : max(uses)])
    return _OrderStorage(between).run(body)


class _OrderStorage(Pass):
    def __init__(self, between: set[Op]) -> None:
        super().__init__()
        self.between = between

    def visit(self, op: Op) -> None:
        if isinstance(op, Intrinsic) and op.name == "block_barrier" and op in self.between:
            self.builder.effect("storage_barrier")
        self.copy(op)


def load_after_barriers(body: Block) -> Block:
    """In a loop, a barrier moves ahead of the loads before it, which can then overlap with the work after it.

    On NVIDIA's driver a product that loads its next tiles before the barrier is a ninth slower.
    """
    return _BarriersFirst(body).run(body)


def _concerns_no_other_thread(op: Op) -> bool:
    match op:
        case Read(memory=Value(op=Bind(written=written))):
            return not written
        case Read(memory=memory) | Write(memory) | Declare(memory):
            return memory.type.space == "private"
        case If(then=then, otherwise=otherwise):
            return all(map(_concerns_no_other_thread, (*then.ops, *otherwise.ops)))
    return op.effect == "pure" and not blocks_of(op)


class _BarriersFirst(Pass):
    def __init__(self, body: Block) -> None:
        super().__init__()
        self.loops = {op.body for op in walk(body) if isinstance(op, For | While)}

    def contents(self, block: Block) -> tuple[Value, ...]:
        ops: list[Op] = []
        for op in block.ops:
            place = len(ops)
            if block in self.loops and isinstance(op, Intrinsic) and op.name == "block_barrier":
                while place and _concerns_no_other_thread(ops[place - 1]):
                    place -= 1
            ops.insert(place, op)
        self.visit_all(ops)
        return self[block.yields]


def make_barriers_uniform(body: Block, threads: int) -> Block:
    """A block's threads always agree on a condition around a barrier. Where that does not show, one broadcasts it."""
    return _Uniform(body, threads).run(body)


def _provably_uniform(body: Block) -> set[Value]:
    uniform = set(body.params)

    def holds(values: Sequence[Value]) -> bool:
        return all(each.constant is not None or each in uniform for each in values)

    def scan(block: Block) -> None:
        for op in block.ops:
            match op:
                case For(start=start, stop=stop, step=step):
                    uniform.update(op.body.params[: holds([start, stop, step]) or _is_collective(op)])
                    scan(op.body)
                case While():
                    scan(op.test)
                    scan(op.body)
                case If(results, condition, then, otherwise):
                    scan(then)
                    scan(otherwise)
                    rows = zip(results, then.yields, otherwise.yields)
                    uniform.update(result for result, *sides in rows if holds([condition, *sides]))
                case Bind(result, written=False):
                    uniform.add(result)
                case Intrinsic(name=name) if name == "thread" or op.kind == "writes":
                    pass
                case Elementwise() | Read() | Intrinsic() | Call() if len(results_of(op)) == 1:
                    uniform.update(results_of(op) * holds(operands_of(op)))

    scan(body)
    return uniform


def _is_collective(op: Op) -> bool:
    return any(isinstance(each, Intrinsic) and each.name in _COLLECTIVE for each in walk(op))


class _Uniform(Pass):
    def __init__(self, body: Block, threads: int) -> None:
        super().__init__()
        self.uniform, self.threads = _provably_uniform(body), threads

    def visit(self, op: Op) -> None:
        match op:
            case For(start=start, stop=stop, step=step) if _is_collective(op):
                self.clone(op, start=self.agreed(start), stop=self.agreed(stop), step=self.agreed(step))
            case If(condition=condition) if _is_collective(op):
                self.clone(op, condition=self.agreed(condition))
            case While(test=test) if _is_collective(op):

                def contents(*_: Value) -> list[Value]:
                    self.visit_all(test.ops)
                    return [self.agreed(test.yields[0])]

                self.clone(op, test=self.builder.block([self.define(each) for each in test.params], contents))
            case _:
                self.copy(op)

    def agreed(self, old: Value) -> Value:
        return self[old] if old.constant is not None or old in self.uniform else self.broadcast(self[old])

    def broadcast(self, value: Value) -> Value:
        builder = self.builder
        if value.dtype.itemsize == 8:
            return builder.intrinsic("vector", value.type, *(self.broadcast(component(value, k)) for k in (0, 1)))
        operands = convert(value, dtypes.uint32), thread_number(self.threads)
        word = builder.intrinsic("broadcast", Type(dtypes.uint32), *operands, kind="writes")
        return word.not_equal(0) if value.dtype == dtypes.bool_ else convert(word, value.dtype)
