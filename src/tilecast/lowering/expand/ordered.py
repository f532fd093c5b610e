"""A reduction that must keep its order is the last of its prefixes."""

from tilecast.ir.ops import Op
from tilecast.ir.program import Program
from tilecast.ir.tile import Reduce, Scan
from tilecast.ir.values import Value
from tilecast.lowering.expand.expansion import Expansion


def expand_ordered_reductions(program: Program) -> Program:
    return _Ordered(program, lambda op: isinstance(op, Reduce) and not op.commutative).run()


class _Ordered(Expansion):
    def expand(self, op: Op) -> None:
        assert isinstance(op, Reduce)
        operands, last = self[op.operands], self.count(op.operands[0].shape[op.axis]) - 1
        prefixes = tuple(Value(each.type) for each in operands)
        self.builder.emit(Scan(prefixes, operands, op.axis, op.identities, self.block(op.combine)))
        self.bind_all(op.results, [self.pick_along(each, op.axis, last) for each in prefixes])
