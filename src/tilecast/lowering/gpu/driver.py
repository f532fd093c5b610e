"""Lowers one grid to one launch.

Much of a first compile goes on importing passes, so those that few targets need come only when they do.
"""

from dataclasses import dataclass, replace

from tilecast.dtypes import DType
from tilecast.ir.analysis import free_values
from tilecast.ir.builder import Builder
from tilecast.ir.ops import Block, Function
from tilecast.ir.program import Launch
from tilecast.ir.prune import prune_block
from tilecast.ir.tile import Grid
from tilecast.ir.values import Value
from tilecast.lowering.expand import expand_atomics
from tilecast.lowering.gpu.argument_buffer import needs_argument_buffer
from tilecast.lowering.gpu.barriers import SharedMemory, allocate_shared_memory, insert_barriers, lone_stores
from tilecast.lowering.gpu.choices import GridChoice, TooLarge
from tilecast.lowering.gpu.engine import split_roles
from tilecast.lowering.gpu.engine.stores import StoreOffloader
from tilecast.lowering.gpu.images import address_texels, use_images
from tilecast.lowering.gpu.lanes.distribute import distribute_to_lanes, producer_threads
from tilecast.lowering.gpu.layouts import assign_layouts
from tilecast.lowering.gpu.passes import Pass
from tilecast.lowering.gpu.products.algebra import reassociate
from tilecast.lowering.gpu.products.dots import select_matrix_instructions
from tilecast.lowering.gpu.products.masks import guard_masks, skip_idle_masks
from tilecast.lowering.gpu.products.overlap import delay_last_dots, drop_blocked_turns
from tilecast.lowering.gpu.products.pipeline import copy_ahead, load_ahead
from tilecast.lowering.gpu.products.slices import slice_dots
from tilecast.lowering.gpu.products.waits import place_waits
from tilecast.lowering.gpu.programs import LANE_BLOCK, number_programs
from tilecast.lowering.gpu.ranks import reduce_by_rank
from tilecast.lowering.gpu.sizes import fix_tile_sizes
from tilecast.lowering.gpu.streams import batch_steps, load_before_reducing, reduce_after_loops, stream_last_passes
from tilecast.lowering.record import note
from tilecast.lowering.scalar import legalize
from tilecast.targets.target import GpuTarget


@dataclass(frozen=True)
class GpuGrid:
    """A note of how a grid was lowered. `body` is one block's work, with its layouts, before it goes to lanes."""

    grid: Grid
    choice: GridChoice
    body: Block
    memory: SharedMemory


def lower_grid(
    grid: Grid, name: str, choice: GridChoice, target: GpuTarget, host: Builder, *, index: DType, fast_math: bool
) -> Launch:
    """`host` takes what the launch needs worked out before it: counts of programs, and tensor maps."""
    body = prune_block(fix_tile_sizes(grid, choice, index))
    body = _select_instructions(body, choice, target, host)
    body, blocks = number_programs(body, grid, choice, host)
    body = _fill_rings(body, choice, target, host)
    unordered = lone_stores(body)
    body = _rearrange_loops(body, choice, target, fast_math=fast_math)
    producers = producer_threads(body, choice, target)
    offloader = StoreOffloader(body, host, target.subgroup) if producers else None
    body = assign_layouts(body, choice.threads, target.warp, offloader)
    body = drop_blocked_turns(body)
    body = reduce_after_loops(body)
    body = scheduled = place_waits(body)
    body = distribute_to_lanes(body, target, choice, unordered)
    body = address_texels(body, choice.images)
    memory = allocate_shared_memory(body)
    if memory.size > target.shared_bytes:
        raise TooLarge(f"{memory.size:,} bytes of shared memory, and {target.name} has {target.shared_bytes:,}")
    note(GpuGrid(grid, choice, scheduled, memory))
    body = insert_barriers(body, memory, choice.threads if producers else None, scoped=target.scoped_barriers)
    function = legalize(expand_atomics(Function(name, _closed(body)), target), target, fast_math)
    threads = LANE_BLOCK if choice.threads == 1 else choice.threads + producers
    cluster = choice.cluster
    launch = Launch(
        function,
        tuple(_arguments(body)),
        blocks,
        threads,
        memory.size,
        cluster,
        choice.residents,
        location=grid.location,
    )
    if needs_argument_buffer(launch, grid, target, asked=choice.argument_buffer):
        return replace(launch, argument_buffer=True)
    if target.bindings:
        from tilecast.lowering.gpu.words import lower_to_words

        return lower_to_words(launch, target, fast_math=fast_math)
    return launch


def _select_instructions(body: Block, choice: GridChoice, target: GpuTarget, host: Builder) -> Block:
    body = stream_last_passes(body)
    if target.bindings:
        from tilecast.lowering.gpu.words.bools import store_bools_as_bytes

        body = store_bools_as_bytes(body)
    body = slice_dots(body, choice, target)
    body = use_images(body, choice.images, host)
    if target.wave_matrices:
        from tilecast.lowering.gpu.waves.dots import select_wave_instructions

        return select_wave_instructions(body, target, choice)
    return select_matrix_instructions(body, target, choice)


def _fill_rings(body: Block, choice: GridChoice, target: GpuTarget, host: Builder) -> Block:
    if choice.engine:
        body = split_roles(body, choice, host)
    elif target.asynchronous_copies and choice.stages > 1:
        body = copy_ahead(body, choice.stages)
    return load_ahead(body) if choice.stages > 1 else body


def _rearrange_loops(body: Block, choice: GridChoice, target: GpuTarget, *, fast_math: bool) -> Block:
    body = load_before_reducing(body, choice.threads)
    body = batch_steps(body, choice.threads)
    body = delay_last_dots(body)
    if target.wave_matrices:
        from tilecast.lowering.gpu.waves.versions import mask_last_steps

        body = mask_last_steps(body)
    else:
        body = skip_idle_masks(body)
    if fast_math:
        body = reassociate(body)
    if target.slow_maximum:
        body = reduce_by_rank(body)
    return body if target.wave_matrices else guard_masks(body)


def _arguments(body: Block) -> list[Value]:
    return sorted(free_values(body), key=lambda each: (not each.shape, each.type.space is None))


def _closed(body: Block) -> Block:
    """The body with a param for each host value that it uses: tensor maps, then pointers, then scalars."""
    return Pass().run(replace(body, params=tuple(_arguments(body))))
