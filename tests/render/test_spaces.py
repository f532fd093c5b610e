"""Text that nothing here can run, or whose address spaces the simulator erases, through clang's OpenCL front end."""

import re
import shutil
import subprocess
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from tests import contract
from tests.semantic.test_ways_out import calls_outside, sum_and_difference
from tests.support import long_run

import tilecast as tc
from tilecast.render.library import Library
from tilecast.toolchain.host import host_compiler

TABLE = np.arange(5, dtype=np.float16)


@tc.kernel
def sundries(x, flags, counts):
    table = tc.constant(TABLE)
    for i, j in tc.grid(*x.shape):
        total, difference = sum_and_difference(x[i, j], table[j.index % 5][None, :])
        x[i, j] = total * difference + tc.cumulative_sum(total, axis=1)
        tc.atomic_add(counts, (tc.argmax(total, axis=1),), tc.any(flags[i, j], axis=1))
        tc.store(flags, (i.index[:, None], j.index[None, :]), total > 0, hint="volatile")


SUNDRIES = sundries, (tc.spec((64, 64), tc.float16), tc.spec((64, 64), tc.bool), tc.spec((64,), tc.int8))
KERNELS = [SUNDRIES, (calls_outside, (tc.spec((37,), tc.float32),)), *(case[:2] for case in contract.CASES)]


def _kernels(*always, others=pytest.mark.sample):
    return [
        pytest.param(*each, id=each[0].__name__, marks=[] if number in always else [others])
        for number, each in enumerate(KERNELS)
    ]


def system_clang():
    found = next(
        filter(None, map(shutil.which, ["clang", *(f"clang-{version}" for version in range(30, 13, -1))])), None
    )
    return [found or pytest.skip("there is no clang on the PATH")]


def complaints(text, clang, *flags):
    command = [*clang, "-target", "spir64", "-fsyntax-only", *flags, "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)
    return done.stderr if done.returncode else ""


def metal_complaints(text):
    """Metal also wants an address space on every pointer, where C++ for OpenCL has a default."""
    code = re.sub(r"//.*|#include.*", "", text)
    pointers = re.findall(r"[\w:]+(?: [\w:]+)* \*(?=[\w)])", code)
    bare = [each for each in pointers if not re.search(r"\b(device|constant|thread|threadgroup|return)\b", each)]
    header = Path(__file__).with_name("metal_spaces.h").read_text()
    flags = ["-x", "clcpp", "-cl-no-stdinc", "-Wno-unknown-attributes", "-Werror=incompatible-pointer-types"]
    flags += ["-Werror=pre-c++17-compat-pedantic"]  # Metal is C++14
    compiler = host_compiler()
    clang = [compiler.command[0], "clang"] if compiler.embedded else system_clang()
    return complaints(header + code, clang, *flags) + "".join(f"no address space in `{each}`" for each in bare)


@pytest.mark.parametrize(("kernel", "arguments"), _kernels(0, 3))
@pytest.mark.parametrize(("target", "packed"), [("metal", False), long_run("metal:apple6", True)])
def test_metal_address_spaces(kernel, arguments, target, packed):
    assert not metal_complaints(kernel.with_schedule(argument_buffer=packed).source(target, *arguments))


def test_every_metal_helper_and_the_layout_test():
    library = Library(("short_types.h", "metal.h"))
    assert not metal_complaints(library.needed_by(" ".join(library.names)))
    assert not metal_complaints((resources.files("tilecast.devices.metal") / "layout.metal").read_text())


@pytest.mark.parametrize(
    ("right", "wrong"), [("(threadgroup ", "(device "), ("(constant f16", "(device f16"), ("device f16 *", "f16 *")]
)
def test_the_check_finds_a_wrong_address_space(right, wrong):
    text = sundries.source("metal", *SUNDRIES[1])
    assert right in text
    assert re.search("address space|incompatible|cannot initialize", metal_complaints(text.replace(right, wrong)))


def test_the_check_finds_what_is_newer_than_metals_cpp():
    assert "C++17" in metal_complaints("void chosen() { if constexpr (true) {} }")


@pytest.mark.sample
@pytest.mark.skipif(not shutil.which("xcrun"), reason="there is no Xcode")
@pytest.mark.parametrize("packed", [False, True])
def test_apples_compiler_takes_it(packed):
    def complaints(text):
        command = ["xcrun", "-sdk", "macosx", "metal", "-std=metal3.1", "-fno-fast-math", "-x", "metal", "-c", "-"]
        done = subprocess.run([*command, "-o", "-"], input=text.encode(), capture_output=True, timeout=120)
        return done.stderr.decode() if done.returncode else ""

    if complaints("#include <metal_stdlib>\n"):
        pytest.skip("Xcode lacks the Metal toolchain")
    for kernel, arguments in KERNELS:
        assert not complaints(kernel.with_schedule(argument_buffer=packed).source("metal", *arguments))


def opencl_complaints(text):
    """The embedded clang lacks OpenCL's headers. PoCL's package brings a clang that has them."""
    return complaints(text, system_clang(), "-x", "cl", "-cl-std=CL1.2")


@pytest.mark.parametrize(("kernel", "arguments"), _kernels(0, 4, others=pytest.mark.long))
def test_opencl_with_half_arithmetic(kernel, arguments):
    text = kernel.source("opencl:adreno+fp16", *arguments)
    assert not opencl_complaints(text)
    assert ("cl_khr_fp16" in text) == (kernel.__name__ in ("sundries", "linear", "causal_attention", "int4_linear"))


def test_every_opencl_helper():
    library = Library(("short_types.h", "opencl.h"))
    pragmas = "".join(f"#pragma OPENCL EXTENSION cl_khr_{each} : enable\n" for each in ("fp16", "int64_base_atomics"))
    assert not opencl_complaints(pragmas + library.needed_by(" ".join(library.names)))


@pytest.mark.parametrize("target", ["opencl", "opencl:adreno", "metal"])
@pytest.mark.parametrize("dtype", [tc.float64, tc.complex128], ids=str)
def test_float64_is_refused_at_its_line(target, dtype):
    @tc.kernel
    def twice(x):
        for i in tc.grid(x.shape[0]):
            x[i] = x[i] * 2

    with pytest.raises(tc.UnsupportedError, match=r"(?s)has no float64.*test_spaces.py.*Use float32"):
        twice.source(target, tc.spec((8,), dtype))
