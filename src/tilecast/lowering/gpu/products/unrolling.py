"""Dots as products and sums, for tiles too large for any other way."""

from tilecast.ir.ops import Op
from tilecast.ir.program import Program
from tilecast.ir.rewrite import Rewriter
from tilecast.ir.tile import Dot
from tilecast.lowering.gpu.products.dots import add_along_last


def unroll_dots(program: Program, dots: set[Op]) -> Program:
    """Dots become products and sums, which need no shared memory however long K is."""
    return _Unroll(dots).program(program)


class _Unroll(Rewriter):
    def __init__(self, chosen: set[Op]) -> None:
        super().__init__()
        self.chosen = chosen

    def visit(self, op: Op) -> None:
        if not isinstance(op, Dot) or op not in self.chosen:
            self.copy(op)
            return
        builder, dtype = self.builder, op.result.dtype
        shape = (*op.result.shape, op.a.shape[1])
        a = builder.arrange(self[op.a].cast(dtype), (0, None, 1), shape)
        b = builder.arrange(self[op.b].cast(dtype), (None, 1, 0), shape)
        self.bind(op.result, add_along_last(self[op.acc], builder.apply("multiply", a, b)))
