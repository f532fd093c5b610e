"""Waits for the products that run on, as late as their uses allow, and hands the stages that they read back."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tilecast import dtypes
from tilecast.ir.analysis import defined_in, free_values, use_counts
from tilecast.ir.builder import Builder
from tilecast.ir.ops import Block, Elementwise, For, If, Op, blocks_of, results_of, walk
from tilecast.ir.tile import Arrange, Iota, Load
from tilecast.ir.values import Value, constant
from tilecast.lowering.gpu.ops import Acquire, Await, Convert, Multiply, Release, Ring, Stage, Stagger, Unload
from tilecast.lowering.gpu.passes import Pass, in_shared
from tilecast.lowering.gpu.products.overlap import head_start


def place_waits(body: Block) -> Block:
    """Waits for each product just before its first use, and releases each stage just after its last."""
    with Builder():
        return _Waits(body).block(body)


class _Waits(Pass):
    def __init__(self, body: Block) -> None:
        super().__init__()
        self.body = body

    def contents(self, block: Block) -> tuple[Value, ...]:
        """The stages that are `held` go back once nothing later needs them, nor any product that is `flying`."""
        flying: list[Multiply] = []
        held: list[Acquire] = []
        uses = use_counts(block)
        needs = [set(free_values(op)) for op in block.ops]
        for position, op in enumerate(block.ops):
            needed = needs[position] - _chained(op, uses)
            reuses = isinstance(op, Acquire | Unload) and any(each.ring is op.ring for each in held)
            landing = [k for k, each in enumerate(flying) if each.result in needed or reuses or _has_loop(op)]
            self.land(flying, max(landing, default=-1) + 1, block.ops[:position])
            if held:
                self.release(held, flying, set().union(*needs[position:]))
            self.visit_all([op])
            if isinstance(op, Multiply) and op.plan.runs_on:
                flying.append(op)
            elif isinstance(op, Acquire) and _ring_of(op).engine:
                held.append(op)
        self.land(flying, len(flying))
        self.release(held, flying, set())
        return self[block.yields]

    def land(self, flying: list[Multiply], count: int, before: Sequence[Op] = ()) -> None:
        if count:
            later = {each.acc for each in flying[count:]}
            done = [value for each in flying[:count] for value in (each.result, each.a, each.b) if value not in later]
            self.builder.location = flying[count - 1].location
            after = _meanwhile(flying[count - 1], before)
            self.builder.emit(Await(len(flying) - count, self[tuple(done)], self[after] if after else None))
            del flying[:count]

    def release(self, held: list[Acquire], flying: Sequence[Multiply], needed: set[Value]) -> None:
        needed = needed | {each for op in flying for each in (op.a, op.b)}
        for acquire in [each for each in held if needed.isdisjoint(each.results)]:
            self.builder.emit(Release(self[acquire.ring], location=acquire.location))
            held.remove(acquire)

    def visit(self, op: Op) -> None:
        if isinstance(op, For) and _only_accumulates(op):
            self.run_on(op)
        else:
            self.clone(op)

    def run_on(self, loop: For) -> None:
        """Each step leaves its own products running, and waits only for the step before.

        It waits after starting its own if they read nothing but rings. Otherwise the threads make their operands
        first, and wait before those take the place of the step before's.
        """
        builder, start, ops = self.builder, self[loop.start], loop.body.ops
        acquires = [op for op in ops if isinstance(op, Acquire)]
        products = [op for op in ops if isinstance(op, Multiply)]
        inside = defined_in(loop.body)
        operands = dict.fromkeys(each for op in products for each in (op.a, op.b))
        direct = all(_lies_ready(each, inside) for each in operands)
        waiting = len(ops) if direct else ops.index(products[0])

        def release() -> None:
            for op in acquires:
                builder.emit(Release(self[op.ring]))

        lead, stop, step = head_start(loop, self.body), self[loop.stop], self[loop.step]
        # In a shorter loop, one group could get a whole loop ahead of the other.
        staggered = (stop - start > step * max((_ring_of(op).stages for op in acquires), default=0)).named("staggered")

        def stagger(counter: Value, steps: int, *, leads: bool) -> None:
            if lead:
                left = stop - counter
                due = (
                    staggered
                    & (left <= step * steps)
                    & ((left > step * (steps - 1)) | constant(steps == 1, dtypes.bool_))
                )
                builder.branch(due, lambda: results_of(builder.emit(Stagger(leads))))

        def body(counter: Value, *_: Value) -> tuple[Value, ...]:
            stagger(counter, lead, leads=False)
            self.visit_all([_early(op, loop) for op in ops[:waiting]])
            builder.location = products[-1].location
            if not direct:
                builder.emit(Await(0, ()))
                if any(isinstance(op, Stage) and op.result in operands for op in ops):
                    builder.effect("barrier")
                self.visit_all([replace(op, lasting=True) if isinstance(op, Multiply) else op for op in ops[waiting:]])
            stagger(counter, 1, leads=True)
            if direct:
                builder.emit(Await(len(products), ()))
            builder.branch(counter > start, release)
            return self[loop.body.yields]

        new = self.clone(loop, body=builder.block([self.define(each) for each in loop.body.params], body), unroll=False)
        sums = {self[result] for result, last in zip(loop.results, loop.body.yields) if last.op in products}
        staged = tuple(each for each in operands if isinstance(each.op, Stage) and each not in inside)
        builder.emit(Await(0, (*(each for each in results_of(new) if each in sums), *self[staged])))
        builder.branch(start < stop, release)


def _meanwhile(product: Multiply, before: Sequence[Op]) -> Value | None:
    """The last tile that a group computes towards its next operand, while its delayed product runs.

    Left alone, ptxas may wait before it has started on any of that work. Halfway through it measured best.
    """
    since = before[before.index(product) :] if product.turn == "pass" and product in before else ()
    tiles = [op.result for op in since if isinstance(op, Elementwise) and op.result.type.layout]
    tiles = [each for each in tiles if each.dtype == dtypes.float32 and each.sizes == product.a.sizes]
    return tiles[-1] if tiles else None


def _early(op: Op, loop: For) -> Op:
    """A load for the next step would otherwise sink past the start of the products, where it waits behind them."""
    ahead = isinstance(op, Load) and op.hint is None and op.result in loop.body.yields
    return replace(op, hint="early") if ahead and isinstance(op, Load) else op


def _ring_of(op: Acquire) -> Ring:
    assert isinstance(op.ring.op, Ring)
    return op.ring.op


def _has_loop(op: Op) -> bool:
    return bool(blocks_of(op)) and any(isinstance(each, For | Multiply) for each in walk(op))


def _chained(op: Op, uses: Counter[Value]) -> set[Value]:
    """A product may go on summing into the result of one like it, without waiting for that."""
    if isinstance(op, Multiply) and isinstance(before := op.acc.op, Multiply):
        return {op.acc} if before.plan == op.plan and uses[op.acc] == 1 else set()
    return set()


def _lies_ready(operand: Value, inside: set[Value]) -> bool:
    return isinstance(operand.op, Acquire) or (operand not in inside and in_shared(operand))


def _only_accumulates(loop: For) -> bool:
    """Whether every product in the loop adds to a carried value that nothing else there uses."""
    body, uses = loop.body, use_counts(loop.body)
    products = [op for op in walk(body) if isinstance(op, Multiply)]
    if not products or not all(op in body.ops and op.plan.runs_on for op in products):
        return False
    for op in body.ops:
        if isinstance(op, Acquire) and not (_ring_of(op).engine and _ring_of(op).stages > 1):
            return False
        if blocks_of(op) and any(isinstance(each, For | Acquire) for each in walk(op)):
            return False
    for op in products:
        first = op
        while _chained(first, uses) and isinstance(first.acc.op, Multiply):
            first = first.acc.op
        if first.acc not in body.params or uses[first.acc] != 1 or first.acc.type.layout != op.plan.result:
            return False
        onward = any(op.result in _chained(each, uses) for each in products)
        if uses[op.result] != 1 or not (onward or body.yields[body.params.index(first.acc) - 1] is op.result):
            return False
    return _operands_last(body, products)


def _operands_last(body: Block, products: Sequence[Multiply]) -> bool:
    """Whether the next step leaves the operands alone while the products still read them.

    Two buffers that take turns do, if the last barrier of a step comes after its wait: all warps have then waited for
    the step before.
    """
    inside = defined_in(body)
    staged = [each.op for op in products for each in (op.a, op.b) if in_shared(each) and not _lies_ready(each, inside)]
    if not staged:
        return True
    later = walk(Block((), body.ops[body.ops.index(products[0]) :]))
    return all(isinstance(op, Stage) and op.alternate for op in staged) and all(
        isinstance(op, Multiply | Elementwise | Arrange | Iota | If | Load)
        or (isinstance(op, Convert) and in_shared(op.source))
        for op in later
    )
