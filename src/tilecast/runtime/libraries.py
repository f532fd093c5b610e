"""The array libraries: how to describe their arrays, and how to make results of their kind.

A library is recognised only if the user has imported it, so none is ever imported here.
"""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from importlib import import_module
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt

from tilecast import dtypes
from tilecast.devices.addresses import address_of
from tilecast.devices.shortcuts import build_ahead
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError
from tilecast.runtime import dlpack
from tilecast.runtime.gpu_memory import download, gpu_device
from tilecast.runtime.operand import Operand, Spec, is_row_major, row_major
from tilecast.runtime.recycling import host_bytes

_CACHE_LINE = 64
_WORTH_ALIGNING = 1 << 14

_as_dtype = cache(dtypes.as_dtype)


class Library:
    """Any producer of DLPack, or of the CUDA array interface. What it allocates on a GPU is an `Operand`.

    A library with `ADDRESS` and `IDENTITY` has a fast path. They are expressions in an array `{0}`: its address, and
    all else that `describe` depends on. `ORDERED` says that it frees and reuses GPU memory in the order of its
    current stream, so that a call need not wait for its kernels. `note_writes` is told which arrays a kernel writes.
    """

    ADDRESS: ClassVar[str | None] = None
    IDENTITY: ClassVar[str | None] = None
    ORDERED: ClassVar[bool] = False
    note_writes: Callable[[Sequence[Any]], None] | None = None

    def describe(self, array: Any) -> Operand:
        return dlpack.read(dlpack.request(array)) if hasattr(array, "__dlpack__") else _from_cuda_interface(array)

    def allocator(self, shape: tuple[int, ...], dtype: DType, gpu: int | None) -> Callable[[], Any]:
        """A function that makes uninitialised row-major arrays, which `finish` turns into results."""
        size = math.prod(shape) * dtype.itemsize
        if gpu is not None:
            return partial(_allocate_on_gpu, size, shape, dtype, gpu)
        if size >= _WORTH_ALIGNING:
            return partial(_allocate_aligned, size, shape, dtype)
        return partial(np.empty, shape, dtype)

    def addresser(self, gpu: int | None) -> Callable[[Any], int]:
        """A function that gives the address of what `allocator` made."""
        return address_of if gpu is None else attrgetter("address")

    def streamer(self, gpu: int) -> Callable[[], int]:
        """A function that gives the caller's current stream."""
        return int

    def finish(self, made: Any) -> Any:
        return made

    def adopt(self, operand: Operand) -> Any:
        """A result that shares the operand's memory, where the library can."""
        return self.finish(_shared(operand) if operand.gpu is None else operand)


def _shared(operand: Operand) -> npt.NDArray[Any]:
    window = operand.window()
    window.flags.writeable = operand.read_only is None
    return window


def _allocate_on_gpu(size: int, shape: tuple[int, ...], dtype: DType, gpu: int) -> Operand:
    memory = gpu_device(gpu).allocate(size, stream=None)
    return Operand(dtype, shape, row_major(shape, dtype.itemsize), memory.handle, memory, gpu)


def _allocate_aligned(size: int, shape: tuple[int, ...], dtype: DType) -> npt.NDArray[Any]:
    # NumPy aligns to 16 bytes, where every 64-byte vector would straddle two cache lines.
    memory = host_bytes(size + _CACHE_LINE)
    return np.ndarray(shape, dtype, memory, -address_of(memory) % _CACHE_LINE)


def _from_cuda_interface(array: Any) -> Operand:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ArgumentError("it has a mask", "Pass its data and its mask as two arrays.")
    spelled = np.dtype(interface["typestr"])
    # The interface spells ml_dtypes' types as raw bytes.
    dtype = dtypes.as_dtype(getattr(array, "dtype", spelled) if spelled.kind == "V" else spelled)
    shape, (address, read_only) = tuple(interface["shape"]), interface["data"]
    return Operand(
        dtype,
        shape,
        tuple(interface.get("strides") or row_major(shape, dtype.itemsize)),
        address or 0,
        owner=array,
        gpu=gpu_device(0).holder_of(address) if address else 0,
        stream=interface.get("stream") or 0,
        read_only="read-only" if read_only else None,
        swapped=not spelled.isnative,
    )


class Foreign(Library):
    """A library whose arrays cannot be made here. Its results are those of `tilecast.array`, a layer above this."""

    def finish(self, made: Any) -> Any:
        operand = made if isinstance(made, Operand) else NUMPY.describe(made)
        return import_module("tilecast.array.exchange").adopt(operand, shared=False)

    def adopt(self, operand: Operand) -> Any:
        return import_module("tilecast.array.exchange").adopt(operand, shared=True)


class Tilecast(Foreign):
    """`tilecast.array` makes its own calls, so only what runs nothing, or runs on copies, comes this way."""

    def describe(self, array: Any) -> Operand:
        operand: Operand = import_module("tilecast.array.exchange").describe(array)
        return operand


class NumPy(Library):
    ADDRESS = "address_of({0})"
    IDENTITY = "{0}.dtype, {0}.shape, {0}.strides, {0}.flags.num"

    def describe(self, array: Any) -> Operand:
        if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
            raise ArgumentError("it has a mask", "Pass its data and its mask as two arrays.")
        return Operand(
            _as_dtype(array.dtype),
            array.shape,
            array.strides,
            address_of(array),
            owner=array,
            read_only=None if array.flags.writeable else "read-only",
            swapped=not array.dtype.isnative,
        )


class Specs(Library):
    def describe(self, array: Spec) -> Operand:
        return Operand(array.dtype, array.shape, row_major(array.shape, array.dtype.itemsize), 0, owner=array)


class Torch(Library):
    ADDRESS = "{0}.data_ptr()"
    IDENTITY = "{0}.dtype, {0}.shape, {0}.stride(), {0}.device, {0}.is_conj(), {0}.is_neg()"
    ORDERED = True

    def __init__(self) -> None:
        self.torch = sys.modules["torch"]
        # Autograd tells by a tensor's version that what it saved has changed. Inference tensors are passed over.
        # The public function only wraps this one, and takes twice as long.
        bare = getattr(self.torch._C, "_increment_version", None)
        self.note_writes = bare or self.torch.autograd.graph.increment_version
        build_ahead()

    def describe(self, array: Any) -> Operand:
        if array.device.type not in ("cpu", "cuda") or (array.is_cuda and self.torch.version.hip):
            place = "a ROCm GPU" if array.is_cuda else array.device
            raise ArgumentError(f"it is on {place}, which is neither the host nor CUDA", "Pass `tensor.cpu()`.")
        if array.layout != self.torch.strided or array.is_nested:
            raise ArgumentError("it is not a strided tensor", "Make it dense first.")
        lazy = array.is_conj() or array.is_neg()
        if lazy:
            array = array.resolve_conj().resolve_neg()
        dtype, gpu = _as_dtype(array.dtype), array.device.index if array.is_cuda else None
        if not array.data_ptr() and array.numel():
            raise ArgumentError("it has no data", "Pass a tensor with storage of its own.")
        return Operand(
            dtype,
            tuple(array.shape),
            tuple(stride * dtype.itemsize for stride in array.stride()),
            array.data_ptr(),
            owner=array,
            gpu=gpu,
            stream=0 if gpu is None else self.streamer(gpu)(),
            read_only="a lazily conjugated or negated view" if lazy else None,
        )

    def allocator(self, shape: tuple[int, ...], dtype: DType, gpu: int | None) -> Callable[[], Any]:
        own = self._own(dtype)
        # PyTorch's own compiler calls this. It skips the dispatcher, but knows only the current GPU.
        bare = self._bare_allocators[gpu is not None]
        quick = bare and partial(bare, shape, row_major([size or 1 for size in shape]), own)
        if quick and (gpu is None or self._gpus == 1):
            return quick
        device = self.torch.device("cpu") if gpu is None else self.torch.device("cuda", gpu)
        general = partial(self.torch.empty, shape, dtype=own, device=device)
        if not quick:
            return general
        current = self.torch._C._cuda_getDevice
        return lambda: quick() if current() == gpu else general()

    @cached_property
    def _bare_allocators(self) -> list[Callable[..., Any] | None]:
        guards = getattr(getattr(self.torch._C, "_dynamo", None), "guards", None)
        return [getattr(guards, f"_empty_strided_{place}", None) for place in ("cpu", "cuda")]

    @cached_property
    def _gpus(self) -> int:
        return int(self.torch.cuda.device_count())

    def addresser(self, gpu: int | None) -> Callable[[Any], int]:
        data_pointer: Callable[[Any], int] = self.torch.Tensor.data_ptr
        return data_pointer

    def streamer(self, gpu: int) -> Callable[[], int]:
        if raw_stream := getattr(self.torch._C, "_cuda_getCurrentRawStream", None):
            return partial(raw_stream, gpu)
        return lambda: int(self.torch.cuda.current_stream(gpu).cuda_stream)

    def adopt(self, operand: Operand) -> Any:
        # Tensors have no negative strides, so those axes are shared forwards and then flipped, which copies.
        backwards = [axis for axis, stride in enumerate(operand.byte_strides) if stride < 0]
        forwards = replace(
            operand,
            dtype=dtypes.uint8 if operand.dtype.itemsize == 1 else operand.dtype,
            address=operand.address + operand.extent[0],
            byte_strides=tuple(map(abs, operand.byte_strides)),
        )
        tensor = self.torch.from_dlpack(dlpack.export(forwards))
        return (tensor.flip(backwards) if backwards else tensor).view(self._own(operand.dtype))

    def _own(self, dtype: DType) -> Any:
        # `torch.int4` exists, but only as a label: its tensors cannot even be printed.
        if dtype in dtypes.FOUR_BIT or not hasattr(self.torch, dtypes.NAMES[dtype]):
            raise ArgumentError(
                f"PyTorch has no {dtype.name} for the result", "Return its bits, as `x.view(tc.uint8)`."
            )
        return getattr(self.torch, dtypes.NAMES[dtype])


class CuPy(Library):
    ADDRESS = "{0}.data.ptr"
    IDENTITY = "{0}.dtype, {0}.shape, {0}.strides, {0}.data.device_id"
    ORDERED = True

    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def describe(self, array: Any) -> Operand:
        gpu = array.data.device_id
        dtype, stream = _as_dtype(array.dtype), self.streamer(gpu)()
        return Operand(dtype, array.shape, array.strides, array.data.ptr, array, gpu, stream)

    def allocator(self, shape: tuple[int, ...], dtype: DType, gpu: int | None) -> Callable[[], Any]:
        empty, current = self.cupy.empty, self.cupy.cuda.runtime.getDevice

        def allocate() -> Any:
            if current() == gpu:
                return empty(shape, dtype)
            with self.cupy.cuda.Device(gpu):
                return empty(shape, dtype)

        return allocate

    def addresser(self, gpu: int | None) -> Callable[[Any], int]:
        return attrgetter("data.ptr")

    def streamer(self, gpu: int) -> Callable[[], int]:
        current = self.cupy.cuda.get_current_stream
        return lambda: int(current(gpu).ptr)

    def adopt(self, operand: Operand) -> Any:
        low, high = operand.extent
        memory = self.cupy.cuda.UnownedMemory(operand.address + low, high - low, operand.owner, operand.gpu)
        pointer = self.cupy.cuda.MemoryPointer(memory, -low)
        return self.cupy.ndarray(operand.shape, operand.dtype, pointer, operand.byte_strides)


class Jax(Library):
    def __init__(self) -> None:
        self.jax = sys.modules["jax"]

    def describe(self, array: Any) -> Operand:
        if isinstance(array, self.jax.core.Tracer):
            raise ArgumentError("it is a JAX tracer, which has no data", "Call the kernel outside `jax.jit`.")
        if all(device.platform == "cpu" for device in array.devices()):
            operand = NUMPY.describe(np.asarray(array))
        else:
            operand = dlpack.read(array.block_until_ready().__dlpack__())
        return replace(operand, read_only="a JAX array, which is immutable")

    def finish(self, made: Any) -> Any:
        if not isinstance(made, Operand):
            return self.jax.device_put(made, self.jax.devices("cpu")[0])
        operand = made
        shareable = is_row_major(operand.shape, operand.strides) and operand.address % 256 == 0
        if shareable and not operand.is_empty and operand.dtype not in dtypes.FOUR_BIT:
            return self.jax.numpy.from_dlpack(FOREIGN.finish(made))
        device = next(each for each in self.jax.local_devices(backend="gpu") if each.local_hardware_id == operand.gpu)
        return self.jax.device_put(download(operand), device)


NUMPY, SPECS, FOREIGN = NumPy(), Specs(), Foreign()


@cache
def _instance(library: type[Library]) -> Library:
    return library()


@lru_cache(maxsize=1024)
def _library_of_type(kind: type) -> Library | None:
    if issubclass(kind, np.ndarray):
        return NUMPY
    if hasattr(kind, "__tilecast_call__"):
        return _instance(Tilecast)
    if kind is Spec:
        return SPECS
    for module, name, library in (("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy)):
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return _instance(library)
    return None


def library_of(value: object) -> Library | None:
    """The library of an array, and None for anything else."""
    kind: Any = type(value)
    if library := _library_of_type(kind):
        return library
    if isinstance(value, int | float | type | np.generic):
        return None
    if isinstance(value, getattr(sys.modules.get("jax"), "Array", ())):
        return _instance(Jax)
    return FOREIGN if hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__") else None


def note_writes(arrays: Iterable[object]) -> None:
    """Tells each array's library that a kernel writes it."""
    for array in arrays:
        if (library := library_of(array)) and library.note_writes:
            library.note_writes((array,))


def to_numpy(array: object) -> npt.NDArray[Any]:
    """An array of any library as a NumPy array, which shares its memory if that is on the host."""
    library = library_of(array)
    if library is None or library is SPECS:
        raise ArgumentError(f"{array!r} holds no array data", "Pass an array.")
    operand = library.describe(array)
    return _shared(operand) if operand.gpu is None else download(operand)
