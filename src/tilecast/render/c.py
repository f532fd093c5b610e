"""C11 with the vector extensions of gcc and clang."""

from collections.abc import Sequence
from dataclasses import replace

from tilecast import dtypes
from tilecast.ir.builder import splat_of
from tilecast.ir.lane import AtomicUpdate, Declare, Intrinsic, Write
from tilecast.ir.operations import COMPARISONS
from tilecast.ir.ops import Elementwise, For, Function, Op, Print
from tilecast.ir.program import Launch, Program
from tilecast.ir.tile import Arrange, Iota
from tilecast.ir.values import Shape, Type, Value
from tilecast.render.base import Renderer
from tilecast.render.c_library import C_FUNCTIONS, c_library
from tilecast.render.expressions import ATOM, OPERATORS, TERNARY, UNARY, WRAPPING, Expression, binary, call, storage
from tilecast.render.library import words
from tilecast.render.source import Source
from tilecast.targets.c import FLAGS, CpuTarget
from tilecast.targets.target import Target

_MASK_OPERATORS = {"logical_and": "bitwise_and", "logical_or": "bitwise_or", "logical_xor": "bitwise_xor"}
_PREAMBLE = """\
#include <stdbool.h>

#if __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__)
#error "fast math would change this file's results: add -fno-fast-math"
#endif

// No vector is passed between translation units, so how wide ones are passed does not matter.
#pragma GCC diagnostic ignored "-Wpsabi"
"""


def task_symbol(symbol: str) -> str:
    """The function that runs one block of a kernel, given its arguments in 64-bit words."""
    return f"{symbol}_task"


def _is_known(divisor: Value) -> bool:
    """C compilers multiply by such a divisor's reciprocal."""
    scalar = splat_of(divisor)
    return scalar is not None and scalar.constant is not None


def _is_narrow_choice(text: Expression, type: Type) -> bool:
    return text.binding == TERNARY and not type.shape and dtypes.is_integer(type.dtype) and type.dtype.itemsize < 4


class CRenderer(Renderer):
    RESERVED = frozenset({"block", "scratch", "arguments"})

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        assert isinstance(target, CpuTarget)
        self.flags = (*FLAGS, *target.flags)
        self.lanes, self.wide = target.lanes, target.wide

    def render(self, program: Program) -> Source:
        self.library = c_library(self.lanes, self.wide, program.index)
        self.names.scopes[0] |= self.library.names
        return super().render(program)

    def preamble(self, code: str) -> Sequence[str]:
        return [f"// Build it with: {' '.join(self.flags)}", "", *_PREAMBLE.splitlines()]

    # File scope

    def kernel(self, launch: Launch) -> str:
        symbol, function = self.symbols[launch.function], launch.function
        with self.function(function) as params:
            self.block(function.body)
            used = words("\n".join(self.body.lines))
            self.body.lines[:0] = [f"  (void){name};" for name in ("block", "scratch") if name not in used]
            kernel = self.definition(f"void {symbol}", [*params, "i64 block", "char *scratch"])
        arguments = [self.argument(param, f"arguments[{k}]") for k, param in enumerate(function.body.params)]
        return "\n".join(
            [
                f"// `block` counts up to `blocks`. `scratch` is {launch.shared_bytes} bytes for this thread alone.",
                kernel,
                "",
                f"void {task_symbol(symbol)}(const u64 *arguments, i64 block, char *scratch) {{",
                *["  (void)arguments;"] * (not arguments),
                f"  {symbol}(",
                *(f"      {word}," for word in arguments),
                "      block, scratch);",
                "}",
            ]
        )

    def argument(self, param: Value, word: str) -> str:
        if param.type.space:
            return f"(void *)(__UINTPTR_TYPE__){word}"
        if dtypes.is_float(storage(param.dtype)):
            return self.reinterpret(Expression(word), Type(dtypes.uint64), param.type).text
        return f"({self.type_name(param.type)}){word}"

    def helper(self, function: Function) -> str:
        """A loop over memory keeps its registers to itself. Short arithmetic always joins its caller's loop."""
        text, params = super().helper(function), function.body.params
        if any(each.type.space for each in params):
            return text.replace(self.FUNCTION, "__attribute__((noinline)) static", 1)
        is_short = text.count("\n") < 40 and any(each.shape for each in params)
        return text.replace(self.FUNCTION, "INLINE", 1) if is_short else text

    # Types

    def prefix(self, shape: Shape) -> str:
        return "v" if shape == (self.lanes,) else "w" if shape == (self.wide,) else "h"

    def type_name(self, type: Type) -> str:
        if not type.shape:
            return super().type_name(type)
        return self.prefix(type.shape) + dtypes.SHORT_NAMES[storage(type.dtype)]

    def spread(self, operand: Expression, type: Type, shape: Shape) -> Expression:
        """`operand` as a vector, if it is a scalar."""
        if type.shape:
            return operand
        scalar = f"-{operand.within(ATOM)}" if type.dtype == dtypes.bool_ else operand
        return call("splat", self.type_name(Type(type.dtype, shape)), scalar)

    def convert(self, operand: Expression, source: Type, result: Type) -> Expression:
        if not source.shape:
            return super().convert(operand, source, Type(result.dtype))
        words = Type(dtypes.int32, source.shape)
        if result.dtype == dtypes.bool_:
            return self.compare("not_equal", [operand, Expression("0")], [source, Type(source.dtype)])
        if source.dtype == dtypes.bool_:
            operand, source = binary("bitwise_and", operand, Expression("1")), words
        sizes, floats = zip(*((each.dtype.itemsize, dtypes.is_float(each.dtype)) for each in (source, result)))
        if sizes[0] == sizes[1] and floats[0] == floats[1]:
            return operand if source.dtype == result.dtype else super().convert(operand, source, result)
        if min(sizes) < 4 and any(floats):
            operand = call("convert", self.type_name(words), operand)  # gcc would go lane by lane
        return call("convert", self.type_name(result), operand)

    # Operations

    def compare(self, name: str, operands: Sequence[Expression], types: Sequence[Type]) -> Expression:
        type = next(each for each in types if each.shape)
        size = 4 if type.dtype == dtypes.bool_ else type.dtype.itemsize
        a, b = (self.spread(text, each, type.shape) for text, each in zip(operands, types))
        if size * (self.lanes if type.shape == (self.lanes,) else self.wide) > 4 * self.lanes:
            result = call("compare", self.type_name(type), a, OPERATORS[name][0], b)
        else:
            result = binary(name, a, b) if type.dtype == dtypes.bool_ else binary(name, *operands)
        if size == 1:  # clang's result has plain chars, which are unsigned on Arm
            result = super().convert(result, type, Type(dtypes.int8, type.shape))
        return result if size == 4 else call("convert", self.type_name(Type(dtypes.bool_, type.shape)), result)

    def elementwise(self, op: Elementwise, operands: Sequence[Expression]) -> Expression:
        name, result, source = op.name, op.result.type, op.operands[0].dtype
        if not result.shape:
            stem = name.partition("_")[0]
            if name in self.target.native and stem in C_FUNCTIONS:
                return call(f"__builtin_{C_FUNCTIONS[stem]}{'f' * (source == dtypes.float32)}", *operands)
            return super().elementwise(op, operands)
        types = [each.type for each in op.operands]
        # C widens a choice between narrow scalars to int, which a vector of the narrow type would refuse.
        operands = [
            Renderer.convert(self, text, type, type) if _is_narrow_choice(text, type) else text
            for text, type in zip(operands, types)
        ]
        vectors = [self.spread(text, type, result.shape) for text, type in zip(operands, types)]
        suffix = self.type_name(result).replace("bool", "i32")
        match name:
            case "where":
                return call(f"select_{suffix}", *vectors)
            case "bitcast":
                is_same = storage(source) == storage(result.dtype)
                return operands[0] if is_same else super().convert(operands[0], result, result)
            case "minimum" | "maximum":
                first = self.compare("less" if name == "minimum" else "greater", operands, types)
                return call(f"select_{suffix}", first, *vectors)
            case "logical_not":
                return Expression(f"~{operands[0].within(UNARY)}", UNARY)
            case "logical_and" | "logical_or" | "logical_xor":
                return binary(_MASK_OPERATORS[name], *vectors)
            case "quotient" | "modulo" if result.dtype.itemsize <= 4 and not _is_known(op.operands[1]):
                return call(f"{name}_{suffix}", *vectors)
            case "quotient" | "modulo" if types[1].shape or op.operands[1].facts.low < 1:
                return binary(name, operands[0], call(f"safe_divisor_{suffix}", *vectors))
            case "convert":
                return self.convert(operands[0], types[0], result)
            case _ if name in self.target.native:
                stem, _, last = name.rpartition("_")
                return call(f"{stem}_{self.prefix(result.shape)}{last}", *vectors)
            case _ if name in COMPARISONS:
                return self.compare(name, operands, types)
        return self.vector_arithmetic(op, [vectors[0], operands[1]] if name.startswith("shift") else operands)

    def vector_arithmetic(self, op: Elementwise, operands: Sequence[Expression]) -> Expression:
        """Vectors of narrow integers are not widened, but signed overflow is as undefined as for scalars."""
        type = op.result.type
        wraps = dtypes.kind(type.dtype) == "signed" and op.name in WRAPPING and not op.exact
        unsigned = dtypes.raw(type.dtype)
        if wraps:
            shapes = [
                type.shape if op.name == "shift_left" and not k else each.shape for k, each in enumerate(op.operands)
            ]
            operands = [
                Renderer.convert(self, each, type, Type(unsigned, shape)) for each, shape in zip(operands, shapes)
            ]
        if len(operands) == 1:
            plain = Expression(("-" if op.name == "negative" else "~") + operands[0].within(ATOM), UNARY)
        else:
            plain = binary(op.name, *operands)
        return super().convert(plain, type, type) if wraps else plain

    def inlines_into(self, op: Op) -> bool:
        divides = isinstance(op, Elementwise) and op.name in ("quotient", "modulo") and op.result.shape != ()
        return super().inlines_into(op) and not divides

    # Statements

    def statement(self, op: Op) -> None:
        match op:
            case Arrange(result, source):
                self.give(result, self.spread(self.use(source), source.type, result.shape))
            case Intrinsic(name="block_index"):
                self.body.spelled[op.results[0]] = Expression("block")
            case Iota(result):
                numbers = Expression(f"{self.prefix(result.shape)}lanes")
                self.body.spelled[result] = self.convert(numbers, Type(dtypes.int32, result.shape), result.type)
            case AtomicUpdate(result, kind, memory, offset, operands):
                self.perform([result], call(f"atomic_{kind}", self.address(memory, offset), *map(self.use, operands)))
            case Print():
                super().statement(op)
                self.line("fflush(0);")
            case _:
                super().statement(op)

    def write(self, op: Write) -> Expression:
        if op.value.shape != (self.wide,):
            return super().write(op)
        return call(f"store_{self.type_name(op.value.type)}", self.address(op.memory, op.offset), self.use(op.value))

    def declare(self, op: Declare) -> None:
        if op.result.type.space != "shared":
            super().declare(op)
            return
        self.body.written.add(op.result)
        address = (
            Expression("scratch")
            if op.offset == 0
            else binary("add", Expression("scratch"), Expression(str(op.offset)))
        )
        self.define(op.result, self.pointer_cast(address, op.result.type))

    def intrinsic(self, op: Intrinsic) -> Expression:
        match op.name:
            case "first_lane":
                lane = f"{self.use(op.operands[0]).within(ATOM)}[0]"
                return Expression(f"({lane} != 0)" if op.results[0].dtype == dtypes.bool_ else lane)
            case "piece":
                return call("piece", self.type_name(op.results[0].type), self.use(op.operands[0]), str(*op.parameters))
        vectors = [each for each in (*op.results, *reversed(op.operands)) if each.shape]
        if vectors and op.name != "shuffle":
            op = replace(op, name=f"{op.name}_{self.type_name(vectors[0].type)}")
        return super().intrinsic(op)

    def pointers_written(self, op: Op) -> Sequence[Value]:
        only_reads = isinstance(op, Intrinsic) and (op.kind == "reads" or op.name.startswith("prefetch"))
        return () if only_reads else super().pointers_written(op)

    def unroll(self, op: For) -> None:
        """A loop of unknown length is unrolled a few times."""
        if op.unroll is not None:
            self.line(f"#pragma GCC unroll {1 if not op.unroll else 4 if op.stop.constant is None else 32}")


RENDERER = CRenderer
