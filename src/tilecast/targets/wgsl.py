"""The WGSL targets: core WebGPU within its default limits, and its optional features."""

from collections.abc import Callable
from functools import cache

from tilecast.targets.target import GpuTarget, Target

LEAST_SUBGROUP = 4

# render/helpers/wgsl_math.wgsl has those that are not WGSL's own. WGSL's other functions are too rough to use unasked.
_OPERATIONS = (
    "abs ceil divide exp floor isfinite isinf isnan maximum minimum multiply_add round rsqrt sqrt trunc "
    "fast_divide fast_exp fast_exp2 fast_fma fast_rsqrt fast_sqrt"
)
_CORE = {
    *(f"{name}_f32" for name in _OPERATIONS.split()),
    *("cast_f16_to_f32", "cast_f32_to_f16", "cast_f32_to_bool", "atomic_and_u32", "atomic_or_u32"),
    *(f"atomic_{kind}_{type}" for kind in ("add", "max", "min", "cas") for type in ("i32", "u32")),
}
_HALVES = {"add_f16x2", "subtract_f16x2", "multiply_f16x2", "cast_f32_to_f16x2"}


@cache
def _target(*options: str) -> Target:
    return GpuTarget(
        name="+".join(("wgsl", *options)),
        language="wgsl",
        architecture="webgpu",
        native=frozenset(_CORE | _HALVES if "f16" in options else _CORE),
        subgroup=LEAST_SUBGROUP if "subgroups" in options else 1,
        max_threads=256,
        shared_bytes=16 << 10,
        registers=65536,
        processors=32,
        slow_maximum=True,
        bindings=8,
        has_float64=False,
    )


TARGETS: dict[str, Callable[..., Target]] = {"wgsl": _target}
OPTIONS: dict[str, tuple[str, ...]] = {"wgsl": ("f16", "subgroups")}
