import json
import os
import time
from dataclasses import asdict, replace

import pytest
from tests.limits import skip_what_is_absent

import tilecast as tc

torch = pytest.importorskip("torch")

from benchmarks import report, supervise, timing, variations, workloads  # noqa: E402
from benchmarks.cases import CASES  # noqa: E402
from benchmarks.measure import Settings, make, measure  # noqa: E402
from benchmarks.model import Call, Case  # noqa: E402

SMALL = [
    workloads.gemm(tc.bfloat16, 9, 33, 20),
    workloads.linear(tc.bfloat16, 9, 33, 20),
    workloads.matrix_vector(tc.bfloat16, 33, 20),
    workloads.int4_linear(1, 33, 64, 32),
    workloads.attention(tc.bfloat16, 2, 2, 19, 16, causal=True),
    workloads.attention(tc.float32, 1, 2, 19, 16, causal=False),
    workloads.softmax(tc.bfloat16, 5, 33, against="copy"),
    workloads.layer_norm(tc.float32, 5, 33, against="PyTorch"),
    workloads.rms_norm(tc.bfloat16, 5, 33),
    workloads.gelu(tc.bfloat16, 5, 33, fast_math=True),
    workloads.cold_compile(tc.float32),
    variations.scaled_residual(9, 33, 20),
    variations.wide_residual(9, 33, 20),
    variations.normed_linear(9, 33, 20),
    variations.gathered_linear(9, 33, 20),
    variations.windowed_attention(4, 2, 19, 16, 7),
    variations.alibi_attention(2, 19, 16),
    variations.capped_attention(2, 19, 16),
    variations.biased_attention(2, 19, 16),
    variations.document_attention(2, 19, 16, 7),
    variations.exact_attention(2, 19, 16),
]


@pytest.mark.parametrize("workload", SMALL, ids=lambda workload: workload.name)
def test_kernels_and_rivals_agree_with_the_reference(workload, monkeypatch):
    monkeypatch.setattr(timing, "_wait_for_idle_threads", lambda: None)
    calls = {name: replace(call, kernel=call.kernel.on("interpreter")) for name, call in workload.calls.items()}
    result = measure(Case(replace(workload, calls=calls)), Settings("cpu", 1, ({"stages": 2},)), {}, lambda _: None)
    assert [entry.failure for entry in result.entries] == [None] * len(result.entries)
    assert all(entry.ratio > 0 for entry in result.entries)
    assert ("stages=2" in "".join(report.lines(result))) == (workload.timing == "device")


def test_a_device_with_memory_of_its_own_is_checked_and_timed():
    skip_what_is_absent("webgpu:wgsl")
    case = Case(workloads.softmax(tc.bfloat16, 5, 32, against="copy"))
    result = measure(case, Settings("webgpu", 2), {}, lambda _: None)
    assert [entry.failure for entry in result.entries] == [None] * len(result.entries)
    assert all(entry.ratio > 0 for entry in result.entries)


def test_compiling_ahead_gives_the_text_that_a_call_needs():
    workload = workloads.gemm(tc.float8_e4m3fn, 64, 64, 128)
    ahead = [supervise._stand_in(make(operand, "meta")) for operand in workload.operands]
    real = [make(operand, "cpu") for operand in workload.operands]
    source = workload.calls["library"].kernel.source
    assert source("cuda:sm_90a", *ahead) == source("cuda:sm_90a", *real)


def test_a_failing_contender_costs_only_its_own_figure(tmp_path):
    contenders = {
        "wrong": torch.sub,
        "crashes": lambda *_: os._exit(3),
        "raises": lambda *_: 1 / 0,
        "hangs": lambda *_: time.sleep(600),
        "right": torch.add,
    }
    workload = replace(
        workloads.launch(preallocated=False), calls={name: Call(run) for name, run in contenders.items()}
    )
    broken = replace(workload, name="broken", reference=None)
    first, second = supervise.run_cases([Case(broken), Case(workload, 0.2)], Settings("cpu", 2, timeout=3))
    assert "TypeError" in first.failure
    _, wrong, crashes, raises, hangs, right = second.entries
    assert "wrong result" in wrong.failure and "code 3" in crashes.failure and "hung" in hangs.failure
    assert "ZeroDivisionError" in raises.failure and wrong.seconds is None and right.ratio > 0

    second.entries.reverse()
    (tmp_path / "r.json").write_text(json.dumps({"machine": {"name": "M"}, "results": [asdict(first), asdict(second)]}))
    _, failed, measured = report.markdown(tmp_path / "r.json")
    assert "| failed |" in failed and f"| {right.ratio:.2f}" in measured and "| hangs failed, raises failed" in measured
    pytest.importorskip("matplotlib")
    report.plot([tmp_path / "r.json"], tmp_path / "r.svg")
    assert "launch-allocating / torch.add" in (tmp_path / "r.svg").read_text()


def test_case_names_are_distinct():
    for cases in CASES.values():
        assert len({case.workload.name for case in cases}) == len(cases)
