"""Hands a grid's programs to blocks, in an order that keeps what neighbours share in cache."""

from collections.abc import Sequence
from math import prod

from tilecast import dtypes
from tilecast.ir.analysis import ancestors
from tilecast.ir.builder import Builder
from tilecast.ir.lane import Intrinsic
from tilecast.ir.ops import Block, Extern, For, If, Op, Print, While, walk
from tilecast.ir.program import Processors
from tilecast.ir.prune import prune_block
from tilecast.ir.tile import Access, Grid, GridAxis, TileLoop, accessed
from tilecast.ir.values import Facts, Type, Value, active, constant
from tilecast.lowering.gpu.choices import GridChoice
from tilecast.lowering.gpu.ops import Multiply
from tilecast.lowering.gpu.passes import Pass

LANE_BLOCK = 128
"""Threads in a block whose programs run one to a lane."""

MOST_BLOCKS = (1 << 31) - 1
BAND = 8
WHOLE = Facts(0, MOST_BLOCKS - 1)


def block_number() -> Value:
    return active().intrinsic("block", Type(dtypes.int32), facts=WHOLE).named("block")


def thread_number(threads: int) -> Value:
    return (
        active()
        .intrinsic("thread", Type(dtypes.int32), parameters=(threads,), facts=Facts(0, threads - 1))
        .named("thread")
    )


def cluster_rank(cluster: int) -> Value:
    return active().intrinsic("cluster_rank", Type(dtypes.int32), parameters=(cluster,), facts=Facts(0, cluster - 1))


def paired_axis(grid: Grid) -> int:
    """The axis along which a cluster's programs are neighbours: the last but one if that is tiled, else the last."""
    return len(grid.axes) - (2 if len(grid.axes) > 1 and grid.axes[-2].axis else 1)


def can_pair(grid: Grid) -> bool:
    """Whether neighbours run in step, and a program past the end of the grid would touch nothing."""
    if not grid.axes or (axis := grid.axes[paired_axis(grid)].axis) is None:
        return False
    params, own = set(grid.body.params), set(grid.body.params[2 * paired_axis(grid) :][:2])
    for op in walk(grid.body):
        if isinstance(op, For | While | If | Extern | Print):
            return False
        if isinstance(op, TileLoop) and not params.isdisjoint(ancestors([op.start, op.stop])):
            return False
        if isinstance(op, Access):
            spanned = any(each.along is not None and accessed(op).shape[each.along] is axis for each in op.indices)
            trusted = [
                each.value
                for each in op.indices
                if not each.checked and each.value is not grid.body.params[2 * paired_axis(grid)]
            ]
            scalar = any(each.value in own and each.along is None for each in op.indices)
            if (op.effect == "writes" and not spanned) or scalar or not own.isdisjoint(ancestors(trusted)):
                return False
    return True


def number_programs(program: Block, grid: Grid, choice: GridChoice, host: Builder) -> tuple[Block, Value]:
    """Gives what a block runs, and the host's count of blocks.

    Blocks stay and take one equal program after another where a producer can run ahead into the next. Otherwise
    each has one, and the hardware hands them out as it has room, the longest first.
    """
    cluster, paired = choice.cluster, paired_axis(grid)
    dtype = dtypes.int64 if choice.huge else dtypes.int32
    steps = [choice.step(each.axis) if each.axis else 1 for each in grid.axes]
    control = ancestors(_control_values(program))
    uneven = [start in control for start in program.params]
    stays = choice.engine and not any(uneven)
    with host:
        counts = [
            _count(each, step * (cluster if k == paired else 1)) for k, (each, step) in enumerate(zip(grid.axes, steps))
        ]
        total = prod(counts, start=constant(1, dtypes.int64))
        blocks = _count_blocks(total, choice, stays=stays)
        names = [each.axis.name if each.axis else start.name for each, start in zip(grid.axes, program.params)]
        counts = [_positive(count, dtype).named(f"{name}_count") for count, name in zip(counts, names)]
        total = _positive(total, dtype).named("programs")

    def run(number: Value) -> None:
        shares = len(steps) > 1 and (grid.axes[-2].axis is not None or any(uneven))
        banded = shares and any(isinstance(op, Multiply) for op in walk(program))
        places = _places(number, counts, (BAND if any(uneven) else 2 * BAND) // cluster if banded else 1)
        if cluster > 1:
            places[paired] = places[paired] * cluster + cluster_rank(cluster).cast(dtype)
        starts = []
        for each, place, count, step, param, longer in zip(grid.axes, places, counts, steps, program.params, uneven):
            place = count - 1 - place if longer and choice.threads > 1 else place
            start = each.start + place.cast(param.dtype) * step
            starts.append(builder.intrinsic("assume", param.type, start, facts=param.known).named(param.name))
        Pass().inline(program, starts)
        builder.effect("end_program")

    with Builder() as builder, builder.scope() as scope:
        number = block_number().cast(dtype) // cluster
        stride = builder.intrinsic("blocks", Type(dtypes.int32), facts=Facts(1, MOST_BLOCKS)).cast(dtype) // cluster
        if choice.threads == 1:
            number, stride = number * LANE_BLOCK + thread_number(LANE_BLOCK).cast(dtype), stride * LANE_BLOCK
        if stays or choice.huge:
            builder.loop(number, total, stride, run, name="program", unroll=False)
        elif choice.threads == 1:
            builder.branch(number.named("program") < total, lambda: run(number))
        else:
            run(number)
        return prune_block(scope.close()), blocks


def _count(axis: GridAxis, reach: int) -> Value:
    extent = active().maximum(axis.stop.cast(dtypes.int64) - axis.start.cast(dtypes.int64), 0)
    return (extent + (reach - 1)) // reach


def _count_blocks(programs: Value, choice: GridChoice, *, stays: bool) -> Value:
    host = active()
    blocks = (programs + (LANE_BLOCK - 1)) // LANE_BLOCK if choice.threads == 1 else programs
    if stays:
        processors = host.emit(Processors(Value(Type(dtypes.int64), facts=Facts(1, 1 << 20)))).result
        blocks = host.minimum(blocks, host.maximum(processors * (choice.residents or 1) // choice.cluster, 1))
    if choice.huge:
        blocks = host.minimum(blocks, MOST_BLOCKS // max(choice.threads, LANE_BLOCK))
    return blocks * choice.cluster


def _positive(count: Value, dtype: dtypes.DType) -> Value:
    """A count as a kernel sees it. Nothing is launched if it is 0."""
    narrow = count.cast(dtype)
    if narrow.constant is None:
        narrow.known = Facts(0, dtypes.integer_range(dtype)[1])
    return narrow if narrow.constant != 0 else constant(1, dtype)


def _control_values(program: Block) -> list[Value]:
    """What decides how long a program runs."""
    values: list[Value] = []
    for op in walk(program):
        if isinstance(op, For):
            values += [op.start, op.stop]
        elif isinstance(op, While):
            values += [*op.inits, *op.test.yields]
        elif isinstance(op, If) and any(isinstance(inner, For | While) for inner in walk(op)):
            values.append(op.condition)
    return values


def _places(number: Value, counts: Sequence[Value], band: int) -> list[Value]:
    """The last axis runs fastest; or with a `band`, that many places of the axis before it run faster still."""
    if len(counts) <= 1:
        return [number][: len(counts)]
    if band == 1:
        return [*_places(number // counts[-1], counts[:-1], 1), number % counts[-1]]
    *outer, down, across = counts
    places = _places(number // (down * across), outer, 1) if outer else []
    number = number % (down * across) if outer else number
    first = (number // across // band * band).named("band")
    height = active().minimum((down - first).named("below"), band).named("height")
    within = (number - first * across).named("within")
    return [*places, first + within % height, within // height]


def is_program_loop(op: Op) -> bool:
    return isinstance(op, For) and any(
        isinstance(each, Intrinsic) and each.name == "end_program" for each in op.body.ops
    )
