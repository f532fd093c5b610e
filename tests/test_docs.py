"""The manual's examples run and print what they show, and it builds as a site with no broken link."""

import re
import shlex
import sys

import pytest
from tests.processes import ROOT, python
from tests.support import define, sampled

import tilecast as tc
from tilecast.cli import main


def blocks(page, language):
    text = (ROOT / page if page == "README.md" else ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_commands(script):
    for line in script.replace("\\\n", "").splitlines():
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line, comments=True)[1:])
        assert not stop.value.code, line


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def test_the_readmes_first_example_prints_what_it_shows(capsys):
    cuda = define(blocks("README.md", "python")[0])["cuda"]
    assert capsys.readouterr().out == blocks("README.md", "text")[0]
    assert "__global__" in cuda and "#include" not in cuda


def test_the_tutorial_prints_what_it_shows(capsys):
    define("".join(blocks("tutorial.md", "python")))
    assert capsys.readouterr().out == "".join(blocks("tutorial.md", "text"))


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("api.md", "scale_kernel"),
        ("array.md", "2 launches"),
        ("checking.md", "softmax against the reference: ok"),
        ("kernels.md", ""),
        ("language.md", ""),
        ("matrix.md", ""),
        sampled("explain.md", "matmul on cuda:sm_90a"),
        sampled("simulator.md", ""),
    ],
)
def test_a_pages_examples_run(page, printed, capsys):
    """They hold assertions of their own."""
    script = "\n".join(blocks(page, "python"))
    assert "assert " in script
    define(script)
    assert printed in capsys.readouterr().out


@pytest.mark.sample
def test_the_examples_of_timing_and_tuning_run(tmp_path, monkeypatch):
    """The page's last example needs a cluster."""
    monkeypatch.setenv("TILECAST_TUNING", str(tmp_path / "tuning.json"))
    names = define("".join(blocks("tuning.md", "python")[:-1]))
    assert len(names["timing"].samples) == 20 and names["tuning"].path == tmp_path / "tuning.json"


@pytest.mark.long
def test_the_operators_example_runs():
    pytest.importorskip("torch")
    assert define(blocks("frameworks.md", "python")[-1])["x"].grad.any()


def test_the_names_that_the_manual_mentions_exist():
    manual = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))
    assert set(re.findall(r"\btc\.(\w+)", manual)) <= set(dir(tc))
    assert set(re.findall(r"\bxp\.(\w+)", manual)) <= set(tc.array.__all__)


@pytest.mark.sample
def test_the_tutorials_commands(folder, capsys):
    (folder / "layers.py").write_text("".join(blocks("tutorial.md", "python")), encoding="utf-8")
    run_commands("".join(blocks("tutorial.md", "sh")))
    assert (folder / "y.npy").exists() and "__global__" in capsys.readouterr().out


@pytest.mark.sample
def test_the_command_lines_examples(folder, capsys):
    run_commands(blocks("cli.md", "sh")[-1])
    assert (folder / "product.npy").exists() and "wgmma" in capsys.readouterr().out


@pytest.mark.sample
def test_the_site_builds(tmp_path):
    pytest.importorskip("mkdocs")
    python("-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path, cwd=ROOT)
    assert "saxpy" in (tmp_path / "tutorial" / "index.html").read_text(encoding="utf-8")
