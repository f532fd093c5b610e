"""The public names and the stored formats. Each is a promise, so it is listed in surface.txt and in the manual."""

import importlib
import inspect
import re

import pytest
from tests import surface
from tests.processes import ROOT

import tilecast as tc
from tilecast.cli import main

PAGES = {path.name: path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md")}
PROMISED = {
    title: lines
    for section in (ROOT / "tests" / "surface.txt").read_text(encoding="utf-8").removeprefix("# ").split("\n\n# ")
    for title, *lines in [section.splitlines()]
}


def words(text):
    return set(re.findall(r"(?<!\w)(?:--?[a-z][a-z-]*|[A-Za-z_]\w*)", text))


def code_in(*pages):
    text = "".join(PAGES[page] for page in pages or PAGES)
    return words(" ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)))


def test_the_surface_is_the_one_that_was_promised():
    assert surface.sections() == PROMISED


@pytest.mark.parametrize("module", ["tilecast", "tilecast.kernels", "tilecast.matrix"])
def test_the_manual_has_each_name(module):
    """The Array API standard describes `tilecast.array`."""
    assert {line.partition("(")[0] for line in PROMISED[module]} - code_in() == set()


def test_the_manual_has_each_member_and_its_parameters():
    members = " ".join(line.partition(".")[2] for line in PROMISED["members"])
    assert words(members) - {"self"} - code_in() == set()
    for name in (name for name in dir(tc.kernels.matmul) if not name.startswith("_")):
        assert getattr(tc.Kernel, name).__doc__ and f"kernel.{name}(" in PAGES["api.md"]


@pytest.mark.parametrize(
    ("section", "pages"),
    [
        ("schedule keys", ["api.md"]),
        ("commands", ["cli.md", "matrix.md"]),
        ("environment variables", ["api.md"]),
        ("devices", ["api.md"]),
        ("manifest.json", ["export.md"]),
        ("tuning.json", ["tuning.md"]),
    ],
)
def test_a_page_has_each_word(section, pages):
    assert words(" ".join(PROMISED[section])) - code_in(*pages) == set()


def test_each_command_has_its_row():
    assert [line for line in PROMISED["commands"][1:] if f"| `{line.split()[1]}`" not in PAGES["cli.md"]] == []


def test_the_package_lists_nothing_else():
    assert set(dir(tc)) - set(tc.__all__) == {"array", "kernels", "matrix"}
    assert not hasattr(tc, "Definition")
    for module in (tc.array, tc.kernels, tc.matrix):
        assert dir(module) == sorted(module.__all__)
    with pytest.raises(tc.KernelError, match="not made by calling its class"):
        tc.Kernel(len)


@pytest.mark.parametrize("module", surface.MODULES)
def test_each_function_has_a_docstring(module):
    found = importlib.import_module(module)
    items = [getattr(found, name) for name in found.__all__]
    assert [each for each in items if inspect.isfunction(each) and not each.__doc__] == []


def test_the_command_gives_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"tilecast {tc.__version__}\n"


@pytest.mark.sample
def test_the_names_for_pytorch():
    pytest.importorskip("torch")
    assert surface.names("tilecast.torch") == ["custom_op(name, kernel, /, *args, backward=None, **kwargs)"]
    assert "custom_op(name, kernel, *args, backward=None, **kwargs)" in PAGES["frameworks.md"]
