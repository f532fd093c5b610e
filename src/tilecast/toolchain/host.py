"""Compiles C and C++ into shared libraries for this machine."""

import ctypes.util
import functools
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tilecast.errors import DeviceError
from tilecast.targets.c import host_machine
from tilecast.toolchain.cache import cached, file_stem, keep_source, read_cached
from tilecast.toolchain.loading import load_privately

Language = Literal["c", "c++"]

_SOURCE_SUFFIXES = {"c": ".c", "c++": ".cpp"}
_LONGEST_MESSAGE = 4000


@dataclass(frozen=True)
class Host:
    """`system` is spelled as `sys.platform` is, and `machine` is "x86_64" or "aarch64"."""

    system: str
    machine: str

    def library_name(self, stem: str) -> str:
        return stem + {"win32": ".dll", "darwin": ".dylib"}.get(self.system, ".so")


THIS_HOST = Host(sys.platform, host_machine())


@dataclass(frozen=True)
class Compiler:
    """A host compiler. The embedded one is the `zig` binary, which holds clang and lld."""

    command: tuple[str, ...]
    embedded: bool

    @property
    def identity(self) -> str:
        return " ".join([_file_identity(Path(self.command[0])), *self.command[1:]])

    @property
    def is_clang(self) -> bool:
        return self.embedded or "clang" in _version_text(self.command)


def host_compiler() -> Compiler:
    """The compiler that `TILECAST_CC` names, else the embedded one, else the system's."""
    return _find_compiler(os.environ.get("TILECAST_CC", ""))


@functools.cache
def embedded_compiler() -> Compiler | None:
    package = importlib.util.find_spec("ziglang")
    path = package and package.origin and shutil.which("zig", path=Path(package.origin).parent)
    return Compiler((path,), embedded=True) if path else None


def compile_library(
    source: str,
    flags: Sequence[str],
    *,
    name: str,
    language: Language = "c",
    libraries: Sequence[str] = (),
    host: Host = THIS_HOST,
) -> Path:
    """The cached shared library built from `source`, which `source_of` finds again.

    `flags` are spelled as for clang and gcc, and should include an optimisation level. Undefined symbols are found in
    the C library, or in `libraries`, each a path or a name such as "m". The embedded compiler has only the
    freestanding headers (stdint.h, immintrin.h and so on), and it alone builds for another `host`.
    """
    return cached(name, *_recipe(source, flags, name, language, libraries, host)) / host.library_name(file_stem(name))


def load_library(source: str, flags: Sequence[str], *, name: str, libraries: Sequence[str] = ()) -> ctypes.CDLL:
    """The library that `compile_library` builds from C. It is unloaded once nothing refers to it."""
    file_name = THIS_HOST.library_name(file_stem(name))
    key, build = _recipe(source, flags, name, "c", libraries, THIS_HOST)
    # Only Linux is sure to record where a library lies. Other loaders take one of that name that they already have.
    needed = [] if sys.platform == "linux" else list(filter(os.path.isfile, map(_find_library, libraries)))
    return read_cached(name, key, build, lambda entry: load_privately(entry / file_name, *needed))


def _recipe(
    source: str, flags: Sequence[str], name: str, language: Language, libraries: Sequence[str], host: Host
) -> tuple[list[str], Callable[[Path], None]]:
    compiler, stem = host_compiler(), file_stem(name)
    source_name = stem + _SOURCE_SUFFIXES[language]
    linked = [_find_library(library) for library in libraries]
    commands = _commands(compiler, host, stem, source_name, flags, linked)

    def build(folder: Path) -> None:
        (folder / source_name).write_text(source, encoding="utf-8")
        for command in commands:
            if (message := run_tool(command, folder)) is not None:
                raise compile_error(f"the host compiler failed on {name}", message, source_name, source)
        (folder / f"{stem}.o").unlink(missing_ok=True)

    native = _processor_identity() if any(flag.endswith("=native") for flag in flags) else ""
    key = [source, compiler.identity, host.system, host.machine, native, *map(shlex.join, commands)]
    return key + [_file_identity(Path(library)) for library in linked if os.path.isfile(library)], build


def compile_error(summary: str, message: str, file_name: str, source: str) -> DeviceError:
    return DeviceError(
        f"{summary}:\n{message[:_LONGEST_MESSAGE].rstrip()}", f"The source is in {keep_source(file_name, source)}"
    )


def source_of(library: Path) -> Path:
    """The text that `compile_library` built `library` from."""
    return next(path for path in map(library.with_suffix, _SOURCE_SUFFIXES.values()) if path.exists())


def _commands(
    compiler: Compiler, host: Host, stem: str, source_name: str, flags: Sequence[str], libraries: Sequence[str]
) -> list[list[str]]:
    options = ["-fno-stack-protector", *["-fPIC"] * (host.system != "win32"), *flags]
    compiling = [*options, "-c", source_name, "-o", f"{stem}.o"]
    linking = [f"{stem}.o", "-shared", "-o", host.library_name(stem), *libraries]
    if host.system == "darwin":
        linking += ["-undefined", "dynamic_lookup", "-install_name", f"@rpath/{host.library_name(stem)}"]
    # macOS refuses a library that lists a folder twice.
    folders = dict.fromkeys(Path(each).parent for each in libraries if os.path.isabs(each) and host.system != "win32")
    search = [word for folder in folders for word in ("-Xlinker", "-rpath", "-Xlinker", str(folder))]
    if not compiler.embedded:
        # Linking apart keeps compile flags such as -fsanitize from pulling in a run-time library.
        return [[*compiler.command, *compiling], [*compiler.command, *linking, *search]]
    # `zig cc` takes twice as long as the two tools within it, adds sanitizers, and fills a cache of its own.
    zig = compiler.command[0]
    headers = ["-nostdinc", "-isystem", str(Path(zig).parent / "lib" / "include"), "-ffreestanding", "-fbuiltin"]
    match host.system:
        case "darwin":
            target = ["-target", f"{host.machine}-apple-macos11"]
            steps = [["cc", "-target", f"{host.machine}-macos.11.0", "-nostdlib", *linking, *search]]
        case "win32":
            target, steps = ["-target", f"{host.machine}-w64-windows-gnu"], _windows_linking(host, stem, libraries)
            headers += ["-include", str(Path(__file__).with_name("windows.h"))] * source_name.endswith(".c")
        case _:
            target, steps = [], [["ld.lld", *linking, *(f"-rpath={folder}" for folder in folders)]]
    return [[zig, *step] for step in (["clang", *target, *headers, *compiling], *steps)]


def _windows_linking(host: Host, stem: str, libraries: Sequence[str]) -> list[list[str]]:
    """lld links against the system's own files, so no SDK is needed."""
    system = [_system_library("ucrtbase"), _system_library("ntdll")]
    options = ["-lldmingw", "-dll", "-noentry", "-auto-import:no", "-runtime-pseudo-reloc:no"]
    stack_probe = ["-alternatename:___chkstk_ms=__chkstk", "-include:__chkstk"]
    machine, imports = "arm64" if host.machine == "aarch64" else "i386:x86-64", Path(__file__).with_name("kernel32.def")
    files = [f"{stem}.o", *libraries, "kernel32.lib", *system]
    return [
        ["dlltool", "-m", machine, "-d", str(imports), "-l", "kernel32.lib"],
        ["lld-link", *options, *stack_probe, *files, f"-out:{host.library_name(stem)}"],
    ]


def _system_library(name: str) -> str:
    return str(Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32", f"{name}.dll"))


def run_tool(command: Sequence[str], folder: Path) -> str | None:
    """What the command said if it failed, and None if it did not."""
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        return f"{command[0]} cannot be run: {error}"
    if done.returncode == 0:
        return None
    return (done.stderr + done.stdout).decode(errors="replace") or f"{command[0]} ended with status {done.returncode}"


@functools.cache
def _find_compiler(chosen: str) -> Compiler:
    if chosen:
        try:
            program, *arguments = [chosen] if shutil.which(chosen) else shlex.split(chosen)
        except ValueError:
            program, arguments = chosen, []
        if path := shutil.which(program):
            return Compiler((os.path.abspath(path), *arguments), embedded=False)
        raise DeviceError(
            f"TILECAST_CC names {chosen!r}, which is not a program",
            "Name gcc or clang, or unset it to use the embedded compiler.",
        )
    if embedded := embedded_compiler():
        return embedded
    for program in ("clang", "cc", "gcc"):
        if path := shutil.which(program):
            return Compiler((path,), embedded=False)
    raise DeviceError("there is no C compiler", "Run `pip install ziglang`, or name gcc or clang in TILECAST_CC.")


@functools.cache
def _version_text(command: tuple[str, ...]) -> str:
    return subprocess.run([*command, "--version"], capture_output=True, check=False).stdout.decode(errors="replace")


def _find_library(library: str) -> str:
    """A library as the linker should be given it."""
    if os.path.isfile(library):
        return os.path.abspath(library)
    if not os.path.dirname(library):
        if sys.platform == "darwin":
            # The system's own libraries have no files.
            path = ctypes.util.find_library(library)
            return path if path and os.path.isfile(path) else f"-l{library}"
        if sys.platform == "win32" and library in ("c", "m"):
            return _system_library("ucrtbase")
        if path := (ctypes.util.find_library if sys.platform == "win32" else _installed_library)(library):
            return path
    raise DeviceError(f"the library {library!r} cannot be found", "Give the path of its file.")


@functools.cache
def _installed_library(name: str) -> str | None:
    """Asks the loader where a library lies, since `-l` would need its development package."""

    class LinkMap(ctypes.Structure):
        _fields_ = (("address", ctypes.c_void_p), ("path", ctypes.c_char_p))

    try:
        handle = ctypes.CDLL(ctypes.util.find_library(name) or name)._handle
    except OSError:
        return None
    link_map, request_link_map = ctypes.POINTER(LinkMap)(), 2
    ctypes.CDLL("libdl.so.2").dlinfo(ctypes.c_void_p(handle), request_link_map, ctypes.byref(link_map))
    return os.fsdecode(link_map.contents.path)


def _file_identity(path: Path) -> str:
    try:
        status = path.stat()
    except OSError as error:
        raise DeviceError(f"{path} cannot be read: {error.strerror}", "Install it again.") from None
    return f"{path.resolve()} {status.st_size} {status.st_mtime_ns}"


@functools.cache
def _processor_identity() -> str:
    """What `-march=native` depends on. Machines with different processors may share a home folder."""
    fields = {"vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part"}
    try:
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        return f"{platform.processor()} {platform.node()}"
    return "\n".join(line for line in first.splitlines() if line.partition(":")[0].strip() in fields)
