"""The cpu device's workers."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tests.contract import matmul
from tests.support import same, whole

import tilecast as tc
from tilecast.devices import find_device
from tilecast.devices.cpu import CpuDevice, cgroup_quota, thread_count
from tilecast.runtime import recycling
from tilecast.targets import find_target

LIFE_OF_THE_WORKERS = """
import os, pathlib, time
import numpy as np
from tests.contract import matmul

def threads():
    return set(os.listdir("/proc/self/task"))

def states(names):
    return {pathlib.Path(f"/proc/self/task/{name}/stat").read_text().rpartition(") ")[2][0] for name in names}

a, before = np.ones((400, 400), np.float32), threads()
matmul(a[:9, :9], a[:9, :9])
assert threads() == before, "small work woke a worker"
assert (matmul(a, a) == 400).all()
workers = threads() - before
assert len(workers) == 2
while states(workers) != {"S"}:
    time.sleep(0.01)
if (child := os.fork()) == 0:
    os._exit(0 if (matmul(a, a) == 400).all() and len(threads()) == 3 else 1)
assert os.waitpid(child, 0)[1] == 0
assert (matmul(a, a) == 400).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="this reads /proc")
def test_workers_start_when_needed_sleep_when_idle_and_return_after_a_fork():
    environment = os.environ | {"TILECAST_THREADS": "3", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", LIFE_OF_THE_WORKERS], env=environment, check=True, timeout=300)


@pytest.mark.parametrize("threads", [1, 5, 16])
def test_any_count_of_workers_covers_the_grid(threads, monkeypatch):
    monkeypatch.setenv("TILECAST_THREADS", str(threads))
    kernel = matmul.on(CpuDevice(f"cpu with {threads}", find_target("c:native")))
    for m, k, n in [(1001, 64, 330), (17, 300, 2500)]:
        a, b = whole(0, (m, k), np.float32), whole(1, (k, n), np.float32)
        same(kernel(a, b), a @ b)


def test_python_threads_may_call_at_once():
    def work(seed):
        a = np.full((150, 150), seed, np.float32)
        return all((matmul(a, a) == 150 * seed * seed).all() for _ in range(20))

    with ThreadPoolExecutor(20) as pool:
        assert all(pool.map(work, range(20)))


@pytest.mark.parametrize("value", ["0", "-1", "many", "1.5", "99999"])
def test_a_bad_thread_count_is_named(value, monkeypatch):
    monkeypatch.setenv("TILECAST_THREADS", value)
    with pytest.raises(tc.ArgumentError, match="TILECAST_THREADS"):
        thread_count()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, None),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu.max": "250000 100000"}, 3),
        ({"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "800000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_quotas(files, cores, tmp_path):
    paths = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": "0::/pod/job"}
    for name, text in paths.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_quota(tmp_path) == cores


def test_a_gpu_target_is_refused():
    with pytest.raises(tc.ArgumentError, match="sim:cuda:sm_80"):
        find_device("cpu:cuda:sm_80")


def test_a_large_result_is_reused_only_once_every_view_is_gone():
    a, b = np.ones((1100, 5), np.float32), np.ones((5, 1100), np.float32)
    first = matmul(a, b)
    address, corner = first.ctypes.data, first[:2, :2].T
    del first
    second = matmul(2 * a, b)
    assert second.ctypes.data != address and (corner == 5).all()
    del corner
    assert matmul(a, b).ctypes.data == address


def test_idle_results_stay_under_their_cap():
    held = [recycling.host_bytes(100 << 20) for _ in range(4)]
    del held
    assert 0 < sum(block.memory.size for block in recycling._idle) <= recycling.MOST_IDLE_BYTES


def test_there_is_one_cpu_device():
    with pytest.raises(tc.ArgumentError, match=r"(?s)no device cpu:1.*TILECAST_THREADS"):
        tc.synchronize("cpu:1")
