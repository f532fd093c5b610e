"""Makes CUDA text into host C++, keeping every line's number. Only `asm` and `__shared__` need it."""

import re

from tilecast.simulator.cuda.assembly import translate_assembly
from tilecast.simulator.cuda.ptx import Binding
from tilecast.simulator.syntax import ASSEMBLY, CannotRun, closing_bracket, code_only, replace_each, take_assembly

_ALIGN = r"(?:(?:__align__|alignas)\(\w+\)\s+)?"
_FOREIGN = re.compile(
    rf"{ASSEMBLY}"
    rf"|\bextern\s+{_ALIGN}__shared__\s+{_ALIGN}(?P<type>[\w ]+?)\s+(?P<name>\w+)\s*\[\s*\]"
    r"|\b__shared__\b"
)
_KERNEL = re.compile(r"\b__global__\s+void\s+(?:__\w+__\s*\([^{};]*?\)\s*)*(?!__\w+__\b)(\w+)\s*\(")
_BINDING = re.compile(r'\s*"([=+]?)&?(\w)"\s*\((.*)\)\s*', re.DOTALL)


def adapt_cuda(text: str) -> tuple[str, list[str]]:
    """The host's text, and the names of the kernels."""
    adapted = replace_each(_FOREIGN, text, lambda match: _replaced(match, text))
    return adapted, list(dict.fromkeys(_KERNEL.findall(code_only(text))))


def _replaced(match: re.Match[str], text: str) -> tuple[str, int]:
    if match["name"]:
        return f"__SIM_SHARED({match['type']}, {match['name']})", match.end()
    if not match["assembly"]:
        raise CannotRun("shared memory that is not declared as `extern __shared__ T name[]`")
    end = closing_bracket(match.string, match.end())
    template, operands = take_assembly(text[match.end() : end - 1], _BINDING)
    bindings = [
        Binding(constraint, " ".join(place.split()), read=mode != "=", written=bool(mode))
        for mode, constraint, place in (each.groups() for each in operands)
    ]
    return translate_assembly(template, bindings, f"at{match.start()}"), end
