"""The CUDA device without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tilecast as tc
from tilecast.devices import find_device
from tilecast.devices.cuda import driver
from tilecast.devices.cuda.device import target_for
from tilecast.toolchain.host import compile_library

MOCK = Path(__file__).with_name("mock_cuda")


@pytest.mark.skipif(sys.platform != "linux", reason="the mock is found through LD_LIBRARY_PATH")
def test_scenarios_on_the_mock_driver(tmp_path):
    """cuda-bindings loads a driver once a process, so the mock needs a process of its own."""
    pytest.importorskip("cuda.bindings")
    built = compile_library((MOCK / "libcuda.c").read_text(), ["-O1"], name="libcuda")
    (tmp_path / "libcuda.so.1").write_bytes(built.read_bytes())
    search = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(MOCK / "scenarios.py")],
        env=os.environ | {"LD_LIBRARY_PATH": search, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("major", "minor", "name"),
    [(7, 5, "sm_75"), (8, 8, "sm_88"), (9, 0, "sm_90a"), (12, 1, "sm_121"), (12, 9, "sm_121")],
)
def test_the_target_follows_the_compute_capability(major, minor, name):
    assert target_for(major, minor).architecture == name


def test_an_old_gpu_is_refused():
    with pytest.raises(tc.DeviceError, match=r"compute capability 7\.0"):
        target_for(7, 0)


def test_missing_bindings_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(tc.DeviceError, match=r"pip install .*\[cuda\]"):
        driver.load_driver.__wrapped__()


def test_a_missing_gpu_names_the_way_out():
    pytest.importorskip("cuda.bindings")
    with pytest.raises(tc.DeviceError, match=r"sim:cuda|there is no cuda:99"):
        find_device("cuda:99")


def test_a_target_is_not_a_device():
    with pytest.raises(tc.ArgumentError, match="sim:cuda:sm_90a"):
        find_device("cuda:sm_90a")
