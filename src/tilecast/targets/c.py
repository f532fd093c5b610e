"""The C targets."""

import ctypes
import platform
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.targets.target import Target, operation_key

FLAGS = (
    "-std=gnu11",
    "-O2",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fno-unroll-loops",
    "-Wno-psabi",
)
"""For every target. Scratch and views of arrays change dtype, and the loops that gain from unrolling ask for it."""


@dataclass(frozen=True)
class DotInstruction:
    """Adds to each 32-bit lane of `result` the products of as many `element`s as fit in 32 bits.

    One that `is_biased` takes the second operand's elements as 128 more than they are. One `on_tiles` multiplies 16
    such vectors by 16 at once.
    """

    element: DType
    result: DType
    is_biased: bool = False
    on_tiles: bool = False

    @property
    def name(self) -> str:
        return operation_key("tile_dot" if self.on_tiles else "biased_dot" if self.is_biased else "dot", self.element)


@dataclass(frozen=True)
class CpuTarget(Target):
    """A vector holds `lanes` 32-bit values, and a core has `registers` of them and `l2_bytes` of cache to itself.

    `streams` says that stores can go around the cache. The text is right on any processor, and fast under
    `flags`, which need a processor of this `machine` with the `features` that Linux lists under these names.
    """

    lanes: int
    registers: int
    l2_bytes: int
    l3_bytes: int
    streams: bool = False
    dots: tuple[DotInstruction, ...] = ()
    machine: str | None = None
    flags: tuple[str, ...] = ()
    features: frozenset[str] = frozenset()

    @property
    def wide(self) -> int:
        """The lanes of a long loop's step. Four vectors side by side hide the latency of a chain of operations."""
        return 4 * self.lanes


def _on_floats(names: str) -> frozenset[str]:
    return frozenset(operation_key(name, dtype) for name in names.split() for dtype in (dtypes.float32, dtypes.float64))


_WORDS = (dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64)
_ATOMICS = frozenset(operation_key(f"atomic_{kind}", word) for kind in ("add", "and", "or", "cas") for word in _WORDS)
_HALVES = frozenset({"cast_f16_to_f32", "cast_f32_to_f16"})
_ROUTINES = frozenset({"tanh_by_halves_f32"})  # no instruction, but the library's form for a core with fma
_MODERN = _ATOMICS | _HALVES | _ROUTINES | _on_floats("fma sqrt floor ceil trunc round")
_AVX2 = frozenset({"avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"})
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}

_PORTABLE = CpuTarget("c", "c", "portable", _ATOMICS | _on_floats("sqrt"), 4, 16, 256 << 10, 16 << 20)
_X86_V3 = CpuTarget(
    name="c:x86-64-v3",
    language="c",
    architecture="x86-64-v3",
    native=_MODERN,
    lanes=8,
    registers=16,
    l2_bytes=512 << 10,
    l3_bytes=32 << 20,
    streams=True,
    dots=(DotInstruction(dtypes.int16, dtypes.int32),),
    machine="x86_64",
    flags=("-march=x86-64-v3",),
    features=_AVX2,
)
_X86_V4 = replace(
    _X86_V3,
    name="c:x86-64-v4",
    architecture="x86-64-v4",
    lanes=16,
    registers=32,
    l2_bytes=1 << 20,
    flags=("-march=x86-64-v4", "-mprefer-vector-width=512"),
    features=_AVX512,
)
_AARCH64 = CpuTarget("c:aarch64", "c", "aarch64", _MODERN, 4, 32, 1 << 20, 32 << 20, machine="aarch64")


_BFLOAT_DOT = DotInstruction(dtypes.bfloat16, dtypes.float32)
_BYTE_DOTS = (DotInstruction(dtypes.int8, dtypes.int32), DotInstruction(dtypes.uint8, dtypes.int32))
_TILE_DOTS = tuple(replace(each, on_tiles=True) for each in (_BFLOAT_DOT, *_BYTE_DOTS))

# architecture, the features that an extension takes, its flag, and its instructions
_EXTENSIONS = (
    ("x86-64-v4", {"avx512_vnni"}, "-mavx512vnni", (DotInstruction(dtypes.int8, dtypes.int32, is_biased=True),)),
    # Only AMD, which alone has SSE4a, runs this instruction faster than two multiply-adds.
    ("x86-64-v4", {"avx512_bf16", "sse4a"}, "-mavx512bf16", (_BFLOAT_DOT,)),
    ("x86-64-v4", {"amx_tile", "amx_bf16", "amx_int8"}, "-mamx-tile", _TILE_DOTS),
    ("aarch64", {"asimddp"}, "-march=armv8.2-a+dotprod", _BYTE_DOTS),
    ("aarch64", {"asimddp", "bf16"}, "-march=armv8.2-a+dotprod+bf16", (_BFLOAT_DOT,)),
)


def extended(target: CpuTarget, features: frozenset[str]) -> CpuTarget:
    """A target with the further instructions of a processor that has these features."""
    for architecture, needed, flag, dots in _EXTENSIONS:
        if architecture == target.architecture and needed <= features:
            target = replace(
                target, dots=(*dots, *target.dots), flags=(*target.flags, flag), features=target.features | needed
            )
    return target


def host_machine() -> str:
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


@cache
def host_features() -> frozenset[str]:
    """Linux lists a processor's features. Elsewhere NumPy has looked them up."""
    try:
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    except OSError:
        found = import_module("numpy._core._multiarray_umath").__cpu_features__
        return _AVX512 if found.get("AVX512_SKX") else _AVX2 if found.get("AVX2") and found.get("FMA3") else frozenset()
    listed = frozenset(word for line in lines if line.startswith(("flags", "Features")) for word in line.split())
    return listed - {"amx_tile"} if "amx_tile" in listed and not _may_use_tiles() else listed


def _may_use_tiles() -> bool:
    """Linux lends AMX's registers only to a process that asks, and may refuse."""
    arch_prctl, request_permission, tile_data = map(ctypes.c_long, (158, 0x1023, 18))
    return bool(ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data) == 0)


def runs_here(target: CpuTarget) -> bool:
    return target.machine in (None, host_machine()) and target.features <= host_features()


def _cache_bytes(level: int) -> int | None:
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            if int((folder / "level").read_text()) == level:
                return int((folder / "size").read_text().strip().removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    return None


@cache
def _native() -> CpuTarget:
    """A virtual machine reports the last cache of the whole socket, of which it has a share, so that has a cap."""
    best = next(filter(runs_here, (_X86_V4, _X86_V3, _AARCH64, _PORTABLE)))
    l2, l3 = _cache_bytes(2) or best.l2_bytes, min(_cache_bytes(3) or best.l3_bytes, best.l3_bytes)
    return replace(extended(best, host_features()), name="c:native", l2_bytes=l2, l3_bytes=l3)


def _itself(target: Target) -> Target:
    return target


TARGETS: dict[str, Callable[[], Target]] = {
    **{each.name: partial(_itself, each) for each in (_PORTABLE, _X86_V3, _X86_V4, _AARCH64)},
    "c:native": _native,
}
