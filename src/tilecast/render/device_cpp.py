"""What CUDA C++ and HIP C++ spell alike."""

from typing import ClassVar

from tilecast import dtypes
from tilecast.ir.lane import Declare
from tilecast.ir.ops import Extern
from tilecast.render.base import Renderer

_VECTOR_ELEMENTS = (dtypes.uint32, dtypes.int32, dtypes.float32, dtypes.uint64, dtypes.int64, dtypes.float64)


class DeviceCppRenderer(Renderer):
    """`ALIGNED` marks an array that may be read as vectors."""

    ALIGNED: ClassVar[str]
    TABLE = "static __device__ const"
    RESTRICT = "__restrict__"

    def outside(self, op: Extern) -> str:
        text = super().outside(op)
        return text if self.target.language in dict(op.source) else text.replace("extern", 'extern "C" __device__', 1)

    def declare(self, op: Declare) -> None:
        type = op.result.type
        if type.space == "shared":
            place = f"(shared_memory + {op.offset})" if op.offset else "shared_memory"
            self.line(f"{self.declarator(type, self.name(op.result))} = ({self.type_name(type)} *){place};")
        elif (op.count or 0) > 1 and type.dtype in _VECTOR_ELEMENTS:
            self.line(f"{self.ALIGNED} {self.type_name(type)} {self.name(op.result)}[{op.count}];")
        else:
            super().declare(op)
