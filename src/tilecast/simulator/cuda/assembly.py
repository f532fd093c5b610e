"""Translates the PTX of one `asm` statement into one C++ expression."""

import re
from collections.abc import Mapping, Sequence

from tilecast.simulator.cuda import arithmetic, matrix, memory, synchronization
from tilecast.simulator.cuda.ptx import Binding, Instruction
from tilecast.simulator.syntax import CannotRun

_RULES = {**arithmetic.RULES, **matrix.RULES, **memory.RULES, **synchronization.RULES}
_CONSTRAINTS = {"h": "__sim::u16", "r": "__sim::u32", "l": "__sim::u64", "n": "__sim::i64", "f": "float", "d": "double"}
_STATEMENT = re.compile(r"[\s{};]*(?:(?P<label>[\w$]+):(?!:)|(?:@(?P<guard>!?[%\w]+)\s+)?(?P<body>[^\s{};][^;]*);)")
_DECLARATION = re.compile(r"\.reg\s*\.(\w+)\s+(.*)", re.DOTALL)


def translate_assembly(template: str, bindings: Sequence[Binding], label_prefix: str) -> str:
    """`label_prefix` must differ between the statements of a function."""
    for binding in bindings:
        if binding.constraint not in _CONSTRAINTS:
            raise CannotRun(f'the asm constraint "{binding.constraint}"')
    template = re.sub(r"//[^\n]*", "", template).replace("%=", "").replace("%%", "%")
    variables = {f"%{index}": f"__r{index}" for index in range(len(bindings))} | {"_": "__sink"}
    in_place: set[str] = set()
    predicates: set[str] = set()
    statements, position = [], 0
    while match := _STATEMENT.match(template, position):
        position = match.end()
        if match["label"]:
            statements.append(f"__{label_prefix}_{match['label']}:;")
        elif declaration := _DECLARATION.match(match["body"]):
            for name in _declared_names(declaration[2]):
                variables.setdefault(name, f"__r{len(variables)}")
                predicates |= {name} if declaration[1] == "pred" else set()
        else:
            instruction = Instruction(match["body"].strip(), variables, predicates, bindings)
            guard = f"if ({instruction.value(match['guard'])}) " if match["guard"] else ""
            statements.append(f"{guard}{{ {_translate(instruction, label_prefix)} }}")
            in_place |= instruction.in_place
    if rest := template[position:].strip("{}; \n"):
        raise CannotRun(f"the PTX `{rest}`, which lacks its semicolon")
    return _with_operands(" ".join(statements), variables, bindings, in_place)


def _declared_names(names: str) -> list[str]:
    declared = []
    for name in map(str.strip, names.split(",")):
        several = re.fullmatch(r"(.+)<(\d+)>", name)
        declared += [f"{several[1]}{index}" for index in range(int(several[2]))] if several else [name]
    return declared


def _translate(instruction: Instruction, label_prefix: str) -> str:
    if instruction.name == "bra":
        return f"__sim::count_spin(); goto __{label_prefix}_{instruction.expect(1)[0]};"
    if instruction.name not in _RULES:
        raise instruction.refuse("it is unknown")
    code = _RULES[instruction.name](instruction)
    if instruction.qualifiers:
        raise instruction.refuse(f"the qualifier .{instruction.qualifiers[0]} is unknown here")
    return code


def _with_operands(code: str, variables: Mapping[str, str], bindings: Sequence[Binding], in_place: set[str]) -> str:
    """Copies in and out the operands that `code` uses, so that an empty statement touches nothing."""
    used = set(re.findall(r"\b__(?:r\d+|sink)\b", code))
    if any(variables[operand] in used for operand in in_place):
        raise CannotRun("an asm statement that uses a wgmma's accumulator in another instruction")
    first = dict.fromkeys((variable for variable in variables.values() if variable in used), "~0ull")
    results = []
    for index, binding in enumerate(bindings):
        variable, type, expression = variables[f"%{index}"], _CONSTRAINTS[binding.constraint], binding.expression
        if variable in used and binding.read:
            cast = f"({type})({expression})"
            first[variable] = f"__sim::bits({cast})" if binding.constraint in "fd" else cast
        if variable in used and binding.written:
            value = f"__sim::as<{type}>({variable})" if binding.constraint in "fd" else f"({type}){variable}"
            results.append(f"({expression}) = (__typeof__({expression})){value};")
    declarations = (f"__sim::u64 {variable} = {value};" for variable, value in first.items())
    return f"({{ {' '.join([*declarations, code, *results])} (void)0; }})"
