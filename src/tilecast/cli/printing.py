"""What a command prints: words for people, or with `--json` the same facts for scripts."""

import contextlib
import json
import math
import os
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@contextlib.contextmanager
def printing_aside() -> Iterator[None]:
    """Sends to stderr what a user's Python or a compiled kernel prints, so that stdout holds the answer alone."""
    sys.stdout.flush()
    saved = os.dup(1)
    try:
        os.dup2(2, 1)
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def report(summary: object, facts: object, *, as_json: bool) -> None:
    if as_json:
        print_json(facts)
    else:
        print(summary)


def print_json(facts: object) -> None:
    print(json.dumps(_plain(facts)))


def _plain(item: Any) -> Any:
    """JSON has no NaN, infinities or complex numbers, so those become strings."""
    match item:
        case dict():
            return {key: _plain(value) for key, value in item.items()}
        case list() | tuple():
            return [_plain(each) for each in item]
        case None | str() | int():
            return item
    return item if isinstance(item, float) and math.isfinite(item) else str(item)
