"""Compiles CUDA text into cubins with NVRTC, which needs no GPU."""

import ctypes
import functools
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from tilecast.errors import DeviceError
from tilecast.toolchain import ahead
from tilecast.toolchain.cache import file_stem, read_cached
from tilecast.toolchain.host import compile_error

_LIBRARY = "nvrtc64_130_0.dll" if sys.platform == "win32" else "libnvrtc.so.13"


@dataclass(frozen=True)
class Cubin:
    """A compiled file. `log` is the compiler's report; the figures read from it are the worst of its kernels."""

    image: bytes
    path: Path
    log: str

    @property
    def source_path(self) -> Path:
        return self.path.with_suffix(".cu")

    @property
    def registers(self) -> int:
        return self._largest(r"Used (\d+) registers")

    @property
    def spill_bytes(self) -> int:
        return self._largest(r"(\d+) bytes spill (?:stores|loads)")

    @property
    def stack_bytes(self) -> int:
        """Local memory: spills, and arrays that are indexed at run time."""
        return self._largest(r"(\d+) bytes stack frame")

    @property
    def wgmma_serialized(self) -> bool:
        return re.search(r"wgmma\S* instructions are serialized", self.log) is not None

    def _largest(self, pattern: str) -> int:
        return max(map(int, re.findall(pattern, self.log)), default=0)


def load_ahead() -> None:
    ahead.start(_load_nvrtc)


def compile_cubin(source: str, architecture: str, *, name: str) -> Cubin:
    """The cached cubin of `source` for an architecture such as "sm_90a"."""
    ahead.wait(_load_nvrtc)
    nvrtc, version = _load_nvrtc()
    stem = file_stem(name)
    options = [f"--gpu-architecture={architecture}", "--std=c++17", "--ptxas-options=-v"]
    # NVRTC's own cache would answer without running ptxas, and so without its report.
    options += ["--no-cache"] if version >= (12, 9) else []

    def build(folder: Path) -> None:
        image, log = _compile(nvrtc, source, f"{stem}.cu", options)
        if image is None:
            raise compile_error(f"NVRTC failed on {name} for {architecture}", log, f"{stem}.cu", source)
        (folder / f"{stem}.cu").write_text(source, encoding="utf-8")
        (folder / f"{stem}.log").write_text(log, encoding="utf-8")
        (folder / f"{stem}.cubin").write_bytes(image)

    def read(entry: Path) -> Cubin:
        path = entry / f"{stem}.cubin"
        return Cubin(path.read_bytes(), path, path.with_suffix(".log").read_text(encoding="utf-8"))

    return read_cached(name, [source, f"nvrtc {version}", *options], build, read)


def _compile(nvrtc: ctypes.CDLL, source: str, file_name: str, options: list[str]) -> tuple[bytes | None, str]:
    program = ctypes.c_void_p()

    def check(status: int) -> None:
        if status:
            raise DeviceError(f"NVRTC failed on {file_name}: {nvrtc.nvrtcGetErrorString(status).decode()}")

    def read(product: str) -> bytes:
        size = ctypes.c_size_t()
        check(nvrtc[f"nvrtcGet{product}Size"](program, ctypes.byref(size)))
        buffer = ctypes.create_string_buffer(size.value)
        check(nvrtc[f"nvrtcGet{product}"](program, buffer))
        return buffer.raw

    check(nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), file_name.encode(), 0, None, None))
    try:
        words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
        status = nvrtc.nvrtcCompileProgram(program, len(options), words)
        log = read("ProgramLog").rstrip(b"\0").decode(errors="replace")
        return (None, log or nvrtc.nvrtcGetErrorString(status).decode()) if status else (read("CUBIN"), log)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


@functools.cache
def _load_nvrtc() -> tuple[ctypes.CDLL, tuple[int, int]]:
    try:
        nvrtc = _already_loaded() or _search()
    except (ImportError, RuntimeError, OSError) as error:
        raise DeviceError(
            f"compiling for CUDA needs cuda-bindings and NVRTC: {str(error).partition(chr(10))[0]}",
            'Install them with `pip install ".[cuda]"`.',
        ) from error
    nvrtc.nvrtcGetErrorString.restype = ctypes.c_char_p
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return nvrtc, (major.value, minor.value)


def _already_loaded() -> ctypes.CDLL | None:
    """PyTorch loads it. The search would find the same one, after importing fifty modules."""
    try:
        return ctypes.CDLL(_LIBRARY, os.RTLD_NOLOAD) if sys.platform == "linux" else None
    except OSError:
        return None


def _search() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path or _LIBRARY)
