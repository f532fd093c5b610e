"""A kernel as other processes get it: traced, so that they need none of the user's files."""

import io
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

from tilecast.errors import DeviceError
from tilecast.ir.program import Program
from tilecast.ir.values import Value, constant
from tilecast.language.signature import Trace
from tilecast.runtime.host import Placed, evaluate_host
from tilecast.runtime.variants import Definition, Specialized, Variant


class Traced(Definition):
    """One variant, with no function to trace again."""

    def __init__(self, names: tuple[str, ...], program: Program, returns: Any, written: frozenset[int]) -> None:
        super().__init__(lambda: None, program.fast_math)
        self.names = names
        self._variant, self._written = Variant(Trace(program, returns, lambda: True)), written

    @staticmethod
    def of(definition: Definition, specialized: Specialized) -> "Traced":
        trace = specialized.variant.trace
        return Traced(definition.names, trace.program, trace.returns, specialized.written)

    def __reduce__(self) -> tuple[Any, ...]:
        return Traced, (self.names, self._variant.trace.program, self._variant.trace.returns, self._written)

    def specialize(self, arguments: Sequence[Any], twins: Mapping[int, int], *, wide: bool = False) -> Specialized:
        host = evaluate_host(self._variant.trace.program, arguments)
        if wide or host is None:
            raise DeviceError("the schedule needs wider indices than the default")
        return Specialized(self._variant, host, self._written)


def run_time_only(arguments: Sequence[Any]) -> list[Any]:
    """A call's arguments with None for the compile-time ones, which the trace holds and pickle may refuse."""
    return [each if type(each) in (Placed, int, float) else None for each in arguments]


def pack(*items: object) -> bytes:
    """A pickle of items that may hold programs."""
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(items)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        is_constant = type(item) is Value and item.constant is not None
        return (constant, (item.constant, item.dtype)) if is_constant else NotImplemented
