"""Launches from a buffer that is packed once, and patched for each call.

The buffer holds a `CUlaunchConfig`, the call's slots, the other arguments, and `kernelParams`: a pointer to each
argument. An argument that is a slot as it stands points straight at the slot, so one `pack_into` fills in most calls.
"""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence

from tilecast.devices.cuda.driver import Context
from tilecast.devices.device import Runner
from tilecast.devices.plan import MappedTensor, Pointer, Scalar, Step
from tilecast.devices.shortcuts import MOST_ARGUMENTS, MOST_MAPS, shortcut
from tilecast.errors import UnsupportedError

_GEOMETRY = struct.Struct("7I4x")  # the grid, the block and the shared bytes
_CALL = "Q16x"  # the stream, and no attributes
_SLOTS_START = _GEOMETRY.size + struct.calcsize(_CALL)
_WORD = struct.Struct("Q")
_TENSOR_MAP_BYTES = 128
_NATIVE_LAUNCH = struct.Struct("3Q7I28xQ")  # these three are the `Launch`, its arguments and the `Map` of shortcuts.c
_NATIVE_ARGUMENT = struct.Struct("2iQ")
_NATIVE_MAP = struct.Struct(f"9Q8I{8 + _TENSOR_MAP_BYTES}x")
_MOST_AXES = 5
_ELEMENTS = {1: 0, 2: 1, 4: 2, 8: 4}  # CUtensorMapDataType's unsigned integers, by their bytes
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_PROMOTE_128_BYTES = 2
_MOST_BLOCKS = (1 << 31) - 1
_MOST_ADDRESSES = 256
_WRONG_CONTEXT = (201, 400)  # CUDA_ERROR_INVALID_CONTEXT and CUDA_ERROR_INVALID_HANDLE

Patch = Callable[[Sequence[int]], None]


def _aligned_bytes(size: int) -> tuple[memoryview, int]:
    """Zeroed memory that a tensor map may start in, and its address."""
    memory = ctypes.create_string_buffer(size + _TENSOR_MAP_BYTES)
    skip = -ctypes.addressof(memory) % _TENSOR_MAP_BYTES
    return memoryview(memory).cast("B")[skip : skip + size], ctypes.addressof(memory) + skip


def launcher(context: Context, name: str, step: Step, function: int, slot_count: int) -> Runner:
    if step.blocks > _MOST_BLOCKS:
        raise UnsupportedError(
            f"`{name}` needs {step.blocks:,} blocks, and CUDA allows {_MOST_BLOCKS:,}", "Give each program more work."
        )
    if native := _native_launcher(context, name, step, function):
        return native
    call = struct.Struct(f"{_CALL}{slot_count}Q")
    cells = -(-(_SLOTS_START + 8 * slot_count) // _TENSOR_MAP_BYTES) * _TENSOR_MAP_BYTES
    table = cells + _TENSOR_MAP_BYTES * len(step.arguments)
    buffer, start = _aligned_bytes(table + 8 * len(step.arguments))
    _GEOMETRY.pack_into(buffer, 0, step.blocks, 1, 1, step.threads, 1, 1, step.shared_bytes)
    patches: list[Patch] = []
    for number, argument in enumerate(step.arguments):
        place = cells + _TENSOR_MAP_BYTES * number
        cell = buffer[place : place + _TENSOR_MAP_BYTES]
        match argument:
            case Pointer(slot=slot, offset=0) | Scalar(slot=int(slot)):
                place = _SLOTS_START + 8 * slot
            case Scalar(bits=bits):
                cell[:16] = bits.to_bytes(16, "little")
            case Pointer():
                patches.append(_pointer_patch(argument, cell))
            case MappedTensor() if 0 not in argument.shape:  # the driver refuses an empty one, which is never used
                patches.append(_tensor_map_patch(context, argument, cell))
        _WORD.pack_into(buffer, table + 8 * number, start + place)

    launch, fill, lock = context.driver.native("cuLaunchKernelEx"), call.pack_into, threading.Lock()
    config, params = (
        ctypes.byref(ctypes.c_char.from_address(start)),
        ctypes.byref(ctypes.c_char.from_address(start + table)),
    )
    handle, offset = ctypes.c_void_p(function), _GEOMETRY.size

    def run(slots: Sequence[int], stream: int) -> None:
        # The driver has copied the arguments by the time it returns, so the buffer is free again.
        with lock:
            fill(buffer, offset, stream, *slots)
            for patch in patches:
                patch(slots)
            if status := launch(config, handle, params, None):
                _recover(context, name, status, lambda: launch(config, handle, params, None))

    return run


def _recover(context: Context, name: str, status: int, launch: Callable[[], int]) -> None:
    """The thread's context is nearly always ours already, so it is set only once the driver objects."""
    if status in _WRONG_CONTEXT:
        with context:
            status = launch()
    context.driver.check(status, f"launching `{name}`")


def _native_launcher(context: Context, name: str, step: Step, function: int) -> Runner | None:
    """For a launch whose arguments are each one word or a tensor map."""
    arguments, maps, pack = [], [], _NATIVE_ARGUMENT.pack
    for argument in step.arguments:
        match argument:
            case Scalar() if argument.dtype.itemsize <= _WORD.size:
                arguments.append(
                    pack(-1, False, argument.bits) if argument.slot is None else pack(argument.slot, False, 0)
                )
            case Pointer():
                arguments.append(pack(argument.slot, False, argument.offset % (1 << 64)))
            case MappedTensor() if 0 not in argument.shape:
                arguments.append(pack(argument.pointer.slot, True, argument.pointer.offset % (1 << 64)))
                maps.append(_native_map(argument))
            case _:
                return None
    if len(arguments) > MOST_ARGUMENTS or len(maps) > MOST_MAPS:
        return None
    address = context.driver.address
    functions = address("cuLaunchKernelEx"), address("cuTensorMapEncodeTiled") if maps else 0, function
    head = _NATIVE_LAUNCH.pack(*functions, step.blocks, 1, 1, step.threads, 1, 1, step.shared_bytes, len(arguments))
    packed = bytearray().join([head, *arguments, *maps])

    def again(slots: Sequence[int], stream: int) -> int:
        launch = shortcut("launch", (packed, lambda status, *_: status))
        assert launch is not None
        return int(launch(slots, stream))

    def recover(status: int, slots: Sequence[int], stream: int) -> None:
        _recover(context, name, status, lambda: again(slots, stream))

    return shortcut("launch", (packed, recover))


def _native_map(tensor: MappedTensor) -> bytes:
    rank = len(tensor.shape)
    rest = (0,) * (_MOST_AXES - rank)
    kinds = _ELEMENTS[tensor.itemsize], _SWIZZLES[tensor.swizzle]
    return _NATIVE_MAP.pack(*tensor.shape, *rest, *_outer_strides(tensor), *rest, *tensor.box, *rest, rank, *kinds)


def _outer_strides(tensor: MappedTensor) -> list[int]:
    """The innermost stride is implied. The others must be multiples of 16, even on an axis of one element."""
    outer = zip(tensor.shape[1:], tensor.strides[1:])
    return [(stride + -stride % 16 if size == 1 else stride) % (1 << 64) for size, stride in outer]


def _pointer_patch(pointer: Pointer, cell: memoryview) -> Patch:
    slot, offset, fill = pointer.slot, pointer.offset, struct.Struct("q").pack_into
    return lambda slots: fill(cell, 0, slots[slot] + offset)


def _tensor_map_patch(context: Context, tensor: MappedTensor, cell: memoryview) -> Patch:
    slot, offset = tensor.pointer.slot, tensor.pointer.offset
    known: dict[int, bytes] = {}

    def patch(slots: Sequence[int]) -> None:
        address = slots[slot]
        if address not in known:
            if len(known) >= _MOST_ADDRESSES:
                known.clear()
            known[address] = encode_tensor_map(context, tensor, address + offset)
        cell[:] = known[address]

    return patch


def encode_tensor_map(context: Context, tensor: MappedTensor, address: int) -> bytes:
    rank = len(tensor.shape)
    encoded, place = _aligned_bytes(_TENSOR_MAP_BYTES)
    with context:
        status = context.driver.native("cuTensorMapEncodeTiled")(
            ctypes.c_void_p(place),
            ctypes.c_int(_ELEMENTS[tensor.itemsize]),
            ctypes.c_uint32(rank),
            ctypes.c_void_p(address),
            (ctypes.c_uint64 * rank)(*tensor.shape),
            (ctypes.c_uint64 * rank)(*_outer_strides(tensor)),
            (ctypes.c_uint32 * rank)(*tensor.box),
            (ctypes.c_uint32 * rank)(*[1] * rank),
            ctypes.c_int(0),  # not interleaved
            ctypes.c_int(_SWIZZLES[tensor.swizzle]),
            ctypes.c_int(_PROMOTE_128_BYTES),
            ctypes.c_int(0),  # zeros past the edges
        )
    if status:
        context.driver.check(status, f"encoding {tensor} at {address:#x}")
    return bytes(encoded)
