"""The native parts build and link for macOS and Windows, on both kinds of processor."""

import struct
from collections import defaultdict
from importlib import resources

import numpy as np
import pytest
from tests.contract import matmul
from tests.support import sampled

import tilecast as tc
from tilecast.simulator import build
from tilecast.simulator.vendor import find_vendor
from tilecast.targets import find_target
from tilecast.targets.c import FLAGS
from tilecast.toolchain import host
from tilecast.toolchain.host import Host, compile_library

MAC, INTEL_MAC = Host("darwin", "aarch64"), Host("darwin", "x86_64")
WINDOWS, ARM_WINDOWS = Host("win32", "x86_64"), Host("win32", "aarch64")
TARGETS = {"aarch64": ["c:aarch64"], "x86_64": ["c:x86-64-v3", "c"]}
MAGIC = {"darwin": b"\xcf\xfa\xed\xfe", "win32": b"MZ"}
LOAD_DYLIB, CODE_SIGNATURE, BUILD_VERSION, RPATH = 0xC, 0x1D, 0x32, 0x8000001C

# All that the native parts may ask of Windows, beside kernel32.def.
SYSTEM = {
    "ucrtbase": "malloc free memcpy memmove memset fflush sqrt sqrtf __acrt_iob_func __stdio_common_vfprintf",
    "ntdll": "__chkstk",
}

pytestmark = pytest.mark.skipif(not host.embedded_compiler(), reason="only the embedded compiler cross-compiles")


@tc.kernel
def chatty(x):
    for i in tc.grid(len(x)):
        print(tc.sum(tc.sqrt(tc.exp(x[i].astype(tc.float32)))))


@pytest.fixture(params=[WINDOWS, sampled(ARM_WINDOWS), sampled(MAC), sampled(INTEL_MAC)], ids=str)
def other(request, tmp_path, monkeypatch):
    """For Windows, with stand-ins for the system's libraries to link against."""
    monkeypatch.delenv("TILECAST_CC", raising=False)
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path))
    folder, zig = tmp_path / "System32", host.embedded_compiler().command[0]
    folder.mkdir()
    for name, symbols in SYSTEM.items() if request.param.system == "win32" else ():
        (folder / "stub.s").write_text("".join(f".globl {symbol}\n{symbol}: ret\n" for symbol in symbols.split()))
        assembling = [zig, "clang", "-target", f"{request.param.machine}-w64-windows-gnu", "-c", "stub.s"]
        exports = [f"-export:{symbol}" for symbol in symbols.split()]
        linking = [zig, "lld-link", "stub.o", "-dll", "-noentry", f"-out:{name}.dll", *exports]
        assert [host.run_tool(command, folder) for command in (assembling, linking)] == [None, None]
    return request.param


def built(text, flags, other, *symbols, language="c"):
    image = compile_library(text, flags, name="library", language=language, host=other).read_bytes()
    assert image.startswith(MAGIC[other.system])
    assert all(symbol.encode() + b"\0" in image for symbol in symbols)
    if other.system == "darwin":
        # What dyld asks of a library.
        commands = load_commands(image)
        assert any(b"libSystem" in each for each in commands[LOAD_DYLIB])
        assert commands[CODE_SIGNATURE] or other.machine == "x86_64"
        assert struct.unpack_from("<4xI", commands[BUILD_VERSION][0]) == (11 << 16,)


def load_commands(image):
    """The contents of a Mach-O file's commands, by their kind."""
    commands, place = defaultdict(list), 32
    for _ in range(*struct.unpack_from("<16xI", image)):
        kind, size = struct.unpack_from("<II", image, place)
        commands[kind].append(image[place + 8 : place + size])
        place += size
    return commands


def test_the_workers_and_kernels_link(other):
    for file, symbol in (("cpu_pool.c", "tilecast_run"), ("shortcuts.c", "identify")):
        built((resources.files("tilecast.devices") / file).read_text(), ["-std=gnu11", "-O1"], other, symbol)
    a = tc.spec((100, 100), np.float32)
    for target in TARGETS[other.machine]:
        flags = [*FLAGS, *find_target(target).flags]
        built(matmul.source(target, a, a), flags, other, "_task")
        built(chatty.source(target, tc.spec(100, np.float16)), flags, other, "_task")


@pytest.mark.sample
def test_the_simulator_links_for_macos(monkeypatch):
    monkeypatch.delenv("TILECAST_CC", raising=False)
    monkeypatch.setattr(build, "compile_library", lambda *x, **options: compile_library(*x, **options, host=MAC))
    vendor = find_vendor("cuda", "sm_80")
    runtime = build.build_runtime(vendor)
    library, _ = build.build_kernels(vendor, chatty.source("sm_80", tc.spec(100, np.float16)), "chatty", runtime)
    assert b"__sim_run_chatty" in library.read_bytes()
    commands = load_commands(library.read_bytes())
    assert any(b"@rpath/simulator_cuda.dylib\0" in each for each in commands[LOAD_DYLIB])
    assert [each[4:].rstrip(b"\0") for each in commands[RPATH]] == [bytes(runtime.parent)]
