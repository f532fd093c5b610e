"""Forks, spawned workers, signals, and what a long-lived process holds on to."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tests.contract import matmul
from tests.processes import finish, python, start
from tests.runtime.kernels import scale
from tests.support import sampled

import tilecast as tc
from tilecast.devices.cpu import CpuDevice
from tilecast.ir import values
from tilecast.targets import find_target
from tilecast.toolchain import host

X = np.arange(100, dtype=np.float32)
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these fork, send signals and read /proc")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_may_compile_what_another_thread_was_compiling_at_the_fork():
    parent, inside, forked = os.getpid(), threading.Event(), threading.Event()

    def pause():
        with open(os.devnull):  # `with` makes Python itself run this
            if os.getpid() == parent:
                inside.set()
                forked.wait(60)

    @tc.kernel
    def slow(x):
        pause()
        return scale(x)

    def call():
        np.testing.assert_array_equal(slow(X), 2 * X)

    thread, child = threading.Thread(target=call), multiprocessing.get_context("fork").Process(target=call)
    thread.start()
    inside.wait(60)
    child.start()
    forked.set()
    thread.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.sample
def test_a_spawned_worker_takes_a_kernel_and_returns_its_result_or_its_error():
    a, kernel = X.reshape(10, 10), matmul.on("cpu").with_schedule(tiles={"i": 6})
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal([pool.submit(kernel, a, a).result(), kernel(a, a)], [a @ a] * 2)
        with pytest.raises(tc.ArgumentError) as here:
            kernel(a, a[:3])
        assert str(pool.submit(kernel, a, a[:3]).exception()) == str(here.value)


@tc.kernel
def churn(y, steps):
    for p in tc.grid(tc.each(len(y))):
        value = y[p]
        for _ in range(steps):
            value = value * value % 1009 + 2
        y[p] = value


@pytest.fixture
def on_timer():
    """Calls a handler after 20 ms of the process's own work."""
    before = signal.getsignal(signal.SIGVTALRM)
    yield lambda handler: (signal.signal(signal.SIGVTALRM, handler), signal.setitimer(signal.ITIMER_VIRTUAL, 0.02))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_a_long_kernel_and_the_next_call_is_right(threads, monkeypatch, on_timer):
    monkeypatch.setenv("TILECAST_THREADS", str(threads))
    kernel, y = churn.on(CpuDevice(f"cpu with {threads}", find_target("c:native"))), np.zeros(4000, np.int32)
    kernel(y, 0)

    def once_it_has_begun(*arguments):
        signal.default_int_handler(*arguments) if y.any() else on_timer(once_it_has_begun)

    on_timer(once_it_has_begun)
    with pytest.raises(KeyboardInterrupt):
        kernel(y, 2_000_000)
    assert 0 < np.count_nonzero(y) < len(y)
    y[:] = 0
    kernel(y, 2)
    assert (y == 6).all()


def test_a_handler_that_raises_nothing_lets_the_kernel_finish(on_timer):
    y, seen = np.zeros(64, np.int32), []
    churn(y, 0)
    on_timer(lambda *_: seen.append(tc.kernel(scale)(X)[1]))
    churn(y, 500_000)
    assert seen == [2] and y.all()


def test_ctrl_c_during_a_compile_leaves_the_kernel_usable(tmp_path, monkeypatch):
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path))
    kernel = tc.kernel(scale)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(host, "run_tool", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        kernel(X)
    assert list(tmp_path.iterdir()) == []
    np.testing.assert_array_equal(kernel(X), 2 * X)


SEARCH = """
import os, signal, numpy as np
from tests.contract import matmul
from tilecast.tuning.search import Search

signal.signal(signal.SIGINT, signal.default_int_handler)
Search.record = lambda *_: os.killpg(0, signal.SIGINT)  # as a terminal would, once the search is under way
a = np.ones((64, 64), np.float32)
try:
    matmul.tune(a, a, budget=300)
except KeyboardInterrupt:
    print("stopped, with the children", open(f"/proc/self/task/{os.getpid()}/children").read().split())
assert (matmul(a, a) == 64).all()
"""


@pytest.mark.sample
def test_ctrl_c_stops_a_search_and_its_worker(tmp_path):
    environment = {"TILECAST_TUNING": str(tmp_path / "tuning.json")}
    printed = finish(start("-c", SEARCH, environment=environment, start_new_session=True))
    assert printed == "stopped, with the children []\n"


def held():
    gc.collect()
    libraries = [
        line
        for line in Path("/proc/self/maps").read_text().splitlines()
        if "/tilecast-" in line and "cpu_pool" not in line
    ]
    return {"files": len(os.listdir("/proc/self/fd")), "threads": threading.active_count(), "maps": len(libraries)}


def traced_bytes():
    """Apart from two things that have a bound: the latest constants, and Python's table of interned names."""
    values._constant.cache_clear()
    while gc.collect():  # what a weak key held is garbage only once the key has been collected
        pass
    traces = tracemalloc.take_snapshot().traces
    return sum(each.size for each in traces if each.size < 100_000 or "pathlib" not in each.traceback[0].filename)


def growth(work, count):
    """The bytes that Python holds after `count` pieces of work, beyond what it held after a tenth as many."""
    work(0)
    tracemalloc.start()
    try:
        for number in range(count // 10):
            work(number)
        before, earlier = held(), traced_bytes()
        for number in range(count // 10, count):
            work(number)
        assert held() == before
        return traced_bytes() - earlier
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("calls", [3000, pytest.param(100_000, marks=pytest.mark.long)])
def test_calls_leak_nothing(calls):
    kernel = tc.kernel(scale)
    assert growth(lambda number: kernel(X[: 1 + number % 7], number + 0.5), calls) < 30_000


@pytest.mark.parametrize("kernels", [sampled(20), pytest.param(1000, marks=pytest.mark.long)])
def test_dropped_kernels_leak_nothing(kernels):
    def compile_one(number):
        assert tc.kernel(lambda x: scale(x, number))(X)[1] == number

    assert growth(compile_one, kernels) < 150_000


def test_a_kernel_is_unloaded_once_it_is_dropped():
    before, kernel = held(), tc.kernel(scale)
    kernel(X)
    assert held()["maps"] > before["maps"]
    del kernel
    assert held()["maps"] == before["maps"]


def test_a_result_too_large_for_memory_is_an_error_on_a_repeated_call_too(monkeypatch):
    def refuse(*_):
        raise MemoryError

    kernel, large = tc.kernel(scale), np.ones(1 << 21, np.float32)
    assert kernel(large)[-1] == 2
    with monkeypatch.context() as patch, pytest.raises(tc.DeviceError, match="no room for the 8,388,608 bytes of y"):
        patch.setattr("tilecast.runtime.recycling._take", refuse)
        kernel(large)
    assert kernel(large)[-1] == 2


KERNEL = """
import numpy as np, tilecast as tc

@tc.kernel
def shifted(x):
    y = tc.empty(x.shape, x.dtype)
    for i in tc.grid(len(x)):
        y[i] = x[i] + 1
    return y
"""


@pytest.mark.sample
def test_python_c():
    assert python("-c", KERNEL + "print(shifted(np.arange(2)))") == "[1 2]\n"


@pytest.mark.sample
def test_cells_of_ipython_and_so_of_jupyter(tmp_path):
    pytest.importorskip("IPython")
    cells = [
        f"%pwd\n{KERNEL}",
        "print(shifted(np.arange(2)))",
        f"%%capture\n{KERNEL.replace('+ 1', '+ 2')}",
        "print(shifted(np.arange(2)))",
        f"import asyncio\nawait asyncio.sleep(0)\n{KERNEL.replace('+ 1', '+ step(1)')}\nstep = lambda n: n + 2",
        "print(shifted(np.arange(2)))",
        "def step(n):\n    return n + 3",
        "print(shifted(np.arange(2)))",
    ]
    shell = "from IPython import InteractiveShell\nshell = InteractiveShell.instance()\n"
    script = shell + f"for cell in {cells}:\n    shell.run_cell(cell, store_history=True)"
    assert python("-c", script, environment={"IPYTHONDIR": str(tmp_path)}) == "[1 2]\n[2 3]\n[3 4]\n[4 5]\n"
