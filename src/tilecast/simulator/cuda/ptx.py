"""One PTX instruction taken apart, and its operands spelled as C++. Every register is a 64-bit variable."""

import re
import struct
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tilecast.simulator.syntax import CannotRun, split_outside_brackets

WIDTHS = {
    "pred": 1, "u4": 4, "s4": 4, "e2m1": 4, "e4m3": 8, "e5m2": 8, "f16": 16, "bf16": 16, "tf32": 32, "f32": 32,
    "f64": 64, **{f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)},
}  # fmt: skip
FLOATS = ("e2m1", "e4m3", "e5m2", "f16", "bf16", "tf32", "f32", "f64")

_SPACES = {"global": "global", "shared": "shared", "shared::cta": "shared", "shared::cluster": "cluster"}
_ORDERINGS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc", "cta", "cluster", "gpu", "sys")
_PLACE = "__sim::place()"
_SPECIAL_REGISTERS = {
    "laneid": f"{_PLACE}.thread % 32",
    "warpid": f"{_PLACE}.thread / 32",
    "tid.x": f"{_PLACE}.thread",
    "ntid.x": f"{_PLACE}.threads",
    "ctaid.x": f"{_PLACE}.block",
    "nctaid.x": f"{_PLACE}.blocks",
    "cluster_ctarank": f"{_PLACE}.rank",
    "cluster_ctaid.x": f"{_PLACE}.rank",
    "cluster_nctarank": f"{_PLACE}.cluster",
    "cluster_nctaid.x": f"{_PLACE}.cluster",
    "clusterid.x": f"{_PLACE}.block / {_PLACE}.cluster",
    "nclusterid.x": f"{_PLACE}.blocks / {_PLACE}.cluster",
}


@dataclass(frozen=True)
class Binding:
    """An operand of an `asm` statement."""

    constraint: str
    expression: str
    read: bool
    written: bool


def type_name(type: str) -> str:
    return f"__sim::Type::{re.sub(r'^b(?=[0-9])', 'u', type.removesuffix('x2'))}"


class Instruction:
    """Whoever translates it takes each qualifier that it understands, and none may be left over."""

    def __init__(
        self, text: str, variables: Mapping[str, str], predicates: Collection[str], bindings: Sequence[Binding]
    ) -> None:
        self.mnemonic, *rest = text.split(None, 1)
        self.name, *self.qualifiers = self.mnemonic.split(".")
        self.operands = split_outside_brackets(rest[0], ",") if rest else []
        self.predicates = predicates
        self.in_place: set[str] = set()
        self._variables, self._bindings = variables, bindings

    def refuse(self, reason: str) -> CannotRun:
        return CannotRun(f"the PTX instruction `{self.mnemonic}`: {reason}")

    def take(self, *choices: str) -> str:
        """The first qualifier that is one of `choices`, or "" if there is none."""
        found = next((qualifier for qualifier in self.qualifiers if qualifier in choices), "")
        if found:
            self.qualifiers.remove(found)
        return found

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise self.refuse(f"it needs one of .{', .'.join(choices)}")

    def match(self, pattern: str) -> tuple[int, ...]:
        """The numbers in the qualifier that fits `pattern`."""
        for qualifier in self.qualifiers:
            if found := re.fullmatch(pattern, qualifier):
                self.take(qualifier)
                return tuple(map(int, found.groups()))
        raise self.refuse("its shape is missing")

    def ignore(self, *choices: str) -> None:
        self.qualifiers = [qualifier for qualifier in self.qualifiers if qualifier not in choices]

    def ignore_ordering(self) -> None:
        """Lanes take turns on one processor, so global memory is always in order."""
        self.ignore(*_ORDERINGS)

    def ignore_caching(self) -> None:
        if self.take("L2::cache_hint"):
            self.operands.pop()
        self.ignore("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt")
        self.ignore(*(qualifier for qualifier in self.qualifiers if qualifier.startswith(("L1::", "L2::"))))

    def type(self, choices: Collection[str] = WIDTHS, pairs: bool = False) -> str:
        return self.need(*choices, *(f"{type}x2" for type in choices if pairs and WIDTHS[type] <= 16))

    def space(self) -> str:
        return f"__sim::Space::{_SPACES.get(self.take(*_SPACES), 'generic')}"

    def flags(self, *names: str, also: Sequence[str] = ()) -> str:
        return " | ".join(f"__sim::flag::{name}" for name in [*filter(self.take, names), *also]) or "0"

    def expect(self, *counts: int) -> list[str]:
        if len(self.operands) not in counts:
            raise self.refuse(f"it has {len(self.operands)} operands, and takes {' or '.join(map(str, counts))}")
        return self.operands

    def target(self, operand: str) -> str:
        if operand not in self._variables:
            raise self.refuse(f"`{operand}` is not a register")
        return self._variables[operand]

    def variable_behind(self, operand: str) -> str:
        """The kernel's own variable for an output, which the statement then does not copy."""
        bindings = {f"%{index}": binding for index, binding in enumerate(self._bindings) if binding.written}
        if operand not in bindings:
            raise self.refuse(f"`{operand}` must be an output of the asm statement")
        self.in_place.add(operand)
        return bindings[operand].expression

    def value(self, operand: str, type: str = "b64") -> str:
        if operand in self._variables:
            return self._variables[operand]
        if operand.startswith("!"):
            return f"(__sim::u64)!{self.value(operand[1:].strip())}"
        if operand.startswith("%") and operand.lstrip("%") in _SPECIAL_REGISTERS:
            return f"(__sim::u64)({_SPECIAL_REGISTERS[operand.lstrip('%')]})"
        if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", operand):
            return f"0x{operand[2:]}ull"
        if type in ("f32", "f64") and re.fullmatch(r"-?\d+\.\d*(e[-+]?\d+)?", operand):
            return f"0x{struct.pack('>f' if type == 'f32' else '>d', float(operand)).hex()}ull"
        if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|\d+)U?", operand):
            return f"{operand.removesuffix('U')}ull"
        raise self.refuse(f"its operand `{operand}` is unknown")

    def address(self, operand: str) -> str:
        if not (operand.startswith("[") and operand.endswith("]")):
            raise self.refuse(f"`{operand}` is not an address")
        return " + ".join(self.value(term.strip()) for term in operand[1:-1].split("+"))

    def elements(self, operand: str, count: int | None = None) -> list[str]:
        elements = split_outside_brackets(operand[1:-1], ",") if operand.startswith("{") else [operand]
        if count not in (None, len(elements)):
            raise self.refuse(f"`{operand}` should have {count} elements")
        return elements

    def array(self, name: str, operand: str, count: int) -> str:
        """Declares `name` as an array of a vector's values."""
        return f"const __sim::u64 {name}[] = {{{', '.join(map(self.value, self.elements(operand, count)))}}};"

    def filled(self, operand: str, count: int, call: str) -> str:
        """Makes a call that fills `__out`, and hands that to a vector's registers."""
        copies = (f"{self.target(each)} = __out[{index}];" for index, each in enumerate(self.elements(operand, count)))
        return f"__sim::u64 __out[{count}]; {call}; {' '.join(copies)}"
