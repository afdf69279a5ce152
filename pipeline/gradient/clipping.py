"""The clip of DP-SGD and of federated averaging, and the noisy sum that ends each of their steps.

A step adds up updates that are each at most `clip` long, with noise of deviation noise_multiplier x clip.

With `--clip auto`, the clip follows a quantile of the lengths (Andrew et al., arXiv:1905.03871). Each update
then carries one mark, "within the clip" or "over it", which takes COUNT_SHARE of its squared length. The
marks are part of the same sum, so they cost nothing more.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from pipeline.gradient.checkpoints import State
from pipeline.gradient.settings import AUTO, Descent
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.vectors import Vectors

COUNT_SHARE = 0.05
FIRST_CLIP, SPEED, CLIP_RANGE = 1.0, 0.3, (1e-4, 1e4)


@dataclass(eq=False)
class Clipping:
    settings: Descent
    noise_multiplier: float

    def __post_init__(self) -> None:
        self.is_auto = self.settings.clip == AUTO
        self.clip = FIRST_CLIP if self.is_auto else float(self.settings.clip)
        self._marks = np.zeros(2)

    @property
    def bound(self) -> float:
        """The length of a clipped update together with its mark, which is the sum's sensitivity."""
        return self.clip / math.sqrt(1 - COUNT_SHARE * self.is_auto)

    def mark(self, lengths: np.ndarray) -> None:
        within = np.count_nonzero(lengths <= self.clip)
        self._marks += (within, len(lengths) - within)

    def noisy_sum(self, clipped_sum: torch.Tensor, noise: NoiseSource) -> tuple[torch.Tensor, float]:
        """Ends a step: adds the noise, gives its deviation too, and moves an automatic clip.

        The noise is drawn in 64 bits, and never by torch's generator.
        """
        size, mark = len(clipped_sum), self.bound * math.sqrt(COUNT_SHARE)
        marks, self._marks = self._marks[: 2 * self.is_auto], np.zeros(2)
        vectors = Vectors.already_clipped(np.append(clipped_sum.cpu().numpy(), mark * marks))
        total, deviation = NoisySums(1 / self.noise_multiplier, noise).take(
            vectors, bound=self.bound, share=1
        )
        if self.is_auto:
            self._move(*total[size:] / mark, deviation=deviation / mark)
        return torch.from_numpy(total[:size]), deviation

    def _move(self, within: float, over: float, *, deviation: float) -> None:
        """The counts are noisy, so a step that may have heard from few barely moves the clip."""
        quantile = self.settings.clip_quantile
        excess = ((1 - quantile) * within - quantile * over) / max(within + over, 5 * deviation, 1)
        self.clip = float(np.clip(self.clip * math.exp(-SPEED * np.clip(excess, -1, 1)), *CLIP_RANGE))

    def state(self) -> State:
        return {"clip": np.array([self.clip])} if self.is_auto else {}

    def restore(self, state: State) -> None:
        self.clip, self._marks = float(state.get("clip", [self.clip])[0]), np.zeros(2)
