"""The helpers of the C targets. Those that differ only in a type are written once, and repeated here.

A vector type is `v` and an element type, such as `vf32`. A wide one, several vectors side by side, starts with `w`,
and one of half the lanes with `h`.
"""

import re
from functools import cache

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.render.library import Library

C_FUNCTIONS = {"fma": "fma", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "rint"}
"""Native operations that C's library has too, with their names there."""

_FLOATS = (dtypes.float32, dtypes.float64)
_ELEMENTS = (*dtypes.SIGNED[1:], *dtypes.UNSIGNED[1:], *_FLOATS)
_COUNTS = {"v": "LANES", "w": "WIDE"}


@cache
def c_library(lanes: int, wide: int, index: DType) -> Library:
    library, names = Library(("c_scalars.h",)), dtypes.SHORT_NAMES
    library.add("LANES", f"#define LANES {lanes}")
    library.add("WIDE", f"#define WIDE {wide}  // long loops take several vectors at once, so that their steps overlap")
    _repeat(library, "c_macros.h")
    for (prefix, count), width in zip(_COUNTS.items(), (lanes, wide)):
        for name in map(names.__getitem__, _ELEMENTS):
            library.add(prefix + name, f"typedef {name} {prefix}{name} VECTOR({name}, {count});")
        library.add(f"{prefix}bool", f"typedef {prefix}i32 {prefix}bool;  // -1 is true")
        numbers = ", ".join(map(str, range(width)))
        library.add(f"{prefix}lanes", f"#define {prefix}lanes (({prefix}i32){{{numbers}}})")
    for name in ("i64", "u64", "f64"):
        library.add(f"h{name}", f"typedef {name} h{name} VECTOR({name}, LANES / 2);")
    library.add("HALF", f"#define HALF {lanes // 2}")
    library.add("EACH_OF_HALF", f"#define EACH_OF_HALF(f, x) {', '.join(f'f({k}, x)' for k in range(lanes // 2))}")
    for file in ("c_vectors.h", "c_dots.h", "c_tiles.h", "c_sort.h"):
        _repeat(library, file)
    for prefix, count in _COUNTS.items():
        for dtype in _ELEMENTS:
            bits = dtypes.integer(dtypes.bits(dtype), signed=True)
            common = {"VEC": prefix + names[dtype], "ELEMENT": names[dtype], "COUNT": count}
            others = {"BITS": prefix + names[bits], "MASK": f"{prefix}bool", "OFFSETS": prefix + names[index]}
            others["NUMBERS"] = f"{prefix}lanes"
            _repeat(library, "c_each_type.h", **common, **others)
            if dtypes.is_integer(dtype) and dtype.itemsize <= 4:
                words, reals, factor = (
                    ("i32", "f32", "0x1.00004p0f") if dtype.itemsize < 4 else (names[dtype], "f64", "0x1.0000000001p0")
                )
                _repeat(
                    library, "c_each_quotient.h", **common, WORDS=prefix + words, REALS=prefix + reals, FACTOR=factor
                )
            for name, builtin in C_FUNCTIONS.items() if dtype in _FLOATS else ():
                file = "c_each_fma.h" if name == "fma" else "c_each_function.h"
                _repeat(library, file, **common, NAME=name, BUILTIN=builtin, SUFFIX="f" * (dtype == dtypes.float32))
    return library


def _repeat(library: Library, file: str, **replacements: str) -> None:
    """A definition that the library already has is a better one for that type."""
    pattern = re.compile("|".join(replacements) or "$^")
    for name, definition, _ in Library((file,)).definitions:
        library.add(*(pattern.sub(lambda found: replacements[found[0]], text) for text in (name, definition)))
