"""Views, loads, stores, and what the host checks."""

import numpy as np
import pytest
from tests.language.support import define, numbers, ops_of, run, traced
from tests.support import same

import tilecast as tc
from tilecast.ir.ops import walk
from tilecast.ir.program import Guard, Require
from tilecast.ir.tile import Load


def copied(x, view, n):
    source = view(tc, x, n)
    y = tc.empty(source.shape, source.dtype)
    for index in tc.grid(*source.shape):
        y[index] = source[index]
    return y


VIEWS = """
x.T
x.mT
x[1]
x[n]
x[-1, 2, 3, ...]
x[1:, :-1, n:]
x[:, n::-1, ::3]
x[::-2, :n, 9:2:-1]
x[:, 7:]
x[None, ..., None, 1]
xp.permute_dims(x, (1, 2, 0))
xp.flip(x)
x.reshape(-1)
x.reshape(-1, x.shape[2])
x.reshape(x.shape[0], -1, 2, 2)
x[:, :, :4].reshape(2, -1, 2, 2)
x[:, :, :1].reshape(-1)
x[:, :, ::2].reshape(-1, abs(n))
x.T.reshape(2, -1, 6, x.shape[0])
x.view(xp.int32)
x.view(xp.uint8)[:, 1:]
x[:, 1:].view(xp.int64)
"""


@pytest.mark.parametrize("text", VIEWS.strip().splitlines())
def test_a_view_is_numpys_for_each_call_of_one_kernel(text):
    view, kernel = define(f"f = lambda xp, x, n: {text}"), tc.kernel(copied).on("interpreter")
    for x, n in ((numbers(4, 6, 8), 2), (numbers(6, 6, 12, seed=1), -3)):
        traced(copied, x, view, n)
        same(kernel(x, view, n), view(np, x, n))


def test_packed_views_count_nibbles():
    codes = np.arange(24, dtype=np.uint8).reshape(3, 8) * 11
    nibbles = np.stack([codes & 15, codes >> 4], axis=-1).reshape(3, 16)
    got = run(copied, codes, lambda _, x, n: tc.packed(x, tc.uint4)[1:, n:].T, 4)
    assert got.astype(np.uint8).tolist() == nibbles[1:, 4:].T.tolist()


def gather(x, y, at, n, body):
    for i in tc.grid(y.shape[0]):
        y[i] = body(x, i, at[i], n)


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("x[i.index - 1]", [0, 10, 11, 12]),
        ("x[n + i.index]", [12, 13, 14, 0]),
        ("x[at]", [14, 0, 0, 0]),
        ("x[at.astype(tc.uint64)]", [14, 0, 0, 0]),
        ("x[-1] + x[n]", [12] * 4),
        ("x[i.index + 2**32]", [0] * 4),
        ("tc.load(x, (at,), fill=-1)", [14, -1, -1, -1]),
        ("tc.load(x, i, fill=at, where=i.index != 1)", [10, 5, 12, 13]),
        ("tc.sum(x[i.start + 3 : i.start + 6])", [27] * 4),
        ("tc.sum(x[1:-1])", [36] * 4),
        ("tc.constant([[1, 2], [3, 4]])[1, i.index % 2]", [3, 4, 3, 4]),
    ],
)
def test_computed_positions_read_the_fill_out_of_range(text, want):
    x, y, at = np.arange(10, 15), np.zeros(4, np.int64), np.array([4, 5, -1, 2**32 + 1])
    kernel = tc.kernel(gather).on("interpreter").with_schedule(tiles={"i": 4})
    kernel(x, y, at, 2, define(f"f = lambda x, i, at, n: {text}"))
    assert y.tolist() == want


@pytest.mark.parametrize(
    ("text", "checked", "span"),
    [
        ("x[i]", False, True),
        ("x[i.index]", False, True),
        ("x[i.index + 1]", True, True),
        ("tc.sum(x[n + tc.arange(4)])", True, True),
        ("tc.sum(x[:])", False, True),
        ("x[i.start]", False, False),
        ("x[i.stop]", True, False),
        ("x[at]", True, False),
    ],
)
def test_accesses_are_spans_and_unchecked_where_they_can_be(text, checked, span):
    body = define(f"f = lambda x, i, at, n: {text}")
    loads = ops_of(Load, gather, numbers(4), numbers(4), numbers(4, dtype=np.int32), 2, body)
    ((index,),) = [load.indices for load in loads if load.array.pointer.name == "x"]
    assert (index.checked, index.along is not None) == (checked, span)


def test_an_unchecked_variant_never_serves_a_shorter_array():
    def f(x, y):
        for p, i in tc.grid(tc.each(y.shape[0]), y.shape[1]):
            if p >= 0:
                y[p, i] = x[p, i.index]

    kernel = tc.kernel(f).on("interpreter")
    for shape in ((3, 4), (2, 4), (3, 2), (5, 5)):
        x, y = np.ones(shape, np.float32), np.full((3, 4), 7, np.float32)
        kernel(x, y)
        same(y, np.pad(x, (0, 4))[:3, :4])


def test_a_tile_index_under_an_if_may_pass_the_array():
    def f(x, y):
        for i in tc.grid(x.shape[0]):
            if i.start < y.shape[0]:
                y[i] = x[i]

    x, y = numbers(9), numbers(4, seed=1)
    run(f, x, y)
    same(y, x[:4])


def test_scalar_arguments_never_split_variants():
    def f(x, count, scale):
        assert 0 <= count < 100 and (scale > 0 or count == 0)
        for p in tc.grid(tc.each(count)):
            x[p] = max(scale, 1 / count) if count > 2 else scale**2

    assert not ops_of(Guard, f, numbers(8), 3, 0.5)
    assert ops_of(Require, f, numbers(8), 3, 0.5)


def test_a_compile_time_size_is_a_constant_everywhere():
    def f(x):
        d = x.shape[1]
        scale = d**-0.5
        for i in tc.grid(x.shape[0]):
            x[i, :] *= scale

    ops = list(walk(traced(f, numbers(3, 16)).program.body))
    assert [op.operands[1].constant for op in ops if getattr(op, "name", "") == "multiply"] == [0.25]
    assert all(op.location is not None for op in ops)


def test_a_failed_assert_quotes_the_values_of_each_call():
    def f(x, n):
        assert n < x.shape[0], f"{n} is past {x.shape}"

    kernel = tc.kernel(f).on("interpreter")
    for n in (5, 0, 7):
        if n:
            with pytest.raises(tc.ArgumentError, match=rf"^{n} is past \(3,\)"):
                kernel(numbers(3), n)
        else:
            kernel(numbers(3), n)


def test_atomics_broadcast_and_give_the_old_value():
    def f(x):
        sums, top, old = tc.zeros(x.shape[1], x.dtype), tc.full((), -99, x.dtype), tc.empty(2, x.dtype)
        for i, j in tc.grid(*x.shape):
            tc.atomic_add(sums, j.index, x[i, j])
            tc.atomic_max(top, (), x[i, j], where=x[i, j] < 5)
        for _ in tc.grid():
            old[0] = tc.atomic_cas(top, (), 4, 50)
            old[1] = tc.atomic_min(top, (), 70)
        return sums, old

    x = numbers(7, 5, dtype=np.int32) % 7
    sums, old = run(f, x)
    assert (sums.tolist(), old.tolist()) == (x.sum(0).tolist(), [4, 50])


def test_tile_indices_mean_a_block_in_pointwise_forms_too():
    def f(x):
        y = tc.ones(x.shape)
        for i, j in tc.grid(*x.shape):
            tc.atomic_add(y, (i, j), tc.load(x, (i, j)))
            tc.store(y, (i, j), 0, where=x[i, j] < 0)
        return y

    x = numbers(5, 3)
    same(run(f, x), np.where(x < 0, 0, x + 1))


def test_whole_axes_may_be_empty():
    def f(x):
        y = tc.empty(x.shape[:1], x.dtype)
        for i in tc.grid(x.shape[0]):
            x[i, :] = 1
            y[i] = tc.sum(x[i, :], axis=1) + 2
        return y

    assert run(f, numbers(3, 0)).tolist() == [2, 2, 2]
