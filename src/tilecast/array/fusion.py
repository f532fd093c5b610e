"""Decides which nodes one kernel computes.

A kernel has a space of axes. Starting at its result, each node is visited at a layout over that space. A node joins the
kernel unless it cannot, or other kernels would have to compute it again; it is then `Needed` first.
"""

import heapq
import math
from contextlib import suppress
from dataclasses import dataclass, field

from tilecast.array.graph import CAST, CONSTANT, GATHER, PIECES, POSITION, PRODUCT, REDUCE, SCAN, Node, Ref, target_of
from tilecast.array.strided import Layout, Shape, compose, dense
from tilecast.ir import operations
from tilecast.targets.target import GpuTarget

Access = tuple[tuple[int, ...], int]
"""Strides over a kernel's space, and an offset."""

Use = tuple[Node, Access]

_MOST_STEPS = 160
_MOST_ARRAYS = 24
_COSTLY = (operations.FLOAT_UNARY | operations.FLOAT_BINARY | {"pow", GATHER}) - {"copysign"}
_FUNCTION, _WORTH_KEEPING, _REDUCTION, _MATRIX_PRODUCT = 8, 7, 100, 10_000
_FEW_ELEMENTS = 1 << 22
_LARGE_SIDE = 256


class Needed(Exception):
    def __init__(self, node: Node) -> None:
        self.node = node


class _Respace(Exception):
    """The kernel should take the shape of a node that its result is a reshaping of."""

    def __init__(self, node: Node) -> None:
        self.node = node


@dataclass(eq=False)
class Region:
    """`sizes` are the result's and one more. `loop` is the axis among them that reductions or a product run along.

    `operands` says what each use reads, and lists users before what they use. Stored nodes read nothing.
    """

    root: Node
    sizes: list[int]
    loop: int | None = None
    product: Node | None = None
    operands: dict[Use, tuple[Use, ...]] = field(default_factory=dict)
    members: set[int] = field(default_factory=set)

    def through(self, access: Access, layout: Layout) -> Access | None:
        found = compose(Layout(tuple(self.sizes), *access), layout)
        return found and (found.strides, found.offset)

    @property
    def identity(self) -> Access:
        return (*dense(tuple(self.sizes[:-1])).strides, 0), 0


def find_region(root: Node, place: Layout) -> Region:
    """The kernel that stores `root` at `place`."""
    try:
        return _Search(root, root.shape).run()
    except _Respace as respace:
        node = respace.node
    if compose(dense(node.shape), place):
        with suppress(_Respace):
            return _Search(root, node.shape, node).run()
    raise Needed(_end_of_epilogue(node, root))


class _Search:
    def __init__(self, root: Node, shape: Shape, wanted: Node | None = None) -> None:
        self.region, self.wanted = Region(root, [*shape, 1]), wanted
        target = target_of(root.device)
        self.on_gpu = isinstance(target, GpuTarget)
        self.most_arrays = (target.bindings or _MOST_ARRAYS) - 2 if isinstance(target, GpuTarget) else _MOST_ARRAYS
        self.waiting: dict[Node, dict[Access, None]] = {root: {self.region.identity: None}}
        self.order = [(-root.serial, root)]
        self.arrays = 1
        self.reshaped: Node | None = None

    def run(self) -> Region:
        """Later nodes come first, so all of a node's users within the kernel are known by its turn."""
        region = self.region
        while self.order:
            _, node = heapq.heappop(self.order)
            accesses = self.waiting.pop(node)
            if node.storage or node.op in (CONSTANT, POSITION):
                region.operands.update({(node, access): () for access in accesses})
                continue
            if node is not region.root and self.is_worth_storing(node, len(accesses)):
                raise Needed(node)
            region.members.add(node.serial)
            for access in accesses:
                region.operands[node, access] = operands = self.expand(node, access)
                self.arrays += sum(map(self.want, operands)) - 1
            if node is not region.root and (
                self.arrays > self.most_arrays or len(region.operands) + len(self.waiting) > _MOST_STEPS
            ):
                raise Needed(node)
        return region

    def want(self, use: Use) -> bool:
        """Whether the use may take one more array."""
        node, access = use
        if node not in self.waiting:
            heapq.heappush(self.order, (-node.serial, node))
        accesses = self.waiting.setdefault(node, {})
        is_new, accesses[access] = access not in accesses, None
        return is_new and node.op not in (CONSTANT, POSITION)

    def is_worth_storing(self, node: Node, accesses: int) -> bool:
        wanted_elsewhere = not self.region.members.issuperset(list(node.users)) or (node.held and node.fused)
        if wanted_elsewhere or accesses > 2:
            return _burden(node) > _WORTH_KEEPING
        if not node.held and accesses == 1:
            return False
        burden, is_repeated = _burden(node), math.prod(self.region.sizes) > node.size
        return burden >= _MATRIX_PRODUCT or (node.held and is_repeated and _WORTH_KEEPING < burden < _REDUCTION)

    def expand(self, node: Node, access: Access) -> tuple[Use, ...]:
        if node.size == self.region.root.size and len(node.shape) > len(self.region.sizes) - 1:
            self.reshaped = node if self.is_result_reshaped(node, access) else self.reshaped
        if node.op == REDUCE:
            return (self.expand_reduction(node, access),)
        if node.op == PRODUCT:
            return self.expand_product(node, access)
        if node.op == PIECES or (node.op == SCAN and node is not self.region.root):
            raise Needed(node)
        if node.op == SCAN and self.wanted:
            raise _Respace(self.wanted)  # its axis is not one of the other shape's
        if node.op == SCAN:
            self.region.loop = node.detail[1]
        if node.op == GATHER and not node.inputs[0].node.storage:
            raise Needed(node.inputs[0].node)
        return tuple([self.follow(node, access, ref) for ref in node.inputs])

    def follow(self, node: Node, access: Access, ref: Ref) -> Use:
        if (found := self.region.through(access, ref.layout)) is not None:
            return ref.node, found
        if self.wanted and self.wanted.serial not in self.region.members:
            raise _Respace(self.wanted)
        if not self.wanted and self.reshaped:
            raise _Respace(self.reshaped)
        raise Needed(self.end_of_epilogue(node))

    def is_result_reshaped(self, node: Node, access: Access) -> bool:
        return access == self.region.identity and node.size == self.region.root.size

    def expand_reduction(self, node: Node, access: Access) -> Use:
        """A reduction joins if it is the same all along the kernel's loop, and that loop is as long as its own."""
        region, (strides, offset), (ref,) = self.region, access, node.inputs
        length, sizes = ref.layout.shape[-1], region.sizes
        still = [axis for axis, size in enumerate(sizes) if size > 1 and not strides[axis]]
        if region.loop is None:
            region.loop = max((axis for axis in still if sizes[axis] == length), default=len(sizes) - 1)
            sizes[region.loop] = length
            still = still if region.loop in still or not still else []
            if not still and math.prod(sizes[:-1]) > node.size:
                raise Needed(self.end_of_epilogue(node))
        loop = region.loop
        # A small kernel on a GPU costs its launch, so there each program may as well repeat the reduction.
        repeated = any(axis != loop for axis in still) and not (self.on_gpu and math.prod(sizes) <= _FEW_ELEMENTS)
        if region.product or strides[loop] or sizes[loop] != length or repeated:
            raise Needed(self.end_of_epilogue(node))
        inner = tuple(1 if axis == loop else stride * length for axis, stride in enumerate(strides))
        return self.follow(node, (inner, offset * length), ref)

    def expand_product(self, node: Node, access: Access) -> tuple[Use, ...]:
        region, (a, b) = self.region, node.inputs
        if region.loop is not None or not self.is_result_reshaped(node, access):
            raise Needed(self.end_of_epilogue(node))
        if tuple(region.sizes[:-1]) != node.shape:
            raise _Respace(node)
        # On a GPU, operands in memory go by the copy engine, and are not computed again for each tile.
        is_large = self.on_gpu and min(node.shape[-2:]) >= _LARGE_SIDE
        for source, _ in node.inputs:
            if not source.storage and (is_large or _burden(source) >= _REDUCTION):
                raise Needed(source)
        region.product, region.loop, region.sizes[-1] = node, len(node.shape), a.layout.shape[-1]
        (*left, rows, terms), (*right, depth, columns) = a.layout.strides, b.layout.strides
        return (
            (a.node, ((*left, rows, 0, terms), a.layout.offset)),
            (b.node, ((*right, 0, columns, depth), b.layout.offset)),
        )

    def end_of_epilogue(self, node: Node) -> Node:
        return _end_of_epilogue(node, self.region.root)


def _end_of_epilogue(node: Node, root: Node) -> Node:
    """The last of the elementwise nodes that follow from `node` alone, which its own kernel can then take in."""
    end = node
    while not node.held and len(readers := node.readers()) == 1:
        (user,) = readers
        direct = all(layout.covers(node.size) for source, layout in user.inputs if source is node)
        if user is root or user.op.startswith("<") or not direct:
            break
        if user.op != CAST or user.dtype.itemsize <= node.dtype.itemsize:  # widening is better left to the readers
            end = user
        node = user
    return end


def _burden(start: Node) -> int:
    """Roughly the operations that each element of a node costs. What another held node stands for is not counted."""
    total, seen, pending = 0, {start}, [start]
    while pending and len(seen) <= _MOST_STEPS:
        node = pending.pop()
        if node.op == PRODUCT or (node.op == REDUCE and node.detail[1]):
            return _MATRIX_PRODUCT
        if node.inputs:
            total += _REDUCTION if node.op == REDUCE else _FUNCTION if node.op in _COSTLY else 1
        fresh = {source for source, _ in node.inputs if not source.held and source.op not in (PIECES, SCAN)} - seen
        seen |= fresh
        pending += fresh
    return total
