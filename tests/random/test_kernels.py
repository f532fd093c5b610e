"""Random kernels on each device, against the results that the language allows.

The interpreter is one of those devices, so wherever a result has one right value, all of them agree with it exactly.
For a longer run: `pytest tests/random -n auto --kernels 2000 --seed 1 --device cpu,sim:cuda:sm_90a`.
"""

import re
from contextlib import suppress
from functools import lru_cache

import pytest
from tests.limits import has_wide_atomics
from tests.random.generator import cases
from tests.random.harness import expectation, fault, script, shrink, within_limits
from tests.random.intervals import Undecided

from tilecast.devices import find_device

BATCH = 10
BATCHES = {"default": range(3), "sample": range(3, 5), "long": range(5, 50)}
SECONDS_TO_SHRINK = 20
# Their CPU drivers take seconds to compile a kernel, so unless --kernels asks for more, each runs only these batches.
SHARES = {"webgpu:wgsl": range(10), "webgpu": range(5), "opencl": range(10)}


def pytest_generate_tests(metafunc):
    if "batch" in metafunc.fixturenames:
        count = metafunc.config.getoption("--kernels")
        tiers = {"default": range(-(-count // BATCH))} if count else BATCHES
        marks = {tier: [] if tier == "default" else [getattr(pytest.mark, tier)] for tier in tiers}
        metafunc.parametrize("batch", [pytest.param(k, marks=marks[tier]) for tier in tiers for k in tiers[tier]])


@lru_cache(maxsize=4)
def drawn(seed):
    """A batch of kernels, each with its expected results."""
    batch = []
    for case in cases(seed, 4 * BATCH):
        with suppress(Undecided):
            batch.append((case, expectation(case)))
        if len(batch) == BATCH:
            return batch
    raise AssertionError("too few of the kernels have one right answer")


def test_batch(device, batch, request, tmp_path, monkeypatch):
    if batch not in SHARES.get(device, [batch]) and not request.config.getoption("--kernels"):
        pytest.skip(f"{device} compiles too slowly to run every batch")
    if device.startswith("opencl") and "Portable" in find_device(device).hardware.platform.name:
        monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-cl-opt-disable")  # PoCL optimises some kernels for minutes
    failures = []
    for number, (case, expected) in enumerate(drawn(f"{request.config.getoption('--seed')}.{batch}")):
        if (fitted := within_limits(case, device)) != case:
            try:
                case, expected = fitted, expectation(fitted)
            except Undecided:
                continue
        # The script is written first, so that it outlives a crash.
        path = tmp_path / f"kernel_{number}.py"
        path.write_text(script(case, device, "the process did not survive"))
        message = fault(case, expected, device)
        if message and (has_wide_atomics(device) or not re.search(r"Unsupported.*atomics on u?int64", message)):
            case, message = shrink(case, device, message, SECONDS_TO_SHRINK)
            path.write_text(script(case, device, message))
            failures.append(f"# {path}\n{path.read_text()}")
        else:
            path.unlink()
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
