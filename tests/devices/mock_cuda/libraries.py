"""As much of PyTorch and CuPy as the runtime uses, over the mock driver's memory."""

import math
import sys
from collections import namedtuple
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from tests.devices.mock_cuda.driver import BIAS

from tilecast.devices.addresses import array_at

TorchDevice = namedtuple("TorchDevice", "type index")


class Libraries:
    """Installs both modules. `streams` holds each one's current stream."""

    def __init__(self, driver):
        self.streams = streams = {"torch": 0, "cupy": 0}

        class Resident:
            def __init__(self, shape, dtype, gpu=0):
                self.shape, self.dtype, self.gpu = tuple(shape), np.dtype(dtype), gpu
                self.address = driver.allocate(gpu, max(math.prod(shape) * self.dtype.itemsize, 1))
                self.contents = array_at(self.address - BIAS, self.dtype, self.shape)
                self.strides = self.contents.strides

            @classmethod
            def of(cls, array, gpu=0):
                made = cls(array.shape, array.dtype, gpu)
                made.contents[...] = array
                return made

        class Tensor(Resident):
            is_cuda, is_nested, layout = True, False, "strided"
            device = property(lambda self: TorchDevice("cuda", self.gpu))

            def data_ptr(self):
                return self.address

            def stride(self):
                return tuple(stride // self.dtype.itemsize for stride in self.strides)

            def is_conj(self):
                return False

            is_neg = is_conj

        class CuPyArray(Resident):
            data = property(lambda self: SimpleNamespace(ptr=self.address, device_id=self.gpu))

        class Interfaced(Resident):
            stream = None

            @property
            def __cuda_array_interface__(self):
                data = self.address, False
                return {
                    "version": 3,
                    "shape": self.shape,
                    "typestr": self.dtype.str,
                    "data": data,
                    "stream": self.stream,
                }

        self.Tensor, self.CuPyArray, self.Interfaced = Tensor, CuPyArray, Interfaced
        sys.modules["torch"] = SimpleNamespace(
            Tensor=Tensor,
            device=TorchDevice,
            empty=lambda shape, dtype, device: Tensor(shape, dtype, device.index),
            strided="strided",
            version=SimpleNamespace(hip=None),
            cuda=SimpleNamespace(
                device_count=lambda: 2,
                is_initialized=lambda: True,
                current_stream=lambda _: SimpleNamespace(cuda_stream=streams["torch"]),
            ),
            _C=SimpleNamespace(
                _increment_version=lambda tensors: None,
                _cuda_getCurrentRawStream=lambda _: streams["torch"],
                _cuda_getDevice=lambda: 0,
                _dynamo=SimpleNamespace(
                    guards=SimpleNamespace(_empty_strided_cuda=lambda shape, _, dtype: Tensor(shape, dtype))
                ),
            ),
            **{name: np.dtype(name) for name in ("uint8", "float16", "float32")},
        )
        sys.modules["cupy"] = SimpleNamespace(
            ndarray=CuPyArray,
            empty=CuPyArray,
            cuda=SimpleNamespace(
                Device=nullcontext,
                runtime=SimpleNamespace(getDevice=lambda: 0),
                get_current_stream=lambda _: SimpleNamespace(ptr=streams["cupy"]),
            ),
        )
