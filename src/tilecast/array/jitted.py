"""What `xp.jit` gives."""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from types import CodeType, FunctionType, MethodType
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
        replay, self._is_current = Replay(recording), _watch([self._function])
        entry = [replay, *known[: _MOST_GUARDED - 1]], _watch(arguments.objects)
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


def _watch(roots: Sequence[object]) -> Callable[[], bool]:
    """Notices changes to what some functions name, through the helpers that they name in their own modules."""
    dependencies, objects, pending, seen = Dependencies(), [], list(roots), set()
    modules = {getattr(each, "__module__", None) for each in roots}
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        objects.append(item)
        if isinstance(item, Jitted):
            pending.append(item._function)
        elif isinstance(item, MethodType):
            pending += [item.__func__, item.__self__]
        elif isinstance(item, functools.partial):
            modules.add(getattr(item.func, "__module__", None))
            pending += [item.func, *item.args, *item.keywords.values()]
        elif isinstance(item, FunctionType) and item.__module__ in modules:
            names = [name for name in _names(item.__code__) if name in item.__globals__]
            for name in names:
                dependencies.name(item.__globals__, name)
            for cell in item.__closure__ or ():
                dependencies.cell(cell)
            pending += [*(item.__globals__[name] for name in names), *inspect.getclosurevars(item).nonlocals.values()]
        elif type(item).__module__ in modules:
            pending += [each for each in vars(type(item)).values() if isinstance(each, FunctionType | Jitted)]
    return dependencies.checker(objects)


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def jit(function: Callable[..., Any], /) -> Jitted:
    """Traces a function of arrays once, and replays its kernels. Its ints and floats are run-time values."""
    if not callable(function):
        raise DTypeError(f"`jit` takes a function, not {function!r}")
    return Jitted(function)
