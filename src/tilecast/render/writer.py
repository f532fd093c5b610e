"""Writes a function's lines, and decides which values get a name and which are spelled where they are used."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tilecast import dtypes
from tilecast.errors import Location
from tilecast.ir.lane import Read
from tilecast.ir.ops import (
    Elementwise,
)
from tilecast.ir.program import root
from tilecast.ir.values import Type, Value
from tilecast.render.expressions import Expression, Spelling, assignment
from tilecast.render.names import Names, comment
from tilecast.render.wrapping import WIDTH, wrapped
from tilecast.targets.target import Target

LONGEST_INLINE, LONGEST_REPEATED = 72, 20


@dataclass(frozen=True)
class Definition:
    """A value with one use that was named all the same. Its line is the last while there are `lines` in all."""

    value: Value
    expression: Expression
    lines: int
    location: Location | None


@dataclass
class Body:
    """One function's text so far.

    `waiting` holds expressions that read memory and are not yet in a statement, and `reads` says that the op at hand
    took one. `nearby` are the values that an op of this block can spell in place. `lone` arrays have no use but plain
    accesses to their first element. `variables` are spelled without an index.
    """

    uses: Counter[Value]
    written: set[Value]
    lines: list[str] = field(default_factory=list)
    spelled: dict[Value, Expression] = field(default_factory=dict)
    waiting: dict[Value, None] = field(default_factory=dict)
    variables: set[Value] = field(default_factory=set)
    lone: set[Value] = field(default_factory=set)
    nearby: set[Value] = field(default_factory=set)
    depth: int = 1
    location: Location | None = None
    shown: tuple[str, int] | None = None
    reads: bool = False
    latest: Definition | None = None

    def text(self) -> list[str]:
        return [part for line in self.lines for part in wrapped(line)]


def _role(value: Value) -> str:
    """A name for a value that has none."""
    if value.type.space:
        return "pointer"
    if isinstance(value.op, Read) and (array := root(value.op.memory).name):
        return f"{array}_item"
    return "condition" if value.dtype == dtypes.bool_ else "t"


class Writer(Spelling):
    def __init__(self, target: Target, reserved: Iterable[str]) -> None:
        super().__init__(target)
        self.names = Names(reserved)
        self.body = Body(Counter(), set())

    def declarator(self, type: Type, name: str, *, constant: bool = False) -> str:
        return f"{'const ' * constant}{self.type_name(type)} {'*' * bool(type.space)}{name}"

    def is_constant(self, pointer: Value) -> bool:
        origin = root(pointer)
        return origin.type.space == "constant" or (origin.op is None and origin not in self.body.written)

    # Values

    def name(self, value: Value, fallback: str = "t") -> str:
        name = self.names.local(value.name or fallback)
        self.body.spelled[value] = Expression(name)
        return name

    def use(self, value: Value) -> Expression:
        if value.constant is not None:
            return self.literal(value.constant, value.dtype)
        if value in self.body.waiting:
            del self.body.waiting[value]
            self.body.reads = True
        return self.body.spelled[value]

    def give(self, value: Value, expression: Expression, *, reads: bool = False) -> None:
        """Records an expression without effects. A short, nameless one with one use nearby is spelled there.

        So is very short index arithmetic, wherever it is used.
        """
        body = self.body
        brief = len(expression.text) <= LONGEST_REPEATED and not (reads or body.reads or value.name or value.shape)
        if brief and isinstance(value.op, Elementwise) and value.op.exact:
            body.spelled[value] = expression
            return
        if value.name or body.uses[value] != 1 or value not in body.nearby or len(expression.text) > LONGEST_INLINE:
            self.define(value, expression)
            if body.uses[value] == 1:
                body.latest = Definition(value, expression, len(body.lines), body.location)
            return
        body.spelled[value] = expression
        if reads or body.reads:
            body.waiting[value] = None

    def define(self, value: Value, expression: Expression) -> None:
        name, constant = self.name(value, _role(value)), not value.type.space or self.is_constant(value)
        self.line(f"{self.declarator(value.type, name, constant=constant)} = {expression};")

    def store(self, place: Expression, value: Value) -> Expression:
        """An assignment. It takes the place of the line before, if that did nothing but name the value."""
        body, latest = self.body, self.body.latest
        if latest and latest.value is value and (latest.lines, latest.location) == (len(body.lines), body.location):
            whole = assignment(place, latest.expression)
            if 2 * body.depth + len(whole.text) < WIDTH:
                body.lines.pop()
                body.latest = None
                return whole
        return assignment(place, self.use(value))

    def settle(self) -> None:
        """Names the reads that are still waiting, since what comes next may write."""
        for value in list(self.body.waiting):
            self.define(value, self.use(value))

    def perform(self, results: Sequence[Value], expression: Expression) -> None:
        self.settle()
        if results and self.body.uses[results[0]]:
            self.define(results[0], expression)
        elif results:
            self.discard(expression)
        else:
            self.line(f"{expression};")

    def discard(self, expression: Expression) -> None:
        self.line(f"{expression};")

    # Lines

    def line(self, text: str) -> None:
        body, place = self.body, self.body.location
        if place and (place.file, place.line) != body.shown and not text.startswith("}"):
            body.shown = (place.file, place.line)
            body.lines.append("  " * body.depth + comment(f"{place.label}  {place.text.strip()}"))
        body.lines.append("  " * body.depth + text)

    @contextmanager
    def indented(self) -> Iterator[None]:
        self.body.depth += 1
        with self.names.scope():
            yield
        self.body.depth -= 1

    def close(self, opened: int) -> None:
        """Ends the braces that line `opened` began, and joins a lone short statement to that line."""
        lines = self.body.lines
        joined = f"{lines[opened][:-1]}{lines[-1].strip()}"
        simple = len(lines) == opened + 2 and not lines[-1].lstrip().startswith(("if", "for", "const", "//"))
        if simple and len(joined) <= WIDTH:
            lines[opened:] = [joined]
        else:
            self.line("}")
