"""Describes arrays to the copy engine, and tiles as the boxes that it moves."""

from dataclasses import replace

from tilecast import dtypes
from tilecast.ir.analysis import ancestors
from tilecast.ir.builder import Builder
from tilecast.ir.lane import Intrinsic
from tilecast.ir.program import TensorMap
from tilecast.ir.tile import Access, Array, Index, Load
from tilecast.ir.values import Type, Value
from tilecast.layout import SharedLayout
from tilecast.lowering.gpu.alignment import unit_axis
from tilecast.lowering.gpu.ops import Boxes, count_of

LONGEST_BOX = 256
HIGHEST_RANK = 5


def describe(array: Array, indices: tuple[Index, ...], layout: SharedLayout, rows: int, host: Builder) -> Boxes:
    inner = unit_axis(array, indices)
    order = sorted(reversed(range(len(indices))), key=lambda axis: axis != inner)
    shape, strides = (tuple(row[axis] for axis in order) for row in (array.shape, array.strides))
    box = tuple(layout.width if axis == inner else 1 if indices[axis].along is None else rows for axis in order)
    corner = [Index(indices[axis].value, indices[axis].along) for axis in order]
    if array.packed:  # the engine moves bytes
        with host:
            shape, strides = (shape[0] // 2, *shape[1:]), (strides[0], *(each // 2 for each in strides[1:]))
        array, box = replace(array, dtype=dtypes.uint8), (box[0] // 2, *box[1:])
    handle = Value(Type(dtypes.uint8, (128,)), f"{array.pointer.name or 'array'}_map")
    swizzle = layout.row_bytes if layout.swizzled else 0
    described = TensorMap(handle, Array(array.pointer, array.dtype, shape, strides), box, swizzle)
    map = host.once((described.array, box, swizzle), lambda: host.emit(described).result)
    return Boxes(map, tuple(corner), rows)


def can_describe(op: Access, layout: SharedLayout) -> bool:
    array = op.array
    inner = array.shape[unit_axis(array, op.indices) or 0]
    whole_bytes = op.effect == "reads" and inner.facts.multiple % 2 == 0 and not any(map(count_of, op.indices))
    return (
        len(array.shape) <= HIGHEST_RANK
        and layout.width <= LONGEST_BOX
        and (whole_bytes or not array.packed)
        and all(stride.facts.low >= 0 for stride in array.strides)
        and array.pointer.type.space == "global"
    )


def boxes_of(load: Load, layout: SharedLayout, cluster: int, host: Builder) -> Boxes:
    rows, across = layout.shape[layout.order[1]], layout.shape[layout.inner] // layout.width
    while rows > LONGEST_BOX:
        rows //= 2
    sources = [value.op for value in ancestors(each.value for each in load.indices)]
    ranked = any(isinstance(op, Intrinsic) and op.name == "cluster_rank" for op in sources)
    common = cluster > 1 and not ranked
    if common and across * layout.shape[layout.order[1]] // rows % cluster:
        common = rows % (8 * cluster) == 0
        rows //= cluster if common else 1
    described = describe(load.array, load.indices, layout, rows, host)
    return Boxes(described.map, described.indices, rows, common)
