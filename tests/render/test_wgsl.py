"""What makes WGSL portable and fast, as far as its text shows. No driver is needed."""

import re

import numpy as np
import pytest
from tests import contract

import tilecast as tc
from tilecast import kernels
from tilecast.ir.program import Launch
from tilecast.render.wgsl_interface import dispatch_size
from tilecast.targets import find_target

SQUARE = tc.spec((4096, 4096), tc.float32)


@tc.kernel
def copy(x, out, step):
    out = out[::step]
    for i in tc.grid(x.shape[0]):
        out[i] = x[i]


@pytest.mark.parametrize("case", contract.CASES[5:], ids=lambda case: case[0].__name__)
def test_kernels_keep_to_the_default_limits(case):
    kernel, arguments, *_ = case
    lowered = kernel._lower("wgsl", *arguments)
    assert "enable" not in lowered.source.text
    for launch in (op for op in lowered.program.body.ops if isinstance(op, Launch)):
        assert launch.threads <= 256 and launch.shared_bytes <= 16384


@pytest.mark.parametrize(("kernel", "count"), [(kernels.matmul, 2), (kernels.softmax, 1)], ids=["matmul", "softmax"])
def test_memory_moves_in_vectors_and_registers_have_constant_indices(kernel, count):
    text = kernel.source("wgsl", *[SQUARE] * count)
    bindings = re.findall(r"var<storage, (\w+)> \w+: array<(\w+)>", text)
    assert bindings == [("read", "vec4f")] * count + [("read_write", "vec4f")]
    for name in re.findall(r"var (\w+): array", text):
        assert not re.search(rf"\b{name}\[(?!\d+\])", text)
    assert "storageBarrier" not in text and "broadcast" not in text


@pytest.mark.parametrize("dtype", [tc.bool, tc.int8, tc.float16], ids=str)
def test_only_a_thread_that_does_not_own_a_word_uses_atomics(dtype):
    x = tc.spec((1 << 16,), tc.float32)
    plain = tc.kernel(_copy)
    assert "atomic" not in plain.source("wgsl", x, tc.spec((1 << 16,), dtype))
    assert "atomicAnd" in copy.source("wgsl", x, tc.spec((1 << 17,), dtype), 2)


def _copy(x, out):
    for i in tc.grid(x.shape[0]):
        out[i] = x[i]


def test_a_program_waits_for_its_own_stores_to_storage():
    @tc.kernel
    def mirror(x, out):
        for p in tc.grid(tc.each(1)):
            x[p, :] = x[p, :] + 1
            out[p, :] = x[p, 255 - tc.arange(256)]

    assert "storageBarrier();" in mirror.source("wgsl", *[tc.spec((1, 256), tc.int32)] * 2)


def test_a_product_loads_its_next_tiles_after_the_barrier_and_joins_conditions_without_branches():
    text = kernels.matmul.source("wgsl", SQUARE, SQUARE)
    before, after = text.partition("for (var r")[2].split("workgroupBarrier();")
    assert "a_tiles[" in before and "a_first" not in before and "a[a_first" in after
    assert "&&" not in text and "||" not in text


def test_reductions_need_no_atomics_and_compare_floats_as_integers():
    @tc.kernel
    def survey(x, top, found):
        for i in tc.grid(x.shape[0]):
            top[i], found[i] = tc.max(x[i, :], axis=1), tc.any(x[i, :] > 0, axis=1)

    text = survey.source("wgsl", tc.spec((64, 4096), tc.bfloat16), *[tc.spec((64,), tc.float32)] * 2)
    assert "var<workgroup>" in text and "atomic" not in text and "maximum_f32" not in text


def test_tiles_shrink_to_the_warps_that_a_schedule_asks_for():
    @tc.kernel
    def totals(x, out):
        for i in tc.grid(x.shape[0]):
            total = tc.zeros((i, 32), tc.int32)
            for j in tc.tiles(x.shape[2]):
                total += tc.sum(x[i, :, j], axis=2)
            out[i, :] = total

    arguments = tc.spec((136, 32, 8), tc.int32), tc.spec((136, 32), tc.int32)
    with pytest.raises(tc.KernelError, match="bytes of variables a thread"):
        totals.with_schedule(warps=1, tiles={"i": 256, "j": 32}).source("wgsl", *arguments)
    text = totals.with_schedule(warps=1).source("wgsl", *arguments)
    assert max(map(int, re.findall(r"var \w+: array<i32, (\d+)>", text))) <= 128


def test_options_enable_their_features():
    x = tc.spec((64, 4096), tc.float16)
    text = kernels.softmax.source("WGSL+subgroups+f16", x)
    assert "for wgsl+f16+subgroups." in text and "enable f16;\nenable subgroups;" in text
    assert "subgroupShuffleXor(" in text and "widen_half(" in text
    with pytest.raises(tc.ArgumentError, match=r"(?s)no option 'fp16'.*\+f16, \+subgroups"):
        find_target("wgsl+fp16")
    with pytest.raises(tc.ArgumentError, match="It takes none"):
        find_target("c+f16")


def test_float64_is_refused_at_its_line():
    with pytest.raises(tc.UnsupportedError, match=r"(?s)wgsl has no float64.*x\[i\].*Use float32"):
        copy.source("wgsl", tc.spec((9,), tc.float64), tc.spec((9,), tc.float32), 1)


@pytest.mark.parametrize("blocks", [1, 65535, 65536, 131071, 1 << 30])
def test_a_dispatch_covers_its_blocks_with_little_to_spare(blocks):
    across, down = dispatch_size(blocks)
    assert max(across, down) <= 65535 and blocks <= across * down < blocks + down


@pytest.mark.parametrize(("size", "is_bound"), [(16, False), (17, True)])
def test_only_a_short_table_is_in_the_text(size, is_bound):
    @tc.kernel
    def look_up(x):
        table = tc.constant(np.arange(size, dtype=np.int32) ** 2)
        for i in tc.grid(x.shape[0]):
            x[i] = table[x[i]]

    assert ("> tables:" in look_up.source("wgsl", tc.spec(9, tc.int32))) == is_bound
