"""Turns dots into products by waves, and stages each operand with K contiguous, as plain loads need it."""

from dataclasses import replace
from math import prod

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError
from tilecast.ir.analysis import written_roots
from tilecast.ir.ops import Block, walk
from tilecast.ir.tile import Dot, Load
from tilecast.ir.values import Value
from tilecast.layout import Digit, Layout, SharedLayout
from tilecast.layout.distributed import digits
from tilecast.lowering.gpu.alignment import VECTOR_BYTES
from tilecast.lowering.gpu.choices import GridChoice
from tilecast.lowering.gpu.lanes.registers import per_word
from tilecast.lowering.gpu.ops import Multiply
from tilecast.lowering.gpu.products.dots import Select, contiguous_axis, feeds_rows, main_load, untransposed
from tilecast.lowering.gpu.vectors import access_width, whole_vectors
from tilecast.lowering.gpu.waves.plans import WavePlan, plan_waves, units_for
from tilecast.lowering.gpu.waves.scales import Scaled, block_scales, is_blocked, scaled_operands
from tilecast.matrix.amd.mfma import Mfma
from tilecast.targets.target import GpuTarget

KEPT_REGISTERS = 32
"""The most that a lane gives to an A that stays the same throughout a loop."""

LINE_LANES = 3
"""The thread digits that span a line of memory, at 16 bytes a lane."""


def select_wave_instructions(body: Block, target: GpuTarget, choice: GridChoice) -> Block:
    return _SelectForWaves(body, target, choice).run(body)


class _SelectForWaves(Select):
    def __init__(self, body: Block, target: GpuTarget, choice: GridChoice) -> None:
        super().__init__(target, replace(choice, family="plain"), feeds_rows(body))  # for the dots that get no plan
        self.written = written_roots(body)
        dots = [op for op in walk(body) if isinstance(op, Dot) and choice.family != "plain"]
        self.plans = {op: plan for op in dots if (plan := self.plan(op))}

    def plan(self, op: Dot) -> WavePlan | None:
        choice, shape = self.choice, (op.a.sizes[0], op.b.sizes[1], op.a.sizes[1])
        pair = scaled_operands(op)
        if pair and not (is_blocked(pair[0], 1, self.written) and is_blocked(pair[1], 0, self.written)):
            pair = None
        offers = units_for(op, pair, shape, self.target.architecture, choice.instruction, exchanged=choice.exchanged)
        plans = (plan_waves(op, units, choice.threads, whole_rows=self.whole_rows) for units in offers)
        return next(filter(None, plans), None)

    def may_chain_two_instructions(self) -> bool:
        """Two different MFMAs on one accumulator need a wait that LLVM leaves out, and that our assembly has."""
        used = {(prod(plan.shape[:2]), plan.instruction) for plan in self.plans.values()}
        return len({size for size, _ in used}) < len(used) and all(isinstance(each, Mfma) for _, each in used)

    def file(self, op: Dot) -> str | None:
        """All of a kernel's products are assembly or none, since LLVM does not wait between the two kinds."""
        instruction, wanted = self.plans[op].unit.instruction, self.choice.accumulators
        if not (self.choice.assembly or self.may_chain_two_instructions()):
            return None
        files = instruction.register_files("d")
        if wanted is not None and wanted not in files:
            raise ArgumentError(
                f'{self.target.name} cannot keep accumulators in "{wanted}" registers', f'Use accumulators="{files}".'
            )
        return wanted or files[0]

    def multiply(self, op: Dot) -> None:
        if op not in self.plans:
            super().multiply(op)
            return
        plan = replace(self.plans[op], file=self.file(op))
        pair = scaled_operands(op) if plan.scales else None
        left, right = pair or (Scaled(op.a), Scaled(op.b))
        (a, a_flipped), (b, b_flipped) = self.source(left, plan, "a"), self.source(right, plan, "b")
        scales = (self.scales(left, 1), self.scales(right, 0)) if pair else ()
        product = Multiply(op.result.fresh(), a, b, self[op.acc], (a_flipped, b_flipped), plan, scales)
        self.bind(op.result, self.builder.emit(product).result)

    def source(self, old: Scaled, plan: WavePlan, name: str) -> tuple[Value, bool]:
        """An operand is made ready where it is defined, so that a loop does not redo it."""
        builder, dtype = self.builder, plan.unit.dtype(name)
        base, flipped = untransposed(old.elements)
        depth = len(builder.scopes) - 1 if old.inside else self.depths.get(base, len(builder.scopes) - 1)
        with builder.hoisted(depth):
            new = self[base].cast(dtype).named(base.name)
            if old.inside:
                new = builder.where(builder.arrange(self[old.inside], (int(flipped), 1 - flipped), new.shape), new, 0)
            if dtype in dtypes.FOUR_BIT:
                new = new.bitcast(dtypes.uint8)
            elif name == "a" and not plan.a.replicated and self.stays_in_registers(new, plan, depth):
                return new, flipped
            return self.staged(new, int(name == "a") ^ flipped, depth), flipped

    def stays_in_registers(self, new: Value, plan: WavePlan, depth: int) -> bool:
        if depth >= self.loops[-1]:
            return not isinstance(new.op, Load)
        return plan.a.count * new.dtype.itemsize <= 4 * KEPT_REGISTERS

    def scales(self, old: Scaled, axis: int) -> Value:
        new = Scaled(self[old.elements], old.scales and self[old.scales], old.inside and self[old.inside])
        return self.staged(block_scales(new, axis).named("scales"), axis, len(self.builder.scopes) - 1)

    def staged(self, new: Value, k_axis: int, depth: int) -> Value:
        layout, load = SharedLayout.of(new.sizes, k_axis, new.dtype.itemsize * 8), main_load(new)
        writer = None
        if load and (width := access_width(load)) > 1:
            if contiguous_axis(new) != k_axis:
                writer = _transposing(new.sizes, k_axis, width, new.dtype, self.choice.threads)
            elif new.op is load:
                writer = whole_vectors(new.sizes, k_axis, width, self.choice.threads)
        return self.stage(new, layout, depth, writer)


def _transposing(shape: tuple[int, ...], k_axis: int, width: int, dtype: DType, threads: int) -> Layout:
    """Each thread loads vectors from neighbouring terms, and transposes them in its registers to write whole words.

    Eight lanes load a line between them, and the next fill the rest of each vector along K.
    """
    across, terms = ([each for each in digits(axis, shape[axis]) if each.size == 2] for axis in (1 - k_axis, k_axis))
    wanted, loaded = threads.bit_length() - 1, width.bit_length() - 1
    spare = len(across) + len(terms) - loaded - wanted
    run = min(max(spare, per_word(dtype).bit_length() - 1), (VECTOR_BYTES // dtype.itemsize).bit_length() - 1)
    lanes = [*across[loaded:][:LINE_LANES], *terms[run:], *across[loaded + LINE_LANES :], *[Digit(None)] * wanted]
    return Layout.completed(shape, (*across[:loaded], *terms[:run]), lanes[:wanted])
