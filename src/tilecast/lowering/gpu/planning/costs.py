"""A model of what a grid of matrix products takes: registers, shared memory, and cycles of one multiprocessor."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod, sqrt

from tilecast import dtypes
from tilecast.ir.analysis import ancestors
from tilecast.ir.ops import For, Op, While, carried_params, walk
from tilecast.ir.tile import Dot, Grid, Load, TileLoop
from tilecast.ir.values import Dimension, Value
from tilecast.lowering.gpu.alignment import element_bits
from tilecast.lowering.gpu.choices import Family, GridChoice
from tilecast.lowering.gpu.planning.tiling import Extents
from tilecast.lowering.gpu.products.dots import main_load, untransposed
from tilecast.lowering.gpu.products.instructions import usable_instructions
from tilecast.matrix import Instruction
from tilecast.targets.target import GpuTarget

MULTIPLY_ADDS = {"group": 2048, "warp": 1024, "plain": 128}
"""A cycle, on 16-bit values where there is a matrix unit."""

MEMORY_BYTES, CACHE_BYTES, SHARED_BYTES = 14, 48, 128
"""A cycle."""

STEP_CYCLES, PROGRAM_CYCLES, LAUNCH_CYCLES = 64, 2000, 5000
IN_THE_WAY = 1 / 16
"""The share of the work beside a matrix unit that delays it all the same."""

GATHER_COST = 2
ROW_CYCLES = 2
HANDLED = 48
"""Elements of an operand that threads compute in a cycle."""

UNKNOWN_STEPS = 8


@dataclass(frozen=True)
class Operand:
    """`moving` operands change in a loop. One that is not `direct` is computed, perhaps from another dot."""

    value: Value
    moving: bool
    direct: bool
    from_dot: bool
    loaded_bits: int


@dataclass(frozen=True)
class Product:
    """A dot, the instruction that a family has for it, and the loops around it."""

    op: Dot
    instruction: Instruction | None
    loops: tuple[TileLoop | For | While, ...]
    looped: frozenset[Op]

    def sides(self, swapped: bool) -> tuple[Dimension, Dimension, Dimension]:
        (m, k), n = self.op.a.shape, self.op.b.shape[1]
        return (n, m, k) if swapped and self.instruction else (m, n, k)

    @cached_property
    def operands(self) -> list[Operand]:
        found = []
        for value in (untransposed(each)[0] for each in (self.op.a, self.op.b)):
            moving = value.op in self.looped or (value.op is None and bool(self.loops))
            from_dot = any(isinstance(each.op, Dot) for each in ancestors([value]))
            load = None if from_dot else main_load(value)
            bits = element_bits(load.array) if load else 0
            if isinstance(value.op, Load) and not load:
                bits = GATHER_COST * element_bits(value.op.array)
            found.append(Operand(value, moving, isinstance(value.op, Load), from_dot, bits))
        return found

    @property
    def itemsize(self) -> int:
        return (self.instruction.a if self.instruction else self.op.a.dtype).itemsize

    @property
    def is_packed(self) -> bool:
        return any(each.loaded_bits == 4 for each in self.operands)


def find_products(grid: Grid, target: GpuTarget, family: Family, name: str | None) -> list[Product]:
    loops = [(op, set(walk(op))) for op in walk(grid) if isinstance(op, TileLoop | For | While)]
    looped, found = frozenset(op for _, inside in loops for op in inside), []
    for op in (op for op in walk(grid) if isinstance(op, Dot)):
        usable = () if 1 in (*op.a.shape, *op.b.shape) else usable_instructions(op, target, family, name)
        best = max(usable, key=lambda each: (each.asynchronous, each.shape[2], each.shape[0]), default=None)
        found.append(Product(op, best, tuple(loop for loop, inside in loops if op in inside), looped))
    return found


@dataclass
class Needs:
    """A thread's `registers` for tiles; shared bytes that are `resident`, and in each `stage`; a program's cycles.

    `joining` bytes of a stage hold no operand. `results` are a program's bytes of sums, and `streamed` the whole
    grid's bytes of operands.
    """

    registers: int = 0
    resident: int = 0
    stage: int = 0
    joining: int = 0
    loop_cycles: float = 0
    other_cycles: float = PROGRAM_CYCLES
    results: int = 0
    streamed: int = 0


def _further_loads(products: Sequence[Product]) -> list[Value]:
    """Matrices that the loops load beside the operands, such as a bias. They pass through a ring too."""
    operands = {main_load(operand.value) for each in products for operand in each.operands if not operand.from_dot}
    inner = {op for each in products for loop in each.loops[-1:] for op in loop.body.ops}
    return [op.result for op in inner - operands if isinstance(op, Load) and main_load(op.result)]


def _starts_sum(acc: Value, loops: Sequence[TileLoop | For | While]) -> bool:
    """Whether an accumulator needs registers of its own, rather than going on from another product's."""
    for loop in reversed(loops):
        if acc in (params := carried_params(loop, loop.body)):
            acc = loop.inits[params.index(acc)]
    return not any(isinstance(op, Dot) for op in walk(acc.op)) if acc.op else True


def estimate(products: Sequence[Product], choice: GridChoice, extents: Extents, warp: int) -> Needs:
    needs, staged = Needs(), set()
    stages: dict[object, list[int]] = {}
    for each in products:
        m, n, _ = map(choice.length, each.sides(choice.swapped))
        if _starts_sum(each.op.acc, each.loops):
            needs.registers += m * n * max(each.op.result.dtype.itemsize // 4, 1) // choice.threads
            needs.results += m * n * each.op.result.dtype.itemsize
        step = _Step(each, choice)
        for first, operand in zip((True, False), each.operands[:: -1 if choice.swapped and each.instruction else 1]):
            if operand.value not in staged:
                staged.add(operand.value)
                needs.streamed += prod(extents[side] for side in operand.value.shape) * operand.loaded_bits // 8
                held = step.take(operand, needs, first=first)
                stages.setdefault(each.loops[-1:], []).append(held * operand.moving)
                needs.resident += held * (not operand.moving)
        needs.loop_cycles += step.cycles(warp) * prod(
            extents.tiles(loop.axis, choice.step(loop.axis)) if isinstance(loop, TileLoop) else UNKNOWN_STEPS
            for loop in each.loops
        )
        needs.other_cycles += m * n / 16 / len(products)
    # Loops whose stages are alike share one ring.
    needs.stage = sum(map(sum, {tuple(sizes) for sizes in stages.values()}))
    for tile in _further_loads(products) if choice.family != "plain" else ():
        needs.joining += prod(map(choice.length, tile.shape)) * tile.dtype.itemsize
    needs.stage += needs.joining
    return needs


class _Step:
    """One product in one step: the bytes `loaded` for it, and the cycles that threads spend `handling` its operands."""

    def __init__(self, product: Product, choice: GridChoice) -> None:
        self.product, self.choice = product, choice
        self.m, self.n, self.k = map(choice.length, product.sides(choice.swapped))
        self.parts = 2 if dtypes.is_complex(product.op.result.dtype) else 1
        self.family = choice.family if product.instruction else "plain"
        self.loaded = self.handling = self.hidden = 0

    def take(self, operand: Operand, needs: Needs, *, first: bool) -> int:
        """Counts an operand in, and gives its bytes of shared memory."""
        product, count = self.product, self.k * (self.m if first else self.n)
        size = count * product.itemsize * (self.parts if product.instruction else 1)
        fetched = count * operand.loaded_bits // 8
        self.loaded += fetched * (operand.moving or not product.loops)
        if operand.direct:
            return size
        in_registers = first and product.instruction is not None and operand.moving
        words = size // 4 // self.choice.threads * in_registers
        if operand.from_dot:
            needs.registers += words
            self.handling += self.m * ROW_CYCLES
        elif in_registers and self.family == "group":
            needs.registers += 3 * words // 2  # one copy is in flight while the next is made
            self.hidden += count // HANDLED
        else:
            needs.registers += words // 2
            self.handling += count // (HANDLED if in_registers else HANDLED // 3)
        return fetched * operand.moving + size * (not in_registers)

    def cycles(self, warp: int) -> float:
        m, n, k, product = self.m, self.n, self.k, self.product
        work = m * n * k * self.parts**2 / MULTIPLY_ADDS[self.family]
        work *= product.itemsize / 2 if product.instruction else 1
        # A group reads all of B for each 64 rows. Otherwise each warp reads the sides of its own square.
        sides = m * n / 64 + m if self.family == "group" else 2 * sqrt(m * n * self.choice.threads / warp)
        reading = sides * k * product.itemsize / SHARED_BYTES
        passing = 0 if product.instruction else self.loaded // 1024  # threads pass every operand on themselves
        alone = 2 if self.choice.threads < 256 else 1
        others = (reading, self.loaded / CACHE_BYTES, self.hidden * alone)
        return (
            max(work, *others)
            + sum(others) * IN_THE_WAY * (self.family == "group")
            + self.handling
            + passing
            + STEP_CYCLES
        )


def total_cycles(needs: Needs, programs: int, split: int, processors: int, penalty: float) -> float:
    """A split pays for a second launch, and for writing and reading each share's totals."""
    programs *= split
    waves = programs / processors if programs > 8 * processors else -(-programs // processors)
    combining = LAUNCH_CYCLES + 2 * programs * needs.results / (processors * CACHE_BYTES / 2) if split > 1 else 0
    busy = penalty * waves * (needs.loop_cycles / split + needs.other_cycles)
    return max(busy, needs.streamed / (min(programs, processors) * MEMORY_BYTES) + busy / 8) + combining
