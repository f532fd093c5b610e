"""What docs/limits.md allows works, and what lies past it is refused, within a cap on memory and time."""

import sys

import numpy as np
import pytest
from tests.processes import python
from tests.support import define, sampled

import tilecast as tc
from tilecast.language import limits

X = np.ones(5, np.float32)
HELPERS = """
def calls(v, n):
    return v if n == 0 else calls(v + 1, n - 1)

def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
"""


def kernel_of(*lines, params="x"):
    body = "".join(f"        {line}\n" for line in lines)
    start = f"def k({params}):\n    y = tc.empty(x.shape, x.dtype)\n    for i in tc.grid(len(x)):\n        v = x[i]\n"
    return tc.kernel(define(f"{HELPERS}{start}{body}        y[i] = v\n    return y\n", np=np)["k"])


# Each gives a kernel that makes n + 1 of ones, and its arguments.


def statements(n):
    return kernel_of(*["v = v + 1"] * n), [X]


def unrolled(n):
    return kernel_of(f"v = sum((v * 1 for _ in range({n})), v)"), [X]


def terms(n):
    return kernel_of("v = v" + " + v" * n), [X]


def branches(n):
    tests = [f"elif x[0] == {n - k}: v = v + x[i] * {k + 1}" for k in range(1, n)]
    return kernel_of("if x[0] < 0: pass", *tests), [X]


def reductions(n):
    return kernel_of(*["v = tc.max(v) + x[i]"] * n), [X]


def calls(n):
    return kernel_of(f"v = calls(v, {n})"), [X]


def arguments(n):
    names = [f"a{k}" for k in range(n)]
    return kernel_of(*(f"v += {name}[i]" for name in names), params=", ".join(["x", *names])), [X] * (n + 1)


def table(n):
    return kernel_of(f"v += tc.constant(np.arange(1, {n} + 1, dtype=np.float32))[i.index * 0 + {n - 1}]"), [X]


def tile(n):
    return kernel_of("v += tc.max(tc.cumulative_sum(row[:]))", params="x, row"), [X, np.broadcast_to(X[0], n)]


def recursion(n):
    return kernel_of(f"v += fibonacci({n})"), [X]


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (terms, 500),
        (calls, 30),
        (tile, 16384),
        sampled(branches, 64),
        sampled(arguments, 200),
        pytest.param(statements, 5000, marks=pytest.mark.long),
        pytest.param(unrolled, 15_000, marks=pytest.mark.long),
        pytest.param(table, limits.LARGEST_TABLE, marks=pytest.mark.long),
    ],
)
def test_below_a_limit(make, size):
    kernel, given = make(size)
    assert kernel(*given).tolist() == [size + 1] * len(X)
    assert "__global__" in kernel.source("cuda:sm_90a", *given)


def test_any_rank_that_numpy_has():
    def increment(x):
        for indices in tc.grid(*x.shape):
            x[indices] += 1

    x = np.zeros((2, 3, *[1] * 60, 2, 3), np.int32)
    tc.kernel(increment)(x)
    assert x.sum() == x.size


@pytest.mark.parametrize(
    ("make", "size", "message"),
    [
        (unrolled, 10**9, "more than 500 operations"),
        (recursion, 30, "more than 500 statements"),
        (terms, 2000, "nested too deep"),
        (branches, 400, "nested too deep"),
        (calls, 50, "nested more than 40 deep"),
        (table, limits.LARGEST_TABLE + 1, "Pass it as an argument"),
        (tile, 10**9, "tc.tiles"),
    ],
)
def test_past_a_limit(make, size, message, monkeypatch):
    if "500" in message:
        monkeypatch.setattr(limits, "MOST_OPERATIONS", 500)
        monkeypatch.setattr(limits, "MOST_STATEMENTS", 500)
    kernel, given = make(size)
    for target in ("c", "cuda:sm_90a"):
        with pytest.raises(tc.Error, match=message):
            kernel.source(target, *given)


def test_a_tile_too_large_is_the_kernels_fault_on_every_target():
    kernel, given = tile(10**8)
    for target in ("c", "cuda:sm_90a", "wgsl"):
        with pytest.raises(tc.KernelError, match=r"tc\.tiles"):
            kernel.source(target, *given)


CAPPED = """
import os, resource, runpy, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
cases = runpy.run_path(sys.argv[1])
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for name, size in ("unrolled", 10**9), ("recursion", 35), ("tile", 10**9):
    kernel, given = cases[name](size)
    try:
        kernel(*given)
    except cases["tc"].Error as error:
        print(error.message)
"""


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="this sets Linux's limits")
def test_refusals_fit_a_cap_on_memory_and_time():
    operations, statements, tile = python("-c", CAPPED, __file__).splitlines()
    assert "32,768 operations" in operations and "65,536 statements" in statements and "MiB" in tile


@pytest.mark.sample
@pytest.mark.parametrize("target", ["c:x86-64-v3", "cuda:sm_90a"])
@pytest.mark.parametrize(("make", "size"), [(statements, 50), (reductions, 10), (arguments, 10)])
def test_the_compilers_work_grows_in_step_with_the_kernel(make, size, target):
    def calls_made(n):
        kernel, given = make(n)
        count, earlier = 0, sys.getprofile()

        def counted(*_):
            nonlocal count
            count += 1

        sys.setprofile(counted)
        try:
            kernel.source(target, *given)
        finally:
            sys.setprofile(earlier)
        return count

    make(1)[0].source(target, *make(1)[1])
    assert calls_made(10 * size) < 13 * calls_made(size)
