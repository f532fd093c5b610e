"""MFMA: the matrix instructions of gfx908, gfx90a, gfx942 and gfx950, on waves of 64 lanes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.layout.distributed import Layout, digits
from tilecast.matrix.amd.instruction import C_TYPES, F8F6F4, FLAG, TYPE_NAMES, AmdInstruction, Settings, bracketed
from tilecast.matrix.elements import element_bits
from tilecast.matrix.instruction import SCALES, Hazard

FAMILIES = ("gfx908", "gfx90a", "gfx942", "gfx950")
_NEGATIONS = ("a_negate", "b_negate", "c_negate")


@dataclass(frozen=True, kw_only=True, repr=False)
class Mfma(AmdInstruction):
    @property
    def _run(self) -> int:
        """How many terms along K a lane holds."""
        return self.shape[0] * self.shape[2] * self.blocks // 64

    @property
    def _is_early(self) -> bool:
        return self.family in ("gfx908", "gfx90a")

    def _names(self) -> tuple[str, str]:
        """Builtins keep the spelling of the family that brought the instruction in."""
        stem, inputs = f"{TYPE_NAMES[self.acc]}_{self._shape_name}", self._input_name
        early = f"mfma_{stem}{inputs}{'_1k' * (self.a == dtypes.bfloat16 and self._run == 4)}"
        if self._is_early:
            return early, early
        late = f"{stem}{f'_{self.blocks}b' * (self.blocks > 1)}_{inputs}"
        if self.formats:
            return f"mfma_{'scale_' * bool(self.scale_block)}{late}", f"mfma_scale_{late}"
        return f"mfma_{late}", early if self._run <= 4 and not self.precision else f"mfma_{late}"

    def _input_layout(self, operand: str) -> Layout:
        """Lanes go down the rows, then through the blocks, then along K in runs of at most 128 bits of bytes."""
        size, _, k = self.shape
        groups = k // self._run
        run = min(self._run, 16) if element_bits(self.dtype(operand)) == 8 else self._run
        registers = (*digits(1, run), *digits(1, self._run // run, run * groups))
        return Layout(registers, (*digits(0, size), *digits(2, self.blocks), *digits(1, groups, run)))

    def _scale_layout(self, rows: int, scales: int) -> Layout:
        return Layout((), (*digits(0, rows), *digits(1, scales)))

    def _result_layout(self) -> Layout:
        """Lanes go across the columns, and hold four rows together, or one of float64."""
        size = self.shape[0]
        run = 1 if self.acc == dtypes.float64 else 4
        blocks = digits(2, self.blocks)
        if size == 4:
            return Layout(digits(0, run), (*digits(1, size), *blocks, *digits(0, size // run, run)))
        groups = 64 // size
        registers = (*digits(0, run), *digits(0, size // (run * groups), run * groups), *blocks)
        return Layout(registers, (*digits(1, size), *digits(0, groups, run)))

    def _with_inputs(self, a: DType, b: DType) -> Self:
        """Without an 8-bit input, f8f6f4 takes half the cycles."""
        changed = super()._with_inputs(a, b)
        return replace(changed, cycles=self.shape[0] * (1 + changed._has_byte_input)) if self.formats else changed

    def register_files(self, operand: str) -> str:
        name = self.operand(operand)
        return "v" if name in SCALES else "a" if self.family == "gfx908" and name in ("c", "d") else "va"

    def builtin_type(self, operand: str) -> tuple[str, int]:
        name, dtype, words = self.operand(operand), self.dtype(operand), self.registers(operand)
        if self.formats and name in ("a", "b"):
            return "int", 8
        if dtype.itemsize == 1:
            return ("long long", 1) if words == 2 else ("int", words)
        return "short" if dtype == dtypes.bfloat16 and words <= 2 else C_TYPES[dtype], words * 4 // dtype.itemsize

    @property
    def modifiers(self) -> dict[str, Sequence[object]]:
        """`cbsz` and `abid` broadcast one block of A to its neighbours, and `blgp` permutes the lanes of B."""
        if self.formats:
            return dict.fromkeys(("a_scale_byte", "b_scale_byte") if self.scale_block else (), range(4))
        if self.acc == dtypes.float64:
            return dict.fromkeys(() if self._is_early else _NEGATIONS, FLAG)
        if self.blocks > 1:
            return {"cbsz": range(self.blocks.bit_length()), "abid": range(self.blocks), "blgp": range(8)}
        return {"blgp": range(8)} if self._is_early or self._run == 1 else {}

    def _controls(self, settings: Settings) -> dict[str, int]:
        if self.formats:
            return {"cbsz": F8F6F4.index(self.a), "blgp": F8F6F4.index(self.b)}
        return {name: settings.get(name, 0) for name in ("cbsz", "abid", "blgp")}

    def _fields(self, settings: Settings) -> list[str]:
        fields = bracketed("neg", *map(settings.get, _NEGATIONS))
        if self.scale_block:
            a, b = settings["a_scale_byte"], settings["b_scale_byte"]
            # The high bits are always spelled, since the assembler's default for them is not 0.
            fields += [*bracketed("op_sel", a & 1, b & 1, 0), f"op_sel_hi:[{a >> 1},{b >> 1},0]"]
        return fields + [f"{name}:{value}" for name, value in self._controls(settings).items() if value]

    def _arguments(self, a: str, b: str, c: str, settings: Settings) -> Sequence[object]:
        controls = self._controls(settings)
        controls["blgp"] += sum(settings.get(name, 0) << bit for bit, name in enumerate(_NEGATIONS))
        # Scales of a literal 0 make clang emit the unscaled instruction.
        scales = [settings.get(name, 0) for side in SCALES for name in (f"{side}_byte", side) if self.formats]
        return [a, b, c, *controls.values(), *scales]

    def _hazards(self) -> dict[Hazard, int]:
        assert self.cycles is not None
        passes = self.cycles // 4
        if self.acc == dtypes.float64:
            ready, written, stored, overlap = {4: (6, 6, 9, 4), 8: (11, 11, 18, 9), 16: (19, 11, 18, 17)}[passes]
            waits = _waits(ready, overlap, repeat=4 * (passes == 4), overwrite_c=0)
            return waits | {"valu_write": written, "store": stored}
        if self.family == "gfx908":
            waits = _waits(passes + 2, 2, repeat=0, overwrite_c=max(passes - 3, 0))
            return waits | {"valu_write": passes - 1, "a_operand": 4}
        if self.family == "gfx90a":
            return _waits(passes + 3, passes, repeat=0, overwrite_c=passes - 1)
        repeat = 2 * (passes == 2)
        if self.a == dtypes.float32 and not self.precision:
            return _waits(passes + 2, passes, repeat=repeat, overwrite_c=0)
        later = self.family == "gfx950"
        return _waits(passes + 3 + (later and passes > 2), passes + 1 + later, repeat=repeat, overwrite_c=passes - 1)

    def wait_states_before(self, operand: str) -> int:
        return 1 if (self.operand(operand), self.family) == ("c", "gfx908") else 2


def _waits(ready: int, overlap: int, *, repeat: int, overwrite_c: int) -> dict[Hazard, int]:
    results: dict[Hazard, int] = {"valu_read": ready, "valu_write": ready, "store": ready, "a_operand": ready}
    return results | {"overlapping_c": overlap, "same_accumulator": repeat, "overwrite_c": overwrite_c}


def instructions(family: str) -> Iterator[Mfma]:
    f64, f32, f16, bf16, i8 = dtypes.float64, dtypes.float32, dtypes.float16, dtypes.bfloat16, dtypes.int8

    def make(size: int, k: int, a: DType, b: DType, cycles: int, **more: Any) -> Mfma:
        acc = dtypes.int32 if a == i8 else f64 if a == f64 else f32
        return Mfma(family=family, shape=(size, size, k), a=a, b=b, acc=acc, lanes=64, cycles=cycles, **more)

    def single(a: DType, b: DType, run: int, *, slow: bool, **more: Any) -> list[Mfma]:
        return [make(size, run * 64 // size, a, b, size * (1 + slow), **more) for size in (32, 16)]

    early = family in ("gfx908", "gfx90a")
    # Each type with the count of terms that a lane holds.
    for dtype, run in [(f32, 1), (f16, 4), (i8, 4), *[(bf16, 2)] * early, *[(bf16, 4)] * (family != "gfx908")]:
        yield from (make(size, run, dtype, dtype, 2 * size, blocks=64 // size) for size in (32, 16, 4))
        yield from single(dtype, dtype, 8 if dtype == i8 and not early else run, slow=early or dtype == f32)
    if family != "gfx908":
        yield make(16, 4, f64, f64, 64 if family == "gfx950" else 32)
        yield make(4, 4, f64, f64, 16, blocks=4)
    if family == "gfx942":
        yield from single(f32, f32, 2, slow=False, precision="tf32")
    if not early:
        float8 = (dtypes.float8_e4m3fnuz, dtypes.float8_e5m2fnuz) if family == "gfx942" else F8F6F4[:2]
        for a, b in product(float8, repeat=2):
            yield from single(a, b, 8, slow=False)
    if family == "gfx950":
        for dtype in (f16, bf16, i8):
            yield from single(dtype, dtype, 16 // dtype.itemsize, slow=False)
        for scale_block in (None, 32):
            yield from single(F8F6F4[0], F8F6F4[0], 32, slow=True, formats=F8F6F4, scale_block=scale_block)
