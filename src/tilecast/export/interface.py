"""What a launcher takes and gives, whatever its language."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.program import Program, returned_arrays, root
from tilecast.render.names import Names
from tilecast.runtime.host import Placed

_TAKEN = "error scratch scratch_bytes scratchBytes id self super nil arguments await function let var in"


@dataclass(frozen=True)
class ArrayParameter:
    """`twin` is the slot of an earlier array that this one must be the very same view as."""

    field: str
    number: int
    slot: int
    dtype: DType
    rank: int
    written: bool
    twin: int | None


@dataclass(frozen=True)
class ScalarParameter:
    field: str
    number: int
    dtype: DType
    default: int | float | None


@dataclass(frozen=True)
class Result:
    """A view of the memory in `slot`. That is its own if it `is_new`, and else an argument's or an earlier result's."""

    field: str
    dtype: DType
    rank: int
    slot: int
    is_new: bool


@dataclass(frozen=True)
class Constant:
    """An argument that was compiled in: as `text` for people, and as a JSON `value`."""

    name: str
    text: str
    value: Any


@dataclass(frozen=True)
class Interface:
    """Slots number the arrays, then the new results."""

    parameters: tuple[ArrayParameter | ScalarParameter, ...]
    results: tuple[Result, ...]
    constants: tuple[Constant, ...]

    @property
    def arrays(self) -> list[ArrayParameter]:
        return [each for each in self.parameters if isinstance(each, ArrayParameter)]

    @property
    def scalars(self) -> list[ScalarParameter]:
        return [each for each in self.parameters if isinstance(each, ScalarParameter)]

    @property
    def owners(self) -> list[ArrayParameter | Result]:
        """What holds each slot's memory."""
        return [*self.arrays, *(each for each in self.results if each.is_new)]


def find_interface(
    signature: inspect.Signature,
    arguments: Sequence[Any],
    program: Program,
    written: frozenset[int],
    twins: dict[int, int],
) -> Interface:
    """`arguments` hold `Placed` arrays, and `twins` are those that the traced program takes as one."""
    names, returned = Names(_TAKEN.split()), returned_arrays(program)
    fields = [names.local("result" if len(returned) == 1 else f"result{k}") for k in range(len(returned))]
    parameters: list[ArrayParameter | ScalarParameter] = []
    constants = []
    for number, (parameter, argument) in enumerate(zip(signature.parameters.values(), arguments)):
        if type(argument) is Placed:
            twin = arguments[twins[number]].slot if number in twins else None
            stores = not written.isdisjoint((number, twins.get(number)))
            field, rank = names.local(parameter.name), len(argument.shape)
            parameters.append(ArrayParameter(field, number, argument.slot, argument.dtype, rank, stores, twin))
        elif type(argument) in (int, float):
            dtype = dtypes.int64 if type(argument) is int else dtypes.float64
            default = parameter.default if type(parameter.default) in (int, type(argument)) else None
            parameters.append(ScalarParameter(names.local(parameter.name), number, dtype, default))
        else:
            constants.append(Constant(parameter.name, _spelled(argument), _as_json(argument)))
    sources = zip(program.body.params, program.inputs)
    slots = {param: arguments[source.argument].slot for param, source in sources if source.kind == "pointer"}
    free = sum(type(each) is Placed for each in arguments)
    results = []
    for field, array in zip(fields, returned):
        is_new = root(array.pointer) not in slots
        slot = slots.setdefault(root(array.pointer), free)
        free += is_new
        results.append(Result(field, array.dtype, len(array.shape), slot, is_new))
    return Interface(tuple(parameters), tuple(results), tuple(constants))


def _as_json(constant: Any) -> Any:
    """What JSON has no value for becomes an object, which no other constant does."""
    if isinstance(constant, tuple):
        return list(map(_as_json, constant))
    if constant is None or type(constant) in (bool, int, str) or (type(constant) is float and math.isfinite(constant)):
        return constant
    return {"text": _spelled(constant)}


def _spelled(constant: object) -> str:
    """Without the addresses that would change from run to run."""
    if isinstance(constant, tuple):
        return f"({', '.join(map(_spelled, constant))})"
    text = repr(constant) if isinstance(constant, str) else getattr(constant, "__name__", None) or str(constant)
    return type(constant).__name__ if " at 0x" in text else text
