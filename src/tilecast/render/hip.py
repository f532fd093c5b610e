"""HIP C++. Its code for the GPU needs no header, and also builds where HIP's own are included."""

from collections.abc import Sequence
from typing import ClassVar

from tilecast import dtypes
from tilecast.ir.lane import Intrinsic, Read, Write
from tilecast.ir.ops import Function
from tilecast.ir.program import Launch
from tilecast.ir.values import Type
from tilecast.matrix.amd.steps import Steps
from tilecast.render import amdgcn
from tilecast.render.device_cpp import DeviceCppRenderer
from tilecast.render.expressions import UNARY, Expression, call
from tilecast.targets.target import GpuTarget, Target

_SIMDS, _FEW_WAVES = 4, 4
_BUILT_IN = {
    "thread": "(int)__builtin_amdgcn_workitem_id_x()",
    "block": "(int)__builtin_amdgcn_workgroup_id_x()",
    "blocks": "(int)(__builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x())",
}

_PREAMBLE = (
    "#if defined(__HIP__) && !defined(__HIP_DEVICE_COMPILE__)",
    "#include <hip/hip_runtime_api.h>  // for the stubs by which the host launches the kernels",
    "#endif",
)


class HipRenderer(DeviceCppRenderer):
    HELPERS = ("hip.h", "hip_math.h", "hip_atomics.h")
    RESERVED: ClassVar[frozenset[str]] = frozenset(
        ("blockDim", "blockIdx", "gridDim", "threadIdx", "warpSize", "dim3", "uint", "uchar", "ushort", "ulong", "std")
    )
    FUNCTION = amdgcn.HELPER
    ALIGNED = "alignas(16)"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.steps: dict[Steps, str] = {}

    def preamble(self, code: str) -> Sequence[str]:
        return _PREAMBLE

    def prepare(self, function: Function) -> None:
        super().prepare(function)
        for steps in amdgcn.steps_in(function):
            if steps not in self.steps:
                name = self.steps[steps] = self.names.outer(amdgcn.helper_name(steps))
                self.library.add(name, amdgcn.helper(name, steps))

    def type_name(self, type: Type) -> str:
        name = super().type_name(type)
        return f"Vector<{name}, {type.shape[0]}>" if type.shape else name

    def kernel_head(self, launch: Launch) -> str:
        attributes = [f"amdgpu_flat_work_group_size({launch.threads}, {launch.threads})", *self.occupancy(launch)]
        return f'extern "C" __attribute__(({", ".join(attributes)})) __global__ void\n{self.symbols[launch.function]}'

    def occupancy(self, launch: Launch) -> list[str]:
        """LLVM cannot see dynamic LDS, so it would schedule for more waves than fit, and may spill when that fails."""
        assert isinstance(self.target, GpuTarget) and self.target.shared_pool
        waves, groups = launch.threads // self.target.subgroup, self.target.shared_pool // max(launch.shared_bytes, 1)
        least, most = -(-waves // _SIMDS), -(-waves * groups // _SIMDS)
        return [f"amdgpu_waves_per_eu({least}, {most})"] if 0 < least <= most <= _FEW_WAVES else []

    def read(self, op: Read) -> Expression:
        if op.hint != "nontemporal" or op.result.dtype == dtypes.bool_:
            return super().read(op)
        address = self.pointer_cast(self.address(op.memory, op.offset), op.result.type, "const ")
        return call("__builtin_nontemporal_load", address)

    def write(self, op: Write) -> Expression:
        if op.hint != "nontemporal" or op.value.dtype == dtypes.bool_:
            return super().write(op)
        address = self.pointer_cast(self.address(op.memory, op.offset), op.value.type)
        return call("__builtin_nontemporal_store", self.use(op.value), address)

    def intrinsic(self, op: Intrinsic) -> Expression:
        match op.parameters:
            case _ if op.name in _BUILT_IN:
                return Expression(_BUILT_IN[op.name], UNARY)
            case (Steps() as steps,):
                return call(self.steps[steps], *map(self.use, op.operands))
        return super().intrinsic(op)


RENDERER = HipRenderer
