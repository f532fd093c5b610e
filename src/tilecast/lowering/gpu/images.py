"""Keeps arrays in two-dimensional images: a row of the array to a row of the image, four elements to a texel.

Accesses are first given an array that stands for the image, whose rows lie `_PITCH` elements apart. They are lowered as
any others are, and at the end each offset becomes a row and a column.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from math import lcm, prod

from tilecast import dtypes
from tilecast.errors import ArgumentError
from tilecast.ir.builder import Builder, splat_of
from tilecast.ir.lane import Read, Write
from tilecast.ir.ops import Advance, Block, Extern, Op, walk
from tilecast.ir.program import Image, Program, root
from tilecast.ir.tile import Access, Array, Atomic, Dot, Grid, Load, Store, accessed
from tilecast.ir.values import Facts, Type, Value, constant
from tilecast.layout import Layout
from tilecast.lowering.gpu.alignment import accesses, number
from tilecast.lowering.gpu.choices import GridChoice
from tilecast.lowering.gpu.ops import count_of
from tilecast.lowering.gpu.passes import Pass
from tilecast.lowering.gpu.products.dots import untransposed
from tilecast.lowering.gpu.vectors import access_width, inner_axis, whole_vectors
from tilecast.lowering.schedule import Sample
from tilecast.targets.target import GpuTarget

TEXEL = 4
SIDE = 8192
"""The rows and the texels a row that every device with images allows."""

_PITCH = SIDE * TEXEL


def _name(array: Array) -> str:
    return root(array.pointer).name or ""


def _columns(array: Array) -> int:
    """The axis that runs along the image's rows: the one that is contiguous in memory, or else the last."""
    units = (axis for axis, stride in enumerate(array.strides) if stride.constant == 1)
    return max(units, default=len(array.shape) - 1)


def choose_images(
    grid: Grid, choice: GridChoice, target: GpuTarget, names: Collection[str] | None, sample: Sample
) -> GridChoice:
    """Without `names`, a target that prefers images has them for the operands of dots, which are read many times."""
    if not target.images or (names is None and not target.prefers_images):
        return choice
    if names is None:
        loads = [untransposed(each)[0].op for op in walk(grid) if isinstance(op, Dot) for each in (op.a, op.b)]
        names = {_name(op.array) for op in loads if isinstance(op, Load)}
    chosen = frozenset(name for name in names if not _obstacle(grid, name, sample))
    granules = dict(choice.granules)
    for op in accesses(grid):
        if isinstance(op, Store) and _name(op.array) in chosen:
            along = op.indices[_columns(op.array)].along
            for dimension in [] if along is None else [op.value.shape[along]]:
                granules[dimension] = lcm(granules.get(dimension, 1), TEXEL)
    return replace(choice, images=chosen, granules=tuple(granules.items()))


def _obstacle(grid: Grid, name: str, sample: Sample) -> str | None:
    ops = [op for op in accesses(grid) if _name(op.array) == name]
    passed = {root(each).name for op in walk(grid) if isinstance(op, Extern) for each in op.operands if each.type.space}
    if not ops:
        return "no grid loads or stores an array of that name"
    if name in passed or any(isinstance(op, Atomic) or op.hint == "volatile" for op in ops):
        return "atomics, volatile accesses and outside functions need a buffer"
    if any(isinstance(op, Store) for op in ops) and len({(type(op), op.array) for op in ops}) > 1:
        return "a grid that stores into an image can neither load from it nor store into another view of it"
    for array in (op.array for op in ops):
        if array.dtype not in (dtypes.float32, dtypes.float16) or array.pointer.type.space != "global":
            return "an image holds an argument or a new array, of float32 or float16"
        sizes = [number(size, sample) or 0 for size in array.shape]
        if not sizes or sizes.pop(_columns(array)) > _PITCH or prod(sizes) > SIDE:
            return f"an image has at least one axis, and at most {SIDE:,} rows of {_PITCH:,} elements"
    return None


def require_images(program: Program, names: Iterable[str], sample: Sample) -> None:
    """An array that the schedule names must suit an image in at least one grid."""
    grids = [op for op in program.body.ops if isinstance(op, Grid)]
    for name in names:
        using = [grid for grid in grids if any(_name(op.array) == name for op in accesses(grid))] or grids
        reasons = [_obstacle(grid, name, sample) for grid in using]
        if reasons and all(reasons):
            arrays = ", ".join(dict.fromkeys(_name(op.array) for grid in grids for op in accesses(grid)))
            raise ArgumentError(f"`{name}` cannot be an image: {reasons[-1]}", f"The kernel's arrays are: {arrays}.")


def use_images(body: Block, names: Collection[str], host: Builder) -> Block:
    """Run this once tiles have their lengths."""
    return _UseImages(names, host).run(body) if names else body


class _UseImages(Pass):
    def __init__(self, names: Collection[str], host: Builder) -> None:
        super().__init__()
        self.names, self.host = names, host
        self.images: dict[Array, Array] = {}

    def visit(self, op: Op) -> None:
        if not isinstance(op, Load | Store) or _name(op.array) not in self.names:
            self.copy(op)
            return
        if op.array not in self.images:
            self.images[op.array] = self.image(op.array, written=isinstance(op, Store))
        image, columns = self.images[op.array], _columns(op.array)
        if isinstance(op, Load) and repr((splat_of(op.fill) or op.fill).constant) != "0.0":
            image = replace(image, shape=op.array.shape)  # the padding of a row holds zeros
        new = self.clone(op, array=image)
        if isinstance(new, Store):
            count = count_of(new.indices[columns])
            if access_width(new) < TEXEL or (count is not None and count.facts.multiple % TEXEL):
                raise ArgumentError(
                    f"`{_name(op.array)}` cannot be an image: this store may write part of a texel",
                    f"Store spans of its contiguous axis that start and stop at multiples of {TEXEL}, or at its end.",
                    op.location,
                )

    def image(self, array: Array, *, written: bool) -> Array:
        columns, index = _columns(array), array.shape[0].dtype
        order = [*(axis for axis in range(len(array.shape)) if axis != columns), columns]
        held = replace(
            array, shape=tuple(array.shape[k] for k in order), strides=tuple(array.strides[k] for k in order)
        )
        handle = Value(Type(array.dtype, space="global"), _name(array), Facts(0, 0, TEXEL * array.dtype.itemsize))
        shape, strides, stride = list(array.shape), [constant(1, index)] * len(order), constant(_PITCH, index)
        with self.host:
            self.host.emit(Image(handle, held, written))
            shape[columns] = ((shape[columns] + (TEXEL - 1)) // TEXEL * TEXEL).named(f"{_name(array)}_width")
            for axis in reversed(order[:-1]):
                strides[axis], stride = stride, stride * shape[axis]
        return Array(handle, array.dtype, tuple(shape), tuple(strides))


def in_whole_texels(op: Access, layout: Layout) -> Layout:
    """`layout`, unless it would have a thread write part of a texel."""
    if not (isinstance(op, Store) and isinstance(op.array.pointer.op, Image)):
        return layout
    inner = inner_axis(op.array, op.indices) or 0
    return (
        layout
        if layout.run(inner) >= TEXEL
        else whole_vectors(accessed(op).sizes, inner, TEXEL, 1 << len(layout.threads))
    )


def address_texels(body: Block, names: Collection[str]) -> Block:
    """Makes a thread's reads and writes of images into intrinsics, such as `read_f16x4(image, row, column)`."""
    return _AddressTexels().run(body) if names else body


class _AddressTexels(Pass):
    def visit(self, op: Op) -> None:
        if not isinstance(op, Read | Write) or not isinstance((image := root(op.memory)).op, Image):
            self.copy(op)
            return
        steps, pointer = [(op.offset, op.memory.dtype)], op.memory
        while isinstance(pointer.op, Advance):
            steps.append((pointer.op.offset, pointer.dtype))
            pointer = pointer.op.memory
        terms = [self[step].cast(dtypes.int32) * (dtype.itemsize // image.dtype.itemsize) for step, dtype in steps]
        offset = sum(terms[1:], terms[0])
        place = (image, offset >> _PITCH.bit_length() - 1, offset & _PITCH - 1)
        moved = op.result if isinstance(op, Read) else op.value
        count = prod(moved.sizes) * moved.dtype.itemsize // image.dtype.itemsize
        kind = dtypes.SHORT_NAMES[image.dtype] + (f"x{count}" if count > 1 else "")
        if isinstance(op, Read):
            self.bind(moved, self.builder.intrinsic(f"read_{kind}", moved.type, *place, kind="reads"))
        else:
            assert count == TEXEL
            self.builder.effect(f"write_{kind}", *place, self[moved])
