"""NVIDIA's dense matrix instructions: `mma.sync`, and Hopper's `wgmma`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError
from tilecast.layout.distributed import Layout, digits
from tilecast.matrix.instruction import Instruction

ARCHITECTURES = tuple(f"sm_{version}" for version in (75, 80, 86, 87, 88, 89, 90, "90a", 100, 103, 110, 120, 121))
PTX_TYPES = {
    dtypes.float16: "f16",
    dtypes.bfloat16: "bf16",
    dtypes.float32: "f32",
    dtypes.float64: "f64",
    dtypes.int8: "s8",
    dtypes.uint8: "u8",
    dtypes.int32: "s32",
    dtypes.float8_e4m3fn: "e4m3",
    dtypes.float8_e5m2: "e5m2",
}
_ZEROS = {dtypes.int32: "0", dtypes.float32: "0f00000000", dtypes.float64: "0d0000000000000000"}
_HALVES = [(dtypes.float16, dtypes.float16), (dtypes.bfloat16, dtypes.bfloat16)]
_BYTES = list(product((dtypes.int8, dtypes.uint8), repeat=2))
_FLOAT8 = list(product((dtypes.float8_e4m3fn, dtypes.float8_e5m2), repeat=2))
_TF32 = (dtypes.float32, dtypes.float32)


@dataclass(frozen=True, repr=False)
class PtxInstruction(Instruction):
    """ptxas schedules these itself, so they have no wait states."""

    def assembly(self, d: str, a: str, b: str, c: str | int = 0, swap: bool = False, **modifiers: object) -> str:
        """Operands are PTX's lists, such as `{%0, %1}`. wgmma takes a descriptor for B, and may take one for A.

        Its C is D or 0, and the modifiers `a_transposed` and `b_transposed` apply to 16-bit operands in shared memory.
        """
        if swap:
            hint = "Select an instruction for the transposed product: tilecast.matrix.plan(..., swap=True)."
            raise ArgumentError(f"{self.mnemonic} cannot swap its sources, whose layouts differ", hint)
        transposes = ["a_transposed", "b_transposed"][a.startswith("{") :]
        transposes *= self.asynchronous and self.a.itemsize == 2
        if unknown := sorted(modifiers.keys() - transposes):
            hint = f"With these operands it has: {', '.join(transposes) or 'none'}."
            raise ArgumentError(f"{self.mnemonic} has no modifier {unknown[0]!r}", hint)
        if not self.asynchronous:
            zeros = ", ".join([_ZEROS[self.acc]] * self.layouts[2].count)
            return f"{self.mnemonic} {d}, {a}, {b}, {f'{{{zeros}}}' if c == 0 else c};"
        if c not in (0, d):
            raise ArgumentError(f"{self.mnemonic} accumulates in place", "Give D again as C, or 0.")
        signs = [] if self.acc == dtypes.int32 else [1, 1]
        flags = [int(c == d), *signs, *(int(bool(modifiers.get(name))) for name in transposes)]
        return f"{self.mnemonic} {d}, {a}, {b}, {', '.join(map(str, flags))};"


def _instruction(shape: tuple[int, int, int], a: DType, b: DType) -> Instruction:
    """Four lanes take a word each along K, and eight such groups take a row each. Further warps take 16 rows each."""
    m, n, k = shape
    acc = dtypes.int32 if dtypes.is_integer(a) else dtypes.float64 if a == dtypes.float64 else dtypes.float32
    word = max(4 // a.itemsize, 1)
    rows, warps = digits(0, min(m, 16) // 8, 8), digits(0, m // 16, 16)
    layout_a = Layout(
        (*digits(1, word), *rows, *digits(1, k // (4 * word), 4 * word)), (*digits(1, 4, word), *digits(0, 8), *warps)
    )
    layout_b = Layout((*digits(0, word), *digits(0, k // (4 * word), 4 * word)), (*digits(0, 4, word), *digits(1, 8)))
    layout_d = Layout((*digits(1, 2), *rows, *digits(1, n // 8, 8)), (*digits(1, 4, 2), *digits(0, 8), *warps))
    tf32 = a == dtypes.float32
    inputs = "tf32.tf32" if tf32 else f"{PTX_TYPES[a]}.{PTX_TYPES[b]}"
    if m == 64:
        mnemonic = f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{PTX_TYPES[acc]}.{inputs}"
    else:
        mnemonic = f"mma.sync.aligned.m{m}n{n}k{k}.row.col.{PTX_TYPES[acc]}.{inputs}.{PTX_TYPES[acc]}"
    layouts = (layout_a, None if m == 64 else layout_b, layout_d)
    return PtxInstruction(mnemonic, shape, a, b, acc, 32 << len(warps), layouts, "tf32" if tf32 else None, m == 64)


def _forms(version: int, hopper: bool) -> Iterator[tuple[tuple[int, int, int], tuple[DType, DType]]]:
    yield (16, 8, 8), _HALVES[0]
    yield from product([(8, 8, 16)], _BYTES)
    if version >= 80:
        yield (16, 8, 8), _HALVES[1]
        yield from product([(16, 8, 16)], _HALVES)
        yield from product([(16, 8, 4), (16, 8, 8)], [_TF32])
        yield from product([(16, 8, 16), (16, 8, 32)], _BYTES)
        yield (8, 8, 4), (dtypes.float64, dtypes.float64)
    if version >= 89:
        yield from product([(16, 8, 32)], _FLOAT8)
    if version >= 90:
        yield from product([(16, 8, 4), (16, 8, 8), (16, 8, 16)], [(dtypes.float64, dtypes.float64)])
    if hopper:
        for n, pair in product(range(8, 257, 8), [*_HALVES, _TF32, *_FLOAT8, *_BYTES]):
            if pair not in _BYTES or n <= 24 or n % 16 == 0:
                yield (64, n, 32 // pair[0].itemsize), pair


@cache
def instructions(architecture: str) -> tuple[Instruction, ...]:
    version = int(architecture.removeprefix("sm_").removesuffix("a"))
    return tuple(_instruction(shape, *pair) for shape, pair in _forms(version, architecture == "sm_90a"))
