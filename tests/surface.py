"""Lists what a release promises to keep. After a deliberate change: `python -m tests.surface > tests/surface.txt`."""

import dataclasses
import importlib
import importlib.util
import inspect
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import typer
from tests.processes import ROOT

import tilecast as tc
from tilecast.cli.commands import app
from tilecast.devices import device_names
from tilecast.lowering.schedule import Schedule
from tilecast.targets import target_names, target_options
from tilecast.tuning import results

MODULES = ("tilecast", "tilecast.array", "tilecast.kernels", "tilecast.matrix")

# What public functions give. Users do not name most of these classes, but they do name their members.
CLASSES = {
    "array.core": "Array",
    "array.jitted": "Jitted",
    "explain": "Explanation",
    "explain.facts": "TargetFacts LaunchFacts Product Remark Tile",
    "export": "Export",
    "matrix": "Instruction Selection",
    "runtime.benchmark": "Timing",
    "runtime.check": "Report Verdict",
    "runtime.comparison": "Difference",
    "runtime.kernel": "Kernel",
    "runtime.tune": "Tuning",
    "tuning.search": "Trial",
}


def parameters(item):
    """A function's parameters and plain defaults, or nothing for a class or a constant."""
    if not inspect.isfunction(inspect.unwrap(item)):
        return ""

    def bare(parameter):
        default = parameter.default
        is_plain = default is parameter.empty or isinstance(default, None | int | float | str | tuple)
        shown = default if is_plain else default.name if isinstance(default, np.dtype) else ...
        return parameter.replace(annotation=parameter.empty, default=shown)

    return str(inspect.Signature([bare(each) for each in inspect.signature(item).parameters.values()]))


def names(module):
    found = importlib.import_module(module)
    return [f"{name}{parameters(getattr(found, name))}" for name in sorted(found.__all__)]


def members():
    for module, classes in CLASSES.items():
        for name in classes.split():
            kind = getattr(importlib.import_module(f"tilecast.{module}"), name)
            for member in sorted({*dir(kind), *getattr(kind, "__dataclass_fields__", ())}):
                if not member.startswith("_"):
                    yield f"{name}.{member}{parameters(getattr(kind, member, None))}"
    yield from (f"Error.{member}" for member in sorted(vars(tc.Error(""))))


def commands():
    whole = typer.main.get_command(app)
    for name, command in [("", whole), *sorted(whole.commands.items())]:
        options = [option for each in command.params for option in each.opts if option.startswith("-")]
        yield " ".join(filter(None, ["tilecast", name, *options]))


def variables():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    return sorted(set(re.findall(r'"(TILECAST_\w+)"', " ".join(re.findall(r"environ.*", source)))))


def targets():
    yield from (" +".join([name, *target_options(name)]) for name in target_names())


def fields(item, path, keyed=()):
    """The paths of a JSON value's leaves. The objects at the paths in `keyed` have keys that are data."""
    if isinstance(item, list):
        return {each for value in item for each in fields(value, f"{path}[]", keyed)} or {f"{path}[]"}
    if not isinstance(item, dict):
        return {path}
    parts = (fields(value, f"{path}.{'*' if path.endswith(keyed) else key}", keyed) for key, value in item.items())
    return set().union(*parts)


def manifest():
    with tempfile.TemporaryDirectory() as folder:
        tc.kernels.rms_norm.export(folder, tc.spec((8, 8), tc.float32), tc.spec(8, tc.float32))
        contents = json.loads(Path(folder, "manifest.json").read_text(encoding="utf-8"))
    yield f"format {contents['format']} version {contents['version']}"
    yield from sorted(each[1:] for each in fields(contents, "", (".launchers", ".files", ".constants")))


def tuning_file():
    key, record = results.Key("matmul", "c", "float32[8,8]", "0123"), results.Record(Schedule((("i", 8),)), 1.5)
    with tempfile.TemporaryDirectory() as folder:
        results.keep(Path(folder, "tuning.json"), key, record)
        contents = json.loads(Path(folder, "tuning.json").read_text(encoding="utf-8"))
    yield f"format {contents['format']}"
    yield from sorted(each[1:] for each in fields(contents, "", (".tiles",)))


def sections():
    return {
        **{module: names(module) for module in MODULES},
        "members": list(members()),
        "schedule keys": [each.name for each in dataclasses.fields(Schedule)],
        "commands": list(commands()),
        "environment variables": variables(),
        "targets": list(targets()),
        "devices": [name for name in device_names() if not name.startswith("sim:")],
        "manifest.json": list(manifest()),
        "tuning.json": list(tuning_file()),
    }


if __name__ == "__main__":
    print("\n\n".join("\n".join([f"# {title}", *lines]) for title, lines in sections().items()))
