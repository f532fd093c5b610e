"""A process that answers questions, where work that hangs or crashes harms nothing."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

Answerer = Callable[[Callable[[], Any]], Iterator[Any]]
"""A module's function. It is given one that waits for the next question, and yields an answer to each."""


class Child:
    def __init__(self, answerer: Answerer) -> None:
        folders = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        imports = f"from {__name__} import serve; from {answerer.__module__} import {answerer.__name__} as answerer"
        self._temporary = tempfile.TemporaryDirectory(prefix="tilecast-", ignore_cleanup_errors=True)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"{imports}; serve(answerer)"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(folders), "TMPDIR": self._temporary.name},
            start_new_session=True,  # so that the compilers that it runs can be ended with it
        )
        self._is_closed = False
        self._questions: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._speak, args=(self._process.stdin,), daemon=True).start()
        threading.Thread(target=self._listen, args=(self._process.stdout,), daemon=True).start()

    def _speak(self, pipe: IO[bytes]) -> None:
        """A process that has ended takes no more, which `_listen` reports."""
        with contextlib.suppress(OSError), pipe:
            while (question := self._questions.get()) is not None:
                pickle.dump(question, pipe)
                pipe.flush()

    def _listen(self, pipe: IO[bytes]) -> None:
        with pipe:
            try:
                while True:
                    self._messages.put(pickle.load(pipe))
            except (EOFError, pickle.UnpicklingError):
                self._messages.put(f"it crashed with exit code {self._process.wait()}")

    def ask(self, question: object, timeout: float) -> Any:
        """The answer, a string if the process has ended, or None if there is neither in time."""
        self._questions.put(question)
        try:
            return self._messages.get(timeout=max(timeout, 0))
        except queue.Empty:
            return None

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._questions.put(None)
            _kill_group(self._process.pid)
            self._process.kill()
        self._process.wait()
        self._temporary.cleanup()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve(answerer: Answerer) -> None:
    """The process's side. An error is its last answer, as a string."""
    with os.fdopen(os.dup(1), "wb", buffering=0) as pipe:
        os.dup2(2, 1)  # kernels may print
        questions: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_take_questions, args=(questions,), daemon=True).start()
        try:
            for message in answerer(questions.get):
                pipe.write(pickle.dumps(message))
        except Exception as error:
            pipe.write(pickle.dumps(f"{type(error).__name__}: {error}"))


def _take_questions(questions: queue.SimpleQueue[Any]) -> None:
    """Ends the process once its parent is gone, even within a kernel that hangs."""
    try:
        with os.fdopen(os.dup(0), "rb") as pipe:
            while True:
                questions.put(pickle.load(pipe))
    finally:
        _kill_group(os.getpid())
        os._exit(1)


def _kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)
