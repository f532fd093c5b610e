"""The commands that take a kernel. Each imports what it needs when it runs, so that `--help` is quick."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilecast import __version__
from tilecast.cli.machine import cache, targets
from tilecast.cli.matrix import matrix
from tilecast.cli.printing import AsJson, print_json, printing_aside, report

if TYPE_CHECKING:
    from tilecast.cli.arguments import Invocation

app = typer.Typer(
    help="Compile one Python kernel into fast, readable source for CPUs and GPUs, and run it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120},
)
# A negative number looks like an option.
_kernel_command = app.command(context_settings={"ignore_unknown_options": True})

KernelName = Annotated[str, typer.Argument(metavar="KERNEL", help="FILE.py[:name] or module:name.")]
Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ARG]...",
        help="x.npy, model.safetensors:name, float16[64,128], a number, a boolean, a dtype or a function, "
        "each with an optional name=. Without any, the file's example_inputs() serves.",
        show_default=False,
    ),
]
DeviceName = Annotated[str, typer.Option("--device", help="Where to run. `tilecast targets` lists the devices.")]
Overrides = Annotated[
    str | None, typer.Option("--schedule", metavar="JSON", help='Overrides, such as {"tiles": {"i": 64}}.')
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"tilecast {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


@_kernel_command
def run(
    kernel: KernelName,
    words: Words = None,
    device: DeviceName = "cpu",
    output: Annotated[Path | None, typer.Option("-o", "--output", help="A .npy, .npz or .safetensors file.")] = None,
    schedule: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Run a kernel. Print or save its results, and the arguments that it writes."""
    from tilecast.cli import files

    output = output and output.expanduser()
    if output:
        files.require_output(output)
    with _invoke(kernel, words, schedule, output, saves_arrays=True) as call:
        outputs = call.run(device)
    stored = files.write_arrays(output, outputs) if output else {}
    described = []
    for name, array in outputs.items():
        values = array.astype(files.builtin_dtype(array.dtype), copy=False)
        entry = {"name": name, "dtype": array.dtype.name, "shape": array.shape}
        if as_json:
            described.append(entry | ({"stored_as": stored[name].name} if output else {"values": values.tolist()}))
            continue
        heading = f"{name}: {array.dtype.name}[{','.join(map(str, array.shape))}]"
        widened = f" as {stored[name].name}" if output and stored[name] != array.dtype else ""
        print(f"{heading}, written to {output}{widened}" if output else f"{heading}\n{values}")
    if as_json:
        print_json({"results": described})


@_kernel_command
def source(
    kernel: KernelName,
    words: Words = None,
    target: Annotated[str, typer.Option("--target", help="`tilecast targets` lists them.")] = "c:native",
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Write the text here.")] = None,
    emit: Annotated[
        str | None,
        typer.Option(metavar="FORM", help="source; or for HIP, assembly or code-object. Default: by -o's suffix."),
    ] = None,
    schedule: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Print a kernel's source for a target. It needs no device."""
    from tilecast.cli.forms import choose_form, compile_for

    form = choose_form(emit, target, output, as_json=as_json)
    with _invoke(kernel, words, schedule, output, runs=False) as call:
        text = call.kernel.source(target, *call.arguments.args, **call.arguments.kwargs)
    if form != "source":
        code = compile_for(target, text, call.kernel.__name__)
        if form == "code-object" and output:
            output.expanduser().write_bytes(code.image)
            return
        text = code.assembly
    if as_json:
        text = json.dumps({"kernel": call.kernel.__name__, "target": target, "source": text}) + "\n"
    if output:
        output.expanduser().write_text(text, encoding="utf-8")
    else:
        typer.echo(text.encode(), nl=False)


@_kernel_command
def check(
    kernel: KernelName,
    words: Words = None,
    target: Annotated[
        list[str] | None, typer.Option("--target", help="May repeat. Default: this machine's, sm_80 and sm_90a.")
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="FUNCTION", help="A function to check against, in place of the interpreter.")
    ] = None,
    rtol: Annotated[float | None, typer.Option(help="Replaces the tolerance that follows from the kernel.")] = None,
    atol: Annotated[float, typer.Option(help="Is added to the tolerance.")] = 0.0,
    schedule: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Check each target against the interpreter. Exit with 1 if any disagrees."""
    from tilecast.runtime.check import check

    with _invoke(kernel, words, schedule) as call:
        names, expected = _target_names(target), call.reference(reference) if reference else None
        found = check(call.kernel._definition, call.values, call.kernel._schedule, names, expected, rtol, atol)
    verdicts = [asdict(verdict) | {"ok": verdict.ok} for verdict in found]
    report(found, {"kernel": found.kernel, "ok": found.ok, "targets": verdicts}, as_json=as_json)
    raise typer.Exit(0 if found.ok else 1)


@_kernel_command
def explain(
    kernel: KernelName,
    words: Words = None,
    target: Annotated[list[str] | None, typer.Option("--target", help="May repeat. Default: c:native.")] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Also write an HTML page here.")] = None,
    schedule: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Say what a kernel compiles to, and which fast paths it misses. It needs no device."""
    with _invoke(kernel, words, schedule, output, runs=False) as call:
        found = call.kernel.explain(_target_names(target) or "c:native", *call.arguments.args, **call.arguments.kwargs)
    if output:
        output.expanduser().write_text(found.html(), encoding="utf-8")
    print(found.json() if as_json else found)


@_kernel_command
def export(
    kernel: KernelName,
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder, which may hold other exports.")],
    words: Words = None,
    target: Annotated[list[str] | None, typer.Option("--target", help="May repeat. Default: c.")] = None,
    name: Annotated[str | None, typer.Option(help="Default: the kernel's name and its arrays' dtypes.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Write nothing. Exit with 1 if the folder is stale.")] = False,
    schedule: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Write a kernel's source with a launcher, for a program that has no Python."""
    from tilecast.export import export

    names = _target_names(target) or ["c"]
    with _invoke(kernel, words, schedule, output, runs=False) as call:
        done = export(call.kernel._definition, [call.values], call.kernel._schedule, output, names, name, check=check)
    report(done, asdict(done) | {"ok": done.ok}, as_json=as_json)
    raise typer.Exit(0 if done.ok else 1)


@_kernel_command
def benchmark(
    kernel: KernelName,
    words: Words = None,
    device: DeviceName = "cpu",
    rounds: Annotated[int | None, typer.Option(help="Default: 100, or as many as fit in two seconds.")] = None,
    schedule: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Time a kernel on a device. Compiling, copying and allocating are left out."""
    from tilecast.devices import find_device
    from tilecast.runtime.benchmark import benchmark

    with _invoke(kernel, words, schedule) as call:
        timing = benchmark(call.kernel._definition, call.values, find_device(device), call.kernel._schedule, rounds)
    report(timing, asdict(timing) | {"median": timing.median, "best": timing.best}, as_json=as_json)


@_kernel_command
def tune(
    kernel: KernelName,
    words: Words = None,
    device: DeviceName = "cpu",
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="How long to search.")] = 60,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="The results file, in place of TILECAST_TUNING's.")
    ] = None,
    schedule: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Search for a faster schedule, and keep it for later calls."""
    from tilecast.devices import find_device
    from tilecast.runtime.tune import tune

    if output:
        os.environ["TILECAST_TUNING"] = str(output)
    with _invoke(kernel, words, schedule, output) as call:
        definition, overrides = call.kernel._definition, call.kernel._schedule
        tuning = tune(definition, call.values, find_device(device), overrides, budget, executor=None, progress=None)
    trials = list(map(asdict, tuning.trials))
    summary = {"kernel": tuning.kernel, "device": tuning.device, "schedule": tuning.schedule, "speedup": tuning.speedup}
    report(tuning, summary | {"path": tuning.path, "trials": trials}, as_json=as_json)


for command in (targets, cache, matrix):
    app.command()(command)


@contextlib.contextmanager
def _invoke(
    kernel: str,
    words: list[str] | None,
    schedule: str | None,
    output: Path | None = None,
    *,
    runs: bool = True,
    saves_arrays: bool = False,
) -> Iterator["Invocation"]:
    """Encloses all that may run a user's code. Only a command that saves arrays may replace a file of them."""
    from tilecast.cli.arguments import parse_invocation, protect_inputs

    with printing_aside():
        call = parse_invocation(kernel, words or [], schedule, runs=runs)
        if output:
            protect_inputs(output.expanduser(), words or [], arrays=not saves_arrays)
        yield call


def _target_names(options: list[str] | None) -> list[str] | None:
    return [name.strip() for names in options for name in names.split(",")] if options else None
