"""One adapter's device and queue. Whatever goes wrong in `wgpu` leaves here as a `DeviceError`."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from tilecast.errors import DeviceError

ALIGNMENT = 16
"""Buffers hold whole vectors of four words."""

LARGEST_BINDING = (1 << 31) - ALIGNMENT
"""Kernels count bytes in 32 bits, with a sign."""

_KINDS = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
_RAISED = ("max-buffer-size", "max-storage-buffer-binding-size", "max-storage-buffers-per-shader-stage")
_AFTER_A_LOSS = "Start a new process. If the first failure was a compile, give that kernel smaller tiles or more warps."
_FEATURES = ("shader-f16", "subgroup", "subgroups", "timestamp-query")


@cache
def adapters() -> Sequence[Any]:
    """The best first. OpenGL's are left out, since it keeps too few of WGSL's promises."""
    try:
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras
    except ImportError as error:
        raise DeviceError("the wgpu package is not installed", 'Install it with `pip install ".[webgpu]"`.') from error
    if "XDG_RUNTIME_DIR" not in os.environ:
        # Mesa would look for a display to rank the adapters by, and print an error for each attempt.
        os.environ.setdefault("NODEVICE_SELECT", "1")
    with suppress(RuntimeError):  # the process may have used wgpu already
        set_instance_extras(backends=["Primary"], flags=["AutomaticTimestampNormalization"])
    found = [each for each in wgpu.gpu.enumerate_adapters_sync() if each.info["backend_type"] != "OpenGL"]
    order = {kind: place for place, kind in enumerate(_KINDS)}
    return sorted(found, key=lambda each: order.get(each.info["adapter_type"], order["Unknown"]))


def padded(size: int) -> int:
    return max(-(-size // ALIGNMENT), 1) * ALIGNMENT


@dataclass(frozen=True)
class Pipeline:
    """`group` is the layout of its one bind group."""

    handle: Any
    group: Any


class Context:
    def __init__(self, adapter: Any) -> None:
        import wgpu

        self._errors = (wgpu.GPUError, wgpu.GPUPipelineError, RuntimeError)
        self._lock = threading.RLock()
        self.usage, self.stage = wgpu.BufferUsage, wgpu.ShaderStage.COMPUTE
        self.description: str = adapter.info["device"]
        self.features = {name for name in _FEATURES if name in adapter.features}
        with self.doing("could not be opened"):
            limits = {name: adapter.limits[name] for name in _RAISED}
            self.device = adapter.request_device_sync(required_features=sorted(self.features), required_limits=limits)
        self.queue = self.device.queue
        self.largest = min(limits["max-buffer-size"], limits["max-storage-buffer-binding-size"], LARGEST_BINDING)

    @contextmanager
    def doing(self, failure: str) -> Iterator[None]:
        """Threads take turns, since `wgpu` reports an error to whichever call is under way."""
        with self._lock:
            try:
                yield
            except self._errors as error:
                message, hint = str(error).strip(), _AFTER_A_LOSS if "device is lost" in str(error) else None
                raise DeviceError(f"WebGPU on {self.description} {failure}:\n{message}", hint) from error

    def buffer(self, size: int, usage: int | None = None) -> Any:
        usage = self.usage.STORAGE if usage is None else usage
        return self.device.create_buffer(size=padded(size), usage=usage | self.usage.COPY_SRC | self.usage.COPY_DST)

    def holding(self, data: bytes) -> Any:
        buffer = self.buffer(len(data))
        self.queue.write_buffer(buffer, 0, data)
        return buffer

    def pipeline(self, module: Any, symbol: str, bindings: dict[int, str]) -> Pipeline:
        """`bindings` gives each one's type by its number."""
        entries = [{"binding": k, "visibility": self.stage, "buffer": {"type": type}} for k, type in bindings.items()]
        group = self.device.create_bind_group_layout(entries=entries)
        layout, stage = (
            self.device.create_pipeline_layout(bind_group_layouts=[group]),
            {"module": module, "entry_point": symbol},
        )
        return Pipeline(self.device.create_compute_pipeline(layout=layout, compute=stage), group)

    def dispatch(
        self, encoder: Any, pipeline: Pipeline, buffers: dict[int, Any], size: tuple[int, int], timing: dict[str, Any]
    ) -> None:
        entries = [{"binding": k, "resource": {"buffer": each}} for k, each in buffers.items()]
        commands = encoder.begin_compute_pass(**timing)
        commands.set_pipeline(pipeline.handle)
        commands.set_bind_group(0, self.device.create_bind_group(layout=pipeline.group, entries=entries))
        commands.dispatch_workgroups(*size)
        commands.end()
