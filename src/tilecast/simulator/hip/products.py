"""Reads a matrix instruction from its name and its modifiers, without the compiler's catalog."""

import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

from tilecast.simulator.syntax import CannotRun

FORMATS = ("e4m3", "e5m2", "e2m3", "e3m2", "e2m1")
_FORMAT_NAMES = ("FP8", "BF8", "FP6", "BF6", "FP4")
_UNITS = {"gfx1100": "gfx11", "gfx1200": "gfx12", "gfx1250": "gfx125"}
_WIDTHS = {"f64": 64, "f32": 32, "xf32": 32, "i32": 32, "f16": 16, "bf16": 16, "e2m3": 6, "e3m2": 6}
_WIDTHS |= dict.fromkeys(("e2m1", "i4", "u4"), 4)
_NAME = re.compile(
    r"(?P<kind>mfma|wmma)_(?P<scale>scale_|scale16_)?(?P<d>f64|f32|f16|bf16|i32)(?P<c>f32)?_(\d+)x(\d+)x(\d+)"
    r"(?:_\d+b)?_?(?P<inputs>f64|f32|xf32|f16|bf16|i8|iu8|iu4|f8f6f4|f4|[fb][pf]8_[fb][pf]8)"
    r"(?:_1k)?(?:_tied)?(?:_w32)?(?:_gfx12)?"
)


@dataclass(frozen=True)
class Product:
    """The fields of `__sim::Product`, in their order."""

    unit: str
    m: int
    n: int
    k: int
    blocks: int
    a: str
    b: str
    c: str
    d: str
    scale_block: int = 0
    a_scale_part: int = 0
    b_scale_part: int = 0
    block_format: bool = False
    negate_a: bool = False
    negate_b: bool = False
    negate_c: bool = False
    absolute_c: bool = False
    clamp: bool = False
    high_half: bool = False

    def words(self, operand: str) -> int:
        """How many registers of a lane the operand takes."""
        if operand.endswith("_scale"):
            return 2 if self.scale_block == 16 else 1
        bits = _WIDTHS.get(getattr(self, operand), 8)
        if self.unit == "gfx11":
            return self.k * bits // 32 if operand in "ab" else 8
        elements = {"a": self.m * self.k, "b": self.n * self.k}.get(operand, self.m * self.n) * self.blocks
        return elements * bits // 32 // (64 if self.unit == "mfma" else 32)

    @property
    def has_byte_input(self) -> bool:
        return 8 in (_WIDTHS.get(self.a, 8), _WIDTHS.get(self.b, 8))

    def __str__(self) -> str:
        unit, *fields = astuple(self)
        rest = (f"__sim::Element::{each}" if isinstance(each, str) else str(int(each)) for each in fields)
        return f"__sim::Product{{__sim::Unit::{unit}, {', '.join(rest)}}}"


def float8(name: str, family: str) -> str:
    return {"fp8": "e4m3", "bf8": "e5m2"}[name] + "fnuz" * (family == "gfx942")


def _named(name: str, family: str) -> tuple[Product, str]:
    """The product without modifiers, and how the name spells its inputs."""
    unit = _UNITS.get(family, "mfma")
    if not (found := _NAME.fullmatch(name)) or (found["kind"] == "mfma") != (unit == "mfma"):
        raise CannotRun(f"the instruction `{name}` on {family}")
    (m, n, k), inputs = map(int, found.group(5, 6, 7)), found["inputs"]
    a = b = {"iu8": "u8", "iu4": "u4", "f8f6f4": "e4m3", "f4": "e2m1"}.get(inputs, inputs)
    if "_" in inputs:
        a, b = (float8(each, family) for each in inputs.split("_"))
    # Blocks fill the lanes that one product would leave without a run of terms. Older names do not count them.
    run = {"f64": 1, "f32": 1, "bf16": 2 if re.search(r"\dbf16$", name) else 4, "f16": 4, "i8": 4}.get(inputs, 0)
    blocks = max(64 * run // (m * k), 1) if unit == "mfma" else 1
    scale_block = {None: 0, "scale_": 32, "scale16_": 16}[found["scale"]]
    product = Product(unit, m, n, k, blocks, a, b, found["c"] or found["d"], found["d"], scale_block)
    return replace(product, block_format=inputs in ("f8f6f4", "f4")), inputs


def _with_signs(product: Product, a: int, b: int, c: int = 0) -> Product:
    """The bits that negate floats make integers signed."""
    if product.a in ("u8", "u4"):
        return replace(product, a="ui"[a] + product.a[1:], b="ui"[b] + product.b[1:])
    return replace(product, negate_a=bool(a), negate_b=bool(b), negate_c=bool(c))


def from_assembly(mnemonic: str, modifiers: Sequence[str], family: str) -> Product:
    product, inputs = _named(mnemonic.removeprefix("v_"), family)
    given = {name: value for name, _, value in (each.partition(":") for each in modifiers)}

    def bits(name: str, default: str = "[0,0,0]") -> list[int]:
        return [int(each) for each in given.pop(name, default).strip("[]").split(",")]

    if product.unit == "mfma":
        if inputs == "f8f6f4":
            product = replace(product, a=FORMATS[int(given.pop("cbsz", 0))], b=FORMATS[int(given.pop("blgp", 0))])
        if product.scale_block:
            low, high = bits("op_sel"), bits("op_sel_hi", "[1,1,0]")
            product = replace(product, a_scale_part=low[0] + 2 * high[0], b_scale_part=low[1] + 2 * high[1])
        product = _with_signs(product, *bits("neg")) if inputs == "f64" else product
    else:
        if inputs == "f8f6f4":
            names = (given.pop(f"matrix_{side}_fmt", "FP8").removeprefix("MATRIX_FMT_") for side in "ab")
            a, b = (FORMATS[_FORMAT_NAMES.index(name)] for name in names)
            product = replace(product, a=a, b=b)
        a_half, b_half = (int(given.pop(f"matrix_{side}_scale", "0")[-1]) for side in "ab")
        product = replace(_with_signs(product, *bits("neg_lo")), a_scale_part=a_half, b_scale_part=b_half)
        product = replace(product, absolute_c=bool(bits("neg_hi")[2]), high_half=bool(bits("op_sel")[2]))
        product = replace(product, clamp=given.pop("clamp", None) is not None)
    if unknown := given.keys() - {"matrix_a_reuse", "matrix_b_reuse"}:
        raise CannotRun(f"the modifier `{min(unknown)}` of {mnemonic}")
    return product


def from_builtin(name: str, arguments: Sequence[str], family: str) -> tuple[Product, list[str]]:
    """The product, and the expressions for A, B, C and any scales."""
    product, inputs = _named(name, family)
    order = _argument_order(product, inputs)
    if not len(order) - (order[-1] == "clamp" and product.unit == "gfx125") <= len(arguments) <= len(order):
        raise CannotRun(f"{name} with {len(arguments)} arguments, since it takes {len(order)}")
    given = dict(zip(order, arguments))
    if given.get("a_scale") == given.get("b_scale") == "0" and product.unit == "mfma":
        product = replace(product, scale_block=0)
    operands = [given.pop(each) for each in ("a", "b", "c", "a_scale", "b_scale") if each in given]
    try:
        numbers = {key: int({"true": 1, "false": 0}.get(text, text)) for key, text in given.items()}
    except ValueError:
        raise CannotRun(f"{name} with a modifier that is not a plain number") from None
    if inputs == "f8f6f4":
        product = replace(product, a=FORMATS[numbers.pop("a_format")], b=FORMATS[numbers.pop("b_format")])
    signs, change = numbers.pop("signs", 0), numbers.pop("c_change", 0)
    a, b = numbers.pop("a_sign", signs & 1), numbers.pop("b_sign", signs >> 1 & 1)
    product = replace(
        _with_signs(product, a, b, signs >> 2 | change & 1),
        a_scale_part=numbers.pop("a_part", 0),
        b_scale_part=numbers.pop("b_part", 0),
        absolute_c=change > 1,
        clamp=bool(numbers.pop("clamp", 0)),
        high_half=bool(numbers.pop("high_half", 0)),
    )
    if unknown := [key for key, value in numbers.items() if value and not key.endswith("_reuse")]:
        raise CannotRun(f"the modifier `{unknown[0]}` of {name}")
    return product, operands


def _argument_order(product: Product, inputs: str) -> list[str]:
    if product.unit == "mfma":
        last = "a_format b_format a_part a_scale b_part b_scale" if inputs == "f8f6f4" else "cbsz abid blgp"
        return f"a b c {last.replace('blgp', 'signs') if inputs == 'f64' else last}".split()
    if inputs.startswith("iu"):
        return f"a_sign a b_sign b c {'a_reuse b_reuse' * (product.unit == 'gfx125')} clamp".split()
    if product.unit != "gfx125":
        return ["a", "b", "c"] + ["high_half"] * (product.unit == "gfx11" and product.d != "f32")
    sources = {"f8f6f4": "a_format a b_format b", **dict.fromkeys(("f16", "bf16", "f32"), "a_sign a b_sign b")}
    scales = "a_part a_scale_type a_scale b_part b_scale_type b_scale" * bool(product.scale_block)
    reuse = "a_reuse b_reuse" * (bool(product.scale_block) or not product.block_format)
    return f"{sources.get(inputs, 'a b')} c_change c {scales} {reuse}".split()
