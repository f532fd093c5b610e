"""Which matrix instruction does a dot, and how the threads share its tiles."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from tilecast import dtypes, matrix
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError
from tilecast.ir.tile import Dot, Precision
from tilecast.layout.distributed import Digit, Layout, digits
from tilecast.lowering.gpu.choices import Family
from tilecast.lowering.gpu.ops import DotPlan
from tilecast.matrix import Instruction
from tilecast.targets.target import GpuTarget

PLAIN = "fma"
SHORTEST_SHARE = 128
PROMOTED_WIDTH = 128
"""The most columns that a promoted product sums apart at once, since that takes a second accumulator."""

SPARE = 32
"""The registers that a thread needs beside one instruction's sums."""

_HALF_HOLDS = (dtypes.float4_e2m1fn, *dtypes.FLOAT8, dtypes.float16)
_BFLOAT_HOLDS = (dtypes.float4_e2m1fn, *dtypes.FLOAT8, dtypes.float8_e8m0fnu, dtypes.bfloat16)


def usable_instructions(op: Dot, target: GpuTarget, family: Family, name: str | None) -> tuple[Instruction, ...]:
    """The instructions that keep the dot's promise. They share their types, which hold the operands' values."""
    types = (dtypes.real_part(each.dtype) for each in (op.a, op.b, op.result))
    return () if family == "plain" else _usable(*types, op.precision, target, family, name or "")


@cache
def _usable(
    a: DType, b: DType, acc: DType, precision: Precision | None, target: GpuTarget, family: Family, name: str
) -> tuple[Instruction, ...]:
    if precision == "bf16":
        a, b = (dtypes.bfloat16 if each == dtypes.float32 else each for each in (a, b))
    widened = {dtypes.int4: dtypes.int8, dtypes.uint4: dtypes.uint8}
    pairs = [(widened.get(a, a), widened.get(b, b))]
    pairs += [(held[-1], held[-1]) for held in (_HALF_HOLDS, _BFLOAT_HOLDS) if a in held and b in held]
    # tf32 has float16's precision and bfloat16's range, so it holds every narrow float.
    rounds = precision in ("tf32", "bf16") or (dtypes.is_narrow_float(a) and dtypes.is_narrow_float(b))
    pairs += [(dtypes.float32, dtypes.float32)] * (acc == dtypes.float32)
    catalog = [each for each in _catalog(target) if each.acc == acc and (rounds or each.precision is None)]
    for pair in pairs:
        found = [each for each in catalog if (each.a, each.b) == pair and (family == "group" or not each.asynchronous)]
        if found:
            return tuple([each for each in found if each.mnemonic.startswith(name)] or found)
    return ()


def _catalog(target: GpuTarget) -> Sequence[Instruction]:
    return matrix.instructions(target.architecture) if target.subgroup == target.warp else ()


def has_instructions(target: GpuTarget) -> bool:
    return bool(_catalog(target))


@cache
def families(target: GpuTarget, name: str | None) -> Sequence[Family]:
    """The families that the schedule's `instruction` permits, the fastest first."""
    if name == PLAIN:
        return ["plain"]
    named = [each for each in _catalog(target) if each.mnemonic.startswith(name or "")]
    if name and not named:
        known = sorted({each.mnemonic.partition(".")[0] for each in _catalog(target)})
        raise ArgumentError(
            f"{target.name} has no matrix instruction named {name!r}",
            f"Name one, or the start of one: {', '.join([*known, PLAIN])}.",
        )
    return ["group", "warp"] if any(each.asynchronous for each in named) else ["warp"]


def is_promoted(op: Dot, instruction: Instruction) -> bool:
    return instruction.asynchronous and instruction.a in dtypes.FLOAT8 and op.precision != "fast"


def plan_dot(
    op: Dot, usable: Sequence[Instruction], target: GpuTarget, threads: int, *, swapped: bool, whole_rows: bool
) -> DotPlan:
    """`whole_rows` keeps each row of the result within a warp, for a reduction or a further dot to use."""
    (m, k), n = op.a.sizes, op.b.sizes[1]

    def fitting(shape: tuple[int, int, int], instructions: Sequence[Instruction]) -> list[Instruction]:
        return [
            each
            for each in instructions
            if threads % each.lanes == 0
            and not any(size % step for size, step in zip(shape, each.shape))
            and (each.shape[1] == shape[1] or each.shape[1].bit_count() == 1)
            and not (each.asynchronous and each.shape[1] % 16)
            and not (each.asynchronous and each.shape[1] // 2 + SPARE > target.registers // (threads + each.lanes))
            and not (is_promoted(op, each) and each.shape[1] > PROMOTED_WIDTH)
        ]

    if swapped and usable:
        mirrored = [each for each in _catalog(target) if _is_mirror(each, usable)]
        if found := fitting((n, m, k), mirrored):
            return _matrix_plan(op, found, (n, m, k), threads, True, whole_rows)
    if found := fitting((m, n, k), usable):
        return _matrix_plan(op, found, (m, n, k), threads, False, whole_rows)
    return _plain_plan((m, n, k), threads, op.result.dtype)


def _is_mirror(instruction: Instruction, usable: Sequence[Instruction]) -> bool:
    """Whether it is one of `usable` with the types of A and B exchanged."""
    first = usable[0]
    if (instruction.b, instruction.a, instruction.acc) != (first.a, first.b, first.acc):
        return False
    return any((each.shape, each.precision) == (instruction.shape, instruction.precision) for each in usable)


def deal_units(spare: Sequence[list[Digit]], count: int, *, rows_first: bool) -> list[Digit]:
    """Gives `count` warps or groups the highest `spare` digits of rows and of columns, each from the longer side."""
    units: list[Digit] = []
    for _ in range(count.bit_length() - 1):
        rows, columns = (each[-1].stride if each else 0 for each in spare)
        axis = 0 if rows and (rows_first or rows >= columns) else 1
        units.insert(0, spare[axis].pop() if spare[axis] else Digit(None))
    return units


def _matrix_plan(
    op: Dot, found: Sequence[Instruction], shape: tuple[int, int, int], threads: int, swapped: bool, whole_rows: bool
) -> DotPlan:
    instruction = max(found, key=lambda each: (each.asynchronous, each.shape[2], each.shape[0], each.shape[1]))
    m, n, k = shape
    spare = [
        [digit for digit in digits(axis, shape[axis]) if digit.stride >= instruction.shape[axis] and digit.size == 2]
        for axis in (0, 1)
    ]
    units = deal_units(spare, threads // instruction.lanes, rows_first=whole_rows or instruction.asynchronous)
    # Units that M and N leave without work share out K, if it is long.
    terms = [each for each in digits(1, k) if each.size == 2 and each.stride >= SHORTEST_SHARE]
    idle = [place for place, unit in enumerate(units) if unit.axis is None and not instruction.asynchronous]
    shares = dict(zip(idle, terms))

    def across(axes: Sequence[int | None], k_axis: int) -> tuple[Digit, ...]:
        kept = Layout((), tuple(units)).renamed(axes).threads
        return tuple(Digit(k_axis, shares[at].stride) if at in shares else each for at, each in enumerate(kept))

    own_a, own_b, own_d = instruction.layouts
    own_a = Layout(own_a.registers, own_a.threads + across((0, None), 1)).renamed((1, 0))
    a = Layout.completed((k, m), own_a.registers, own_a.threads).renamed((1, 0))
    b = own_b and Layout.completed((k, n), own_b.registers, own_b.threads + across((None, 1), 0))
    units = [Digit(2, shares[at].stride // SHORTEST_SHARE) if at in shares else each for at, each in enumerate(units)]
    d = Layout.completed((m, n), own_d.registers, (*own_d.threads, *units))
    return DotPlan(instruction, shape, a, b, d, swapped, is_promoted(op, instruction))


def _plain_plan(shape: tuple[int, int, int], threads: int, dtype: DType) -> DotPlan:
    """Each thread holds square blocks, whose sides it reads from shared memory as vectors. A warp spans 8 by 4."""
    m, n, k = shape
    spare = [[digit for digit in digits(axis, shape[axis]) if digit.size == 2] for axis in (0, 1)]
    bits = threads.bit_length() - 1
    block: list[list[Digit]] = [[], []]
    for axis in (1, 0) * (2 if dtype.itemsize <= 4 else 1):
        if spare[axis] and len(spare[0]) + len(spare[1]) > bits:
            block[axis].append(spare[axis].pop(0))
    lanes = []
    for bit in range(bits):
        axis = (1, 0, 1, 1, 0)[bit] if bit < 5 else int(len(spare[1]) > len(spare[0]))
        axis = axis if spare[axis] else 1 - axis
        lanes.append(spare[axis].pop(0) if spare[axis] else Digit(None))
    d = Layout.completed((m, n), (*block[1], *block[0]), lanes)
    a, b = d.renamed((0, None)).compacted(), d.renamed((None, 1)).compacted()
    return DotPlan(
        None,
        shape,
        Layout((*a.registers, *digits(1, k)), a.threads),
        Layout((*b.registers, *digits(0, k)), b.threads),
        d,
    )


def with_long_runs(plan: DotPlan, longest: int) -> DotPlan:
    """The same sum with its terms in another order, in which a thread holds up to `longest` neighbours along K.

    A and B need only agree on which term is which. Their values can then be read a vector at a time.
    """
    if plan.b is None or plan.instruction is None:
        return plan
    own = [digit.stride for digit in plan.a.registers if digit.axis == 1 and digit.size == 2]
    lanes = sorted(digit.stride for digit in plan.a.threads if digit.axis == 1)
    run = longest.bit_length() - 1
    strides = {old: 1 << k for k, old in enumerate((*own[:run], *lanes, *own[run:]))}

    def moved(layout: Layout, axis: int) -> Layout:
        rows = (layout.registers, layout.threads)
        return Layout(
            *(
                tuple(Digit(axis, strides[d.stride]) if (d.axis, d.size) == (axis, 2) else d for d in row)
                for row in rows
            )
        )

    return replace(plan, a=moved(plan.a, 1), b=moved(plan.b, 0))
