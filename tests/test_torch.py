"""Kernels as PyTorch operators."""

import numpy as np
import pytest

import tilecast as tc
from tilecast.kernels import matmul, softmax

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def torch():
    """Importing it takes seconds, which collecting the tests should not."""
    return pytest.importorskip("torch")


@tc.kernel
def swish(x, y, beta=1.0):
    out = tc.empty(x.shape, x.dtype)
    for i, j in tc.grid(*x.shape):
        out[i, j] = x[i, j] * tc.sigmoid(beta * x[i, j]) + y[i, j]
    return out


@tc.kernel
def swish_backward(grad, x, beta):
    dx, dy = tc.empty(x.shape, x.dtype), tc.empty(x.shape, x.dtype)
    for i, j in tc.grid(*x.shape):
        s = tc.sigmoid(beta * x[i, j])
        dx[i, j] = grad[i, j] * (s + beta * x[i, j] * s * (1 - s))
        dy[i, j] = grad[i, j]
    return dx, dy


@tc.kernel
def pool(x, window, count, dtype=tc.float32, negate=False):
    """Returns a view, a second view of the same array, and an argument."""
    out = tc.empty((x.shape[1], (x.shape[0] + window - 1) // window), dtype)
    for i, j in tc.grid(*out.shape):
        out[i, j] = x[j.index * window, i].T * (-1 if negate else 1)
    for _ in tc.grid(tc.each(1)):
        count[0] += 1
    return out.T, out[1:], count


@pytest.fixture(scope="module")
def swish_op(torch):
    example = torch.ones(4, 8)
    return tc.torch.custom_op("tilecast_test::swish", swish, example, example, backward=swish_backward)


def random(*shape, dtype=np.float32):
    import torch

    return torch.tensor(np.random.default_rng(shape).standard_normal(shape, dtype), requires_grad=True)


def test_opcheck_passes(torch, swish_op):
    torch.library.opcheck(swish_op, (random(5, 7), random(5, 7)))
    torch.library.opcheck(swish_op, (random(7, 5).detach().T, random(5, 7), 0.5))


def test_gradients_are_right(torch, swish_op):
    x, y = random(3, 5, dtype=np.float64), random(3, 5, dtype=np.float64)
    assert torch.autograd.gradcheck(swish_op, (x, y))
    assert torch.autograd.gradcheck(swish_op, (x, y.detach(), 1.7))


def test_one_graph_serves_every_size(torch, swish_op):
    from torch._dynamo.testing import CompileCounterWithBackend

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda x: swish_op(x.sin(), x, 2.0).sum(), fullgraph=True, dynamic=True, backend=counter)
    for shape in [(6, 9), (11, 4)]:
        x = random(*shape)
        wanted = (x.sin() * torch.sigmoid(2 * x.sin()) + x).sum()
        torch.testing.assert_close(torch.autograd.grad(compiled(x), x), torch.autograd.grad(wanted, x))
    assert counter.frame_count == 1


def test_shapes_follow_the_kernel_and_writes_are_declared(torch):
    operator = tc.torch.custom_op("tilecast_test::pool", pool, tc.spec((8, 4), tc.float32), 2, torch.zeros(1))
    x, count = torch.randn(10, 6), torch.zeros(1)
    first, second = operator(x, 3, count, torch.bfloat16, True)
    torch.testing.assert_close(first, -x[::3].bfloat16(), rtol=0, atol=0)
    assert count.item() == 1 and second.shape == (5, 4)
    assert operator(x.to("meta"), 4, count.to("meta"), torch.float16)[0].shape == (3, 6)
    torch.library.opcheck(operator, (x, 3, count, torch.float32))


def test_library_kernels_under_the_default_compiler(torch):
    example = tc.spec((8, 8), tc.float32)
    product = tc.torch.custom_op("tilecast_test::matmul", matmul, example, example)
    normalize = tc.torch.custom_op("tilecast_test::softmax", softmax, example)
    a, b = torch.randn(3, 20, 12), torch.randn(12, 9)
    compiled = torch.compile(lambda a, b: normalize(product(a + 1, b)) * 2, fullgraph=True)
    torch.testing.assert_close(compiled(a, b), torch.softmax((a + 1) @ b, -1) * 2)


def test_mistakes_are_named(torch):
    x = torch.ones(2, 2)
    for name, kernel, args, backward, message in [
        ("swish", swish, (x, x), None, "library::name"),
        ("a::b", swish, (x.numpy(), x), None, "cannot take a ndarray"),
        ("a::b", swish, (x, x), matmul, "`matmul` takes `a`"),
        ("a::b", softmax, (x,), swish, "`swish` takes `y`"),
        ("a::b", swish, (x, x), softmax, "return 2 new arrays"),
        ("a::b", pool, (x, 1, torch.zeros(1)), swish_backward, "writes no argument"),
    ]:
        with pytest.raises(tc.ArgumentError, match=message):
            tc.torch.custom_op(name, kernel, *args, backward=backward)


def test_a_parameter_called_backward(torch):
    @tc.kernel
    def shift(x, backward=False):
        for i in tc.grid(x.shape[0]):
            x[i] += -1 if backward else 1

    weight, x = torch.ones(2, requires_grad=True), torch.ones(2)
    with pytest.raises(tc.ArgumentError, match="both an option of `custom_op`"):
        tc.torch.custom_op("tilecast_test::shift", shift, x, backward=False)
    loss = (weight * x).sum()
    tc.torch.custom_op("tilecast_test::shift", shift, x, False)(x, True)
    assert x.tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
