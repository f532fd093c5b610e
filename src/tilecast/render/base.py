"""A translation unit in a C-like language. A renderer for one language overrides what differs.

The rules come in layers: `Spelling` for expressions, `Writer` for names and lines, `Statements`, and here file scope.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.analysis import use_counts, used_by
from tilecast.ir.lane import Read, Write
from tilecast.ir.ops import (
    Advance,
    Block,
    Call,
    Extern,
    Function,
    Inline,
    Op,
    walk,
)
from tilecast.ir.program import Launch, Program, Table, root
from tilecast.ir.values import Type, Value
from tilecast.render.expressions import Expression
from tilecast.render.library import Library, words
from tilecast.render.names import comment
from tilecast.render.source import Source
from tilecast.render.statements import Statements
from tilecast.render.wrapping import WIDTH
from tilecast.render.writer import Body
from tilecast.targets.target import Target


def rows_of(items: Sequence[str]) -> list[str]:
    """A table's items on indented lines, the same number on each."""
    count = max((WIDTH - 2) // (max(map(len, items)) + 1), 1)
    return ["  " + " ".join(items[k : k + count]) for k in range(0, len(items), count)]


def _lone_arrays(body: Block, uses: Counter[Value]) -> set[Value]:
    accesses = (op for op in walk(body) if isinstance(op, Read | Write) and op.offset.constant == 0 and not op.hint)
    plain = Counter(op.memory for op in accesses if not (op.result if isinstance(op, Read) else op.value).shape)
    return {memory for memory, count in plain.items() if count == uses[memory]}


class Renderer(Statements):
    HELPERS: ClassVar[tuple[str, ...]] = ()
    RESERVED: ClassVar[frozenset[str]] = frozenset()
    FUNCTION: ClassVar[str] = "static inline"
    TABLE: ClassVar[str] = "static const"
    RESTRICT: ClassVar[str] = "restrict"

    def __init__(self, target: Target) -> None:
        self.library = Library(self.HELPERS)
        super().__init__(target, {*self.RESERVED, *self.library.names, *self.TYPES.values()})
        self.symbols, self.tables = {}, {}
        self.definitions: list[str] = []
        self.libraries: list[str] = []

    def render(self, program: Program) -> Source:
        launches = [op for op in program.body.ops if isinstance(op, Launch)]
        for launch in launches:
            self.prepare(launch.function)
        for launch in launches:
            self.symbols[launch.function] = self.names.outer(f"{launch.function.name}_kernel")
        self.definitions += [self.kernel(launch) for launch in launches]
        text = "\n\n".join(self.definitions)
        title = comment(f"{program.name}, compiled by tilecast for {self.target.name}.")
        code = "\n\n".join(filter(None, (self.library.needed_by(text), text)))
        head = "\n".join([title, *self.preamble(code)])
        symbols = {launch.function: self.symbols[launch.function] for launch in launches}
        return Source(f"{head}\n\n{code}\n", symbols, tuple(dict.fromkeys(self.libraries)))

    def preamble(self, code: str) -> Sequence[str]:
        """The lines between the title and `code`."""
        return ()

    def special(self, number: float, dtype: DType) -> Expression:
        """An infinity gets a macro that names it."""
        bits = super().special(number, dtype)
        if not math.isinf(number):
            return bits
        name = f"{'MINUS_' if number < 0 else ''}INFINITY_{dtypes.SHORT_NAMES[dtype].upper()}"
        self.library.add(name, f"#define {name} {bits}")
        return Expression(name)

    def prepare(self, function: Function) -> None:
        """Defines what a function needs at file scope, before any local name is given out."""
        for op in walk(function.body):
            match op:
                case Call(function=callee) if callee not in self.symbols:
                    self.prepare(callee)
                    self.symbols[callee] = self.names.outer(callee.name)
                    self.definitions.append(self.helper(callee))
                case Table(result, data) if id(data) not in self.tables:
                    name = self.tables[id(data)] = self.names.outer(result.name or "table")
                    self.definitions.append(self.table(name, op))
                case Extern() if (text := self.outside(op)) not in self.definitions:
                    self.names.scopes[0] |= {op.symbol, *words(text)}
                    self.libraries += [op.library] if op.library else []
                    self.definitions.append(text)
                case Inline(templates=templates):
                    self.names.scopes[0] |= words(dict(templates)[self.target.language])

    def table(self, name: str, op: Table) -> str:
        kind = dtypes.bool_ if op.data.dtype == dtypes.bool_ else dtypes.raw(op.data.dtype)
        items = [f"{self.literal(number, kind)}," for number in op.data.view(kind).tolist() or [0]]
        note = "" if kind == op.data.dtype else f"  // the bits of {dtypes.NAMES[op.data.dtype]} values"
        return "\n".join([f"{self.TABLE} {self.type_name(Type(kind))} {name}[] = {{{note}", *rows_of(items), "};"])

    def outside(self, op: Extern) -> str:
        """The user's definition of an outside function, or else its declaration."""
        if (text := dict(op.source).get(self.target.language)) is not None:
            return text.strip("\n")
        params = ", ".join(self.declarator(each.type, "").strip() for each in op.operands)
        return f"extern {self.type_name(op.results[0].type) if op.results else 'void'} {op.symbol}({params or 'void'});"

    def kernel(self, launch: Launch) -> str:
        with self.function(launch.function) as params:
            self.block(launch.function.body)
            return self.definition(self.kernel_head(launch), params)

    def kernel_head(self, launch: Launch) -> str:
        return f"void {self.symbols[launch.function]}"

    def helper(self, function: Function) -> str:
        """Several results leave through pointers."""
        yields = function.body.yields
        with self.function(function) as params:
            outputs = [self.names.local(f"{each.name or 'result'}_out") for each in yields] if len(yields) > 1 else []
            params += [self.output(each.type, name) for each, name in zip(yields, outputs)]
            self.block(function.body)
            for each, name in zip(yields, outputs):
                self.line(f"*{name} = {self.use(each)};")
            if len(yields) == 1:
                self.line(f"return {self.use(yields[0])};")
            result = self.type_name(yields[0].type) if len(yields) == 1 else None
            return self.helper_definition(self.symbols[function], params, result)

    def helper_definition(self, symbol: str, params: Sequence[str], result: str | None) -> str:
        return self.definition(f"{self.FUNCTION} {result or 'void'} {symbol}", params)

    def output(self, type: Type, name: str) -> str:
        return f"{self.type_name(type)} *{name}"

    @contextmanager
    def function(self, function: Function) -> Iterator[list[str]]:
        """Starts a body, and gives its params' declarations."""
        written = {root(each) for op in walk(function.body) for each in self.pointers_written(op)}
        uses = use_counts(function.body)
        self.body = Body(uses, written, lone=_lone_arrays(function.body, uses))
        with self.names.scope():
            yield [self.parameter(param, self.name(param, "argument")) for param in function.body.params]

    def pointers_written(self, op: Op) -> Sequence[Value]:
        if isinstance(op, Read | Advance):
            return ()
        return [each for each in used_by(op) if each.type.space]

    def parameter(self, param: Value, name: str) -> str:
        """Only what is never written is restricted: two views of one array may be two params."""
        if param.type.space and param not in self.body.written:
            return self.declarator(param.type, f"{self.RESTRICT} {name}", constant=True)
        return self.declarator(param.type, name)

    def definition(self, head: str, params: Sequence[str]) -> str:
        lines = [f"{head}({', '.join(params) or 'void'}) {{"]
        if len(lines[0].rpartition("\n")[2]) > WIDTH:
            lines = [f"{head}(", "   "]
            for k, param in enumerate(params):
                if len(lines[-1]) + len(param) + 4 > WIDTH:
                    lines.append("   ")
                lines[-1] += f" {param}" + ("," if k + 1 < len(params) else ") {")
        return "\n".join([*lines, *self.body.text(), "}"])
