"""Keeps the matrix unit busy while the threads do other work."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from tilecast.ir.analysis import ancestors, defined_in, free_values, use_counts, written_roots
from tilecast.ir.ops import Block, Elementwise, For, Op, walk
from tilecast.ir.program import root
from tilecast.ir.tile import Load, Reduce
from tilecast.ir.values import Value
from tilecast.layout import Layout
from tilecast.lowering.gpu.ops import Acquire, Convert, Multiply, Ring, Unload
from tilecast.lowering.gpu.passes import Pass, in_shared, is_dot_loop


def delay_last_dots(body: Block) -> Block:
    """Where a loop ends in a dot that waits on another, does it one step late, just after that other one starts.

    The threads then work on the first dot's result while the matrix unit is still busy with the second.
    """
    return _Delay().run(body)


class _Delay(Pass):
    def visit(self, op: Op) -> None:
        late = _late_ops(op) if isinstance(op, For) and is_dot_loop(op) else None
        if isinstance(op, For) and late:
            start, stop = self[op.start], self[op.stop]
            results = self.builder.branch(start < stop, lambda: self.rotate(op, *late), lambda: self[op.inits])
            self.bind_all(op.results, results)
        else:
            self.copy(op)

    def rotate(self, loop: For, acquire: Acquire, last: Multiply) -> Sequence[Value]:
        body, builder = loop.body, self.builder
        slot = body.yields.index(last.result)
        early = [op for op in body.ops if op not in (acquire, last)]
        first = next(k for k, op in enumerate(early) if isinstance(op, Multiply)) + 1
        inside = defined_in(body)
        counts = [trim.count for trim in acquire.trims]
        handed = tuple(each for each in dict.fromkeys((last.acc, last.a, *counts)) if each in inside)
        params, yields = ((*row[:slot], *row[slot + 1 :]) for row in (body.params[1:], body.yields))
        # Only a loop's last tile can be short, and that one's dot comes after the loop.
        steady = replace(acquire, trims=tuple(t for t in acquire.trims if not _is_remainder(t.count, loop)))

        # Left alone, two groups fall into step, and the matrix unit idles while both reduce.
        turns = last.plan.by_two_groups and any(isinstance(op, Reduce) for op in early)
        turns &= not steady.trims
        opening = [replace(op, turn="take") if turns and isinstance(op, Multiply) else op for op in early[:first]]

        def finish(carried: Sequence[Value], acquire: Acquire, last: Multiply) -> Value:
            late = Pass()
            late.mapping = self.mapping | dict(zip(handed, carried[len(params) :]))
            late.visit_all([acquire, last])
            return late[last.result]

        def step(counter: Value, *carried: Value) -> Sequence[Value]:
            self.mapping.update(zip((body.params[0], *params), (counter, *carried)))
            self.visit_all(opening)
            self.mapping[body.params[1 + slot]] = finish(carried, steady, replace(last, turn="pass") if turns else last)
            self.visit_all(early[first:])
            return self[(*yields, *handed)]

        self.mapping.update(zip(body.params, self[(loop.start, *loop.inits)]))
        self.visit_all(early)
        self[last.acc].named(last.result.name)
        start, stop, stride = self[loop.start], self[loop.stop], self[loop.step]
        name = body.params[0].name or "e"
        results = builder.loop(start + stride, stop, stride, step, self[(*yields, *handed)], name=name, unroll=False)
        return (*results[:slot], finish(results, acquire, last), *results[slot : len(params)])


def drop_blocked_turns(body: Block) -> Block:
    """A conversion between a take and a pass has barriers, where one group would await another that awaits its turn."""
    held = False
    for op in walk(body):
        if isinstance(op, Multiply) and op.turn:
            held = op.turn == "take"
        elif held and isinstance(op, Convert) and isinstance(op.source.type.layout, Layout):
            return _WithoutTurns().run(body)
    return body


class _WithoutTurns(Pass):
    def visit(self, op: Op) -> None:
        self.copy(replace(op, turn=None) if isinstance(op, Multiply) else op)


def _is_remainder(count: Value, loop: For) -> bool:
    op = count.op
    return isinstance(op, Elementwise) and op.name == "subtract" and op.operands == (loop.stop, loop.body.params[0])


def _late_ops(loop: For) -> tuple[Acquire, Multiply] | None:
    body = loop.body
    products = [op for op in body.ops if isinstance(op, Multiply)]
    if len(products) < 2 or not all(each.plan.runs_on for each in products):
        return None
    last, uses = products[-1], use_counts(body)
    acquire = last.b.op
    if not isinstance(acquire, Acquire) or acquire not in body.ops or in_shared(last.a):
        return None
    assert isinstance(acquire.ring.op, Ring)
    if acquire.ring.op.stages < 2 or sum(uses[tile] for tile in acquire.results) != 1:
        return None
    if last.result not in body.yields or uses[last.result] != 1 or products[0].result not in ancestors([last.a]):
        return None
    carried = body.params[1 + body.yields.index(last.result)]
    before = body.ops[: body.ops.index(products[0]) + 1]
    return None if any(carried in free_values(op) for op in before) else (acquire, last)


def head_start(loop: For, body: Block) -> int:
    """How many of its last steps one group takes before the other, in a loop of `body` that only accumulates.

    What each group does after the loop then overlaps the other's products. The rings must hold those steps, the one
    before, and the pieces of any guest. A barrier for all threads would leave each group waiting for the other, and a
    group that computes its operands cannot keep the matrix unit busy alone.
    """
    rings = {op.ring for op in loop.body.ops if isinstance(op, Acquire)}
    written = written_roots(body)
    for op in walk(loop.body):
        match op:
            case Acquire(trims=()):
                pass
            case Multiply(a=a, b=b, plan=plan) if plan.by_two_groups and all(isinstance(x.op, Acquire) for x in (a, b)):
                pass
            case Load(array=array) if (
                not op.result.shape and op.effect == "reads" and root(array.pointer) not in written
            ):
                pass
            case _ if not isinstance(op, Elementwise):
                return 0
    guests = [op for op in walk(body) if isinstance(op, Unload) and op.ring in rings]
    pieces = sum(prod(op.result.sizes) // prod(op.piece.shape) for op in guests)
    stages = min((ring.op.stages for ring in rings if isinstance(ring.op, Ring)), default=0)
    return max(stages - 1 - pieces, 0)
