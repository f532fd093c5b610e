"""The device `hip` on the mock runtime. `test_hip.py` runs these in a process that loads the mock's library."""

import pickle

import numpy as np
import pytest
from tests import contract
from tests.devices.mock_hip.driver import CAPACITY, MISWIRED, MockRuntime
from tests.support import same, whole

import tilecast as tc
from tilecast.devices import find_device

A, B = whole(0, (24, 32), np.float16, -3, 4), whole(1, (32, 16), np.float16, -3, 4)
MOCK = MockRuntime()


@pytest.fixture(autouse=True)
def no_faults():
    yield
    assert not MOCK.faults, MOCK.faults.pop()
    assert (MOCK.gpu, MOCK.last_error) == (0, 0)


@pytest.mark.sample
@pytest.mark.parametrize("case", contract.CASES, ids=lambda case: case[0].__name__)
def test_contract(case):
    kernel, arguments, reference, bound = case
    wanted = reference(*arguments)
    assert np.linalg.norm(contract.wide(kernel.on("hip")(*arguments)) - wanted) <= bound * np.linalg.norm(wanted)


def test_each_gpu_has_its_target_and_tests_an_instruction_once():
    assert [find_device(name).target.name for name in ("hip", "hip:1")] == ["hip:gfx942", "hip:gfx1151"]
    for rows in (24, 24, 3):
        same(contract.matmul.on("hip:1")(A[:rows], B), A[:rows] @ B)
    assert [symbol for gpu, symbol in MOCK.launches if gpu == 1] == ["self_test", *["matmul_kernel"] * 3]


def test_the_compiler_caches_what_a_call_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path))
    kernel = contract.matmul.with_schedule(instruction="fma")
    pickle.loads(pickle.dumps(find_device("hip").compiler))(kernel.source("hip:gfx942", A, B), name="matmul")
    compiled = list(tmp_path.glob("*/*.hsaco"))
    kernel.on("hip")(A, B)
    assert compiled and list(tmp_path.glob("*/*.hsaco")) == compiled


def test_a_wrong_layout_is_refused_and_the_way_out_works():
    with pytest.raises(tc.DeviceError, match=r"v_mfma_f32_16x16x16f16 gives a wrong product(.|\n)*fma"):
        contract.matmul.on(f"hip:{MISWIRED}")(A, B)
    same(contract.matmul.with_schedule(instruction="fma").on(f"hip:{MISWIRED}")(A, B), A @ B)


def test_time_is_the_gpu_s_own():
    device, kernel = find_device("hip"), contract.collatz_steps.on("hip")
    device.flush_cache()
    assert device.time(lambda: kernel(np.array([6, 7], np.int32))) == pytest.approx(0.002)
    assert MOCK.calls["hipEventCreate"] == MOCK.calls["hipEventDestroy"]


def test_memory_is_reused_and_given_back_when_short():
    device = find_device("hip:1")
    first = device.allocate(CAPACITY // 2).handle
    again = device.allocate(CAPACITY // 2).handle
    assert first == again
    freed = MOCK.calls["hipFree"]
    device.allocate(CAPACITY // 4 * 3)
    assert MOCK.calls["hipFree"] > freed
    with pytest.raises(tc.DeviceError, match=r"hipErrorOutOfMemory in allocating(.|\n)*Free other"):
        device.allocate(2 * CAPACITY)


@pytest.mark.parametrize(("name", "message"), [("hip:3", "gfx1030, for which there is no"), ("hip:4", "sees 4 GPUs")])
def test_gpus_that_cannot_be_used(name, message):
    with pytest.raises(tc.DeviceError, match=message):
        find_device(name)
