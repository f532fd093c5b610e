"""The Metal Shading Language, 3.1. The text names `metal::` in full, so users' names need avoid only its keywords."""

from collections.abc import Sequence
from typing import ClassVar

from tilecast import dtypes
from tilecast.errors import UnsupportedError
from tilecast.ir.lane import Declare, Intrinsic, Read, Write
from tilecast.ir.ops import Elementwise, Print, walk
from tilecast.ir.program import Launch
from tilecast.ir.values import Space, Type, Value
from tilecast.matrix import Instruction
from tilecast.render.expressions import UNARY, Expression, call
from tilecast.render.spaces import PLAIN_NAMES, SpacedRenderer

# The pragma came with Metal 3.2. Before that, only the compiler's options turn fast math off.
_PREAMBLE = ("#include <metal_stdlib>", "#if __METAL_VERSION__ >= 320", "#pragma METAL fp math_mode(safe)", "#endif")
_BUILT_IN = {
    "thread": ("thread_index", "thread_index_in_threadgroup"),
    "block": ("block_index", "threadgroup_position_in_grid"),
    "blocks": ("block_count", "threadgroups_per_grid"),
}
_MATRIX_TYPES = {dtypes.float32: "float", dtypes.float16: "half", dtypes.bfloat16: "bfloat"}


def _is_coherent(op: Read | Write, moved: Value) -> bool:
    return op.hint == "volatile" and op.memory.type.space == "global" and moved.dtype.itemsize == 4


class MetalRenderer(SpacedRenderer):
    HELPERS = ("short_types.h", "metal.h")
    RESERVED = frozenset(["as_type", "shared_memory", "arguments", *(name for name, _ in _BUILT_IN.values())])
    FAMILIES = (
        r"constant|device|fragment|kernel|metal|vertex|thread|threadgroup(_imageblock)?|(object|ray)_data|coherent"
        r"|(vector|matrix|simd)_\w+\d|\w+_t|(u?llong|complex|imaginary)\d*"
    )
    BUILT_IN = frozenset(["simd", "vec", "vec_step"])
    SPACES: ClassVar[dict[Space, str]] = {
        "global": "device",
        "constant": "constant",
        "shared": "threadgroup",
        "private": "thread",
    }
    TABLE = "constant"

    def preamble(self, code: str) -> Sequence[str]:
        return _PREAMBLE

    def kernel(self, launch: Launch) -> str:
        """Arrays are bound in order, and then a struct of the scalars. An argument buffer is that struct alone."""
        symbol, params = self.symbols[launch.function], launch.function.body.params
        struct = self.names.outer(f"{symbol.removesuffix('_kernel')}_arguments")
        with self.function(launch.function) as declared:
            bound, members = [], []
            for param, text in zip(params, declared):
                if param.type.space and not launch.argument_buffer:
                    bound.append(text)
                else:
                    members.append(f"  {text};")
                    self.line(f"{'const ' * (not param.type.space)}{text} = arguments->{self.use(param)};")
            bound += [f"constant {struct} *arguments"] * bool(members)
            used = {op.name for op in walk(launch.function.body) if isinstance(op, Intrinsic)}
            inputs = [f"{text} [[buffer({number})]]" for number, text in enumerate(bound)]
            inputs += [f"uint {name} [[{attribute}]]" for key, (name, attribute) in _BUILT_IN.items() if key in used]
            self.start_kernel(launch)
            self.block(launch.function.body)
            head = f"[[max_total_threads_per_threadgroup({launch.threads})]]\nkernel void {symbol}"
            text = self.definition(head, inputs)
        return "\n".join([f"struct {struct} {{", *members, "};", "", text]) if members else text

    def parameter(self, param: Value, name: str) -> str:
        return self.declarator(param.type, name, constant=bool(param.type.space) and param not in self.body.written)

    def declare(self, op: Declare) -> None:
        type = op.result.type
        if type.space == "private" and (op.count or 0) > 1 and type.dtype.itemsize >= 4:
            self.line(f"alignas(16) {self.type_name(type)} {self.name(op.result)}[{op.count}];")
        else:
            super().declare(op)

    def read(self, op: Read) -> Expression:
        if not _is_coherent(op, op.result):
            return super().read(op)
        return call(
            f"as_type<{PLAIN_NAMES[op.result.dtype]}>", call("load_coherent", self.address(op.memory, op.offset))
        )

    def write(self, op: Write) -> Expression:
        if not _is_coherent(op, op.value):
            return super().write(op)
        return call("store_coherent", self.address(op.memory, op.offset), call("as_type<uint>", self.use(op.value)))

    def arithmetic(self, op: Elementwise, operands: Sequence[Expression]) -> Expression:
        if op.name != "modulo" or all(each.facts.low >= 0 for each in op.operands):
            return super().arithmetic(op, operands)
        type = op.result.type
        wide = Type(dtypes.int64 if type.dtype.itemsize == 8 else dtypes.int32)
        rest = call(f"modulo_{dtypes.SHORT_NAMES[wide.dtype]}", *operands)
        return rest if type == wide else self.convert(rest, wide, type)

    def extremum(self, name: str, operands: Sequence[Expression], type: Type) -> Expression:
        plain = super().extremum(name, operands, type)
        return plain if type.dtype.itemsize < 4 else Expression(f"metal::{plain}")

    def intrinsic(self, op: Intrinsic) -> Expression:
        match op.name:
            case name if name in _BUILT_IN:
                return Expression(f"(int){_BUILT_IN[name][0]}", UNARY)
            case "block_barrier":
                spaces = ["threadgroup", "device"][: 1 + (op in self.global_barriers)]
                return call("metal::threadgroup_barrier", " | ".join(f"metal::mem_flags::mem_{x}" for x in spaces))
            case "shuffle_xor":
                return self.shuffle(*op.operands)
            case "matrix":
                (instruction,) = op.parameters
                assert isinstance(instruction, Instruction)
                d, *factors = map(self.use, op.operands)
                fragments = (call(f"fragment_{dtypes.SHORT_NAMES[instruction.a]}", each) for each in factors)
                return call(f"multiply_accumulate<{_MATRIX_TYPES[instruction.acc]}>", d, *fragments)
        return super().intrinsic(op)

    def shuffle(self, value: Value, lanes: Value) -> Expression:
        """Metal shuffles neither bools nor 64-bit integers."""
        moved = Type(dtypes.uint64 if value.dtype.itemsize == 8 else dtypes.uint32)
        if value.dtype in (dtypes.float32, moved.dtype):
            return call(f"shuffle_xor_{dtypes.SHORT_NAMES[value.dtype]}", self.use(value), self.use(lanes))
        operand = self.convert(self.use(value), value.type, moved)
        result = call(f"shuffle_xor_{dtypes.SHORT_NAMES[moved.dtype]}", operand, self.use(lanes))
        return self.convert(result, moved, value.type)

    def print(self, op: Print) -> Expression:
        raise UnsupportedError(
            f"{self.target.name} cannot print",
            'Store the values in an array, or print on the device "cpu".',
            op.location,
        )


RENDERER = MetalRenderer
