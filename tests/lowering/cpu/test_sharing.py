"""Panels that are packed once for all workers."""

from dataclasses import replace

import numpy as np
import pytest
from tests.contract import matmul, numpy_softmax
from tests.lowering.cpu.test_targets import TARGETS, product
from tests.support import laid_out, name_of, normal, same, sampled, whole

import tilecast as tc
from tilecast.devices.cpu import CpuDevice
from tilecast.kernels import attention, softmax
from tilecast.targets import find_target


class Watched(CpuDevice):
    """Plans for so many workers, and keeps the last plan. With `runs` false it neither compiles nor launches."""

    processors = 1

    def __init__(self, processors, target=None, *, runs=True):
        super().__init__(f"cpu:watched {processors} {runs}", target or find_target("c:native"))
        self.processors, self.runs = processors, runs

    def load(self, source, name):
        return super().load(source, name) if self.runs else None

    def prepare(self, plan, binary):
        self.plan = plan
        return super().prepare(plan, binary) if self.runs else lambda slots, stream: None

    @property
    def copies(self):
        return [each.high for each in self.plan.buffers if each.name.startswith("packed_") and each.high]

    @property
    def scratch(self):
        return self.processors * max(step.shared_bytes for step in self.plan.steps) + sum(self.copies)


def untouched(*shape, dtype=np.float32):
    return np.empty(shape, dtype)


@pytest.mark.parametrize("layout", ["contiguous", "transposed", sampled("stepped")])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("avx2", tc.float32), ("avx512", tc.bfloat16), sampled("amx", tc.int8), sampled("portable", tc.float64)],
    ids=name_of,
)
def test_shared_panels_across_every_edge(name, dtype, layout):
    device, result = Watched(2, TARGETS[name]), {tc.int8: tc.int32, tc.bfloat16: tc.float32}.get(dtype, dtype)
    kernel = product.on(device).with_schedule(tiles={"i": 12})
    for k, n in [(2101, 75), (35, 1100), (1, 5)]:
        a, b = whole(1, (50, k), dtype), whole(2, (k, n), dtype)
        same(kernel(laid_out(a, layout), laid_out(b, layout), result), a.astype(result) @ b.astype(result))
        assert len(device.copies) == 1


@tc.kernel
def windows(a, b, plane, first, column, terms):
    c = tc.empty((a.shape[0], b.shape[2]), tc.float32)
    for i, j in tc.grid(tc.tiles(a.shape[0], size=12), tc.tiles(column, b.shape[2])):
        acc = tc.zeros((i, j), tc.float32)
        for r in tc.tiles(first, first + terms):
            acc += a[i, r] @ b[plane, r, j]
        c[i, j] = acc
    return c


def test_a_tile_that_the_copy_cannot_serve_is_packed_apart():
    device = Watched(2, TARGETS["avx512"])
    a, b = whole(0, (1000, 40), tc.bfloat16), whole(1, (2, 40, 200), tc.bfloat16)
    b[:, 21] = np.inf  # it shares a word with term 20
    for window in [(1, 2, 64, 18), (1, 3, 0, 16), (0, 0, 7, 20), (0, 0, 0, 21), (2, 0, 0, 20), (1, 30, 0, 20)]:
        got, want = (windows.on(each)(a, b, *window)[:, window[2] :] for each in (device, "interpreter"))
        same(got, want)
        assert device.copies


@pytest.mark.parametrize("rows", [90, 500])
def test_the_count_of_workers_changes_no_bit(rows):
    a, b, alone, many = normal(0, (rows, 600)), normal(1, (600, 300)), Watched(1), Watched(5)
    same(matmul.on(many)(a, b), matmul.on(alone)(a, b))
    assert (len(alone.copies), len(many.copies)) == (0, rows > 96)


def test_only_an_operand_that_would_be_packed_often_is_copied():
    device = Watched(16, TARGETS["avx2"], runs=False)

    def copied(m, k, n, dtype=np.float32):
        matmul.on(device)(untouched(m, k, dtype=dtype), untouched(k, n, dtype=dtype))
        return sum(device.copies) / (k * n * 4)

    assert 1 <= copied(1024, 1024, 1024) < 1.01
    assert device.plan.steps[-1].blocks >= 16
    assert not copied(64, 1024, 1024) and not copied(4096, 4096, 4096)
    assert not copied(1024, 1024, 1024, tc.bfloat16), "narrow weights are never widened into a whole copy"


def test_a_call_makes_at_most_one_large_copy():
    device = Watched(2, runs=False)
    attention.on(device)(*[untouched(1, 8, 1024, 64)] * 3)
    assert len(device.copies) == 2
    attention.on(device)(*[untouched(1, 8, 4096, 64)] * 3)
    assert len(device.copies) == 1


@pytest.mark.parametrize("workers", [2, 16])
def test_scratch_grows_no_faster_than_the_work(workers):
    device = Watched(workers, runs=False)

    def scratch(kernel, *shapes):
        kernel.on(device)(*(untouched(*shape) for shape in shapes))
        assert device.scratch < workers * (6 << 20) + 1.13 * 4 * np.prod(shapes[1])
        return device.scratch

    small = scratch(matmul, (1000, 1000), (1000, 1000))
    for m, k, n in [(10_000, 1000, 1000), (1000, 10_000, 1000), (1000, 1000, 10_000), (2154, 2154, 2154)]:
        assert scratch(matmul, (m, k), (k, n)) <= 10 * small
    assert scratch(attention, *[(1, 8, 3238, 64)] * 3) <= 10 * scratch(attention, *[(1, 8, 1024, 64)] * 3)


@pytest.mark.parametrize(("columns", "rows_at_once"), [(20_000, 3), (100_000, 1)])
def test_rows_that_are_read_in_passes_are_taken_as_few_as_the_cache_holds(columns, rows_at_once):
    device = Watched(8, replace(find_target("c:native"), name="c:megabyte", l2_bytes=1 << 20))
    x = normal(0, (192, columns))
    np.testing.assert_allclose(softmax.on(device)(x), numpy_softmax(x), rtol=1e-5)
    assert device.plan.steps[-1].blocks == 192 // rows_at_once
