"""A kernel follows changes to what it reads, also through code that Python runs for it."""

import cProfile
import sys
import weakref
from collections import deque
from functools import partial
from types import ModuleType

import numpy as np
import pytest
from tests.language.support import define, traced

import tilecast as tc
import tilecast.array as xp


class Scale:
    __slots__ = ("factor",)

    def apply(self, x):
        return x * self.factor


class NamedScale(Scale):
    __slots__ = ("name",)


def reading(get, key):
    return lambda x: x * get(key)


@pytest.mark.parametrize("route", ["method", "partial", "inherited slot", "built-in method", "deque"])
def test_a_change_behind_a_function_is_seen(route):
    @tc.kernel
    def mapped(x, function):
        y = tc.empty(x.shape, x.dtype)
        for i in tc.grid(x.shape[0]):
            y[i] = function(x[i])
        return y

    scale, named, table, queue = Scale(), NamedScale(), {}, deque()
    function = {
        "method": scale.apply,
        "partial": partial(Scale.apply, scale),
        "inherited slot": lambda x: named.apply(x),
        "built-in method": reading(table.get, "factor"),
        "deque": lambda x: x * queue[-1],
    }[route]
    for factor in (2, 2, 3):
        scale.factor = named.factor = table["factor"] = factor
        queue.append(factor)
        assert mapped.on("interpreter")(np.ones(1, np.float32), function) == factor


ROUTES = """
    import contextlib, dataclasses, functools, operator, typing
    SCALE, unused = 1, 0
    def scaled(v):
        return v * SCALE
    def imported(v):
        from settings import scale
        return v * scale
    @contextlib.contextmanager
    def managed():
        yield SCALE
    def entered(v):
        with managed() as scale:
            return v * scale
    class Descriptor:
        def __get__(self, instance, owner):
            return SCALE
    class Base:
        def __getitem__(self, key):
            return self.read()
        def read(self):
            return SCALE
    class Config(Base):
        def __mul__(self, v):
            return v * SCALE
    class Described:
        scale = Descriptor()
    class Pipe:
        def __or__(self, function):
            return function(1)
    class Dispatch:
        def __getitem__(self, kind):
            return getattr(self, f"read_{kind}")()
        def read_it(self):
            return SCALE
    class Plain:
        unused = 1
        def __init__(self):
            self.k = SCALE
        @property
        def scale(self):
            return SCALE * self.unused
        def never_called(self):
            return unused
    @dataclasses.dataclass
    class Record:
        k: int = dataclasses.field(default_factory=lambda: SCALE)
    class Pair(typing.NamedTuple):
        a: int
        @property
        def scale(self):
            return SCALE
    config, described, pipe, dispatch, plain, pair = Config(), Described(), Pipe(), Dispatch(), Plain(), Pair(1)
    def g(v):
        return {}
    def f(x):
        for i in tc.grid(len(x)):
            x[i] = g(x[i])
"""


@pytest.fixture
def settings(monkeypatch):
    module = ModuleType("settings")
    module.scale = 1
    monkeypatch.setitem(sys.modules, "settings", module)
    return module


@pytest.mark.parametrize(
    "route",
    [
        "v * plain.scale",
        "v * pair.scale",
        "v * Plain().k",
        "v * type(plain)().k",
        "v * Record().k",
        "v * config[0]",
        "config * v",
        "v * described.scale",
        "v * (pipe | scaled)",
        "v * dispatch['it']",
        "sum(map(scaled, [v]))",
        "sum(map(imported, [v]))",
        "v * sum(map(Base.read, [plain]))",
        "v * int(np.fromfunction(scaled, (2,))[1])",
        "v * getattr(settings, 'scale')",
        "v * operator.attrgetter('scale')(settings)",
        "imported(v)",
        "entered(v)",
    ],
)
def test_a_global_behind_code_that_python_runs_is_seen(route, settings):
    f = define(ROUTES.replace("{}", route), settings=settings)
    names = f.__globals__
    kernel, jitted = tc.kernel(f).on("interpreter"), xp.jit(names["g"])
    for scale in (1, 2):
        names["SCALE"] = settings.scale = scale
        kernel(x := np.ones(1, np.float32))
        assert x == scale
        assert jitted(xp.ones(1, device="interpreter")).tolist() == [scale]
    trace = traced(f, x)
    names["unused"] = settings.unused = 5
    assert trace.is_current()


def test_jit_sees_the_globals_of_its_arguments_and_kernels(settings):
    f = define(ROUTES.replace("{}", "scaled(v)"))
    names, kernel = f.__globals__, tc.kernel(f)
    method, launch = xp.jit(lambda x, owner: x * owner.scale), xp.jit(lambda x: kernel(x))
    for scale in (1, 2):
        names["SCALE"] = scale
        launch(x := method(xp.ones(1, device="interpreter"), names["plain"]))
        assert x.tolist() == [scale**2]


def test_a_branch_that_the_tracer_passed_by_is_not_watched():
    f = define(ROUTES.replace("{}", "max(v, plain.k) if isinstance(plain.k, int) else scaled(v)"))
    trace = traced(f, np.ones(1))
    f.__globals__["SCALE"] = 2
    assert trace.is_current()


def test_other_installed_packages_are_not_searched(settings):
    settings.__file__ = "/lib/site-packages/settings.py"
    exec("class Foreign:\n    def __neg__(self):\n        return scale", vars(settings))
    f = define(ROUTES.replace("{}", "v * -foreign"), foreign=settings.Foreign())
    trace = traced(f, np.ones(1))
    settings.scale = 2
    assert trace.is_current()


def test_watching_works_under_a_profiler():
    f = define(ROUTES.replace("{}", "v * plain.scale"))
    with cProfile.Profile():
        trace = traced(f, np.ones(1))
    f.__globals__["SCALE"] = 2
    assert not trace.is_current()


STEP, LARGE, VOCABULARY = 0, np.zeros(1 << 20), dict.fromkeys(range(100_000))


class Busy:
    """Its methods name things that are large or change often, and no kernel runs them."""

    made, scale = 0, 2.0

    def __init__(self):
        Busy.made += 1

    def __repr__(self):
        return f"at {STEP}"

    def __len__(self):
        return len(LARGE) + len(VOCABULARY) + len(GONE)


GONE = weakref.proxy(Busy())


def test_methods_that_never_run_cost_no_retrace_and_no_comparison(monkeypatch):
    busy = Busy()

    @tc.kernel
    def fill(x):
        for i in tc.grid(x.shape[0]):
            x[i] = getattr(busy, "scale", 1.0)

    x = np.zeros(3, np.float32)
    fill.on("interpreter")(x)
    monkeypatch.setattr(sys.modules[__name__], "STEP", 1)
    monkeypatch.setitem(VOCABULARY, 0, 1)
    monkeypatch.setattr("tilecast.language.trace", None)
    LARGE[0] += 1
    Busy()
    fill.on("interpreter")(x)
    assert x.tolist() == [2, 2, 2]


def first_of_large():
    try:
        return float(LARGE[0])
    finally:
        pass


def test_a_large_array_that_a_helper_run_by_python_names_is_compared():
    @tc.kernel
    def fill(x):
        for i in tc.grid(x.shape[0]):
            x[i] = first_of_large()

    x, jitted = np.zeros(1, np.float32), xp.jit(lambda v: v * first_of_large())
    for LARGE[0] in (3, 4):
        fill.on("interpreter")(x)
        assert x.tolist() == jitted(xp.ones(1, device="interpreter")).tolist() == [LARGE[0]]
