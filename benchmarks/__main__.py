"""Checks and times tilecast beside its peers, and prints each ratio beside its floor."""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tilecast as tc
from benchmarks import report


def _schedules(text: str) -> list[dict[str, Any]]:
    parsed = json.loads(text)
    schedules = parsed if isinstance(parsed, list) else [parsed]
    if not all(isinstance(schedule, dict) for schedule in schedules):
        raise argparse.ArgumentTypeError('a schedule is an object such as {"tiles": {"i": 128}, "stages": 4}')
    return schedules


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda", "opencl", "webgpu"], default="cpu")
    add("--only", action="append", metavar="PATTERN", help="cases whose name holds this regular expression; may repeat")
    add("--list", action="store_true", help="print the names of the cases")
    add("--json", type=Path, metavar="FILE", help="write the results here, as they come")
    add("--rounds", type=int, help="launches of each contender (default: 100 on a GPU, 15 on the CPU)")
    add(
        "--schedule",
        action="extend",
        type=_schedules,
        default=[],
        metavar="JSON",
        help="also time each case's first kernel with these arguments to with_schedule, or a list of them; may repeat",
    )
    add("--tune", type=float, default=0, metavar="SECONDS", help="also tune each case for so long, and time the winner")
    add("--shuffle", type=int, metavar="SEED", help="tune from a random start, in random order, without the default")
    add("--timeout", type=float, metavar="SECONDS", help="when a step counts as hung (default: 30 on a GPU, else 120)")
    add("--plot", type=Path, metavar="IMAGE", help="draw the results of --json, or of --from")
    add("--from", dest="files", type=Path, nargs="+", metavar="FILE", help="print these results as Markdown tables")
    return parser


def _run(options: argparse.Namespace) -> bool:
    from benchmarks import supervise
    from benchmarks.cases import CASES
    from benchmarks.measure import Settings

    patterns, on_gpu = options.only or [""], options.device != "cpu"
    cases = [case for case in CASES[options.device] if any(re.search(text, case.workload.name) for text in patterns)]
    if not cases:
        raise tc.ArgumentError(f"no case matches {' or '.join(patterns)}", "--list prints their names.")
    if options.list:
        print(*(case.workload.name for case in cases), sep="\n")
        return True
    rounds, timeout = options.rounds or (100 if on_gpu else 15), options.timeout or (30 if on_gpu else 120)
    settings = Settings(options.device, rounds, tuple(options.schedule), timeout, options.tune, options.shuffle)
    start, machine = time.perf_counter(), supervise.describe_machine(options.device)
    if options.device == "cuda":
        supervise.compile_ahead(cases, settings, machine["target"])
    print(f"{machine['name']}; PyTorch {machine['torch']}; ready after {time.perf_counter() - start:.0f} s")
    print(report.HEADING, flush=True)
    results = []
    for result in supervise.run_cases(cases, settings):
        print(*report.lines(result), sep="\n", flush=True)
        results.append(result)
        if options.json:
            record = {"machine": machine, "rounds": rounds, "results": [asdict(result) for result in results]}
            options.json.parent.mkdir(parents=True, exist_ok=True)
            options.json.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    print(f"{len(results)} cases in {time.perf_counter() - start:.0f} s")
    return not any(result.failure or any(entry.failure for entry in result.entries) for result in results)


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.plot and not (options.files or options.json):
        parser.error("--plot goes with --json or --from")
    if options.shuffle is not None and not options.tune:
        parser.error("--shuffle goes with --tune")
    with tempfile.TemporaryDirectory(prefix="tilecast-benchmarks-") as cache:
        os.environ.setdefault("TILECAST_CACHE", cache)
        os.environ["TILECAST_TUNING"] = os.path.join(cache, "untuned.json")
        try:
            passed = bool(options.files) or _run(options)
            for file in options.files or ():
                print(*report.markdown(file), sep="\n", end="\n\n")
            if options.plot:
                report.plot(options.files or [options.json], options.plot)
        except ModuleNotFoundError as error:
            sys.exit(f'{error}. The benchmarks need `pip install ".[benchmarks]"`.')
        except (tc.Error, re.error, OSError) as error:
            sys.exit(str(error))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
