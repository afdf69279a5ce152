"""A network's batches and learning rates, drawn in advance so that it trains alike alone and in a stack."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from models.devices.torch_device import scaled

MIN_STEPS = 100
MAX_SHIFT = 2
WARM_UP = 0.3  # of the steps


@dataclass(frozen=True, eq=False)
class BatchPlan:
    picks: np.ndarray  # steps x batch x (row, shift down, shift across)
    rates: np.ndarray  # each step's learning rate

    @classmethod
    def drawn(cls, nb_rows: int, training: dict[str, Any], rng: np.random.Generator) -> Self:
        batch = training["batch_size"]
        steps = max(MIN_STEPS, training["epochs"] * math.ceil(nb_rows / batch))
        picks = rng.integers(
            [0, -MAX_SHIFT, -MAX_SHIFT], [nb_rows, MAX_SHIFT + 1, MAX_SHIFT + 1], size=(steps, batch, 3)
        )
        phase = np.interp((np.arange(steps) + 0.5) / steps, [0, WARM_UP, 1], [0, np.pi / 2, np.pi])
        return cls(picks, training["learning_rate"] * np.sin(phase) ** 2)


def picked(x: torch.Tensor, picks: torch.Tensor) -> torch.Tensor:
    """A network's input: these rows and, if they are images, shifted."""
    rows, down, across = picks.T
    if x.ndim == 2:
        return x[rows]
    lines, columns = (
        (torch.arange(side, device=x.device) + shift[:, None]).clip(0, side - 1)
        for side, shift in zip(x.shape[1:3], (down, across), strict=True)
    )
    return scaled(x[rows[:, None, None], lines[:, :, None], columns[:, None, :]])
