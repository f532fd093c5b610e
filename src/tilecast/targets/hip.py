"""The HIP targets. `render/helpers/hip*.h` define their native operations."""

from collections.abc import Callable
from functools import cache, partial

from tilecast.matrix.catalog import family, siblings
from tilecast.targets.target import Banks, GpuTarget, Target, operation_keys

# family: lanes a wave, KiB of LDS, KiB of vector registers a compute unit, compute units of a typical part, and banks
_FAMILIES = {
    "gfx908": (64, 64, 256, 120, Banks(32, (1, 2, 20))),
    "gfx90a": (64, 64, 512, 104, Banks(32, (1, 2, 20))),
    "gfx942": (64, 64, 512, 304, Banks(32, (1, 2, 20))),
    "gfx950": (64, 160, 512, 256, Banks(64, (1, 2, 12, 20))),
    "gfx1100": (32, 64, 256, 96, Banks(32, (1, 2, 20))),
    "gfx1200": (32, 64, 256, 64, Banks(32, (1, 2, 4))),
    "gfx1250": (32, 320, 512, 256, Banks(64, (1, 2, 4, 8))),
}

_EVERYWHERE = (
    operation_keys("abs ceil copysign floor fma round sqrt trunc", "f32 f64")
    | operation_keys("exp exp2 log log2 maximum minimum", "f32")
    | operation_keys("fast_exp fast_exp2 fast_log fast_log2 fast_rsqrt fast_sigmoid fast_sqrt", "f32")
    | operation_keys("add subtract multiply", "f16 f16x2")
    | {"cast_f16_to_f32", "cast_f32_to_f16", "cast_f32_to_f16x2"}
    | operation_keys("atomic_add atomic_cas", "i32 u32 u64")
    | operation_keys("atomic_add", "f32 f64")
    | operation_keys("atomic_max atomic_min", "i32 u32 i64 u64")
    | operation_keys("atomic_and atomic_or", "u32")
)


def _float8(*types: str) -> set[str]:
    forms = ("cast_{}_to_f32", "cast_f32_to_{}", "saturate_f32_to_{}")
    return {form.format(type) for form in forms for type in types}


_CONVERSIONS = {
    "gfx942": _float8("e4m3fnuz", "e5m2fnuz"),
    "gfx950": _float8("e4m3fn", "e5m2") | {"cast_f32_to_bf16", "cast_f32_to_bf16x2"},
    "gfx1200": _float8("e4m3fn", "e5m2"),
    "gfx1250": _float8("e4m3fn", "e5m2") | {"cast_f32_to_bf16", "cast_f32_to_bf16x2"},
}


@cache
def _target(architecture: str) -> Target:
    lanes, shared, registers, processors, banks = _FAMILIES[family(architecture)]
    return GpuTarget(
        name=f"hip:{architecture}",
        language="hip",
        architecture=architecture,
        native=_EVERYWHERE | _CONVERSIONS.get(family(architecture), set()),
        subgroup=lanes,
        max_threads=1024,
        shared_bytes=shared * 1024,
        registers=registers * 256,
        processors=processors,
        wave_matrices=True,
        scoped_barriers=True,
        banks=banks,
        shared_pool=max(shared, 128 if lanes == 32 else 0) * 1024,  # RDNA's compute units work in pairs
        launch_threads=1 << 32,
    )


TARGETS: dict[str, Callable[[], Target]] = {
    f"hip:{name}": partial(_target, name) for head in _FAMILIES for name in (head, *siblings(head))
}
