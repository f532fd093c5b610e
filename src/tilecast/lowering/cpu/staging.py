"""Decides which formulas to compute once into scratch, and not again in each loop that reads them."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, replace

from tilecast import dtypes
from tilecast.ir import operations
from tilecast.ir.analysis import written_roots
from tilecast.ir.ops import Block, Call, Elementwise, If, Op, blocks_of, operands_of, results_of
from tilecast.ir.program import root
from tilecast.ir.tile import Dot, Load, Pick, Reduce, Scan, Sort, Store
from tilecast.ir.values import Value
from tilecast.lowering.cpu.tiles import Formulas, has_run, is_formula, own_axes, shape_of, uses_of

CHEAP = 3
"""A formula of at most this many vector instructions costs less to repeat than to store and load."""

_DEEPEST = 40
_COSTLY = operations.FLOAT_UNARY | operations.FLOAT_BINARY | {"pow", "floor_divide", "remainder", "quotient", "modulo"}


def own_cost(op: Op) -> int:
    """Roughly the vector instructions of one op, apart from reading contiguous memory."""
    match op:
        case Elementwise(result, name, operands):
            narrow = [each.dtype for each in (result, *operands) if dtypes.is_narrow_float(each.dtype)]
            if name in _COSTLY and not (dtypes.is_integer(result.dtype) and operands[-1].constant and name != "pow"):
                return 16
            widens = name == "cast" and result.dtype == dtypes.float32 and operands[0].dtype.itemsize == 2
            return 6 if narrow and not widens else 1
        case Load():
            return 0 if has_run(op) else 8
        case Pick(indices=indices):
            return 8 * any(each.value.shape != () for each in indices)
        case Call(function=function):
            return sum(map(own_cost, function.body.ops))
    return 0


@dataclass(frozen=True)
class _Reader:
    """A loop that evaluates a formula: at its own positions if `direct`, and some of them many times if `repeats`."""

    op: Op
    direct: bool = True
    repeats: bool = False


def stage_tiles(body: Block) -> Formulas:
    return Formulas(_Stager(body).staged)


class _Stager:
    def __init__(self, body: Block) -> None:
        self.order: dict[Op, int] = {}
        self.loops: dict[Op, int] = {}
        self.writes: defaultdict[Value, list[Op]] = defaultdict(list)
        self.costs: dict[Value, int] = {}
        self.depths: dict[Value, int] = {}
        self.loaded: set[Value] = set()
        self.staged: set[Value] = set()
        self.readers: defaultdict[Value, set[_Reader]] = defaultdict(set)
        self.survey(body, 0)
        for op in reversed(self.order):
            self.decide(op)

    def survey(self, block: Block, loops: int) -> None:
        for op in block.ops:
            self.order[op], self.loops[op] = len(self.order), loops
            for inner in blocks_of(op):
                self.survey(inner, loops + (not isinstance(op, If)))
                self.staged.update(value for value in inner.yields if value.shape)
            if not blocks_of(op):
                for written in written_roots(op):
                    self.writes[written].append(op)
            if isinstance(op, Pick):
                self.staged.add(op.source)
            if isinstance(op, Sort):
                self.staged.add(op.keys)
            if is_formula(op) and shape_of(op):
                self.measure(op)

    def measure(self, op: Op) -> None:
        operands = {each for each in operands_of(op) if each.shape and each not in self.staged}
        depth = 1 + max((self.depths.get(each, 0) for each in operands), default=0)
        for result in results_of(op):
            self.costs[result] = min(own_cost(op) + sum(self.costs.get(each, 0) for each in operands), 1000)
            self.depths[result] = depth
            if isinstance(op, Load | Pick) or any(each in self.loaded for each in operands):
                self.loaded.add(result)
        if depth >= _DEEPEST:
            self.staged.update(results_of(op))

    def decide(self, op: Op) -> None:
        if not (is_formula(op) and shape_of(op)):
            direct = not isinstance(op, Dot | Reduce | Scan)
            for operand in operands_of(op):
                self.readers[operand].add(_Reader(op, direct))
            return
        results = results_of(op)
        readers = set().union(*(self.readers[result] for result in results))
        if self.staged.intersection(results) or self.is_worth_keeping(op, readers) or self.is_overwritten(op, readers):
            self.staged.update(results)
            readers = {_Reader(op)}
        for use in uses_of(op):
            repeats = use.axes.count(None) > own_axes(shape_of(op)).count(None)
            self.readers[use.value] |= {
                replace(each, direct=each.direct and use.is_direct, repeats=each.repeats or repeats) for each in readers
            }

    def is_worth_keeping(self, op: Op, readers: set[_Reader]) -> bool:
        result = results_of(op)[0]
        in_loop = any(self.loops[each.op] > self.loops[op] for each in readers)
        if in_loop and result in self.loaded:
            return own_cost(op) > 0 or isinstance(op, Load)
        # A product that is contracted in one loop and rounded in another would not cancel with its own maximum.
        if _is_float_product(op) and len(readers) > 1 and any(_selects(each.op) for each in readers):
            return True
        repeated = in_loop or len(readers) > 1 or any(each.repeats for each in readers)
        return repeated and own_cost(op) > 0 and self.costs[result] > CHEAP

    def is_overwritten(self, op: Op, readers: set[_Reader]) -> bool:
        """Whether a store may change what a load reads before all its readers are done."""
        if not isinstance(op, Load):
            return False
        writes = self.writes[root(op.array.pointer)]
        later = writes[bisect_right(writes, self.order[op], key=self.order.__getitem__) :]
        if not later:
            return False
        first = later[0]
        in_place = isinstance(first, Store) and _same_places(op, first)
        return any(
            self.order[each.op] >= self.order[first] and not (each.op is first and each.direct and in_place)
            for each in readers
        )


def _is_float_product(op: Op) -> bool:
    return isinstance(op, Elementwise) and op.name == "multiply" and dtypes.is_float(op.result.dtype)


def _selects(op: Op) -> bool:
    return isinstance(op, Reduce) and any(
        getattr(each, "name", None) in ("maximum", "minimum") for each in op.combine.ops
    )


def _same_places(load: Load, store: Store) -> bool:
    """Whether both reach the same elements at the same positions, none of them twice."""
    spans = all(not each.value.shape for each in store.indices)
    return spans and load.array == store.array and load.indices == store.indices
