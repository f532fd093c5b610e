"""Modules that are imported on first use. Much of a process's first compile goes on importing passes."""

from importlib import import_module
from typing import Any


class LazyModule:
    """Stands for a module. Unlike `importlib.util.LazyLoader`, it is safe for threads on every Python."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self.__name), attribute)


def lazily(package: str, *names: str) -> list[Any]:
    """What `from package import names` gives. Write that too, under `TYPE_CHECKING`."""
    return [LazyModule(f"{package}.{name}") for name in names]
