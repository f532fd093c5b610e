"""Packs the second operand of a dot once for all workers, in a launch of its own.

The host decides at each call whether that pays, and each dot checks whether the copy serves it. Where either says no,
the dot packs its own panels, to the same result. So the choice costs no second binary.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilecast import dtypes
from tilecast.ir.analysis import defined_in, written_roots
from tilecast.ir.builder import Builder
from tilecast.ir.ops import substituted, walk
from tilecast.ir.program import Allocate, root
from tilecast.ir.tile import Arrange, Dot, Grid, Index, Load
from tilecast.ir.values import Axis, Facts, Type, Value, active, constant
from tilecast.lowering.cpu.blocking import Blocking, choose_blocking
from tilecast.lowering.cpu.frame import Frame
from tilecast.lowering.cpu.packing import Operand, Panels
from tilecast.lowering.cpu.parameters import Parameters
from tilecast.lowering.cpu.partition import Partition
from tilecast.lowering.cpu.scratch import LINE, Scratch
from tilecast.lowering.cpu.work import ceiling, extent, product, wide

_LEAST_REUSE = 4
"""A copy goes out to the last cache and back, so it pays only in place of this many packings."""

_MOST_ROWS = 512
"""A taller tile spends less on packing than it would on reading a large copy from the last cache."""

_MOST_BYTES = 24 << 20
"""A larger copy would not stay in the last cache, and has so many programs that their tiles stay large."""

_SMALL_BYTES_A_WORKER = 2 << 20
_BLOCKS_PER_WORKER = 4


@dataclass(frozen=True)
class _Source:
    """A dot's second operand as a plain load, with the axes of its array that the terms and the columns run along."""

    load: Load
    summed: int
    across: int
    lies_along_terms: bool

    @property
    def planes(self) -> list[int]:
        return [axis for axis in range(len(self.load.indices)) if axis not in (self.summed, self.across)]

    @property
    def name(self) -> str:
        return root(self.load.array.pointer).name or "operand"


@dataclass(frozen=True)
class PackedCopy:
    """Every plane of an array as panels, each of which runs through all the terms. Sizes count words."""

    source: _Source
    blocking: Blocking
    is_made: Value
    pointer: Value
    panel_size: Value
    plane_size: Value

    def inside(self, parameters: Parameters) -> "PackedCopy":
        """The same within a launch, where it starts at a cache line."""
        builder, name, pointer = active(), self.source.name, parameters.passed(self.pointer)
        skipped = -builder.intrinsic("address_bits", Type(dtypes.uint32), pointer) % LINE // pointer.dtype.itemsize
        return replace(
            self,
            is_made=parameters.passed(self.is_made, f"{name}_is_packed"),
            pointer=builder.advance(pointer, skipped.cast(dtypes.int32)).named(f"{name}_panels"),
            panel_size=parameters.passed(self.panel_size, f"{name}_panel_size", Facts(0, _MOST_BYTES)),
            plane_size=parameters.passed(self.plane_size, f"{name}_plane_size", Facts(0, _MOST_BYTES)),
        )

    def serves(self, frame: Frame, terms: Value, columns: Value) -> Value:
        """Whether a tile lies within the array, starts a panel, and holds whole words."""
        source, group = self.source, self.blocking.group
        starts = [frame.scalar(index.value).cast(dtypes.int64) for index in source.load.indices]
        sizes = [frame.scalar(size).cast(dtypes.int64) for size in source.load.array.shape]
        lengths = {source.summed: terms.cast(dtypes.int64), source.across: columns.cast(dtypes.int64)}
        conditions = [self.is_made, (starts[source.across] % self.blocking.width).equal(0)]
        for axis, index in enumerate(source.load.indices):
            if index.checked:
                conditions += [starts[axis] >= 0, starts[axis] <= sizes[axis] - lengths.get(axis, 1)]
        if group > 1:
            first, count = starts[source.summed], lengths[source.summed]
            is_last = first.equal(sizes[source.summed] - count)
            conditions += [(first % group).equal(0), (count % group).equal(0) | is_last]
        return active().all(conditions).named("is_shared")

    def panels_or(self, own: Panels, serves: Value, frame: Frame, term: Value, column: Value) -> Panels:
        """The panels from this place in the tile on, if the copy `serves`."""
        builder, source = active(), self.source
        starts = [builder.where(serves, frame.scalar(each.value).cast(frame.index), 0) for each in source.load.indices]
        plane = frame.zero
        for axis in source.planes:
            plane = plane * frame.scalar(source.load.array.shape[axis]) + starts[axis]
        shared = self.panels(frame, plane, starts[source.summed] + term, starts[source.across] + column)
        pointer = builder.intrinsic("either", own.pointer.type, serves, shared.pointer, own.pointer, kind="reads")
        return Panels(pointer.named("first_panel"), builder.where(serves, shared.size, own.size), own.width)

    def panels(self, frame: Frame, plane: Value, term: Value, column: Value) -> Panels:
        size, width = self.panel_size.cast(frame.index), self.blocking.width
        offset = plane * self.plane_size.cast(frame.index) + column // width * size
        return Panels(active().advance(self.pointer, offset + term // self.blocking.group * width), size, width)


def share_panels(
    name: str, grid: Grid, frame: Frame, partition: Partition, earlier: Sequence[PackedCopy]
) -> dict[Dot, PackedCopy]:
    """Emits the host code and the launches that make the copies, and cuts the grid to suit them."""
    dots = [op for op in walk(grid.body) if isinstance(op, Dot) and frame.sizes.is_packed(op)]
    copies: dict[Dot, PackedCopy] = {}
    for op in dots:
        blocking = choose_blocking(op, frame.target, frame.sizes.capacity(op.b.shape[1]))
        if source := _source_of(op, blocking, grid, frame):
            copy = _allocate(op, source, blocking, frame, partition, is_first=not earlier and not copies)
            copies[op] = copy
            _launch_packing(f"{name}_pack_{source.name}", copy, frame, partition.workers)
    if copies and len(copies) == len(dots):
        partition.cut_finer({op.a.shape[0] for op in dots}, active().all([each.is_made for each in copies.values()]))
    return copies


def _source_of(op: Dot, blocking: Blocking, grid: Grid, frame: Frame) -> _Source | None:
    """Narrow weights are never widened into a whole copy."""
    tile, flipped = op.b, False
    if isinstance(tile.op, Arrange) and tile.op.axes == (1, 0) and not frame.formulas.is_kept(tile):
        tile, flipped = tile.op.source, True
    load = tile.op
    if not isinstance(load, Load) or frame.formulas.is_kept(tile) or isinstance(op.a.shape[0], int):
        return None
    spans = [(index.along, axis) for axis, index in enumerate(load.indices) if index.along is not None]
    is_plain = load.mask is None and len(spans) == 2 and not any(index.value.shape for index in load.indices)
    is_widened = dtypes.bits(blocking.element) > dtypes.bits(load.array.dtype)
    is_fixed = root(load.array.pointer) not in written_roots(grid) and load.array.pointer not in defined_in(grid.body)
    if not is_plain or len(dict(spans)) < 2 or is_widened or not is_fixed:
        return None
    summed, across = dict(spans)[int(flipped)], dict(spans)[1 - flipped]
    return _Source(load, summed, across, load.array.strides[summed].constant == 1)


def _allocate(
    op: Dot, source: _Source, blocking: Blocking, frame: Frame, partition: Partition, *, is_first: bool
) -> PackedCopy:
    """Only a call's first copy may be larger than the workers' scratch is."""
    builder, array, word = active(), source.load.array, blocking.word
    sizes = [size.cast(dtypes.int64) for size in array.shape]
    terms, columns, planes = sizes[source.summed], sizes[source.across], product(sizes[k] for k in source.planes)
    panel_size = blocking.panel_size(ceiling(terms, blocking.group * frame.lanes) * frame.lanes)
    plane_size = ceiling(columns, blocking.width) * panel_size
    size, small = planes * plane_size * word.itemsize, partition.workers * _SMALL_BYTES_A_WORKER
    elements = planes * terms * columns
    is_dense = builder.all([(length <= 1) | stride.not_equal(0) for length, stride in zip(array.shape, array.strides)])
    is_tight = is_dense & (size * 8 <= elements * (9 * array.dtype.itemsize))
    fits = (size <= builder.minimum(small, _MOST_BYTES)) | (is_tight & (size <= _MOST_BYTES * is_first))
    pays = _packed_apart(op, (terms, columns), frame, partition) >= elements * _LEAST_REUSE
    if op.a.shape[0] in partition.axes and not blocking.on_tiles:
        pays &= (size <= small) | (partition.steps[partition.axes.index(op.a.shape[0])] <= _MOST_ROWS)
    is_made = (elements > 0) & fits & pays
    pointer = Value(Type(word, space="global"), f"packed_{source.name}", Facts(0, 0, 16))
    count = builder.where(is_made, (size + LINE) // word.itemsize, 0)
    builder.emit(Allocate(pointer, (count.cast(frame.index),)))
    return PackedCopy(
        source, blocking, is_made, pointer, *(builder.where(is_made, each, 0) for each in (panel_size, plane_size))
    )


def _packed_apart(op: Dot, plane: tuple[Value, Value], frame: Frame, partition: Partition) -> Value:
    """Roughly the elements that the programs would pack if each did its own."""
    lengths = [extent(*partition.work.bounds_of(size)) for size in (op.a.shape[0], *op.b.shape)]
    repeats = [count for axis, count in zip(partition.axes, partition.counts) if axis not in op.b.shape]
    if op.a.shape[0] not in partition.axes:
        repeats.append(ceiling(lengths[0], frame.sizes.capacity(op.a.shape[0])))
    return product([*repeats, *map(active().minimum, lengths[1:], plane)])


def _launch_packing(name: str, copy: PackedCopy, frame: Frame, workers: Value) -> None:
    """The array is packed in parts that are long where it is contiguous."""
    host, source, blocking, parameters = active(), copy.source, copy.blocking, Parameters()
    depth, width = (blocking.depth, 4 * blocking.width) if source.lies_along_terms else (32, blocking.block_columns)
    steps = {source.summed: depth * blocking.group, source.across: width}
    order = [*source.planes, *((source.across, source.summed) if source.lies_along_terms else steps)]
    counts = {axis: ceiling(source.load.array.shape[axis].cast(dtypes.int64), steps.get(axis, 1)) for axis in order}
    parts = host.where(copy.is_made, product(counts.values()), wide(0))
    blocks = host.minimum(parts, host.where(workers > 1, workers * _BLOCKS_PER_WORKER, 1))
    frame = replace(frame, scratch=Scratch(frame.lanes), scalars={}, extents={}, buffers={})

    def run_block() -> None:
        builder, inside = active(), copy.inside(parameters)
        array = substituted(source.load.array, parameters.passed)

        def part(number: Value) -> None:
            starts, plane = {}, frame.zero
            for axis in reversed(order):
                count = parameters.passed(counts[axis], f"parts{axis}", Facts(1, 1 << 30))
                starts[axis], number = (number % count).cast(frame.index) * steps.get(axis, 1), number // count
            for axis in source.planes:
                plane = plane * array.shape[axis] + starts[axis]
            along = {source.summed: 0, source.across: 1}
            indices = tuple(Index(starts[axis], along.get(axis), checked=False) for axis in sorted(order))
            tile = Value(Type(array.dtype, (Axis("term"), Axis("column"))))
            tile.op = Load(tile, array, indices, constant(0, array.dtype))
            terms, columns = (builder.minimum(array.shape[axis] - starts[axis], steps[axis]) for axis in along)
            operand = Operand(frame, blocking, tile, 0, (frame.zero, frame.zero), (columns, terms))
            panels = inside.panels(frame, plane, starts[source.summed], starts[source.across])
            operand.pack_panels(panels, depth, lies_along_terms=source.lies_along_terms)

        parameters.for_share(parts, blocks, part, "part")

    with Builder() as builder:
        builder.location = source.load.location
        body = builder.block((), run_block)
    host.emit(parameters.launch(name, body, blocks, frame.scratch.size))
