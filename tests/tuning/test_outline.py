"""Which kernels take an entry of the results file, in this release and from earlier ones."""

import runpy
from pathlib import Path

import pytest

import tilecast as tc
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.call import Call
from tilecast.runtime.tuned import tuned, tuning_key
from tilecast.targets import find_target, target_names, target_options
from tilecast.tuning.outline import outline

TEXT = """import tilecast as tc
@tc.kernel
def k(x, w, n):
    y = tc.empty(x.shape, x.dtype)
    for i in tc.grid(len(x)):
        acc = x[i] * 2
        for r in tc.tiles(n):
            acc = acc + tc.sum(w[r])
        y[i] = acc
    return y
"""
VECTOR, MATRIX, HEADS = tc.spec(512, tc.float32), tc.spec((256, 256), tc.float16), tc.spec((2, 8, 512, 64), tc.float16)


@tc.function
def squared(x):
    return x * x


@tc.kernel(fast_math=True)
def assorted(x, rows, total, steps):
    """It has something of each kind that an outline names."""
    y = tc.empty(x.shape, tc.float32)
    for _, i in tc.grid(tc.each(1), x.shape[0]):
        row = x[rows[i], :].astype(tc.float32)
        for _step in range(steps):
            row = tc.where(row > 0, squared(row), tc.exp(row))
        while total[0] < 0:
            row = row + 1
        if steps > 2:
            row = tc.inline({"cuda": "-{0}"}, row, dtype=tc.float32, fallback=lambda each: -each)
        y[i, :] = tc.cumulative_sum(tc.sort(row, axis=1), axis=1)
    for j in tc.grid(x.shape[0]):
        for r in tc.tiles(x.shape[1], size=32):
            tc.atomic_add(total, (j.index,), tc.max(y[j, r], axis=1))
    return y


@tc.kernel
def widened(x):
    """Its outline names an axis of compile-time length."""
    for i in tc.grid(x.shape[0]):
        x[i] = tc.sum(x[i][:, None] * tc.arange(4)[None, :], axis=1)


STORED = [
    (widened, (VECTOR,), "opencl", "i"),
    (tc.kernels.matmul, (MATRIX, MATRIX), "cuda:sm_90a", "i"),
    (tc.kernels.softmax, (MATRIX,), "c:x86-64-v3", "i"),
    (tc.kernels.layer_norm, (MATRIX, *[tc.spec(256, tc.float16)] * 2), "wgsl", "i"),
    (tc.kernels.attention, (HEADS, HEADS, HEADS, True), "hip:gfx942", "j"),
    (assorted, (MATRIX, tc.spec(256, tc.int32), tc.spec(256, tc.float32), 3), "metal", "j"),
]


def traced(kernel, args):
    call = Call(kernel._definition, kernel._bind(args, {}), None, runs=False)
    return call.specialize(), call.arguments


@pytest.fixture
def key_of(tmp_path):
    def find(text=TEXT, n=4, target="c"):
        path = tmp_path / f"k{len(list(tmp_path.iterdir()))}.py"
        path.write_text(text)
        return tuning_key(*traced(runpy.run_path(str(path))["k"], (VECTOR, VECTOR, n)), find_target(target))

    return find


@pytest.mark.parametrize(("kernel", "args", "target", "loop"), STORED, ids=[each[0].__name__ for each in STORED])
def test_a_file_from_the_first_release_still_applies(kernel, args, target, loop, monkeypatch):
    """A failure means that users' files would be passed over. Mend the outline, and never the stored file."""
    monkeypatch.setenv("TILECAST_TUNING", str(Path(__file__).with_name("stored.json")))
    specialized, arguments = traced(kernel, args)
    found = tuned(kernel._definition, Schedule(), specialized, arguments, find_target(target))
    assert found.tiles == ((loop, 16),), outline(specialized.variant.trace.program)


def test_edits_that_leave_the_work_alone_keep_the_key(key_of):
    for old, new in [
        ("acc", "total"),
        ("w", "weights"),
        ("@tc", "\n\n# A comment.\n@tc"),
        ("    y = tc", "    assert n >= 0\n    y = tc"),
        ("* 2", "* 3"),
        ("x[i] * 2", "x[i].astype(tc.float32) * 2"),
    ]:
        assert key_of(TEXT.replace(old, new)) == key_of(), new
    assert key_of(n=10**6) == key_of()


def test_other_loops_or_other_work_change_the_key(key_of):
    edits = [
        ("r in tc.tiles(n):\n            acc = acc + tc.sum(w[r])", "s in tc.tiles(n): acc = acc + tc.sum(w[s])"),
        ("tc.tiles(n)", "tc.tiles(n, size=8)"),
        ("tc.tiles(n)", "range(n)"),
        ("        y[i] = acc", "            y[i] = acc"),
        ("x[i] * 2", "tc.exp(x[i])"),
        ("tc.sum", "tc.max"),
        ("w[r]", "x[r]"),
        ("x[i] * 2", "x[i] * tc.sum(tc.arange(4))"),
        ("x[i] * 2", "x[i] * tc.sum(tc.arange(1024))"),
        ("x.dtype", "tc.float16"),
        ("@tc.kernel", "@tc.kernel(fast_math=True)"),
    ]
    assert len({key_of(), *(key_of(TEXT.replace(*edit)) for edit in edits)}) == len(edits) + 1


def test_an_entry_names_a_target():
    call, native = traced(tc.kernels.softmax, (MATRIX,)), find_target("c:native")
    for name in target_names():
        stored = tuning_key(*call, find_target("+".join([name, *target_options(name)]))).target
        assert stored == name or (
            name == "c:native" != stored and find_target(stored).architecture == native.architecture
        )
