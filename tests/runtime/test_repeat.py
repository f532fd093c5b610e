"""Repeated calls on tensors, in C and in the Python that stands in for it."""

import sys
import tracemalloc

import pytest
from tests.runtime.kernels import scale

import tilecast as tc
import tilecast.array as xp

torch = pytest.importorskip("torch")
X = torch.arange(1.0, 33.0)
OFFSET = 1


@pytest.fixture(params=[True, False], ids=["native", "python"])
def kernel_of(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr("tilecast.runtime.repeat.shortcut", lambda *_: None)
    elif not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch cannot be read from C")
    made = []
    yield lambda function: made.append(tc.kernel(function)) or made[-1]
    assert {each.is_native for kernel in made for each in kernel._repeaters.values()} == {request.param}


def spread(x, factor, count, flipped, out):
    assert factor > 0
    between, y = tc.empty(x.shape, x.dtype), tc.empty((2, x.shape[0]), x.dtype)
    for i in tc.grid(x.shape[0]):
        between[i] = x[i] * factor + count + OFFSET
    for i in tc.grid(x.shape[0]):
        out[i] = between[i]
        y[0, i] = y[1, i] = -between[i] if flipped else between[i]
    return y, out


def test_everything_that_may_change_between_calls_is_seen(kernel_of, work, monkeypatch):
    kernel = kernel_of(spread)

    def general_calls(x, factor, count, flipped):
        before, out = work["general calls"], torch.zeros(len(x))
        y, returned = kernel(x, factor, count, flipped, out=out)
        want = x * factor + count + OFFSET
        assert returned is out and torch.equal(out, want)
        assert y.is_contiguous() and torch.equal(y, torch.stack([-want if flipped else want] * 2))
        return work["general calls"] - before

    assert general_calls(X, 2.0, 1, False) == 1
    assert (
        general_calls(X + 1, 2.0, 1, False) == general_calls(X, 0.5, 1, False) == general_calls(X, 2.0, 7, False) == 0
    )
    for changed in ((X, 2.0, 1, True), (X[:9], 2.0, 1, False), (X[1:10], 2.0, 1, False)):
        assert [general_calls(*changed), general_calls(*changed)] == [1, 0]
    assert general_calls(X._neg_view(), 2.0, 1, False) == 1
    with pytest.raises(tc.ArgumentError, match="factor > 0"):
        general_calls(X, -1.0, 1, False)
    monkeypatch.setitem(globals(), "OFFSET", 5)
    assert general_calls(X, 2.0, 1, False) == 1


def test_faulty_calls_are_refused_after_sound_ones(kernel_of):
    kernel, both = kernel_of(scale), torch.cat([X, X])
    for _ in range(2):
        assert torch.equal(kernel(X, 2.0, torch.empty(32)), X * 2)
    with pytest.raises(tc.ArgumentError, match="overlaps"):
        kernel(both[:32], 2.0, both[4:36])
    for faulty, message in ((X.to("meta"), "is on meta"), (X.to_sparse(), "not a strided")):
        with pytest.raises(tc.ArgumentError, match=message):
            kernel(faulty, 2.0, torch.empty(32))
    for arguments, keywords in (((), {}), ((X, 2.0), {"factor": 1.0}), ((X,), {"unknown": 1})):
        with pytest.raises(tc.ArgumentError, match="Call it as scale"):
            kernel(*arguments, **keywords)
    assert torch.equal(kernel(factor=3.0, x=X), X * 3) and torch.equal(kernel(factor=3.0, x=X), X * 3)
    assert kernel(X[:0], 2.0).shape == kernel(X[:0], 2.0).shape == (0,)


def test_no_reference_is_kept_or_lost(kernel_of):
    kernel = kernel_of(scale)
    kernel(X, 0.5)
    (repeat,) = kernel._repeats.values()
    watched = [X, repeat, repeat.late_bits[next(iter(repeat.late_bits))], repeat.run]
    counts = list(map(sys.getrefcount, watched))
    tracemalloc.start()
    for _ in range(2000):
        kernel(X, 0.5)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert list(map(sys.getrefcount, watched)) == counts and grown < 10_000


def test_autograd_notices_each_write(kernel_of):
    kernel, weight, saved = kernel_of(scale), torch.ones(32, requires_grad=True), torch.ones(32)
    for _ in range(3):  # the first call takes the general path
        loss = (weight * saved).sum()
        kernel(saved, 2.0)
        loss.backward(retain_graph=True)
        kernel(X, 2.0, saved[:])
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert (X._version, saved._version) == (0, 3)


def test_only_written_tensors_get_a_new_version_and_inference_tensors_have_none(kernel_of):
    def both(x, first, second):
        y = tc.empty(x.shape, x.dtype)
        for i in tc.grid(x.shape[0]):
            y[i] = first[i] = second[i] = x[i]
        return y

    kernel, first, second = kernel_of(both), torch.zeros(32), torch.zeros(32)
    with torch.inference_mode():
        unversioned = torch.zeros(32)
        kernel(X, first, unversioned)
    for other in (unversioned, second, second):
        assert torch.equal(kernel(X, first, other), X) and torch.equal(other, X)
    assert (X._version, first._version, second._version) == (0, 4, 2)


def test_a_written_tensor_among_numpy_arrays_gets_a_new_version():
    kernel, out = tc.kernel(scale), torch.zeros(32)
    for _ in range(3):
        kernel(X.numpy(), 2.0, out)
    assert out._version == 3
    kernel(xp.asarray(X), 2.0, out)
    assert out._version == 4


@pytest.mark.parametrize("dtype", [tc.int4, tc.uint4, tc.float4_e2m1fn])
def test_a_result_that_pytorch_cannot_hold_is_an_error(dtype):
    @tc.kernel
    def narrow(x, whole):
        y = tc.empty(x.shape, dtype)
        for i in tc.grid(x.shape[0]):
            y[i] = x[i]
        return y if whole else y[1:]

    for whole in (True, False):
        with pytest.raises(tc.ArgumentError, match=f"PyTorch has no {dtype.name}"):
            narrow.on("interpreter")(X, whole)
