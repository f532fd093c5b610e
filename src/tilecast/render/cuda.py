"""CUDA C++ with no includes. All PTX stands in small helpers."""

from collections.abc import Sequence
from typing import ClassVar

from tilecast import dtypes
from tilecast.ir.lane import Intrinsic, Read, Write
from tilecast.ir.ops import Op
from tilecast.ir.program import Launch
from tilecast.ir.values import Type, Value
from tilecast.render import ptx
from tilecast.render.device_cpp import DeviceCppRenderer
from tilecast.render.expressions import UNARY, Expression, call, storage

_BUILT_IN = {"role_thread": "threadIdx.x", "block": "blockIdx.x", "blocks": "gridDim.x"}
_RENAMED = {"block_barrier": "__syncthreads", "warp_barrier": "__syncwarp"}
_LOADS = {"nontemporal": "__ldcs", "early": "__ldca"}
_VECTORS = {
    dtypes.uint32: "uint",
    dtypes.int32: "int",
    dtypes.float32: "float",
    dtypes.uint64: "ulonglong",
    dtypes.int64: "longlong",
    dtypes.float64: "double",
}


class CudaRenderer(DeviceCppRenderer):
    HELPERS = ("cuda.cuh", "cuda_math.cuh", "cuda_atomics.cuh", "hopper.cuh")
    RESERVED: ClassVar[frozenset[str]] = frozenset(
        ["blockDim", "blockIdx", "gridDim", "threadIdx", "warpSize", "shared_memory", "dim3", "uint", "ushort", "ulong"]
    ) | {f"{name}{count}" for name in _VECTORS.values() for count in (2, 4)}
    FUNCTION = ptx.HELPER
    ALIGNED = "__align__(16)"

    def type_name(self, type: Type) -> str:
        return f"{_VECTORS[type.dtype]}{type.shape[0]}" if type.shape else super().type_name(type)

    def kernel_head(self, launch: Launch) -> str:
        bounds = f"{launch.threads}, {launch.residents}" if launch.residents else str(launch.threads)
        cluster = f" __cluster_dims__({launch.cluster}, 1, 1)" if launch.cluster > 1 else ""
        return f'extern "C" __global__ void __launch_bounds__({bounds}){cluster}\n{self.symbols[launch.function]}'

    def parameter(self, param: Value, name: str) -> str:
        return f"const __grid_constant__ TensorMap {name}" if param.shape else super().parameter(param, name)

    def pointers_written(self, op: Op) -> Sequence[Value]:
        copies = isinstance(op, Intrinsic) and op.name == "copy_async"
        return super().pointers_written(op)[: 1 if copies else None]

    def read(self, op: Read) -> Expression:
        if op.hint in _LOADS and op.result.dtype != dtypes.bool_:
            return call(_LOADS[op.hint], self.streamed(op.memory, op.offset, op.result.type))
        return super().read(op)

    def write(self, op: Write) -> Expression:
        if op.hint == "nontemporal" and op.value.dtype != dtypes.bool_:
            return call("__stcs", self.streamed(op.memory, op.offset, op.value.type), self.use(op.value))
        return super().write(op)

    def streamed(self, memory: Value, offset: Value, type: Type) -> Expression:
        address = self.address(memory, offset)
        return self.pointer_cast(address, Type(storage(type.dtype), type.shape)) if type.shape else address

    def intrinsic(self, op: Intrinsic) -> Expression:
        if op.name == "thread":
            # The remainder changes nothing, but tells the compiler the range.
            return Expression(f"(int)(threadIdx.x % {op.parameters[0]})", UNARY)
        if op.name in _BUILT_IN:
            return Expression(f"(int){_BUILT_IN[op.name]}", UNARY)
        if op.name in ("align_down", "address_bits"):
            return super().intrinsic(op)
        operands = [self.use(each) for each in op.operands]
        if generated := ptx.helper_for(op):
            self.library.add(*generated)
            return call(generated[0], *operands)
        parameters = ", ".join(str(each).lower() for each in op.parameters)
        return call(_RENAMED.get(op.name, op.name) + (f"<{parameters}>" if parameters else ""), *operands)


RENDERER = CudaRenderer
