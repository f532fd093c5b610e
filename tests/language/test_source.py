"""Finding a function's text, and noticing when what it read has changed."""

import functools
import importlib.util
import runpy
import types

import numpy as np
import pytest
from tests.language.support import define, numbers, on_tiles, run, traced

import tilecast as tc

TEXT = """\
import tilecast as tc
if True:
\t@tc.kernel
\tdef größe(x):
\t\t'''A docstring
that is not indented.'''
\t\tfor i in tc.grid(x.shape[0]):
\t\t\tü = x[i]; x[i] = ü + (
  1)
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_files_with_tabs_a_byte_order_mark_and_any_line_ends(tmp_path, encoding, newline):
    path, x = tmp_path / "k.py", np.zeros(2)
    path.write_text(TEXT, encoding=encoding, newline=newline)
    runpy.run_path(str(path))["größe"].on("interpreter")(x)
    assert x.tolist() == [1, 1]


def test_a_kernel_keeps_the_text_that_it_was_defined_with(tmp_path):
    path, x = tmp_path / "k.py", np.zeros(1)
    path.write_text(TEXT, encoding="utf-8")
    first = runpy.run_path(str(path))["größe"].on("interpreter")
    path.write_text(TEXT.replace("1)", "20)"), encoding="utf-8")
    second = runpy.run_path(str(path))["größe"].on("interpreter")
    second(x)
    first(x)
    assert x == 21


def test_a_helper_whose_file_has_changed_runs_as_it_was_loaded(tmp_path):
    path = tmp_path / "helper.py"
    path.write_text("def f(x):\n    return x + 1\n")
    helper = runpy.run_path(str(path))["f"]
    path.write_text("def f(x):\n    return x - 1\n")
    assert on_tiles(helper, np.zeros(1)) == 1


def test_a_kernel_without_source_is_refused():
    namespace = {}
    exec("def f(x): pass", namespace)
    with pytest.raises(tc.KernelError, match="the source of `f` cannot be found"):
        traced(namespace["f"], numbers(1))


def test_lambdas_on_one_line_are_told_apart():
    fs = define(
        "f = [lambda x: x if x > 0 else 1, lambda x: (lambda y: y if y > 0 else 2)(x), lambda k: lambda x: x or k]"
    )
    assert [on_tiles(f, np.float32(0)[...]) for f in (fs[0], fs[1], fs[2](3))] == [1, 2, 3]


def test_decorators_methods_partials_and_generators():
    def doubled(f):
        @functools.wraps(f)
        def wrapper(*arguments):
            return f(*arguments) * 2

        return wrapper

    class Floor:
        least = 1

        @doubled
        def __call__(self, x, more):
            return self.least if x < 0 else x + more

    def powers(x):
        yield x
        yield x * x

    def passing(f):
        return functools.wraps(f)(lambda *arguments: f(*arguments))

    floor = functools.partial(Floor().__call__, -5)

    @passing
    def f(x):
        for p in tc.grid(tc.each(2)):
            x[p] = Floor()(x[p], 3) + floor(0) + sum(powers(x[p]))

    x = np.array([-1, 2])
    run(f, x)
    assert x.tolist() == [4, 18]


def test_a_kernel_may_call_another():
    @tc.kernel
    def plus_one(x):
        y = tc.empty_like(x)
        for i in tc.grid(len(x)):
            y[i] = x[i] + 1
        return y

    assert run(lambda x: plus_one(plus_one(x)), np.zeros(2)).tolist() == [2, 2]


CHANGES = {
    "global": lambda names: names.update(SCALE=3),
    "helper": lambda names: names.update(helper=abs),
    "helper's global": lambda names: names.update(SHIFT=3),
    "dict": lambda names: names["OPTIONS"]["sizes"].append(1),
    "object": lambda names: setattr(names["settings"], "gain", 3),
    "class": lambda names: setattr(names["Limits"], "top", 3),
    "module": lambda names: setattr(names["config"], "bias", 3),
    "table": lambda names: names["TABLE"].fill(3),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_trace_notices_a_change_to_what_it_read(change):
    config = types.ModuleType("config")
    config.bias = 1
    text = """
        SCALE, SHIFT, UNUSED, OPTIONS, TABLE = 2, 1, 0, {"sizes": [1]}, np.ones(2)
        class Limits:
            top = 1
        def helper(x):
            return x + SHIFT
        def f(x):
            for i in tc.grid(x.shape[0]):
                x[i] = helper(x[i]) * SCALE + len(OPTIONS["sizes"]) + settings.gain + config.bias + Limits.top
                x[i] += tc.constant(TABLE)[0]
    """
    f = define(text, config=config, settings=types.SimpleNamespace(gain=1))
    trace = traced(f, numbers(2))
    f.__globals__["UNUSED"] = config.unused = 5
    assert trace.is_current()
    CHANGES[change](f.__globals__)
    assert not trace.is_current()


def test_a_trace_notices_a_rebound_closure():
    def f(x):
        for i in tc.grid(x.shape[0]):
            x[i] = value

    value = 1
    trace = traced(f, numbers(2))
    assert trace.is_current()
    value = 2
    assert not trace.is_current()


def test_a_comment_need_not_be_utf_8(tmp_path):
    path = tmp_path / "latin.py"
    path.write_bytes(b"# \xe9\nimport tilecast as tc\n@tc.kernel\ndef f():\n    return tc.ones(1)  # caf\xe9\n")
    spec = importlib.util.spec_from_file_location("latin", path)
    module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except SyntaxError:
        pytest.skip("this Python refuses such a file")
    path.unlink()
    assert module.f.on("interpreter")() == 1
