"""Keeps the options of `check`, `export` and the like apart from a kernel's parameters of the same names."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

from tilecast.errors import ArgumentError
from tilecast.runtime.variants import Definition

Method = TypeVar("Method", bound=Callable[..., Any])


def refuse_clashes(definition: Definition, caller: str, options: Iterable[str], positional: int) -> None:
    """A keyword among `options` could be meant for either, unless the kernel's is among the `positional` first."""
    for option in options:
        parameter = definition.signature.parameters.get(option)
        if parameter and parameter.kind != parameter.POSITIONAL_ONLY and option in definition.names[positional:]:
            leading = ", ".join(definition.names[: definition.names.index(option) + 1])
            raise ArgumentError(
                f"`{option}` is both an option of `{caller}` and a parameter of `{definition.function.__name__}`",
                f"Give the kernel's arguments by position as far as that one ({leading}), even if it is keyword-only. "
                f"`{option}=` then sets the option.",
            )


def with_options(method: Method) -> Method:
    """For a kernel's method whose keyword-only parameters are options, and whose `*args` are the kernel's."""
    parameters = inspect.signature(method).parameters.values()
    options = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
    own = sum(each.kind == each.POSITIONAL_ONLY for each in parameters) - 1

    @functools.wraps(method)
    def checked(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = (each for each in options if each in kwargs)
        refuse_clashes(kernel._definition, method.__name__, given, max(len(args) - own, 0))
        return method(kernel, *args, **kwargs)

    return cast(Method, checked)


def as_called(
    definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """The arguments as the kernel takes them, where keyword-only ones may have been given by position."""
    count = sum(each.kind != each.KEYWORD_ONLY for each in definition.signature.parameters.values())
    named = dict(zip(definition.names[count:], args[count:]))
    if len(args) > len(definition.names) or named.keys() & kwargs.keys():
        return args, kwargs  # for binding to refuse
    return args[:count], {**named, **kwargs}
