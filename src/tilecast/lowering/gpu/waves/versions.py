"""Runs a loop's first steps without masks for as long as those would mask nothing, and the rest in a second loop.

Where an unmasked and a masked body meet in every step instead, LLVM gives each its own copy of the accumulators.
"""

from collections.abc import Sequence

from tilecast import dtypes
from tilecast.ir.ops import Block, For, Op
from tilecast.ir.values import Facts, Value, constant
from tilecast.lowering.gpu.passes import Pass, is_dot_loop
from tilecast.lowering.gpu.products.masks import Assuming, idle_masks


def mask_last_steps(body: Block) -> Block:
    return _Split().run(body)


class _Split(Pass):
    def visit(self, op: Op) -> None:
        if isinstance(op, For) and is_dot_loop(op):
            with self.builder.scope():
                assumed, _ = self.idle(op, self[op.start], self[op.inits])
            if assumed:
                self.split(op, assumed)
                return
        self.copy(op)

    def within(self, loop: For, counter: Value, carried: Sequence[Value], assumed: dict[Value, bool]) -> Pass:
        inner, known = Assuming(assumed), loop.body.params[0].facts
        counter = self.builder.intrinsic("assume", counter.type, counter, facts=known)
        inner.mapping = self.mapping | dict(zip(loop.body.params, (counter, *carried)))
        return inner

    def idle(self, loop: For, counter: Value, carried: Sequence[Value]) -> tuple[dict[Value, bool], Value]:
        """The masks that can be idle, and whether they all are in this step."""
        _, assumed, conditions = idle_masks(self.within(loop, counter, carried, {}), loop.body)
        return assumed, self.builder.all(conditions).named("unmasked")

    def split(self, loop: For, assumed: dict[Value, bool]) -> None:
        builder, (start, stop, step) = self.builder, self[(loop.start, loop.stop, loop.step)]
        name, known = loop.body.params[0].name or "e", loop.body.params[0].facts

        def goes_on(counter: Value, *carried: Value) -> Value:
            ended = [constant(False, dtypes.bool_)]
            return builder.branch(counter < stop, lambda: [self.idle(loop, counter, carried)[1]], lambda: ended)[0]

        def unmasked(counter: Value, *carried: Value) -> Sequence[Value]:
            results = self.within(loop, counter.named(name), carried, assumed).contents(loop.body)
            return [counter + step, *results]

        def masked(counter: Value, *carried: Value) -> Sequence[Value]:
            return self.within(loop, counter, carried, {}).contents(loop.body)

        reached, *middle = builder.repeat(goes_on, unmasked, [start, *self[loop.inits]])
        reached.known = Facts(known.low, reached.facts.high, known.multiple)
        self.bind_all(loop.results, builder.loop(reached, stop, step, masked, middle, name=name))
