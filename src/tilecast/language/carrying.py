"""Traces the body of a run-time loop, and finds the values that it carries from one step to the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.builder import Scope
from tilecast.ir.values import Shape, Type, Value, constant
from tilecast.language import promotion, shapes, trees
from tilecast.language.branches import any_of
from tilecast.language.context import current
from tilecast.language.frames import BREAK, CONTINUE, RESULT, RETURN, Frame, Poison
from tilecast.language.operands import (
    as_tile,
    convert,
    is_numeric,
    is_positional,
    is_weak,
    level_of,
    operand,
    own_dtype,
    widens_with_indices,
)
from tilecast.language.symbols import Tile, describe


@dataclass(frozen=True)
class _Form:
    """The type in which a leaf is carried. It is `weak` until the loop has given it a dtype."""

    dtype: DType
    shape: Shape
    weak: bool
    positional: bool

    @staticmethod
    def of(item: object) -> "_Form":
        number = operand(item)
        shape = number.held.shape if isinstance(number, Tile) else ()
        return _Form(own_dtype(number), shape, is_weak(number), is_positional(number))

    def tile(self, value: Value) -> Tile:
        return Tile(value, weak=self.weak, positional=self.positional)

    def value(self, item: object) -> Value:
        return shapes.broadcast(convert(operand(item), self.dtype, positional=self.positional), self.shape)


Slot = tuple[str, int]
"""A variable, and the number of a leaf within it."""


class Carrier:
    """After `trace`, `scope` holds the body, and `inits`, `params` and `yields` line up.

    `done` numbers the carried bool that says that the loop has met a `break` or a `return`, if it can.
    """

    def __init__(self, frame: Frame, names: Sequence[str]) -> None:
        self.frame = frame
        self.before = dict(frame.variables)
        self.names = [name for name in names if name in self.before and not isinstance(self.before[name], Poison)]
        self.forms: dict[Slot, _Form] = {
            (name, k): _Form.of(leaf)
            for name in self.names
            for k, leaf in enumerate(trees.leaves(self.before[name]))
            if is_numeric(leaf)
        }
        self.first_forms = dict(self.forms)
        self.settled: set[Slot] = set()
        self.revived: set[Slot] = set()
        self.after: dict[str, Any] = {}
        self.inits: list[Value] = []
        self.params: list[Value] = []
        self.yields: list[Value] = []
        self.exits: dict[str, Any] = {}
        self.done: int | None = None

    def fresh(self) -> list[Value]:
        """New values for everything that is carried."""
        return [Value(param.type, param.name) for param in self.params]

    def from_literals(self) -> list[Value]:
        """The params of the carried values that begin as compile-time integers, and get no dtype from the loop."""
        firsts = (trees.leaves(self.before[name])[k] if (name, k) in self.settled else None for name, k in self.forms)
        return [param for param, first in zip(self.params, firsts) if isinstance(first, int)]

    def enter(self, values: Sequence[Value]) -> dict[Slot, Tile]:
        """Sets the frame's variables to carried values."""
        tiles = {slot: form.tile(value) for (slot, form), value in zip(self.forms.items(), values)}
        variables = self.frame.variables = dict(self.before)
        for name in dict.fromkeys(name for name, _ in tiles):
            leaves = (tiles.get((name, k), leaf) for k, leaf in enumerate(trees.leaves(self.before[name])))
            variables[name] = trees.rebuild(self.before[name], leaves)
        return tiles

    def trace(self, body: Callable[[], None]) -> Scope:
        tracing = current()
        location = tracing.builder.location
        while True:
            self.params = [Value(Type(form.dtype, form.shape), name) for (name, _), form in self.forms.items()]
            with tracing.region() as scope:
                tiles = self.enter(self.params)
                entered = {name: self.frame.variables[name] for name in self.names}
                body()
                self.after = self.frame.variables
                if self.after[RETURN] is True:  # nothing reads what such a step leaves behind
                    self.after |= entered
                tracing.builder.location = location
                if not self._revise(tiles):
                    self.yields = [
                        form.value(trees.leaves(self.after[name])[k]) for (name, k), form in self.forms.items()
                    ]
                    self._carry_exits()
                    break
            self.frame.variables = dict(self.before)
        self.inits = [form.value(trees.leaves(self.before[name])[k]) for (name, k), form in self.forms.items()]
        self.inits += [shapes.broadcast(constant(0, x.dtype), x.shape) for x in self.params[len(self.inits) :]]
        return scope

    def _revise(self, tiles: dict[Slot, Tile]) -> bool:
        """Learns from one tracing of the body, and says whether it has to be traced again."""
        old = dict(self.forms)
        poisons = {name: poison for name in self.names if (poison := self._revise_variable(name, tiles))}
        for name, poison in poisons.items():
            self.before[name] = poison
            self.names.remove(name)
            self.forms = {slot: form for slot, form in self.forms.items() if slot[0] != name}
        if poisons or self.forms != old:
            return True
        weak = {slot for slot, form in self.forms.items() if form.weak}
        if weak <= self.settled:
            return False
        # What is still weak gets its default dtype, which may change what the loop gives to the others.
        self.settled |= weak
        for slot, form in old.items():
            self.forms[slot] = replace(form, weak=False) if slot in self.settled else self.first_forms[slot]
        return True

    def _revise_variable(self, name: str, tiles: dict[Slot, Tile]) -> Poison | None:
        first, last = self.before[name], self.after.get(name)
        if isinstance(last, Poison):
            return last
        if trees.outline(first) != trees.outline(last):
            return _changed(name, first, last)
        for k, (init, leaf) in enumerate(zip(trees.leaves(first), trees.leaves(last))):
            slot = name, k
            if slot not in self.forms:
                if trees.same(init, leaf):
                    continue
                if slot not in self.first_forms:
                    return _changed(name, init, leaf)
                self.forms[slot] = self.first_forms[slot]
                self.revived.add(slot)
            elif (leaf is tiles[slot] or trees.same(init, leaf)) and slot not in self.revived:
                del self.forms[slot]
            elif not is_numeric(leaf) or (form := _joined(self.forms[slot], tiles[slot], leaf)) is None:
                return _changed(name, init if self.forms[slot].weak else tiles[slot], leaf)
            else:
                self.forms[slot] = form
        return None

    def _carry_exits(self) -> None:
        self.exits = {name: self.after[name] for name in (BREAK, RETURN) if self.after[name] is not False}
        if not self.exits:
            return
        self.done = len(self.params)
        leaves = [any_of(list(self.exits.values()))]
        if RESULT in self.after:
            self.exits[RESULT] = self.after[RESULT]
        leaves += [leaf for leaf in trees.leaves(self.exits) if is_numeric(leaf)]
        for leaf in leaves:
            value = as_tile(leaf).value
            self.params.append(Value(value.type, "done" if value.dtype == dtypes.bool_ else "result"))
            self.yields.append(value)

    def leave(self, results: Sequence[Value], targets: Sequence[str] = ()) -> None:
        """Sets the frame's variables to what they are after the loop."""
        self.enter(results)
        variables = self.frame.variables
        for name, value in self.after.items():
            if name.isidentifier() and (name not in self.before or name in targets):
                hint = "Give it a value before the loop, which then carries it."
                variables[name] = Poison(f"`{name}` exists only inside a run-time loop that has ended", hint)
            elif isinstance(value, Poison) and name.isidentifier():
                variables[name] = value
        extra = iter(results[len(self.forms) + 1 :])
        leaves = (Tile(next(extra), weak=_stays_weak(x)) if is_numeric(x) else x for x in trees.leaves(self.exits))
        variables.update(trees.rebuild(self.exits, leaves))
        variables[CONTINUE] = False


def _stays_weak(item: object) -> bool:
    return is_weak(operand(item)) and level_of(operand(item)) != promotion.BOOL


def _joined(form: _Form, entered: Tile, leaf: object) -> _Form | None:
    """The form that holds both what entered a step and what left it, if the language allows one."""
    new = _Form.of(leaf)
    rises = promotion.level(new.dtype) > promotion.level(form.dtype)
    if new.weak:
        if form.weak and (rises or (new.dtype == dtypes.int64 and form.dtype == dtypes.int32)):
            return new
        return None if rises else form
    if new.shape != form.shape:
        return None
    if not form.weak:
        if isinstance(leaf, Tile) and widens_with_indices(entered, leaf):
            return new
        narrower = isinstance(leaf, Tile) and widens_with_indices(leaf, entered)
        return form if new.dtype == form.dtype or narrower else None
    if promotion.level(new.dtype) < promotion.level(form.dtype):
        return replace(form, weak=False) if new.dtype == dtypes.bool_ else None
    return new


def _changed(name: str, before: object, after: object) -> Poison:
    if type(before) is type(after) and not is_numeric(before):
        return Poison(
            f"`{name}` is {describe(before)} that changes from one step of a run-time loop to the next",
            "A loop carries numbers and tiles, also within tuples, named tuples, lists and dicts of a fixed length.",
        )
    return Poison(
        f"`{name}` is {describe(before)} before the loop, but {describe(after)} after a step of it",
        "A carried value keeps its dtype and shape: start it with tc.zeros(shape, dtype), or cast with .astype(dtype).",
    )
