"""The scalar operations that CUDA does natively, with the promised result. render/helpers/cuda_math.cuh has each."""


def _keys(names: str, types: str) -> set[str]:
    return {f"{name}_{type}" for name in names.split() for type in types.split()}


# CUDA states its bounds against the rounded result, so the float32 functions that it allows 4 ulp are left out.
_BUILT_IN = _keys(
    "abs acos asin asinh atan atan2 atanh ceil copysign cos cosh erf exp exp2 expm1 floor fma hypot log log10 log1p "
    "log2 round rsqrt sin sinh sqrt tanh trunc",
    "f32 f64",
) | _keys("acosh pow tan", "f64")

_APPROXIMATE = {f"fast_{key}" for key in _keys("cos divide exp exp2 log log2 rsqrt sigmoid sin sqrt tanh", "f32")}

_SINCE_VERSION = {
    75: {"cast_f16_to_f32", "cast_f32_to_f16", "divide_f32", "sigmoid_f32", "cast_i8_to_f32", "cast_u8_to_f32"}
    | _keys("cast_f32_to cast_f64_to", "i32 u32 i64 u64")
    | _keys("add subtract multiply fma exp sigmoid", "f16")
    | _BUILT_IN
    | _APPROXIMATE,
    80: {"cast_f32_to_bf16"} | _keys("fma exp sigmoid tanh", "bf16") | _keys("maximum minimum", "f16 bf16 f32"),
    89: {"cast_e4m3fn_to_f16"} | _keys("cast_f32_to saturate_f32_to", "e4m3fn e5m2"),
    90: _keys("add subtract multiply", "bf16"),
}


def native_operations(version: int) -> frozenset[str]:
    return frozenset(key for since, keys in _SINCE_VERSION.items() if version >= since for key in keys)
