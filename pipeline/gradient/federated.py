"""Federated averaging (McMahan et al., arXiv:1602.05629), and its private form (arXiv:1710.06963).

Each sampled client takes a few steps of SGD on its own rows. Its change to the weights is clipped, and
weighted by min(rows / row_cap, 1), so one client moves the sum by at most the clip. The noisy sum is divided
by the *expected* number of clients. The server adds that average to the weights, or hands it to Adam (Reddi
et al., arXiv:2003.00295).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pipeline.gradient.checkpoints import State
from pipeline.gradient.clipping import Clipping
from pipeline.gradient.local_training import LocalTraining
from pipeline.gradient.network import Network
from pipeline.gradient.settings import Federated
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.units.clients import HISTORY, Clients

ADAM_DECAYS = (0.9, 0.99)


@dataclass(eq=False)
class FederatedStepper:
    settings: Federated
    network: Network
    noise_multiplier: float  # unused without privacy
    x: np.ndarray
    y: np.ndarray
    clients: Clients
    test: tuple[np.ndarray, np.ndarray]

    def __post_init__(self) -> None:
        self.local = LocalTraining(self.settings, self.network, self.x, self.y)
        self._history = np.empty((0, len(HISTORY)))
        is_adam = self.settings.server_optimizer == "adam"
        self._moments = np.zeros((2, len(self.network.weights)), np.float32) if is_adam else None
        self.clipping = Clipping(self.settings, self.noise_multiplier)
        rows = self.clients.held_out_rows()
        self._held_out = self.x[rows], self.y[rows]

    def step(self, number: int, noise: NoiseSource) -> None:
        settings, heard, rng = self.settings, self.sample(noise), noise.generator()
        with self.network.stepping(rng):
            change = (
                self._private_average(heard, rng, noise)
                if settings.is_private
                else self._plain_average(heard, rng)
            )
        fading = settings.fading(number) if settings.is_private or self._moments is not None else 1
        self.network.weights.add_(
            self._server_step(change, number), alpha=fading * settings.server_learning_rate
        )
        if (number + 1) % settings.evaluate_every == 0 or number + 1 == settings.steps:
            accuracies = (self.network.accuracy(*rows) for rows in (self._held_out, self.test))
            # How many a private round drew is part of its secret sample.
            count = math.nan if settings.is_private else len(heard)
            self._history = np.vstack([self._history, [number + 1, count, *accuracies]])

    def sample(self, noise: NoiseSource) -> np.ndarray:
        """The clients that were available, were picked, and did not drop out."""
        settings, clients = self.settings, self.clients.training
        clients = clients[noise.chosen(settings.availability, len(clients))]
        if settings.is_private:
            clients = clients[noise.chosen(settings.sample_rate, len(clients))]
        else:
            clients = noise.generator().permutation(clients)[
                : max(1, round(settings.sample_rate * len(clients)))
            ]
        return clients[~noise.chosen(settings.dropout, len(clients))]

    def state(self) -> State:
        state = {"weights": self.network.stored_weights(), "history": self._history, **self.clipping.state()}
        return state if self._moments is None else state | {"moments": self._moments}

    def restore(self, state: State) -> None:
        self.network.set_weights(state["weights"])
        self._history, self._moments = state["history"], state.get("moments")
        self.clipping.restore(state)

    def clipped_sum(self, heard: Sequence[int] | np.ndarray, rng: np.random.Generator) -> torch.Tensor:
        """One client moves it by at most the clip."""
        total = torch.zeros(len(self.network.weights), dtype=torch.float64)
        shards = list(map(self.clients.rows.shard, heard))
        for places, updates in self.local.updates(shards, rng):
            lengths = updates.norm(dim=1).cpu().numpy()
            # A NaN would pass through the clip, and show in every weight.
            is_usable = (lengths > 0) & (lengths < math.inf)
            self.clipping.mark(lengths[is_usable])
            weights = np.minimum([len(shards[at]) / self.settings.row_cap for at in places], 1)
            weights = np.where(
                is_usable, weights * self.clipping.clip / np.fmax(lengths, self.clipping.clip), 0
            )
            total += (
                torch.as_tensor(weights).to(updates)
                @ (updates if is_usable.all() else updates.nan_to_num(0, 0, 0))
            ).cpu()
        return total

    def _server_step(self, average: torch.Tensor, number: int) -> torch.Tensor:
        if self._moments is None:
            return average
        values, decays = average.cpu().numpy(), np.array(ADAM_DECAYS, np.float32)[:, None]
        self._moments = decays * self._moments + (1 - decays) * np.array([values, values**2])
        mean, square = self._moments / (1 - decays ** (number + 1))
        return torch.as_tensor(mean / (np.sqrt(square) + 1e-12)).to(average)

    def _private_average(
        self, heard: np.ndarray, rng: np.random.Generator, noise: NoiseSource
    ) -> torch.Tensor:
        clip, divisor = self.clipping.clip, self.settings.divisor
        total, deviation = self.clipping.noisy_sum(self.clipped_sum(heard, rng), noise)
        average = total.to(self.network.weights) / divisor
        # No true average is longer than this. It steadies a run with far more clients than stated.
        longest = math.hypot(clip, deviation * math.sqrt(len(average)) / divisor)
        return average * min(1, longest / (float(average.norm()) or 1))

    def _plain_average(self, heard: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
        total = torch.zeros_like(self.network.weights)
        shards = list(map(self.clients.rows.shard, heard))
        for places, updates in self.local.updates(shards * (len(heard) >= self.settings.min_clients), rng):
            total += torch.tensor([len(shards[at]) for at in places]).to(total) @ updates
        return total / max(1, sum(map(len, shards)))
