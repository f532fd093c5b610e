"""Laziness never shows, whoever changes the memory."""

import copy
import gc
import pickle

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tilecast as tc
import tilecast.array as xp
from tilecast import dtypes


@tc.kernel
def scale(x, factor, out=None):
    y = tc.empty(x.shape, x.dtype) if out is None else out
    for i in tc.grid(x.shape[0]):
        y[i] = x[i] * factor
    return y


def test_earlier_results_outlive_assignments(device):
    x = xp.arange(6, dtype=xp.int32, device=device)
    view, small, large = x[::2], xp.max(x), x[:, None] * x
    x[2:4] = -1
    later = x + 0
    view *= 2
    assert (int(small), large[3].tolist()) == (5, [0, 3, 6, 9, 12, 15])
    assert (later.tolist(), x.tolist(), view.tolist()) == ([0, 1, -1, -1, 4, 5], [0, 1, -2, -1, 8, 5], [0, -2, 8])


def test_overlapping_assignment_reads_first(device):
    x = xp.asarray(np.arange(3000, dtype=np.int32), device=device)
    x[1:] = x[:-1]
    np.testing.assert_array_equal(x, [0, *range(2999)])


def test_an_update_of_a_slice_is_one_kernel(counts):
    x = xp.asarray([1.0, 2.0, 3.0])
    x[1:] += 1
    assert x.tolist() == [1, 3, 4] and len(counts.launches) == 1


def test_asarray_copies_and_so_does_reading_back():
    data = np.ones(3, np.float32)
    x = xp.asarray(data)
    data[0] = np.asarray(x)[1] = 9
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("share", [xp.from_dlpack, lambda data: xp.asarray(data, copy=False)])
def test_work_on_borrowed_memory_is_done_at_once(share):
    data = np.arange(4, dtype=np.float32)
    x = share(data[::-1])
    before = x + 1
    data[0] = 9
    x += 1
    assert (before.tolist(), data.tolist()) == ([4, 3, 2, 1], [10, 2, 3, 4])


def test_two_loans_of_one_memory_may_overlap():
    data = np.arange(3000, dtype=np.float32)
    xp.from_dlpack(data)[1:] = xp.from_dlpack(data)[:-1]
    np.testing.assert_array_equal(data, [0, *range(2999)])


def test_work_on_lent_memory_is_done_at_once():
    x = xp.ones(3)
    before, lent = x * 2, np.from_dlpack(x)
    after = x * 2
    lent[0] = 5
    x *= 3
    assert (before.tolist(), after.tolist(), lent.tolist()) == ([2, 2, 2], [2, 2, 2], [15, 3, 3])


def test_read_only_memory_is_not_written():
    with pytest.raises(tc.ArgumentError, match="read-only"):
        xp.asarray(b"abc", copy=False)[0] = 1
    with pytest.raises(tc.ArgumentError, match="broadcast"):
        xp.broadcast_to(xp.ones(1), (3,))[0] = 1


def test_narrow_floats_go_to_pytorch_and_back():
    torch = pytest.importorskip("torch")
    tensor = torch.from_dlpack(xp.asarray([1.5, 2.5], dtype=xp.bfloat16)[::-1])
    assert tensor.dtype == torch.bfloat16 and xp.asarray(tensor).tolist() == [2.5, 1.5]


def test_kernels_take_arrays_where_they_are(device):
    x = xp.arange(6.0, device=device)
    before, result = x + 0, scale(x[::-2] + 1, 2.0)
    assert scale(x, 3.0, out=x) is x
    assert (type(result), result.device, result.tolist()) == (xp.Array, x.device, [12, 8, 4])
    assert (before.tolist(), x.tolist()) == ([0, 1, 2, 3, 4, 5], [0, 3, 6, 9, 12, 15])
    with pytest.raises(tc.ArgumentError, match="overlaps"):
        scale(x[1:], 1.0, out=x[:-1])


def test_kernels_mix_libraries_and_devices():
    out, x = np.zeros(3, np.float32), xp.ones(3)
    assert scale(x, 2.0, out=out) is out and out.tolist() == [2, 2, 2]
    assert scale.on("interpreter")(out, 2.0, out=x) is x and x.tolist() == [4, 4, 4]
    assert scale.on("interpreter")(x, 2.0).device == "cpu"
    assert scale.check(x, 2.0, targets="c").ok
    with pytest.raises(tc.ArgumentError, match="different devices"):
        scale(x, 1.0, out=x.to_device("interpreter"))


def test_freed_memory_is_reused(monkeypatch):
    def address():
        return np.from_dlpack(xp.ones(12345)).ctypes.data

    first = address()
    monkeypatch.setattr("tilecast.array.memory._HostMemory", lambda size: pytest.fail(f"{size} new bytes"))
    assert address() == first


def test_copies_and_pickles_are_independent():
    x = xp.asarray([[1, 2], [3, 4]]).T
    others = [copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))]
    x[...] = 0
    assert [each.tolist() for each in others] == [[[1, 3], [2, 4]]] * 3


def test_safetensors_load_in_every_dtype(tmp_path, device):
    kinds = [each for each in dtypes.ALL if each not in (*dtypes.FOUR_BIT, dtypes.complex128)]
    saved = {each.name: np.array([[1, 2, 4]]).astype(each) for each in kinds} | {"none": np.ones((0, 2))}
    safetensors.numpy.save_file(saved, tmp_path / "all.safetensors", metadata={"format": "np"})
    loaded = xp.load_safetensors(tmp_path / "all.safetensors", device=device)
    assert loaded.keys() == saved.keys()
    for name, array in saved.items():
        assert (loaded[name].dtype, loaded[name].shape) == (array.dtype, array.shape)
        assert np.asarray(loaded[name]).tobytes() == array.tobytes()


def test_packed_and_damaged_safetensors(tmp_path):
    header, path = b'{"x":{"dtype":"F4","shape":[2],"data_offsets":[0,1]}}', tmp_path / "x.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header + b"\x72")
    x = xp.load_safetensors(path)["x"]
    assert x.dtype == ml_dtypes.float4_e2m1fn and xp.astype(x, xp.float32).tolist() == [1, 6]
    path.write_bytes(path.read_bytes()[:-1])
    for wrong, message in ((path, "damaged"), (tmp_path / "missing", "cannot read")):
        with pytest.raises(tc.ArgumentError, match=message):
            xp.load_safetensors(wrong)


def test_memory_that_was_held_by_a_cycle_serves_the_next_array(device):
    """The collector finalises everything that only a cycle holds, which must not include the driver's buffer."""
    data = np.arange(12345, dtype=np.int32)
    cycle = [xp.asarray(data, device=device, copy=True)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    np.testing.assert_array_equal(np.asarray(xp.asarray(-data, device=device, copy=True)), -data)
