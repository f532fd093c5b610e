"""Which instruction a wave uses for a dot, and where the wave holds each operand.

Which row, column or term a lane's register stands for is a convention, as long as all operands share it. So the
digits of K are dealt anew to make each read 16 bytes, and those of N to make a result the next dot's A as it lies.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir.analysis import ancestors
from tilecast.ir.ops import Elementwise
from tilecast.ir.tile import Dot
from tilecast.layout.distributed import Digit, Layout, digits
from tilecast.lowering.gpu.alignment import VECTOR_BYTES
from tilecast.lowering.gpu.ops import DotPlan
from tilecast.lowering.gpu.products.instructions import deal_units
from tilecast.lowering.gpu.waves.scales import BLOCK, Scaled
from tilecast.matrix import Instruction
from tilecast.matrix.amd.instruction import AmdInstruction
from tilecast.matrix.selection import ranked

M, N, K = 0, 1, 2
RESULT_RUN = 8
Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Unit:
    """An instruction as a dot sees it. Its blocks are further rows. An `exchanged` one computes the transpose."""

    instruction: AmdInstruction
    exchanged: bool

    @property
    def shape(self) -> Shape:
        m, n, k = self.instruction.shape
        return (n, m * self.instruction.blocks, k) if self.exchanged else (m * self.instruction.blocks, n, k)

    def operand(self, name: str) -> str:
        """The instruction's name for the dot's operand, and the reverse."""
        return {"a": "b", "b": "a"}.get(name[0], name[0]) + name[1:] if self.exchanged else name

    def dtype(self, name: str) -> DType:
        return self.instruction.dtype(self.operand(name))

    def layout(self, name: str) -> Layout:
        """On the axes M, N and K."""
        instruction, name = self.instruction, self.operand(name)
        own, (rows, columns) = instruction.layout(name), (N, M) if self.exchanged else (M, N)
        assert own is not None
        axes = {"a": (rows, K), "b": (K, columns), "d": (rows, columns)}[name[0]]

        def moved(digit: Digit) -> Digit:
            if digit.axis == 2:
                return Digit(None) if name == "b" else Digit(rows, digit.stride * instruction.shape[0])
            return digit if digit.axis is None else Digit(axes[digit.axis], digit.stride)

        idle = (Digit(None),) * (instruction.lanes.bit_length() - 1 - len(own.threads))
        return Layout(tuple(map(moved, own.registers)), (*map(moved, own.threads), *idle))


@dataclass(frozen=True, kw_only=True)
class WavePlan(DotPlan):
    """`joined` instructions along K share a read: in `a` and `b`, their digits come right after the instruction's.

    `scales` are the layouts of block scales. `file` is where assembly keeps accumulators, or None for builtins.
    """

    unit: Unit
    joined: int
    scales: tuple[Layout, ...] = ()
    file: str | None = None


def units_for(
    op: Dot, scaled: tuple[Scaled, Scaled] | None, shape: Shape, arch: str, name: str | None, *, exchanged: bool
) -> Iterator[Sequence[Unit]]:
    """What can do a dot, the best first: the units that take its `scaled` operands, if any, and then the others.

    A 16-bit accumulator or several blocks must be asked for by name, and the former must be the kernel's own choice.
    """
    acc, start = dtypes.real_part(op.result.dtype), op.acc.op
    narrow = start.operands[0].dtype if isinstance(start, Elementwise) and start.name == "cast" else acc
    sums = (narrow, acc) if name and acc == dtypes.float32 and narrow in (dtypes.float16, dtypes.bfloat16) else (acc,)
    ways = [(op.a, op.b, False)]
    if scaled:
        ways.insert(0, (scaled[0].elements, scaled[1].elements, True))
    for a, b, has_scales in ways:
        types = dtypes.real_part(a.dtype), dtypes.real_part(b.dtype)
        yield _units(*types, sums, shape, op.precision, arch, name or "", exchanged, has_scales)


@cache
def _units(
    a: DType,
    b: DType,
    sums: tuple[DType, ...],
    shape: Shape,
    precision: str | None,
    arch: str,
    name: str,
    exchanged: bool,
    scaled: bool,
) -> Sequence[Unit]:
    if exchanged:
        a, b, shape = b, a, (shape[1], shape[0], shape[2])
    found: list[Instruction] = []
    for acc in reversed(sums):
        found += ranked(arch, a, b, acc, shape, precision=precision, scale_block=BLOCK if scaled else None)
    usual = [each for each in found if each.blocks == 1 and each.acc == sums[-1]]
    named = [each for each in (*usual, *found) if name and each.mnemonic.startswith(name)]
    return [Unit(each, exchanged) for each in dict.fromkeys(named or usual) if isinstance(each, AmdInstruction)]


def plan_waves(op: Dot, units: Sequence[Unit], threads: int, *, whole_rows: bool) -> WavePlan | None:
    """The first unit that fits the tile and leaves no wave idle. `whole_rows` keeps each row within a wave."""
    (m, k), n = op.a.sizes, op.b.sizes[1]
    shape = (m, n, k)
    fitting = [
        (unit, _waves(unit, shape, threads, whole_rows))
        for unit in units
        if threads >= unit.instruction.lanes and not any(size % step for size, step in zip(shape, unit.shape))
    ]
    if not fitting:
        return None
    unwanted = (None, N) if whole_rows else (None,)
    unit, waves = min(fitting, key=lambda each: sum(digit.axis in unwanted for digit in each[1]))
    chained = any(isinstance(each.op, Dot) for each in ancestors([op.a]))
    return _plan(unit, shape, waves, RESULT_RUN if chained else VECTOR_BYTES // unit.dtype("a").itemsize)


def _waves(unit: Unit, shape: Shape, threads: int, whole_rows: bool) -> tuple[Digit, ...]:
    spare = [[each for each in _beyond(axis, shape[axis], unit.shape[axis]) if each.size == 2] for axis in (M, N)]
    return tuple(deal_units(spare, threads // unit.instruction.lanes, rows_first=whole_rows))


def _beyond(axis: int, size: int, step: int) -> tuple[Digit, ...]:
    return digits(axis, size // step, step)


def _plan(unit: Unit, shape: Shape, waves: tuple[Digit, ...], run: int) -> WavePlan:
    instruction, lanes = unit.instruction, unit.instruction.lanes.bit_length() - 1
    further = [
        [each for each in _beyond(axis, shape[axis], unit.shape[axis]) if each not in waves] for axis in (M, N, K)
    ]
    # Scales, and inputs of different widths, tie each term to its place.
    free = not instruction.scale_block and instruction.slot_bits("a") == instruction.slot_bits("b")
    held = sum(digit.axis == K for digit in unit.layout("a").registers)
    joined = min(max(run.bit_length() - 1 - held, 0), sum(digit.size == 2 for digit in further[K])) * free

    def whole(name: str, axis: int) -> Layout:
        own, terms = unit.layout(name), further[K]
        if instruction.scale_block and name.endswith("_scale"):
            terms = [replace(digit, stride=digit.stride // instruction.scale_block) for digit in terms]
        across = (digit if digit.axis == axis else Digit(None) for digit in waves)
        return Layout((*own.registers, *terms[:joined], *further[axis], *terms[joined:]), (*own.threads, *across))

    own = unit.layout("d")
    d = Layout((*own.registers, *further[N], *further[M]), (*own.threads, *waves))
    dealt = _dealt(d, N, RESULT_RUN, lanes) if unit.exchanged else {}
    dealt |= _dealt(whole("a", M), K, run, lanes) if free else {}

    def final(layout: Layout, axes: tuple[int | None, ...]) -> Layout:
        rows = (layout.registers, layout.threads)
        return Layout(*(tuple(dealt.get(digit, digit) for digit in row) for row in rows)).renamed(axes)

    def sources(a: str, b: str) -> tuple[Layout, Layout]:
        return final(whole(a, M), (0, None, 1)), final(whole(b, N), (None, 1, 0))

    scales = sources("a_scale", "b_scale") if instruction.scale_block else ()
    return WavePlan(
        instruction, shape, *sources("a", "b"), final(d, (0, 1, None)), unit=unit, joined=1 << joined, scales=scales
    )


def _dealt(layout: Layout, axis: int, run: int, lanes: int) -> dict[Digit, Digit]:
    """New strides for an axis's bits: a `run` in each lane's registers, then across the lanes, and then the rest."""
    registers, across, waves = (
        [digit for digit in row if (digit.axis, digit.size) == (axis, 2)]
        for row in (layout.registers, layout.threads[:lanes], layout.threads[lanes:])
    )
    length = run.bit_length() - 1
    order = (*registers[:length], *across, *registers[length:], *waves)
    return {digit: Digit(axis, 1 << place) for place, digit in enumerate(order)}
