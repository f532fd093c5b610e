"""The state of one attempt at tracing a kernel."""

from __future__ import annotations

import ast
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tilecast.dtypes import DType
from tilecast.errors import KernelError
from tilecast.ir.builder import Scope
from tilecast.ir.ops import Function
from tilecast.ir.values import Axis, Value
from tilecast.language.limits import BoundedBuilder
from tilecast.language.watch import Dependencies, Snapshot

if TYPE_CHECKING:
    from tilecast.language.frames import Frame
    from tilecast.language.symbols import Host, Symbol, TileIndex


@dataclass
class Lessons:
    """What earlier attempts found out. Host values keep their `keys` from one attempt to the next."""

    index: DType
    cautious: bool = False
    keys: dict[object, int] = field(default_factory=dict)
    static: set[int] = field(default_factory=set)
    unroll: set[ast.stmt] = field(default_factory=set)


class NotElementwise(KernelError):
    """A function that is being traced on single elements has asked about whole tiles."""


class Tracing:
    """An attempt turns `stale` when it learns something that it should have known from the start."""

    def __init__(self, lessons: Lessons) -> None:
        self.lessons = lessons
        self.index = lessons.index
        self.builder = BoundedBuilder()
        self.dependencies = Dependencies()
        self.stale = False
        self.rolled: set[ast.stmt] = set()  # compile-time loops that became run-time ones
        self.reached: dict[ast.For, bool] = {}  # each loop in the text of the functions that were called
        self.unrolled = 1  # how many copies of the current statement the enclosing compile-time loops make
        self.in_grid = False
        self.conditional = False
        self.asserting = False
        self.per_element = False
        self.raised: BaseException | None = None
        self.frames: list[Frame] = []
        self.snapshots: list[Snapshot] = []
        self.tile_indices: dict[Axis, TileIndex] = {}
        self.ceilings: dict[Value, Host | int] = {}  # value <= ceiling
        self.extents: dict[Value, Host | int] = {}  # a loop's position, and all of its tile, < extent
        self.hosts: dict[Value, Host] = {}  # the host integer that a value is a cast of
        self.clamped: set[Axis | Value] = set()  # positions that may have been cut to fit the index dtype
        self.size_labels: dict[int, list[str]] = {}
        self.functions: dict[object, Function] = {}
        self.quoted: list[Symbol] = []

    def __enter__(self) -> Tracing:
        _ACTIVE.stack.append(self)
        self.builder.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.builder.__exit__()
        _ACTIVE.stack.pop()

    @contextmanager
    def setting(self, **fields: object) -> Iterator[None]:
        saved = {name: getattr(self, name) for name in fields}
        vars(self).update(fields)
        try:
            yield
        finally:
            vars(self).update(saved)

    @contextmanager
    def region(self) -> Iterator[Scope]:
        """A scope whose code is traced once, however often it runs. Python objects from outside must not change."""
        snapshot = Snapshot(value for frame in self.frames for value in frame.visible())
        self.snapshots.append(snapshot)
        try:
            with self.builder.scope() as scope:
                yield scope
        finally:
            self.snapshots.pop()
        if (changed := snapshot.changed()) is not None:
            raise KernelError(
                f"a `{type(changed).__name__}` from outside is changed inside a run-time loop or branch",
                "Assign a new value to its name instead, as in `parts = [part + 1 for part in parts]`.",
            )

    @contextmanager
    def reopened(self, scope: Scope) -> Iterator[None]:
        self.builder.scopes.append(scope)
        try:
            yield
        finally:
            self.builder.scopes.pop()


class _Active(threading.local):
    def __init__(self) -> None:
        self.stack: list[Tracing] = []


_ACTIVE = _Active()


def is_tracing() -> bool:
    return bool(_ACTIVE.stack)


def current() -> Tracing:
    if not _ACTIVE.stack:
        raise KernelError("this part of tilecast works only inside a kernel", "Decorate the function with @tc.kernel.")
    return _ACTIVE.stack[-1]


def inside_grid(what: str) -> Tracing:
    """The current state, for work on whole tiles or on memory."""
    tracing = current()
    if not tracing.in_grid:
        raise KernelError(f"{what} needs a grid loop around it", "Move it inside `for ... in tc.grid(...)`.")
    if tracing.per_element:
        raise NotElementwise(f"{what} cannot be part of a function of single elements", "Use elementwise operations.")
    return tracing


def outside_grid(what: str) -> Tracing:
    tracing = current()
    if tracing.in_grid:
        raise KernelError(f"{what} cannot be inside a grid loop", "Move it before or after the `tc.grid` loop.")
    return tracing
