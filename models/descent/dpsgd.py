"""DP-SGD (Abadi et al. 2016). Opacus finds and clips each example's gradient; the randomness is ours."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch.nn.utils import parameters_to_vector

from models.descent.clipping import Clipping
from models.descent.network import Network
from models.descent.settings import AUTO, Dpsgd
from pipeline.errors import UserError
from pipeline.noise import NoiseSource
from pipeline.partition import Partition
from pipeline.training.checkpoints import State

CHUNK_VALUES = 2_000_000  # of per-example gradients, held at one time
CHUNK_RANGE = (16, 1024)


@dataclass(eq=False)
class DpsgdStepper:
    settings: Dpsgd
    network: Network
    noise_multiplier: float
    x: np.ndarray
    y: np.ndarray
    units: Partition | None  # None where each row is one

    def __post_init__(self) -> None:
        kind = torch.optim.Adam if self.settings.optimizer == "adam" else torch.optim.SGD
        self._optimiser = kind([self.network.weights])
        self.clipping = Clipping(self.settings, self.noise_multiplier)
        try:
            self._watched = GradSampleModule(self.network.model.train(), loss_reduction="sum")
            self._clipper = DPOptimizer(
                torch.optim.SGD(self.network.learned),
                noise_multiplier=self.noise_multiplier,
                max_grad_norm=self.clipping.clip,
                expected_batch_size=None,
                loss_reduction="sum",
            )
            for rows in (2, 3):
                self._clipped_sum(np.zeros((rows, *self.x.shape[1:]), self.x.dtype), np.zeros(rows, np.int64))
            self.clipping.restore({})  # forgets those trial rows
        except (NotImplementedError, ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:300]
            raise UserError(f"Opacus cannot find this model's gradient for each example: {cause}") from error

    def step(self, number: int, noise: NoiseSource) -> None:
        rows = self.sample(noise)
        with self.network.stepping(noise.generator()):
            total = self._clipped_sum(self.x[rows], self.y[rows])
        self.network.weights.grad = (
            self.network.noisy(total, self.clipping.deviation, noise) / self.settings.divisor
        )
        self.clipping.follow(noise)
        self._optimiser.param_groups[0]["lr"] = self.settings.learning_rate * self.settings.fading(number)
        self._optimiser.step()

    def sample(self, noise: NoiseSource) -> np.ndarray:
        """A Poisson sample of the units, and one random row of each, so that a person counts once."""
        if self.units is None:
            return np.flatnonzero(noise.chosen(self.settings.sample_rate, len(self.y)))
        chosen, starts = (
            np.flatnonzero(noise.chosen(self.settings.sample_rate, len(self.units))),
            self.units.starts,
        )
        return self.units.rows[noise.generator().integers(starts[chosen], starts[chosen + 1])]

    def state(self) -> State:
        moments = self._optimiser.state.get(self.network.weights, {})
        stored = {f"optimiser.{name}": value.cpu().numpy().copy() for name, value in moments.items()}
        return {"weights": self.network.stored_weights(), **stored, **self.clipping.state()}

    def restore(self, state: State) -> None:
        self.network.set_weights(state["weights"])
        self.clipping.restore(state)
        moments = {name.split(".")[1]: torch.tensor(value) for name, value in state.items() if "." in name}
        self._optimiser.load_state_dict(
            {**self._optimiser.state_dict(), "state": {0: moments} if moments else {}}
        )

    def _clipped_sum(self, x: np.ndarray, y: np.ndarray) -> torch.Tensor:
        """All zeros for an empty batch, which then gets its noise like any other."""
        total, learned = torch.zeros_like(self.network.weights), self.network.learned
        size = int(np.clip(CHUNK_VALUES // len(total), *CHUNK_RANGE))
        self._clipper.max_grad_norm = self.clipping.clip
        for start in range(0, len(y), size):
            self._clipper.zero_grad(set_to_none=True)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Full backward hook is firing")
                self.network.loss(
                    *self.network.batch(x[start : start + size], y[start : start + size])
                ).backward()
            for gradients in self._clipper.grad_samples:
                if len(gradients) != len(y[start : start + size]):
                    raise ValueError("every layer with weights must keep the rows as its first axis")
                # One row's NaN would pass through the clip, and show in every weight.
                if not gradients.sum().isfinite():
                    gradients.nan_to_num_(0, 0, 0)
            if self.settings.clip == AUTO:
                parts = [gradients.flatten(1).norm(dim=1) for gradients in self._clipper.grad_samples]
                self.clipping.mark(torch.stack(parts).norm(dim=0).cpu().numpy())
            self._clipper.clip_and_accumulate()
            total += parameters_to_vector([weights.summed_grad.contiguous() for weights in learned])  # type: ignore[attr-defined]
        return total
