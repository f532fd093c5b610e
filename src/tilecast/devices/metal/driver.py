"""The calls into Metal: one GPU, its compiler and its queue."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tilecast.devices.device import Bytes
from tilecast.errors import DeviceError
from tilecast.toolchain.cache import file_stem, keep_source

APPLE6, APPLE7 = 1006, 1007  # MTLGPUFamily
SIMD_WIDTH = 32
_VERSION_3_1 = (3 << 16) + 1
_SHARED_STORAGE = 0
_READ, _WRITE = 1, 2  # MTLResourceUsage
_COMPLETED, _FAILED = 4, 5  # MTLCommandBufferStatus
_MOST_INLINE_BYTES = 4096


def load_api() -> tuple[Any, Any]:
    try:
        import Metal
        import objc
    except ImportError as error:
        if sys.platform != "darwin":
            raise DeviceError("Metal needs macOS", 'The device "sim:metal" runs Metal source on any CPU.') from error
        raise DeviceError("Metal needs PyObjC", 'Install it with `pip install ".[metal]"`.') from error
    if not objc.macos_available(14, 0):
        raise DeviceError("the device `metal` needs Metal 3.1, which came with macOS 14", 'Use "webgpu" or "cpu".')
    return Metal, objc


def _made(method: Any, *arguments: object) -> Any:
    """What an instance's `new...` method gives, with the reference dropped that Objective-C hands to its caller.

    PyObjC takes a reference of its own, and unless its metadata says otherwise it keeps both, so nothing is freed.
    """
    result = method(*arguments)
    made = result[0] if isinstance(result, tuple) else result
    if made is not None and not method.__metadata__()["retval"].get("already_retained"):
        made.release()
    return result


class Gpu:
    """`commands` have been committed, and not yet seen to finish. `seconds` adds up the times of those that have."""

    def __init__(self, index: int) -> None:
        self._api, self._objc = load_api()
        devices = list(self._api.MTLCopyAllDevices() or ())
        if index >= len(devices):
            raise DeviceError(f"there is no metal:{index}: this machine has {len(devices)} Metal devices")
        self.device = devices[index]
        self.name = str(self.device.name())
        self._queue = _made(self.device.newCommandQueue)
        self.commands: list[tuple[str, Any, Sequence[Any]]] = []
        self.seconds = 0.0

    def compile(self, text: str, name: str, symbols: Sequence[str]) -> list[Any]:
        """A pipeline for each kernel."""
        with self._objc.autorelease_pool():
            options = self._api.MTLCompileOptions.new()
            options.setLanguageVersion_(_VERSION_3_1)
            options.setFastMathEnabled_(False)
            library, error = _made(self.device.newLibraryWithSource_options_error_, text, options, None)
            if library is None:
                raise self._refusal(text, name, error.localizedDescription())
            return [self._pipeline(library, symbol, text, name) for symbol in symbols]

    def _pipeline(self, library: Any, symbol: str, text: str, name: str) -> Any:
        # Metal ends the process if it is asked for the pipeline of no function.
        if (function := _made(library.newFunctionWithName_, symbol)) is None:
            raise self._refusal(text, name, f"it finds no kernel named {symbol}")
        pipeline, error = _made(self.device.newComputePipelineStateWithFunction_error_, function, None)
        if pipeline is None:
            raise self._refusal(text, name, error.localizedDescription())
        if (width := pipeline.threadExecutionWidth()) != SIMD_WIDTH:
            raise DeviceError(f"{self.name} runs `{name}` in SIMD-groups of {width}, and it needs {SIMD_WIDTH}")
        return pipeline

    def _refusal(self, text: str, name: str, reason: str) -> DeviceError:
        path = keep_source(f"{file_stem(name)}.metal", text)
        return DeviceError(f"{self.name} cannot compile `{name}`: {reason}", f"The source is in {path}")

    def allocate(self, size: int) -> Any:
        """Rounded up, since an atomic on a narrow element takes its whole word."""
        rounded = max(size + -size % 16, 16)
        fits = rounded <= self.device.maxBufferLength()
        buffer = _made(self.device.newBufferWithLength_options_, rounded, _SHARED_STORAGE) if fits else None
        if buffer is None:
            raise DeviceError(f"{self.name} has no room for an array of {size:,} bytes", "Work on smaller arrays.")
        return buffer

    def contents(self, buffer: Any, size: int) -> Bytes:
        return np.frombuffer(buffer.contents().as_buffer(buffer.length()), np.uint8)[:size]

    @contextmanager
    def encoding(self, name: str, kept: Sequence[Any] = ()) -> Iterator[Any]:
        """An encoder, whose dispatches run one after another once the block ends.

        Metal keeps alive only the buffers that are bound. Those that a kernel reaches by address must be `kept`.
        """
        self.retire(wait=False)
        with self._objc.autorelease_pool():
            command = self._queue.commandBuffer()
            encoder = command.computeCommandEncoder()
            try:
                yield encoder
            finally:
                encoder.endEncoding()
            command.commit()
        self.commands.append((name, command, kept))

    def bind_bytes(self, encoder: Any, data: bytes, number: int) -> None:
        if len(data) <= _MOST_INLINE_BYTES:
            encoder.setBytes_length_atIndex_(data, len(data), number)
            return
        buffer = self.allocate(len(data))
        self.contents(buffer, len(data))[:] = np.frombuffer(data, np.uint8)
        encoder.setBuffer_offset_atIndex_(buffer, 0, number)

    def use(self, encoder: Any, buffer: Any, *, written: bool) -> None:
        """Metal must be told of each buffer that a kernel reaches by its address."""
        encoder.useResource_usage_(buffer, _READ | _WRITE * written)

    def dispatch(self, encoder: Any, pipeline: Any, blocks: int, threads: int) -> None:
        if threads > (most := pipeline.maxTotalThreadsPerThreadgroup()):
            raise DeviceError(
                f"a kernel has {threads} threads in a group, and {self.name} allows it {most}",
                "Give the schedule fewer `warps`.",
            )
        size = self._api.MTLSizeMake
        encoder.setComputePipelineState_(pipeline)
        encoder.dispatchThreadgroups_threadsPerThreadgroup_(size(blocks, 1, 1), size(threads, 1, 1))

    def retire(self, *, wait: bool) -> None:
        """A command that fails may have done part of its work, and says so only in its status."""
        while self.commands and (wait or self.commands[0][1].status() >= _COMPLETED):
            name, command, _ = self.commands[0]
            command.waitUntilCompleted()
            del self.commands[0]
            if command.status() == _FAILED:
                raise DeviceError(
                    f"`{name}` failed on {self.name}: {command.error().localizedDescription()}",
                    'macOS stops work that holds the GPU for seconds. `kernel.on("sim:metal")` finds other faults.',
                )
            self.seconds += command.GPUEndTime() - command.GPUStartTime()
