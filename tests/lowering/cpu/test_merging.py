"""Rows that lie end to end are joined, and any others are not."""

import numpy as np
import pytest
from tests.lowering.cpu.test_sharing import Watched
from tests.support import same, whole

import tilecast as tc


@tc.kernel
def blend(x, y, out):
    for i, j, c in tc.grid(*x.shape):
        out[i, j, c] = tc.where(x[i, j, c] > 3, x[i, j, c] * 2, y[i, j, c])


@tc.kernel
def blend_pixels(x, y, out):
    for j, i in tc.grid(x.shape[1], x.shape[0]):
        out[i, j, :] = tc.where(x[i, j, :] > 3, x[i, j, :] * 2, y[i, j, :])


@tc.kernel
def blend_corner(x, y, out):
    for i, j, c in tc.grid(x.shape[0], x.shape[1] // 2, x.shape[2]):
        out[i, j, c] = tc.where(x[i, j, c] > 3, x[i, j, c] * 2, y[i, j, c])


CUTS = {"dense": np.s_[:], "planes": np.s_[::2], "rows": np.s_[:, 1:], "pixels": np.s_[..., 1:], "back": np.s_[::-1]}


@pytest.mark.parametrize("kernel", [blend, blend_pixels, blend_corner], ids=lambda each: each.__name__)
@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_every_element_is_stored_and_none_between(kernel, cut):
    for shape in ((37, 301, 4), (2, 2, 4), (0, 5, 4), (5, 0, 4)):
        got, wanted = np.full((2, *shape), 99, np.int16)
        x, y = whole(0, shape, np.int16, 0, 9)[cut], whole(1, got[cut].shape, np.int16, 0, 9)
        kernel(x, y, got[cut])
        columns = x.shape[1] // 2 if kernel is blend_corner else None
        wanted[cut][:, :columns] = np.where(x > 3, x * 2, y)[:, :columns]
        same(got, wanted)


@pytest.mark.parametrize("kernel", [blend, blend_pixels], ids=lambda each: each.__name__)
def test_an_image_becomes_one_row(kernel):
    device = Watched(2, runs=False)
    kernel.on(device)(*np.empty((3, 100, 70, 3), np.uint8))
    assert 100 * 70 * 3 in [getattr(each, "bits", None) for each in device.plan.steps[-1].arguments]


def test_a_kernel_that_asks_for_positions_keeps_its_rows():
    @tc.kernel
    def numbered(x):
        for i, j in tc.grid(*x.shape):
            x[i, j] = x[i, j] + j.start + i.index[:, None]

    x = np.zeros((50, 3), np.int32)
    numbered(x)
    same(x, np.repeat(np.arange(50, dtype=np.int32), 3).reshape(50, 3))


def test_short_fixed_tiles_keep_their_rows():
    device = Watched(2, runs=False)
    blend.with_schedule(tiles={"c": 3}).on(device)(*np.empty((3, 100, 70, 3), np.uint8))
    assert 100 * 70 * 3 not in [getattr(each, "bits", None) for each in device.plan.steps[-1].arguments]
