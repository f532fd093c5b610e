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
from tilecast.tuning.search import Refit, Search, neighbours


class BlindSearch(Search):
    """Starts with tiles 2 to 8 times off the default's, shuffles each tier of steps, and never tries the default."""

    def __init__(self, starts: Sequence[Schedule], refit: Refit = lambda schedule: schedule, *, seed: int) -> None:
        self.default, self.seed, chance = starts[-1], seed, random.Random(seed)
        tiles = [(name, max(size * chance.choice([1, 2, 4, 16]) // 8, 1)) for name, size in self.default.tiles]
        start = refit(replace(self.default, tiles=tuple(tiles)))
        if start.stages:
            start = replace(start, stages=chance.choice([2, 3, 4]))
        super().__init__([start] if start != self.default else neighbours(start)[0][:1], refit)

    def steps_from(self, schedule: Schedule) -> list[list[Schedule]]:
        """In the default's place comes one of its own neighbours, or its tiles could never be tried at all."""
        chance = random.Random(f"{self.seed} {schedule}")
        beside = [each for tier in neighbours(self.default) for each in tier if each.tiles == self.default.tiles]
        tiers = [
            [
                found
                for each in tier
                for found in ([each] if each != self.default else chance.sample(beside, len(beside))[:1])
            ]
            for tier in super().steps_from(schedule)
        ]
        return [chance.sample(tier, len(tier)) for tier in tiers]


def tune_blindly(kernel: Kernel, arguments: Sequence[Any], budget: float, seed: int) -> dict[str, Any]:
    """The fastest schedule that was tried, even if the default is faster."""
    values, strategy = kernel._bind(tuple(arguments), {}), partial(BlindSearch, seed=seed)
    tuning = tune(kernel._definition, values, kernel._device, Schedule(), budget, None, False, strategy)
    timed = [trial for trial in tuning.trials if trial.speedup]
    if not timed:
        raise RuntimeError(f"no schedule ran: {tuning}")
    return options_of(max(timed, key=lambda trial: trial.speedup or 0).schedule)
