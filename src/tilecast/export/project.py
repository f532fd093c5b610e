"""The files that describe a whole folder: how to build it, and how to call what it holds."""

import re
from collections.abc import Mapping

from tilecast.export.bundle import support_text
from tilecast.export.manifest import Entry

# HIP's own package is not used, because some of its versions fail in a project without C++.
_FIND_HIP = [
    "enable_language(HIP)",
    'find_path(TILECAST_HIP_HEADERS hip/hip_runtime_api.h HINTS "${CMAKE_HIP_COMPILER_ROCM_ROOT}/include" REQUIRED)',
    'find_library(TILECAST_HIP_RUNTIME amdhip64 HINTS "${CMAKE_HIP_COMPILER_ROCM_ROOT}/lib" REQUIRED)',
]
# language: what CMake must find first, and what the library links. A program in C does not link C++'s run-time library.
_NEEDS = {
    "c": (["find_package(Threads REQUIRED)"], ["Threads::Threads"]),
    "cuda": (
        ["enable_language(CUDA)", "find_package(CUDAToolkit REQUIRED)"],
        ["CUDA::cudart_static", "${CMAKE_CUDA_IMPLICIT_LINK_LIBRARIES}"],
    ),
    "hip": (_FIND_HIP, ['"${TILECAST_HIP_RUNTIME}"']),
    "opencl": (["find_package(OpenCL REQUIRED)"], ["OpenCL::OpenCL"]),
    "metal": (["enable_language(OBJCXX)"], ['"-framework Metal"', '"-framework Foundation"', "c++"]),
}
_CONTEXTS = {"c": "NULL", "cuda": "stream", "hip": "stream", "opencl": "queue", "metal": "commands"}


def project_files(launchers: Mapping[str, Entry]) -> dict[str, str]:
    launchers = dict(sorted(launchers.items()))
    files = {name: support_text(name) for entry in launchers.values() for name in entry["support"]}
    files["README.md"] = support_text("usage.md") + "".join(_usage(*each) for each in launchers.items())
    if libraries := [_library(stem, entry) for stem, entry in launchers.items() if entry["language"] in _NEEDS]:
        files["CMakeLists.txt"] = support_text("preamble.cmake") + "".join(libraries)
    return files


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"$;]', r"\\\g<0>", text) + '"'


def _library(stem: str, entry: Entry) -> str:
    language, flags = entry["language"], entry["flags"]
    finding, linked = _NEEDS[language]
    sources = " ".join(variant["source"] for variant in entry["variants"]) if flags is not None else ""
    linked = [*linked, *map(_quoted, entry["libraries"]), "$<$<PLATFORM_ID:Linux>:m>"]
    lines = [
        *finding,
        f"add_library({stem} STATIC {entry['launcher']} {sources}".rstrip() + ")",
        f"target_include_directories({stem} PUBLIC ${{CMAKE_CURRENT_SOURCE_DIR}})",
        f"target_link_libraries({stem} PUBLIC {' '.join(linked)})",
        f"set_target_properties({stem} PROPERTIES POSITION_INDEPENDENT_CODE ON)",
    ]
    if flags:
        lines.append(f'set_source_files_properties({sources} PROPERTIES COMPILE_OPTIONS "{";".join(flags)}")')
    if language in ("cuda", "hip"):
        lines.append(f"set_target_properties({stem} PROPERTIES {language.upper()}_ARCHITECTURES OFF)")
    if language == "hip":
        lines.append(f'target_include_directories({stem} SYSTEM PUBLIC "${{TILECAST_HIP_HEADERS}}")')
    if language == "metal":
        lines.append(f"set_target_properties({stem} PROPERTIES OBJCXX_STANDARD 17)")
        lines.append(f"target_compile_options({stem} PRIVATE -fobjc-arc)")
    body = "".join(f"  {line}\n" for line in lines)
    return f'\nif(NOT DEFINED TILECAST_LANGUAGES OR "{language}" IN_LIST TILECAST_LANGUAGES)\n{body}endif()\n'


def _usage(stem: str, entry: Entry) -> str:
    example = _module_usage(stem, entry) if entry["language"] == "wgsl" else _c_usage(stem, entry)
    return f"\n## {stem}\n\nFor `{entry['target']}`.\n\n{example}"


def _sizes(parameter: Entry) -> str:
    return ", ".join(f"{parameter['name']}_size{axis}" for axis in range(parameter["rank"]))


def _c_usage(stem: str, entry: Entry) -> str:
    context, memory = _CONTEXTS[entry["language"]], "buffer" if entry["flags"] is None else "data"
    lines = [f'#include "{entry["header"]}"', "", f"{stem}_call call = {{"]
    for each in entry["parameters"]:
        shape = f", {{{_sizes(each)}}}" if each.get("rank") else ""
        value = f"{{{each['name']}{shape}}}" if each["kind"] == "array" else each["name"]
        lines.append(f"    .{each['name']} = {value},")
    lines += ["};", f"if ({stem}_plan(&call, {context}) != TILECAST_OK) puts(call.error);"]
    new = [each["name"] for each in entry["results"] if each["memory"] == each["name"]]
    lines += [f"call.{name}.{memory} = allocate(call.{name}.bytes);" for name in new]
    lines.append(f"if ({stem}(&call, {context}) != TILECAST_OK) puts(call.error);")
    sources = ", ".join(f"`{variant['source']}`" for variant in entry["variants"])
    build = f"Without CMake, compile `{entry['launcher']}`"
    build += " with `-std=c++17 -fobjc-arc`" * (entry["language"] == "metal")
    build += f", and {sources} with `{' '.join(entry['flags'])}`." if entry["flags"] else ", which embeds the source."
    return "```c\n" + "\n".join(lines) + f"\n```\n\n{build}\n"


def _module_usage(stem: str, entry: Entry) -> str:
    lines = [f'import {{ run }} from "./{entry["launcher"]}";', "", "const results = run(device, {"]
    for each in entry["parameters"]:
        value = f": {{ buffer: {each['name']}, shape: [{_sizes(each)}] }}" if each["kind"] == "array" else ""
        lines.append(f"  {each['name']}{value},")
    return "```js\n" + "\n".join(lines) + "\n});\n```\n"
