"""Takes samples in interleaved rounds, so that a busy spell hits every contender alike."""

import random
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from processes import Failure

Key = TypeVar("Key")
Trial = Callable[[], float]


@dataclass
class Series:
    samples: list[float] = field(default_factory=list)
    failure: str | None = None

    @property
    def median(self) -> float | None:
        return statistics.median(self.samples) if self.samples and not self.failure else None

    def over(self, other: "Series") -> float | None:
        return self.median / other.median if self.median and other.median else None


def interleave(trials: Mapping[Key, Trial], rounds: int, warm_up: int = 1) -> dict[Key, Series]:
    """Runs each trial once a round, in shuffled order. One that fails is out, with its reason."""
    results = {key: Series() for key in trials}
    shuffler = random.Random(0)
    for number in range(-warm_up, rounds):
        for key in shuffler.sample(list(trials), len(trials)):
            series = results[key]
            if series.failure:
                continue
            try:
                sample = trials[key]()
            except Failure as failure:
                series.failure = str(failure)
                continue
            if number >= 0:
                series.samples.append(sample)
    return results
