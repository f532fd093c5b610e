"""Picks: by renaming registers where each thread holds what it picks, and otherwise through shared memory."""

from math import prod

import numpy as np

from tilecast import dtypes
from tilecast.ir.tile import Pick
from tilecast.ir.values import Value, as_value
from tilecast.layout.distributed import Layout, digits, extent
from tilecast.layout.shared import CHUNK_BYTES, SharedLayout
from tilecast.lowering.gpu.lanes.registers import Registers, per_word, weighted
from tilecast.lowering.gpu.lanes.shared import (
    SharedTile,
    declare_shared,
    flat_place,
    move,
    through_windows,
    window_bytes,
)
from tilecast.lowering.gpu.lanes.thread import Thread, layout_of
from tilecast.lowering.gpu.renaming import Renaming, find_renaming, picked_places


def pick(thread: Thread, op: Pick) -> None:
    source = thread.store(op.source, layout_of(op.source))
    layout = layout_of(op.result) if op.result.shape else thread.everywhere
    fits = prod(op.source.sizes) * source.dtype.itemsize <= window_bytes(thread)
    if (renaming := find_renaming(op)) and renaming.is_local(source.layout, layout):
        result = _renamed(thread, op, renaming, source)
    elif fits and (run := _run(op, layout)) > 1:
        result = _by_vectors(thread, op, source, run)
    else:
        result = thread.declare(op.result.name, op.result.dtype, layout, packed=False)
        through_windows(thread, source, op.source.sizes, result, op.indices)
    if op.result.shape:
        thread.stored[op.result] = result
    else:
        thread.bind(op.result, result.read(as_value(0)))


def _renamed(thread: Thread, op: Pick, renaming: Renaming, source: Registers) -> Registers:
    layout, row = layout_of(op.result), source.layout.registers
    steps = {each: extent(row[:k]) for k, each in enumerate(row)}
    first = sum(renaming.start.get(each, 0) * step for each, step in steps.items())
    weights = [steps[renaming.sources[each]] if each in renaming.sources else 0 for each in layout.registers]
    result = thread.declare(op.result.name, op.result.dtype, layout, packed=False)
    thread.each(layout.count, lambda e: result.write(e, source.read(weighted(e, layout.registers, weights) + first)))
    return result


def _run(op: Pick, layout: Layout) -> int:
    """How many registers in a row always pick one aligned vector of whole words."""
    dtype, places = op.result.dtype, picked_places(op)
    if places is None or not layout.registers or dtype == dtypes.bool_ or dtype in dtypes.FOUR_BIT:
        return 1
    axis, run = layout.registers[0].axis or 0, CHUNK_BYTES // dtype.itemsize
    while run >= max(per_word(dtype), 2):
        if layout.registers[: run.bit_length() - 1] == digits(axis, run):
            rows = np.moveaxis(places, axis, -1).reshape(-1, run)
            if (rows == rows[:, :1] // run * run + np.arange(run)).all():
                return run
        run //= 2
    return 1


def _by_vectors(thread: Thread, op: Pick, source: Registers, run: int) -> Registers:
    builder, dtype, shape, layout = thread.builder, source.dtype, op.source.sizes, layout_of(op.result)
    window = declare_shared(thread, "window", dtype, prod(shape))
    result = thread.declare(op.result.name, dtype, layout, packed=True)
    words = run // result.packing

    def read(e: Value) -> None:
        place = builder.advance(window, flat_place(thread, op.indices, shape, layout, e))
        vector = builder.read(builder.advance(place, 0, result.memory.dtype), 0, words if words > 1 else None)
        builder.write(result.memory, e // result.packing, vector)

    tile = SharedTile(window, SharedLayout.of(shape, len(shape) - 1, dtype.itemsize * 8, swizzled=False))
    thread.touch(window, "write")
    move(thread, tile, source, store=True)
    thread.touch(window, "read")
    thread.each(layout.count, read, run)
    return result
