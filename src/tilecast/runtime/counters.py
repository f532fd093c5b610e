"""Finds the integer arguments, such as seeds and positions, on which no plan depends.

A repeated call passes these as it does floats, so a new value costs microseconds and not a new plan.
"""

from collections.abc import Iterator, Mapping

from tilecast import dtypes
from tilecast.ir.analysis import once_each
from tilecast.ir.ops import Elementwise, operands_of
from tilecast.ir.program import Launch, Program, Require
from tilecast.ir.tile import Grid
from tilecast.ir.values import Number, Value
from tilecast.lowering.schedule import Sample
from tilecast.runtime.host import float_flow


@once_each
def find_counters(program: Program) -> Mapping[int, frozenset[Value]]:
    """The integer arguments that reach only the grids' scalars and assertions, each with the values that it reaches."""
    fixed: set[Value] = set()
    for op in program.body.ops:
        if isinstance(op, Launch):
            fixed.update([op.blocks], (each for each in op.arguments if each.dtype.itemsize > 8))
        elif not isinstance(op, Elementwise | Require | Grid):
            fixed.update(operands_of(op))
    found = {}
    for param, source in zip(program.body.params, program.inputs):
        if source.kind == "scalar" and dtypes.is_integer(param.dtype):
            reached = {param}
            for op in float_flow(program, [source.argument]).ops:
                if not reached.isdisjoint(op.operands):
                    reached.add(op.result)
            if reached.isdisjoint(fixed):
                found[source.argument] = frozenset(reached)
    return found


class WatchedSample(Mapping[Value, Number]):
    """Notes what a back end looks at. It makes the same choices whatever becomes of the rest."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self.seen: set[Value] = set()

    def __getitem__(self, value: Value) -> Number:
        self.seen.add(value)
        return self._sample[value]

    def __iter__(self) -> Iterator[Value]:
        return iter(self._sample)

    def __len__(self) -> int:
        return len(self._sample)
