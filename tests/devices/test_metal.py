"""The Metal device's own Python, on a mock driver."""

import gc
import sys
import weakref

import numpy as np
import pytest
from tests import contract
from tests.devices import mock_metal
from tests.semantic.test_contract import check
from tests.support import define, laid_out, long_run, same, whole

import tilecast as tc
from tilecast.devices.metal import open_device


@pytest.fixture
def gpu(monkeypatch):
    made = mock_metal.Gpu()
    for name, module in mock_metal.modules(made).items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(mock_metal, "UNRELEASED", {})
    yield made
    assert not mock_metal.UNRELEASED


@tc.kernel
def scale(x, flag, small, factor, count):
    out = tc.empty(x.shape, x.dtype)
    for i in tc.grid(x.shape[0]):
        out[i] = tc.where(flag[i], x[i] * factor, small[i] + count)
    return out


def scaled(device, **schedule):
    x, flag, small = whole(0, 37, np.float32), whole(1, 37, bool), whole(2, 37, np.int8)
    arguments = laid_out(x, "reversed"), laid_out(flag, "stepped"), laid_out(small, "offset"), 0.5, 3
    same(scale.with_schedule(**schedule).on(device)(*arguments), np.where(flag, x * 0.5, small + 3))


def _cases(*always):
    return [
        pytest.param(case, id=case[0].__name__, marks=[] if number in always else [pytest.mark.sample])
        for number, case in enumerate(contract.CASES)
    ]


@pytest.mark.parametrize("case", _cases(1, 8))
@pytest.mark.parametrize(("detail", "packed"), [long_run("", False), ("", True), long_run("apple6", False)])
def test_the_contract(gpu, case, detail, packed):
    kernel, *rest = case
    check(kernel.with_schedule(argument_buffer=packed), *rest, open_device(detail))
    assert packed != ("[[buffer(1)]]" in gpu.texts[-1])


@pytest.mark.parametrize("packed", [False, True])
def test_scalars_and_offsets_arrive(gpu, packed):
    scaled(open_device(""), argument_buffer=packed)


@pytest.mark.parametrize(("count", "bindings"), [(29, 31), (30, 1), long_run(600, 1)])
def test_arrays_past_the_last_binding_go_in_an_argument_buffer(gpu, count, bindings):
    names = [f"x{k}" for k in range(count)]
    body = "".join(f"        total = total + {name}[i]\n" for name in names)
    head = f"def add({', '.join(names)}):\n    out = tc.empty(x0.shape, x0.dtype)\n    for i in tc.grid(x0.shape[0]):\n"
    add = define(f"@tc.kernel\n{head}        total = 0\n{body}        out[i] = total\n    return out\n")["add"]
    arrays = [whole(seed, 8, np.int32) for seed in range(count)]
    same(add.on(open_device(""))(*arrays), sum(arrays))
    assert gpu.texts[-1].count("[[buffer(") == bindings


def test_two_views_of_a_written_array_are_not_bound_side_by_side(gpu):
    @tc.kernel
    def mirror(x):
        first, second = x[0], x[1]
        for i in tc.grid(x.shape[1]):
            second[i] = first[i] + 1

    x = whole(0, (2, 9), np.int32)
    mirror.on(open_device(""))(x)
    same(x[1], x[0] + 1)
    assert gpu.texts[-1].count("[[buffer(") == 1


def test_nothing_is_released_twice_where_pyobjc_knows_who_owns_it(gpu, monkeypatch):
    monkeypatch.setitem(mock_metal.METADATA["retval"], "already_retained", True)
    scaled(open_device("apple6"))


def test_a_buffer_that_is_reached_by_address_lives_until_its_command_has_run(gpu, monkeypatch):
    device, runners = open_device("apple6"), []
    prepare = device.prepare
    monkeypatch.setattr(device, "prepare", lambda *parts: runners.append(prepare(*parts)) or runners[-1])

    @tc.kernel
    def fill(x):
        for i in tc.grid(x.shape[0]):
            x[i] = 1

    fill.with_schedule(argument_buffer=True).on(device)(np.zeros(4, np.int32))
    slots = [device.allocate(16).handle]
    alive = weakref.ref(slots[0])
    runners[0](slots, 0)
    slots.clear()
    device.synchronize()
    gc.collect()
    assert alive() is None


def test_the_layout_is_tested_before_matrices_are_used(gpu):
    assert open_device("").target.name == "metal"
    gpu.swapped = True
    with pytest.warns(UserWarning, match="unknown way"):
        device = open_device("")
    assert device.target.name == "metal:apple6"
    check(*contract.CASES[0], device)
    with pytest.warns(UserWarning, match="unknown way"), pytest.raises(tc.DeviceError, match="cannot run the target"):
        open_device("metal")


def test_the_target_follows_the_family(gpu):
    gpu.family = 1006
    assert open_device("").target.name == "metal:apple6"
    gpu.family = 1005
    with pytest.raises(tc.DeviceError, match="family 6"):
        open_device("")
    gpu.macos = (13, 6)
    with pytest.raises(tc.DeviceError, match="macOS 14"):
        open_device("")


def test_failures_are_device_errors(gpu):
    @tc.kernel
    def broken(x):
        for i in tc.grid(x.shape[0]):
            x[i] = tc.inline({"metal": "no_such_function({0})"}, x[i], dtype=x.dtype)

    device = open_device("")
    with pytest.raises(tc.DeviceError, match=r"(?s)cannot compile `broken`.*no_such_function.*\.metal"):
        broken.on(device)(np.ones(4, np.float32))
    with pytest.raises(tc.DeviceError, match="no kernel named absent"):
        device._gpu.compile(gpu.texts[0], "layout", ["absent"])
    with pytest.raises(tc.DeviceError, match="no room"):
        device.allocate(1 << 25)
    with pytest.raises(tc.DeviceError, match="no metal:1"):
        open_device("1")
    gpu.lost = True
    with pytest.raises(tc.DeviceError, match="`scale` failed on Mock GPU: GPU Hang"):
        scaled(device)


def test_times_come_from_the_command_buffers(gpu):
    kernel, arguments, *_ = contract.CASES[-1]
    assert kernel.on(open_device("")).benchmark(*arguments, rounds=2).samples == (0.25, 0.25)


@pytest.mark.parametrize(("platform", "hint"), [("linux", "sim:metal"), ("darwin", r"pip install .*\[metal\]")])
def test_a_missing_driver_names_the_way_out(monkeypatch, platform, hint):
    monkeypatch.setitem(sys.modules, "Metal", None)
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(tc.DeviceError, match=hint):
        open_device("")
