"""Finds the largest or least of many floats by comparing integers.

Where no instruction keeps NaN and orders the zeros, each `maximum` takes seven or eight. A float's rank takes two, and
ranks need one to combine. The step moves the NaNs of one end round to the other, so that any NaN wins.
"""

from tilecast import dtypes
from tilecast.dtypes import float32, int32
from tilecast.ir.ops import Block, Elementwise, Op
from tilecast.ir.tile import Reduce
from tilecast.ir.values import Type, Value, constant
from tilecast.lowering.gpu.passes import Pass

_NANS = (1 << 23) - 1
_STEPS = {"maximum": -_NANS, "minimum": _NANS}
_FLOATS = (dtypes.float16, dtypes.bfloat16, float32)


def reduce_by_rank(body: Block) -> Block:
    return _ByRank().run(body)


def _mirrored(bits: Value) -> Value:
    """Reverses the order of the negative numbers. It is its own inverse."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


class _ByRank(Pass):
    def visit(self, op: Op) -> None:
        match op:
            case Reduce(
                (result,),
                (operand,),
                axis,
                (identity,),
                Block(ops=(Elementwise(best, "maximum" | "minimum" as name, pair),), params=params, yields=yields),
            ) if result.dtype in _FLOATS and set(pair) == set(params) and tuple(yields) == (best,):
                builder, step = self.builder, constant(_STEPS[name], int32)
                ranks, start = (
                    builder.apply("add", _mirrored(each.cast(float32).bitcast(int32)), step).named("rank")
                    for each in self[operand, identity]
                )
                combine = builder.block([Value(Type(int32)) for _ in params], lambda a, b: [builder.apply(name, a, b)])
                total = Value(Type(int32, result.shape), "best_rank")
                builder.emit(Reduce((total,), (ranks,), axis, (start,), combine, True))
                self.bind(result, _mirrored(builder.apply("subtract", total, step)).bitcast(float32).cast(result.dtype))
            case _:
                self.copy(op)
