"""Programs with no Python in them, built with each kind of tool."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from tests.export.harness import STRICT, find_compiler, follow_guide, run

import tilecast as tc
from tilecast.kernels import layer_norm, matmul
from tilecast.toolchain.host import embedded_compiler

HERE = Path(__file__).parent
SQUARE = tc.spec((64, 64), tc.float32)
ALL_RIGHT = "200 136 72 right\n37 91 55 right\n5 7 0 right\n"


def naming(**launchers):
    return [word for macro, stem in launchers.items() for word in (f"-D{macro}={stem}", "-include", f"{stem}.h")]


def entry_of(folder, stem):
    return json.loads((folder / "manifest.json").read_text())["launchers"][stem]


def require_header(name, *flags):
    command = [find_compiler("gcc"), *flags, "-E", "-include", name, "-xc", "-"]
    if subprocess.run(command, input="", capture_output=True, text=True).returncode:
        pytest.skip(f"there is no {name}")


def build_with_cmake(folder, language, **launchers):
    """Builds program.c in a project that knows only C, with the export in `with space`."""
    (folder / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.21)
        project(program C)
        set(TILECAST_LANGUAGES {language})
        add_subdirectory("with space")
        add_executable(program "{HERE / "program.c"}")
        target_compile_options(program PRIVATE "SHELL:{" ".join(naming(**launchers))}")
        target_link_libraries(program {" ".join(launchers.values())})
        """
    )
    run("cmake", "-B", "build", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}", cwd=folder)
    run("cmake", "--build", "build", cwd=folder)


def test_the_guide(tmp_path):
    find_compiler("cc")
    assert run("sh", "-ec", follow_guide(tmp_path, "c"), cwd=tmp_path) == "15\n"


@pytest.mark.sample
@pytest.mark.parametrize("family", ["gcc", "clang"])
def test_c(tmp_path, family):
    (stem,) = matmul.export(tmp_path, SQUARE, SQUARE, targets="c:native").launchers
    flags = [*STRICT, *entry_of(tmp_path, stem)["flags"], "-pthread"]
    run(find_compiler(family), *flags, "-c", *tmp_path.glob("*.c"), cwd=tmp_path)
    objects = tmp_path.glob("*.o")
    run(find_compiler(family), *flags, *naming(LAUNCHER=stem), HERE / "program.c", *objects, "-lm", cwd=tmp_path)
    assert run(tmp_path / "a.out") == ALL_RIGHT


@pytest.mark.parametrize("family", ["gcc", "clang"])
def test_fast_math_is_refused_unless_the_exports_flags_undo_it(tmp_path, family):
    (stem,) = layer_norm.export(tmp_path, SQUARE, *[tc.spec((64,), tc.float32)] * 2, targets="c").launchers
    entry = entry_of(tmp_path, stem)
    command = [find_compiler(family), "-fsyntax-only", "-ffast-math", entry["variants"][0]["source"]]
    assert "add -fno-fast-math" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    run(*command, *entry["flags"], cwd=tmp_path)


@pytest.mark.sample
@pytest.mark.skipif(not embedded_compiler(), reason="only the embedded compiler has other systems' headers")
@pytest.mark.parametrize("system", ["aarch64-macos", "x86_64-windows-gnu"])
def test_the_c_launcher_compiles_for_other_systems(tmp_path, system):
    (stem,) = matmul.export(tmp_path, SQUARE, SQUARE, targets="c").launchers
    caches = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(tmp_path / "cache"))
    command = [*embedded_compiler().command, "cc", "-target", system, *STRICT, "-c", f"{stem}.c", "-o", "launcher.o"]
    run(*command, cwd=tmp_path, env=os.environ | caches)
    assert f"{stem}_plan".encode() in (tmp_path / "launcher.o").read_bytes()


@pytest.mark.sample
@pytest.mark.skipif(not shutil.which("cmake"), reason="there is no CMake")
def test_several_kernels_and_dtypes_link_through_cmake(tmp_path):
    folder = tmp_path / "with space"
    stem, *_ = matmul.export(folder, SQUARE, SQUARE, targets=["c", "hip:gfx942"]).launchers
    (other,) = matmul.export(folder, *[tc.spec((2, 64), tc.int32), tc.spec((64, 64), tc.int32)]).launchers
    build_with_cmake(tmp_path, "c", LAUNCHER=stem, OTHER=other)
    assert run(tmp_path / "build" / "program") == ALL_RIGHT


@pytest.mark.long
@pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("nvcc")), reason="there is no CMake or no nvcc")
def test_cuda_links_into_a_c_program_through_cmake(tmp_path):
    square, folder = tc.spec((2048, 2048), tc.bfloat16), tmp_path / "with space"
    (stem,) = matmul.export(folder, SQUARE, SQUARE, targets="cuda:sm_80").launchers
    (other,) = matmul.export(folder, square, square, targets="cuda:sm_90a").launchers
    build_with_cmake(tmp_path, "cuda", LAUNCHER=stem, OTHER=other)
    assert "cudaLaunchKernel" in run("nm", tmp_path / "build" / "program")


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("hipcc"), reason="there is no hipcc")
def test_hip_links_into_a_c_program_through_cmake(tmp_path, monkeypatch):
    """CMake calls clang itself, so it is told where hipcc finds ROCm. Debian 12's own CMake cannot build any HIP."""
    monkeypatch.setenv("PATH", pytest.importorskip("cmake").CMAKE_BIN_DIR, prepend=os.pathsep)
    (stem,) = matmul.export(tmp_path / "with space", SQUARE, SQUARE, targets="hip:gfx90a").launchers
    monkeypatch.setenv("HIPCC_VERBOSE", "1")
    clang, *flags = shlex.split(run("hipcc", "--offload-arch=gfx90a", "-E", "-xhip", os.devnull).splitlines()[0])[1:]
    monkeypatch.setenv("HIPCXX", clang)
    monkeypatch.setenv("HIPFLAGS", " ".join(flag for flag in flags if flag.startswith(("--rocm-", "--hip-"))))
    build_with_cmake(tmp_path, "hip", LAUNCHER=stem)
    assert "hipLaunchKernel" in run("nm", tmp_path / "build" / "program")


@pytest.mark.sample
@pytest.mark.skipif(not shutil.which("hipcc"), reason="there is no hipcc")
def test_hipcc_builds_the_source_for_the_host_too(tmp_path):
    (stem,) = matmul.export(tmp_path, SQUARE, SQUARE, targets="hip:gfx90a").launchers
    entry = entry_of(tmp_path, stem)
    run("hipcc", *entry["flags"], "-c", entry["variants"][0]["source"], "-o", "kernel.o", cwd=tmp_path)
    assert "__hipRegisterFunction" in run("nm", "kernel.o", cwd=tmp_path)


@pytest.mark.sample
def test_opencl(tmp_path):
    require_header("CL/cl.h")
    (stem,) = matmul.export(tmp_path, SQUARE, SQUARE, targets="opencl").launchers
    sources = [HERE / "program.c", f"{stem}.c"]
    run(find_compiler("gcc"), *STRICT, "-c", sources[1], cwd=tmp_path)
    flags = [*STRICT, "-DOPENCL", *naming(LAUNCHER=stem)]
    run(find_compiler("gcc"), *flags, sources[0], f"{stem}.o", "-lOpenCL", "-lm", cwd=tmp_path)
    done = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True, timeout=300)
    if done.returncode == 77:
        pytest.skip("there is no OpenCL device")
    assert (done.returncode, done.stdout) == (0, ALL_RIGHT), done.stderr


def test_the_hip_launcher_compiles_against_hips_headers(tmp_path):
    require_header("hip/hip_runtime_api.h", "-D__HIP_PLATFORM_AMD__")
    row = tc.spec(64, tc.float32)
    (stem,) = layer_norm.export(tmp_path, SQUARE, row, row, targets="hip:gfx90a").launchers
    run(find_compiler("gcc"), *STRICT, "-c", f"{stem}.c", cwd=tmp_path)
    assert "hipLaunchKernel" in run("nm", f"{stem}.o", cwd=tmp_path)


@pytest.mark.parametrize("argument_buffer", [False, True])
def test_the_metal_launcher_compiles_against_declarations_of_metal(tmp_path, argument_buffer):
    kernel, row = layer_norm.with_schedule(argument_buffer=argument_buffer), tc.spec(64, tc.float32)
    (stem,) = kernel.export(tmp_path, SQUARE, row, row, targets="metal").launchers
    flags = ["-std=c++17", "-fobjc-arc", "-fobjc-runtime=macosx-14", "-fblocks", "-fsyntax-only", f"-I{HERE}"]
    run(find_compiler("clang"), *STRICT, *flags, f"{stem}.mm", cwd=tmp_path)
    assert f", {argument_buffer:d}}}, blocks" in " ".join((tmp_path / f"{stem}.mm").read_text().split())
