"""The OpenCL C 1.2 targets. `render/helpers/opencl.h` defines each native operation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from tilecast.targets.target import GpuTarget, Target, operation_keys

EXTENSIONS = {"fp16": "cl_khr_fp16", "fp64": "cl_khr_fp64", "atomics64": "cl_khr_int64_base_atomics"}

_EXACT = "abs ceil copysign floor round trunc"
# Only functions that the specification holds to 3 ulp or better, since others are built from them.
_CORE = (
    operation_keys(f"{_EXACT} divide exp exp2 log log2 rsqrt sqrt", "f32")
    | operation_keys("fast_divide fast_sqrt", "f32")
    | operation_keys("atomic_add atomic_max atomic_min atomic_cas", "i32 u32")
    | {"atomic_and_u32", "atomic_or_u32", "cast_f16_to_f32", "cast_f32_to_f16"}
)
_NATIVE = {
    "fp16": operation_keys("add subtract multiply", "f16 f16x2"),
    "fp64": operation_keys(f"{_EXACT} fma sqrt", "f64"),
    "atomics64": operation_keys("atomic_add atomic_cas", "u64"),
}


@dataclass(frozen=True)
class OpenClTarget(GpuTarget):
    options: tuple[str, ...] = ()


@cache
def _target(profile: str, *options: str) -> Target:
    """The limits are the least that OpenCL's full profile allows, and the work-group size that every GPU has."""
    adreno = profile == "adreno"
    if adreno and "images" in options:  # it always has them
        return _target(profile, *(each for each in options if each != "images"))
    # Adreno does `fma` in software, so its dots multiply and add.
    native = _CORE.union(() if adreno else ["fma_f32"], *(_NATIVE.get(each, ()) for each in options))
    return OpenClTarget(
        name="+".join(("opencl:adreno" if adreno else "opencl", *options)),
        language="opencl",
        architecture=profile,
        native=native,
        subgroup=1,
        max_threads=256,
        shared_bytes=32 << 10,
        registers=65536,
        processors=4 if adreno else 64,
        slow_maximum=True,
        images=adreno or "images" in options,
        prefers_images=adreno,
        options=options,
        has_float64="fp64" in options,
    )


TARGETS: dict[str, Callable[..., Target]] = {
    "opencl": partial(_target, "opencl"),
    "opencl:adreno": partial(_target, "adreno"),
}
OPTIONS = {"opencl": ("fp16", "fp64", "images", "atomics64"), "opencl:adreno": ("fp16", "images")}
