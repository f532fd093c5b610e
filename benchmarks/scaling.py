"""Times the library's kernels at one size and at ten times the work, and counts their scratch memory at both."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tilecast as tc
from tilecast import kernels
from tilecast.devices import find_device
from tilecast.lowering.schedule import Schedule
from tilecast.runtime.benchmark import duration, time_in_turn
from tilecast.runtime.kernel import Kernel
from tilecast.runtime.rehearsal import Rehearsal, Staged

Shapes = Sequence[tuple[int, ...]]

# The operands' shapes at a given multiple of the work. The smaller arrays already pass the caches.
CASES: dict[str, tuple[Kernel, Callable[[int], Shapes]]] = {
    "gemm, more rows": (kernels.matmul, lambda times: [(1000 * times, 1000), (1000, 1000)]),
    "gemm, more columns": (kernels.matmul, lambda times: [(1000, 1000), (1000, 1000 * times)]),
    "gemm, more terms": (kernels.matmul, lambda times: [(1000, 1000 * times), (1000 * times, 1000)]),
    "gemm, more of each": (kernels.matmul, lambda times: [(round(1000 * times ** (1 / 3)),) * 2] * 2),
    "matrix-vector": (kernels.matmul, lambda times: [(4096 * times, 4096), (4096,)]),
    "softmax, more rows": (kernels.softmax, lambda times: [(2048 * times, 4096)]),
    "softmax, longer rows": (kernels.softmax, lambda times: [(2048, 4096 * times)]),
    "softmax, long rows": (kernels.softmax, lambda times: [(256, 32768 * times)]),
    "attention, longer": (kernels.attention, lambda times: [(1, 8, round(1024 * times**0.5), 64)] * 3),
}


def scratch_bytes(staged: Staged, device: Any) -> int:
    plan = staged.prepared.plan
    made = zip(staged.prepared.allocations, [buffer for buffer in plan.buffers if buffer.allocated])
    private = device.processors * max(step.shared_bytes for step in plan.steps) if device.name == "cpu" else 0
    return private + sum(buffer.high for allocation, buffer in made if not allocation.returned)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--device", default="cpu")
    device, random = find_device(parser.parse_args().device), np.random.default_rng(0)
    print(f"{'case':24}{'time':>10}{'at ten':>10}{'growth':>8}{'scratch':>12}{'at ten':>12}")
    for name, (kernel, shapes) in CASES.items():
        launchers = []
        for times in (1, 10):
            arrays = tuple(random.random(shape, tc.float32) for shape in shapes(times))
            launchers.append(Rehearsal.of(kernel._definition, kernel._bind(arrays, {})).launcher(device, Schedule()))
        small, large = map(np.median, time_in_turn(device, launchers, 15, 5.0))
        scratch = "".join(f"{scratch_bytes(each(), device) / 2**20:8.1f} MiB" for each in launchers)
        print(f"{name:24}{duration(small):>10}{duration(large):>10}{large / small:8.1f}{scratch}", flush=True)


if __name__ == "__main__":
    main()
