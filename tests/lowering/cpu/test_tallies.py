"""Blocks accumulate into copies of a small array, where nothing can tell."""

import numpy as np
import pytest
from tests.lowering.cpu.test_sharing import Watched
from tests.support import name_of, same, sampled, whole

import tilecast as tc

COUNT = 50_021
UFUNCS = {
    tc.atomic_add: np.add,
    tc.atomic_max: np.maximum,
    tc.atomic_min: np.minimum,
    tc.atomic_and: np.bitwise_and,
    tc.atomic_or: np.bitwise_or,
}


@tc.kernel
def scatter(rows, columns, values, out, atomic):
    for i in tc.grid(rows.shape[0]):
        atomic(out, (rows[i], columns[i]), values[i], where=rows[i] != 2)


def is_tallied(device):
    """The last launch takes one boolean, which is the host's choice."""
    step = device.plan.steps[-1]
    (flag,) = [each for each, param in zip(step.arguments, step.function.body.params) if param.dtype == tc.bool]
    return bool(flag.bits)


@pytest.mark.parametrize(
    ("atomic", "dtype"),
    [
        (tc.atomic_add, tc.float32),
        (tc.atomic_add, tc.int8),
        (tc.atomic_max, tc.int32),
        (tc.atomic_min, tc.float64),
        (tc.atomic_and, tc.uint64),
        sampled(tc.atomic_and, tc.int16),
        sampled(tc.atomic_or, tc.uint8),
        sampled(tc.atomic_max, tc.float32),
        sampled(tc.atomic_min, tc.uint32),
    ],
    ids=name_of,
)
def test_copies_add_up_to_what_atomics_give(atomic, dtype):
    device = Watched(3)
    for count, height, tallied in [(COUNT, 5, True), (COUNT, COUNT // 8, False), (20, 5, False)]:
        rows, columns = whole(0, count, np.int32, -1, height + 1), whole(1, count, np.int32, 1, 9)
        sign = 1 if atomic is tc.atomic_min else -1  # so that 0 is no identity
        values = (sign * whole(2, count, np.int64, 20, 90) + rows % 8).astype(dtype)
        memory = np.full((7, 2 * height), sign * 100).astype(dtype)
        if dtype in (tc.float32, tc.float64):
            memory[0], values[::9001] = -0.0, np.nan
        wanted = memory.copy()
        inside = (rows >= 0) & (rows < height) & (rows != 2) & (columns < 7)
        with np.errstate(invalid="ignore"):
            UFUNCS[atomic].at(wanted[:, ::-2].T, (rows[inside], columns[inside]), values[inside])
        scatter.on(device)(rows, columns, values, memory[:, ::-2].T, atomic)
        same(memory, wanted)
        assert is_tallied(device) == tallied


def test_a_sum_of_negative_zeros_stays_negative():
    device, out = Watched(1), np.full((2, 2), -0.0, np.float32)
    rows, columns = whole(0, COUNT, np.int32, 0, 2), np.zeros(COUNT, np.int32)
    scatter.on(device)(rows, columns, np.float32([-0.0, 0.0])[rows], out, tc.atomic_add)
    assert is_tallied(device) and np.signbit(out).tolist() == [[True, True], [False, True]]


def test_a_copy_takes_none_of_the_tiles_room():
    @tc.kernel
    def count(x, out):
        for _ in tc.grid(1):
            tc.atomic_add(out, (tc.cumulative_sum(x[:], axis=0),), 1)

    assert "_tally" in count.source("c", tc.spec((16_700_000,), tc.int32), tc.spec((8,), tc.int32))
    with pytest.raises(tc.KernelError, match="take 65 MiB"):
        count.source("c", tc.spec((16_800_000,), tc.int32), tc.spec((8,), tc.int32))


def test_an_array_past_the_copys_room_is_updated_in_place():
    @tc.kernel
    def count(out, rounds):
        for _, i in tc.grid(tc.each(rounds), out.shape[0]):
            tc.atomic_add(out, (i.index,), 1)

    device = Watched(1)
    for size, tallied in [(1 << 19, True), ((1 << 19) + 1, False)]:
        out = np.zeros(size, np.int64)
        count.on(device)(out, 4)
        assert is_tallied(device) == tallied and (out == 4).all()


def test_blocks_are_few_enough_to_repay_their_copies():
    device, places = Watched(4, runs=False), np.zeros(1 << 20, np.int32)
    scatter.on(device)(places, places, places, np.zeros((128, 128), np.int32), tc.atomic_add)
    assert is_tallied(device) and device.plan.steps[-1].blocks == 16


def takes_tickets(keys, out):
    for i in tc.grid(keys.shape[0]):
        keys[i] = tc.atomic_add(out, (keys[i],), 1)


def reads_its_count(keys, out):
    for i in tc.grid(keys.shape[0]):
        tc.atomic_add(out, (keys[i],), 1)
        keys[i] = out[1:][keys[i]]


def mixes_kinds(keys, out):
    for i in tc.grid(keys.shape[0]):
        tc.atomic_add(out, (keys[i],), 1)
        tc.atomic_min(out, (keys[i],), 9)


def mixes_views(keys, out):
    shifted = out[1:]
    for i in tc.grid(keys.shape[0]):
        tc.atomic_add(out, (keys[i],), 1)
        tc.atomic_add(shifted, (keys[i],), 1)


def shows_it_to_c(keys, out):
    for i in tc.grid(keys.shape[0]):
        tc.atomic_add(out, (keys[i],), 1)
        tc.extern("look", out, dtype=None)


def counts_in_halves(keys, out):
    halves = out.view(tc.float16)
    for i in tc.grid(keys.shape[0]):
        tc.atomic_add(halves, (keys[i],), 1)


def only_counts(keys, out):
    for i in tc.grid(keys.shape[0]):
        tc.atomic_add(out, (keys[i],), 1)
        tc.atomic_add(out, (keys[i] + 1,), 2)


@pytest.mark.parametrize(
    "function",
    [takes_tickets, reads_its_count, mixes_kinds, mixes_views, shows_it_to_c, counts_in_halves, only_counts],
    ids=name_of,
)
def test_an_array_whose_updates_can_be_seen_has_no_copy(function):
    text = tc.kernel(function).source("c", tc.spec((COUNT,), tc.int32), tc.spec((9,), tc.int32))
    assert ("_tally" in text) == (function is only_counts)
