"""Work that a first call will need later, done in a thread while Python traces and lowers."""

import contextlib
import os
import threading
from collections.abc import Callable

_STARTED: dict[Callable[[], object], threading.Thread] = {}


def start(work: Callable[[], object]) -> None:
    """Starts `work`, once a process. It may only warm a cache: whoever needs its result calls `wait`, and then it.

    So errors are raised where they matter, by the second call, and nothing is lost where no thread can start.
    """
    if work in _STARTED:
        return
    thread = threading.Thread(target=_quietly, args=(work,), name="tilecast-ahead")
    if _STARTED.setdefault(work, thread) is thread:
        with contextlib.suppress(RuntimeError):
            thread.start()


def wait(work: Callable[[], object]) -> None:
    thread = _STARTED.get(work)
    if thread and thread.is_alive() and thread is not threading.current_thread():
        thread.join()


def _quietly(work: Callable[[], object]) -> None:
    with contextlib.suppress(Exception):
        work()


def _wait_for_all() -> None:
    """A child would inherit the locks that these threads hold, in the loader and in the import system."""
    for work in list(_STARTED):
        wait(work)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_all)
