"""What AMD's two kinds of matrix instruction share: operands, modifiers, and the frame of a line or a call."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError
from tilecast.layout import Layout
from tilecast.matrix.elements import element_bits, float6_e2m3fn, float6_e3m2fn
from tilecast.matrix.instruction import SCALES, Instruction

F8F6F4 = (dtypes.float8_e4m3fn, dtypes.float8_e5m2, float6_e2m3fn, float6_e3m2fn, dtypes.float4_e2m1fn)
"""In the order of their format codes."""

TYPE_NAMES = dtypes.SHORT_NAMES | {
    dtypes.float8_e4m3fn: "fp8",
    dtypes.float8_e4m3fnuz: "fp8",
    dtypes.float8_e5m2: "bf8",
    dtypes.float8_e5m2fnuz: "bf8",
    dtypes.float4_e2m1fn: "f4",
}
C_TYPES = {
    dtypes.float16: "_Float16",
    dtypes.bfloat16: "__bf16",
    dtypes.float32: "float",
    dtypes.float64: "double",
    dtypes.int32: "int",
}
FLAG = (False, True)

Settings = Mapping[str, Any]

_REGISTERS = re.compile(r"([av])(?:([0-9]+)|\[([0-9]+)(?::([0-9]+))?\])")
_PLACEHOLDER = re.compile(r"%(?:[0-9]+|\[[A-Za-z_]\w*\])")


def bracketed(name: str, *bits: object) -> list[str]:
    """A modifier with a bit for each source, such as `neg_lo:[1,1,0]`, unless all are clear."""
    return [f"{name}:[{','.join(str(int(bool(bit))) for bit in bits)}]"] if any(bits) else []


@dataclass(frozen=True, kw_only=True, repr=False)
class AmdInstruction(Instruction):
    """Names and layouts follow from the family, the shape and the types, so `replace` keeps them right."""

    family: str
    mnemonic: str = field(init=False)
    layouts: tuple[Layout, Layout | None, Layout] = field(init=False)
    builtin: str = field(init=False, default="")

    def __post_init__(self) -> None:
        mnemonic, builtin = self._names()
        object.__setattr__(self, "mnemonic", f"v_{mnemonic}")
        object.__setattr__(self, "builtin", f"__builtin_amdgcn_{builtin}")
        layouts = self._input_layout("a"), self._input_layout("b").renamed((1, 0, 2)), self._result_layout()
        object.__setattr__(self, "layouts", layouts)

    # What each kind defines. Input and scale layouts have M or N as axis 0 and K as axis 1, for A and B alike.

    def _names(self) -> tuple[str, str]:
        raise NotImplementedError

    def _input_layout(self, operand: str) -> Layout:
        raise NotImplementedError

    def _scale_layout(self, rows: int, scales: int) -> Layout:
        raise NotImplementedError

    def _result_layout(self) -> Layout:
        raise NotImplementedError

    def _fields(self, settings: Settings) -> list[str]:
        raise NotImplementedError

    def _arguments(self, a: str, b: str, c: str, settings: Settings) -> Sequence[object]:
        raise NotImplementedError

    @property
    def modifiers(self) -> dict[str, Sequence[object]]:
        """The values that each modifier may take. The first is its default."""
        raise NotImplementedError

    def register_files(self, operand: str) -> str:
        """Where an operand may live: "v" for vector registers, "a" for accumulation registers."""
        return "v"

    def builtin_type(self, operand: str) -> tuple[str, int]:
        """The C element type and the length of the vector that the builtin takes. A length of 1 is a scalar."""
        raise NotImplementedError

    # Types and layouts

    @property
    def _input_name(self) -> str:
        if self.formats == F8F6F4:
            return "f8f6f4"
        if self.formats:
            return f"iu{element_bits(self.a)}"
        if self.a in dtypes.FLOAT8:
            return f"{TYPE_NAMES[self.a]}_{TYPE_NAMES[self.b]}"
        return "xf32" if self.precision else TYPE_NAMES[self.a]

    @property
    def _shape_name(self) -> str:
        return "x".join(map(str, self.shape))

    @property
    def _has_byte_input(self) -> bool:
        return 8 in (element_bits(self.a), element_bits(self.b))

    def _with_inputs(self, a: DType, b: DType) -> Self:
        return replace(self, a=a, b=b) if a in self.formats and b in self.formats else super()._with_inputs(a, b)

    def dtype(self, operand: str) -> DType:
        return dtypes.float8_e8m0fnu if self.operand(operand) in SCALES else super().dtype(operand)

    def layout(self, operand: str) -> Layout | None:
        match self.operand(operand):
            case "a_scale":
                return self._scale_layout(*self.operand_shape(operand))
            case "b_scale":
                return self._scale_layout(*reversed(self.operand_shape(operand))).renamed((1, 0))
        return super().layout(operand)

    # Text

    def assembly(self, d: str, a: str, b: str, c: str | int = 0, swap: bool = False, **modifiers: object) -> str:
        """Operands are registers (`v[0:3]`, `a7`) or inline assembly's placeholders (`%0`), and C may be 0.

        `swap` exchanges the sources, with their types, scales and modifiers, which transposes the result.
        """
        if swap:
            return self._swapped().assembly(d, b, a, c, False, **self._exchanged(modifiers))
        settings = self._settings(modifiers)
        operands = {"d": d, "a": a, "b": b, "c": c} | {name: settings[name] for name in SCALES if self.scale_block}
        for name, text in operands.items():
            self._check_operand(name, str(text))
        if {d[0], str(c)[0]} == {"a", "v"}:
            raise ArgumentError(f"{self.mnemonic} needs C and D in the same kind of register, not {c} and {d}")
        return " ".join([self.mnemonic, ", ".join(map(str, operands.values())), *self._fields(settings)])

    def builtin_call(self, a: str, b: str, c: str, swap: bool = False, **modifiers: object) -> str:
        """The call for clang 22 or later, on expressions of the types that `builtin_type` gives."""
        if swap:
            return self._swapped().builtin_call(b, a, c, False, **self._exchanged(modifiers))
        arguments = self._arguments(a, b, c, self._settings(modifiers))
        return f"{self.builtin}({', '.join(str(int(each) if isinstance(each, bool) else each) for each in arguments)})"

    def _swapped(self) -> Self:
        if self.shape[0] != self.shape[1]:
            raise ArgumentError(f"{self.mnemonic} cannot swap its sources, since M and N differ", "Use a square shape.")
        return replace(self, a=self.b, b=self.a)

    @staticmethod
    def _exchanged(modifiers: Settings) -> dict[str, object]:
        sides = {"a_": "b_", "b_": "a_"}
        return {sides.get(name[:2], name[:2]) + name[2:]: value for name, value in modifiers.items()}

    def _settings(self, given: Settings) -> Settings:
        known, scales = self.modifiers, SCALES if self.scale_block else ()
        for name, value in given.items():
            if name not in known and name not in scales:
                names = ", ".join([*scales, *known])
                raise ArgumentError(f"{self.mnemonic} has no modifier {name!r}", f"It has: {names or 'none'}.")
            if name in known and value not in known[name]:
                allowed = ", ".join(map(str, known[name]))
                raise ArgumentError(f"{self.mnemonic} cannot have {name}={value!r}", f"Use one of: {allowed}.")
        if any(name not in given for name in scales):
            raise ArgumentError(f"{self.mnemonic} needs a_scale and b_scale", "A byte of 127 is a factor of 1.")
        chosen = {name: values[values.index(given.get(name, values[0]))] for name, values in known.items()}
        return chosen | {name: given[name] for name in scales}

    def _check_operand(self, name: str, text: str) -> None:
        files, count = self.register_files(name), self.registers(name)
        if _PLACEHOLDER.fullmatch(text) or (name == "c" and text == "0" and self.family != "gfx908"):
            return
        aligned = count > 1 and self.family in ("gfx90a", "gfx942", "gfx950", "gfx1250")
        if (found := _REGISTERS.fullmatch(text)) and found[1] in files:
            first = int(found[2] or found[3])
            last = int(found[4] or first)
            if last - first + 1 == count and last < 256 and not (aligned and first % 2):
                return
        examples = " or ".join(f"{file}[0:{count - 1}]" if count > 1 else f"{file}0" for file in files)
        raise ArgumentError(
            f"{text!r} cannot be operand {name.upper()} of {self.mnemonic} on {self.family}",
            f"Name {count} of the first 256 registers{', from an even one' * aligned}, such as {examples}.",
        )
