"""WGSL, as one module with an entry point for each launch."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tilecast import dtypes
from tilecast.ir.analysis import use_counts
from tilecast.ir.lane import AtomicUpdate, Declare, Intrinsic, Read, Write
from tilecast.ir.ops import For, Function, Inline, Op, While
from tilecast.ir.program import Launch, Program, Table
from tilecast.ir.values import Type, Value
from tilecast.lowering.gpu.words.ops import Bind
from tilecast.render.base import Renderer, rows_of
from tilecast.render.expressions import ATOM, SHIFT, SUM, UNARY, Expression, call
from tilecast.render.names import comment
from tilecast.render.source import Source
from tilecast.render.wgsl_expressions import RESERVED, WgslSpelling, arguments_of
from tilecast.render.wgsl_interface import Binding, Entry, WgslSource
from tilecast.render.wrapping import WIDTH
from tilecast.render.writer import Body
from tilecast.targets.target import Target, operation_key

_BUILT_INS = {
    "local_index": "@builtin(local_invocation_index) local_index: u32",
    "group": "@builtin(workgroup_id) group: vec3u",
    "groups": "@builtin(num_workgroups) groups: vec3u",
}
_RENAMED = {"block_barrier": "workgroupBarrier", "storage_barrier": "storageBarrier"}
_FOR_EACH_ARRAY = ("write_field", "signed_max", "signed_min")


class WgslRenderer(WgslSpelling, Renderer):
    HELPERS = ("wgsl.wgsl", "wgsl_math.wgsl", "wgsl_f16.wgsl", "wgsl_pairs.wgsl")
    RESERVED: ClassVar[frozenset[str]] = RESERVED | {
        *_BUILT_INS,
        *["arguments", "Arguments", "block", "broadcast_word", "vec3u"],
    }

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.fields = {"zero": "u32"}
        self.argument_bytes = 4
        self.arrays: dict[Value, str] = {}
        self.entries: dict[Function, Entry] = {}
        # Names at file scope may not be those of the helpers' own variables, which would hide them.
        self.names.scopes[0] |= {"index", "shift", "field", "bits", "expected", "desired", "seen", "attempt", "value"}

    def render(self, program: Program) -> Source:
        source = super().render(program)
        size = -(-self.argument_bytes // 16) * 16
        return WgslSource(source.text, source.symbols, entries=self.entries, argument_bytes=size)

    def preamble(self, code: str) -> Sequence[str]:
        features = {"f16": self.has_f16, "subgroups": "subgroupShuffleXor(" in code}
        parts = (
            "\n".join(f"enable {name};" for name, wanted in features.items() if wanted),
            "\n".join(["struct Arguments {", *(f"  {name}: {type}," for name, type in self.fields.items()), "}"]),
            "@group(0) @binding(0) var<uniform> arguments: Arguments;",
        )
        return [f"\n{part}" for part in parts if part]

    # File scope

    def prepare(self, function: Function) -> None:
        super().prepare(function)
        for op in function.body.ops:
            if isinstance(op, Bind):
                self.arrays[op.result] = self.names.outer(op.result.name or "data")

    def table(self, name: str, op: Table) -> str:
        data = op.data.tobytes()
        words = np.frombuffer(data + bytes(-len(data) % 4) or bytes(4), np.uint32).tolist()
        rows = rows_of([f"{word:#010x}u," for word in words])
        note = comment(f"the bits of {dtypes.NAMES[op.data.dtype]} values")
        return "\n".join([f"const {name} = array<u32, {len(words)}>(  {note}", *rows, ");"])

    def field(self, wanted: str, type: Type) -> tuple[Expression, int]:
        """A new field of `arguments`, and its offset."""
        with self.names.scope():
            self.names.scopes[-1].update(self.fields)
            name = self.names.local(wanted)
        size = max(type.dtype.itemsize, 4)
        offset = -(-self.argument_bytes // size) * size
        self.fields[name] = "u32" if type.dtype == dtypes.bool_ else self.type_name(type)
        self.argument_bytes = offset + size
        field = Expression(f"arguments.{name}")
        return call("bool", field) if type.dtype == dtypes.bool_ else field, offset

    def array(self, op: Bind, number: int) -> str:
        element = self.type_name(Type(op.result.dtype, (op.width,) if op.width > 1 else ()))
        element, name = f"atomic<{element}>" if op.atomic else element, self.arrays[op.result]
        if op.count is not None:
            return f"var<workgroup> {name}: array<{element}, {op.count}>;"
        access = "read_write" if op.written else "read"
        return f"@group(0) @binding({number}) var<storage, {access}> {name}: array<{element}>;"

    def kernel(self, launch: Launch) -> str:
        body = launch.function.body
        self.body = Body(use_counts(body), set())
        self.blocks, blocks_offset = self.field("blocks", Type(dtypes.int32))
        fields = [self.field(param.name or "scalar", param.type) for param in body.params]
        self.body.spelled.update(zip(body.params, (field for field, _ in fields)))
        binds = [op for op in body.ops if isinstance(op, Bind)]
        stored = [op for op in binds if op.count is None]
        bindings = (
            Binding(k, self.arrays[op.result], op.written, op.arguments, op.data) for k, op in enumerate(stored, 1)
        )
        self.entries[launch.function] = Entry(blocks_offset, tuple(offset for _, offset in fields), tuple(bindings))
        with self.names.scope():
            self.line("let block = i32(group.y * groups.x + group.x);")
            self.line(f"if block >= {self.blocks} {{ return; }}")
            self.block(body)
        head = f"@compute @workgroup_size({launch.threads})\nfn {self.symbols[launch.function]}"
        arrays = "\n".join(self.array(op, stored.index(op) + 1 if op in stored else 0) for op in binds)
        return f"{arrays}\n\n{self.definition(head, list(_BUILT_INS.values()))}".lstrip("\n")

    def helper_definition(self, symbol: str, params: Sequence[str], result: str | None) -> str:
        head = f"fn {symbol}({', '.join(params)}){f' -> {result}' if result else ''} {{"
        return "\n".join([head, *self.body.text(), "}"])

    def output(self, type: Type, name: str) -> str:
        return f"{name}: ptr<function, {self.type_name(type)}>"

    def parameter(self, param: Value, name: str) -> str:
        return f"{name}: {self.type_name(param.type)}"

    def specialised(self, helper: str, array: Value) -> str:
        """A function cannot take a pointer to an array, so each array gets its own copy of a helper."""
        name = f"{helper}_{self.arrays[array]}"
        text = next(text for key, text, _ in self.library.definitions if key == f"{helper}_ARRAY")
        self.library.add(name, text.replace("ELEMENT", self.type_name(array.type)).replace("ARRAY", self.arrays[array]))
        return name

    # Statements

    def declarator(self, type: Type, name: str, *, constant: bool = False) -> str:
        return f"let {name}" if constant else f"var {name}: {self.type_name(type)}"

    def inlines_into(self, op: Op) -> bool:
        return not isinstance(op, Inline | For)

    def close(self, opened: int) -> None:
        lines = self.body.lines
        joined = f"{lines[opened]} {lines[-1].strip()} }}"
        if len(lines) == opened + 2 and len(joined) <= WIDTH and not joined.endswith("} }"):
            lines[opened:] = [joined]
        else:
            self.line("}")

    def statement(self, op: Op) -> None:
        match op:
            case Bind(result):
                self.body.spelled[result] = Expression(self.arrays[result])
            case Table(result, data):
                self.body.spelled[result] = Expression(self.tables[id(data)])
            case Intrinsic((result,), "component", (vector,)) if vector.name and vector.shape:
                self.body.spelled[result] = self.intrinsic(op)
            case Intrinsic((result,), "block"):
                self.body.spelled[result] = Expression("block")
            case Read(result, hint="volatile"):
                self.settle()
                self.define(result, self.read(op))
            case AtomicUpdate(result, "cas", memory, offset, operands):
                self.perform([result], call(self.specialised("swap", memory), *map(self.use, (offset, *operands))))
            case AtomicUpdate(result, kind, memory, offset, (operand,)):
                self.perform(
                    [result], call(f"atomic{kind.title()}", f"&{self.place(memory, offset)}", self.use(operand))
                )
            case _:
                super().statement(op)

    def discard(self, expression: Expression) -> None:
        self.line(f"_ = {expression};")  # some built-in functions refuse to have their result dropped

    def declare(self, op: Declare) -> None:
        type = self.type_name(op.result.type)
        if (op.count or 1) == 1:
            self.body.variables.add(op.result)
        self.line(f"var {self.name(op.result)}: {type if (op.count or 1) == 1 else f'array<{type}, {op.count}>'};")

    def place(self, memory: Value, offset: Value) -> Expression:
        index = self.use(offset)
        return self.use(memory) if memory in self.body.variables else Expression(f"{self.use(memory)}[{index}]")

    def read(self, op: Read) -> Expression:
        place = self.place(op.memory, op.offset)
        return call("atomicLoad", f"&{place}") if _is_atomic(op.memory) else place

    def write(self, op: Write) -> Expression:
        place, value = self.place(op.memory, op.offset), self.use(op.value)
        return call("atomicStore", f"&{place}", value) if _is_atomic(op.memory) else Expression(f"{place} = {value}")

    def intrinsic(self, op: Intrinsic) -> Expression:
        operands = [self.use(each) for each in op.operands]
        match op.name, op.parameters:
            case "thread", (int(threads),):
                # The mask shows the driver that indices which follow from this need no clamping.
                return call("i32", f"local_index & {threads - 1}u")
            case "blocks", _:
                return self.blocks
            case "vector", _:
                return call(self.type_name(op.results[0].type), *arguments_of(operands))
            case "component", (int(number),):
                return Expression(f"{operands[0].within(ATOM)}.{'xyzw'[number]}")
            case "read_part", _:
                return Expression("{}[{}][{}]".format(*operands))
            case "sign_extend", (int(bits),):
                return Expression(f"({operands[0].within(UNARY)} << {32 - bits}u) >> {32 - bits}u", SHIFT)
            case "shuffle_xor", _:
                return call("subgroupShuffleXor", operands[0], call("u32", operands[1]))
            case name, _ if name in _FOR_EACH_ARRAY:
                return call(self.specialised(name, op.operands[0]), *arguments_of(operands[1:]))
        return call(_RENAMED.get(op.name, op.name), *arguments_of(operands))

    def invoke(self, symbol: str, operands: Sequence[Expression]) -> Expression:
        return call(symbol, *arguments_of(operands))

    def inline(self, op: Inline) -> Expression:
        return call(self.type_name(op.result.type), super().inline(op))

    def unroll(self, op: For) -> None:
        """WGSL has no hint for it."""

    def loop_head(self, op: For, name: str, start: Expression, stop: Expression, step: Expression) -> str:
        dtype = op.body.params[0].dtype
        test, onward = f"{name} < {stop.within(SUM)}", f"{name}++" if op.step.constant == 1 else f"{name} += {step}"
        if dtype.itemsize == 8:
            test, onward = call(operation_key("less", dtype), name, stop).text, f"{name} = {call('add_64', name, step)}"
        return f"var {name} = {start}; {test}; {onward}"

    def repeat(self, op: While) -> None:
        names = self.variables(op.body.params, op.inits)
        self.share(names, op.test.params, op.results)
        self.settle()
        self.line("loop {")
        with self.indented():
            self.block(op.test)
            self.line(f"if !{self.use(op.test.yields[0]).within(ATOM)} {{ break; }}")
            self.block(op.body)
            self.assign(names, op.body.yields)
        self.line("}")


def _is_atomic(memory: Value) -> bool:
    return isinstance(memory.op, Bind) and memory.op.atomic


RENDERER = WgslRenderer
