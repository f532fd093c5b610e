"""What WGSL and WebGPU lack, and how the device fails."""

import numpy as np
import pytest
from tests import contract
from tests.limits import skip_what_is_absent
from tests.semantic import test_contract
from tests.support import check_expressions, define, on_numpy, same, whole

import tilecast as tc
from tilecast.devices import find_device
from tilecast.devices.webgpu import options


@pytest.fixture
def core():
    skip_what_is_absent("webgpu:wgsl")
    return find_device("webgpu:wgsl")


@tc.kernel
def copy(x, out):
    for i in tc.grid(x.shape[0]):
        out[i] = x[i]


@tc.kernel
def add(x, y, out):
    for i in tc.grid(x.shape[0]):
        out[i] = x[i] + y[i]


def test_narrow_stores_leave_their_neighbours(core):
    for dtype in (tc.int8, tc.float16, tc.bool):
        for place in (slice(1, 302), slice(3, 604, 2)):
            x, whole_out = whole(0, 301, dtype), whole(1, 607, dtype)
            want = whole_out.copy()
            want[place] = x
            tc.kernel(_copy_into).on(core)(x, whole_out, place.start, place.step or 1)
            same(whole_out, want)


def _copy_into(x, out, start, step):
    for i in tc.grid(x.shape[0]):
        out[start + i.index * step] = x[i]


def test_one_of_several_stores_to_a_byte_wins(core):
    @tc.kernel
    def scatter(x, out):
        for i in tc.grid(x.shape[0]):
            out[i.index // 8] = x[i]

    out = np.zeros(64, np.uint8)
    scatter.on(core)(np.tile(1 << np.arange(8, dtype=np.uint8), 64), out)
    assert (np.bitwise_count(out) == 1).all()


def test_more_arrays_than_bindings(core):
    kinds = [tc.float32, tc.int8, tc.int64, tc.float16, tc.int32, tc.uint16] * 2
    names = ", ".join(f"x{k}" for k in range(len(kinds)))
    lines = [f"        x{k}[i] = x{k}[i] + x{k + 6}[i]" for k in range(6)] + ["        tc.atomic_max(top, (0,), x4[i])"]
    text = "\n".join(["@tc.kernel", f"def many({names}, top):", "    for i in tc.grid(x0.shape[0]):", *lines, ""])
    arrays, top = [whole(seed, 37, dtype) for seed, dtype in enumerate(kinds)], np.full(1, -99, np.int32)
    wanted = [a + b for a, b in zip(arrays, arrays[6:])]
    define(text)["many"].on(core)(*arrays, top)
    for got, want in zip(arrays, wanted):
        same(got, want)
    assert top[0] == wanted[4].max()


def test_more_groups_than_an_axis_holds(core):
    @tc.kernel
    def count(out):
        for i in tc.grid(tc.tiles(out.shape[0], size=2)):
            out[i] = out[i] + i.index

    out = np.ones(2 * 65537 - 1, np.int32)
    count.on(core)(out)
    same(out, np.arange(1, out.size + 1, dtype=np.int32))


def test_one_array_passed_twice(core):
    x, out = whole(0, 37, np.int16), np.zeros(37, np.int16)
    add.on(core)(x, x, out)
    add.on(core)(out, x, out)
    same(out, 3 * x)


def test_barriers_under_conditions_that_come_from_memory(core):
    @tc.kernel
    def halve(x, rounds):
        for p in tc.grid(tc.each(x.shape[0])):
            row = x[p, :]
            while tc.max(row) > 8:
                row = row // 2
            for _ in range(rounds[p]):
                if tc.sum(row) % 2 == 1:
                    row = row + tc.min(row)
            x[p, :], rounds[p] = row, 0

    x, rounds = whole(0, (3, 201), np.int32, 10, 999), np.array([0, 2, 3], np.int64)
    want = x.copy()
    halve.on("interpreter")(want, rounds.copy())
    halve.on(core)(x, rounds)
    same(x, want)


def test_drivers_do_not_rearrange_floats(core):
    x = np.array([np.inf, -np.inf, np.nan, 0.3, -0.0, 1e30, 3e38], np.float32)
    expressions = """
        x - x
        x * 0
        x + 0.0
        (x + 4096.0) - 4096.0
        x * 1e20 * 1e-20
        x != x
        ~(x < 1)
        tc.where(x < 1, x, 1.0)
    """
    check_expressions(core, on_numpy(expressions, x=x), signed_zero=True, x=x)


@pytest.mark.parametrize("case", [contract.CASES[k] for k in (2, 3, 9)], ids=lambda case: case[0].__name__)
def test_contract_kernels(core, case):
    test_contract.check(*case, core)


def test_whole_words_of_bools(core):
    x, out = whole(0, 2048, np.float32), np.zeros(2048, bool)
    copy.on(core)(x, out)
    same(out.view(np.uint8), (x != 0).view(np.uint8))


def test_a_large_table(core):
    data = whole(0, 70001, np.int16, -30000, 30000)

    @tc.kernel
    def look_up(places):
        table, out = tc.constant(data), tc.empty(places.shape, tc.int16)
        for i in tc.grid(places.shape[0]):
            out[i] = table[places[i]]
        return out

    places = np.append(whole(1, 99, np.int32, 0, 70001), np.int32(70000))
    same(look_up.on(core)(places), data[places])


FOR_BROWSERS = [
    test_narrow_stores_leave_their_neighbours,
    test_more_arrays_than_bindings,
    test_more_groups_than_an_axis_holds,
    test_barriers_under_conditions_that_come_from_memory,
    test_drivers_do_not_rearrange_floats,
    test_a_large_table,
]


@pytest.mark.parametrize("steps", [60000, 70000])
def test_a_long_loop_is_right_or_refused(core, steps):
    @tc.kernel
    def spin(x, steps):
        for p in tc.grid(tc.each(x.shape[0])):
            value = x[p]
            for _ in range(steps):
                value = value * 3 + 1
            x[p] = value

    x = np.zeros(2, np.uint32)
    try:
        spin.on(core)(x, steps)
    except tc.DeviceError as error:
        assert steps > 65535 and "65,535 steps" in str(error)
    else:
        assert x.tolist() == [(pow(3, steps, 1 << 33) - 1) // 2] * 2


def test_an_array_past_the_largest_binding(core, monkeypatch):
    monkeypatch.setattr(core.context, "largest", 1024)
    with pytest.raises(tc.DeviceError, match=r"4,000 bytes for `x`.* has 1,024"):
        copy.on(core)(np.zeros(1000, np.int32), np.zeros(1000, np.int8))


def test_a_drivers_compile_error_is_raised(core):
    @tc.kernel
    def broken(x):
        for i in tc.grid(x.shape[0]):
            x[i] = tc.inline({"wgsl": "no_such_function({0})"}, x[i], dtype=tc.int32)

    with pytest.raises(tc.DeviceError, match=r"(?s)could not compile broken.*no_such_function"):
        broken.on(core)(np.zeros(3, np.int32))


def test_a_lost_device_is_an_error_and_not_zeros(core):
    context = type(core.context)(core.context.device.adapter)
    doomed, out = copy.on(type(core)("doomed", context, core.target)), np.zeros(3, np.int32)
    doomed(np.ones(3, np.int32), out)
    context.device.destroy()
    with pytest.raises(tc.DeviceError, match=r"(?s)WebGPU.*new process"):
        doomed(np.full(3, 2, np.int32), out)


def test_an_option_that_fails_its_trial_is_left_off(core, monkeypatch):
    monkeypatch.setattr(options, "_run", lambda context, name, cases, groups: np.zeros_like(cases))
    assert options.working_options(core.context) == []


def test_names_of_devices(core):
    assert find_device("webgpu:0:wgsl") is core
    with pytest.raises(tc.DeviceError, match="This machine has webgpu:0"):
        find_device("webgpu:99")
    with pytest.raises(tc.ArgumentError, match="Try webgpu"):
        find_device("webgpu:fast")


def test_it_is_timed_and_checked(core):
    kernel, arguments, *_ = contract.CASES[3]
    assert kernel.on(core).benchmark(*arguments, rounds=2).best > 0
    report = kernel.check(*arguments, targets=["wgsl"])
    assert report.ok and "ran" in str(report)
