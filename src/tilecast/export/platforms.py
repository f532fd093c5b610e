"""How the launchers in C and its relatives differ from one kind of target to another."""

from collections.abc import Callable
from dataclasses import dataclass

from tilecast.render.c import task_symbol
from tilecast.targets.c import FLAGS, CpuTarget
from tilecast.targets.target import Target


@dataclass(frozen=True)
class Platform:
    """`context` declares the launcher's last parameter. `buffer` is the type of device memory that has no address.

    In `kernel`, `declaration` and `trailer`, `{symbol}` is a launch's symbol and `{launch}` the launch. They make the
    support code's `tc_kernel`, declare what that names, and follow the kernel's own source to define it. Without
    `flags` for the compiler, the launcher embeds the source under the name `{text}`.
    """

    suffix: str
    context: str
    support: tuple[str, ...]
    kernel: str
    declaration: str = ""
    trailer: str = ""
    flags: Callable[[Target], tuple[str, ...]] | None = None
    includes: tuple[str, ...] = ()
    buffer: str | None = None
    launcher_suffix: str = ".c"


def _c_flags(target: Target) -> tuple[str, ...]:
    assert isinstance(target, CpuTarget)
    return ("-fno-fast-math", *FLAGS, *target.flags)  # the first undoes a parent project's flag


def _cuda_flags(target: Target) -> tuple[str, ...]:
    name = target.architecture
    return ("-std=c++17", f"-gencode=arch={name.replace('sm', 'compute')},code={name}")


_ENTRY = "{symbol}_entry, {launch.threads}, {launch.shared_bytes}"
_ENTRY_DECLARATION = "const void *{symbol}_entry(void);"
_ENTRY_TRAILER = 'extern "C" const void *{symbol}_entry(void) {{ return (const void *){symbol}; }}'

PLATFORMS = {
    "c": Platform(
        ".c",
        "const tilecast_workers *workers",
        ("tilecast_c.h",),
        kernel=task_symbol("{symbol}"),
        declaration=f"tc_task {task_symbol('{symbol}')};",
        flags=_c_flags,
    ),
    "cuda": Platform(
        ".cu",
        "struct CUstream_st *stream",
        ("tilecast_cuda.h", "tilecast_stream.h"),
        _ENTRY,
        _ENTRY_DECLARATION,
        _ENTRY_TRAILER,
        _cuda_flags,
        includes=("struct CUstream_st;  // what a cudaStream_t points to",),
    ),
    "hip": Platform(
        ".hip",
        "struct ihipStream_t *stream",
        ("tilecast_hip.h", "tilecast_stream.h"),
        _ENTRY,
        _ENTRY_DECLARATION,
        _ENTRY_TRAILER,
        lambda target: ("-std=c++17", "-O3", "-fno-strict-aliasing", f"--offload-arch={target.architecture}"),
        includes=("struct ihipStream_t;  // what a hipStream_t points to",),
    ),
    "opencl": Platform(
        ".cl",
        "cl_command_queue queue",
        ("tilecast_opencl.h",),
        '{text}, "{symbol}", {launch.threads}',
        includes=(
            *("#ifndef CL_TARGET_OPENCL_VERSION", "#define CL_TARGET_OPENCL_VERSION 120", "#endif"),
            *("#ifdef __APPLE__", "#include <OpenCL/cl.h>", "#else", "#include <CL/cl.h>", "#endif"),
        ),
        buffer="cl_mem",
    ),
    "metal": Platform(
        ".metal",
        "id<MTLCommandBuffer> commands",
        ("tilecast_metal.h",),
        '{text}, "{symbol}", {launch.threads}, {launch.argument_buffer:d}',
        includes=("#import <Metal/Metal.h>",),
        buffer="__unsafe_unretained id<MTLBuffer>",
        launcher_suffix=".mm",
    ),
}
