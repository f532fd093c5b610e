"""The ops that every level shares: blocks, elementwise work, calls and control flow.

An op is a frozen dataclass. Its fields named `result` or `results` define values; values elsewhere in it, inside
tuples and `Part`s too, are its operands; its `Block`s are its regions. Generic code finds them by that rule alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from itertools import chain
from typing import Any, ClassVar, Literal, TypeVar

from tilecast.errors import Location
from tilecast.ir.values import Value

Effect = Literal["pure", "reads", "writes"]


@dataclass(frozen=True, eq=False)
class Op:
    location: Location | None = field(default=None, kw_only=True)

    EFFECT: ClassVar[Effect] = "pure"

    @property
    def effect(self) -> Effect:
        """Pure ops are shared and moved; ops that read are dropped when unused; ops that write stay.

        An op with regions also has the effects of the ops inside them.
        """
        return self.EFFECT


@dataclass(frozen=True)
class Part:
    """A group of an op's operands."""


@dataclass(frozen=True, eq=False)
class Block:
    params: tuple[Value, ...]
    ops: tuple[Op, ...]
    yields: tuple[Value, ...] = ()


@dataclass(frozen=True, eq=False)
class Function:
    """A named block with no free values.

    A `precise` one combines several elementary functions into one result, so it needs their most accurate forms.
    """

    name: str
    body: Block
    precise: bool = False


@dataclass(frozen=True, eq=False)
class Elementwise(Op):
    """An operation from `ir.operations`. Each operand has the result's shape, or is a scalar.

    `exact` promises that integer arithmetic does not overflow. Without it, it wraps.
    """

    result: Value
    name: str
    operands: tuple[Value, ...]
    exact: bool = False


@dataclass(frozen=True, eq=False)
class Call(Op):
    """Calls a function without effects. One that takes scalars applies to tiles as an elementwise op does."""

    results: tuple[Value, ...]
    function: Function
    operands: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Inline(Op):
    """An elementwise expression, such as `__popc({0})`, for each language that has one. Others call `fallback`."""

    result: Value
    templates: tuple[tuple[str, str], ...]
    fallback: Function | None
    operands: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Extern(Op):
    """Calls an outside function: once for each element of `operands`, or once a program if all are scalars.

    Operands may be pointers. `source` is text that defines the symbol, by language; `library` is a file that does.
    """

    results: tuple[Value, ...]
    symbol: str
    operands: tuple[Value, ...]
    source: tuple[tuple[str, str], ...] = ()
    library: str | None = None

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Print(Op):
    """Prints a line of text and values, separated by spaces. Tiles share a shape, and give a line an element."""

    parts: tuple[str | Value, ...]

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Advance(Op):
    """A pointer `offset` elements of the result's dtype past `memory`, which may point to another dtype."""

    result: Value
    memory: Value
    offset: Value


@dataclass(frozen=True, eq=False)
class For(Op):
    """Counts from `start` while below `stop`. The body takes the counter and the carried values, and yields those.

    `unroll` asks for full unrolling (True) or for none (False).
    """

    results: tuple[Value, ...]
    start: Value
    stop: Value
    step: Value
    inits: tuple[Value, ...]
    body: Block
    unroll: bool | None = None

    EFFECT = "reads"


@dataclass(frozen=True, eq=False)
class While(Op):
    """Both blocks take the carried values. `test` yields whether to go on, and `body` the next carried values."""

    results: tuple[Value, ...]
    inits: tuple[Value, ...]
    test: Block
    body: Block

    EFFECT = "reads"


@dataclass(frozen=True, eq=False)
class If(Op):
    results: tuple[Value, ...]
    condition: Value
    then: Block
    otherwise: Block

    EFFECT = "reads"


_FIELD_NAMES: dict[type, tuple[str, ...]] = {}


def field_names(cls: type) -> tuple[str, ...]:
    """An op's or a part's fields, without its results and its location."""
    if cls not in _FIELD_NAMES:
        _FIELD_NAMES[cls] = tuple(
            each.name for each in fields(cls) if each.name not in ("result", "results", "location")
        )
    return _FIELD_NAMES[cls]


def results_of(op: Op) -> tuple[Value, ...]:
    contents = op.__dict__
    return (contents["result"],) if "result" in contents else contents.get("results", ())


def operands_of(op: Op | Part) -> list[Value]:
    """The values that an op uses directly; not those that its regions use."""
    found: list[Value] = []
    pending = [op.__dict__[name] for name in reversed(field_names(type(op)))]
    while pending:
        item = pending.pop()
        if type(item) is Value:
            found.append(item)
        elif type(item) is tuple:
            pending.extend(reversed(item))
        elif isinstance(item, Part):
            found += operands_of(item)
    return found


def blocks_of(op: Op) -> list[Block]:
    return [item for item in op.__dict__.values() if type(item) is Block]


T = TypeVar("T")


def substituted(item: T, replace: Callable[[Value], Value]) -> T:
    """A value, a part or a tuple of them, with each value replaced. Anything else is returned as it is."""
    changed: Any = item
    if isinstance(item, Value):
        changed = replace(item)
    elif isinstance(item, tuple):
        changed = tuple(substituted(each, replace) for each in item)
    elif isinstance(item, Part):
        changed = type(item)(*(substituted(item.__dict__[name], replace) for name in field_names(type(item))))
    return changed  # type: ignore[no-any-return]


def walk(root: Block | Op) -> Iterator[Op]:
    """Every op under `root` in program order, an op before its regions. An op includes itself."""
    if not isinstance(root, Op):
        return iter(_nested(root))
    return chain((root,), *map(_nested, blocks_of(root)))


def _nested(block: Block) -> tuple[Op, ...]:
    """Blocks never change, and most are walked many times."""
    found: tuple[Op, ...] | None = block.__dict__.get("_nested")
    if found is None:
        ops, pending = [], list(reversed(block.ops))
        while pending:
            ops.append(op := pending.pop())
            for inner in reversed(blocks_of(op)):
                pending.extend(reversed(inner.ops))
        found = block.__dict__["_nested"] = tuple(ops)
    return found


def carried_params(op: Op, block: Block) -> tuple[Value, ...]:
    """The params of a loop's block that stand for its carried values: the last ones."""
    return block.params[len(block.params) - len(getattr(op, "inits", ())) :]
