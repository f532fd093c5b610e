"""`tilecast matrix`: lists matrix instructions, explains a dot's choice, and draws layouts."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from tilecast.cli.printing import AsJson
from tilecast.errors import ArgumentError

if TYPE_CHECKING:
    from tilecast.matrix import Instruction


def matrix(
    arch: Annotated[str | None, typer.Argument(help="Such as gfx942, sm_90a or metal. Without it, lists them.")] = None,
    name: Annotated[str, typer.Argument(help="An instruction, or a part of its name.", show_default=False)] = "",
    target: Annotated[str | None, typer.Option("--target", help="In place of ARCH, such as hip:gfx942.")] = None,
    dtype: Annotated[str | None, typer.Option("--dtype", help="Only instructions with this input dtype.")] = None,
    shape: Annotated[str | None, typer.Option(metavar="MxNxK", help="Only this shape; with --dot, the tile's.")] = None,
    dot: Annotated[str | None, typer.Option(metavar="A,B,ACC", help="Show what a dot of these dtypes gets.")] = None,
    precision: Annotated[str | None, typer.Option(help="With --dot: tf32 or bf16.")] = None,
    scale_block: Annotated[int | None, typer.Option(help="With --dot: terms that share a scale.")] = None,
    lanes: Annotated[int | None, typer.Option(help="64 for the wide waves of gfx1100 and gfx1200.")] = None,
    draw: Annotated[str | None, typer.Option(metavar="OPERAND", help="Draw a, b, c, d, a_scale or b_scale.")] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Write the drawing to an .svg file.")] = None,
    as_json: AsJson = False,
) -> None:
    """List matrix instructions, show which one a dot gets and why, or draw where its elements live."""
    from tilecast.matrix import catalog, plan

    if target:
        arch, name = target, name or arch or ""
    if arch is None:
        _refuse_without("an architecture", dtype=dtype, shape=shape, dot=dot, lanes=lanes, draw=draw, output=output)
        counts = {each: len(catalog.instructions(each)) for each in catalog.FAMILIES}
        return print(json.dumps(counts) if as_json else _table([("architecture", "instructions"), *counts.items()]))
    sizes = None if shape is None else _parse_shape(shape)
    choice: dict[str, Any] = {}
    if dot is None:
        _refuse_without("--dot", precision=precision, scale_block=scale_block)
        found = _filtered(arch, catalog.instructions(arch, lanes), name, dtype, sizes)
    else:
        if len(types := dot.replace(",", " ").split()) != 3 or name or dtype or lanes:
            hint = "Write it as --dot float16,float16,float32, with no instruction, --dtype or --lanes."
            raise ArgumentError("--dot takes the dtypes of A, B and the accumulator, and picks the rest itself", hint)
        chosen = plan(arch, types[0], types[1], types[2], sizes, precision=precision, scale_block=scale_block)
        found = [chosen.instruction]
        choice = {"swapped": chosen.swapped, "products": chosen.products, "reasons": chosen.reasons}
    if draw or output:
        _draw(found, draw or "d", output, as_json)
    elif as_json:
        print(json.dumps({"instructions": list(map(_facts, found)), **choice}))
    elif len(found) == 1:
        print(_details(found[0]), *(f"  - {reason}" for reason in choice.get("reasons", ())), sep="\n")
    else:
        print(_listing(found))


def _refuse_without(needed: str, **options: object) -> None:
    for option, value in options.items():
        if value is not None:
            raise ArgumentError(f"--{option.replace('_', '-')} needs {needed}", "See `tilecast matrix --help`.")


def _parse_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,9}([x,][0-9]{1,9}){2}", text):
        raise ArgumentError(f"{text!r} is not a shape", "Write MxNxK, such as 16x16x32.")
    return tuple(map(int, re.split("[x,]", text)))


def _filtered(
    arch: str, offered: Sequence["Instruction"], name: str, dtype: str | None, shape: tuple[int, ...] | None
) -> list["Instruction"]:
    from tilecast.matrix.elements import as_element

    named = [each for each in offered if each.mnemonic == name] or [each for each in offered if name in each.mnemonic]
    found = [each for each in named if shape in (None, each.shape)]
    if dtype is not None:
        element = as_element(dtype)
        found = [each.with_inputs(element, element) if element in each.formats else each for each in found]
        found = [each for each in found if element in (each.a, each.b)]
    if not found:
        hint = f"It has:\n{_listing(named or offered)}" if offered else "It has no matrix unit."
        raise ArgumentError(f"{arch} has no such matrix instruction", hint)
    return found


def _draw(found: Sequence["Instruction"], operand: str, output: Path | None, as_json: bool) -> None:
    from tilecast.cli.drawing import Drawing

    if len({(each.mnemonic, each.layouts) for each in found}) > 1:
        raise ArgumentError(
            f"{len(found)} instructions match, and a drawing is of one", f"Name one:\n{_listing(found)}"
        )
    if output and output.suffix.lower() != ".svg":
        raise ArgumentError(f"{output} is not an .svg file", "Leave out -o to draw in the terminal.")
    drawing = Drawing.of(found[0], operand)
    if output:
        output.expanduser().write_text(drawing.svg(), encoding="utf-8")
    else:
        print(json.dumps({"title": drawing.title, "blocks": drawing.blocks}) if as_json else drawing.text())


def _facts(instruction: "Instruction") -> dict[str, Any]:
    from tilecast.matrix.instruction import Hazard

    operands = {
        name: {
            "dtype": instruction.dtype(name).name,
            "shape": instruction.operand_shape(name),
            "registers": instruction.registers(name),
            "layout": str(instruction.layout(name) or "in shared memory"),
        }
        for name in instruction.operands
    }
    fields = ("mnemonic", "builtin", "shape", "blocks", "lanes", "cycles", "precision", "scale_block")
    return {field: getattr(instruction, field) for field in fields} | {
        "formats": [each.name for each in instruction.formats],
        "modifiers": list(getattr(instruction, "modifiers", ())),
        "wait_states": {hazard: instruction.wait_states(hazard) for hazard in get_args(Hazard)},
        "operands": operands,
    }


def _details(instruction: "Instruction") -> str:
    facts = _facts(instruction)
    mnemonic, operands = facts.pop("mnemonic"), facts.pop("operands")
    facts["shape"] = _shape(instruction.shape)
    facts["wait_states"] = [f"{hazard} {count}" for hazard, count in facts["wait_states"].items() if count]
    rows = [
        (f"  {field.replace('_', ' ')}", ", ".join(value) if isinstance(value, list) else value)
        for field, value in facts.items()
        if value
    ]
    for name, each in operands.items():
        held = f" in {each['registers']} register{'s' * (each['registers'] > 1)}:" * bool(each["registers"])
        rows.append((f"  {name.upper()}", f"{_shape(each['shape'])} {each['dtype']}{held} {each['layout']}"))
    return f"{mnemonic}\n{_table(rows)}"


def _listing(found: Sequence["Instruction"]) -> str:
    from tilecast.matrix.elements import short_name

    rows: list[Sequence[object]] = [("instruction", "MxNxK", "blocks", "inputs", "result", "cycles", "registers A/B/D")]
    for each in found:
        inputs = "|".join(map(short_name, each.formats)) or f"{short_name(each.a)} x {short_name(each.b)}"
        registers = "/".join(str(each.registers(name)) for name in "abd")
        types = each.precision or inputs, short_name(each.acc)
        rows.append((each.mnemonic, _shape(each.shape), each.blocks, *types, each.cycles or "-", registers))
    return _table(rows)


def _shape(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def _table(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows)]
    return "\n".join("  ".join(str(cell).ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows)
