"""Decides which thread holds each element of each tile, and converts where two ops disagree.

Values that must agree form a group. Products anchor their groups. Layouts spread from there through transposes,
broadcasts and reductions, and each group that is left takes the layout that suits its widest access.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from math import prod

from tilecast.ir.ops import (
    Block,
    Call,
    Elementwise,
    For,
    If,
    Inline,
    Op,
    While,
    blocks_of,
    carried_params,
    operands_of,
    results_of,
    walk,
)
from tilecast.ir.tile import Access, Arrange, Atomic, Iota, Load, Pick, Reduce, Scan, Sort, Store, accessed
from tilecast.ir.values import Type, Value
from tilecast.layout.distributed import Digit, Layout, digits
from tilecast.layout.shared import CHUNK_BYTES, SharedLayout
from tilecast.lowering.gpu.alignment import element_bits
from tilecast.lowering.gpu.engine.stores import StoreOffloader
from tilecast.lowering.gpu.images import in_whole_texels
from tilecast.lowering.gpu.ops import Convert, EachValid, Multiply, Stage, Unload
from tilecast.lowering.gpu.passes import Pass, in_shared
from tilecast.lowering.gpu.renaming import all_digits, carried_over, find_renaming
from tilecast.lowering.gpu.vectors import access_width, coalesced, inner_axis

Node = Value | Op
SECTOR_BITS = 256
DEEPEST_FREE = 12
MOST_PARTS = 8
SORTED_BY_LANES = 128


def assign_layouts(body: Block, threads: int, warp: int, offloader: StoreOffloader | None) -> Block:
    return _Apply(_Groups(body, threads), warp, offloader).run(body)


def _free_tiles(ops: Sequence[Op]) -> set[Value]:
    depths: dict[Value, int] = {}
    for op in ops:
        if isinstance(op, Iota | Arrange | Elementwise) and op.result.shape:
            depth = max((depths.get(each, DEEPEST_FREE) for each in operands_of(op) if each.shape), default=0)
            if depth < DEEPEST_FREE:
                depths[op.result] = depth + isinstance(op, Elementwise)
    return set(depths)


class _Groups:
    """An op belongs to the group of the tiles that it works on element by element."""

    def __init__(self, body: Block, threads: int) -> None:
        self.ops, self.threads = list(walk(body)), threads
        self.free = _free_tiles(self.ops)
        self.parents: dict[Node, Node] = {}
        self.shapes: dict[Node, tuple[int, ...]] = {}
        self.layouts: dict[Node, Layout] = {}
        for op in self.ops:
            for members in self.agreeing(op):
                self.join(members)
        self.links: defaultdict[Node, list[Arrange | Reduce]] = defaultdict(list)
        self.accesses: defaultdict[Node, list[Access]] = defaultdict(list)
        self.sources: dict[Node, SharedLayout] = {}
        for op in self.ops:
            if isinstance(op, Arrange) and op.result not in self.free:
                for end in (op.source, op.result):
                    self.links[self.find(end)].append(op)
            elif isinstance(op, Reduce):
                self.links[self.find(op)].append(op)
            elif isinstance(op, Access):
                self.accesses[self.find(op)].append(op)
            elif isinstance(op, Convert) and isinstance(source := op.source.type.layout, SharedLayout):
                self.sources[self.find(op.result)] = source
        self.renamings = list(self.find_renamings())
        self.kept = self.find_kept()
        self.choose()

    def find_renamings(self) -> Iterator[tuple[Node, Node, dict[Digit, Digit]]]:
        """Two groups that a pick joins, with the second's name for each digit that both have. Each pair comes twice."""
        for op in self.ops:
            if isinstance(op, Pick) and op.result.shape:
                smaller, larger = sorted(prod(each.sizes) for each in (op.source, op.result))
                if larger <= MOST_PARTS * smaller and (renaming := find_renaming(op)):
                    source, result = self.find(op), self.find(op.result)
                    yield result, source, renaming.pairs
                    yield source, result, {other: own for own, other in renaming.pairs.items()}

    def find_kept(self) -> defaultdict[Node, set[Digit]]:
        """For each group, the digits that had better stay within a thread."""
        kept: defaultdict[Node, set[Digit]] = defaultdict(set)
        for op in self.ops:
            if isinstance(op, Sort):
                kept[self.find(op)].update(
                    each
                    for each in all_digits(op.keys.sizes)
                    if each.axis == op.axis and each.stride >= SORTED_BY_LANES
                )
        for _ in self.renamings:
            for group, other, names in self.renamings:
                kept[group].update(
                    x for x in all_digits(self.shapes[group]) if x not in names or names[x] in kept[other]
                )
        return kept

    def agreeing(self, op: Op) -> Iterator[Sequence[Node]]:
        match op:
            case Elementwise() | Call() | Inline() | EachValid() | Load() | Store() | Atomic() | Scan() | Sort():
                yield (op, *operands_of(op), *results_of(op))
            case Reduce(results, operands):
                yield (op, *operands)
                yield results
            case Pick(result, source, indices):
                yield (op, source)
                yield (result, *(index.value for index in indices))
            case Multiply(result, a, _, acc):
                yield from ((result, acc), (a,))
            case Stage(_, source):
                yield (op, source)
            case Arrange(result) | Convert(result) | Unload(result):
                yield (result,)
            case If(results, _, then, otherwise):
                yield from zip(results, then.yields, otherwise.yields)
            case For() | While():
                yield from zip(
                    op.results, op.inits, op.body.yields, *(carried_params(op, each) for each in blocks_of(op))
                )

    def join(self, members: Sequence[Node]) -> None:
        tiles = [each for each in members if isinstance(each, Value) and each.shape and not in_shared(each)]
        nodes = [each for each in members if isinstance(each, Op) or (each in tiles and each not in self.free)]
        if tiles and nodes:
            first = self.find(nodes[0])
            self.shapes.setdefault(first, tiles[0].sizes)
            for node in nodes[1:]:
                self.parents[self.find(node)] = first

    def find(self, node: Node) -> Node:
        while (parent := self.parents.setdefault(node, node)) is not node:
            self.parents[node] = self.parents[parent]
            node = parent
        return node

    def choose(self) -> None:
        products = [op for op in self.ops if isinstance(op, Multiply)]
        anchors = [(op.result, op.plan.result) for op in products]
        self.spread(anchors)
        self.spread([(op.a, _operand_layout(op)) for op in products if not in_shared(op.a)])
        self.spread([(op.result, op.layout) for op in self.ops if isinstance(op, Unload)])
        self.spread([(op, op.writer) for op in self.ops if isinstance(op, Stage) and op.writer])
        groups = [node for node in self.shapes if self.find(node) is node]

        def precedence(group: Node) -> tuple[int, ...]:
            # A tile of one row is as large as the weights that it meets, but those come from the cache.
            return -prod(self.shapes[group]), not self.accesses[group], -len(self.shapes[group])

        for group in sorted(groups, key=precedence):
            if group in self.layouts:
                continue
            if group in self.sources and not self.accesses[group]:
                self.spread([(group, self.from_shared(group))])
            else:
                self.spread([(group, self.natural(self.shapes[group], self.accesses[group], self.kept[group]))])

    def from_shared(self, group: Node) -> Layout:
        """Threads read whole chunks; and where the rows are reduced, those threads that will need each result."""
        shape, source = self.shapes[group], self.sources[group]
        plain = coalesced(shape, source.inner, CHUNK_BYTES * 8 // source.bits, self.threads, self.kept[group])
        for op in self.links[group]:
            if isinstance(op, Reduce) and op.axis == source.inner and len(shape) > 1 and not self.kept[group]:
                wanted = self.layouts.get(self.find(op.results[0]))
                if wanted and wanted.count <= plain.reduced(op.axis, len(shape)).count:
                    return _unreduced(wanted, op.axis, shape)
        return plain

    def natural(self, shape: tuple[int, ...], accesses: Sequence[Access], kept: Container[Digit] = ()) -> Layout:
        axes = [inner_axis(op.array, op.indices) for op in accesses]
        inner = max(
            (axis for axis in axes if axis is not None), key=lambda axis: (axes.count(axis), axis), default=None
        )
        widths = [access_width(op) for op, axis in zip(accesses, axes) if axis == inner]
        # Vectors for one access would scatter the lanes of those that go element by element.
        return coalesced(shape, inner, 1 if 2 * widths.count(1) >= len(widths) else max(widths), self.threads, kept)

    def spread(self, anchors: Sequence[tuple[Node, Layout]]) -> None:
        pending = list(anchors)
        for node, layout in pending:
            group = self.find(node)
            if group in self.layouts:
                continue
            self.layouts[group] = layout
            for start, other, names in self.renamings:
                if start is group and (renamed := carried_over(layout, names, self.shapes[other])):
                    pending.append((other, renamed))
            for op in self.links[group]:
                if isinstance(op, Reduce):
                    pending.append((op.results[0], layout.reduced(op.axis, len(op.operands[0].shape))))
                    continue
                if self.find(op.result) is group:
                    pending.append((op.source, layout.renamed(op.axes).compacted()))
                if self.find(op.source) is group and prod(op.source.sizes) == prod(op.result.sizes):
                    back = [op.axes.index(axis) if axis in op.axes else None for axis in range(len(op.source.shape))]
                    pending.append((op.result, layout.renamed(back)))

    def __getitem__(self, node: Node) -> Layout:
        return self.layouts[self.find(node)]


def _unreduced(result: Layout, axis: int, shape: tuple[int, ...]) -> Layout:
    """A layout that reduces to `result`. The threads that share an element of it each take one stretch of the axis."""
    threads = result.renamed([k for k in range(len(shape)) if k != axis]).threads
    spare = [digit for digit in digits(axis, shape[axis]) if digit.size == 2]
    taken = [spare.pop() if digit.axis is None and spare else digit for digit in reversed(threads)]
    return Layout.completed(shape, spare, taken[::-1])


def _operand_layout(op: Multiply) -> Layout:
    return op.plan.a.renamed((1, 0)) if op.flipped[0] else op.plan.a


class _Apply(Pass):
    def __init__(self, groups: _Groups, warp: int, offloader: StoreOffloader | None) -> None:
        super().__init__()
        self.groups, self.lanes, self.offloader = groups, warp.bit_length() - 1, offloader
        self.depths: dict[Value, int] = {}
        self.produced: dict[Value, Layout] = {}

    def retype(self, old: Value) -> Type:
        if not old.shape or in_shared(old) or old in self.groups.free:
            return old.type
        return Type(old.dtype, old.shape, layout=self.produced.get(old) or self.groups[old])

    def need(self, old: Value, layout: Layout, *, placed: bool = False) -> Value:
        """The tile on the threads of `layout`. A free tile stays free unless it must be `placed`."""
        new = self[old]
        own = new.type.layout
        if not new.shape or in_shared(new) or (own.serves(layout) if isinstance(own, Layout) else not placed):
            return new
        builder = self.builder
        converted = Value(Type(new.dtype, new.shape, layout=layout), new.name)
        with builder.hoisted(self.depths.get(old, len(builder.scopes) - 1) if own else len(builder.scopes) - 1):
            return builder.once((new, layout.threads), lambda: builder.emit(Convert(converted, new)).result)

    def within(self, op: Op, layout: Layout, placed: Sequence[Value] = ()) -> None:
        """Emits an op with its tiles in one layout."""
        tiles = [each for each in operands_of(op) if each.shape]
        before = {each: self[each] for each in tiles}
        self.mapping |= {each: self.need(each, layout, placed=each in placed) for each in tiles}
        self.clone(op)
        self.mapping |= before

    def visit(self, op: Op) -> None:
        groups, results = self.groups, results_of(op)
        self.depths.update(dict.fromkeys(results, len(self.builder.scopes) - 1))
        match op:
            case For() | While():
                self.region(op, inits=tuple(map(self.carried, op.inits, op.results)))
            case If():
                self.region(op)
            case Multiply(result, a, b, acc):
                self.produced[result] = op.plan.result
                self.clone(op, a=self.need(a, _operand_layout(op)), b=self[b], acc=self.need(acc, op.plan.result))
            case Unload(result):
                self.produced[result] = op.layout
                self.clone(op)
            case _ if groups.free.issuperset(results) and results:
                self.clone(op)
            case Arrange(result, source, axes):
                self.within(op, groups[result].renamed(axes).compacted())
            case Pick(result, source):
                indices = tuple(replace(each, value=self.carried(each.value, result)) for each in op.indices)
                self.clone(op, source=self.need(source, groups[op], placed=True), indices=indices)
            case Reduce(_, operands, axis):
                self.produced |= dict.fromkeys(results, groups[op].reduced(axis, len(operands[0].shape)))
                self.within(op, groups[op], operands[:1])
            case Scan(_, (source, *_)) | Sort(_, source) | Stage(_, source):
                self.within(op, groups[op], [source])
            case EachValid(_, mask) if mask.shape:
                self.within(op, groups[op], [mask])
            case Load() | Store() | Atomic() if accessed(op).shape:
                self.access(op)
            case Elementwise() | Call() | Inline() if results[0].shape:
                self.within(op, groups[op])
            case _:
                self.clone(op)

    def carried(self, old: Value, result: Value) -> Value:
        return self.need(old, self.groups[result]) if result.shape else self[old]

    def region(self, op: For | While | If, **changes: object) -> None:
        for name, block in op.__dict__.items():
            if isinstance(block, Block):

                def contents(*_: Value, block: Block = block, test: bool = name == "test") -> Sequence[Value]:
                    self.visit_all(block.ops)
                    return self[block.yields] if test else list(map(self.carried, block.yields, op.results))

                changes[name] = self.builder.block([self.define(param) for param in block.params], contents)
        self.clone(op, **changes)

    def access(self, op: Access) -> None:
        """An access keeps its group's layout, unless a warp would then use only scraps of each memory sector."""
        tile, layout = accessed(op), self.groups[op]
        if isinstance(op, Store) and self.offloader and (box := self.offloader.box(op, layout)):
            self.builder.emit(self.offloader.offload(op, self.need(tile, layout, placed=True), self[op.indices], box))
            return
        inner, own = inner_axis(op.array, op.indices), self.groups.natural(tile.sizes, [op])
        if inner is not None and not layout.replicated and layout.count > 1 and not op.array.packed:
            before, after = (self.warp_run(each, inner) * element_bits(op.array) for each in (layout, own))
            if isinstance(op, Atomic) and layout.run(inner) > 2:
                before = element_bits(op.array)  # a lane's neighbours go one at a time
            # The copy engine's rings fill shared memory, and a stage is worth more than the other half of a sector.
            enough = SECTOR_BITS // 2 if self.offloader and access_width(op) > 1 else SECTOR_BITS
            if before < enough and after >= SECTOR_BITS and not any(each.value.shape for each in op.indices):
                layout = own
        layout = in_whole_texels(op, layout)
        self.produced |= dict.fromkeys(results_of(op), layout)
        self.within(op, layout, [tile])

    def warp_run(self, layout: Layout, inner: int) -> int:
        """How many neighbours in memory a warp moves, when each lane moves those that it has side by side."""
        own = digits(inner, layout.run(inner))
        return Layout(own, layout.threads).run(inner, threads=self.lanes)
