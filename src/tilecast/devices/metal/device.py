"""One Apple GPU."""

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from tilecast import dtypes, matrix
from tilecast.devices.argument_buffer import bound_pointers, pack_struct
from tilecast.devices.device import Accelerator, Bytes, Device, Runner
from tilecast.devices.metal.driver import APPLE6, APPLE7, SIMD_WIDTH, Gpu
from tilecast.devices.naming import index_and_target
from tilecast.devices.plan import Plan, Pointer, Step
from tilecast.errors import DeviceError, UnsupportedError
from tilecast.ir.ops import Function
from tilecast.render.source import Source
from tilecast.targets import find_target
from tilecast.targets.target import GpuTarget


@dataclass(frozen=True)
class _Memory:
    handle: Any


class MetalDevice(Accelerator):
    target: GpuTarget

    def __init__(self, name: str, gpu: Gpu, target: GpuTarget) -> None:
        self.name, self.target, self._gpu = name, target, gpu
        self._lock = threading.RLock()

    @property
    def processors(self) -> int:
        """Metal does not tell."""
        return self.target.processors

    def load(self, source: Source, name: str) -> Mapping[Function, Any]:
        if source.libraries:
            raise UnsupportedError(
                f"{name} calls into {source.libraries[0]}, which Metal cannot link",
                'Give tc.extern the function\'s text instead: source={"metal": ...}.',
            )
        return dict(zip(source.symbols, self._gpu.compile(source.text, name, list(source.symbols.values()))))

    def prepare(self, plan: Plan, binary: Mapping[Function, Any]) -> Runner:
        def run(slots: Sequence[Any], stream: int) -> None:
            with self._lock, self._gpu.encoding(plan.name, tuple(slots)) as encoder:
                for step in plan.steps:
                    self._bind(encoder, plan, step, slots)
                    self._gpu.dispatch(encoder, binary[step.function], step.blocks, step.threads)

        return run

    def _bind(self, encoder: Any, plan: Plan, step: Step, slots: Sequence[Any]) -> None:
        def address(pointer: Pointer) -> int:
            self._gpu.use(encoder, slots[pointer.slot], written=plan.buffers[pointer.slot].written)
            return int(slots[pointer.slot].gpuAddress()) + pointer.offset

        bound = bound_pointers(step)
        for number, pointer in enumerate(bound):
            # Only an empty view starts outside its buffer, and Metal refuses that even if nothing is read.
            buffer = slots[pointer.slot]
            offset = pointer.offset if 0 <= pointer.offset < buffer.length() else 0
            encoder.setBuffer_offset_atIndex_(buffer, offset, number)
        if struct := pack_struct(step, slots, address):
            self._gpu.bind_bytes(encoder, struct, len(bound))

    def allocate(self, size: int, stream: int = 0) -> _Memory:
        return _Memory(self._gpu.allocate(size))

    def copy_in(self, handle: Any, data: Bytes, stream: int = 0) -> None:
        self.synchronize()
        self._gpu.contents(handle, data.size)[:] = data

    def copy_out(self, data: Bytes, handle: Any, stream: int = 0) -> None:
        self.synchronize()
        data[:] = self._gpu.contents(handle, data.size)

    def synchronize(self) -> None:
        with self._lock:
            self._gpu.retire(wait=True)

    def time(self, work: Callable[[], object]) -> float:
        with self._lock:
            self.synchronize()
            self._gpu.seconds = 0.0
            work()
            self.synchronize()
            return self._gpu.seconds


def has_catalog_layout(gpu: Gpu) -> bool:
    """Whether threads hold the elements of a `simdgroup_matrix` that the catalog says, in two SIMD-groups."""
    types = (dtypes.float32, dtypes.float16, dtypes.bfloat16)
    numbers = np.concatenate([np.arange(64).astype(each).view(np.uint8) for each in types])
    layouts = [next(each for each in matrix.instructions("apple7") if each.a == dtype).layouts[0] for dtype in types]
    places = [each.coordinates(thread % SIMD_WIDTH, e, 2) for each in layouts for thread in range(64) for e in range(2)]
    expected = np.array([8 * row + column for row, column in places], np.float32)
    text = (resources.files("tilecast.devices.metal") / "layout.metal").read_text(encoding="utf-8")
    (pipeline,) = gpu.compile(text, "layout", ["show_layout"])
    source, held = gpu.allocate(numbers.size), gpu.allocate(expected.nbytes)
    gpu.contents(source, numbers.size)[:] = numbers
    with gpu.encoding("the test of the matrix layout") as encoder:
        for number, buffer in enumerate((source, held)):
            encoder.setBuffer_offset_atIndex_(buffer, 0, number)
        gpu.dispatch(encoder, pipeline, 1, 64)
    gpu.retire(wait=True)
    return np.array_equal(gpu.contents(held, expected.nbytes).view(np.float32), expected)


def open_device(detail: str) -> Device:
    index, chosen = index_and_target(detail, "metal")
    gpu = Gpu(index)
    if not gpu.device.supportsFamily_(APPLE6):
        raise DeviceError(f"{gpu.name} is not an Apple GPU of family 6 (the A13) or later", 'Use "opencl" or "webgpu".')
    plain = find_target("metal:apple6")
    assert isinstance(plain, GpuTarget)
    if chosen == plain:
        return MetalDevice(f"metal:{index}:apple6", gpu, plain)
    matrices = gpu.device.supportsFamily_(APPLE7)
    if matrices and not has_catalog_layout(gpu):
        warnings.warn(f"{gpu.name} lays out matrices in an unknown way, so it runs {plain.name}", stacklevel=2)
        matrices = False
    if chosen and not matrices:
        raise DeviceError(f"{gpu.name} cannot run the target {chosen.name}", f"It runs {plain.name}.")
    target = find_target("metal") if matrices else plain
    assert isinstance(target, GpuTarget)
    return MetalDevice(f"metal:{index}", gpu, target)
