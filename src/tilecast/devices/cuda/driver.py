"""The CUDA driver, with its failures as errors."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from tilecast.errors import DeviceError

_WITHOUT_A_GPU = 'Without a GPU, run on "cpu", or run the CUDA source on "sim:cuda:sm_90a".'
_HINTS = {
    "CUDA_ERROR_NO_DEVICE": f"Check `nvidia-smi` and CUDA_VISIBLE_DEVICES. {_WITHOUT_A_GPU}",
    "CUDA_ERROR_OUT_OF_MEMORY": "Free other arrays on the GPU, or work on smaller ones.",
    "CUDA_ERROR_NOT_INITIALIZED": "CUDA does not survive a fork. Start worker processes with the `spawn` method.",
    "CUDA_ERROR_INVALID_IMAGE": "The driver may be older than NVRTC. CUDA 13 needs driver 580 or later.",
    "CUDA_ERROR_ILLEGAL_ADDRESS": 'The fault may be in earlier work. `kernel.on("sim:cuda:sm_90a")` shows the line.',
}
_FUNCTION_VERSION = 12000
_LEGACY_STREAM_FUNCTIONS = 1  # stream 0 is the legacy default stream, as it is for PyTorch and CuPy


class Driver:
    """`api` is `cuda.bindings.driver`."""

    def __init__(self, api: Any) -> None:
        self.api = api
        self._addresses: dict[str, int] = {}

    def call(self, name: str, *arguments: object) -> Any:
        """The first result of a driver function, if it has any."""
        status, *results = getattr(self.api, name)(*arguments)
        self.check(status, name)
        return results[0] if results else None

    def check(self, status: int, doing: str) -> None:
        if status:
            names = {int(each): each.name for each in self.api.CUresult}
            name = names.get(int(status), f"error {int(status)}")
            raise DeviceError(f"CUDA reports {name} in {doing}", _HINTS.get(name))

    def address(self, name: str) -> int:
        """Where a driver function starts."""
        if name not in self._addresses:
            address = self.call("cuGetProcAddress", name.encode(), _FUNCTION_VERSION, _LEGACY_STREAM_FUNCTIONS)
            if not address:
                raise DeviceError(f"the NVIDIA driver has no {name}", "Install driver 580 or later.")
            self._addresses[name] = int(address)
        return self._addresses[name]

    def native(self, name: str) -> Callable[..., int]:
        """A function for ctypes to call directly. It converts nothing: every argument must be a ctypes value."""
        function: Callable[..., int] = ctypes.CFUNCTYPE(ctypes.c_int)(self.address(name))
        return function


class Context:
    """A GPU's primary context. Within `with`, it is the calling thread's; the caller's own comes back afterwards."""

    def __init__(self, driver: Driver, device: Any) -> None:
        self.driver = driver
        self._handle = driver.call("cuDevicePrimaryCtxRetain", device)

    def __enter__(self) -> None:
        self.driver.call("cuCtxPushCurrent", self._handle)

    def __exit__(self, *_: object) -> None:
        self.driver.api.cuCtxPopCurrent()

    def call(self, name: str, *arguments: object) -> Any:
        with self:
            return self.driver.call(name, *arguments)


@functools.cache
def load_driver() -> Driver:
    try:
        from cuda.bindings import driver as api
    except ImportError as error:
        raise DeviceError(
            "the device `cuda` needs cuda-bindings", 'Install it with `pip install ".[cuda]"`.'
        ) from error
    driver = Driver(api)
    try:
        driver.call("cuInit", 0)
    except (RuntimeError, OSError) as error:
        raise DeviceError(
            "the device `cuda` needs an NVIDIA GPU, and no NVIDIA driver was found",
            f"Install driver 580 or later. {_WITHOUT_A_GPU}",
        ) from error
    return driver
