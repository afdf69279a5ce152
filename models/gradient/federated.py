"""Federated averaging (McMahan et al., arXiv:1602.05629), and its private form (arXiv:1710.06963).

Each sampled client takes a few steps of SGD on its own rows. Its change to the weights is clipped, and
weighted by min(rows / row_cap, 1), so one client moves the sum by at most the clip. The noisy sum is divided
by the *expected* number of clients.
"""

import contextlib
import math
from dataclasses import dataclass

import numpy as np
import torch

from models.gradient.checkpoints import State
from models.gradient.clipping import Clipping
from models.gradient.network import Network
from models.gradient.settings import Federated
from models.learners.snapshot import unchanged
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.units.clients import HISTORY, Clients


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
        self._learned, self._history = self.network.learned, np.empty((0, len(HISTORY)))
        self.clipping = Clipping(self.settings, self.noise_multiplier)
        rows = self.clients.held_out_rows()
        self._held_out = self.x[rows], self.y[rows]

    def step(self, number: int, noise: NoiseSource) -> None:
        settings, heard, rng = self.settings, self.sample(noise), noise.generator()
        with self.network.stepping(rng):
            if settings.is_private:
                change = settings.fading(number) * self._private_average(heard, rng, noise)
            else:
                change = self._plain_average(heard, rng)
        self.network.weights.add_(change, alpha=settings.server_learning_rate)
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
        return {"weights": self.network.stored_weights(), "history": self._history, **self.clipping.state()}

    def restore(self, state: State) -> None:
        self.network.set_weights(state["weights"])
        self._history = state["history"]
        self.clipping.restore(state)

    def clipped_sum(self, heard: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
        """One client moves it by at most the clip."""
        total = torch.zeros(len(self.network.weights), dtype=torch.float64)
        for client in heard:
            if found := self.clipped(client, rng):
                total += found[0].cpu()
                self.clipping.mark(np.array([found[1]]))
        return total

    def clipped(self, client: int, rng: np.random.Generator) -> tuple[torch.Tensor, float] | None:
        """Its weighted update, and its length before the clip."""
        rows = self.clients.rows.shard(client)
        update = self._update(rows, rng)
        length = float(update.norm())
        if not 0 < length < math.inf:  # a NaN would pass through the clip, and show in every weight
            return None
        return update * (
            min(len(rows) / self.settings.row_cap, 1) * min(1, self.clipping.clip / length)
        ), length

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
        total, shards = torch.zeros_like(self.network.weights), list(map(self.clients.rows.shard, heard))
        for rows in shards if len(heard) >= self.settings.min_clients else []:
            total.add_(self._update(rows, rng), alpha=len(rows))
        return total / max(1, sum(map(len, shards)))

    def _update(self, rows: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
        """What local SGD on one client's rows does to the weights, which are then put back."""
        network = self.network
        start = network.weights.clone()
        if not self.settings.model.file:
            self._train(rows, rng)
            update = network.weights - start
            network.weights.copy_(start)
            return update
        # The run is paid for, so a client that fails counts for nothing, and stops nothing.
        with unchanged(network.model), contextlib.suppress(Exception):
            self._train(rows, rng)
            return torch.cat([weights.detach().reshape(-1) for weights in self._learned]) - start
        return torch.zeros_like(start)

    def _train(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        network, settings = self.network, self.settings
        network.model.train()
        for _ in range(settings.local_epochs if len(rows) else 0):
            order = rng.permutation(rows)
            batches = (
                part.split(settings.local_batch or len(rows))
                for part in network.batch(self.x[order], self.y[order])
            )
            for x, y in zip(*batches, strict=True):
                gradients = torch.autograd.grad(network.loss(x, y), self._learned, materialize_grads=True)
                for weights, gradient in zip(self._learned, gradients, strict=True):
                    weights.data.sub_(gradient, alpha=settings.learning_rate / len(y))
