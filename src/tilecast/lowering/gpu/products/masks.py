"""Skips masks in the steps where they would mask nothing: by a second body for a loop, or a branch around each."""

from collections.abc import Sequence

from tilecast import dtypes
from tilecast.ir.analysis import ancestors, defined_in, free_values
from tilecast.ir.builder import splat_of
from tilecast.ir.lane import Intrinsic
from tilecast.ir.ops import Block, Elementwise, For, Op, operands_of, results_of, walk
from tilecast.ir.tile import Arrange, Iota
from tilecast.ir.values import Value, constant
from tilecast.lowering.gpu.ops import Multiply, Ring
from tilecast.lowering.gpu.passes import Pass, in_shared, is_dot_loop
from tilecast.lowering.gpu.products.bounds import Bounds


def skip_idle_masks(body: Block) -> Block:
    """A loop of products gets a second body for the steps that need no mask, with no branch that would split it."""
    return _Versions().run(body)


def guard_masks(body: Block) -> Block:
    """Branches around each mask that is left on an operand or a result of a product."""
    return _Guards(body).run(body)


def _mask_of(op: Op) -> tuple[Value, bool] | None:
    """The mask of an op that fills part of a tile with one value, and what that mask is where the tile stays."""
    if isinstance(op, Elementwise) and op.name == "where" and op.operands[0].shape:
        mask, chosen, other = op.operands
        if splat_of(other) or splat_of(chosen):
            return mask, splat_of(other) is not None
    return None


def _is_edge(mask: Value) -> bool:
    compared = (mask.op.source if isinstance(mask.op, Arrange) else mask).op
    return isinstance(compared, Elementwise) and compared.name == "less" and isinstance(compared.operands[0].op, Iota)


def _would_run_on(loop: For) -> bool:
    """Products in the two sides of a branch could not stay in flight from one step to the next."""
    products = [op for op in walk(loop) if isinstance(op, Multiply)]
    onward = {*loop.body.yields, *(op.acc for op in products)}
    return all(op.plan.runs_on and op.result in onward for op in products) and not any(
        isinstance(each.op, Multiply) for each in ancestors(op.a for op in products)
    )


class _Versions(Pass):
    def visit(self, op: Op) -> None:
        if not (isinstance(op, For) and is_dot_loop(op)) or _would_run_on(op):
            self.copy(op)
            return
        params = [self.define(param) for param in op.body.params]
        self.clone(op, body=self.builder.block(params, lambda *_: self.versions(op.body, op)))

    def contents(self, block: Block) -> tuple[Value, ...]:
        """What comes before a loop of products, if it has products too, is the loop's first step."""
        ops = block.ops
        loop = next((k for k, op in enumerate(ops) if is_dot_loop(op)), 0)
        if any(isinstance(op, Multiply) for op in ops[:loop]):
            later, free = free_values(Block((), ops[loop:], block.yields)), _independent(ops[:loop])
            handed = tuple(each for each in later if each.op in ops[:loop] and each.op not in free)
            if not any(in_shared(each) or each.type.space or isinstance(each.op, Ring) for each in handed):
                self.bind_all(handed, self.versions(Block((), ops[:loop], handed), ops[loop]))
                ops = ops[loop:]
        self.visit_all(ops)
        return self[block.yields]

    def versions(self, body: Block, loop: Op) -> Sequence[Value]:
        """A loop whose bounds follow the program has skipped what its masks hide. In another they are seldom idle."""
        assert isinstance(loop, For)
        follows = any(isinstance(each.op, Intrinsic) for each in ancestors([loop.start, loop.stop]))
        rest, assumed, conditions = idle_masks(self, body, edges_only=not follows)

        def run(assumed: dict[Value, bool]) -> Sequence[Value]:
            version = Assuming(assumed)
            version.mapping = dict(self.mapping)
            version.visit_all(rest)
            return version[body.yields]

        if not assumed:
            return run({})
        whole = self.builder.all(conditions).named("unmasked")
        return self.builder.branch(whole, lambda: run(assumed), lambda: run({}))


class _Guards(Pass):
    def __init__(self, body: Block) -> None:
        super().__init__()
        products = [op for op in walk(body) if isinstance(op, Multiply)]
        self.near = ancestors(each for op in products if op.plan.runs_on for each in (op.a, op.b))
        self.near |= {op.result for op in products}

    def visit(self, op: Op) -> None:
        if isinstance(op, Elementwise) and not self.near.isdisjoint(op.operands):
            self.near.add(op.result)
        if isinstance(op, For):
            self.copy(op)
            self.near.update(result for result, last in zip(op.results, op.body.yields) if last in self.near)
        elif (found := _mask_of(op)) and isinstance(op, Elementwise) and op.result in self.near:
            self.guard(op, *found)
        else:
            self.copy(op)

    def guard(self, op: Elementwise, mask: Value, truth: bool) -> None:
        kept = op.operands[1 if truth else 2]
        idle = None if splat_of(kept) else Bounds(self).throughout(mask, truth)
        if idle is None:
            self.copy(op)
            return
        builder, tile = self.builder, self[kept]
        masked = builder.branch(
            (~idle).named("masked"), lambda: [builder.apply("where", *self[op.operands])], lambda: [tile]
        )
        self.bind(op.result, masked[0])


def idle_masks(
    outer: Pass, body: Block, *, edges_only: bool = False
) -> tuple[list[Op], dict[Value, bool], list[Value]]:
    """Rewrites a body's independent ops. Gives its other ops, what masks may be throughout, and when they are."""
    independent = _independent(body.ops)
    outer.visit_all(independent)
    rest = [op for op in body.ops if op not in independent]
    bounds = Bounds(outer, defined_in(Block((), tuple(rest))))
    masks = dict(found for op in rest if (found := _mask_of(op)) and (not edges_only or _is_edge(found[0])))
    conditions = {mask: idle for mask, truth in masks.items() if (idle := bounds.throughout(mask, truth))}
    return rest, {mask: masks[mask] for mask in conditions}, list(dict.fromkeys(conditions.values()))


def _independent(ops: Sequence[Op]) -> list[Op]:
    """The arithmetic on scalars and positions that needs no other op among `ops`, and masks no edge."""
    later: set[Value] = set()
    positions: set[Value] = set()
    found: list[Op] = []
    for op in ops:
        operands = operands_of(op)
        plain = isinstance(op, Elementwise | Iota | Arrange) and later.isdisjoint(operands)
        plain &= not ((masking := _mask_of(op)) and _is_edge(masking[0]))
        if plain and all(each in positions or not each.shape for each in operands):
            found.append(op)
            positions.update(results_of(op))
        else:
            later.update(results_of(op))
    return found


class Assuming(Pass):
    def __init__(self, assumed: dict[Value, bool]) -> None:
        super().__init__()
        self.assumed = assumed

    def lookup(self, old: Value) -> Value:
        if old in self.assumed:
            return self.builder.splat(constant(self.assumed[old], dtypes.bool_), old.shape)
        return super().lookup(old)
