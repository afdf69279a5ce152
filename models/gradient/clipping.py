"""The clip of a sampled method: fixed, or following a noisy quantile of the lengths (Andrew et al. 2021)."""

import math
from dataclasses import dataclass

import numpy as np

from models.gradient.settings import AUTO, Descent
from pipeline.gradient.checkpoints import State
from pipeline.noise.source import NoiseSource

COUNT_SHARE = 0.05  # of each contributor's squared length
FIRST_CLIP, SPEED, CLIP_RANGE = 1.0, 0.3, (1e-4, 1e4)


@dataclass(eq=False)
class Clipping:
    """With `auto`, each contributor's vector is its clipped update together with one mark, "within the clip"
    or "over it". That vector is no longer than before, so the same noise gives the same epsilon."""

    settings: Descent
    noise_multiplier: float

    def __post_init__(self) -> None:
        self.is_auto = self.settings.clip == AUTO
        self.clip = FIRST_CLIP if self.is_auto else float(self.settings.clip)
        self._marks = np.zeros(2)

    @property
    def deviation(self) -> float:
        return self.noise_multiplier * self.clip / math.sqrt(1 - COUNT_SHARE * self.is_auto)

    def mark(self, lengths: np.ndarray) -> None:
        within = np.count_nonzero(lengths <= self.clip)
        self._marks += (within, len(lengths) - within)

    def follow(self, noise: NoiseSource) -> None:
        """Ends a step."""
        marks, self._marks = self._marks, np.zeros(2)
        if self.is_auto:
            deviation = self.noise_multiplier / math.sqrt(COUNT_SHARE)
            self.move(*marks + noise.gaussian(deviation, (2,)), deviation=deviation)

    def move(self, within: float, over: float, *, deviation: float) -> None:
        """The counts are noisy, so a step that may have heard from few barely moves the clip."""
        quantile = self.settings.clip_quantile
        excess = ((1 - quantile) * within - quantile * over) / max(within + over, 5 * deviation, 1)
        self.clip = float(np.clip(self.clip * math.exp(-SPEED * np.clip(excess, -1, 1)), *CLIP_RANGE))

    def state(self) -> State:
        return {"clip": np.array([self.clip])} if self.is_auto else {}

    def restore(self, state: State) -> None:
        self.clip, self._marks = float(state.get("clip", [self.clip])[0]), np.zeros(2)
