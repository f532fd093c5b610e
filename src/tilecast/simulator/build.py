"""Compiles the simulator's runtime once, and each kernel's text against it."""

import functools
import re
from pathlib import Path

from tilecast.simulator.vendor import Vendor
from tilecast.toolchain.host import compile_library, host_compiler

_COMMON_FLAGS = (
    "-std=gnu++17",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-threadsafe-statics",
    "-fno-strict-aliasing",
    "-fno-omit-frame-pointer",
    "-fno-asynchronous-unwind-tables",
    "-fno-math-errno",
    "-ffp-contract=off",
    "-fsigned-char",
    "-fvisibility=hidden",
)

# Optimising a kernel takes longer than it saves, and would remove the very accesses that are at fault.
_KERNEL_FLAGS = ("-O0", "-gdwarf-4", "-gz=none", "-fsanitize=thread,integer-divide-by-zero")
_FRAME_BYTES = 512 * 1024  # the local memory that a GPU gives a lane, which fits a fiber's stack
_CLANG_FLAGS = (
    "-Wno-everything",
    f"-Wframe-larger-than={_FRAME_BYTES}",
    "-Werror=frame-larger-than",
    "-gline-tables-only",
    "-fsanitize=array-bounds",
    "-fno-sanitize-thread-func-entry-exit",
    "-mllvm",
    "-tsan-instrument-read-before-write",
    "-fno-strict-float-cast-overflow",  # saturates, as a GPU does
    "-ftrivial-auto-var-init=pattern",
)
_GCC_FLAGS = (
    "-Wno-narrowing",
    f"-Werror=frame-larger-than={_FRAME_BYTES}",
    "-g1",
    "-fsanitize=bounds",
    "--param=tsan-instrument-func-entry-exit=0",
)

_INCLUDE = re.compile(r'^#include "([^"]+)"\n|^#pragma once\n', re.MULTILINE)


def build_runtime(vendor: Vendor) -> Path:
    name = f"simulator_{Path(vendor.runtime).parent}"  # macOS takes two libraries of one name for the same
    return compile_library(_whole_text(vendor.runtime), [*_COMMON_FLAGS, "-O2"], name=name, language="c++")


def build_kernels(vendor: Vendor, text: str, name: str, runtime: Path) -> tuple[Path, int]:
    """The library of `text`'s kernels, and how many lines come before `text` in the file that it was built from."""
    adapted, kernels = vendor.adapt(text)
    header = _whole_text(vendor.header)
    entries = "".join(f"__SIM_KERNEL({kernel})\n" for kernel in kernels)
    flags = [*_COMMON_FLAGS, *_KERNEL_FLAGS, *(_CLANG_FLAGS if host_compiler().is_clang else _GCC_FLAGS)]
    source = f"{header}{adapted}\n{entries}"
    return compile_library(source, flags, name=name, language="c++", libraries=[str(runtime)]), header.count("\n")


@functools.cache
def _whole_text(file_name: str) -> str:
    """A file with each file that it includes put in place once, so that the cache's key covers them all."""
    seen: set[Path] = set()

    def expand(path: Path) -> str:
        if path in seen:
            return ""
        seen.add(path)
        text = path.read_text(encoding="utf-8")
        return _INCLUDE.sub(lambda match: expand((path.parent / match[1]).resolve()) if match[1] else "", text)

    return expand((Path(__file__).parent / file_name).resolve())
