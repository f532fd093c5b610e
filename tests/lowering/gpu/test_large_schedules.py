"""The passes that only large calls get by default, run at sizes that a simulator can afford."""

import numpy as np
import pytest
from benchmarks import kernels as varied
from tests import contract
from tests.contract import bf16, normal, wide

import tilecast as tc
from tilecast import kernels
from tilecast.lowering.gpu.planning import repack


@pytest.fixture(params=["sim:cuda:sm_90a", pytest.param("sim:cuda:sm_80", marks=pytest.mark.sample), "cuda"])
def gpu(request):
    try:
        tc.synchronize(request.param)
    except tc.DeviceError as error:
        pytest.skip(error.message)
    return request.param


def assert_close(result, expected, bound):
    assert np.linalg.norm(wide(result) - expected) <= bound * np.linalg.norm(expected)


def product(kernel, gpu, a, b):
    return kernel.on(gpu)(a, b, np.zeros((len(a), b.shape[1]), np.float32))


@pytest.mark.parametrize("dtype", [bf16, np.float32, tc.float8_e4m3fn])
def test_repacked_operands(gpu, dtype, monkeypatch):
    monkeypatch.setattr(repack, "LEAST_WORK", 1)
    monkeypatch.setattr(repack, "LEAST_REUSE", 1)
    a, b = normal(0, 131, 301, dtype=dtype), normal(1, 301, 154, dtype=dtype)[:, ::-2]
    kernel = tc.kernel(contract.matmul)
    assert "packed_b" in kernel.source("cuda:sm_90a", a, b)
    assert_close(product(kernel, gpu, a, b), wide(a) @ wide(b), 1e-3 if dtype == tc.float8_e4m3fn else 1e-5)


@pytest.mark.parametrize(
    "schedule",
    [
        {"cluster": 2, "tiles": {"i": 128, "j": 128}},
        {"cluster": 2, "tiles": {"i": 64, "j": 48}},
        {"cluster": 2, "tiles": {"i": 256, "j": 112}},
        {"swap_operands": True, "tiles": {"i": 144, "j": 64}},
        {"split": 4},
        {"split": 16},
        {"swap_operands": True, "tiles": {"i": 16, "j": 64}},
        {"instruction": "mma", "warps": 8, "tiles": {"i": 16, "j": 16, "r": 512}},
    ],
    ids=str,
)
def test_schedules_of_a_ragged_product(gpu, schedule):
    a, b = normal(0, 300, 712, dtype=bf16), normal(1, 712, 200, dtype=bf16)
    assert_close(product(contract.matmul.with_schedule(**schedule), gpu, a, b), wide(a) @ wide(b), 1e-5)


def test_a_batch_that_repeats_one_matrix(gpu):
    a, b = normal(0, 3, 130, 72, dtype=bf16), np.broadcast_to(normal(1, 72, 136, dtype=bf16), (3, 72, 136))
    assert_close(kernels.matmul.on(gpu)(a, b), wide(a) @ wide(b), 1e-2)


def test_a_split_sum_of_few_long_rows(gpu):
    @tc.kernel
    def extremes(x):
        totals, tops = tc.empty(x.shape[:1], x.dtype), tc.empty(x.shape[:1], x.dtype)
        for i in tc.grid(x.shape[0]):
            total, top = tc.full((i,), 5, x.dtype), tc.full((i,), -7, x.dtype)
            for j in tc.tiles(x.shape[1]):
                total += tc.sum(x[i, j], axis=1)
                top = tc.maximum(top, tc.max(x[i, j], axis=1))
            totals[i], tops[i] = total, top
        return totals, tops

    x = np.random.default_rng(0).integers(-1000, 1000, (3, 40001), dtype=np.int32)
    kernel = extremes.with_schedule(split=8, tiles={"j": 1024})
    assert kernel.source("cuda:sm_90a", x).count("__global__") == 2
    totals, tops = kernel.on(gpu)(x)
    assert totals.tolist() == (x.sum(1) + 5).tolist() and tops.tolist() == x.max(1).tolist()


def test_a_long_whole_axis_after_a_norm(gpu):
    @tc.kernel
    def norm_and_project(x, weight):
        y = tc.empty((x.shape[0], weight.shape[1]), tc.float32)
        for i, j in tc.grid(*y.shape):
            row = x[i, :].astype(tc.float32)
            scaled = row * tc.rsqrt(tc.sum(row * row, axis=1, keepdims=True))
            y[i, j] = scaled.astype(x.dtype) @ weight[:, j]
        return y

    x, weight = normal(0, 37, 1000, dtype=np.float16), normal(1, 1000, 72, dtype=np.float16)
    assert "mma" in norm_and_project.source("cuda:sm_90a", x, weight)
    expected = wide(x) / np.linalg.norm(wide(x), axis=1, keepdims=True) @ wide(weight)
    assert_close(norm_and_project.on(gpu)(x, weight), expected, 1e-3)


@pytest.mark.parametrize("dtype", [np.float16, bf16])
@pytest.mark.parametrize("rows", [1, 70])
def test_packed_weights(gpu, dtype, rows):
    codes = np.random.default_rng(1).integers(0, 256, (45, 1600), dtype=np.uint8)
    arguments = (normal(0, rows, 3200, dtype=dtype), codes, normal(2, 45, 25, dtype=dtype), 128)
    bound = 1e-2 if dtype is bf16 else 1e-3
    assert_close(contract.int4_linear.on(gpu)(*arguments), contract.numpy_int4_linear(*arguments), bound)


def test_signed_nibbles_widen_exactly(gpu):
    @tc.kernel
    def widen(codes, half, brain):
        values = tc.packed(codes, tc.int4)
        for i, j in tc.grid(*values.shape):
            half[i, j], brain[i, j] = values[i, j].astype(half.dtype) + 3, values[i, j].astype(brain.dtype)

    codes = np.resize(np.arange(256, dtype=np.uint8), (64, 256))
    expected = (np.stack([codes & 15, codes >> 4], -1).reshape(64, -1).astype(int) ^ 8) - 8
    half, brain = np.zeros((64, 512), np.float16), np.zeros((64, 512), bf16)
    widen.on(gpu)(codes, half, brain)
    assert (half == expected + 3).all() and (wide(brain) == expected).all()


def test_keys_past_a_loops_end_may_be_nan(gpu):
    """The copy engine loads whole boxes, so these reach shared memory, and must be cleared there."""
    q = normal(0, 1, 150, 64, dtype=np.float16)
    k, v = (np.concatenate([normal(s, 1, 150, 64), np.full((1, 50, 64), np.nan)], 1).astype(q.dtype) for s in (1, 2))
    assert_close(contract.causal_attention.on(gpu)(q, k, v), contract.numpy_attention(q, k[:, :150], v[:, :150]), 3e-3)


def test_kernels_that_vary_the_plain_ones(gpu):
    x, gate, up = (normal(seed, 150, 136, dtype=bf16) for seed in range(3))
    scale, residual = normal(3, 136, dtype=bf16), normal(4, 150, 136, dtype=bf16)
    q, k, v = normal(5, 2, 400, 64, dtype=bf16), *(normal(seed, 1, 400, 64, dtype=bf16) for seed in (6, 7))
    for kernel, arguments in [
        (varied.gated_linear, (x, gate, up)),
        (varied.scaled_residual, (x, scale, gate[:136], residual)),
        (varied.paired_linear, (x, gate[:136] * bf16(0.1), up[:136] * bf16(0.1), residual)),
        (varied.prefix_attention.with_schedule(tiles={"i": 64, "j": 64}), (q, k, v, np.array([0, 300], np.int32))),
        (varied.windowed_attention.with_schedule(tiles={"i": 64, "j": 64}), (q, k, v, 200)),
    ]:
        assert_close(kernel.on(gpu)(*arguments), wide(kernel.on("interpreter")(*arguments)), 5e-3)


def test_a_tile_too_large_is_refused_with_the_way_out():
    with pytest.raises(tc.KernelError, match=r"(?s)too large.*tc\.tiles"):
        contract.rms_norm.source("cuda:sm_80", tc.spec((2, 1 << 20), tc.float32), tc.spec((1 << 20,), tc.float32), 0.1)


def test_operands_loaded_on_either_side_of_a_loop(gpu):
    @tc.kernel
    def adapted(a, b, u, v):
        (m, k), n = a.shape, b.shape[1]
        c = tc.empty((m, n), tc.float32)
        for i, j in tc.grid(m, n):
            early = u[i, :]
            acc = tc.zeros((i, j), tc.float32)
            for r in tc.tiles(k):
                acc += a[i, r] @ b[r, j]
            c[i, j] = acc + early @ v[:, j]
        return c

    shapes = (64, 256), (256, 64), (64, 64), (64, 64)
    a, b, u, v = (normal(seed, *shape, dtype=bf16) for seed, shape in enumerate(shapes))
    result = adapted.with_schedule(stages=2).on(gpu)(a, b, u, v)
    assert_close(result, wide(a) @ wide(b) + wide(u) @ wide(v), 1e-5)


def test_the_most_warps_leave_no_room_for_a_producer(gpu):
    a, b = normal(0, 64, 128, dtype=bf16), normal(1, 128, 64, dtype=bf16)
    assert_close(product(contract.matmul.with_schedule(warps=32), gpu, a, b), wide(a) @ wide(b), 1e-5)


def test_fast_math_keeps_a_row_of_finite_masks_uniform(gpu):
    @tc.kernel(fast_math=True)
    def weights(q, k):
        y = tc.empty((q.shape[0], k.shape[0]), tc.float32)
        for i in tc.grid(q.shape[0]):
            score = tc.where(i.index[:, None] > 3, q[i, :] @ k[:, :].T, -1e30) * 0.3
            y[i, :] = tc.exp(score - tc.max(score, axis=1, keepdims=True))
        return y

    result = weights.on(gpu)(normal(0, 20, 32, dtype=bf16), normal(1, 32, 32, dtype=bf16))
    assert (result[:4] == 1).all()
