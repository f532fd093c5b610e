"""The HIP device without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tilecast as tc
from tilecast.devices import find_device
from tilecast.devices.hip import driver
from tilecast.toolchain.host import compile_library

MOCK = Path(__file__).with_name("mock_hip")


@pytest.mark.parametrize("tier", ["not sample", pytest.param("sample", marks=pytest.mark.sample)])
def test_scenarios_on_the_mock_runtime(tmp_path, tier):
    """hip-python loads a runtime once a process, so the mock needs a process of its own."""
    pytest.importorskip("hip")
    built = compile_library((MOCK / "libamdhip64.c").read_text(), ["-O1"], name="libamdhip64")
    (tmp_path / "libamdhip64.so").write_bytes(built.read_bytes())
    search = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", tier, str(MOCK / "scenarios.py")],
        env=os.environ | {"LD_LIBRARY_PATH": search, "ROCM_PATH": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_missing_bindings_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "hip", None)
    with pytest.raises(tc.DeviceError, match=r"pip install .*\[hip\]"):
        driver.load_runtime.__wrapped__()


def test_a_missing_gpu_names_the_way_out():
    pytest.importorskip("hip")
    with pytest.raises(tc.DeviceError, match=r"sim:hip|there is no hip:99"):
        find_device("hip:99")


def test_a_target_is_not_a_device():
    with pytest.raises(tc.ArgumentError, match="sim:hip:gfx942"):
        find_device("hip:gfx942")
