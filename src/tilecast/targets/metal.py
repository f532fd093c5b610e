"""The Metal targets. `render/helpers/metal.h` defines each native operation."""

from collections.abc import Callable
from functools import cache, partial

from tilecast.targets.target import GpuTarget, Target, operation_keys

# Arithmetic on `half` and `bfloat` may flush subnormals, and so may a conversion to `bfloat`. One to `half` may not.
_NATIVE = (
    operation_keys("abs ceil copysign cos exp exp2 floor fma log log2 round rsqrt sin sqrt trunc fast_divide", "f32")
    | operation_keys("atomic_add atomic_max atomic_min atomic_cas", "i32 u32")
    | {"atomic_and_u32", "atomic_or_u32", "cast_f16_to_f32", "cast_f32_to_f16"}
)


@cache
def _target(name: str, architecture: str) -> Target:
    return GpuTarget(
        name=name,
        language="metal",
        architecture=architecture,
        native=_NATIVE | ({"atomic_add_f32"} if architecture == "apple7" else set()),
        subgroup=32,
        max_threads=1024,
        shared_bytes=32 << 10,
        registers=49152,
        processors=16 if architecture == "apple7" else 4,
        tile_registers=64,
        buffer_slots=31,
        has_float64=False,
        launch_threads=1 << 32,
    )


TARGETS: dict[str, Callable[..., Target]] = {
    "metal": partial(_target, "metal", "apple7"),
    "metal:apple6": partial(_target, "metal:apple6", "apple6"),
}
