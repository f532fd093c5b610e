"""A weak integer keeps its value wherever nothing gives it a dtype."""

import inspect

import numpy as np
import pytest
from tests.language.support import define, on_tiles, run, traced

import tilecast as tc


@pytest.mark.parametrize("name", ["n", "N"])
@pytest.mark.parametrize(
    "form", ["tc.full(2, {})", "tc.stack([{}] * 2)", "(x[:] == 0) * {}", "tc.where(x[:] == 0, {}, x[:] > 0)"]
)
def test_a_large_weak_integer_does_not_wrap(form, name):
    f = define(f"def f(x, n):\n    for _ in tc.grid():\n        x[:] += {form.format(name)}")
    kernel = tc.kernel(f).on("interpreter")
    for number in (3, 2**40, -(2**31) - 1, 2**31):
        f.__globals__["N"] = number
        kernel(x := np.zeros(2, np.int64), number)
        assert x.tolist() == [number] * 2


def test_a_full_array_is_int32_unless_it_needs_more():
    kernel = tc.kernel(lambda n: tc.full(1, n)).on("interpreter")
    for number, dtype in (2**31 - 1, np.int32), (2**31, np.int64), (-(2**31), np.int32):
        assert kernel(number).tolist() == [number] and kernel(number).dtype == dtype
    assert run(lambda: tc.full(1, 2**63)).tolist() == [2**63]


@pytest.mark.parametrize("make", [lambda: tc.full(2, 2**64), lambda: tc.broadcast_to(-(2**64), (2,))])
def test_an_integer_beyond_64_bits_is_an_error(make):
    with pytest.raises(tc.KernelError, match="does not fit in any integer dtype"):
        on_tiles(lambda _: make(), 0)


@pytest.mark.parametrize("form", ["tc.full((), k)", "(x[0] > 0) * k"])
def test_a_counter_keeps_its_width(form):
    text = f"""
        def f(x, n):
            for _ in tc.grid():
                total = tc.int32(0)
                for k in range(n, n + 1):
                    total += {form}
                x[0] = total
    """
    kernel, x = tc.kernel(define(text)).on("interpreter"), np.ones(1, np.int64)
    kernel(x, 2**40)
    assert x == 2**40


def test_elementwise_functions_show_their_operands():
    shown = [str(inspect.signature(each)) for each in (tc.exp, tc.maximum, tc.where)]
    assert shown == ["(x, /)", "(x1, x2, /)", "(condition, x1, x2, /)"]
    with pytest.raises(tc.KernelError, match=r"tc\.exp takes 1 operand, not 2"):
        traced(lambda: tc.exp(1, 2))
    with pytest.raises(tc.KernelError, match=r"It takes \(x, /\)"):
        traced(lambda: tc.exp(x=1))
