"""Gives loads to the copy engine. A producer thread, cut from the program's control flow, runs ahead."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from tilecast.ir.analysis import ancestors
from tilecast.ir.builder import Builder
from tilecast.ir.ops import Block, For, If, Op, blocks_of, results_of
from tilecast.ir.prune import prune_block
from tilecast.ir.tile import Load
from tilecast.ir.values import Value
from tilecast.lowering.gpu.choices import GridChoice
from tilecast.lowering.gpu.engine.boxes import boxes_of
from tilecast.lowering.gpu.engine.loads import Finder, Group
from tilecast.lowering.gpu.ops import Boxes, Fill, Roles, Trim, Unload, count_of
from tilecast.lowering.gpu.passes import Pass
from tilecast.lowering.gpu.products.pipeline import RingReader, new_ring


def split_roles(body: Block, choice: GridChoice, host: Builder) -> Block:
    found = Finder(body)
    if not found.groups:
        return body
    with Builder() as builder, builder.scope() as scope:
        rings, boxes = {}, {}
        for group in found.groups:
            for load, layout in zip(group.loads, group.layouts):
                boxes[load] = boxes_of(load, layout, choice.cluster if group.in_loop else 1, host)
            cluster = choice.cluster if any(boxes[load].common for load in group.loads) else 1
            stages = choice.stages if group.operands or not choice.single_joiners else 1
            rings[group] = _ring(builder, group, stages if group.in_loop else choice.outer_stages, cluster)
        boxes |= {load: boxes_of(load, guest.piece, 1, host) for load, guest in found.guests.items()}
        builder.emit(Roles(_Producer(found, rings, boxes).block(body), _Consumer(found, rings).block(body)))
        return prune_block(scope.close())


def _ring(builder: Builder, group: Group, stages: int, cluster: int) -> Value:
    """A loop of products hands all its stages back, so a later one can go on in the same ring."""
    kinds = tuple(load.result.dtype for load in group.loads)
    ring = new_ring(group.loads, group.layouts, stages, engine=True, cluster=cluster)
    key = group if group.turn is None else (group.layouts, kinds, stages, cluster, group.turn)
    return builder.once(key, lambda: builder.emit(ring).result)


class _Producer(Pass):
    """Keeps the control flow and the scalars, which pruning then cuts down to what the fills need."""

    def __init__(self, found: Finder, rings: dict[Group, Value], boxes: dict[Load, Boxes]) -> None:
        super().__init__()
        self.last = {group.loads[-1]: (ring, group) for group, ring in rings.items()}
        self.guests, self.rings, self.boxes = found.guests, rings, boxes

    def visit(self, op: Op) -> None:
        if isinstance(op, Load) and op in self.last:
            ring, group = self.last[op]
            self.builder.emit(Fill(ring, tuple(self[self.boxes[load]] for load in group.loads)))
        elif isinstance(op, Load) and op in self.guests:
            self.fill_pieces(op)
        if isinstance(op, For | If) or (op.effect != "writes" and not blocks_of(op)):
            self.copy(op)
        else:
            for result in results_of(op):
                self.define(result)

    def fill_pieces(self, load: Load) -> None:
        guest, boxes = self.guests[load], self[self.boxes[load]]
        for corner in product(*(range(0, size, step) for size, step in zip(load.result.sizes, guest.piece.shape))):
            moved = tuple(
                each if each.along is None else replace(each, value=each.value + corner[each.along])
                for each in boxes.indices
            )
            self.builder.emit(Fill(self.rings[guest.host], (replace(boxes, indices=moved),), (guest.part, guest.piece)))


class _Consumer(RingReader):
    def __init__(self, found: Finder, rings: dict[Group, Value]) -> None:
        super().__init__()
        self.guests, self.rings = found.guests, rings
        self.first = {group.loads[0]: (ring, group) for group, ring in rings.items()}

    def visit_all(self, ops: Sequence[Op]) -> None:
        """A group's trims may need scalars that come after its first load, so those move up."""
        ordered: dict[Op, None] = {}
        for op in ops:
            if isinstance(op, Load) and op in self.first:
                counts = [count_of(index) for load in self.first[op][1].loads for index in load.indices]
                needed = ancestors(filter(None, counts))
                ordered |= {each: None for each in ops if not needed.isdisjoint(results_of(each))}
            ordered[op] = None
        super().visit_all(list(ordered))

    def visit(self, op: Op) -> None:
        if isinstance(op, Load) and op in self.first:
            ring, group = self.first[op]
            trims = tuple(
                Trim(part, index.along or 0, self[count])
                for part, load in enumerate(group.loads)
                for index in load.indices
                if (count := count_of(index)) is not None
            )
            self.acquire(ring, group.loads, trims=trims)
        if isinstance(op, Load) and (guest := self.guests.get(op)):
            result = self.define(op.result).named(f"{op.array.pointer.name or 'loaded'}_part")
            self.builder.emit(Unload(result, self.rings[guest.host], guest.part, guest.piece, guest.layout))
        else:
            super().visit(op)
