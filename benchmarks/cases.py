"""The table of cases. A floor is the least ratio to the fastest peer that default schedules should reach."""

import tilecast as tc
from benchmarks import variations
from benchmarks.model import Case
from benchmarks.workloads import (
    attention,
    cold_compile,
    gelu,
    gemm,
    int4_linear,
    launch,
    layer_norm,
    linear,
    matrix_vector,
    rms_norm,
    softmax,
)

bf16, f32, fp8 = tc.bfloat16, tc.float32, tc.float8_e4m3fn


def _portable(gemm_floor: float) -> list[Case]:
    return [
        Case(gemm(f32, 4096, 4096, 4096), gemm_floor),
        Case(gemm(f32, 4095, 4097, 4093)),
        Case(softmax(f32, 16384, 4096, against="copy"), 0.88),
        Case(softmax(bf16, 32768, 4096, against="copy")),
        Case(layer_norm(f32, 16384, 4096, against="copy")),
        Case(gelu(f32, 16384, 4096)),
    ]


# A cold compile comes first, so that it also pays for whatever tilecast loads or builds once a process.
CASES = {
    "cuda": [
        Case(cold_compile(bf16), 1.0),
        Case(launch(preallocated=True), 1.0),
        Case(launch(preallocated=False), 1.0),
        Case(gemm(bf16, 4096, 4096, 4096), 0.97),
        Case(gemm(bf16, 8192, 8192, 8192), 0.97),
        Case(gemm(bf16, 4000, 3000, 5000), 0.95),
        Case(gemm(bf16, 16, 8192, 8192), 0.95),
        Case(gemm(bf16, 1024, 1024, 1024), 0.85),
        Case(gemm(bf16, 3072, 3072, 3072)),
        Case(gemm(bf16, 8192, 8192, 512)),
        Case(gemm(bf16, 4095, 4097, 4093), 0.45),
        Case(gemm(fp8, 8192, 8192, 8192), 0.9),
        Case(gemm(f32, 4096, 4096, 4096), 0.88),
        Case(gemm(f32, 4095, 4097, 4093), 0.88),
        Case(linear(bf16, 8192, 8192, 2048), 1.05),
        Case(linear(bf16, 8000, 7000, 2056), 1.05),
        Case(attention(bf16, 4, 16, 4096, 128, causal=False), 1.0),
        Case(attention(bf16, 4, 16, 4096, 128, causal=True), 1.0),
        Case(attention(bf16, 4, 16, 3001, 128, causal=False), 1.0),
        Case(attention(bf16, 4, 16, 3001, 128, causal=True), 1.0),
        Case(attention(bf16, 4, 16, 4096, 64, causal=True)),
        Case(attention(bf16, 4, 8, 4096, 256, causal=True)),
        Case(variations.gated_linear(8192, 4096, 4096), 0.85),
        Case(variations.scaled_residual(8192, 4096, 4096), 0.85),
        Case(variations.paired_linear(8192, 4096, 4096), 0.85),
        Case(variations.prefix_attention(64, 8, 4096, 128, 1000), 0.85),
        Case(variations.windowed_attention(64, 16, 4096, 128, 2048), 0.85),
        Case(softmax(bf16, 32768, 4096, against="copy"), 0.9),
        Case(softmax(bf16, 32767, 4099, against="copy"), 0.7),
        Case(layer_norm(bf16, 32768, 4096, against="copy"), 0.9),
        Case(layer_norm(bf16, 32767, 4099, against="copy")),
        Case(rms_norm(bf16, 32768, 4096), 0.9),
        Case(rms_norm(bf16, 32767, 4099)),
        Case(gelu(bf16, 32768, 4096), 0.82),
        Case(gelu(bf16, 32768, 4096, fast_math=True), 0.93),
        Case(gelu(bf16, 32767, 4099)),
        Case(int4_linear(1, 8192, 8192, 128), 2.2),
        Case(int4_linear(1, 8191, 8064, 128)),
        Case(int4_linear(16, 8192, 8192, 128)),
        Case(int4_linear(4096, 8192, 8192, 128)),
    ],
    "opencl": _portable(gemm_floor=0.8),
    "webgpu": _portable(gemm_floor=0.65),
    "cpu": [
        Case(cold_compile(f32), 1.0),
        Case(launch(preallocated=True), 0.2),
        Case(launch(preallocated=False), 0.2),
        Case(gemm(f32, 1024, 1024, 1024), 0.95),
        Case(gemm(f32, 1023, 1025, 1021), 0.95),
        Case(gemm(f32, 2048, 2048, 2048), 0.95),
        Case(gemm(f32, 2047, 2049, 2045), 0.95),
        Case(gemm(bf16, 2048, 2048, 2048), 0.9),
        Case(gemm(bf16, 2047, 2049, 2045), 0.9),
        Case(linear(f32, 2048, 2048, 512)),
        Case(softmax(f32, 4096, 4096, against="PyTorch"), 1.2),
        Case(softmax(f32, 4095, 4099, against="PyTorch"), 1.2),
        Case(layer_norm(f32, 4096, 4096, against="PyTorch"), 1.2),
        Case(layer_norm(f32, 4095, 4099, against="PyTorch"), 1.2),
        Case(attention(f32, 1, 8, 1024, 64, causal=True), 1.2),
        Case(attention(f32, 1, 8, 1001, 64, causal=True), 1.2),
        Case(gelu(f32, 4096, 4096), 0.8),
        Case(gelu(f32, 4095, 4099), 0.8),
        Case(matrix_vector(bf16, 16384, 8192), 0.8),
        Case(matrix_vector(bf16, 16383, 8195), 0.8),
    ],
}
