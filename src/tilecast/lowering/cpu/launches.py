"""Turns each grid into a launch. A block of the launch is a run of consecutive programs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tilecast import dtypes
from tilecast.errors import KernelError
from tilecast.ir.analysis import free_values, use_counts
from tilecast.ir.builder import Builder
from tilecast.ir.ops import Op, walk
from tilecast.ir.program import Launch, Program, root
from tilecast.ir.tile import Access, Atomic, Dot, Grid, Load, Store
from tilecast.ir.values import INDEX_LIMIT, Axis, Facts, Value, active, constant
from tilecast.lowering.cpu.body import Body
from tilecast.lowering.cpu.frame import Frame
from tilecast.lowering.cpu.parameters import Parameters
from tilecast.lowering.cpu.partition import Partition
from tilecast.lowering.cpu.scratch import Scratch
from tilecast.lowering.cpu.sharing import PackedCopy, share_panels
from tilecast.lowering.cpu.sizes import Sizes, plan_steps, sizes_of
from tilecast.lowering.cpu.tallies import Copy, Tally, plan_tallies
from tilecast.lowering.expand import expand_atomics
from tilecast.lowering.record import note
from tilecast.lowering.scalar import legalize
from tilecast.targets.c import CpuTarget

MOST_SCRATCH = 64 << 20
_SHORTEST_STREAMED_ROW = 512


@dataclass(frozen=True)
class CpuGrid:
    """A note of how a grid was lowered. A launch for each of `copies` comes before its own."""

    grid: Grid
    sizes: Sizes
    copies: Mapping[Dot, PackedCopy]


def launch_grids(program: Program, target: CpuTarget, lengths: Mapping[Axis, int], exact: Collection[Axis]) -> Program:
    """Tiles along the `exact` axes have just the given lengths. Others may be shorter."""
    copies: list[PackedCopy] = []
    with Builder() as host:
        for op in program.body.ops:
            host.location = op.location
            if isinstance(op, Grid):
                _Launcher(program, op, target, lengths, exact).emit(copies)
            else:
                host.scopes[-1].ops.append(op)
        return replace(program, body=replace(program.body, ops=tuple(host.scopes[-1].ops)))


def legalize_launches(program: Program, target: CpuTarget) -> Program:
    def legal(launch: Launch) -> Launch:
        return replace(launch, function=legalize(expand_atomics(launch.function, target), target, program.fast_math))

    return _with_launches(program, legal)


def drop_unused_arguments(program: Program) -> Program:
    def trimmed(launch: Launch) -> Launch:
        body, uses = launch.function.body, use_counts(launch.function.body)
        kept = {param: argument for param, argument in zip(body.params, launch.arguments) if uses[param]}
        function = replace(launch.function, body=replace(body, params=tuple(kept)))
        return replace(launch, function=function, arguments=tuple(kept.values()))

    return _with_launches(program, trimmed)


def _with_launches(program: Program, change: Callable[[Launch], Launch]) -> Program:
    ops = tuple(change(op) if isinstance(op, Launch) else op for op in program.body.ops)
    return replace(program, body=replace(program.body, ops=ops))


class _Launcher:
    def __init__(
        self, program: Program, grid: Grid, target: CpuTarget, lengths: Mapping[Axis, int], exact: Collection[Axis]
    ) -> None:
        self.program, self.grid, self.target = program, grid, target
        sizes = sizes_of(grid, target, lengths)
        self.steps = plan_steps(grid, target, sizes)
        formulas, orientation = self.steps.formulas, self.steps.orientation
        self.frame = Frame(target, program.index, formulas, orientation, sizes, Scratch(target.lanes), {}, target.lanes)
        self.partition = Partition(grid, sizes, exact, target)
        self.parameters = Parameters()
        self.tally_bytes = 0

    def emit(self, earlier: list[PackedCopy]) -> None:
        """`earlier` are the copies that the program's other grids have made, and gains this one's."""
        copies = share_panels(self.program.name, self.grid, self.frame, self.partition, earlier)
        earlier += copies.values()
        tallies = plan_tallies(self.grid, self.partition)
        streaming, programs, blocks = self.streaming_stores(), self.partition.programs, self.partition.blocks
        with Builder() as builder:
            builder.location = self.grid.location
            block = builder.block((), lambda: self.run_block(streaming, copies, tallies, programs, blocks))
        size = self.frame.scratch.size
        if (tiles := size - self.tally_bytes) > MOST_SCRATCH:
            raise KernelError(
                f"the tiles of one program take {-(-tiles >> 20)} MiB, and a CPU worker has {MOST_SCRATCH >> 20}",
                "Loop over the long axis with tc.tiles, or choose smaller tiles.",
                self.grid.location,
            )
        note(CpuGrid(self.grid, self.frame.sizes, copies))
        active().emit(self.parameters.launch(self.program.name, block, blocks, size))

    def run_block(
        self,
        streaming: Mapping[Op, Value],
        copies: Mapping[Dot, PackedCopy],
        tallies: Sequence[Tally],
        programs: Value,
        blocks: Value,
    ) -> None:
        builder, grid, partition, frame = active(), self.grid, self.partition, self.frame
        roles, passed = _roles(grid), self.parameters.passed
        needed = sorted(free_values(grid), key=lambda value: value.type.space is None)
        frame.scalars |= {value: passed(value, roles.get(value)) for value in needed}
        flags = {op: passed(flag, "streaming") for op, flag in streaming.items()}
        body = Body(frame, self.steps, flags, {op: copy.inside(self.parameters) for op, copy in copies.items()})
        names = [each.axis.name if each.axis else start.name for each, start in zip(grid.axes, grid.body.params[::2])]
        limit = INDEX_LIMIT if frame.index == dtypes.int32 else 1 << 60
        steps = [
            passed(step, f"{name}_step", Facts(granule, capacity, granule)).cast(frame.index)
            for step, name, granule, capacity in zip(partition.steps, names, partition.granules, partition.capacities)
        ]
        counts = [passed(count, f"{name}_tiles", Facts(1, limit)) for count, name in zip(partition.counts, names)]

        def program(number: Value) -> None:
            tiles = []
            for count in reversed(counts[1:]):
                tiles.append(number % count)
                number //= count
            for k, (each, tile) in enumerate(zip(grid.axes, [number, *reversed(tiles)])):
                params = grid.body.params[2 * k : 2 * k + 2]
                start = tile.cast(frame.index) * steps[k] + body[each.start]
                if each.axis:
                    body.enter_tile(each.axis, params, start.named(f"{names[k]}_start"), body[each.stop], steps[k])
                    if each.axis.pinned:  # its one tile may be a whole row, and then the next program moves down
                        body.advances[0] = (params[0], builder.where(counts[k] > 1, steps[k], 0))
                else:
                    body.bind_all(params, [start, start + 1])
                    body.advances.insert(0, (params[0], steps[k]))
            body.run(grid.body)

        own = [Copy(each, passed(each.is_worth, "tallies"), frame.scratch, frame.scalar) for each in tallies]
        frame.tallies |= {op: copy for tally, copy in zip(tallies, own) for op in tally.ops}
        self.tally_bytes = frame.scratch.size
        self.parameters.for_share(programs, blocks, program, "program")
        for copy in own:
            copy.hand_in()
        if streaming:
            builder.effect("finish_streams")

    def streaming_stores(self) -> dict[Op, Value]:
        """Whether each store's array is so large that writing it would only push everything else out of the cache."""
        builder, frame, ops = active(), self.frame, list(walk(self.grid.body))
        read = {root(op.array.pointer) for op in ops if isinstance(op, Load | Atomic)}
        flags: dict[Op, Value] = {}
        for op in ops:
            axis = frame.orientation.vectors.get(op)
            if not isinstance(op, Store) or axis is None or op.mask is not None or root(op.array.pointer) in read:
                continue
            itemsize, array = op.array.dtype.itemsize, op.array
            runs = [k for k, index in enumerate(op.indices) if index.along == axis and array.strides[k].constant == 1]
            is_slice = sum(index.along == axis for index in op.indices) == 1 and not any(
                frame.formulas.varies(index.value, axis) for index in op.indices
            )
            lengths = [array.shape[k] for k in runs if is_slice]
            is_long = frame.sizes.capacity(op.value.shape[axis]) * itemsize >= _SHORTEST_STREAMED_ROW
            if self.target.streams and itemsize * frame.lanes >= 16 and is_long and lengths:
                size = constant(itemsize, dtypes.int64)
                for length in array.shape:
                    size *= length.cast(dtypes.int64)
                is_large = (size >= self.target.l3_bytes // 2) | constant(op.hint == "nontemporal", dtypes.bool_)
                flags[op] = builder.all([is_large, lengths[0] >= _SHORTEST_STREAMED_ROW // itemsize])
        return {op: flag for op, flag in flags.items() if flag.constant is not False}


def _roles(grid: Grid) -> dict[Value, str]:
    """Names for the sizes and strides that the host has computed."""
    return {
        value: f"{root(op.array.pointer).name or 'array'}_{role}{axis}"
        for op in walk(grid.body)
        if isinstance(op, Access)
        for role, values in (("size", op.array.shape), ("stride", op.array.strides))
        for axis, value in enumerate(values)
    }
