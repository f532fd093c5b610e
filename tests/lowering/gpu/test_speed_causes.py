"""What makes the default CUDA kernels fast, as far as the source and ptxas's report can show it."""

import re
import shutil
import subprocess

import pytest
from benchmarks import kernels as varied
from tests import contract
from tests.lowering.gpu.test_waves import gemm

import tilecast as tc
from tilecast import kernels
from tilecast.ir.ops import walk
from tilecast.ir.program import Allocate
from tilecast.lowering.gpu.driver import GpuGrid
from tilecast.lowering.gpu.ops import Multiply
from tilecast.lowering.record import recording
from tilecast.targets import target_names
from tilecast.toolchain.nvrtc import compile_cubin

bf16, f16, f32, fp8 = tc.bfloat16, tc.float16, tc.float32, tc.float8_e4m3fn


def square(dtype, side=4096):
    return tc.spec((side, side), dtype)


HEADS = tc.spec((64, 4096, 128), bf16)
ROWS, ROW = tc.spec((32768, 4096), bf16), tc.spec((4096,), bf16)
CODES = (tc.spec((1, 8192), f16), tc.spec((8192, 4096), tc.uint8), tc.spec((8192, 64), f16), 128)

# kernel, arguments, and what its text for Hopper must hold
CASES = {
    "gemm": (
        contract.matmul,
        (square(bf16), square(bf16)),
        ["m64n256k16.f32.bf16.bf16", "multicast::cluster", "setmaxnreg", "await_products<1>", "store_box_2d("],
    ),
    "skinny gemm": (contract.matmul, (tc.spec((16, 8192), bf16), square(bf16, 8192)), ["m64n16k16"]),
    "unaligned gemm": (contract.matmul, (square(bf16, 4095), square(bf16, 4095)), ["packed_a", "m64n256k16"]),
    "fp8": (contract.linear, (square(fp8), square(fp8), ROW, contract.silu), ["m64n128k32.f32.e4m3.e4m3", "partial"]),
    "int8": (kernels.matmul, (square(tc.int8), square(tc.int8)), ["m64n256k32.s32.s8.s8"]),
    "tf32": (gemm, (square(f32), square(f32), f32, "tf32"), ["wgmma.mma_async", "k8.f32.tf32.tf32"]),
    "float32": (contract.matmul, (square(f32), square(f32)), ["cp.async.cg", "float4", "fma_f32"]),
    "attention": (contract.causal_attention, (HEADS,) * 3, ["_bf16_rt(", "await_products<1>", "if (unmasked"]),
    "two accumulators": (varied.gated_linear, (square(bf16),) * 3, ["await_products<2>"]),
    "window": (varied.windowed_attention, (HEADS, HEADS, HEADS, 512), ["await_products<1>", "if (unmasked"]),
    "rows": (contract.rms_norm, (ROWS, ROW, 1e-5), ["uint4", "shuffle_xor"]),
    "softmax": (kernels.softmax, (ROWS,), ["uint4", "div.full"]),
    "int4": (contract.int4_linear, CODES, ["spread_nibbles_f16x2(", "m16n8k16", "cp.async.cg"]),
}


@pytest.mark.parametrize("name", CASES)
def test_hopper(name):
    kernel, arguments, wanted = CASES[name]
    text = kernel.source("cuda:sm_90a", *arguments)
    assert [each for each in wanted if each not in text] == []
    cubin = compile_cubin(text, "sm_90a", name=name)
    assert (cubin.spill_bytes, cubin.stack_bytes, cubin.wgmma_serialized) == (0, 0, False)
    assert "#include" not in text


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_lanes_that_read_doubles_together_share_no_bank(architecture):
    with recording() as notes:
        tc.kernel(kernels.matmul.__wrapped__).source(f"cuda:{architecture}", square(tc.float64), square(tc.float64))
    (product,) = (
        op for each in notes if isinstance(each, GpuGrid) for op in walk(each.body) if isinstance(op, Multiply)
    )
    for tile, layout, k_axis in (product.a, product.plan.a, 1), (product.b, product.plan.b, 0):
        assert layout.run(k_axis) >= 2
        chunks = {tile.type.layout.offset(layout.coordinates(lane, 0, 2)) // 2 % 8 for lane in range(8)}
        assert len(chunks) == 8


def test_a_product_of_doubles_feeds_the_next_from_its_registers():
    heads = tc.spec((1, 2, 512, 32), tc.float64)
    assert "changes threads" not in str(kernels.attention.explain("cuda:sm_90a", heads, heads, heads))


@pytest.mark.parametrize(
    ("architecture", "dtype", "wanted"),
    [
        ("sm_75", f16, ["m16n8k8.row.col.f32.f16", "ldmatrix"]),
        ("sm_80", bf16, ["m16n8k16.row.col.f32.bf16", "ldmatrix", "cp.async.cg"]),
        ("sm_80", fp8, ["m16n8k16.row.col.f32.f16"]),
        ("sm_80", tc.float64, ["m8n8k4.row.col.f64"]),
        ("sm_89", fp8, ["m16n8k32.row.col.f32.e4m3"]),
        ("sm_120", bf16, ["m16n8k16.row.col.f32.bf16"]),
    ],
)
def test_other_architectures_use_their_matrix_units(architecture, dtype, wanted):
    text = contract.matmul.source(f"cuda:{architecture}", square(dtype), square(dtype))
    assert [each for each in wanted if each not in text] == []


def test_a_small_grid_shares_its_reduction():
    text = contract.matmul.source("cuda:sm_90a", tc.spec((128, 65536), bf16), tc.spec((65536, 128), bf16))
    assert len(re.findall("__global__", text)) == 2 and "acc_shares" in text


def test_only_programs_of_unequal_length_start_from_the_last():
    backwards = "i_count - 1 -"
    assert backwards in contract.causal_attention.source("cuda:sm_90a", HEADS, HEADS, HEADS)
    assert backwards not in kernels.attention.source("cuda:sm_90a", *[tc.spec((4, 16, 4096, 128), bf16)] * 3)


@pytest.mark.parametrize("length", [4096, 40_001])
def test_attention_allocates_its_result_alone(length):
    program = contract.causal_attention._lower("cuda:sm_90a", *[tc.spec((8, length, 128), bf16)] * 3).program
    assert sum(isinstance(op, Allocate) for op in program.body.ops) == 1


def test_sizes_in_one_class_share_their_text():
    def text(m, n, k):
        return contract.matmul.source("cuda:sm_90a", tc.spec((m, k), bf16), tc.spec((k, n), bf16))

    assert text(4096, 4096, 4096) == text(4001, 4200, 5000)


@pytest.mark.sample
@pytest.mark.parametrize("target", [name for name in target_names() if name.startswith("cuda:")])
def test_every_architecture_builds(target, tmp_path):
    architecture = target.removeprefix("cuda:")
    small = tc.spec((2, 512, 64), f16)
    texts = [
        contract.matmul.source(target, square(f16, 1024), square(f16, 1024)),
        contract.causal_attention.source(target, small, small, small),
        contract.int4_linear.source(target, *CODES),
    ]
    for text in texts:
        assert compile_cubin(text, architecture, name="build").image
    if shutil.which("nvcc"):
        (tmp_path / "kernel.cu").write_text(texts[1])
        code = f"-gencode=arch=compute_{architecture[3:]},code={architecture}"
        subprocess.run(["nvcc", code, "-cubin", "kernel.cu"], cwd=tmp_path, check=True)
