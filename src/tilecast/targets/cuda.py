"""The CUDA targets."""

from collections.abc import Callable
from functools import cache, partial

from tilecast.targets.cuda_atomics import native_atomics
from tilecast.targets.cuda_math import native_operations
from tilecast.targets.target import GpuTarget, Target

# architecture: KiB of shared memory that a block may have, and multiprocessors of a typical part
_ARCHITECTURES = {
    "sm_75": (64, 40),
    "sm_80": (163, 108),
    "sm_86": (99, 82),
    "sm_87": (163, 16),
    "sm_88": (99, 16),
    "sm_89": (99, 128),
    "sm_90": (227, 132),
    "sm_90a": (227, 132),
    "sm_100": (227, 148),
    "sm_103": (227, 148),
    "sm_110": (227, 20),
    "sm_120": (99, 170),
    "sm_121": (99, 48),
}


def _pairs(version: int) -> set[str]:
    """Operations on two 16-bit values in one word."""
    arithmetic = ["f16"] + ["bf16"] * (version >= 90)
    casts = ["f16", "bf16"] * (version >= 80)
    keys = [f"{name}_{type}" for name in ("add", "subtract", "multiply", "spread_nibbles") for type in arithmetic]
    return {f"{key}x2" for key in (*keys, *(f"cast_f32_to_{type}" for type in casts))}


@cache
def _target(architecture: str) -> Target:
    shared, processors = _ARCHITECTURES[architecture]
    version = int(architecture.removeprefix("sm_").removesuffix("a"))
    return GpuTarget(
        name=f"cuda:{architecture}",
        language="cuda",
        architecture=architecture,
        native=native_operations(version) | native_atomics(version) | _pairs(version),
        subgroup=32,
        max_threads=1024,
        shared_bytes=shared * 1024,
        registers=65536,
        processors=processors,
        shared_atomics=True,
        matrix_loads=True,
        matrix_stores=version >= 90,
        asynchronous_copies=version >= 80,
        copy_engine=architecture == "sm_90a",
    )


TARGETS: dict[str, Callable[[], Target]] = {f"cuda:{name}": partial(_target, name) for name in _ARCHITECTURES}
