"""What `xp.jit` gives."""

import functools
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any

from tilecast.array.errors import DTypeError
from tilecast.array.graph import CONTEXT
from tilecast.array.recording import record
from tilecast.array.replay import MISS, Replay
from tilecast.array.signatures import Arguments
from tilecast.errors import ArgumentError
from tilecast.language.watch import Dependencies
from tilecast.runtime.variants import remember
from tilecast.targets.target import Target

if TYPE_CHECKING:
    from tilecast.runtime.check import Report

_MOST_KEYS, _MOST_GUARDED = 64, 16


class Jitted:
    """A function that is traced once for each kind of call, and then replayed."""

    __name__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._replays: dict[Hashable, tuple[list[Replay], Callable[[], bool]]] = {}
        self._is_current: Callable[[], bool] = bool

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if CONTEXT.trace:
            return self._function(*args, **kwargs)
        arguments = Arguments(args, kwargs)
        if not self._is_current():
            self._replays = {}
        known, is_current = self._replays.get(arguments.key, ([], bool))
        known = known if is_current() else []
        for replay in known:
            if (result := replay(arguments)) is not MISS:
                return result
        if any(each.storage.handle is None for each in arguments.inputs.values()):
            raise ArgumentError(
                "an argument is a `tc.spec`, which holds no data", "A spec serves `source` and `explain`."
            )
        recording = record(self._function, arguments)
        if any(cell.pinned for cell in arguments.inputs):
            return self(*args, **kwargs)  # the function also reaches an argument by another way, and must know it
        # Watching starts anew, so that what the function itself has just changed does not count.
        replay, dependencies = Replay(recording), Dependencies()
        dependencies.home(self._function)
        self._is_current = _watch(dependencies, [self._function])
        entry = [replay, *known[: _MOST_GUARDED - 1]], _watch(dependencies, arguments.objects)
        remember(self._replays, arguments.key, entry, _MOST_KEYS)
        return replay(arguments)

    def __get__(self, instance: object, _owner: object = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def source(self, target: str | Target, /, *args: Any, **kwargs: Any) -> str:
        """The text of each distinct kernel that such a call runs on a target, as one translation unit."""
        from tilecast.array.reports import source

        return source(self, target, Arguments(args, kwargs))

    def explain(self, target: str | Target, /, *args: Any, **kwargs: Any) -> str:
        """What such a call launches, what each kernel fuses, and how it is scheduled."""
        from tilecast.array.reports import explain

        return explain(self, target, Arguments(args, kwargs))

    def check(
        self,
        /,
        *args: Any,
        targets: Sequence[str] | str | None = None,
        reference: Callable[..., object] | None = None,
        rtol: float | None = None,
        atol: float = 0.0,
        **kwargs: Any,
    ) -> "Report":
        """Runs each kernel on each target against the interpreter, and the whole against `reference`, on copies."""
        from tilecast.array.reports import check

        return check(self, Arguments(args, kwargs), targets, reference, rtol, atol)

    def __repr__(self) -> str:
        return f"<jitted {self.__name__}>"


class _Method:
    """A jitted method of one object."""

    def __init__(self, jitted: Jitted, instance: object) -> None:
        self._jitted, self._instance = jitted, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jitted(self._instance, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(Jitted(MethodType(self._jitted._function, self._instance)), name)


def _watch(dependencies: Dependencies, roots: Sequence[object]) -> Callable[[], bool]:
    """Notices changes to what some functions and objects lead to, beyond what `dependencies` has watched before."""
    for root in roots:
        inner = root.func if isinstance(root, functools.partial) else root
        dependencies.reach.homes.add(str(getattr(inner, "__module__", None)))
    dependencies.unseen(*roots)
    return dependencies.checker(roots)


def jit(function: Callable[..., Any], /) -> Jitted:
    """Traces a function of arrays once, and replays its kernels. Its ints and floats are run-time values."""
    if not callable(function):
        raise DTypeError(f"`jit` takes a function, not {function!r}")
    return Jitted(function)
