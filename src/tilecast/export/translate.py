"""One variant as the body of a function, in any launcher's language: checks, then sizes, then launches.

The text calls the support code of its language, and sees `host`, each array, and each scalar under its field's name.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from tilecast import dtypes
from tilecast.export.arithmetic import Arithmetic, Dialect, Kind, kind_of, unreserved
from tilecast.export.interface import Interface
from tilecast.export.variants import Variant
from tilecast.ir.ops import Advance, Elementwise, Op
from tilecast.ir.program import Allocate, Guard, Launch, Program, Require, TensorMap, returned_arrays, root
from tilecast.ir.values import INDEX_LIMIT, Value
from tilecast.lowering.assumptions import Assumption, Equal, Multiple, Volume
from tilecast.render.expressions import ATOM, OPERATORS, UNARY, Expression, binary, call
from tilecast.render.names import Names, comment

_WIDEST_INDEX = 1 << 58
_PYTHON_OPERATORS = {"floor_divide": "//", "remainder": "%", "logical_and": "and", "logical_or": "or"}

Message = Sequence[str | tuple[Kind, Expression]]


def local_names(interface: Interface, dialect: Dialect) -> tuple[Names, dict[int, str]]:
    """What a variant's function calls each parameter, by argument number."""
    names = Names(["host", *dialect.RESERVED.split(), *dialect.MATH.split()])
    return names, {each.number: names.local(unreserved(each.field)) for each in interface.parameters}


class Translator:
    """`kernel` spells what the support code knows a launch's kernel by."""

    def __init__(
        self, variant: Variant, interface: Interface, dialect: Dialect, kernel: Callable[[Launch], str]
    ) -> None:
        self.variant, self.interface, self.dialect, self.kernel = variant, interface, dialect, kernel
        names, self.locals = local_names(interface, dialect)
        self.values = Arithmetic(dialect, names)
        self.lines = self.values.lines
        self.slots: dict[Value, int] = {}
        self.labels: dict[Value, str] = {}
        self.tested: set[str] = {"true"}
        self.limit = self.values.literal(INDEX_LIMIT if variant.program.index == dtypes.int32 else _WIDEST_INDEX)

    def translate(self) -> list[str]:
        self.bind(self.variant.traced)
        self.bind(self.variant.program)
        self.check_arrays()
        for op in self.variant.traced.body.ops:
            self.check(op)
        for assumption in self.variant.assumptions:
            self.refuse_unless(self.holds(assumption), "UNSUPPORTED", [self.describe_assumption(assumption)])
        worker_bytes = max((launch.shared_bytes for launch in self.variant.launches), default=0)
        scratch = self.dialect.sequence("integer", self.size_memory())
        launches = [self.launch(launch) for launch in self.variant.launches]
        begin = self.values.call("begin", "host", scratch, self.values.literal(worker_bytes))
        self.lines.append(f"if (!{begin}) return {self.values.call('status', 'host')};")
        self.map_tensors()
        return [
            *self.lines,
            *(line for lines in launches for line in lines),
            f"return {self.values.call('status', 'host')};",
        ]

    def bind(self, program: Program) -> None:
        parameters = {each.number: each for each in self.interface.parameters}
        slots = {each.number: each.slot for each in self.interface.arrays}
        self.values.count_uses(program.body.ops)
        for param, source in zip(program.body.params, program.inputs):
            part = {"size": f".shape[{source.axis}]", "stride": f".strides[{source.axis}]"}.get(source.kind, "")
            self.labels[param] = parameters[source.argument].field + part
            if source.kind == "pointer":
                self.slots[param] = slots[source.argument]
            else:
                self.values.spelled[param] = Expression(self.locals[source.argument] + part)

    # Checks

    def refuse_unless(self, condition: Expression, status: str, message: Message) -> None:
        if condition.text not in self.tested:
            sides = condition.text.split(" == ") if condition.text.count(" ") == 2 else [condition.text]
            self.tested |= {condition.text, " == ".join(reversed(sides))}
            self.lines += [f"if (!{condition.within(UNARY)})", f"  return {self.dialect.refusal(status, message)};"]

    def check_arrays(self) -> None:
        values = self.values
        self.lines.append(f"if (!{values.call('within', 'host', self.limit)}) return {values.call('status', 'host')};")
        inputs = self.variant.traced.inputs
        variable = {(source.argument, source.axis) for source in inputs if source.kind == "stride"}
        for array in self.interface.arrays:
            for axis in range(array.rank if array.twin is None else 0):
                if (array.number, axis) not in variable:
                    message = f"this export needs {array.field}.strides[{axis}] == 1"
                    self.refuse_unless(
                        values.call("is_dense", self.locals[array.number], axis), "UNSUPPORTED", [message]
                    )

    def check(self, op: Op) -> None:
        place = f" ({op.location.label})" if op.location else ""
        match op:
            case Guard(condition):
                message = f"this export needs {self.describe(condition)}{place}"
                self.refuse_unless(self.values[condition], "UNSUPPORTED", [message])
            case Require(condition, parts):
                holds = self.values[condition]
                shown = [each if isinstance(each, str) else (kind_of(each.dtype), self.values[each]) for each in parts]
                self.refuse_unless(holds, "INVALID", [*shown, place])
            case Advance(result, memory) if result.dtype.itemsize > memory.dtype.itemsize:
                if result.type.space == "global":
                    message = f"a view as {result.dtype} is not aligned to its size{place}"
                    self.refuse_unless(self.holds(Multiple(result, result.dtype.itemsize)), "INVALID", [message])

    def holds(self, assumption: Assumption) -> Expression:
        values, zero = self.values, self.values.literal(0)
        match assumption:
            case Multiple(value, factor) if value.type.space:
                if root(value) in self.slots:
                    return values.call("is_aligned", "host", self.slots[root(value)], self.offset(value), factor)
                if not isinstance(value.op, Advance):
                    return Expression("true")
                return binary("equal", binary("modulo", self.offset(value), values.literal(factor)), zero)
            case Multiple(value, factor):
                return values.call("is_multiple", values[value], values.literal(factor))
            case Equal(a, b):
                return binary("equal", values[a], values[b])
            case Volume(ranges, low, high):
                lengths = [
                    values[stop] if start.constant == 0 else values.checked("subtract", values[stop], values[start])
                    for start, stop in ranges
                ]
                listed = self.dialect.sequence("integer", [each.text for each in lengths])
                return values.call("has_volume", listed, values.literal(low), values.literal(high))

    def describe_assumption(self, assumption: Assumption) -> str:
        match assumption:
            case Multiple(value, factor):
                what = f"aligned to {factor} bytes" if value.type.space else f"a multiple of {factor}"
                return f"this export needs {self.describe(root(value))} to be {what}"
            case Equal(a, b):
                return f"this export needs {self.describe(a)} == {self.describe(b)}"
            case Volume(ranges, low, high):
                lengths = " * ".join(self.describe(stop).within(UNARY) for _, stop in ranges)
                return f"this export needs {low} <= {lengths} <= {high}"

    def describe(self, value: Value, depth: int = 0) -> Expression:
        """A host value much as the kernel's Python would spell it."""
        op = value.op
        if value.constant is not None or value in self.labels or not isinstance(op, Elementwise) or depth > 6:
            return Expression(self.labels.get(value) or value.name or ("..." if op else str(value.constant)))
        operands = [self.describe(each, depth + 1) for each in op.operands]
        if op.name in ("cast", "to_index"):
            return operands[0]
        if op.name == "logical_not":
            return Expression(f"not {operands[0].within(ATOM)}", 3)
        if op.name in _PYTHON_OPERATORS:
            binding = 13 if op.name in ("floor_divide", "remainder") else 3
            return Expression(
                f" {_PYTHON_OPERATORS[op.name]} ".join(each.within(binding + 1) for each in operands), binding
            )
        return binary(op.name, *operands) if op.name in OPERATORS else call(op.name, *operands)

    # Memory

    def offset(self, pointer: Value) -> Expression:
        """In bytes, from the start of its slot."""
        values, steps = self.values, []
        while isinstance(op := pointer.op, Advance):
            steps.append(values.checked("multiply", values[op.offset], values.literal(pointer.dtype.itemsize)))
            pointer = op.memory
        return reduce(lambda a, b: values.checked("add", a, b), steps) if steps else values.literal(0)

    def integers(self, values: Sequence[Value]) -> str:
        return self.dialect.sequence("integer", [self.values[each].text for each in values])

    def size_memory(self) -> list[str]:
        """Describes the results, and gives the bytes of each allocation that is not one."""
        values, returned = self.values, returned_arrays(self.variant.program)
        self.slots |= {root(array.pointer): result.slot for array, result in zip(returned, self.interface.results)}
        scratch: list[str] = []
        for op in (op for op in self.variant.program.body.ops if isinstance(op, Allocate)):
            size = values.call("size", "host", self.integers(op.shape), op.result.dtype.itemsize, self.limit)
            size = values.keep(size, "integer", f"{op.result.name or 'array'}_bytes")
            if op.result in self.slots:
                self.lines.append(f"{values.call('need', 'host', self.slots[op.result], size)};")
            else:
                self.slots[op.result] = len(self.interface.owners) + len(scratch)
                scratch.append(size.text)
        for number, array in enumerate(returned):
            view = (self.offset(array.pointer), self.integers(array.shape), self.integers(array.strides))
            self.lines.append(f"{values.call('give', 'host', number, array.dtype.itemsize, *view)};")
        return scratch

    # Launches

    def maps(self) -> list[TensorMap]:
        return [op for op in self.variant.program.body.ops if isinstance(op, TensorMap)]

    def tensor_map(self, op: TensorMap) -> Expression:
        array, box = op.array, self.dialect.sequence("integer", list(map(str, op.box)))
        place = (self.slots[root(array.pointer)], self.offset(array.pointer), array.dtype.itemsize)
        geometry = (self.integers(array.shape), self.integers(array.strides), box, op.swizzle)
        return self.values.call("map_tensor", "host", self.maps().index(op), *place, *geometry)

    def map_tensors(self) -> None:
        self.lines += [f"{self.tensor_map(op)};" for op in self.maps()]

    def argument(self, value: Value) -> Expression:
        values = self.values
        if isinstance(value.op, TensorMap):
            self.tensor_map(value.op)  # whatever it computes must come before the checks end
            return values.call("mapped", "host", [op.result for op in self.maps()].index(value))
        if value.type.space:
            return values.call("pointer", "host", self.slots[root(value)], self.offset(value), value.dtype.itemsize)
        return values.call("scalar", values.bits(values[value], value.dtype), value.dtype.itemsize)

    def launch(self, launch: Launch) -> list[str]:
        """Gives the statement, which waits until everything has been checked."""
        values = self.values
        blocks = values.keep(values.call("blocks", "host", values[launch.blocks], launch.threads), "integer", "blocks")
        arguments = self.dialect.sequence("argument", [self.argument(each).text for each in launch.arguments])
        statement = f"{values.call('launch', 'host', self.kernel(launch), blocks, arguments)};"
        place = launch.location
        return [*([comment(f"{place.label}  {place.text.strip()}")] if place else []), *statement.split("\n")]
