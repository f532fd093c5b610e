"""The CUDA device on the mock driver. `test_cuda.py` runs these in a process that loads the mock."""

import gc
import inspect
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tests.contract import matmul
from tests.devices.mock_cuda.driver import CAPACITY, MockDriver
from tests.devices.mock_cuda.libraries import Libraries

import tilecast as tc
import tilecast.array as xp
from tilecast.devices import find_device
from tilecast.devices.cuda.launch import encode_tensor_map
from tilecast.devices.plan import MappedTensor, Pointer

DRIVER = MockDriver()
DRIVER.attach()
LIBRARIES = Libraries(DRIVER)
Tensor, CuPyArray, Interfaced = LIBRARIES.Tensor, LIBRARIES.CuPyArray, LIBRARIES.Interfaced
X = np.arange(64, dtype=np.float32)


@pytest.fixture(autouse=True)
def tidy_driver():
    yield
    LIBRARIES.streams.update(torch=0, cupy=0)
    tc.synchronize()
    faults, DRIVER.faults = DRIVER.faults, []
    assert not faults, "\n".join(faults)
    assert not DRIVER.contexts and not DRIVER.events


@tc.kernel
def scale(x, factor, out=None):
    y = tc.empty(x.shape, x.dtype) if out is None else out
    for i in tc.grid(x.shape[0]):
        y[i] = x[i] * factor
    return y


@tc.kernel
def two_passes(x, shift):
    between, y = tc.empty(x.shape, x.dtype), tc.empty(x.shape, x.dtype)
    for i in tc.grid(x.shape[0]):
        between[i] = x[i] + shift
    tail, y = between[4:], y[4:]
    for i in tc.grid(tail.shape[0]):
        y[i] = tail[i] * 2
    return y


def test_the_compiler_caches_what_a_call_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path))
    kernel = scale.with_schedule(tiles={"i": 32})
    pickle.loads(pickle.dumps(find_device("cuda").compiler))(kernel.source("cuda:sm_90a", X, 2.0), name="scale")
    compiled = list(tmp_path.glob("*/*.cubin"))
    kernel.on("cuda")(X, 2.0)
    assert compiled and list(tmp_path.glob("*/*.cubin")) == compiled


def test_devices_take_their_targets_from_the_driver():
    assert find_device("cuda") is find_device("cuda:0")
    assert [find_device(f"cuda:{index}").target.name for index in (0, 1)] == ["cuda:sm_90a", "cuda:sm_80"]
    with pytest.raises(tc.DeviceError, match="sees 2 GPUs"):
        find_device("cuda:2")


def test_host_arrays_are_copied_in_and_out():
    np.testing.assert_array_equal(scale.on("cuda")(X, 3.0), X * 3)
    both = np.stack([X, -X], axis=1)
    column = both[::-1, 1]
    assert scale.on("cuda")(both[:, 0], 2.0, out=column) is column
    np.testing.assert_array_equal(both, np.stack([X, X[::-1] * 2], axis=1))
    assert scale.on("cuda")(X[:0], 3.0).shape == (0,)


def test_scratch_offsets_and_integers_reach_the_kernels():
    for shift in (5, -7):
        np.testing.assert_array_equal(two_passes.on("cuda")(X, shift), (X[4:] + shift) * 2)


@pytest.mark.parametrize(("kind", "library"), [(Tensor, "torch"), (CuPyArray, "cupy")])
def test_a_repeated_call_is_one_launch_on_the_current_stream(kind, library):
    x = kind.of(X)
    scale(x, 1.0)
    DRIVER.contexts.append(100)  # as those libraries leave it
    before, LIBRARIES.streams[library] = DRIVER.calls.copy(), 0x70
    y = scale(x, 2.5)
    DRIVER.contexts.pop()
    assert DRIVER.calls - before == Counter(cuLaunchKernelEx=1)
    assert DRIVER.launches[-1] == (0, 0x70)
    tc.synchronize("cuda")
    assert type(y) is kind
    np.testing.assert_array_equal(y.contents, X * 2.5)


def test_a_new_integer_reaches_the_kernel_through_the_same_plan():
    x, kernel = Tensor.of(X), tc.kernel(scale)
    results = {factor: kernel(x, factor) for factor in (3, -5, 1 << 33)}
    tc.synchronize("cuda")
    for factor, result in results.items():
        np.testing.assert_array_equal(result.contents, X * factor)
    assert len(kernel._plans) == 1


def test_two_libraries_streams_are_ordered():
    LIBRARIES.streams.update(torch=0x70, cupy=0x80)
    middle = scale(CuPyArray.of(X), 2.0)
    into = Tensor.of(X * 0)
    scale(Tensor.of(X), 0.0, out=into)
    last = scale(scale(middle, 3.0, out=into), 5.0)
    find_device("cuda").wait(0x70)
    np.testing.assert_array_equal(last.contents, X * 30)


def test_a_launch_finds_its_context_on_any_thread_and_gpu():
    x, other = Tensor.of(X), Tensor.of(X, gpu=1)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda factor: scale(x, float(factor)), range(8)))
    DRIVER.contexts.append(100)
    results.append(scale(other, 8.0))
    assert DRIVER.contexts.pop() == 100
    tc.synchronize()
    for factor, result in enumerate(results):
        np.testing.assert_array_equal(result.contents, X * factor)
    assert results[-1].gpu == 1
    with pytest.raises(tc.ArgumentError, match="`x` on cuda:0, `out` on cuda:1"):
        scale(x, 1.0, out=other)
    with pytest.raises(tc.ArgumentError, match="`x` is on cuda:0, and the kernel runs on interpreter"):
        scale.on("interpreter")(x, 1.0)


def test_other_producers_get_finished_results_that_kernels_take_again():
    class Exported:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x = Interfaced.of(X)
    x.stream = 0x90
    y = scale(x, 2.0)
    assert DRIVER.launches[-1] == (0, 0x90) and not DRIVER.queues[0, 0x90]
    assert (y.shape, y.dtype, y.device) == ((64,), tc.float32, "cuda:0")
    np.testing.assert_array_equal(np.asarray(scale(Exported(scale(y, 3.0)), 5.0)), X * 30)
    np.testing.assert_array_equal(np.asarray(two_passes(y, 1)), (X[4:] * 2 + 1) * 2)


def test_the_pool_reuses_memory_and_gives_it_up_when_short():
    device = find_device("cuda")
    address = device.allocate(CAPACITY // 2).handle
    assert device.allocate(CAPACITY // 2).handle == address
    held = device.allocate(CAPACITY * 3 // 4)
    with pytest.raises(tc.DeviceError, match="OUT_OF_MEMORY in allocating"):
        device.allocate(CAPACITY // 2)
    del held
    gc.collect()
    assert device.allocate(CAPACITY // 2).handle


def test_time_is_taken_on_the_callers_stream():
    x, LIBRARIES.streams["torch"] = Tensor.of(X), 0x70
    scale(x, 1.0)
    assert find_device("cuda").time(lambda: (scale(x, 1.0), scale(x, 1.0))) == pytest.approx(0.002)


@pytest.mark.parametrize(
    ("itemsize", "shape", "strides", "box", "swizzle", "sent"),
    [
        (2, (72, 130), (2, 144), (64, 128), 128, (2, 144)),
        (8, (100,), (8,), (16,), 0, (8,)),
        (1, (40, 1, 2, 3, 4), (1, 40, 48, 96, 288), (32, 1, 1, 1, 1), 32, (1, 48, 48, 96, 288)),
    ],
)
def test_tensor_maps_are_encoded_as_the_driver_requires(itemsize, shape, strides, box, swizzle, sent):
    context = find_device("cuda")._context
    tensor = MappedTensor(Pointer(0), itemsize, shape, strides, box, swizzle)
    assert len(encode_tensor_map(context, tensor, 4096)) == 128
    assert DRIVER.tensor_maps[-1] == (4096, itemsize, shape, sent, box, swizzle)
    with pytest.raises(tc.DeviceError, match="INVALID_VALUE in encoding"):
        encode_tensor_map(context, tensor, 4100)


@pytest.mark.parametrize("native", [True, False])
def test_a_matrix_product_follows_its_arrays_to_new_addresses(native, monkeypatch):
    if not native:
        monkeypatch.setattr("tilecast.devices.cuda.launch.shortcut", lambda *_: None)
    matmul._plans.clear()
    matmul._repeats.clear()
    random = np.random.default_rng(0)
    for _ in range(2):
        a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((128, 128), (128, 256)))
        x, y = Tensor.of(a), Tensor.of(b)
        c = matmul(x, y)
        encoded = len(DRIVER.tensor_maps)
        matmul(x, y, out=c)
        known = len(DRIVER.tensor_maps)
        matmul(x, y, out=c)
        assert len(DRIVER.tensor_maps) == known
        assert {x.address, y.address} <= {address for address, *_ in DRIVER.tensor_maps[:encoded]}
        tc.synchronize("cuda")
        np.testing.assert_array_equal(c.contents, a.astype(np.float32) @ b.astype(np.float32))
    assert {inspect.isbuiltin(prepared.run) for prepared in matmul._plans.values()} == {native}


def test_a_jitted_function_becomes_a_graph_that_new_numbers_and_results_reuse():
    history = xp.zeros((8, 64), device="cuda")

    @xp.jit
    def step(x, row, factor):
        for _ in range(8):
            x = scale(x, 1.0) + factor
        history[row] = x
        return scale(x, 2.0)

    x, before = xp.asarray(X, device="cuda"), Counter(DRIVER.calls)
    results = [step(x, row, row / 2) for row in range(8)]
    calls = DRIVER.calls - before
    assert (calls["cuGraphInstantiateWithFlags"], calls["cuGraphLaunch"]) == (1, 7)
    expected = X + 4 * np.arange(8)[:, None]
    np.testing.assert_array_equal(history, expected)
    np.testing.assert_array_equal(np.stack(results), 2 * expected)


def test_lazy_arrays_share_gpu_memory_with_other_libraries():
    x = xp.asarray(X, device="cuda:1")
    doubled, shared = (
        x * 2,
        xp.from_dlpack(type("Lender", (), {"__dlpack__": x.__dlpack__, "__dlpack_device__": x.__dlpack_device__})()),
    )
    shared[1:] = 5
    assert shared.device == "cuda:1" and x.__cuda_array_interface__["shape"] == (64,)
    np.testing.assert_array_equal(doubled, 2 * X)
    np.testing.assert_array_equal(x, [0, *[5] * 63])
    np.testing.assert_array_equal(scale(x[60:], 2.0), [10] * 4)
