"""The innermost loop of a dot: a block of sums that stays in registers."""

from collections.abc import Callable
from functools import cache

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.ops import Function
from tilecast.ir.values import Type, Value, active, constant
from tilecast.lowering.cpu.blocking import Blocking
from tilecast.lowering.cpu.folds import across_lanes
from tilecast.lowering.cpu.procedures import procedure
from tilecast.targets.c import CpuTarget
from tilecast.targets.target import operation_key

_TILE_ELEMENTS = {dtypes.bfloat16: "BFLOATS", dtypes.int8: "SIGNED_BYTES", dtypes.uint8: "UNSIGNED_BYTES"}


def multiply_add(target: CpuTarget, a: Value, b: Value, total: Value) -> Value:
    """Compilers fuse the other floats themselves; gcc would spell out their `fma` lane by lane."""
    apply = active().apply
    if total.dtype == dtypes.float32 and operation_key("fma", total.dtype) in target.native:
        return apply("fma", a, b, total)
    return apply("add", apply("multiply", a, b), total)


def declare_sums(dtype: DType, count: int, lanes: int) -> Value:
    """An array of zero vectors. Loops over it are unrolled, which leaves it in registers."""
    builder = active()
    sums, zero = builder.declare("sums", dtype, count * lanes), builder.splat(constant(0, dtype), (lanes,))
    builder.loop(0, count * lanes, lanes, lambda k: builder.write(sums, k, zero), unroll=True)
    return sums


def _biases(blocking: Blocking, lanes: int, a: Value, strides: tuple[int, ...], depth: Value) -> Value:
    """What each row's sums must start from under a biased instruction: the negative of their products with zeros."""
    builder, instruction = active(), blocking.instruction
    assert instruction is not None
    zeros, sums = (builder.splat(constant(0, each), (lanes,)) for each in (blocking.word, instruction.result))
    biases = builder.declare("biases", instruction.result, max(lanes, blocking.rows))

    def add(words: Value, total: Value) -> list[Value]:
        return [builder.intrinsic(instruction.name, total.type, total, words, zeros)]

    def row(i: Value) -> None:
        def words(k: Value, total: Value) -> list[Value]:
            is_valid = builder.iota(lanes, dtypes.int32) < depth - k
            return add(builder.where(is_valid, builder.read(a, i * strides[0] + k, lanes), 0), total)

        vector = builder.loop(0, depth, lanes, words, [sums], name="k")
        (total,) = across_lanes(lanes, vector, lambda x, y: [builder.apply("add", x[0], y[0])])
        builder.write(biases, i, builder.apply("negative", total))

    if strides[1] == 1:
        builder.loop(0, blocking.rows, 1, row, name="i")
    else:
        (totals,) = builder.loop(
            0, depth, 1, lambda k, total: add(builder.read(a, k * strides[1], lanes), total), [sums]
        )
        builder.write(biases, 0, builder.apply("negative", totals))
    return biases


@cache
def microkernel(
    target: CpuTarget, blocking: Blocking, dtype: DType, vectors: int, a_strides: tuple[int, ...], c_stride: int
) -> Function:
    """`c = a @ b`, or with `adds` `c += a @ b`, for the blocking's rows by `vectors` of `c`, over `depth` words."""
    rows, width = blocking.rows, vectors * target.lanes
    lanes = target.lanes // 2 if dtype.itemsize == 8 else target.lanes  # gcc keeps only what fits one register in it

    def add_products(left: Value, right: Value, total: Value) -> Value:
        if blocking.instruction is None:
            return multiply_add(target, left, right, total)
        return active().intrinsic(blocking.instruction.name, total.type, total, active().splat(left, (lanes,)), right)

    def body(a: Value, b: Value, c: Value, depth: Value, adds: Value) -> None:
        builder = active()
        sums = declare_sums(dtype, rows * width // lanes, lanes)

        def over_block(work: Callable[[Value, Value], None], step: int = lanes) -> None:
            def row(i: Value) -> None:
                builder.loop(0, width, step, lambda j: work(i, j), name="j", unroll=True)

            builder.loop(0, rows, 1, row, name="i", unroll=True)

        def term(k: Value) -> None:
            def add(i: Value, j: Value) -> None:
                left = builder.read(a, i * a_strides[0] + k * a_strides[1])
                right, total = builder.read(b, k * blocking.width + j, lanes), builder.read(sums, i * width + j, lanes)
                builder.write(sums, i * width + j, add_products(left, right, total))

            over_block(add)

        def store(i: Value, j: Value, *, adding: bool) -> None:
            total = builder.read(sums, i * width + j, lanes)
            total = builder.apply("add", builder.read(c, i * c_stride + j, lanes), total) if adding else total
            builder.write(c, i * c_stride + j, total)

        if blocking.instruction and blocking.instruction.is_biased:
            biases = _biases(blocking, lanes, a, a_strides, depth)
            over_block(
                lambda i, j: builder.write(sums, i * width + j, builder.splat(builder.read(biases, i), (lanes,)))
            )
        over_block(lambda i, j: builder.effect("prefetch", builder.advance(c, i * c_stride + j)), 64 // dtype.itemsize)
        builder.loop(0, depth, 1, term, name="k", unroll=True)
        builder.branch(
            adds,
            lambda: over_block(lambda i, j: store(i, j, adding=True)),
            lambda: over_block(lambda i, j: store(i, j, adding=False)),
        )

    def on_tiles(*operands: Value) -> None:
        elements = _TILE_ELEMENTS[blocking.element]
        parameters = (elements, width, a_strides[0], blocking.width, c_stride)
        active().effect("multiply_tiles", *operands, parameters=parameters)

    pointers = [Value(Type(each, space="shared"), name) for each, name in zip((blocking.word,) * 2 + (dtype,), "abc")]
    params = [*pointers, Value(Type(dtypes.int32), "depth"), Value(Type(dtypes.bool_), "adds")]
    return procedure(f"multiply_{rows}x{width}", params, on_tiles if blocking.on_tiles else body)
