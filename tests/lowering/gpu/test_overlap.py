"""What keeps Hopper's matrix unit busy: each case asserts that the technique is used, and that the result is right."""

import numpy as np
import pytest
from benchmarks import kernels as varied
from tests import contract
from tests.contract import bf16, normal, wide

import tilecast as tc
from tilecast import kernels
from tilecast.toolchain.nvrtc import compile_cubin

TWO_GROUPS = {"tiles": {"i": 128, "j": 128}, "stages": 4, "split": 1}


@pytest.fixture(params=["sim:cuda:sm_90a", "cuda"])
def check(request):
    try:
        tc.synchronize(request.param)
    except tc.DeviceError as error:
        pytest.skip(error.message)

    def run(kernel, arguments, wanted, unwanted=(), bound=5e-3):
        text = kernel.source("cuda:sm_90a", *arguments).partition("__global__")[2]
        assert [each for each in wanted if each not in text] == [] == [each for each in unwanted if each in text]
        expected, result = (
            wide(kernel.on(device)(*(each.copy() if isinstance(each, np.ndarray) else each for each in arguments)))
            for device in ("interpreter", request.param)
        )
        finite = np.isfinite(expected)
        assert (np.isfinite(result) == finite).all()
        assert np.linalg.norm((result - expected)[finite]) <= bound * np.linalg.norm(expected[finite])
        return text

    return run


def halves(*shapes):
    return [normal(seed, *shape, dtype=bf16) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("depth", [8, 256, 264, 520])
def test_one_group_finishes_ahead_of_the_other(check, depth):
    kernel = contract.matmul.with_schedule(**TWO_GROUPS, cluster=2)
    check(kernel, halves((300, depth), (depth, 392)), ["await_leader()", "start_follower()"])


def test_a_barrier_in_the_loop_keeps_the_groups_together(check):
    @tc.kernel
    def gathered(x, rows, weight):
        y = tc.empty((rows.shape[0], weight.shape[0]), x.dtype)
        for i, j in tc.grid(*y.shape):
            acc, mine = tc.zeros((i, j), tc.float32), rows[i]
            for r in tc.tiles(x.shape[1]):
                acc += x[mine, r] @ weight[j, r].T
            y[i, j] = acc
        return y

    x, weight = halves((40, 456), (136, 456))
    rows = np.random.default_rng(0).integers(-2, 42, 150, dtype=np.int32)
    check(gathered.with_schedule(**TWO_GROUPS), (x, rows, weight), ["wgmma", "__ldca"], ["await_leader"])


@pytest.mark.parametrize("width", [128, pytest.param(192, marks=pytest.mark.sample), 256])
def test_a_prologue_runs_on_and_a_residual_comes_through_the_ring(check, width):
    kernel = varied.scaled_residual.with_schedule(tiles={"i": 128, "j": width}, split=1)
    check(kernel, halves((150, 456), (456,), (456, 264), (150, 264)), ["overwrite(", "residual_map"])


@tc.kernel
def add_product(a, b, c, first):
    for i, j in tc.grid(*c.shape):
        if first:
            c[i, j] = c[i, j] * 2
        acc = tc.zeros((i, j), tc.float32)
        for r in tc.tiles(a.shape[1]):
            acc += a[i, r] @ b[r, j]
        c[i, j] += acc
    return c


@pytest.mark.parametrize("transposed", [False, pytest.param(True, marks=pytest.mark.sample)])
def test_a_sum_in_place_loads_ahead_unless_the_program_has_stored(check, transposed):
    a, b, c = halves((152, 328), (328, 200), (152, 200))
    c, kernel = np.asfortranarray(c) if transposed else c, add_product.with_schedule(**TWO_GROUPS)
    check(kernel, (a, b, c, False), ["c_map"])
    check(kernel, (a, b, c, True), ["wgmma"], ["c_map"])


def test_loops_that_follow_each_other_share_a_ring(check):
    @tc.kernel
    def convolve(x, weight):
        y = tc.empty((x.shape[0], weight.shape[1]), x.dtype)
        for i, j in tc.grid(*y.shape):
            acc = tc.zeros((i, j), tc.float32)
            for tap in range(3):
                for r in tc.tiles(x.shape[1]):
                    acc += x[i.index + (tap - 1), r] @ weight[tap, j, r].T
            y[i, j] = acc
        return y

    text = check(convolve.with_schedule(**TWO_GROUPS), halves((150, 328), (3, 72, 328)), ["wgmma"])
    assert text.count("_ring = ") == 2


@pytest.mark.parametrize("dtype", [np.float16, bf16])
def test_packed_weights_reach_the_groups_through_the_engine(check, dtype):
    codes = np.random.default_rng(1).integers(0, 256, (136, 336), dtype=np.uint8)
    arguments = (normal(0, 70, 672, dtype=dtype), codes, normal(2, 136, 21, dtype=dtype), 32)
    kernel = contract.int4_linear.with_schedule(tiles={"i": 64, "j": 128, "r": 128}, swap_operands=True)
    check(kernel, arguments, ["wgmma", "codes_map", "spread_nibbles"])


@pytest.mark.parametrize("integer", [np.int8, np.uint8])
def test_bytes_widen_exactly(check, integer):
    @tc.kernel
    def widen(x, weight):
        y = tc.empty((x.shape[0], weight.shape[0]), tc.float32)
        for i, j in tc.grid(*y.shape):
            acc = tc.zeros((i, j), tc.float32)
            for r in tc.tiles(x.shape[1]):
                acc += x[i, r] @ (weight[j, r].astype(x.dtype) - 3).T
            y[i, j] = acc
        return y

    weight = np.resize(np.arange(257).astype(integer), (64, 64))
    for dtype in (np.float16, bf16):
        check(widen, (np.eye(32, 64, 7, dtype=dtype), weight), ["wgmma"], bound=0)


@tc.kernel(fast_math=True)
def attend(q, k, v, sees, scale, number):
    out = tc.empty(q.shape, q.dtype)
    for i in tc.grid(q.shape[0]):
        query, acc = q[i, :], tc.zeros((i, q.shape[1]), tc.float32)
        top, total = tc.full((i,), -1e30, tc.float32), tc.zeros((i,), tc.float32)
        for j in tc.tiles(k.shape[0]):
            score = tc.where(sees(i.index[:, None], j.index[None, :], number), query @ k[j, :].T * scale, -tc.inf)
            new_top = tc.maximum(top, tc.max(score, axis=1))
            weight, decay = tc.exp(score - new_top[:, None]), tc.exp(top - new_top)
            acc = acc * decay[:, None] + weight.astype(v.dtype) @ v[j, :]
            top, total = new_top, total * decay + tc.sum(weight, axis=1)
        out[i, :] = acc / total[:, None]
    return out


def prefix(row, column, number):
    return (row >= column) | (column < number)


def blocks(row, column, number):
    return row // number == column // number


def band(row, column, number):
    return tc.abs(row - column) <= number


@pytest.mark.parametrize("sees", [prefix, *(pytest.param(each, marks=pytest.mark.sample) for each in (blocks, band))])
def test_masks_are_skipped_only_where_they_are_idle(check, sees):
    kernel, operands = attend.with_schedule(tiles={"i": 128, "j": 32}), halves((140, 16), (200, 16), (200, 16))
    for scale, number in [(0.3, 159), (-0.3, 128), (0.0, 0), (1e-25, -130), (np.inf, 2**31 - 1)]:
        check(
            kernel,
            (*operands, sees, scale, number),
            ["if (unmasked", "if (masked", "take_turn", "hold_waits(weight"],
            bound=1e-2,
        )


def test_heads_that_share_keys_decode_together(check):
    q, k, v = halves((2, 6, 1, 32), (2, 2, 90, 32), (2, 2, 90, 32))
    result = kernels.attention.on("interpreter")(q, k, v, causal=True)
    alone = kernels.attention.on("interpreter")(q, np.repeat(k, 3, axis=1), np.repeat(v, 3, axis=1), causal=True)
    assert np.allclose(wide(result), wide(alone), atol=1e-2)
    check(kernels.attention, (q, k, v, True), ["wgmma"], bound=1e-2)


def test_a_long_cache_is_decoded_in_shares(check):
    q, k, v = halves((1, 2, 1, 16), (1, 1, 4111, 16), (1, 1, 4111, 16))
    expected = contract.numpy_softmax(wide(q) @ wide(k).swapaxes(2, 3)) @ wide(v)
    assert np.allclose(wide(kernels.attention(q, k, v, scale=1.0)), expected, atol=4e-3)
    check(kernels.attention, (q, k, v, True, 1.0), ["__global__", "wgmma"], bound=1e-2)


@pytest.mark.parametrize(("dtype", "size"), [(np.float16, 1e4), (bf16, 1e5), (bf16, 1e12), (bf16, 1e18)])
@pytest.mark.parametrize("sign", [1, -1])
def test_huge_scores_pick_the_value_of_the_largest(check, dtype, size, sign):
    q, k, v = halves((1, 1, 20, 16), (1, 1, 150, 16), (1, 1, 150, 16))
    q, k, v = (abs(wide(q)) * size * sign).astype(dtype), (abs(wide(k)) * size).astype(dtype), v.astype(dtype)
    largest = (wide(q) @ wide(k).swapaxes(2, 3)).argmax(-1)[0, 0]
    assert np.array_equal(kernels.attention.on("interpreter")(q, k, v, False, 1.7), v[:, :, largest])
    check(kernels.attention, (q, k, v, False, 1.7), ["wgmma"], bound=1e-2)


@pytest.mark.parametrize("hidden", [-1e4, -1e9, -1e30, -3.4e38])
def test_a_row_that_a_bias_hides_whole_stays_finite(check, hidden):
    @tc.kernel(fast_math=True)
    def weights(q, k, bias):
        y = tc.empty(bias.shape, tc.float32)
        for i in tc.grid(q.shape[0]):
            score = q[i, :] @ k[:, :].T * 0.3 + bias[i, :]
            weight = tc.exp(score - tc.max(score, axis=1, keepdims=True))
            y[i, :] = weight.astype(tc.float16) / tc.sum(weight, axis=1, keepdims=True)
        return y

    bias = np.where(np.tri(20, 32, -4), 0, hidden).astype(np.float32)
    check(weights, (*halves((20, 32), (32, 32)), bias), ["fast_exp2_f32(fma_f32("])


@pytest.mark.sample
def test_a_bias_takes_one_stage_where_two_would_not_fit(check):
    @tc.kernel(fast_math=True)
    def biased(q, k, v, bias):
        out = tc.empty(q.shape, q.dtype)
        for i in tc.grid(q.shape[0]):
            query, acc, total = q[i, :], tc.zeros((i, q.shape[1]), tc.float32), tc.zeros((i,), tc.float32)
            for j in tc.tiles(k.shape[0]):
                weight = tc.exp(query @ k[j, :].T * 0.05 + bias[i, j])
                total += tc.sum(weight, axis=1)
                acc += weight.astype(v.dtype) @ v[j, :]
            out[i, :] = acc / total[:, None]
        return out

    kernel = biased.with_schedule(tiles={"i": 128, "j": 128})
    check(kernel, halves((140, 128), (520, 128), (520, 128), (140, 520)), ["bias_map", "m64n128k16", "take_turn"])


def test_a_residual_may_come_between_the_operands_of_a_later_product(check):
    @tc.kernel
    def adapted(a, b, down, up, residual):
        y = tc.empty(residual.shape, tc.float32)
        for i, j in tc.grid(*y.shape):
            acc = tc.zeros((i, j), tc.float32)
            for r in tc.tiles(a.shape[1]):
                acc += a[i, r] @ b[r, j]
            left = down[i, :]
            y[i, j] = acc + residual[i, j] + left @ up[:, j]
        return y

    arguments = (*halves((130, 200), (200, 136), (130, 32), (32, 136)), normal(7, 130, 136))
    check(adapted.with_schedule(**TWO_GROUPS | {"stages": 3}), arguments, ["residual_map", "down_map", "up_map"])


def test_groups_take_no_turns_around_a_conversion(check):
    @tc.kernel
    def transposed(q, k, v):
        y = tc.empty((k.shape[0], v.shape[1]), tc.float32)
        for j in tc.grid(k.shape[0]):
            key, acc = k[j, :], tc.zeros((j, v.shape[1]), tc.float32)
            for i in tc.tiles(q.shape[0]):
                score = q[i, :] @ key.T
                acc += tc.exp(score - tc.max(score, axis=1, keepdims=True)).astype(v.dtype).T @ v[i, :]
            y[j, :] = acc
        return y

    check(transposed.with_schedule(**TWO_GROUPS), halves((400, 32), (128, 32), (400, 32)), ["wgmma"], ["take_turn"])


def test_a_staged_operand_outlasts_its_product_though_the_other_is_converted(check):
    @tc.kernel
    def scaled(p, q, scales, b):
        y = tc.empty((q.shape[1], b.shape[2]), tc.float32)
        for i, j in tc.grid(*y.shape):
            hidden, acc = p[:, :] @ q[:, i], tc.zeros((i, j), tc.float32)
            for r in range(scales.shape[0]):
                acc += (hidden * scales[r]).astype(b.dtype).T @ (b[r, :, j] * 2)
            y[i, j] = acc
        return y

    check(scaled.with_schedule(**TWO_GROUPS), halves((64, 32), (32, 128), (6,), (6, 64, 128)), ["overwrite("])


def test_a_product_onto_a_hiding_bias_stays_finite(check):
    @tc.kernel(fast_math=True)
    def weights(q, k, bias):
        y = tc.empty(bias.shape, tc.float32)
        for i in tc.grid(q.shape[0]):
            score = tc.dot(q[i, :], k[:, :].T, bias[i, :]) * 0.3
            y[i, :] = tc.exp(score - tc.max(score, axis=1, keepdims=True))
        return y

    check(weights, (*halves((20, 32), (32, 32)), np.where(np.tri(20, 32, -4), 0, -1e30).astype(np.float32)), ["wgmma"])


@tc.kernel
def beside_product(x, weight, fold):
    """Both operands are reduced along K, in the loop that multiplies them."""
    (m, k), n = x.shape, weight.shape[1]
    y = tc.empty((m, n), tc.float32)
    for i, j in tc.grid(m, n):
        acc, rows, columns = tc.zeros((i, j), tc.float32), tc.zeros((i,), tc.float32), tc.zeros((j,), tc.float32)
        for r in tc.tiles(k):
            left, right = x[i, r], weight[r, j]
            acc += left @ right
            rows = fold[0](rows, fold[1](left.astype(tc.float32) + 1, axis=1))
            columns = fold[0](columns, fold[1](right.astype(tc.float32) + 1, axis=0))
        y[i, j] = acc + rows[:, None] - columns[None, :]
    return y


@pytest.mark.parametrize("fold", [(tc.add, tc.sum), (tc.maximum, tc.max)], ids=["sum", "max"])
@pytest.mark.parametrize("transposed", [False, True])
def test_operands_that_are_also_reduced_keep_the_threads_apart_until_the_loop_ends(check, fold, transposed):
    x, weight = halves((136, 200), (200, 144))
    arguments = (x.T.copy().T, weight.T.copy().T, fold) if transposed else (x, weight, fold)
    kernel = beside_product.with_schedule(**TWO_GROUPS)
    check(kernel, arguments, ["wgmma", "own_rows"], bound=1e-5)
    loop = kernel.source("cuda:sm_90a", *arguments).rpartition("begin_products();")[2].partition("await_products<0>")[0]
    assert "shuffle_xor" not in loop and "named_barrier" not in loop


def test_the_rows_of_an_operand_are_summed_by_the_threads_that_need_them(check):
    kernel = varied.normed_linear.with_schedule(**TWO_GROUPS)
    check(kernel, halves((136, 200), (200, 144)), ["wgmma", "*(uint4 *)(rows"], ["named_barrier"])


def test_an_argmax_of_products_goes_in_order_where_no_mask_is_needed(check):
    @tc.kernel
    def nearest(x, centres):
        y = tc.empty(len(x), tc.int32)
        for i in tc.grid(len(x)):
            best, place = tc.full((i,), -tc.inf, tc.float32), tc.zeros((i,), tc.int32)
            for j in tc.tiles(len(centres)):
                score = x[i, :] @ centres[j, :].T
                place = tc.where(tc.max(score, axis=1) > best, tc.argmax(score, axis=1) + j.start, place)
                best = tc.maximum(best, tc.max(score, axis=1))
            y[i] = place
        return y

    x, centres = (np.round(4 * wide(each)).astype(np.float16) for each in halves((70, 16), (150, 16)))
    check(nearest.with_schedule(tiles={"i": 64, "j": 64}), (x, centres), ["wgmma", "for (int e = 2; e < 32;"], bound=0)


def test_options_that_a_kernel_ignores_are_not_offered_to_the_tuner():
    def start(kernel, *arguments):
        return kernel._lower("cuda:sm_90a", *arguments).choices.schedule()

    square, heads = tc.spec((4096, 4096), bf16), tc.spec((16, 4096, 128), bf16)
    product, attention = start(contract.matmul, square, square), start(contract.causal_attention, heads, heads, heads)
    assert (product.split, product.cluster) == (1, 2) and (attention.split, attention.cluster) == (None, None)


def test_four_groups_take_instructions_that_fit_their_registers(check):
    kernel = contract.matmul.with_schedule(tiles={"i": 128, "j": 256, "r": 64}, warps=16, split=1)
    arguments = halves((136, 72), (72, 264))
    check(kernel, arguments, ["m64n128k16"], ["m64n256k16"])
    pytest.importorskip("cuda.bindings")
    assert compile_cubin(kernel.source("cuda:sm_90a", *arguments), "sm_90a", name="four_groups").image
