"""DLPack's rules, as a producer and as a consumer."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import tilecast as tc
import tilecast.array as xp
from tilecast.array.exchange import dlpack_device
from tilecast.devices.device import Accelerator
from tilecast.runtime import dlpack

READ_ONLY, COPIED = 1, 2
X = np.arange(4, dtype=np.float32)

pytestmark = pytest.mark.skipif(not dlpack.has_flags((1, 0)), reason="this NumPy makes no versioned capsules")


def contents(capsule):
    return dlpack._Versioned.from_address(dlpack._capsule_pointer(capsule, b"dltensor_versioned"))


def producer(capsule):
    return SimpleNamespace(__dlpack__=capsule, __dlpack_device__=X.__dlpack_device__)


def frozen():
    return xp.asarray(b"abcd", copy=False)


@pytest.mark.parametrize(
    ("make", "copy", "flags"),
    [
        (lambda: xp.asarray(X), None, 0),
        (lambda: xp.asarray(X), True, COPIED),
        (lambda: xp.asarray(X)[::-1], None, COPIED),
        (frozen, None, READ_ONLY),
        (frozen, True, COPIED),
    ],
)
def test_a_capsule_says_what_it_is(make, copy, flags):
    capsule = make().__dlpack__(max_version=(1, 1), copy=copy)
    assert (contents(capsule).major, contents(capsule).minor, contents(capsule).flags) == (1, 1, flags)


def test_an_old_consumer_cannot_write_read_only_memory():
    x = frozen()
    copied = dlpack.read(x.__dlpack__())
    assert copied.address != np.from_dlpack(x).ctypes.data and copied.window().tobytes() == b"abcd"
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)


def test_an_empty_array_has_no_address():
    empty = xp.asarray(X)[2:2]
    capsule = empty.__dlpack__(max_version=(1, 1))
    assert contents(capsule).tensor.data == 0
    assert np.from_dlpack(empty).shape == xp.from_dlpack(producer(empty.__dlpack__)).shape == (0,)


@pytest.mark.parametrize(("device_type", "is_host"), [(3, True), (11, True), (8, False), (10, False)])
def test_pinned_memory_is_the_hosts(device_type, is_host):
    capsule = X.__dlpack__(max_version=(1, 0))
    contents(capsule).tensor.device_type = device_type
    if is_host:
        assert xp.from_dlpack(producer(lambda **_: capsule)).tolist() == X.tolist()
    else:
        with pytest.raises(tc.ArgumentError, match=f"device type {device_type}"):
            dlpack.read(capsule)


def test_a_producer_that_refuses_gives_an_error_of_ours():
    with pytest.raises(tc.ArgumentError, match=r"cannot be shared through DLPack.*byte order"):
        dlpack.request(producer(X.astype(">f4").__dlpack__))


@pytest.mark.parametrize(
    ("name", "place"), [("hip:1", (10, 1)), ("metal:0:apple6", (8, 0)), ("webgpu", (15, 0)), ("webgpu:wgsl", (15, 0))]
)
def test_a_device_gives_its_type_and_index(name, place):
    device = mock.Mock(Accelerator)
    device.name = name
    assert dlpack_device(device) == place
