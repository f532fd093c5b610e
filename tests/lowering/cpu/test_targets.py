"""Each C target's text is right, builds without warnings, and holds the instructions that make it fast."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from tests.contract import CASES, linear, matmul, silu
from tests.qemu import QemuDevice, clang_for
from tests.support import laid_out, name_of, same, sampled, whole

import tilecast as tc
from tilecast.devices.cpu import CpuDevice
from tilecast.kernels import int4_linear, softmax
from tilecast.targets import find_target
from tilecast.targets.c import FLAGS, extended, host_machine

NEWEST_X86 = extended(find_target("c:x86-64-v4"), frozenset({"avx512_vnni", "avx512_bf16", "sse4a"}))
NEWEST_X86 = replace(NEWEST_X86, features=NEWEST_X86.features - {"sse4a"})  # Intel runs these too, if slowly
NEWEST_ARM = extended(find_target("c:aarch64"), frozenset({"asimddp", "bf16"}))
TARGETS = {
    "portable": find_target("c"),
    "avx2": find_target("c:x86-64-v3"),
    "avx512": NEWEST_X86,
    "amx": extended(find_target("c:x86-64-v4"), frozenset({"amx_tile", "amx_bf16", "amx_int8"})),
    "arm": NEWEST_ARM,
}
WARNINGS = ("-Wall", "-Wextra", "-Werror")


def device_for(name):
    """A target that this processor lacks runs at its own widths, on the instructions that there are."""
    return QemuDevice(TARGETS[name]) if name == "arm" else CpuDevice(f"cpu:{name}", TARGETS[name])


@tc.kernel
def product(a, b, dtype):
    c = tc.empty((a.shape[0], b.shape[1]), dtype)
    for i, j in tc.grid(*c.shape):
        acc = tc.zeros((i, j), dtype)
        for r in tc.tiles(a.shape[1]):
            acc += a[i, r] @ b[r, j]
        c[i, j] = acc
    return c


@pytest.mark.parametrize("name", [sampled("portable"), pytest.param("avx2", marks=pytest.mark.long), "avx512", "arm"])
def test_contract(name):
    device = device_for(name)
    for kernel, arguments, reference, bound in CASES:
        want = reference(*arguments)
        got = kernel.on(device)(*arguments).astype(np.float64)
        assert np.linalg.norm(got - want) <= bound * np.linalg.norm(want), kernel.__name__


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("avx2", tc.int8),
        ("avx512", tc.bfloat16),
        ("avx512", tc.int8),
        ("amx", tc.bfloat16),
        sampled("amx", tc.int8),
        sampled("amx", tc.uint8),
        ("arm", tc.int8),
        sampled("arm", tc.uint8),
        sampled("arm", tc.bfloat16),
    ],
    ids=name_of,
)
def test_dot_instructions_take_any_count_of_terms(name, dtype, layout):
    kernel, result = product.on(device_for(name)), tc.float32 if dtype == tc.bfloat16 else tc.int32
    low, high = (-9, 9) if dtype == tc.bfloat16 else (np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    for terms in (2101, 66, 35):
        a, b = whole(1, (13, terms), dtype, low, high), whole(2, (terms, 75), dtype, low, high)
        same(kernel(laid_out(a, layout), laid_out(b, layout), result), a.astype(result) @ b.astype(result))


@pytest.mark.parametrize(
    ("name", "dtype", "group"),
    [
        ("avx512", tc.bfloat16, 32),
        ("avx2", tc.float16, 96),
        sampled("avx512", tc.float32, 256),
        sampled("arm", tc.bfloat16, 8),
    ],
    ids=name_of,
)
def test_quantised_weights_are_read_in_runs_that_share_a_scale(name, dtype, group):
    for rows, terms in [(1, 8192 + 2 * group + 22), (3, group + 2)]:
        x, codes = whole(0, (rows, terms), dtype, -1, 2), whole(1, (11, terms // 2), np.uint8, 0, 256)
        scales = (whole(2, (11, -(-terms // group)), np.float32, 64, 256) / 128).astype(dtype)
        nibbles = np.stack([codes & 15, codes >> 4], axis=-1).reshape(11, -1).astype(np.float32)
        weights = ((nibbles - 8) * scales.repeat(group, axis=1)[:, :terms].astype(np.float32)).astype(dtype)
        got = int4_linear.on(device_for(name))(x, codes, scales, group, np.empty((rows, 11), np.float32))
        same(got, x.astype(np.float32) @ weights.astype(np.float32).T)
    assert ("look_up" in int4_linear.source(TARGETS[name], x, codes, scales, group)) == (name == "avx512")


def test_masks_from_bytes_fill_their_lanes_on_arm():
    @tc.kernel
    def choose(flags, x):
        for i in tc.grid(x.shape[0]):
            x[i] = tc.where(flags[i], x[i], -1.5)

    flags, x = whole(0, 21, np.bool_), whole(1, 21, np.float32)
    want = np.where(flags, x, np.float32(-1.5))
    choose.on(device_for("arm"))(flags, x)
    same(x, want)


@tc.kernel
def divide(a, b):
    quotient, rest = tc.empty(a.shape, a.dtype), tc.empty(a.shape, a.dtype)
    for i in tc.grid(a.shape[0]):
        quotient[i], rest[i] = a[i] // b[i], a[i] % b[i]
    return quotient, rest


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("avx512", tc.uint32),
        ("avx2", tc.int32),
        ("avx2", tc.uint16),
        ("arm", tc.int8),
        sampled("avx2", tc.uint32),
        sampled("arm", tc.uint32),
        sampled("portable", tc.int16),
        sampled("avx512", tc.uint8),
    ],
    ids=name_of,
)
def test_division_by_way_of_floats_is_exact_beside_every_multiple(name, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    b = whole(0, 20_001, np.int64, low, high + 1) >> whole(1, 20_001, np.int64, 0, np.iinfo(dtype).bits)
    near = np.where(np.arange(len(b)) % 2, high, whole(2, len(b), np.int64, low, high + 1))
    a = near - near % np.maximum(np.abs(b), 1) + whole(3, len(b), np.int64, -1, 2)
    a, b = np.append(a, [low, low, high]).astype(dtype), np.append(b, [-1, 0, 1]).astype(dtype)
    with np.errstate(all="ignore"):
        for got, want in zip(divide.on(device_for(name))(a, b), np.divmod(a, b)):
            same(got, want)
    assert name == "portable" or re.search(r"divp[sd]\s|fdiv\s+v", assembly(name, divide, a, b))


@tc.kernel
def order_prefixes(x):
    order = tc.full(x.shape, -1, tc.int32)
    for length in tc.grid(tc.each(x.shape[0])):
        for j in tc.tiles(length, size=256):
            order[length, j] = tc.argsort(x[length, j], axis=0)
    return order


@pytest.mark.parametrize("name", ["avx512", "avx2", "arm"])
def test_the_sorting_network_takes_every_length(name):
    x = whole(0, (257, 256), np.int32, -40, 40) << 25
    for length, row in enumerate(order_prefixes.on(device_for(name))(x)):
        assert row[:length].tolist() == np.argsort(x[length, :length], kind="stable").tolist()


def assembly(name, kernel, *arguments):
    target = TARGETS[name]
    command = [*clang_for(target.machine), *target.flags, *WARNINGS, "-S", "-x", "c", "-", "-o", "-"]
    done = subprocess.run(command, input=kernel.source(target, *arguments), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("name", "dtype", "block", "instruction", "sums"),
    [
        ("avx2", tc.float32, "6x16", r"vfmadd231ps.*ymm", 12),
        ("avx512", tc.float32, "6x64", r"vfmadd231ps.*zmm", 24),
        ("avx512", tc.bfloat16, "6x64", r"vdpbf16ps.*zmm", 24),
        ("arm", tc.float32, "6x16", r"fmla\s+v", 24),
        sampled("avx512", tc.int8, "6x64", r"vpdpbusd.*zmm", 24),
        sampled("avx512", tc.uint8, "6x64", r"vpdpwssd.*zmm", 24),
        sampled("avx512", tc.float64, "6x32", r"vfmadd231pd.*zmm", 24),
        sampled("arm", tc.int8, "6x16", r"sdot\s+v", 24),
    ],
    ids=name_of,
)
def test_the_microkernel_keeps_its_sums_in_registers(name, dtype, block, instruction, sums):
    matrix, result = (
        tc.spec((500, 500), dtype),
        {tc.int8: tc.int32, tc.uint8: tc.int32, tc.bfloat16: tc.float32}.get(dtype, dtype),
    )
    function = re.search(
        rf"^multiply_{block}:.*?^\.Lfunc_end", assembly(name, product, matrix, matrix, result), re.S | re.M
    )
    loops = [found[2] for found in re.finditer(r"^(\.LBB\w+):((?:(?!^\.LBB).)*?)\s\1$", function[0], re.S | re.M)]
    counts = [len(re.findall(instruction, loop)) for loop in loops]
    assert max(counts) >= sums and all(count % sums == 0 or instruction.startswith("vpdpbusd") for count in counts)
    assert not any(re.search(r"%rsp|\[sp", loop) for loop in loops)


def test_tile_instructions_build_without_warnings():
    for dtype, result, instruction in [(tc.bfloat16, tc.float32, "tdpbf16ps"), (tc.int8, tc.int32, "tdpbssd")]:
        matrix = tc.spec((500, 500), dtype)
        assert instruction in assembly("amx", product, matrix, matrix, result)


def test_large_results_go_around_the_cache():
    text = assembly("avx512", softmax, tc.spec((9, 1001), tc.float32))
    assert re.search(r"vmovntps\s+%zmm", text)
    assert re.search(r"\{%k\d\} \{z\}", text), "the end of a row is a masked load"


@pytest.mark.parametrize("name", [pytest.param("portable", marks=pytest.mark.long), sampled("avx2"), "avx512"])
def test_gcc_builds_the_text_without_warnings(name):
    if not shutil.which("gcc") or host_machine() != "x86_64":
        pytest.skip("this needs gcc for x86-64")
    target, half = TARGETS[name], tc.spec((100, 300), tc.float16)
    calls = [(softmax, (half,)), (linear, (half, half, tc.spec((100,), tc.float32), silu))]
    calls += [(product, (*[tc.spec((100, 100), tc.int8)] * 2, tc.int32))]
    calls += [(order_prefixes, (half,)), *((divide, [tc.spec((999,), each)] * 2) for each in (tc.int8, tc.uint32))]
    calls += [(kernel, arguments) for kernel, arguments, _, _ in CASES[4:] if name != "avx512"]
    for kernel, arguments in calls:
        command = ["gcc", *FLAGS, *target.flags, *WARNINGS, "-c", "-x", "c", "-", "-o", "/dev/null"]
        text = kernel.source(target, *arguments)
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr


def test_the_text_keeps_names_and_lines():
    text = matmul.source("c:x86-64-v3", tc.spec((99, 99), tc.float32), tc.spec((99, 99), tc.float32))
    assert "float *acc = " in text and "acc += a[i, r] @ b[r, j]" in text
    assert re.findall(r"#include.*", text) == ["#include <stdbool.h>"]
