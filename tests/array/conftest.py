from pathlib import Path

import pytest

from tilecast.array.launch import Launch
from tilecast.runtime.variants import Definition


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Fusion is the same on every GPU target and each compile is slow, so `sample` takes only the cases, on one."""
    for item in [] if config.getoption("--device") else items:
        device = getattr(item, "callspec", None) and item.callspec.params.get("device")
        if Path(__file__).parent in item.path.parents and device not in (None, "cpu", "interpreter"):
            is_sampled = item.originalname == "test_case" and device == "sim:cuda:sm_90a"
            item.own_markers[:] = [mark for mark in item.own_markers if mark.name != "sample"]
            item.add_marker(pytest.mark.sample if is_sampled else pytest.mark.long)


class Counts:
    """The names of the kernels that were launched or recorded, and the binaries that were asked for."""

    def __init__(self):
        self.launches, self.binaries = [], set()


@pytest.fixture
def counts(monkeypatch):
    found, submit, load = Counts(), Launch.submit, Definition.load

    def counted_submit(launch, device):
        found.launches.append(launch.definition.function.__name__)
        submit(launch, device)

    def counted_load(definition, lowered, device):
        found.binaries.add(lowered)
        return load(definition, lowered, device)

    monkeypatch.setattr(Launch, "submit", counted_submit)
    monkeypatch.setattr(Definition, "load", counted_load)
    return found
