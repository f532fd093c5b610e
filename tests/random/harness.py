"""Runs a random kernel on NumPy and on a device, and turns a failure into a short script."""

import inspect
import os
import re
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from functools import reduce

import numpy as np
from tests.limits import LEAST_NORMAL, flushes, has_extern, has_float64, has_print
from tests.random import eager, inputs
from tests.support import define

import tilecast as tc


def _arguments(case):
    return {name: eval(case.arguments[name], {"array": inputs.array}) for name in case.parameters}


def within_limits(case, device):
    """The case without what the device refuses, and without subnormal arguments where it flushes."""
    changes = {} if has_float64(device) else {"float64": "float32", "complex128": "complex64"}
    changes |= {"extreme": "special"} if flushes(device) else {}
    changes |= {} if has_extern(device) else {"outside(": "portable("}
    changes |= {} if has_print(device) else {"tc.print(": "pass  # ("}

    def changed(text):
        return reduce(lambda text, change: text.replace(*change), changes.items(), text)

    arguments = {name: changed(text) for name, text in case.arguments.items()}
    return replace(case, lines=tuple(map(changed, case.lines)), arguments=arguments)


def expectation(case):
    """What each array may hold after the call, and what is printed, by running the kernel's text as plain Python."""
    arguments = {
        name: eager.Array(each.copy()) if isinstance(each, np.ndarray) else each
        for name, each in _arguments(case).items()
    }
    printed = []
    with np.errstate(all="ignore"):
        results = define(case.text, tc=eager.namespace(printed), array=inputs.array)["kernel"](**arguments)
        arrays = arguments | dict(zip(case.results, results or ()))
        contents = {name: each.contents() for name, each in arrays.items() if isinstance(each, eager.Array)}
    return contents, printed


@contextmanager
def _captured():
    """Gives a list that ends up with the lines printed meanwhile, by Python or by compiled code."""
    lines, original = [], os.dup(1)
    with tempfile.TemporaryFile("a+", encoding="utf-8") as file, redirect_stdout(file):
        os.dup2(file.fileno(), 1)
        try:
            yield lines
        finally:
            os.dup2(original, 1)
            os.close(original)
        file.seek(0)
        lines += file.read().splitlines()


def fault(case, expected, device):
    """What goes wrong on the device, if anything."""
    arguments, (contents, printed) = _arguments(case), expected
    try:
        kernel = define(case.text, array=inputs.array)["kernel"]
        # The interpreter's own tiles are larger than a schedule's, which saves time.
        kernel = kernel if device == "interpreter" else kernel.with_schedule(**case.options)
        with _captured() as lines:
            arrays = arguments | dict(zip(case.results, kernel.on(device)(*arguments.values()) or ()))
            tc.synchronize(device)
    except Exception as error:
        # A GPU may refuse tiles that a schedule forces on it, or on too few warps. The kernel must then run without.
        free = {key: choice for key, choice in case.schedule.items() if key not in ("tiles", "warps")}
        if "tiles of this grid are too large" in str(error) and free != case.schedule:
            return fault(replace(case, schedule=free), expected, device)
        return f"{type(error).__name__}: {error}"
    for name, want in contents.items():
        got = np.asarray(arrays[name])
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return f"wrong type: {name} is {got.dtype}{list(got.shape)}, want {want.dtype}{list(want.shape)}"
        with np.errstate(all="ignore"):
            wrong = np.argwhere(~want.admits(got) & ~_flushed(got, want, device))
        if len(wrong):
            place = tuple(wrong[0].tolist())
            allowed = f"{want.low[place]}" + (f" to {want.high[place]}" if want.wide[place] else "")
            return f"wrong result: {len(wrong)} of {got.size} in {name}; at {place} got {got[place]}, want {allowed}"
    missing = Counter(filter(None, printed)) - Counter(lines)
    if case.mentions("print") and (missing or len(lines) != len(printed)):
        return f"wrong printing: {len(lines)} lines, want {len(printed)}\nmissing: {list(missing)[:3]}"
    return None


def _flushed(got, want, device):
    if got.dtype.name not in ("float32", "bfloat16") or not flushes(device):
        return np.zeros(got.shape, bool)
    return (got == 0) & (want.low < LEAST_NORMAL) & (want.high > -LEAST_NORMAL)


def _simpler(case):
    """The case without one statement, or with a block's header replaced by its body, the last statement first."""
    lines = case.lines
    for start in reversed(range(len(lines))):
        if lines[start - 1].lstrip().startswith("while"):
            continue  # without the step of its counter, the loop would never end
        depth = len(lines[start]) - len(lines[start].lstrip())
        stop = next((k for k in range(start + 1, len(lines)) if not lines[k].startswith(" " * (depth + 1))), len(lines))
        yield start, replace(case, lines=lines[:start] + lines[stop:])
        if lines[start].lstrip().startswith("if") and ".start" not in lines[start]:
            yield (
                start,
                replace(case, lines=(*lines[:start], *(each[4:] for each in lines[start + 1 : stop]), *lines[stop:])),
            )
    for name in case.schedule:
        yield -1, replace(case, schedule={key: each for key, each in case.schedule.items() if key != name})


def kind_of(message):
    """What a fault keeps as its kernel shrinks: its first line, without digits or the values of a wrong result."""
    first = message.splitlines()[0]
    first = first.partition(";")[0] if first.startswith("wrong result") else first
    return re.sub(r"\d+", "", first)


def shrink(case, device, message, seconds):
    """Drops statements while the fault stays."""
    deadline, reached = time.monotonic() + seconds, len(case.lines)
    while True:
        for position, candidate in _simpler(case):
            if time.monotonic() > deadline:
                return case, message
            found = None
            if position < reached or position < 0:
                with suppress(Exception):  # the statement was needed
                    found = fault(candidate, expectation(candidate), device)
            if found and kind_of(found) == kind_of(message):
                case, message, reached = candidate, found, position
                break
        else:
            return case, message


def script(case, device, message=""):
    """A program that needs only tilecast, and shows where the device and the interpreter disagree."""
    arguments = "".join(f"        {name}={case.arguments[name]},\n" for name in case.parameters)
    comment = "".join(f"# {line}\n" for line in f"On {device}: {message}".splitlines())
    portable = within_limits(case, "interpreter")
    reference = "reference = kernel" if portable == case else f"{portable.text}\n\nreference = kernel"
    kernels = [f"{case.text}\n\ntested = kernel", reference]
    return f"""{comment}
import tilecast as tc


{kernels[0]}
{kernels[1]}


def run(kernel, device):
    arguments = dict(
{arguments}    )
    results = kernel.with_schedule(**{case.options}).on(device)(**arguments)
    return arguments | dict(zip({case.results}, results or ()))


{inspect.getsource(inputs).split(chr(10), 2)[2]}

want, got = run(reference, "interpreter"), run(tested, {device!r})
for name in want:
    a, b = np.asarray(got[name]), np.asarray(want[name])
    for place in map(tuple, np.argwhere((a != b) & ((a == a) | (b == b)))[:5].tolist()):
        print(f"{{name}}{{list(place)}} is {{a[place]}}, and {{b[place]}} on the interpreter")
"""
