"""Emits loop nests."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice

from tilecast import dtypes
from tilecast.ir.lane import AtomicUpdate
from tilecast.ir.ops import Extern, Op, Print, operands_of, results_of, substituted
from tilecast.ir.tile import Atomic, Load, Pick, Reduce, Scan, Store
from tilecast.ir.values import Shape, Type, Value, active, constant
from tilecast.lowering.cpu.elements import Elements
from tilecast.lowering.cpu.folds import Fetch, Keep, ReduceLanes, ReduceRows, Save, ScanLanes, ScanRows, Sink, Values
from tilecast.lowering.cpu.frame import At, Frame, Position, counter_name
from tilecast.lowering.cpu.fusion import Nest
from tilecast.lowering.cpu.prefetching import Prefetch, fetch_row_ends
from tilecast.lowering.cpu.scratch import LINE, Buffer
from tilecast.lowering.cpu.tiles import Use, has_run
from tilecast.lowering.cpu.transposes import turn

_LONG_CHAIN, _TOO_LONG_TO_REPEAT = 12, 100


def run_nest(frame: Frame, nest: Nest, streaming: Mapping[Op, Value], prefetches: Sequence[Prefetch]) -> None:
    """`streaming` says, of each store that may go around the cache, whether it should in this call."""
    if nest.axis is None:
        (op,) = nest.ops
        frame.for_rows(nest.shape, (), lambda at: _keep(frame, op, Position(at)))
        return
    elements = Elements(frame, [result for result in nest.results if result in frame.formulas.staged])
    sinks = [_sink(elements, op, nest) for op in nest.ops] + [Fetch(elements, each) for each in prefetches]
    with _turned(elements, nest.inputs, nest.axis):
        exact = elements.needs_exact_end(nest.inputs, nest.axis)
        exact |= any(isinstance(sink, Save | ReduceLanes) for sink in sinks)
        only_stores = not any(result in frame.buffers for result in nest.results)
        _sweep(elements, nest.shape, nest.axis, sinks, exact, streaming if only_stores else {}, _is_wide(frame, nest))


def copy_tile(frame: Frame, value: Value, buffer: Buffer) -> None:
    elements, leaves = Elements(frame), frame.formulas.leaves(value)
    if buffer.minor is None:
        frame.write(buffer, Position(()), elements.at(value, Position(())))
        return
    with _turned(elements, leaves, buffer.minor):
        exact = elements.needs_exact_end(leaves, buffer.minor)
        _sweep(elements, value.shape, buffer.minor, [_Copy(elements, value, buffer)], exact, {})


def fill_tile(frame: Frame, shape: Shape, buffer: Buffer, scalar: Value) -> None:
    elements = Elements(frame)
    assert buffer.minor is not None
    _sweep(elements, shape, buffer.minor, [_Copy(elements, scalar, buffer)], False, {})


def run_at(frame: Frame, op: Op, position: Position) -> Values:
    """Runs an op at one position, without vectors, and gives its results."""
    builder, elements = active(), Elements(frame)
    match op:
        case Store(value=value, hint=hint):
            elements.place(op, position).store(elements.at(value, position), elements.mask(op, position), hint)
            return ()
        case Atomic(result, kind, array, operands=operands):
            place = elements.place(op, position)
            values = tuple(elements.at(each, position) for each in operands)

            def update() -> Values:
                pointer = frame.scalars[array.pointer]
                old = Value(Type(result.dtype), result.name)
                return [builder.emit(AtomicUpdate(old, kind, pointer, place.offset(), values)).result]

            wanted, nothing = place.all_inside() & elements.mask(op, position), constant(0, result.dtype)
            if copy := frame.tallies.get(op):

                def tally() -> Values:
                    copy.update(elements.place(replace(op, array=copy.array), position).offset(), *values)
                    return [nothing]

                return builder.branch(wanted, lambda: builder.branch(copy.is_used, tally, update), lambda: [nothing])
            return builder.branch(wanted, update, lambda: [nothing])
        case Print(parts):
            builder.emit(Print(substituted(parts, lambda each: elements.at(each, position))))
            return ()
        case Extern(results, symbol, operands, source, library):
            outputs = tuple(Value(Type(each.dtype), each.name) for each in results)
            arguments = tuple(elements.at(each, position) for each in operands)
            return builder.emit(Extern(outputs, symbol, arguments, source, library)).results
    return elements.compute(op, position)


def _keep(frame: Frame, op: Op, position: Position) -> None:
    for result, value in zip(results_of(op), run_at(frame, op, position)):
        if result in frame.buffers:
            frame.write(frame.buffers[result], position, value)


class _Copy(Sink):
    def __init__(self, elements: Elements, value: Value, buffer: Buffer) -> None:
        super().__init__(elements)
        self.value = value
        self.buffer = buffer

    def reads(self, position: Position) -> Values:
        return [self.elements.at(self.value, position)]

    def takes(self, position: Position, values: Values, carried: Values) -> Values:
        self.frame.write(self.buffer, position, values[0])
        return ()


def _is_wide(frame: Frame, nest: Nest) -> bool:
    """Whether plain vectors would wait on each other or leave registers part empty, and wide ones suit the nest."""
    assert nest.axis is not None
    is_narrow = all(
        each.dtype.itemsize < 4 for op in nest.formulas for each in (*results_of(op), *operands_of(op)) if each.shape
    )
    along_lanes = [op for op in nest.ops if isinstance(op, Reduce | Scan) and op.axis == nest.axis]
    return (
        frame.sizes.capacity(nest.shape[nest.axis]) >= 2 * frame.target.wide
        and (nest.cost >= _LONG_CHAIN or bool(along_lanes) or is_narrow)
        and nest.cost <= _TOO_LONG_TO_REPEAT
        and all(isinstance(op, Reduce) and op.commutative for op in along_lanes)
        and all(map(_suits_wide_vectors, nest.formulas))
        and not any(size != 1 and frame.orientation.is_short(size) for size in nest.shape)
    )


def _suits_wide_vectors(op: Op) -> bool:
    if isinstance(op, Load | Store) and (op.array.packed or op.mask is not None or not has_run(op)):
        return False
    return not isinstance(op, Pick) and all(each.dtype.itemsize <= 4 for each in results_of(op))


def _sink(elements: Elements, op: Op, nest: Nest) -> Sink:
    frame = elements.frame
    match op:
        case Store():
            return Save(elements, op)
        case Reduce(axis=axis) if axis == nest.axis:
            return ReduceLanes(elements, op)
        case Reduce(results, identities=identities):
            for result, identity in zip(results, identities):
                fill_tile(frame, result.shape, frame.buffers[result], identity)
            return ReduceRows(elements, op)
        case Scan(axis=axis):
            return (ScanLanes if axis == nest.axis else ScanRows)(elements, op)
    return Keep(elements, op)


@contextmanager
def _turned(elements: Elements, leaves: Sequence[Use], axis: int) -> Iterator[None]:
    """Transposes, for the length of a nest, the tiles that lie across its vectors."""
    frame = elements.frame
    for value, has, needs in frame.orientation.crossings(leaves, axis):
        if value not in elements.fresh:
            elements.turned[value, needs] = turn(frame, value, has, needs)
    yield
    for buffer in elements.turned.values():
        frame.scratch.release(buffer)


def _sweep(
    elements: Elements,
    shape: Shape,
    axis: int,
    sinks: Sequence[Sink],
    exact: bool,
    streaming: Mapping[Op, Value],
    is_wide: bool = False,
) -> None:
    frame, builder = elements.frame, active()
    extent, name = frame.extent(shape[axis]), counter_name(shape[axis])

    def row(at: At) -> None:
        states = [sink.start_row() for sink in sinks]

        def split(carried: Values) -> list[Values]:
            remaining = iter(carried)
            return [list(islice(remaining, len(state))) for state in states]

        def step(first: Value, count: Value | None, *carried: Value) -> Values:
            position = Position(at, axis, count).moved(axis, first)
            values = [sink.reads(position) for sink in sinks]
            return [new for sink, *rest in zip(sinks, values, split(carried)) for new in sink.takes(position, *rest)]

        def run(start: Value, stop: Value) -> Values:
            inits = [each for state in states for each in state]
            loop = frame.for_wide_vectors if is_wide else frame.for_vectors
            return loop(start, stop, step, inits, exact=exact, name=name)

        def part(number: Value) -> None:
            for sink, is_aligned in lines.stores.items():
                sink.streaming = (is_aligned & number.equal(1)).named("streams")
            start = builder.where(number > 1, lines.stop, builder.where(number > 0, lines.start, 0))
            stop = builder.where(number > 1, extent, builder.where(number > 0, lines.stop, lines.start))
            run(start.named("start"), stop.named("stop"))

        with elements.row():
            stores = {sink: streaming[sink.op] for sink in sinks if isinstance(sink, Save) and sink.op in streaming}
            if stores:
                lines = _whole_lines(elements, stores, Position(at, axis), extent)
                builder.loop(builder.where(lines.start < lines.stop, 0, 2, frame.index), 3, 1, part, name="part")
                return
            carried = run(frame.zero, extent)
        for sink, state in zip(sinks, split(carried)):
            sink.end_row(at, state)

    frame.for_rows(shape, (axis,), row)


@dataclass(frozen=True)
class _Lines:
    """The part of a row that fills whole cache lines of the first store, and which stores stream there."""

    start: Value
    stop: Value
    stores: dict[Save, Value]


def _whole_lines(elements: Elements, stores: Mapping[Save, Value], first: Position, extent: Value) -> _Lines:
    """A line that got both streaming and plain stores would travel to memory in pieces."""
    frame, builder = elements.frame, active()
    heads: dict[Save, Value] = {}
    per_line = LINE // min(sink.op.array.dtype.itemsize for sink in stores)
    for sink in stores:
        if not any(index.value.shape for index in sink.op.indices):
            fetch_row_ends(frame, sink.op, first, extent)
        place = elements.place(sink.op, first)
        address = builder.intrinsic("address_bits", Type(dtypes.uint32), place.pointer) // place.dtype.itemsize
        element = address + place.offset(inside=False).cast(dtypes.uint32)
        heads[sink] = (-element % per_line).cast(frame.index).named("head")
    head, is_wanted = heads[next(iter(stores))], next(iter(stores.values()))
    is_used = is_wanted & (extent - head >= per_line)
    start = builder.where(is_used, head, 0).named("lines_start")
    stop = builder.where(is_used, extent - (extent - head) % per_line, 0).named("lines_stop")
    return _Lines(start, stop, {sink: flag & heads[sink].equal(head) for sink, flag in stores.items()})
