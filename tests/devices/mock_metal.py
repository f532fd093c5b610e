"""Stands in for the modules `Metal` and `objc`. It holds callers to the rules of Apple's API, and the simulator runs
their kernels, which can reach only the buffers that were bound or declared.
"""

import functools
import re
import weakref
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np

import tilecast as tc
from tilecast.simulator import Module, Region, find_vendor

WRITE = 2
COMMITTED, COMPLETED, FAILED = 2, 4, 5


def failure(text):
    return SimpleNamespace(localizedDescription=lambda: text)


class Object:
    """Python's count stands for PyObjC's reference. `UNRELEASED` holds the one that a `new...` method hands over."""

    def release(self):
        assert UNRELEASED.pop(id(self), None) is self, "released once too often"


UNRELEASED = {}
METADATA = {"retval": {"type": b"@"}}  # of each such method: PyObjC 10 to 12 do not list `already_retained`


def hands_over(method):
    @functools.wraps(method)
    def call(*arguments):
        result = method(*arguments)
        made = result[0] if isinstance(result, tuple) else result
        if made is not None and not METADATA["retval"].get("already_retained"):
            UNRELEASED[id(made)] = made
        return result

    call.__metadata__ = lambda: METADATA
    return call


class Options:
    fast_math, version = True, 0

    @classmethod
    def new(cls):
        return cls()

    def setFastMathEnabled_(self, enabled):
        self.fast_math = enabled

    def setLanguageVersion_(self, version):
        self.version = version


class Buffer(Object):
    def __init__(self, size):
        assert size > 0
        memory = np.full(size + 256, 0xFF, np.uint8)
        self.data = memory[-memory.ctypes.data % 256 :][:size]

    def length(self):
        return self.data.size

    def gpuAddress(self):
        return self.data.ctypes.data

    def contents(self):
        return SimpleNamespace(as_buffer=lambda size: memoryview(self.data)[:size])

    def region(self, written):
        return Region("a buffer", self.gpuAddress(), self.gpuAddress() + self.length(), written)


@dataclass
class Pipeline(Object):
    module: Module
    symbol: str
    threads: int
    shared_bytes: int
    bindings: int

    def threadExecutionWidth(self):
        return 32

    def maxTotalThreadsPerThreadgroup(self):
        return self.threads


@dataclass
class Library(Object):
    module: Module
    text: str

    @hands_over
    def newFunctionWithName_(self, name):
        found = re.search(rf"threadgroup\((\d+)\)\]\]\nkernel void {name}\((.*?)\n}}", self.text, re.DOTALL)
        if not found:
            return None
        vectors = re.search(r"threadgroup uint4 \w+\[(\d+)\]", found[2])
        shared_bytes = 16 * int(vectors[1]) if vectors else 0
        return Pipeline(self.module, name, int(found[1]), shared_bytes, found[2].count("[[buffer("))


@dataclass
class Encoder:
    """Bindings outlast a dispatch, as they do in Metal. They keep a buffer alive, and `useResource` does not."""

    dispatches: list
    bound: dict = field(default_factory=dict)
    used: list = field(default_factory=list)
    pipeline: Pipeline | None = None
    ended: bool = False

    def setComputePipelineState_(self, pipeline):
        self.pipeline = pipeline

    def setBuffer_offset_atIndex_(self, buffer, offset, index):
        assert 0 <= index < 31
        assert 0 <= offset < buffer.length()
        self.bound[index] = buffer, offset

    def setBytes_length_atIndex_(self, data, length, index):
        assert length == len(data) <= 4096
        buffer = Buffer(length)
        buffer.data[:] = list(data)
        self.setBuffer_offset_atIndex_(buffer, 0, index)

    def useResource_usage_(self, buffer, usage):
        self.used.append((weakref.ref(buffer), bool(usage & WRITE)))

    def dispatchThreadgroups_threadsPerThreadgroup_(self, groups, threads):
        assert not self.ended
        assert groups[1:] == threads[1:] == (1, 1)
        assert 0 < groups[0] * threads[0] < 1 << 32
        assert threads[0] <= self.pipeline.threads
        bound = [self.bound[index] for index in range(self.pipeline.bindings)]
        reached = [*((weakref.ref(buffer), True) for buffer, _ in bound), *self.used]
        self.dispatches.append((self.pipeline, bound, reached, groups[0], threads[0]))

    def endEncoding(self):
        self.ended = True


class Command:
    """It runs only once someone waits for it, so a caller that does not wait sees stale memory."""

    def __init__(self, gpu):
        self.gpu, self.encoder, self.state, self.fault = gpu, Encoder([]), 0, None

    def computeCommandEncoder(self):
        return self.encoder

    def commit(self):
        assert self.encoder.ended
        self.state = COMMITTED
        self.gpu.queued.append(self)

    def waitUntilCompleted(self):
        while self.state == COMMITTED:
            self.gpu.queued.pop(0).execute()

    def execute(self):
        self.fault = "GPU Hang Error" if self.gpu.lost else None
        for pipeline, bound, reached, blocks, threads in [] if self.fault else self.encoder.dispatches:
            addresses = [(buffer.gpuAddress() + offset).to_bytes(8, "little") for buffer, offset in bound]
            regions = [buffer().region(written) for buffer, written in reached if buffer()]
            shape = {"blocks": blocks, "threads": threads, "shared_bytes": pipeline.shared_bytes}
            try:
                pipeline.module.launch(pipeline.symbol, addresses, regions, **shape)
            except tc.DeviceError as error:
                self.fault = str(error)
        self.state = FAILED if self.fault else COMPLETED

    def status(self):
        return self.state

    def error(self):
        return failure(self.fault)

    def GPUStartTime(self):
        return 1.0

    def GPUEndTime(self):
        return 1.0 + 0.25 * len(self.encoder.dispatches)


@dataclass
class Queue(Object):
    gpu: "Gpu"

    def commandBuffer(self):
        return Command(self.gpu)


@dataclass
class Gpu:
    """`family` is the latest that it supports. With `swapped`, threads hold a matrix's pairs the other way round."""

    family: int = 1007
    swapped: bool = False
    lost: bool = False
    macos: tuple = (14, 0)
    texts: list = field(default_factory=list)
    queued: list = field(default_factory=list)

    def name(self):
        return "Mock GPU"

    def supportsFamily_(self, family):
        return family <= self.family

    def maxBufferLength(self):
        return 1 << 24

    @hands_over
    def newBufferWithLength_options_(self, size, options):
        assert options == 0, "only shared storage has contents"
        return Buffer(size)

    @hands_over
    def newCommandQueue(self):
        return Queue(self)

    @hands_over
    def newLibraryWithSource_options_error_(self, text, options, error):
        assert error is None
        assert not options.fast_math
        assert options.version >= 0x30001 or "bfloat" not in text
        self.texts.append(text)
        if self.family < 1007 and re.search("simdgroup_matrix|atomic_float", text):
            return None, failure("this GPU family lacks a feature that the text uses")
        if self.swapped:
            text = re.sub(r"thread_elements\(\)\[(\d)\]", r"thread_elements()[1 - \1]", text)
        try:
            return Library(Module(find_vendor("metal"), text, "mock", 32), text), None
        except tc.DeviceError as refusal:
            return None, failure(refusal.message)

    @hands_over
    def newComputePipelineStateWithFunction_error_(self, function, error):
        assert function.shared_bytes <= 32 << 10
        return replace(function), None


def modules(gpu):
    metal = SimpleNamespace(MTLCopyAllDevices=lambda: [gpu], MTLCompileOptions=Options, MTLSizeMake=lambda *size: size)
    objc = SimpleNamespace(autorelease_pool=nullcontext, macos_available=lambda *version: version <= gpu.macos)
    return {"Metal": metal, "objc": objc}
