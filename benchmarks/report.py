"""Results as lines of text, as a table for the docs, and as a plot."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.model import Entry, Result
from tilecast.runtime.benchmark import duration

HEADING = f"{'case and contender':38}{'time':>10}{'rate':>15}{'ratio':>7}{'floor':>6}"


def lines(result: Result) -> Iterator[str]:
    yield f"{result.case}  [{peers}]" if (peers := _peers(result)) else result.case
    if result.failure:
        yield f"  FAILED {_summary(result.failure)}"
    for entry in result.entries:
        if entry.failure:
            yield f"  {entry.name}: FAILED {_summary(entry.failure)}"
        elif entry.role == "tilecast":
            ratio, floor = (f"{number:.2f}" if number else "-" for number in (entry.ratio, result.floor))
            verdict = " below" if entry.ratio and result.floor and entry.ratio < result.floor else ""
            speed = f"{duration(entry.seconds):>10}{_rate(result, entry):>15}"
            yield f"  {entry.name:36}{speed}{ratio:>7}{floor:>6}{verdict}"
    if result.tuned is not None:
        yield f"    tuned is {json.dumps(result.tuned) if result.tuned else 'the default'}"


def _peers(result: Result) -> str:
    timed = (entry for entry in result.entries if entry.role != "tilecast" and entry.seconds and not entry.failure)
    return ", ".join(f"{entry.name} {duration(entry.seconds)}" for entry in timed)


def _summary(failure: str) -> str:
    """A traceback's last frame and the start of its message."""
    frames = list(re.finditer(r'^  File ".*?([^/"]+)", line (\d+).*\n(?:    .*\n)*', failure, re.MULTILINE))
    text = f"{frames[-1][1]}:{frames[-1][2]} {failure[frames[-1].end() :]}" if frames else failure
    return " ".join(text.split())[:240]


def _rate(result: Result, entry: Entry) -> str:
    if not result.unit:
        return ""
    rate = result.work / entry.seconds
    scale, prefix = (1e12, "T") if rate >= 1e13 else (1e9, "G")
    return f"{rate / scale:.1f} {prefix}{result.unit}/s"


def markdown(file: Path) -> Iterator[str]:
    """A row for each case: its first kernel in full, and the ratios of the others."""
    yield "| Case | Time | Rate | Peers | Ratio | Floor | Also |\n|---|--:|--:|---|--:|--:|---|"
    for fields in json.loads(file.read_text(encoding="utf-8"))["results"]:
        result = Result(**fields | {"entries": [Entry(**entry) for entry in fields["entries"]]})
        ours, *others = [entry for entry in result.entries if entry.role == "tilecast"] or [None]
        floor = f"{result.floor:.2f}" if result.floor else ""
        if ours is None or not ours.ratio:
            yield f"| `{result.case}` | failed | | | | {floor} | |"
            continue
        ratio = f"{ours.ratio:.2f}{' **below**' if ours.ratio < (result.floor or 0) else ''}"
        also = ", ".join(f"{each.name} {f'{each.ratio:.2f}' if each.ratio else 'failed'}" for each in others)
        cells = f"`{result.case}`", duration(ours.seconds), _rate(result, ours), _peers(result), ratio, floor, also
        yield f"| {' | '.join(cells)} |"


def plot(files: Sequence[Path], image: Path) -> None:
    """One panel a file: each case's first kernel as a ratio to the fastest peer, and its floor."""
    from matplotlib.figure import Figure

    runs = [json.loads(file.read_text(encoding="utf-8")) for file in files]
    counts = [len(run["results"]) + 2 for run in runs]
    figure = Figure(figsize=(9, 0.24 * sum(counts) + 0.8), layout="constrained")
    for axes, run in zip(figure.subplots(len(runs), squeeze=False, height_ratios=counts)[:, 0], runs):
        labels = []
        for row, result in enumerate(run["results"]):
            ours = next((entry for entry in result["entries"] if entry["role"] == "tilecast"), {})
            ratio, floor = ours.get("ratio"), result["floor"]
            axes.barh(row, min(ratio or 0, 2.6), color="#d08a2e" if (ratio or 0) < (floor or 0) else "#3b7ea1")
            axes.text(2.65, row, f"{ratio:.2f}" if ratio else "failed", va="center", fontsize=8)
            if floor:
                axes.vlines(floor, row - 0.4, row + 0.4, color="black", linewidth=1)
            labels.append(f"{result['case']} / {result['baseline'] or 'no peer'}")
        axes.axvline(1, color="grey", linewidth=0.8, linestyle=":", zorder=0)
        axes.set_yticks(range(len(labels)), labels, fontsize=8)
        axes.set(title=run["machine"]["name"], xlim=(0, 2.8), ylim=(len(labels), -1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("speed as a ratio to the fastest peer (black: the floor; amber: below it)", fontsize=9)
    figure.savefig(image, dpi=130)
