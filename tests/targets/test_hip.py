"""HIP targets: their names, and their text in the compilers that users have."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from benchmarks import amd
from tests import contract

import tilecast as tc
from tilecast import matrix
from tilecast.devices import find_device
from tilecast.render.hip import HipRenderer
from tilecast.render.library import Library
from tilecast.targets import find_target
from tilecast.toolchain.amdgpu import HIP_FLAGS, compile_code_object

TOOLS = Path(os.environ.get("TILECAST_TEST_TOOLS", "~/.cache/tilecast-tools")).expanduser()  # see .ci/packages
SQUARE = tc.spec((512, 512), tc.float16)


@pytest.mark.parametrize(
    ("given", "name"),
    [("gfx942:sramecc+:xnack-", "gfx942"), ("HIP:gfx90a:xnack+", "gfx90a"), ("gfx1151", "gfx1151")],
)
def test_names(given, name):
    assert find_target(given).name == f"hip:{name}"
    assert find_device(f"sim:{given}").name == f"sim:hip:{name}"
    assert matrix.family(given.lower()) == matrix.family(name)


@pytest.mark.parametrize("name", ["gfx1030", "gfx942:turbo+", "cuda:sm_80:xnack+"])
def test_unknown_names(name):
    with pytest.raises(tc.ArgumentError, match="no target named"):
        find_target(name)


def tiered(families, sample):
    return [pytest.param(each, marks=pytest.mark.sample if each in sample else pytest.mark.long) for each in families]


@pytest.mark.parametrize("family", tiered(amd.FAMILIES, amd.FAMILIES))
@pytest.mark.parametrize("case", tiered(amd.CASES, ("gemm-bf16", "attention-f16-128")))
def test_what_makes_the_defaults_fast(family, case):
    facts = amd.examine(family, case)
    assert facts.instructions and facts.matrix_share > 0
    assert (facts.scratch_bytes, facts.narrowest_load, facts.conflicts) == (0, 16, 0)


@pytest.mark.parametrize(("family", "waves"), [("gfx942", ["1, 1"]), ("gfx1100", ["1, 2"]), ("gfx1250", [])])
def test_the_compiler_is_told_how_few_waves_the_lds_leaves_room_for(family, waves):
    kernel = contract.matmul.with_schedule(tiles={"i": 128, "j": 128, "r": 64}, warps=4, stages=2)
    assert re.findall(r"waves_per_eu\((.*?)\)", kernel.source(family, SQUARE, SQUARE)) == waves


def test_loads_stay_in_flight_across_a_barrier_unless_it_orders_them():
    @tc.kernel
    def reverses(x):
        for i in tc.grid(tc.each(x.shape[0])):
            x[i, :] = x[i, :] + 1
            x[i, :] = x[i, ::-1]

    assert "  shared_barrier();" in contract.matmul.source("gfx1100", SQUARE, SQUARE)
    assert "shared_barrier" not in (text := reverses.source("gfx1100", SQUARE)) and "  block_barrier();" in text


def test_a_launch_stays_within_the_count_of_threads_that_hip_takes():
    @tc.kernel
    def rows(x):
        for i in tc.grid(tc.each(x.shape[0])):
            x[i, :] = 1

    def strides_over_programs(count):
        return "grid_size_x" in rows.source("gfx942", tc.spec((count, 4), tc.int8))

    assert strides_over_programs(1 << 26) and not strides_over_programs(1 << 20)


def test_nontemporal_accesses():
    @tc.kernel
    def copy(x):
        y = tc.empty(x.shape, x.dtype)
        for i, j in tc.grid(*x.shape):
            tc.store(y, (i, j), tc.load(x, (i, j), hint="nontemporal"), hint="nontemporal")
        return y

    assembly = compile_code_object(copy.source("gfx942", SQUARE), "gfx942", name="copy").assembly
    assert re.search(r"global_load_dwordx4 .* nt", assembly) and re.search(r"global_store_dwordx4 .* nt", assembly)


def test_printing_names_the_way_out():
    @tc.kernel
    def shows(x):
        for i in tc.grid(tc.each(1)):
            tc.print(x[i, 0])

    with pytest.raises(tc.UnsupportedError, match="hipcc"):
        compile_code_object(shows.source("gfx942", SQUARE), "gfx942", name="shows")


@cache
def texts(family):
    """Every native operation, and kernels that between them use the rest of what the renderer can write."""
    natives = "\n".join(f"  (void *){name}," for name in sorted(find_target(family).native))
    table = f"__device__ void *natives[] = {{\n{natives}\n}};\n"
    kernels = [(case[0], case[1]) for case in contract.CASES[1:4] + contract.CASES[6:]]
    kernels += [(kernel.with_schedule(assembly=True), arguments) for kernel, arguments in (kernels[0], kernels[3])]
    sources = [kernel.source(family, *arguments) for kernel, arguments in kernels]
    return [f"{Library(HipRenderer.HELPERS).needed_by(table)}\n{table}", *sources]


@pytest.mark.parametrize("family", tiered(amd.FAMILIES, ["gfx908"]))
def test_the_embedded_clang_builds_it(family):
    for text in texts(family):
        assert compile_code_object(text, family, name="sample").image.startswith(b"\x7fELF")


@pytest.mark.parametrize("family", tiered(amd.FAMILIES, ["gfx950", "gfx1250"]))
def test_clang_23_builds_it_without_a_warning(family):
    if not (clang := shutil.which("clang-23") or shutil.which(TOOLS / "clang" / "bin" / "clang-23")):
        pytest.skip("there is no clang-23")
    command = [clang, *HIP_FLAGS, "-O1", "-Wall", "-Werror", f"--offload-arch={family}", "-S", "-", "-o", os.devnull]
    for text in texts(family):
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[:3000]


@pytest.mark.parametrize("family", tiered(["gfx942", "gfx1200"], ["gfx942"]))
def test_hiprtc_builds_it_beside_hip_s_own_headers(family, tmp_path):
    if not (library := TOOLS / "rocm" / "lib" / "libhiprtc.so").exists():
        pytest.skip("there is no hiprtc")
    for number, text in enumerate(texts(family)):
        (tmp_path / f"{number}.hip").write_text(text)
    command = [sys.executable, Path(__file__).with_name("hiprtc.py"), library, family, *tmp_path.iterdir()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
