"""Keeps memory busy in loops without products: loads start early, and threads meet as seldom as they can."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod

from tilecast.ir.analysis import ancestors, use_counts, written_roots
from tilecast.ir.ops import Block, Elementwise, For, Op, While, blocks_of, results_of, walk
from tilecast.ir.tile import Arrange, Dot, Load, Pick, Reduce, Scan, Sort, Store, accessed
from tilecast.ir.values import Type, Value
from tilecast.layout import Digit, Layout
from tilecast.lowering.gpu.ops import Convert, Fold, Multiply
from tilecast.lowering.gpu.passes import Pass, needed_ops
from tilecast.lowering.gpu.products.pipeline import load_ahead, loads_ahead
from tilecast.lowering.gpu.vectors import access_width

MOST_AHEAD = 64
"""Bytes of a loop's next step that a thread may hold."""

SHORTEST_BATCH, LONGEST_BATCH, BATCH_REGISTERS, BATCH_OPS = 4, 16, 32, 192


def stream_last_passes(program: Block) -> Block:
    """Where programs each read data of their own twice, marks the last read and what it gives as not needed again.

    The cache then keeps more of what other programs have read only once.
    """
    loops = [op for op in program.ops if isinstance(op, For)]
    if len(loops) < 2 or any(isinstance(op, Dot) for op in walk(program)):
        return program

    def own_arrays(loop: For) -> dict[Op, Value]:
        accesses = (op for op in loop.body.ops if isinstance(op, Load | Store) and op.hint is None)
        places = {op: ancestors(index.value for index in op.indices) for op in accesses if accessed(op).shape}
        return {op: op.array.pointer for op, used in places.items() if used.issuperset(program.params)}

    last = own_arrays(loops[-1])
    earlier = {array for loop in loops[:-1] for op, array in own_arrays(loop).items() if isinstance(op, Load)}
    again = {op for op, array in last.items() if isinstance(op, Load) and array in earlier}
    return _Streamed(again | {op for op in last if isinstance(op, Store)}).run(program) if again else program


class _Streamed(Pass):
    def __init__(self, chosen: set[Op]) -> None:
        super().__init__()
        self.chosen = chosen

    def visit(self, op: Op) -> None:
        if op in self.chosen:
            self.clone(op, hint="nontemporal")
        else:
            self.copy(op)


def load_before_reducing(body: Block, threads: int) -> Block:
    """Starts a loop's next loads before the threads wait for each other.

    Only vectors are worth their registers: elements that move singly take one each, however narrow they are.
    """

    def is_wanted(op: Op) -> bool:
        inner = list(walk(op))[1:]
        loads = [each for each in inner if isinstance(each, Load) and prod(each.result.sizes) > threads]
        return (
            any(isinstance(each, Reduce | Scan) for each in inner)
            and not any(isinstance(each, For | While | Multiply) for each in inner)
            and all(access_width(each) > 1 for each in loads)
            and 0 < sum(prod(each.result.sizes) * each.result.dtype.itemsize for each in loads) <= MOST_AHEAD * threads
        )

    return load_ahead(body, is_wanted) if any(isinstance(op, For) and is_wanted(op) for op in walk(body)) else body


def batch_steps(body: Block, threads: int) -> Block:
    """Where a loop's steps each load little, a thread does the loads of several at once, and so waits once for all."""
    written = written_roots(body)
    batches = {op: found for op in walk(body) if isinstance(op, For) and (found := _batch(op, written, threads))}
    return _Batches(batches).run(body) if batches else body


def _batch(loop: For, written: set[Value], threads: int) -> tuple[list[Load], int] | None:
    """The loads that can go ahead, and for how many steps."""
    inner = list(walk(loop.body))
    if loop.unroll is not None or any(blocks_of(op) or isinstance(op, Multiply | Pick | Sort) for op in inner):
        return None
    if (
        not 0 < (loop.step.integer or 0) < 1 << 20
        or loop.start.facts.low < 0
        or not (loads := loads_ahead(loop, written))
    ):
        return None
    registers = sum(-(-prod(op.result.sizes) * _held_bytes(op) // (4 * threads)) for op in loads)
    steps = (loop.stop.facts.high - loop.start.facts.low) // loop.step.facts.low
    count = min(LONGEST_BATCH, BATCH_REGISTERS // registers, BATCH_OPS // len(inner), steps)
    return (loads, 1 << count.bit_length() - 1) if count >= SHORTEST_BATCH else None


def _held_bytes(op: Load) -> int:
    return op.result.dtype.itemsize if access_width(op) > 1 else max(op.result.dtype.itemsize, 4)


class _Batches(Pass):
    def __init__(self, batches: Mapping[For, tuple[list[Load], int]]) -> None:
        super().__init__()
        self.batches = batches

    def visit(self, op: Op) -> None:
        if not (isinstance(op, For) and op in self.batches):
            self.copy(op)
            return
        builder, loop, (loads, count) = self.builder, op, self.batches[op]
        start, stop, step = self[loop.start], self[loop.stop], self[loop.step]
        tiles, rest = tuple(load.result for load in loads), [each for each in loop.body.ops if each not in loads]

        def batch(first: Value, *carried: Value) -> tuple[Value, ...]:
            counters = [first + step * k for k in range(count)]
            for counter, loaded in zip(counters, [self.replay(loop, each, tiles)[tiles] for each in counters]):
                self.mapping.update(zip((*loop.body.params, *tiles), (counter, *carried, *loaded)))
                self.visit_all(rest)
                carried = self[loop.body.yields]
            return carried

        reach, name = step * count, loop.body.params[0].name or "e"
        middle = (start + (builder.maximum(stop, start) - start) // reach * reach).named(f"{name}_rest")
        results = builder.loop(start, middle, reach, batch, self[loop.inits], name=name)
        if middle is stop:
            self.bind_all(loop.results, results)
        else:
            self.clone(loop, start=middle, inits=results)


def reduce_after_loops(body: Block) -> Block:
    """Where a loop only adds a reduction to what it carries, each thread keeps its own total until the loop ends."""
    return _AfterLoops().run(body) if any(map(_accumulations, walk(body))) else body


def _accumulations(op: Op) -> dict[int, tuple[Elementwise, Reduce]]:
    if not (isinstance(op, For) and any(isinstance(each, Reduce) for each in op.body.ops)):
        return {}
    return {k: pair for k in range(len(op.results)) if (pair := _accumulation(op, k))}


def _accumulation(loop: For, k: int) -> tuple[Elementwise, Reduce] | None:
    """The op that gives a loop's carried value `k`, and the reduction by the same operation that it takes in."""
    uses, param, step = use_counts(loop.body), loop.body.params[1 + k], loop.body.yields[k].op
    if not isinstance(step, Elementwise) or param not in step.operands or (uses[param], uses[step.result]) != (1, 1):
        return None
    term = step.operands[-1 if step.operands[0] is param else 0]
    while isinstance(term.op, Arrange | Convert) and uses[term] == 1:
        term = term.op.source
    match term.op:
        case Reduce((_,), commutative=True, combine=Block(ops=(Elementwise(name=name),))) as reduce:
            fits = name == step.name and uses[term] == 1 and reduce in loop.body.ops
            return (step, reduce) if fits else None
    return None


def _partial_type(reduce: Reduce) -> Type:
    """The operand's type, with one element along the axis for each thread that shares it."""
    tile, axis = reduce.operands[0], reduce.axis
    layout, threads, length = tile.type.layout, [], 1
    assert isinstance(layout, Layout)
    for digit in layout.threads:
        threads.append(Digit(axis, length) if digit.axis == axis else digit)
        length <<= digit.axis == axis
    registers = tuple(digit for digit in layout.registers if digit.axis != axis)
    shape = (*tile.shape[:axis], length, *tile.shape[axis + 1 :])
    return Type(tile.dtype, shape, layout=Layout(registers, tuple(threads)))


class _AfterLoops(Pass):
    def visit(self, op: Op) -> None:
        if not (isinstance(op, For) and (found := _accumulations(op))):
            self.copy(op)
            return
        inits, params, yields, results = map(list, (op.inits, op.body.params[1:], op.body.yields, op.results))
        folds: dict[Op, Op] = {}
        for k, (_, reduce) in found.items():
            name = params[k].name or "total"
            params[k], yields[k], results[k] = (Value(_partial_type(reduce), f"own_{name}") for _ in range(3))
            inits[k] = self.builder.splat(reduce.identities[0], params[k].shape)
            folds[reduce] = Fold(
                yields[k], params[k], reduce.operands[0], reduce.axis, reduce.combine, location=reduce.location
            )
        finishes = {k: _between(op.body, reduce, step) for k, (step, reduce) in found.items()}
        later = {each for ops in finishes.values() for each in ops}
        kept = tuple(folds.get(each, each) for each in op.body.ops if each not in later)
        body = Block((op.body.params[0], *params), kept, tuple(yields))
        self.clone(replace(op, results=tuple(results), inits=tuple(inits), body=body))
        for k, (step, reduce) in found.items():
            self.clone(reduce, operands=(self[results[k]],))
            self.mapping[op.body.params[1 + k]] = self[op.inits[k]]
            self.visit_all(finishes[k])
            self.bind(op.results[k], self[step.result])


def _between(body: Block, reduce: Reduce, step: Elementwise) -> list[Op]:
    """The ops that lead from a reduction to `step`, and that one."""
    needed = needed_ops(body, [step.result])
    return [op for op in needed if op is not reduce and reduce.results[0] in ancestors(results_of(op))]
