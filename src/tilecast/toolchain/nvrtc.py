"""Compiles CUDA text into cubins with NVRTC, which needs no GPU."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilecast.errors import DeviceError
from tilecast.toolchain import ahead
from tilecast.toolchain.cache import file_stem, read_cached
from tilecast.toolchain.host import compile_error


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


def _compile(nvrtc: Any, source: str, file_name: str, options: list[str]) -> tuple[bytes | None, str]:
    def checked(status: Any, *results: Any) -> Any:
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise DeviceError(f"NVRTC failed on {file_name}: {status.name}")
        return results[0] if results else None

    def read(get_size: Any, get: Any) -> bytes:
        buffer = bytearray(checked(*get_size(program)))
        checked(*get(program, buffer))
        return bytes(buffer)

    program = checked(*nvrtc.nvrtcCreateProgram(source.encode(), file_name.encode(), 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return None, log or status.name
        return read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@functools.cache
def _load_nvrtc() -> tuple[Any, tuple[int, int]]:
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise DeviceError(
            f"compiling for CUDA needs cuda-bindings and NVRTC: {str(error).partition(chr(10))[0]}",
            'Install them with `pip install ".[cuda]"`.',
        ) from error
    return nvrtc, (major, minor)
