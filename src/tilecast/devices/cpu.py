"""The host's own cores."""

import ctypes
import math
import os
import struct
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilecast.devices.device import Device, Part, Runner
from tilecast.devices.plan import Argument, Plan, Pointer, Scalar, Step
from tilecast.errors import ArgumentError, DeviceError
from tilecast.ir.ops import Function
from tilecast.locks import ForkSafeLock
from tilecast.render.c import task_symbol
from tilecast.render.source import Source
from tilecast.targets import find_target
from tilecast.targets.c import FLAGS, CpuTarget, host_machine, runs_here
from tilecast.toolchain import ahead
from tilecast.toolchain.host import load_library

_MOST_THREADS = 1024
_STARTING = ForkSafeLock()
_POOL: list[ctypes.CDLL] = []
_INTERRUPTED = 2
_PYTHON = (
    "PyThread_get_thread_ident",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyErr_CheckSignals",
    "PyErr_Fetch",
    "PyErr_Restore",
)


@dataclass(frozen=True)
class Binary:
    library: ctypes.CDLL
    tasks: Mapping[Function, int]


class CpuDevice(Device):
    """Runs the text of any C target. That of a target which this processor lacks is built for what it has."""

    target: CpuTarget

    def __init__(self, name: str, target: CpuTarget) -> None:
        self.name = name
        self.target = target
        native = find_target("c:native")
        assert isinstance(native, CpuTarget)
        self.flags = (*FLAGS, *(target if runs_here(target) else native).flags)
        if host_machine() == "aarch64":
            self.flags += ("-mno-outline-atomics",)  # those need a run-time library

    @property
    def processors(self) -> int:
        return thread_count()

    def load(self, source: Source, name: str) -> Binary:
        library = load_library(source.text, self.flags, name=name, libraries=source.libraries)
        tasks = {function: library[task_symbol(symbol)] for function, symbol in source.symbols.items()}
        return Binary(library, {key: ctypes.cast(task, ctypes.c_void_p).value or 0 for key, task in tasks.items()})

    def prepare(self, plan: Plan, binary: Binary) -> Runner:
        return self._runner(plan.name, [(step, binary, step.arguments) for step in plan.steps])

    def prepare_sequence(self, parts: Sequence[Part], varying: Collection[int]) -> Runner:
        steps = [
            (step, part.binary, [_renumbered(each, part) for each in step.arguments])
            for part in parts
            for step in part.plan.steps
        ]
        return self._runner("a jitted function", steps)

    def _runner(self, name: str, steps: Sequence[tuple[Step, Binary, Sequence[Argument]]]) -> Runner:
        """Lays the steps out as `tilecast_run` reads them, so that a call passes only its slots."""
        words = [self.processors, max((step.shared_bytes for step, _, _ in steps), default=0), len(steps)]
        for step, binary, arguments in steps:
            words += [binary.tasks[step.function], step.blocks, len(arguments)]
            words += [word for argument in arguments for word in _encoded(argument)]
        table = (ctypes.c_uint64 * len(words))(*words)
        address, start, packers = ctypes.addressof(table), _pool().tilecast_run, _PACKERS

        def run(slots: Sequence[Any], stream: int, _alive: object = (table, steps)) -> None:
            if status := start(packers[len(slots)](address, *slots)):
                if status == _INTERRUPTED:
                    ctypes.PYFUNCTYPE(None)(("tilecast_raise", _pool()))()
                raise DeviceError(f"there is no memory for the {words[1]} bytes of scratch that `{name}` needs")

        return run


class _Packers(dict[int, Callable[..., bytes]]):
    def __missing__(self, slots: int) -> Callable[..., bytes]:
        return self.setdefault(slots, struct.Struct(f"{slots + 1}Q").pack)


_PACKERS = _Packers()


def _renumbered(argument: Argument, part: Part) -> Argument:
    if isinstance(argument, Pointer):
        return Pointer(part.slots[argument.slot], argument.offset)
    assert isinstance(argument, Scalar)
    return argument if argument.slot is None else Scalar(argument.dtype, part.bits[argument.slot - len(part.slots)])


def _encoded(argument: Argument) -> tuple[int, int]:
    if isinstance(argument, Pointer):
        return argument.slot + 1, argument.offset
    assert isinstance(argument, Scalar)
    return (0, argument.bits) if argument.slot is None else (argument.slot + 1, 0)


def _pool() -> ctypes.CDLL:
    with _STARTING:
        if not _POOL:
            text = Path(__file__).with_name("cpu_pool.c").read_text(encoding="utf-8")
            flags = ["-std=gnu11", "-O1", *["-mno-outline-atomics"] * (host_machine() == "aarch64")]
            library = load_library(text, flags, name="cpu_pool")
            table: list[Any] = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _PYTHON]
            (ctypes.c_void_p * len(table)).in_dll(library, "python")[:] = table

            def reset() -> None:
                library.tilecast_reset(ctypes.c_ulong(threading.main_thread().ident or 0))

            reset()
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=reset)
            _POOL.append(library)
    return _POOL[0]


def thread_count() -> int:
    """What `TILECAST_THREADS` says, or else as many as the process may keep busy."""
    if chosen := os.environ.get("TILECAST_THREADS", "").strip():
        if not chosen.isdecimal() or not 1 <= int(chosen) <= _MOST_THREADS:
            hint = f"Give a whole number from 1 to {_MOST_THREADS}, or unset it to use every core."
            raise ArgumentError(f"TILECAST_THREADS cannot be {chosen!r}", hint)
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _QUOTA or cores)


def cgroup_quota(root: Path = Path("/")) -> int | None:
    """The cores' worth of time, rounded up, that the process's control groups allow it."""
    quotas = []
    groups = root / "sys/fs/cgroup"
    own = [line.removeprefix("0::/") for line in _lines(root / "proc/self/cgroup") if line.startswith("0::/")]
    for folder in [Path(), *(each for path in map(Path, own) for each in (path, *path.parents))]:
        quotas += [line.split() for line in _lines(groups / folder / "cpu.max")]
    quotas.append(_lines(groups / "cpu/cpu.cfs_quota_us") + _lines(groups / "cpu/cpu.cfs_period_us"))
    pairs = [tuple(map(int, each)) for each in quotas if len(each) == 2 and all(map(str.isdecimal, each))]
    return min((math.ceil(quota / period) for quota, period in pairs if quota and period), default=None)


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text().splitlines()
    except OSError:
        return []


_QUOTA = cgroup_quota()


def open_device(detail: str) -> Device:
    """`cpu` runs `c:native`, and `cpu:<target>` another C target."""
    if detail.isdecimal():
        raise ArgumentError(
            f"there is no device cpu:{detail}", "All cores are one device, `cpu`. TILECAST_THREADS limits them."
        )
    target = find_target(detail or "c:native")
    if not isinstance(target, CpuTarget):
        raise ArgumentError(f"the cpu device cannot run {target.name}", f"Simulate it on `sim:{target.name}`.")
    ahead.start(_pool)
    return CpuDevice("cpu" if target.name == "c:native" else f"cpu:{target.name}", target)
