"""One GPU."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from tilecast.devices.addresses import address_of
from tilecast.devices.cuda.driver import Context, load_driver
from tilecast.devices.cuda.graphs import GraphRunner
from tilecast.devices.cuda.launch import launcher
from tilecast.devices.cuda.memory import CudaPool
from tilecast.devices.device import Accelerator, Bytes, Device, Part, Runner
from tilecast.devices.plan import Plan, Step
from tilecast.devices.pool import Block
from tilecast.devices.shortcuts import build_ahead
from tilecast.errors import ArgumentError, DeviceError
from tilecast.ir.ops import Function
from tilecast.render.source import Source
from tilecast.targets import find_target, target_names
from tilecast.targets.target import Target
from tilecast.toolchain.nvrtc import compile_cubin, load_ahead

_PORTABLE_CLUSTER = 8
_LEAST_FLUSH = 256 << 20


class CudaDevice(Accelerator):
    target: Target
    has_addresses = pools_memory = True

    def __init__(self, index: int) -> None:
        self.name, self.index = f"cuda:{index}", index
        self._driver = load_driver()
        self._api = self._driver.api
        if index >= (count := self._driver.call("cuDeviceGetCount")):
            raise DeviceError(
                f"there is no {self.name}: this process sees {count} GPU{'s' * (count != 1)}",
                "GPUs are numbered from 0, among those that CUDA_VISIBLE_DEVICES leaves.",
            )
        self._handle = self._driver.call("cuDeviceGet", index)
        self.target = target_for(*(self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")))
        self.compiler = partial(compile_cubin, architecture=self.target.architecture)
        self._context = Context(self._driver, self._handle)
        self._pool = CudaPool(self._context)
        self._processors = self._attribute("MULTIPROCESSOR_COUNT")
        self._permitted: set[int] = set()
        load_ahead()
        build_ahead()

    def _attribute(self, name: str) -> int:
        attribute = getattr(self._api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._driver.call("cuDeviceGetAttribute", attribute, self._handle))

    @property
    def processors(self) -> int:
        return self._processors

    # Code

    def load(self, source: Source, name: str) -> Mapping[Function, Any]:
        """A module is never unloaded, because a CUDA graph may hold its functions for as long as it likes."""
        cubin = compile_cubin(source.text, self.target.architecture, name=name)
        module = self._context.call("cuModuleLoadData", cubin.image)
        return {
            function: self._context.call("cuModuleGetFunction", module, symbol.encode())
            for function, symbol in source.symbols.items()
        }

    def prepare(self, plan: Plan, binary: Mapping[Function, Any]) -> Runner:
        late = {getattr(each, "slot", None) for step in plan.steps for each in step.arguments} - {None}
        slots = len(late | set(range(len(plan.buffers))))
        launchers = []
        for step in plan.steps:
            self._permit(binary[step.function], step)
            launchers.append(launcher(self._context, plan.name, step, int(binary[step.function]), slots))

        def run(slots: Sequence[int], stream: int) -> None:
            for launch in launchers:
                launch(slots, stream)

        return launchers[0] if len(launchers) == 1 else run

    def prepare_sequence(self, parts: Sequence[Part], varying: Collection[int]) -> Runner:
        return GraphRunner(self._context, parts, varying)

    def _permit(self, function: Any, step: Step) -> None:
        """Large shared memory and large clusters must be asked for."""
        if int(function) in self._permitted:
            return
        attributes = self._api.CUfunction_attribute
        if step.shared_bytes:
            shared = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._context.call("cuFuncSetAttribute", function, shared, step.shared_bytes)
        if step.cluster > _PORTABLE_CLUSTER:
            large_clusters = attributes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            self._context.call("cuFuncSetAttribute", function, large_clusters, 1)
        self._permitted.add(int(function))

    # Memory

    def allocate(self, size: int, stream: int | None = 0) -> Block:
        """With None, the memory may be used on any stream."""
        return self._pool.allocate(size, stream)

    def copy_in(self, handle: int, data: Bytes, stream: int = 0) -> None:
        if data.size:
            self._context.call("cuMemcpyHtoDAsync", handle, address_of(data), data.size, stream)
            self.wait(stream)  # pinned memory is read only when the stream gets there

    def copy_out(self, data: Bytes, handle: int, stream: int = 0) -> None:
        if data.size:
            self._context.call("cuMemcpyDtoHAsync", address_of(data), handle, data.size, stream)
        self.wait(stream)

    def holder_of(self, address: int) -> int:
        """The index of the GPU that an address belongs to."""
        ordinal = self._api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(self._context.call("cuPointerGetAttribute", ordinal, address))

    # Streams

    def wait(self, stream: int) -> None:
        self._context.call("cuStreamSynchronize", stream)

    def order(self, earlier: int, later: int) -> None:
        """Makes one stream wait for the work that another has been given so far."""
        with self._event(self._api.CUevent_flags.CU_EVENT_DISABLE_TIMING) as event:
            self._context.call("cuEventRecord", event, earlier)
            self._context.call("cuStreamWaitEvent", later, event, 0)

    def synchronize(self) -> None:
        self._context.call("cuCtxSynchronize")

    def flush_cache(self) -> None:
        block, size = self._flushed
        self._context.call("cuMemsetD8Async", block.handle, 0, size, self.current_stream())

    def time(self, work: Callable[[], object]) -> float:
        """The GPU idles while Python launches, unless earlier work such as `flush_cache` is still running."""
        stream = self.current_stream()
        with self._event() as start, self._event() as stop:
            self._context.call("cuEventRecord", start, stream)
            work()
            self._context.call("cuEventRecord", stop, stream)
            self._context.call("cuEventSynchronize", stop)
            return float(self._context.call("cuEventElapsedTime", start, stop)) / 1000

    @cached_property
    def _flushed(self) -> tuple[Block, int]:
        size = max(4 * self._attribute("L2_CACHE_SIZE"), _LEAST_FLUSH)
        return self.allocate(size), size

    @contextmanager
    def _event(self, flags: int = 0) -> Iterator[Any]:
        event = self._context.call("cuEventCreate", int(flags))
        try:
            yield event
        finally:
            with self._context:
                self._api.cuEventDestroy(event)

    def current_stream(self) -> int:
        """The stream that the caller has chosen in PyTorch or CuPy, if any."""
        torch, cupy, stream = sys.modules.get("torch"), sys.modules.get("cupy"), 0
        if torch and torch.cuda.is_initialized():
            stream = torch.cuda.current_stream(self.index).cuda_stream
        return int(stream or (cupy.cuda.get_current_stream(self.index).ptr if cupy else 0))


def target_for(major: int, minor: int) -> Target:
    """The best target for a compute capability. A cubin also runs on the later minor versions of its major one."""
    candidates = [f"cuda:sm_{major}{minor}a", *(f"cuda:sm_{major}{each}" for each in range(minor, -1, -1))]
    known = [name for name in target_names() if name.startswith("cuda:")]
    for name in candidates:
        if name in known:
            return find_target(name)
    raise DeviceError(
        f"this GPU has compute capability {major}.{minor}, for which there is no target",
        f'The CUDA targets are {", ".join(known)}. The device "cpu" runs anywhere.',
    )


def open_device(detail: str) -> Device:
    if detail and not detail.isdecimal():
        raise ArgumentError(
            f"there is no device named 'cuda:{detail}'",
            'Write "cuda", or "cuda:1" for a GPU by its index. A target runs without a GPU as "sim:cuda:sm_90a".',
        )
    return CudaDevice(int(detail or 0))
