"""Compiling a search's next schedules ahead of their trials."""

import os
import select
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import tilecast as tc
from tilecast.devices import find_device
from tilecast.lowering.schedule import Schedule
from tilecast.runtime import compilers, tune
from tilecast.runtime.compilers import Compilers, spare_cores
from tilecast.runtime.rehearsal import Rehearsal
from tilecast.toolchain import nvrtc
from tilecast.tuning.search import Outcome

DEVICE = "sim:cuda:sm_80"
HANGS, CRASHES, FAILS = 512, 1024, 2048
X = np.arange(5000, dtype=np.float32)


@tc.kernel
def scale(x, factor, function=lambda value: value):
    for i in tc.grid(x.shape[0]):
        x[i] = function(x[i] * factor)


def tiles(size):
    return Schedule((("i", size),))


def source(size):
    return scale.with_schedule(tiles={"i": size}).source("cuda:sm_80", X, 2.0)


def moody(texts, folder, text, name):
    """Stands for a compiler, and leaves a file for each text that it finishes."""
    if text == texts[HANGS]:
        time.sleep(600)
    if text == texts[CRASHES]:
        os._exit(3)
    assert text != texts[FAILS]
    Path(folder, f"{name}-{os.getpid()}-{time.monotonic_ns()}").write_text(text)


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.setenv("TILECAST_TUNING", str(tmp_path / "tuning.json"))
    texts = {size: source(size) for size in (HANGS, CRASHES, FAILS)}
    monkeypatch.setattr(find_device(DEVICE), "compiler", partial(moody, texts, tmp_path))
    return find_device(DEVICE)


def rehearsal():
    return Rehearsal.of(scale._definition, scale._bind((X, 2.0), {}))


def test_the_compiled_text_is_the_trials(gpu, tmp_path, monkeypatch):
    pytest.importorskip("cuda.bindings")
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path / "cache"))
    gpu.compiler = partial(nvrtc.compile_cubin, architecture="sm_80")
    with Compilers(rehearsal(), gpu, 1, 300) as pool:
        assert pool.first_ready([tiles(256)], time.monotonic() + 300) == tiles(256)
    monkeypatch.setattr(nvrtc, "_compile", None)
    assert nvrtc.compile_cubin(source(256), "sm_80", name="scale").registers


def test_a_slow_compile_holds_up_no_other_and_ends_with_the_search(gpu):
    with Compilers(rehearsal(), gpu, 2, 600) as pool:
        assert pool.first_ready([tiles(HANGS), tiles(256)], time.monotonic() + 300) == tiles(256)
        assert pool.first_ready([tiles(HANGS)], time.monotonic() + 0.1) is None
    assert [child._process.poll() is not None for child in pool._children] == [True, True]


def hold_a_pipe(pipe, text, name):
    """Stands for a compiler that runs a program which hangs, and keeps a temporary folder."""
    subprocess.run(["sh", "-c", 'exec > "$1"; echo "$2"; sleep 600', "sh", pipe, tempfile.mkdtemp()], check=True)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no groups of processes")
def test_a_compilers_own_programs_and_files_end_with_it(gpu, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    gpu.compiler = partial(hold_a_pipe, tmp_path / "pipe")
    with ExitStack() as stack:
        with Compilers(rehearsal(), gpu, 1, 600) as pool:
            pool.start([tiles(256)])
            pipe = stack.enter_context(open(tmp_path / "pipe"))
            folder = Path(pipe.readline().strip())
            assert folder.is_dir()
        assert select.select([pipe], [], [], 60)[0] and not pipe.read() and not folder.exists()


def test_no_compiler_works_for_a_cache_that_trials_cannot_read(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("TILECAST_THREADS", "4")
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path / "cache"))
    assert spare_cores(gpu) == 2
    (tmp_path / "cache").chmod(0o777)
    assert spare_cores(gpu) == 0


def test_schedules_that_ruin_a_compiler_still_reach_their_trials(gpu, tmp_path):
    with Compilers(rehearsal(), gpu, 1, 300) as pool:
        for size in CRASHES, FAILS, HANGS, 256:
            pool._timeout = 0.1 if size == HANGS else 300
            assert pool.first_ready([tiles(size)], time.monotonic() + 300) == tiles(size)
    assert len(pool._children) == 3
    assert [file.read_text() for file in tmp_path.glob("scale-*")] == [source(256)]


def test_a_search_tries_each_schedule_once_it_is_compiled(gpu, tmp_path, monkeypatch):
    def run_trials(batch):
        for number, schedule in enumerate(islice(batch.schedules, 5)):
            text = scale._definition.lower(rehearsal().specialized, gpu.target, schedule).source.text
            is_compiled = text in [file.read_text() for file in tmp_path.glob("scale-*")]
            yield Outcome(schedule, 1.0, 1.0, None if is_compiled or number == 0 else "not compiled")

    gpu.compiler = partial(moody, dict.fromkeys((HANGS, CRASHES, FAILS)), tmp_path)
    monkeypatch.setattr(tune, "run_trials", run_trials)
    monkeypatch.setenv("TILECAST_THREADS", "4")
    tuning = scale.on(DEVICE).with_schedule(tiles={"i": 128}).tune(X, 2.0, budget=300)
    assert len({str(trial.schedule) for trial in tuning.trials}) == 5 and not tuning.skipped
    assert tuning.trials[0].schedule["tiles"] == {"i": 128}


@pytest.mark.parametrize(("cores", "spare"), [(1, 0), (2, 0), (4, 2), (64, 6)])
def test_compilers_leave_two_cores_and_never_disturb_the_cpus_timings(cores, spare, gpu, monkeypatch):
    monkeypatch.setattr(compilers, "thread_count", lambda: cores)
    assert (spare_cores(gpu), spare_cores(find_device("cpu"))) == (spare, 0)
