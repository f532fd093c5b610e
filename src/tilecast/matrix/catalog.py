"""Which instructions each architecture has."""

import re
from difflib import get_close_matches
from functools import cache

from tilecast.errors import ArgumentError
from tilecast.matrix import apple, nvidia
from tilecast.matrix.amd import mfma, wmma
from tilecast.matrix.instruction import Instruction

FAMILIES = (*nvidia.ARCHITECTURES, *mfma.FAMILIES, *wmma.FAMILIES, "apple6", "apple7")
_SIBLINGS = {
    "gfx1100": ("gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"),
    "gfx1200": ("gfx1201",),
    "gfx1250": ("gfx1251",),
    "apple7": ("metal", "apple", "apple8", "apple9"),
}
_NAMES = {name: head for head in FAMILIES for name in (head, *_SIBLINGS.get(head, ()))}


def siblings(head: str) -> tuple[str, ...]:
    return _SIBLINGS.get(head, ())


def without_features(arch: str) -> str:
    """ROCm's tools add modes to a name, as in `gfx942:sramecc+:xnack-`. Code that names neither runs in all."""
    return re.sub(r"(gfx\w+)(?::(?:sramecc|xnack)[+-])+$", r"\1", arch)


def usual_spelling(name: object) -> str:
    """An architecture's or a target's name in lower case, with `sm90` and `sm-90` as `sm_90`."""
    return re.sub(r"\bsm-?(?=\d)", "sm_", str(name).lower().strip())


def family(arch: str) -> str:
    """The architecture whose instructions `arch` shares. It may be spelled as a target, such as `hip:gfx1151`."""
    language, _, name = without_features(usual_spelling(arch)).rpartition(":")
    if name not in _NAMES or language not in ("", _language(_NAMES[name])):
        nearest = get_close_matches(name, _NAMES) or FAMILIES
        raise ArgumentError(f"{arch!r} is not an architecture with a matrix catalog", f"Try {', '.join(nearest)}.")
    return _NAMES[name]


def _language(head: str) -> str:
    return "cuda" if head in nvidia.ARCHITECTURES else "hip" if head.startswith("gfx") else "metal"


@cache
def instructions(arch: str, lanes: int | None = None) -> tuple[Instruction, ...]:
    """Every dense matrix instruction of an architecture. With `lanes=64`, gfx1100 and gfx1200 run waves of 64."""
    head = family(arch)
    waves = (64,) if head in mfma.FAMILIES else (32, 64) if head in ("gfx1100", "gfx1200") else (32,)
    if lanes not in (None, *waves):
        raise ArgumentError(f"{arch} has no waves of {lanes} lanes", f"Use {' or '.join(map(str, waves))}.")
    if head in mfma.FAMILIES:
        return tuple(mfma.instructions(head))
    if head in wmma.FAMILIES:
        return tuple(wmma.instructions(head, lanes or 32))
    if head in nvidia.ARCHITECTURES:
        return nvidia.instructions(head)
    return apple.instructions() if head == "apple7" else ()
