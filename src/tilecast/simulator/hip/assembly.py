"""Translates one `asm` statement of matrix instructions and wait states into one C++ expression."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tilecast.simulator.hip.hazards import Issue, check_waits
from tilecast.simulator.hip.products import Product, from_assembly
from tilecast.simulator.syntax import CannotRun

_LINE = re.compile(r"(v_(?:mfma|wmma)_\w+)\s+((?:[^\s,]+\s*,\s*)+[^\s,]+)(.*)")
_OPERANDS = ("d", "a", "b", "c", "a_scale", "b_scale")


@dataclass(frozen=True)
class Binding:
    """An operand of the statement. `mode` is what its constraint has before the register file, such as `+&`."""

    name: str | None
    mode: str
    file: str
    expression: str


def translate_assembly(template: str, bindings: Sequence[Binding], family: str) -> str:
    numbers = {f"%{k}": k for k in range(len(bindings))} | {f"%[{each.name}]": k for k, each in enumerate(bindings)}
    by_scalar_unit = not family.startswith("gfx1")
    issues: list[Issue] = []
    states, statements = 0, []
    for line in filter(None, map(str.strip, template.split("\n"))):
        if pause := re.fullmatch(r"s_nop\s+(\d+)", line):
            # Only three bits of the count are sure to be heeded, and WMMA counts vector instructions alone.
            states += (int(pause[1]) % 8 + 1) * by_scalar_unit
            continue
        if line != "v_nop":
            if not (found := _LINE.fullmatch(line)):
                raise CannotRun(f"the assembly `{line}`: it knows matrix instructions, s_nop and v_nop")
            product = from_assembly(found[1], found[3].split(), family)
            operands = _operands(line, product, re.split(r"\s*,\s*", found[2]), numbers)
            _check_registers(line, operands, bindings, issues, family)
            sources = tuple(number for name, number in operands.items() if name not in ("c", "d"))
            issues.append(Issue(line, product, states, operands["d"], operands.get("c"), sources))
            statements.append(_call(product, operands))
        states += 1
    check_waits(issues, states, family)
    copies = [f"auto{'&' * bool(each.mode)} __r{k} = ({each.expression});" for k, each in enumerate(bindings)]
    return f"({{ {' '.join([*copies, *statements])} (void)0; }})"


def _operands(line: str, product: Product, texts: Sequence[str], numbers: dict[str, int]) -> dict[str, int]:
    """The number of each operand, without a C that is the literal 0."""
    if len(texts) != (6 if product.scale_block else 4):
        raise CannotRun(f"`{line}`, which has the wrong count of operands")
    named = {name: text for name, text in zip(_OPERANDS, texts) if (name, text) != ("c", "0")}
    if unknown := [text for text in named.values() if text not in numbers]:
        raise CannotRun(f"`{line}`, since {unknown[0]} is no operand of the asm statement")
    return {name: numbers[text] for name, text in named.items()}


def _check_registers(
    line: str, operands: dict[str, int], bindings: Sequence[Binding], earlier: Sequence[Issue], family: str
) -> None:
    files = {name: bindings[number].file for name, number in operands.items()}
    allowed = "a" if family == "gfx908" else "v" if family.startswith("gfx1") else "av"
    if files["d"] not in allowed or files.get("c", "v" if family == "gfx908" else files["d"]) != files["d"]:
        raise CannotRun(f"`{line}`: on {family}, C and D must both be {' or both '.join(allowed)} registers")
    written = {issue.d for issue in earlier}
    if not bindings[operands["d"]].mode:
        raise CannotRun(f"`{line}`, which writes an input of the asm statement")
    if any("=" in bindings[number].mode and number not in written for name, number in operands.items() if name != "d"):
        raise CannotRun(f"`{line}`, which reads an output that nothing has written")
    if any(bindings[number].mode == "=" for number in written):
        raise CannotRun(f"`{line}`, whose sources an earlier output may have overwritten: its constraint needs `&`")


def _call(product: Product, operands: dict[str, int]) -> str:
    # A vector of 6 or 12 words is padded to a power of two.
    sizes = {number: 4 << (product.words(name) - 1).bit_length() for name, number in operands.items()}
    checks = " && ".join(f"sizeof __r{number} == {size}" for number, size in sizes.items())
    pointers = ", ".join(f"&__r{operands[name]}" if name in operands else "nullptr" for name in _OPERANDS)
    return f'static_assert({checks}, "an operand\'s size"); __sim::multiply({product}, {{{pointers}}});'
