"""Makes HIP text into host C++, keeping every line's number."""

import re
from dataclasses import replace

from tilecast.simulator.hip.assembly import Binding, translate_assembly
from tilecast.simulator.hip.products import float8, from_builtin
from tilecast.simulator.syntax import (
    ASSEMBLY,
    CannotRun,
    closing_bracket,
    code_only,
    replace_each,
    split_outside_brackets,
    take_assembly,
)

_FOREIGN = re.compile(
    rf"{ASSEMBLY}"
    r"|\b__builtin_amdgcn_(?P<matrix>(?:mfma|wmma)_\w+)\s*\("
    r"|\b__builtin_amdgcn_cvt_(?:f32_(?P<widened>fp8|bf8)|pk_(?P<narrowed>fp8|bf8)_f32)\s*\("
    r"|\bextern\s+__shared__\s+(?:__attribute__\S+\s+)?(?P<type>[\w ]+?)\s+(?P<name>\w+)\s*\[\s*\]"
    r"|(?<!ifndef )(?<!define )\b__shared__\b"
)
_KERNEL = re.compile(r"\b__global__\s+void\s+(\w+)\s*\(")
_BINDING = re.compile(r'(?:\[(\w+)\])?\s*"([=+]?&?)([av])"\s*\((.*)\)', re.DOTALL)
_WITHOUT_FLOAT8 = ("gfx908", "gfx90a", "gfx1100")


def adapt_hip(family: str, text: str) -> tuple[str, list[str]]:
    """The host's text, and the names of the kernels."""
    adapted = replace_each(_FOREIGN, text, lambda match: _replaced(match, text, family))
    return adapted, list(dict.fromkeys(_KERNEL.findall(code_only(text))))


def _replaced(match: re.Match[str], text: str, family: str) -> tuple[str, int]:
    """What takes the place of the text from the match on, and where that text ends."""
    if match["name"]:
        return f"__SIM_SHARED({match['type']}, {match['name']})", match.end()
    if name := match["widened"] or match["narrowed"]:
        if family in _WITHOUT_FLOAT8:
            raise CannotRun(f"a conversion of {name} on {family}, which has none")
        function = "widen" if match["widened"] else "narrow_pair"
        return f"__sim::{function}(__sim::Element::{float8(name, family)}, ", match.end()
    if not (match["assembly"] or match["matrix"]):
        raise CannotRun("shared memory that is not declared as `extern __shared__ T name[]`")
    end = closing_bracket(match.string, match.end())
    if match["assembly"]:
        return _assembly(text[match.end() : end - 1], family), end
    return _builtin(match["matrix"], " ".join(match.string[match.end() : end - 1].split()), family), end


def _builtin(name: str, inside: str, family: str) -> str:
    product, operands = from_builtin(name, split_outside_brackets(inside, ","), family)
    result = f"decltype(__sim::value_of_type({operands[2]}))" if product.c == product.d else "__sim::Vector<__bf16, 8>"
    # Whatever their formats, these inputs come in the vectors that 8-bit ones need.
    passed = replace(product, a="e4m3", b="e4m3") if "f8f6f4" in name else product
    sizes = [passed.words(each) for each in "abc"]
    return f"__sim::matrix_builtin<{result}, {', '.join(map(str, sizes))}>({product}, {', '.join(operands)})"


def _assembly(inside: str, family: str) -> str:
    template, operands = take_assembly(inside, _BINDING)
    bindings = [Binding(each[1], each[2], each[3], " ".join(each[4].split())) for each in operands]
    return translate_assembly(template, bindings, family)
