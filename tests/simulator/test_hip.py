"""AMD's matrix instructions on the simulator, whose formulas and wait states are its own."""

import json
import re
from functools import cache

import numpy as np
import pytest
from tests.matrix.test_assembly import forms
from tests.simulator.harness import reference_file
from tests.support import sampled

import tilecast as tc
from tilecast import matrix
from tilecast.devices.hip.self_test import SelfTest, self_test_source
from tilecast.matrix.amd.steps import Steps
from tilecast.render.hip import HipRenderer
from tilecast.render.library import Library
from tilecast.simulator import Module, Region, find_vendor
from tilecast.simulator.banks import count_bank_cycles
from tilecast.simulator.hip.hazards import waits_of
from tilecast.simulator.hip.products import from_assembly, from_builtin
from tilecast.simulator.launch import shared_accesses
from tilecast.simulator.syntax import CannotRun
from tilecast.targets import find_target
from tilecast.toolchain.amdgpu import compile_code_object

FAMILIES = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1200", "gfx1250")
PLACEHOLDERS = {"d": "%0", "a": "%1", "b": "%2", "c": "%0", "a_scale": "%3", "b_scale": "%4"}


@cache
def load(family, text):
    return Module(find_vendor("hip", family), text, "test", find_target(family).subgroup)


def launch(family, text, array, symbol="kernel", threads=None):
    region = Region("array", array.ctypes.data, array.ctypes.data + array.nbytes)
    shape = {"blocks": 1, "threads": threads or find_target(family).subgroup, "shared_bytes": 16384}
    load(family, text).launch(symbol, [region.start.to_bytes(8, "little")], [region], **shape)
    return array


def kernel(body):
    text = f'extern "C" __global__ void kernel(float *x) {{\nint t = __builtin_amdgcn_workitem_id_x();\n{body}\n}}'
    return f"{Library(HipRenderer.HELPERS).needed_by(text)}\n{text}"


def on_each_format(family):
    for each in matrix.instructions(family):
        if each.dtype("c") == each.acc:
            yield each
            yield from (each.with_inputs(a, b) for a, b in zip(each.formats[::-1], (*each.formats[1:], *each.formats)))


@pytest.mark.parametrize("family", [each if each == "gfx950" else sampled(each) for each in FAMILIES])
def test_every_instruction_agrees_with_the_catalog(family):
    all_steps = [
        Steps(each, file=file) for each in on_each_format(family) for file in (None, *each.register_files("d"))
    ]
    tests = {f"test{number}": steps for number, steps in enumerate(all_steps)}
    text = self_test_source(tests)
    for symbol, steps in tests.items():
        test = SelfTest(steps)
        assert not test.passed(test.registers())
        assert test.passed(launch(family, text, test.registers(), symbol)), steps


@pytest.mark.sample
@pytest.mark.parametrize("family", FAMILIES)
def test_the_helper_of_every_instruction_compiles_to_it(family):
    all_steps = [
        Steps(each, file=file) for each in on_each_format(family) for file in (None, *each.register_files("d"))
    ]
    text = self_test_source({f"test{number}": steps for number, steps in enumerate(all_steps)})
    assembly = compile_code_object(text, family, name="helpers").assembly
    assert re.findall(r"^\s*(v_(?:mfma|wmma)\w+)", assembly, re.MULTILINE) == [
        s.instruction.mnemonic for s in all_steps
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_builtin_and_its_assembly_read_alike(family):
    def attempt(read, *arguments):
        try:
            return read(*arguments, family)
        except CannotRun:
            return None

    for instruction, modifiers in forms(family, None):
        operands = {name: PLACEHOLDERS[name] for name in instruction.operands}
        mnemonic, *words = instruction.assembly(**operands, **modifiers).split()
        del operands["d"]
        name, _, arguments = instruction.builtin_call(**operands, **modifiers)[:-1].partition("(")
        written = attempt(from_assembly, mnemonic, [word for word in words if not word.startswith("%")])
        called = attempt(from_builtin, name.removeprefix("__builtin_amdgcn_"), arguments.split(", "))
        assert written == (called and called[0]), (instruction, modifiers)
        assert (written is None) == any(
            value and name in ("cbsz", "abid", "blgp", "a_scale_type") for name, value in modifiers.items()
        )


def test_the_wait_states_are_llvm_s():
    for row in json.loads(reference_file("matrix/amd_wait_states.json").read_text())["rows"]:
        waits = waits_of(from_assembly(row["mnemonic"], [], row["arch"]), row["arch"])
        after = [count for key, count in row.items() if isinstance(count, int) and not key.startswith("valu")]
        expected = (row["valu_write_then_a_operand"], row["d_then_same_accumulator"], row["d_then_a_operand"])
        assert (waits.before, waits.repeat, waits.source, waits.anything) == (*expected, max(after)), row


@pytest.mark.parametrize("family", [each if each in ("gfx942", "gfx1200") else sampled(each) for each in FAMILIES])
def test_each_of_our_wait_states_is_needed(family):
    adapt = find_vendor("hip", family).adapt
    for instruction in on_each_format(family):
        steps = Steps(instruction, ((0, 0, 0), (0, 1, 1), (1, 0, 1)), file=instruction.register_files("d")[0])
        text = self_test_source({"test": steps})
        adapt(text)
        for nop in re.finditer(r"s_nop (\d)|v_nop", text):
            shorter = f"s_nop {int(nop[1]) - 1}" if nop[1] and int(nop[1]) else ""
            with pytest.raises(tc.DeviceError, match="missing wait state"):
                adapt(text[: nop.start()] + shorter + text[nop.end() :])


HALF, WIDE = "v_mfma_f32_16x16x16_f16 %0, %1, %1, %0", "v_mfma_f32_16x16x16_bf16 %0, %1, %1, %0"


@pytest.mark.parametrize(
    ("family", "lines", "constraint", "message"),
    [
        ("gfx942", [HALF, WIDE], "+v", r"f16 .* and `v_mfma_f32_16x16x16_bf16.* need 7 wait states .* have 0"),
        ("gfx942", [HALF, "v_mfma_f32_16x16x16_f16 %0, %1, %1, 0"], "=v", "nothing has written"),
        ("gfx942", [HALF + " blgp:1"], "+v", "modifier `blgp`"),
        ("gfx942", ["s_endpgm"], "+v", "it knows matrix instructions"),
        ("gfx908", ["v_mfma_f32_16x16x16f16 %0, %1, %1, 0"], "=a", "must both be a registers"),
        ("gfx1200", ["v_wmma_f32_16x16x16_f16 %0, %1, %1, %0"], "+v", "need 1 wait state between"),
        ("gfx1200", [HALF], "+v", "on gfx1200"),
    ],
)
def test_faulty_assembly(family, lines, constraint, message):
    template = "\\n".join(["s_nop 1", *lines, "s_nop 7", "s_nop 7"])
    with pytest.raises(tc.DeviceError, match=message):
        find_vendor("hip", family).adapt(f'asm volatile("{template}" : "{constraint}"(d) : "v"(a));')


def test_modifiers_of_c():
    text = kernel("""
    Vector<float, 8> c = x[t];
    Vector<_Float16, 16> one = 1;
    x[t] = __builtin_amdgcn_wmma_f32_16x16x32_f16(0, one, 0, one, 3, c, true, false)[7];
    Vector<__bf16, 16> zero = {};
    x[32 + t] = (float)__builtin_amdgcn_wmma_bf16f32_16x16x32_bf16(0, zero, 0, zero, 1, c, false, false)[7];""")
    x = np.arange(-16, 48, dtype=np.float32)
    assert launch("gfx1250", text, x.copy()).tolist() == [*(32 - abs(x[:32])), *-x[:32]]


@pytest.mark.parametrize(
    ("family", "body", "message"),
    [
        ("gfx942", "__builtin_amdgcn_s_barrier();", "without a release fence"),
        ("gfx942", "x[0] = __builtin_amdgcn_cvt_pk_fp8_f32(241.0f, 0, 0, false);", "mode register"),
        (
            "gfx1100",
            "Vector<_Float16, 16> a = (_Float16)(float)t; Vector<float, 8> c = 0;"
            "__builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, a, c);",
            "different copies of A",
        ),
    ],
)
def test_faults(family, body, message):
    with pytest.raises(tc.DeviceError, match=message):
        launch(family, kernel(body), np.zeros(64, np.float32))


def test_bank_conflicts_are_counted():
    text = kernel("((float *)shared_memory)[t * (int)x[0]] = 1;")
    for stride, added in ((1, 0), (2, 2), (32, 62), (33, 0)):
        launch("gfx942", text, np.full(1, stride, np.float32))
        cycles = count_bank_cycles(shared_accesses(find_vendor("hip", "gfx942")), find_target("gfx942").banks)
        assert (cycles.least, cycles.added) == (2, added)
