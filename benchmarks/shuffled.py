"""Shows what the tuner finds without the cost model's help."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tilecast.lowering.schedule import Schedule
from tilecast.runtime.call import Call
from tilecast.runtime.kernel import Kernel
from tilecast.runtime.schedules import override
from tilecast.runtime.tune import tune
from tilecast.tuning.search import Refit, Search, neighbours


class BlindSearch(Search):
    """Shuffles the cost model's list and each tier of steps, and never tries the default.

    Where the model lists nothing else, it starts with tiles 2 to 8 times off the default's.
    """

    def __init__(
        self,
        starts: Sequence[Schedule],
        rivals: Sequence[Schedule] = (),
        refit: Refit = lambda schedule: schedule,
        *,
        seed: int,
    ) -> None:
        self.default, self.seed, chance = starts[-1], seed, random.Random(seed)
        tiles = [(name, max(size * chance.choice([1, 2, 4, 16]) // 8, 1)) for name, size in self.default.tiles]
        start = refit(replace(self.default, tiles=tuple(tiles)))
        if start.stages:
            start = replace(start, stages=chance.choice([2, 3, 4]))
        others = [each for each in chance.sample(list(rivals), len(rivals)) if each != self.default]
        super().__init__(others or ([start] if start != self.default else neighbours(start)[0][:1]), (), refit)

    def steps_from(self, schedule: Schedule) -> list[list[Schedule]]:
        """In the default's place come its neighbours with the same tiles, which could otherwise never be tried."""
        chance = random.Random(f"{self.seed} {schedule}")
        beside = [each for tier in neighbours(self.default) for each in tier if each.tiles == self.default.tiles]
        tiers = [
            [found for each in tier for found in (beside if each == self.default else [each])]
            for tier in super().steps_from(schedule)
        ]
        return [chance.sample(tier, len(tier)) for tier in tiers]


def tune_blindly(kernel: Kernel, arguments: Sequence[Any], budget: float, seed: int) -> dict[str, Any]:
    """The fastest schedule that was tried and does not come to the default's source, even if the default is faster."""
    values, strategy = kernel._bind(tuple(arguments), {}), partial(BlindSearch, seed=seed)
    tuning = tune(kernel._definition, values, kernel._device, Schedule(), budget, None, False, strategy)
    call = Call(kernel._definition, values, kernel._device, runs=True)

    def source(options: dict[str, Any]) -> str:
        schedule = override(Schedule(), options)
        return call.definition.lower(call.specialize(), call.device.target, schedule).source.text

    timed = sorted((trial for trial in tuning.trials if trial.speedup), key=lambda trial: -trial.speedup)
    if best := next((trial for trial in timed if source(trial.schedule) != source({})), None):
        return best.schedule
    raise RuntimeError(f"no schedule ran: {tuning}")
