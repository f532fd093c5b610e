"""Measures one case: checks each contender against float64, then times those that pass."""

import math
import os
import statistics
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from benchmarks import hosted, timing
from benchmarks.model import Call, Case, Entry, Operand, Result, Run, Workload
from benchmarks.shuffled import tune_blindly
from tilecast import dtypes

# The bound on |result - reference| / |reference| in each row, by the result's dtype.
_TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 1.5e-2}


@dataclass(frozen=True)
class Settings:
    device: str
    rounds: int
    schedules: tuple[Mapping[str, Any], ...] = ()
    timeout: float = 60
    tuning_budget: float = 0
    shuffle: int | None = None


def calls_of(workload: Workload, settings: Settings) -> dict[str, Call]:
    """The workload's own calls, and its first under each of the schedules."""
    calls = dict(workload.calls)
    first = next(iter(calls.values()))
    for schedule in settings.schedules if workload.timing == "device" else ():
        options = {**schedule.get("tiles", {}), **schedule}
        label = " ".join(f"{key}={value}" for key, value in options.items() if key != "tiles")
        calls[label or "default"] = replace(first, kernel=first.kernel.with_schedule(**schedule))
    return calls


def make(operand: Operand, device: str) -> Tensor:
    shape = operand.shape[::-1] if operand.transposed else operand.shape
    dtype = getattr(torch, operand.dtype.name)
    if device == "meta":
        array = torch.empty(shape, dtype=dtype, device=device)
    elif dtypes.is_integer(operand.dtype):
        array = torch.randint(0, 256, shape, dtype=dtype, device=device)
    else:
        array = torch.randn(shape, device=device).mul_(operand.scale).to(dtype)
    return array.T if operand.transposed else array


def measure(
    case: Case, settings: Settings, barred: Mapping[str, str], announce: Callable[[str | None], None]
) -> Result:
    """`barred` gives the failure of contenders that must not run again. `announce` hears which is about to run."""
    workload, device = case.workload, hosted.peer_device(settings.device)
    result = Result(workload.name, case.floor, workload.work, workload.unit)
    operands = [make(operand, device) for operand in workload.operands]
    reference = workload.reference(*operands)
    rivals, calls = workload.rivals(*operands), calls_of(workload, settings)
    if settings.tuning_budget and workload.timing == "device" and "tuned" not in barred:
        announce("tuned")
        calls["tuned"], result.tuned = _tune(next(iter(calls.values())), operands, settings)
    elif "tuned" in barred:
        calls["tuned"] = next(iter(calls.values()))
    runs: dict[str, Run] = {name: rival.run for name, rival in rivals.items()}
    runs |= {name: _run_of(call, operands, settings.device) for name, call in calls.items()}
    result.entries += [Entry(name, "peer" if rival.counts else "context") for name, rival in rivals.items()]
    result.entries += [Entry(name, "tilecast") for name in calls]

    for entry in result.entries:
        entry.failure = barred.get(entry.name)
        if entry.failure or (entry.name in rivals and rivals[entry.name].ceiling):
            continue
        announce(entry.name)
        try:
            if workload.timing == "compile":
                entry.seconds = _first_call_seconds(runs[entry.name], device)
            entry.error, tolerance = _check(runs[entry.name], reference)
            if not entry.error <= tolerance:
                entry.failure = f"wrong result: its worst row is off by {entry.error:.2g}, past {tolerance:.2g}"
        except Exception:
            entry.failure = traceback.format_exc()
            timing.synchronize(device)  # raises again if the fault has ended the GPU's context
    announce(None)
    del reference

    passed = [entry for entry in result.entries if not entry.failure]
    if workload.timing == "compile":
        passed.append(Entry("limit", "peer", workload.work))
        result.entries.append(passed[-1])
    else:
        times = _time({entry.name: runs[entry.name] for entry in passed}, workload, settings)
        for entry in passed:
            samples = times[entry.name]
            entry.seconds = statistics.median(samples)
            halves = [statistics.median(samples[start::2] or samples) for start in (0, 1)]
            entry.spread = max(halves) / min(halves) - 1
    if peers := [entry for entry in passed if entry.role == "peer"]:
        baseline = min(peers, key=lambda entry: entry.seconds)
        result.baseline = baseline.name
        for entry in passed:
            entry.ratio = baseline.seconds / entry.seconds
    return result


def _run_of(call: Call, operands: Sequence[Tensor], device: str) -> Run:
    if device in hosted.DEVICES:
        return hosted.Hosted(call, operands, device)
    return partial(call.kernel, *call.arguments(*operands))


def _tune(call: Call, operands: Sequence[Tensor], settings: Settings) -> tuple[Call, dict[str, Any]]:
    """The search has a results file of its own, so that the other contenders keep their defaults."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TILECAST_TUNING=f"{folder}/tuning.json"):
        kernel, arguments = call.kernel, call.arguments(*operands)
        if settings.device in hosted.DEVICES:
            kernel, arguments = kernel.on(hosted.DEVICES[settings.device]), map(hosted.on_host, arguments)
        if settings.shuffle is None:
            schedule = kernel.tune(*arguments, budget=settings.tuning_budget, progress=False).schedule
        else:
            schedule = tune_blindly(kernel, list(arguments), settings.tuning_budget, settings.shuffle)
    return replace(call, kernel=call.kernel.with_schedule(**schedule)), schedule


def _check(run: Run, reference: Tensor) -> tuple[float, float]:
    """The error of the worst row, and its bound. The result is poisoned, so that no later run can pass on it."""
    found = torch.as_tensor(run())
    rows = reference.reshape(-1, reference.shape[-1])
    errors = (found.reshape(rows.shape).double() - rows).norm(dim=1) / rows.norm(dim=1)
    found.fill_(math.nan)
    return errors.nan_to_num(nan=math.inf).max().item(), _TOLERANCES[found.dtype]


def _first_call_seconds(run: Run, device: str) -> float:
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, TILECAST_CACHE=empty):
        timing.synchronize(device)
        start = time.perf_counter()
        run()
        timing.synchronize(device)
        return time.perf_counter() - start


def _time(runs: Mapping[str, Run], workload: Workload, settings: Settings) -> timing.Times:
    if workload.timing == "host":
        return timing.time_calls(runs, settings.rounds, settings.device)
    if settings.device in hosted.DEVICES:
        return hosted.time_in_turn(runs, settings.rounds)
    return (timing.time_on_gpu if settings.device == "cuda" else timing.time_on_cpu)(runs, settings.rounds)
