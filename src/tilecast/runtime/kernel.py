"""What `@tc.kernel` gives."""

import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, overload

from tilecast.devices import find_device
from tilecast.devices.device import Device
from tilecast.devices.shortcuts import shortcut
from tilecast.errors import ArgumentError, KernelError
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.call import MOST_PLANS, Call
from tilecast.runtime.options import as_called, with_options
from tilecast.runtime.prepared import Prepared
from tilecast.runtime.repeat import MISS, Repeat, Repeater, make_binder, make_repeat, make_repeater
from tilecast.runtime.schedules import override
from tilecast.runtime.variants import Definition, Lowered, remember
from tilecast.targets import find_target
from tilecast.targets.target import Target

if TYPE_CHECKING:
    from concurrent.futures import Executor
    from os import PathLike

    from tilecast.explain import Explanation
    from tilecast.export import Export
    from tilecast.runtime.benchmark import Timing
    from tilecast.runtime.check import Report
    from tilecast.runtime.tune import Tuning

_MOST_RELATIVES = 256


def _lazy_arrays(values: Sequence[Any]) -> list[Any]:
    return [value for value in values if hasattr(type(value), "__tilecast_call__")]


class Kernel:
    """A kernel function, with a schedule and perhaps a device. It has the function's name, docstring and signature."""

    __name__: str
    __qualname__: str

    def __init__(
        self,
        definition: Definition,
        device: Device | None = None,
        schedule: Schedule = Schedule(),
        relatives: "dict[tuple[Device | None, Schedule], Kernel] | None" = None,
    ) -> None:
        if not isinstance(definition, Definition):
            raise KernelError("a Kernel is not made by calling its class", "Put @tc.kernel on the function.")
        functools.update_wrapper(self, definition.function, updated=())
        self._definition = definition
        self._device = device
        self._schedule = schedule
        self._relatives = {(device, schedule): self} if relatives is None else relatives
        self._binder = make_binder(self.__name__, definition.signature)
        self._plans: dict[Hashable, Prepared] = {}
        self._repeaters: dict[tuple[type, ...], Repeater] = {}
        self._repeats: dict[Hashable, Repeat] = {}
        self._entry: Callable[..., Any] = self._enter

    if TYPE_CHECKING:

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    else:
        # A method would pack the arguments and unpack them again, which takes a tenth as long as a launch.
        __call__ = property(operator.attrgetter("_entry"))

    def _enter(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            values, types = self._binder(*args, **kwargs)
            repeat = self._repeaters[types].call
        except Exception:  # a new call or a faulty one: the general path tells which
            pass
        else:
            result = repeat(values)
            if result is not MISS:
                return result
        return self._call_anew(*args, **kwargs)

    def _call_anew(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._bind(args, kwargs))

    def _call(self, values: tuple[Any, ...]) -> Any:
        if lazy := _lazy_arrays(values):
            return lazy[0].__tilecast_call__(self, values)
        call = Call(self._definition, values, self._device, runs=True)
        prepared, bits = call.prepare(self._schedule, self._plans, counters=not call.is_remote)
        result = call.run(prepared, bits)
        types = tuple(value.__class__ for value in values)
        repeater = self._repeaters.get(types)
        if not (repeater and repeater.counters <= prepared.counters):
            # Calls with these types share one form of key, so an integer that any plan depends on goes into it.
            counters = prepared.counters & repeater.counters if repeater else prepared.counters
            repeater = make_repeater(values, counters, self._repeats)
            if repeater and repeater.is_native:
                self._entry = shortcut("enter", (self._binder, self._repeaters, MISS, self._call_anew)) or self._enter
        if repeater:
            self._repeaters[types] = repeater
            if (repeat := make_repeat(call, prepared, repeater)) and (key := repeater.key(values)) is not None:
                remember(self._repeats, key, repeat, MOST_PLANS)
        return result

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """A call's arguments in the order of the parameters, defaults included."""
        try:
            return self._binder(*args, **kwargs)[0]
        except TypeError as error:
            raise ArgumentError(str(error), f"Call it as {self.__name__}{self._definition.signature}.") from None

    def _bind_loosely(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """Takes keyword-only arguments by position too, since a method's option may have taken the keyword."""
        return self._bind(*as_called(self._definition, args, kwargs))

    def _device_for(self, values: Sequence[Any]) -> Device | None:
        """Arrays of `tilecast.array` may be on any device, where others show only whether they are on a CUDA GPU."""
        lazy = _lazy_arrays(values)
        return self._device or (find_device(lazy[0].device) if lazy else None)

    def on(self, device: object) -> "Kernel":
        """This kernel on a device, such as "cpu", "cuda:1" or "interpreter". Host arrays are copied in and out."""
        return self._relative(find_device(device), self._schedule)

    def with_schedule(self, /, **changes: object) -> "Kernel":
        """This kernel with parts of the schedule fixed, as in `with_schedule(tiles={"i": 64}, stages=3)`."""
        return self._relative(self._device, override(self._schedule, changes))

    def source(self, target: str | Target, /, *args: Any, **kwargs: Any) -> str:
        """The text that a call with these arguments compiles for a target. `tc.spec` can stand for an array."""
        return self._lower(target, *args, **kwargs).source.text

    def _lower(self, target: str | Target, /, *args: Any, **kwargs: Any) -> Lowered:
        """What `source` is made from: the back end's choices, the lowered program and its source."""
        found = target if isinstance(target, Target) else find_target(target)
        return Call(self._definition, self._bind(args, kwargs), None, runs=False).lower(found, self._schedule)

    @with_options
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
        """Runs each target's text on copies of the arguments, against the interpreter or `reference(*args)`."""
        from tilecast.runtime.check import Reference, check

        given, named = as_called(self._definition, args, kwargs)
        expected = None if reference is None else Reference(reference, len(given), tuple(named))
        return check(self._definition, self._bind(given, named), self._schedule, targets, expected, rtol, atol)

    @with_options
    def benchmark(self, /, *args: Any, rounds: int | None = None, **kwargs: Any) -> "Timing":
        """Times the device's work on copies of the arguments: 100 rounds unless said, and fewer if they are slow."""
        from tilecast.runtime.benchmark import benchmark

        values = self._bind_loosely(args, kwargs)
        return benchmark(self._definition, values, self._device_for(values), self._schedule, rounds)

    @with_options
    def tune(
        self,
        /,
        *args: Any,
        budget: float = 60,
        executor: "Executor | None" = None,
        progress: bool | None = None,
        **kwargs: Any,
    ) -> "Tuning":
        """Searches schedules for `budget` seconds, and keeps the best for later calls with such arguments."""
        from tilecast.runtime.tune import tune

        try:
            values = self._bind_loosely(args, kwargs)
            return tune(self._definition, values, self._device_for(values), self._schedule, budget, executor, progress)
        finally:
            for relative in [self, *self._relatives.values()]:
                relative._plans.clear()
                relative._repeats.clear()

    def explain(self, target: Sequence[str] | str, /, *args: Any, **kwargs: Any) -> "Explanation":
        """What a call compiles to on a target, or on each of a list, and which fast paths it misses."""
        from tilecast.explain import explain

        return explain(self._definition, self._bind(args, kwargs), self._schedule, target)

    @with_options
    def export(
        self,
        folder: "str | PathLike[str]",
        /,
        *args: Any,
        targets: Sequence[str] | str = "c",
        name: str | None = None,
        also: Sequence[Sequence[Any]] = (),
        check: bool = False,
        **kwargs: Any,
    ) -> "Export":
        """Writes each target's source into a folder, with a launcher that needs no Python, for calls like this one.

        `also` holds other values for `args` that the launcher should serve. `check` only says if the folder is stale.
        """
        from tilecast.export import export

        if not all(isinstance(each, tuple | list) for each in also):
            raise ArgumentError("`also` takes a list of tuples of arguments", "Write it as in also=[(a, b)].")
        examples = [self._bind_loosely(each, kwargs) for each in (args, *also)]
        return export(self._definition, examples, self._schedule, folder, targets, name, check=check)

    def _relative(self, device: Device | None, schedule: Schedule) -> "Kernel":
        # Keeping these lets `kernel.on("cpu")(x)` in a loop find its plans again.
        if known := self._relatives.get((device, schedule)):
            return known
        relative = Kernel(self._definition, device, schedule, self._relatives)
        return remember(self._relatives, (device, schedule), relative, _MOST_RELATIVES)

    def __repr__(self) -> str:
        return (
            f"<kernel {self.__name__}{self._definition.signature}{f' on {self._device.name}' if self._device else ''}>"
        )

    def _repr_html_(self) -> str:
        from tilecast.explain.page import draw_kernel

        return draw_kernel(self._definition.function, repr(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles by name, as a function does."""
        device = self._device and self._device.name
        return _restore, (self.__module__, self.__qualname__, self._definition.fast_math, device, self._schedule)

    def __copy__(self) -> "Kernel":
        return self

    def __deepcopy__(self, _memo: object) -> "Kernel":
        return self


def _restore(module: str, name: str, fast_math: bool, device: str | None, schedule: Schedule) -> Kernel:
    found: Any = functools.reduce(getattr, name.split("."), import_module(module))
    if not isinstance(found, Kernel) or found._definition.fast_math != fast_math:
        found = kernel(found, fast_math=fast_math)
    restored: Kernel = found._relative(None if device is None else find_device(device), schedule)
    return restored


@overload
def kernel(function: Callable[..., object], /, *, fast_math: bool = False) -> Kernel: ...


@overload
def kernel(*, fast_math: bool = False) -> Callable[[Callable[..., object]], Kernel]: ...


def kernel(function: Callable[..., object] | None = None, /, *, fast_math: bool = False) -> Any:
    """Makes a kernel of a function. `fast_math` permits hardware approximations, reciprocals and reassociation."""
    if function is None:
        return functools.partial(kernel, fast_math=fast_math)
    if isinstance(function, Kernel):
        function = function._definition.function
    if not inspect.isfunction(function):
        raise KernelError(
            f"{function!r} cannot be a kernel", "Put @tc.kernel on a function that is defined with `def`."
        )
    return Kernel(Definition(function, bool(fast_math)))
