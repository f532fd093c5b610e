"""Shows what the tuner finds without the cost model's help."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tilecast.lowering.schedule import Schedule
from tilecast.runtime.kernel import Kernel
from tilecast.runtime.tune import tune
from tilecast.tuning.results import options_of
from tilecast.tuning.search import Search


class BlindSearch(Search):
    """Starts with each tile 2 to 8 times off the default's, steps in random order, and never tries the default."""

    def __init__(self, starts: Sequence[Schedule], seed: int) -> None:
        self.default, self.seed, chance = starts[-1], seed, random.Random(seed)
        tiles = [(name, max(size * chance.choice([1, 2, 4, 16]) // 8, 1)) for name, size in self.default.tiles]
        start = replace(self.default, tiles=tuple(tiles))
        if start.stages:
            start = replace(start, stages=chance.choice([2, 3, 4]))
        super().__init__([start] if start != self.default else self.steps_from(start)[:1])

    def steps_from(self, schedule: Schedule) -> list[Schedule]:
        found = [each for each in super().steps_from(schedule) if each != self.default]
        random.Random(f"{self.seed} {schedule}").shuffle(found)
        return found


def tune_blindly(kernel: Kernel, arguments: Sequence[Any], budget: float, seed: int) -> dict[str, Any]:
    """The fastest schedule that was tried, even if the default is faster."""
    values, strategy = kernel._bind(tuple(arguments), {}), partial(BlindSearch, seed=seed)
    tuning = tune(kernel._definition, values, kernel._device, Schedule(), budget, None, False, strategy)
    timed = [trial for trial in tuning.trials if trial.speedup]
    if not timed:
        raise RuntimeError(f"no schedule ran: {tuning}")
    return options_of(max(timed, key=lambda trial: trial.speedup or 0).schedule)
