"""The clip of DP-SGD and of federated averaging, and the noisy sum that ends each of their steps.

A step adds up updates that are each at most `clip` long, with noise of deviation noise_multiplier x clip.

With `--clip auto`, the clip follows a quantile of the lengths (Andrew et al., arXiv:1905.03871). Each update
then carries one indicator, "within the clip" or "over it", which takes COUNT_SHARE of its squared length.
The indicators are part of the same sum, so they cost nothing more.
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
INITIAL_CLIP = 1.0
CLIP_LEARNING_RATE = 0.3
CLIP_RANGE = (1e-4, 1e4)


@dataclass(eq=False)
class Clipping:
    """The clip of a run, and the Gaussian mechanism on each step's sum of clipped updates."""

    settings: Descent
    noise_multiplier: float

    def __post_init__(self) -> None:
        self.is_auto = self.settings.clip == AUTO
        self.clip = INITIAL_CLIP if self.is_auto else float(self.settings.clip)
        self._counts = np.zeros(2)  # of this step's updates: those within the clip, and those over it

    @property
    def bound(self) -> float:
        """The sum's L2 sensitivity, which is the length of a clipped update together with its indicator."""
        if self.is_auto:
            return self.clip / math.sqrt(1 - COUNT_SHARE)
        return self.clip

    def count_lengths(self, lengths: np.ndarray) -> None:
        """Count how many of these updates' lengths are within the clip, and how many are over it."""
        within = np.count_nonzero(lengths <= self.clip)
        self._counts += (within, len(lengths) - within)

    def noisy_sum(self, clipped_sum: torch.Tensor, noise: NoiseSource) -> tuple[torch.Tensor, float]:
        """End a step: return the noisy sum and the noise's deviation, and move an automatic clip.

        The deviation is noise_multiplier x `bound`. The noise is drawn in 64 bits, and never by torch's
        generator.
        """
        size = len(clipped_sum)
        indicator_length = self.bound * math.sqrt(COUNT_SHARE)
        counts = self._counts if self.is_auto else np.empty(0)
        self._counts = np.zeros(2)
        vectors = Vectors.already_clipped(np.append(clipped_sum.cpu().numpy(), indicator_length * counts))
        sums = NoisySums(1 / self.noise_multiplier, noise)
        total, deviation = sums.take(vectors, bound=self.bound, share=1)
        if self.is_auto:
            within, over = total[size:] / indicator_length
            self._adapt_clip(within, over, deviation=deviation / indicator_length)
        return torch.from_numpy(total[:size]), deviation

    def _adapt_clip(self, within: float, over: float, *, deviation: float) -> None:
        """Move the clip geometrically towards its quantile.

        The counts are noisy, so a step that may have heard from few barely moves the clip.
        """
        quantile = self.settings.clip_quantile
        excess = ((1 - quantile) * within - quantile * over) / max(within + over, 5 * deviation, 1)
        factor = math.exp(-CLIP_LEARNING_RATE * np.clip(excess, -1, 1))
        self.clip = float(np.clip(self.clip * factor, *CLIP_RANGE))

    def state(self) -> State:
        return {"clip": np.array([self.clip])} if self.is_auto else {}

    def restore(self, state: State) -> None:
        if "clip" in state:
            self.clip = float(state["clip"][0])
        self._counts = np.zeros(2)
