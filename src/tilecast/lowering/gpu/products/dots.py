"""Turns dots into planned products, and puts their operands where those read them."""

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.analysis import ancestors
from tilecast.ir.ops import Block, Elementwise, For, Op, While, results_of, walk
from tilecast.ir.tile import Arrange, Dot, Load, Reduce
from tilecast.ir.values import Type, Value, active, constant
from tilecast.layout import Layout, SharedLayout
from tilecast.lowering.gpu.alignment import unit_axis
from tilecast.lowering.gpu.choices import GridChoice
from tilecast.lowering.gpu.ops import DotPlan, Multiply, Stage
from tilecast.lowering.gpu.passes import Pass
from tilecast.lowering.gpu.products.instructions import plan_dot, usable_instructions, with_long_runs
from tilecast.targets.target import GpuTarget

PACKED_RUN = 32


def untransposed(value: Value) -> tuple[Value, bool]:
    """What a matrix is the transpose of, and True; or itself, and False."""
    if isinstance(value.op, Arrange) and value.op.axes == (1, 0):
        return value.op.source, True
    return value, False


def main_load(value: Value) -> Load | None:
    """The nearest load of a whole matrix that a tile is computed from, element by element."""
    pending = [value]
    for each in pending:
        if isinstance(each.op, Load) and sum(index.along is not None for index in each.op.indices) == 2:
            return each.op
        if isinstance(each.op, Elementwise):
            pending += [operand for operand in each.op.operands if operand.shape and operand not in pending]
    return None


def contiguous_axis(value: Value) -> int | None:
    load = main_load(value)
    axis = None if load is None else unit_axis(load.array, load.indices)
    return None if load is None or axis is None else load.indices[axis].along


def feeds_rows(body: Block | Op) -> bool:
    """Whether any dot's result goes on into a reduction, or into another dot as an operand."""
    ops = list(walk(body))
    inputs = [each for op in ops if isinstance(op, Reduce) for each in op.operands]
    inputs += [each for op in ops if isinstance(op, Dot) for each in (op.a, op.b)]
    return any(isinstance(each.op, Dot) for each in ancestors(inputs))


def select_matrix_instructions(body: Block, target: GpuTarget, choice: GridChoice) -> Block:
    return Select(target, choice, feeds_rows(body)).run(body)


def _load_along_k(operand: Value, k_axis: int, plan: DotPlan) -> Load | None:
    """The operand's load, if that is contiguous along K."""
    base, flipped = untransposed(operand)
    return main_load(base) if contiguous_axis(base) == k_axis ^ flipped ^ plan.swapped else None


def _with_terms_ordered(plan: DotPlan, first: Value, second: Value) -> DotPlan:
    """No instruction loads packed or 64-bit matrices, so their terms are dealt to lanes as they are best read.

    Four lanes that each read four doubles along K fill a line, and share no bank. Across K, runs of two share none,
    and those are also what a lane holds of an earlier product.
    """
    loads = _load_along_k(first, 1, plan), _load_along_k(second, 0, plan)
    if loads[0] and loads[0].array.packed:
        return with_long_runs(plan, PACKED_RUN)
    if plan.instruction and plan.instruction.a.itemsize == 8:
        return with_long_runs(plan, 4 if all(loads) else 2)
    return plan


class Select(Pass):
    def __init__(self, target: GpuTarget, choice: GridChoice, whole_rows: bool) -> None:
        super().__init__()
        self.target, self.choice, self.whole_rows = target, choice, whole_rows
        self.depths: dict[Value, int] = {}
        self.loops = [0]

    def visit(self, op: Op) -> None:
        depth = len(self.builder.scopes) - 1
        self.depths.update(dict.fromkeys(results_of(op), depth))
        if isinstance(op, For | While):
            self.loops.append(depth + 1)
            self.copy(op)
            self.loops.pop()
        elif isinstance(op, Dot):
            self.multiply(op)
        else:
            self.copy(op)

    def multiply(self, op: Dot) -> None:
        choice = self.choice
        usable = usable_instructions(op, self.target, choice.family, choice.instruction)
        plan = plan_dot(op, usable, self.target, choice.threads, swapped=choice.swapped, whole_rows=self.whole_rows)
        first, second = (op.b, op.a) if plan.swapped else (op.a, op.b)
        plan = _with_terms_ordered(plan, first, second)
        wanted = (plan.instruction.a, plan.instruction.b) if plan.instruction else (first.dtype, second.dtype)
        a, a_flipped = self.operand(first, wanted[0], plan, 1)
        b, b_flipped = self.operand(second, wanted[1], plan, 0)
        builder, acc = self.builder, self[op.acc]
        if plan.shares > 1:
            acc = builder.splat(constant(0, acc.dtype), (*acc.shape, plan.shares))
        result = builder.emit(Multiply(op.result.fresh(acc.type), a, b, acc, (a_flipped, b_flipped), plan)).result
        self.bind(op.result, result if plan.shares == 1 else add_along_last(self[op.acc], result))

    def operand(self, old: Value, dtype: DType, plan: DotPlan, k_axis: int) -> tuple[Value, bool]:
        """An operand is made ready where it is defined, so that a loop does not redo it."""
        base, flipped = untransposed(old)
        flipped ^= plan.swapped
        depth = self.depths.get(base, len(self.builder.scopes) - 1)
        with self.builder.hoisted(depth):
            new = self[base].cast(dtype).named(base.name)
            computed = not isinstance(new.op, Load) and depth >= self.loops[-1]
            if plan.instruction and k_axis == 1 and computed and not plan.a.replicated:
                return new, flipped
            inner, contiguous = k_axis ^ flipped, contiguous_axis(new)
            # Transposing writes single elements, after which an array of words could not be read as vectors.
            if plan.instruction is None and not (self.target.asynchronous_copies or self.target.bindings):
                inner = 1 - inner
            elif contiguous is not None and (dtypes.bits(dtype) == 16 or not plan.by_group):
                inner = contiguous
            # Threads that multiply by themselves read neighbouring vectors across K, which never conflict.
            swizzled = plan.instruction is not None or inner == k_axis ^ flipped
            layout = SharedLayout.of(new.sizes, inner, dtype.itemsize * 8, swizzled=swizzled)
            return self.stage(new, layout, depth), flipped

    def stage(self, new: Value, layout: SharedLayout, depth: int, writer: Layout | None = None) -> Value:
        load = new.op if isinstance(new.op, Load) else main_load(new)
        name = new.name or (load and load.array.pointer.name) or "operand"
        tile = Value(Type(new.dtype, new.shape, layout=layout), f"{name}_tile")
        alternate = depth >= self.loops[-1] > 0 and self.choice.stages > 1
        stage = Stage(tile, new, alternate, writer, object() if self.target.wave_matrices else None)
        return self.builder.once((new, layout), lambda: self.builder.emit(stage).result)


def add_along_last(acc: Value, terms: Value) -> Value:
    builder, dtype = active(), acc.dtype
    add = builder.block([Value(Type(dtype)), Value(Type(dtype))], lambda x, y: [builder.apply("add", x, y)])
    total = builder.emit(Reduce((Value(acc.type),), (terms,), 2, (constant(0, dtype),), add, True))
    return builder.apply("add", acc, total.results[0])
