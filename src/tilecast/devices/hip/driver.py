"""HIP's runtime on one GPU, with its failures as errors."""

import functools
import importlib
from typing import Any

from tilecast.devices.pool import Pool
from tilecast.errors import DeviceError

_WITHOUT_A_GPU = 'Without a GPU, run on "cpu", or run the HIP source on "sim:hip:gfx942".'
_HINTS = {
    "hipErrorNoDevice": f"Check `rocminfo` and HIP_VISIBLE_DEVICES. {_WITHOUT_A_GPU}",
    "hipErrorOutOfMemory": "Free other arrays on the GPU, or work on smaller ones.",
    "hipErrorIllegalAddress": 'The fault may be in earlier work. `kernel.on("sim:hip:gfx942")` shows the line.',
}


def check(status: Any, doing: str) -> None:
    if int(status):
        raise DeviceError(f"HIP reports {status.name} in {doing}", _HINTS.get(status.name))


@functools.cache
def load_runtime() -> tuple[Any, int]:
    """`hip.hip`, and the count of GPUs."""
    try:
        api = importlib.import_module("hip").hip
    except (ImportError, AttributeError) as error:  # the latter if a module of the user's is called `hip`
        raise DeviceError("the device `hip` needs hip-python", 'Install it with `pip install ".[hip]"`.') from error
    try:
        status, count = api.hipGetDeviceCount()
    except (RuntimeError, OSError) as error:
        raise DeviceError(
            "the device `hip` needs an AMD GPU, and ROCm's runtime was not found",
            f"Install ROCm 6 or later, and name its folder in ROCM_PATH unless it is /opt/rocm. {_WITHOUT_A_GPU}",
        ) from error
    check(status, "hipGetDeviceCount")
    return api, count


class Gpu:
    def __init__(self, api: Any, index: int) -> None:
        self.api, self.index = api, index

    def attempt(self, name: str, *arguments: object) -> tuple[Any, ...]:
        """A function's status and results. Each thread has a current GPU, and the caller's comes back afterwards."""
        api = self.api
        status, current = api.hipGetDevice()
        check(status, "hipGetDevice")
        if current != self.index:
            check(api.hipSetDevice(self.index)[0], "hipSetDevice")
        try:
            results = tuple(getattr(api, name)(*arguments))
            if int(results[0]):
                api.hipGetLastError()  # or the next library to ask, such as PyTorch, would take the failure for its own
            return results
        finally:
            if current != self.index:
                api.hipSetDevice(current)

    def call(self, name: str, *arguments: object) -> Any:
        """The first result of a function, if it has any."""
        status, *results = self.attempt(name, *arguments)
        check(status, name)
        return results[0] if results else None


class HipPool(Pool):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self._gpu = gpu

    def take(self, size: int, *, last_try: bool) -> int | None:
        status, memory = self._gpu.attempt("hipMalloc", size)
        if status.name == "hipErrorOutOfMemory" and not last_try:
            return None
        check(status, f"allocating {size:,} bytes")
        return int(memory)

    def free(self, address: int) -> None:
        self._gpu.call("hipFree", address)

    def synchronize(self) -> None:
        self._gpu.call("hipDeviceSynchronize")
