"""OpenCL C 1.2. A kernel takes each array as a buffer and the element that it starts at."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from tilecast import dtypes
from tilecast.ir.lane import Intrinsic, Read, Write
from tilecast.ir.ops import Elementwise
from tilecast.ir.program import Image, Launch, Table
from tilecast.ir.values import Space, Type, Value
from tilecast.render.expressions import UNARY, Expression, call
from tilecast.render.library import words
from tilecast.render.spaces import SpacedRenderer
from tilecast.targets.opencl import EXTENSIONS, OpenClTarget
from tilecast.targets.target import operation_key

_KEYWORDS = """
barrier complex constant generic global imaginary kernel kernel_exec local pipe read_only read_write shared_memory
ulonglong uniform vec_step write_only
"""
_FUNCTIONS = """
abs_diff acospi add_sat all any asinpi atan2pi atanpi bitselect clamp clz cross ctz degrees distance dot fast_distance
fast_length fast_normalize fract hadd ilogb isequal isgreater isgreaterequal isless islessequal islessgreater isnormal
isnotequal isordered isunordered length mad mad24 mad_hi mad_sat maxmag mem_fence minmag mix mul24 mul_hi normalize
popcount pown powr prefetch radians remquo rhadd rootn rotate select shuffle shuffle2 sign smoothstep step sub_sat tanpi
upsample
"""
_BUILT_IN = {"thread": "get_local_id", "block": "get_group_id", "blocks": "get_num_groups"}
_HALF_TEXELS = {"read_f16x4": "read_halves", "write_f16x4": "write_halves"}
_NEEDS = {
    "fp16": {"as_half", "as_half2", "as_half4", "read_imageh"},
    "fp64": {"double"},
    "atomics64": {"atom_add", "atom_cmpxchg"},
}


class OpenClRenderer(SpacedRenderer):
    HELPERS = ("short_types.h", "opencl.h")
    RESERVED = frozenset(_KEYWORDS.split())
    FAMILIES = (
        r"(as|convert)_(u?char|u?short|u?int|u?long|half|float|double|size|ptrdiff)\w*[^_]|v(load|store)\w*[^_]"
        r"|cl(es|k)?_\w*[^_]|get_(local|group|num|global|work|image)_\w*[^_]|\w+_t|(read|write)_image[fhiu]+"
    )
    BUILT_IN = frozenset(_FUNCTIONS.split())
    SPACES: ClassVar[dict[Space, str]] = {
        "global": "__global",
        "constant": "__constant",
        "shared": "__local",
        "private": "",
    }
    TABLE = "__constant"
    WITHOUT_FLOAT64 = "Use float32, or the target opencl+fp64 on a device that has cl_khr_fp64."
    target: OpenClTarget

    def preamble(self, code: str) -> Sequence[str]:
        used = [each for each in self.target.options if not words(code).isdisjoint(_NEEDS.get(each, ()))]
        return [f"#pragma OPENCL EXTENSION {EXTENSIONS[each]} : enable" for each in used]

    def type_name(self, type: Type) -> str:
        """A bool has no fixed size, so memory that others see holds bytes."""
        if type.dtype == dtypes.bool_ and type.space not in (None, "private"):
            return "u8"
        return super().type_name(type)

    def table(self, name: str, op: Table) -> str:
        return super().table(name, replace(op, data=op.data.view(dtypes.uint8)) if op.data.dtype == bool else op)

    def kernel(self, launch: Launch) -> str:
        with self.function(launch.function) as declared:
            params = []
            for param, argument, text in zip(launch.function.body.params, launch.arguments, declared):
                params.append(text)
                if isinstance(argument.op, Image):
                    params[-1] = f"__{'write' if argument.op.written else 'read'}_only image2d_t {self.use(param)}"
                elif param.type.space:
                    start = self.names.local(f"{self.use(param)}_start")
                    params[-1] += f", long {start}"
                    self.line(f"{self.use(param)} += {start};")
            self.start_kernel(launch)
            self.block(launch.function.body)
            size = f"__attribute__((reqd_work_group_size({launch.threads}, 1, 1)))"
            return self.definition(f"__kernel {size}\nvoid {self.symbols[launch.function]}", params)

    def parameter(self, param: Value, name: str) -> str:
        return f"u8 {name}" if param.type == Type(dtypes.bool_) else super().parameter(param, name)

    def arithmetic(self, op: Elementwise, operands: Sequence[Expression]) -> Expression:
        """A `divide` that is not the native one must be correctly rounded."""
        if op.name == "divide" and op.result.dtype == dtypes.float32:
            return call("rounded_divide_f32", *operands)
        return super().arithmetic(op, operands)

    def read(self, op: Read) -> Expression:
        """Private arrays have no stated alignment. Elsewhere a cast tells the compiler that a vector is aligned."""
        if op.result.shape and op.memory.type.space == "private":
            return call(f"vload{op.result.shape[0]}", "0", self.address(op.memory, op.offset))
        if op.hint == "volatile" and op.memory.type.space == "global" and not self.is_constant(op.memory):
            # OpenCL has no atomic load, and a plain one beside atomics is a race.
            key = operation_key("atomic_add", op.result.dtype)
            if key in self.target.native:
                return call(key, self.address(op.memory, op.offset), "0")
        if op.result.dtype == dtypes.bool_ and op.memory.type.space == "global":
            return self.convert(super().read(op), Type(dtypes.uint8), op.result.type)
        return super().read(op)

    def write(self, op: Write) -> Expression:
        if op.value.shape and op.memory.type.space == "private":
            return call(f"vstore{op.value.shape[0]}", self.use(op.value), "0", self.address(op.memory, op.offset))
        return super().write(op)

    def intrinsic(self, op: Intrinsic) -> Expression:
        if op.name in _BUILT_IN:
            return Expression(f"(int){_BUILT_IN[op.name]}(0)", UNARY)
        if op.name == "block_barrier":
            return call("barrier", "CLK_LOCAL_MEM_FENCE" + " | CLK_GLOBAL_MEM_FENCE" * (op in self.global_barriers))
        if op.name in _HALF_TEXELS and "fp16" in self.target.options:
            return call(_HALF_TEXELS[op.name], *map(self.use, op.operands))
        return super().intrinsic(op)


RENDERER = OpenClRenderer
