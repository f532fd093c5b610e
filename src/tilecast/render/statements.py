"""The statements of C-like languages: memory, calls and control flow."""

from collections.abc import Sequence

from tilecast import dtypes
from tilecast.ir.lane import AtomicUpdate, Declare, Intrinsic, Read, Write
from tilecast.ir.ops import (
    Advance,
    Block,
    Call,
    Elementwise,
    Extern,
    For,
    Function,
    If,
    Inline,
    Op,
    Print,
    While,
    operands_of,
)
from tilecast.ir.program import Table
from tilecast.ir.values import Type, Value
from tilecast.render.expressions import ATOM, UNARY, Expression, binary, call, without_cast
from tilecast.render.library import words
from tilecast.render.names import string_literal
from tilecast.render.writer import Writer
from tilecast.targets.target import operation_key


class Statements(Writer):
    """`symbols` and `tables` name what is defined at file scope, the latter by the identity of the data."""

    symbols: dict[Function, str]
    tables: dict[int, str]

    def block(self, block: Block) -> None:
        body = self.body
        direct = {*block.yields, *(each for op in block.ops for each in operands_of(op) if self.inlines_into(op))}
        for op in block.ops:
            body.nearby, body.location, body.reads = direct, op.location or body.location, False
            self.statement(op)

    def inlines_into(self, op: Op) -> bool:
        """Whether the op spells each operand once, and evaluates it once."""
        repeats = isinstance(op, Elementwise) and op.name in ("minimum", "maximum")
        return not (repeats or isinstance(op, Inline | For))

    def statement(self, op: Op) -> None:
        match op:
            case Elementwise(result, operands=operands):
                self.give(result, self.elementwise(op, [self.use(each) for each in operands]))
            case Advance():
                self.give(op.result, self.advance(op))
            case Read(result, hint="volatile"):
                self.perform([result], self.read(op))
            case Read(result):
                self.give(result, self.read(op), reads=True)
            case Write(memory, _, value) if self.is_just_declared(memory) and value.constant is not None:
                self.body.lines[-1] = f"{self.body.lines[-1][:-1]} = {self.use(value)};"
            case Write():
                self.perform((), self.write(op))
            case Declare():
                self.declare(op)
            case Table(result, data):
                self.body.spelled[result] = self.pointer_cast(Expression(self.tables[id(data)]), result.type, "const ")
            case AtomicUpdate(result, kind, memory, offset, operands):
                key = operation_key(f"atomic_{kind}", result.dtype)
                self.perform([result], call(key, self.address(memory, offset), *map(self.use, operands)))
            case Intrinsic(results) if op.kind != "writes" and results:
                self.give(results[0], self.intrinsic(op), reads=op.kind == "reads")
            case Intrinsic(results):
                self.perform(results, self.intrinsic(op))
            case Call():
                self.call(op)
            case Inline():
                self.define(op.result, self.inline(op))
            case Extern(results, symbol, operands):
                self.perform(results, call(symbol, *map(self.use, operands)))
            case Print():
                self.perform((), self.print(op))
            case For():
                self.loop(op)
            case While():
                self.repeat(op)
            case If():
                self.branch(op)
            case _:
                raise AssertionError(f"{type(op).__name__} is no lane-level op")

    # Memory

    def declare(self, op: Declare) -> None:
        is_variable = op.count is None or (op.count == 1 and op.result in self.body.lone)
        if is_variable:
            self.body.variables.add(op.result)
        self.line(f"{self.type_name(op.result.type)} {self.name(op.result)}{'' if is_variable else f'[{op.count}]'};")

    def is_just_declared(self, memory: Value) -> bool:
        body = self.body
        return (
            memory in body.variables
            and body.lines[-1].strip() == f"{self.declarator(Type(memory.dtype), self.use(memory).text)};"
        )

    def address(self, memory: Value, offset: Value) -> Expression:
        pointer = Expression(f"&{self.use(memory)}", UNARY) if memory in self.body.variables else self.use(memory)
        return pointer if offset.constant == 0 else binary("add", pointer, self.use(offset))

    def pointer_cast(self, pointer: Expression, type: Type, qualifier: str = "") -> Expression:
        return Expression(f"({qualifier}{self.type_name(type)} *){without_cast(pointer).within(UNARY)}", UNARY)

    def advance(self, op: Advance) -> Expression:
        pointer = self.use(op.memory)
        if op.result.dtype != op.memory.dtype:
            pointer = self.pointer_cast(pointer, op.result.type, "const " * self.is_constant(op.memory))
        return pointer if op.offset.constant == 0 else binary("add", pointer, self.use(op.offset))

    def element(self, memory: Value, offset: Value, type: Type, hint: str | None) -> Expression:
        """A scalar or a vector in memory, as something that can be assigned."""
        if memory in self.body.variables:
            return self.use(memory)
        if not type.shape and hint != "volatile":
            pointer = self.use(memory)
            if offset.constant == 0 and pointer.binding == UNARY:
                return Expression(f"*{pointer}", UNARY)
            return Expression(f"{pointer.within(ATOM)}[{self.use(offset)}]")
        qualifier = "const " * self.is_constant(memory) + "volatile " * (hint == "volatile")
        return Expression(f"*{self.pointer_cast(self.address(memory, offset), type, qualifier)}", UNARY)

    def read(self, op: Read) -> Expression:
        return self.element(op.memory, op.offset, op.result.type, op.hint)

    def write(self, op: Write) -> Expression:
        return self.store(self.element(op.memory, op.offset, op.value.type, op.hint), op.value)

    # Calls

    def intrinsic(self, op: Intrinsic) -> Expression:
        """By default a call of the helper with the intrinsic's name, its parameters last."""
        operands = [self.use(each) for each in op.operands]
        if op.name == "align_down":
            address = self.convert(operands[0], op.operands[0].type, Type(dtypes.uint64))
            aligned = binary("bitwise_and", address, Expression(f"-{op.parameters[0]}", UNARY))
            return self.pointer_cast(aligned, op.results[0].type)
        if op.name == "address_bits":
            return Expression(f"(u32)(u64){operands[0].within(UNARY)}", UNARY)
        return call(op.name, *operands, *map(str, op.parameters))

    def call(self, op: Call) -> None:
        symbol, operands = self.symbols[op.function], [self.use(each) for each in op.operands]
        if len(op.results) == 1:
            self.give(op.results[0], self.invoke(symbol, operands))
            return
        outputs = [Expression(f"&{name}") for name in self.variables(op.results)]
        self.line(f"{self.invoke(symbol, [*operands, *outputs])};")

    def invoke(self, symbol: str, operands: Sequence[Expression]) -> Expression:
        return call(symbol, *operands)

    def inline(self, op: Inline) -> Expression:
        template = dict(op.templates)[self.target.language]
        return Expression(template.format(*(self.use(each).within(ATOM) for each in op.operands)))

    def print(self, op: Print) -> Expression:
        forms, values = [], []
        for part in op.parts:
            if isinstance(part, str):
                forms.append(part.replace("%", "%%"))
            elif part.dtype == dtypes.bool_:
                forms.append("%s")
                values.append(f'{self.use(part).within(UNARY)} ? "True" : "False"')
            else:
                long = self.SUFFIXES[dtypes.int64]
                kinds = {"float": ("%g", part.dtype), "signed": (f"%{long}d", dtypes.int64)}
                form, wide = kinds.get(dtypes.kind(part.dtype), (f"%{long}u", dtypes.uint64))
                forms.append(form)
                values.append(self.convert(self.use(part), part.type, Type(wide)).text)
        return call("printf", string_literal(" ".join(forms) + "\n"), *values)

    # Control flow

    def variables(self, values: Sequence[Value], inits: Sequence[Value] | None = None) -> list[str]:
        starts = [""] * len(values) if inits is None else [f" = {self.use(each)}" for each in inits]
        names = [self.name(value) for value in values]
        for value, name, start in zip(values, names, starts):
            self.line(f"{self.declarator(value.type, name)}{start};")
        return names

    def share(self, names: Sequence[str], *rows: Sequence[Value]) -> None:
        for row in rows:
            self.body.spelled.update(zip(row, map(Expression, names)))

    def assign(self, names: Sequence[str], values: Sequence[Value]) -> None:
        """Assigns all at once: a value that mentions a name assigned before it is computed first."""
        for k, value in enumerate(values):
            if value.constant is None and words(self.body.spelled[value].text) & set(names[:k]):
                before = self.body.spelled[value]
                copy = Value(value.type, value.name)
                self.define(copy, before)
                values = [*values[:k], copy, *values[k + 1 :]]
                self.body.waiting.pop(value, None)
        for name, value in zip(names, values):
            if self.use(value).text != name:
                self.line(f"{self.store(Expression(name), value)};")

    def unroll(self, op: For) -> None:
        if op.unroll is not None:
            self.line("#pragma unroll" if op.unroll else "#pragma unroll 1")

    def loop(self, op: For) -> None:
        counter, *carried = op.body.params
        names = self.variables(carried, op.inits)
        self.settle()
        self.unroll(op)
        start, stop, step = map(self.use, (op.start, op.stop, op.step))
        with self.names.scope():
            self.line(f"for ({self.loop_head(op, self.name(counter, 'e'), start, stop, step)}) {{")
            opened = len(self.body.lines) - 1
            self.assigning(names, op.body)
            self.close(opened)
        self.share(names, op.results)

    def loop_head(self, op: For, name: str, start: Expression, stop: Expression, step: Expression) -> str:
        onward = f"{name}++" if op.step.constant == 1 else f"{name} += {step}"
        test = binary("less", Expression(name), stop)
        return f"{self.declarator(op.body.params[0].type, name)} = {start}; {test}; {onward}"

    def repeat(self, op: While) -> None:
        names = self.variables(op.body.params, op.inits)
        self.share(names, op.test.params, op.results)
        self.settle()
        self.line("while (true) {")
        opened = len(self.body.lines) - 1
        with self.indented():
            self.block(op.test)
            condition = self.use(op.test.yields[0])
            if len(self.body.lines) == opened + 1:
                self.body.lines[opened] = self.body.lines[opened].replace("true", condition.text)
            else:
                self.line(f"if (!{condition.within(UNARY)}) break;")
            self.block(op.body)
            self.assign(names, op.body.yields)
        self.line("}")

    def branch(self, op: If) -> None:
        condition = self.use(op.condition)
        self.settle()
        names = self.variables(op.results)
        self.line(f"if ({condition}) {{")
        opened = len(self.body.lines) - 1
        self.assigning(names, op.then)
        if not (op.otherwise.ops or names):
            self.close(opened)
            return
        self.line("} else {")
        self.assigning(names, op.otherwise)
        self.line("}")

    def assigning(self, names: Sequence[str], block: Block) -> None:
        """The inside of a pair of braces, which ends by assigning what the block yields."""
        with self.indented():
            self.block(block)
            self.assign(names, block.yields)
