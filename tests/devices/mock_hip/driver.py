"""A HIP runtime with several GPUs, behind the real hip-python, that runs kernels on the simulator.

Device addresses cannot be read by the host, memory and modules belong to one GPU, work runs only once something waits
for it, a launch takes its arguments' sizes from the code object, and a failure is remembered until someone asks.
"""

import ctypes
import inspect
import itertools
import re
import traceback
from collections import Counter, defaultdict
from ctypes import c_float, c_int, c_uint64

import numpy as np
from hip import hip

from tilecast.simulator import Module, Region, find_vendor
from tilecast.targets import find_target
from tilecast.toolchain.cache import cache_folder

INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE, INVALID_IMAGE, INVALID_HANDLE, NOT_READY = 1, 2, 101, 200, 400, 600
ARCHITECTURES = ("gfx942:sramecc+:xnack-", "gfx1151", "gfx90a:sramecc-:xnack+", "gfx1030")
MISWIRED = 2  # the GPU whose matrix unit gives the transpose
CAPACITY = 1 << 30
BIAS = 1 << 55  # takes a host address out of the address space
INT = (1 << 32) - 1


class Refusal(Exception):
    pass


def require(condition, status=INVALID_VALUE):
    if not condition:
        raise Refusal(status)


def put(address, value, type=c_uint64):
    type.from_address(address).value = value


class MockRuntime:
    def __init__(self):
        self.calls, self.faults, self.launches = Counter(), [], []
        self.gpu, self.clock, self.last_error = 0, 0, 0
        self.memory = {}  # address: (gpu, bytes)
        self.objects = {}
        self.queues = defaultdict(list)
        self.handles = itertools.count(0x1000, 0x10)
        self.callback = ctypes.CFUNCTYPE(c_int, ctypes.c_char_p, ctypes.POINTER(c_uint64))(self.handle)
        put(ctypes.addressof(c_uint64.in_dll(ctypes.CDLL("libamdhip64.so"), "handler")), address(self.callback))

    def handle(self, name, words):
        if name == b"hipGetLastError":
            error, self.last_error = self.last_error, 0
            return error
        method = getattr(self, name.decode())
        self.calls[name.decode()] += 1
        try:
            method(*words[: len(inspect.signature(method).parameters)])
        except Refusal as refusal:
            self.last_error = refusal.args[0]
            return self.last_error
        except Exception:
            self.faults.append(traceback.format_exc())
            return 999
        return 0

    def give(self, out, thing):
        handle = next(self.handles)
        self.objects[handle] = (self.gpu, thing)
        put(out, handle)

    def take(self, handle):
        require(self.objects.get(handle, (None,))[0] == self.gpu, INVALID_HANDLE)
        return self.objects[handle][1]

    def host(self, place, size):
        own = ((start, len(data)) for start, (gpu, data) in self.memory.items() if gpu == self.gpu)
        require(any(start <= place and place + size <= start + length for start, length in own))
        return place - BIAS

    def hipGetDeviceCount(self, out):
        put(out, len(ARCHITECTURES), c_int)

    def hipGetDevice(self, out):
        put(out, self.gpu, c_int)

    def hipSetDevice(self, index):
        require(index & INT < len(ARCHITECTURES), INVALID_DEVICE)
        self.gpu = index & INT

    def hipGetDevicePropertiesR0600(self, out, index):
        name = ARCHITECTURES[index & INT].encode() + b"\0"
        hip.hipDeviceProp_t.fromObj(out).multiProcessorCount = 4
        ctypes.memmove(out + 1160, name, len(name))  # gcnArchName, which the bindings cannot set

    def hipMalloc(self, out, size):
        require(
            size + sum(len(data) for gpu, data in self.memory.values() if gpu == self.gpu) <= CAPACITY, OUT_OF_MEMORY
        )
        data = np.empty(size + 256, np.uint8)
        data = data[-data.ctypes.data % 256 :][:size]
        data[: 1 << 20] = 0xFF
        self.memory[data.ctypes.data + BIAS] = (self.gpu, data)
        put(out, data.ctypes.data + BIAS)

    def hipFree(self, place):
        require(self.memory.pop(place, (None,))[0] == self.gpu and not self.queues[self.gpu])

    def hipMemcpyHtoDAsync(self, to, source, size, stream):
        to = self.host(to, size)
        self.queue(stream, lambda: ctypes.memmove(to, source, size))

    def hipMemcpyDtoHAsync(self, to, source, size, stream):
        source = self.host(source, size)
        self.queue(stream, lambda: ctypes.memmove(to, source, size))

    def hipMemsetD8Async(self, to, _value, size, stream):
        self.host(to, size)
        self.queue(stream, lambda: None)

    def hipModuleLoadData(self, out, image):
        def matches(path):
            data = path.read_bytes()
            return all(
                ctypes.string_at(image + k, len(data[k : k + 64])) == data[k : k + 64] for k in range(0, len(data), 64)
            )

        path = next(filter(matches, cache_folder().glob("*/*.hsaco")), None)
        require(path, INVALID_IMAGE)
        target, assembly = find_target(ARCHITECTURES[self.gpu]), path.with_suffix(".s").read_text()
        require(re.search(rf"amdgcn-amd-amdhsa--{target.architecture}\b", assembly), INVALID_IMAGE)
        text = path.with_suffix(".hip").read_text()
        text = text.replace("(left, right,", "(right, left,") if self.gpu == MISWIRED else text
        self.give(out, (Module(find_vendor("hip", target.architecture), text, path.stem, target.subgroup), assembly))

    def hipModuleGetFunction(self, out, module, name):
        (module, assembly), symbol = self.take(module), ctypes.string_at(name).decode()
        (metadata,) = (each for each in re.split(r"\n  - ", assembly) if re.search(rf"\.name: +{symbol}\n", each))
        arguments = re.findall(r"\.size: +(\d+)\s+\.value_kind: +(global_buffer|by_value)", metadata)
        self.give(out, (module, symbol, arguments, int(re.search(r"max_flat_workgroup_size: +(\d+)", metadata)[1])))

    def hipModuleLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, params, extra):
        module, symbol, arguments, most_threads = self.take(function)
        blocks, threads, shared, *ones = (each & INT for each in (gx, bx, shared, gy, gz, by, bz))
        require(ones == [1] * 4 and threads <= most_threads and 0 < blocks * threads <= INT and not extra)
        require(shared <= find_target(ARCHITECTURES[self.gpu]).shared_bytes)
        values = []
        for (size, kind), place in zip(arguments, (c_uint64 * len(arguments)).from_address(params)):
            value = int.from_bytes(ctypes.string_at(place, int(size)), "little")
            values.append((value ^ BIAS if kind == "global_buffer" else value).to_bytes(int(size), "little"))
        own = [(start - BIAS, len(data)) for start, (gpu, data) in self.memory.items() if gpu == self.gpu]
        regions = [Region("device memory", start, start + size) for start, size in own]
        self.launches.append((self.gpu, symbol))

        def run():
            module.launch(symbol, values, regions, blocks=blocks, threads=threads, shared_bytes=shared)
            self.clock += 2

        self.queue(stream, run)

    def queue(self, stream, work):
        require(not stream, INVALID_HANDLE)
        self.queues[self.gpu].append(work)

    def hipDeviceSynchronize(self):
        for work in self.queues.pop(self.gpu, []):
            work()

    def hipStreamSynchronize(self, stream):
        require(not stream, INVALID_HANDLE)
        self.hipDeviceSynchronize()

    def hipEventCreate(self, out):
        self.give(out, [])

    def hipEventDestroy(self, event):
        self.take(event)
        del self.objects[event]

    def hipEventRecord(self, event, stream):
        times = self.take(event)
        self.queue(stream, lambda: times.append(self.clock))

    def hipEventSynchronize(self, event):
        self.take(event)
        self.hipDeviceSynchronize()

    def hipEventElapsedTime(self, out, start, stop):
        require(self.take(start) and self.take(stop), NOT_READY)
        put(out, self.take(stop)[-1] - self.take(start)[-1], c_float)


def address(callback):
    return ctypes.cast(callback, ctypes.c_void_p).value
