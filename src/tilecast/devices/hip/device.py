"""One AMD GPU."""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from tilecast.devices.addresses import address_of
from tilecast.devices.device import Accelerator, Bytes, Device, Runner
from tilecast.devices.hip.driver import Gpu, HipPool, check, load_runtime
from tilecast.devices.hip.self_test import SelfTest, self_test_source
from tilecast.devices.plan import Plan, Pointer, Scalar, word
from tilecast.devices.pool import Block
from tilecast.errors import ArgumentError, DeviceError, UnsupportedError
from tilecast.ir.ops import Function
from tilecast.matrix.amd.steps import Steps
from tilecast.render.amdgcn import steps_in
from tilecast.render.source import Source
from tilecast.targets import find_target, target_names
from tilecast.targets.target import GpuTarget
from tilecast.toolchain.amdgpu import compile_code_object

_CELL_BYTES = 16
_FLUSH_BYTES = 512 << 20  # twice the largest Infinity Cache


class HipDevice(Accelerator):
    target: GpuTarget

    def __init__(self, index: int) -> None:
        self.name = f"hip:{index}"
        api, count = load_runtime()
        if index >= count:
            raise DeviceError(
                f"there is no {self.name}: this process sees {count} GPU{'s' * (count != 1)}",
                "GPUs are numbered from 0, among those that HIP_VISIBLE_DEVICES leaves.",
            )
        self._gpu = Gpu(api, index)
        properties = self._gpu.call("hipGetDeviceProperties", index)
        self.target = target_for(properties.gcnArchName.partition("\0")[0])
        self.compiler = partial(compile_code_object, architecture=self.target.architecture)
        self._processors = int(properties.multiProcessorCount)
        self._pool = HipPool(self._gpu)
        self._images: list[bytes] = []
        self._tested: set[Steps] = set()

    @property
    def processors(self) -> int:
        return self._processors

    # Code

    def load(self, source: Source, name: str) -> Mapping[Function, Any]:
        if source.libraries:
            raise UnsupportedError(
                f"{name} calls into {source.libraries[0]}, which the device `hip` cannot link",
                'Give tc.extern the function\'s text instead: source={"hip": ...}.',
            )
        for steps in dict.fromkeys(each for function in source.symbols for each in steps_in(function)):
            self._test(Steps(steps.instruction, file=steps.file))
        return dict(zip(source.symbols, self._functions(source.text, name, list(source.symbols.values()))))

    def _functions(self, text: str, name: str, symbols: Sequence[str]) -> list[Any]:
        """A module is never unloaded. HIP may read its image as late as the first launch, so that stays too."""
        image = compile_code_object(text, self.target.architecture, name=name).image
        self._images.append(image)
        module = self._gpu.call("hipModuleLoadData", image)
        return [self._gpu.call("hipModuleGetFunction", module, symbol.encode()) for symbol in symbols]

    def _test(self, steps: Steps) -> None:
        """Before an instruction's first use, checks that this GPU lays out its operands as the catalog says."""
        if steps in self._tested:
            return
        test, name = SelfTest(steps), "self_test"
        (function,) = self._functions(self_test_source({name: steps}), name, [name])
        registers = test.registers()
        block = self.allocate(registers.size)
        self.copy_in(block.handle, registers)
        self._launch(name, function, [block.handle], 1, steps.instruction.lanes, 0, 0)
        self.copy_out(registers, block.handle)
        if not test.passed(registers):
            raise DeviceError(
                f"{steps.instruction.mnemonic} gives a wrong product on {self.name} ({self.target.architecture}): "
                "its operands do not lie where the catalog says",
                'Use `kernel.with_schedule(instruction="fma")`, which needs no matrix unit, and please report this.',
            )
        self._tested.add(steps)

    def prepare(self, plan: Plan, binary: Mapping[Function, Any]) -> Runner:
        def run(slots: Sequence[int], stream: int) -> None:
            for step in plan.steps:
                words = [word(each, slots) for each in step.arguments if isinstance(each, Pointer | Scalar)]
                function = binary[step.function]
                self._launch(plan.name, function, words, step.blocks, step.threads, step.shared_bytes, stream)

        return run

    def _launch(
        self, name: str, function: Any, words: Sequence[int], blocks: int, threads: int, shared: int, stream: int
    ) -> None:
        """HIP takes a pointer to each argument, and has copied as many bytes as the kernel wants when it returns."""
        cells = ctypes.create_string_buffer(b"".join(each.to_bytes(_CELL_BYTES, "little") for each in words))
        places = range(ctypes.addressof(cells), ctypes.addressof(cells) + len(words) * _CELL_BYTES, _CELL_BYTES)
        pointers = (ctypes.c_void_p * (len(words) + 1))(*places)
        shape = (blocks, 1, 1, threads, 1, 1, shared)
        status = self._gpu.attempt("hipModuleLaunchKernel", function, *shape, stream, ctypes.addressof(pointers), None)
        check(status[0], f"launching `{name}`")

    # Memory

    def allocate(self, size: int, stream: int = 0) -> Block:
        return self._pool.allocate(size, stream)

    def copy_in(self, handle: int, data: Bytes, stream: int = 0) -> None:
        if data.size:
            self._gpu.call("hipMemcpyHtoDAsync", handle, address_of(data), data.size, stream)
            self._gpu.call("hipStreamSynchronize", stream)

    def copy_out(self, data: Bytes, handle: int, stream: int = 0) -> None:
        if data.size:
            self._gpu.call("hipMemcpyDtoHAsync", address_of(data), handle, data.size, stream)
        self._gpu.call("hipStreamSynchronize", stream)

    # Time

    def synchronize(self) -> None:
        self._gpu.call("hipDeviceSynchronize")

    def flush_cache(self) -> None:
        self._gpu.call("hipMemsetD8Async", self._flushed.handle, 0, _FLUSH_BYTES, 0)

    def time(self, work: Callable[[], object]) -> float:
        with self._event() as start, self._event() as stop:
            self._gpu.call("hipEventRecord", start, 0)
            work()
            self._gpu.call("hipEventRecord", stop, 0)
            self._gpu.call("hipEventSynchronize", stop)
            return float(self._gpu.call("hipEventElapsedTime", start, stop)) / 1000

    @cached_property
    def _flushed(self) -> Block:
        return self.allocate(_FLUSH_BYTES)

    @contextmanager
    def _event(self) -> Iterator[Any]:
        event = self._gpu.call("hipEventCreate")
        try:
            yield event
        finally:
            self._gpu.attempt("hipEventDestroy", event)


def target_for(architecture: str) -> GpuTarget:
    """The target for a name as HIP gives it, such as `gfx942:sramecc+:xnack-`."""
    known = [name for name in target_names() if name.startswith("hip:")]
    if (name := f"hip:{architecture.partition(':')[0]}") not in known:
        raise DeviceError(
            f"this GPU is a {architecture}, for which there is no target",
            f'The HIP targets are {", ".join(known)}. The devices "opencl" and "cpu" run elsewhere too.',
        )
    target = find_target(name)
    assert isinstance(target, GpuTarget)
    return target


def open_device(detail: str) -> Device:
    if detail and not detail.isdecimal():
        raise ArgumentError(
            f"there is no device named 'hip:{detail}'",
            'Write "hip", or "hip:1" for a GPU by its index. A target runs without a GPU as "sim:hip:gfx942".',
        )
    return HipDevice(int(detail or 0))
