"""Random kernels: their text, arguments and schedule."""

import re
from dataclasses import dataclass, field
from random import Random

from tests.random.statements import HELPERS, LENGTHS, STATEMENTS, STORAGE_ONLY, chained_dots, dot_loop
from tests.random.writer import Loop, Writer, is_modest

from tilecast import dtypes

SIZES = [17, 33, 64, 5, 1, 31, 16, 65, 2, 48, 7, 97, 32, 3, 129, 0, 13, 49, 128, 81, 40]
ALIGNED_SIZES = [64, 136, 128, 72, 16, 200, 256, 48, 8, 192]
ALIGNED_LENGTHS = [16, 32, 64, 64, 64, 128, 128, 48, 192]
COMMON = [dtypes.float32] * 6 + [dtypes.int32] * 4 + [dtypes.float16, dtypes.bfloat16] * 2
DTYPES = COMMON + [dtype for dtype in dtypes.ALL if dtype not in STORAGE_ONLY]
SCHEDULES = {
    "stages": [None, None, 1, 2, 3, 4],
    "warps": [None, None, None, 1, 2, 4, 8],
    "swap_operands": [None] * 6 + [True, False],
    "instruction": [None] * 9 + ["fma"],
    "cluster": [None] * 7 + [2],
    "split": [None] * 7 + [2, 3],
}


@dataclass(frozen=True)
class Case:
    """`arguments` maps each parameter to the text of its value. `lines` are the kernel's body."""

    lines: tuple[str, ...]
    arguments: dict[str, str] = field(repr=False)
    returned: tuple[str, ...]
    schedule: dict[str, object]
    fast_math: bool = False

    def mentions(self, name):
        return any(re.search(rf"\b{name}\b", line) for line in self.lines)

    @property
    def parameters(self):
        return [name for name in self.arguments if self.mentions(name)]

    @property
    def results(self):
        return [name for name in self.returned if self.mentions(name)]

    @property
    def options(self):
        """The schedule, without the loops that are no longer in the kernel."""
        tiles = {name: length for name, length in self.schedule.get("tiles", {}).items() if self.mentions(name)}
        return {**self.schedule, "tiles": tiles}

    @property
    def text(self):
        helpers = [text for name, text in HELPERS.items() if self.mentions(name)]
        ending = [f"    return ({', '.join(self.results)},)"] if self.results else []
        decorator = "@tc.kernel" + "(fast_math=True)" * self.fast_math
        kernel = "\n".join([decorator, f"def kernel({', '.join(self.parameters)}):", *self.lines, *ending])
        return "\n\n\n".join([*helpers, kernel]) + "\n"


def write_grid(w, statements):
    loops, axes = w.loops, []
    for _ in range(w.pick([1, 1, 2, 2, 2, 2 if w.is_aligned else 3])):
        kind = w.pick(["tiled"] * 6 + ["each", "pinned"])
        small = [name for name, size in w.sizes.items() if size <= 17]
        if kind == "each" and small:
            loop = Loop(w.name("p"), w.pick(small), 0)
            axes.append(f"tc.each({loop.size})")
        else:
            tiled = [each for each in loops if each.length]
            lengths = ALIGNED_LENGTHS if w.is_aligned else LENGTHS
            lengths = [length for length in lengths if is_modest([*tiled, length]) and (kind != "pinned" or length > 3)]
            loop = w.loop(lengths or [1], pinned=kind == "pinned", overruns=w.chance(0.05))
            plain = f"{loop.size} + 2" if loop.overruns else w.pick([loop.size] * 15 + [f"tc.tiles(1, {loop.size})"])
            axes.append(f"tc.tiles({loop.size}, size={loop.length})" if loop.pinned else plain)
        loops.append(loop)
    w.loops = []
    with w.block(f"for {', '.join(map(str, loops))} in tc.grid({', '.join(axes)}):", *loops):
        for statement in statements:
            statement(w)
    w.readable += w.written


def write(seed):
    """Only `Random` decides, so a seed gives the same kernel on every machine."""
    random = Random(seed)
    lengths = random.choice([SIZES, SIZES, ALIGNED_SIZES])
    sizes = {name: random.choice(lengths) for name in "mnk"}
    statements = random.choices(STATEMENTS, k=random.randint(4, 8))
    w = Writer(random, sizes, random.choices(DTYPES, k=3), all(size in ALIGNED_SIZES for size in sizes.values()))
    if w.is_aligned and w.chance(0.7):
        statements = [w.pick([dot_loop, chained_dots]), *statements[: w.pick([0, 1, 1, 2, 3])]]
    cut = w.random.randrange(1, len(statements)) if len(statements) > 1 and w.chance(0.2) else len(statements)
    for part in filter(None, (statements[:cut], statements[cut:])):
        write_grid(w, part)
    if w.chance(0.12):
        # A bound past 32 bits makes every index of the kernel 64-bit, although this loop is empty.
        far = w.scalar(1 << 33)
        w.line(f"for far in tc.grid(tc.tiles({far}, {far})):")
        w.line(f"    {w.output([3], dtypes.int32)}[far] = 1")
    measured = [name for name in sizes if name in w.measures and w.chance(0.85)]
    arguments = w.arguments | {name: str(size) for name, size in sizes.items() if name not in measured}
    host = [f"{name} = {w.measures[name]}" for name in measured] + w.host
    schedule = {name: chosen for name, choice in SCHEDULES.items() if (chosen := w.pick(choice)) is not None}
    schedule["tiles"] = w.tiles if w.chance(0.6) else {}
    return Case((*(f"    {line}" for line in host), *w.lines), arguments, tuple(w.returned), schedule, w.fast_math)


def cases(seed, count):
    return (write(f"{seed}.{number}") for number in range(count))
