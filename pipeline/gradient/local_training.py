"""What clients do in a round: a few steps of SGD, each on its own rows. Their updates are private."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from models.learners.snapshot import unchanged
from pipeline.gradient.mapped import MappedGradients
from pipeline.gradient.network import Network
from pipeline.gradient.settings import Federated

MOST_ROWS, MOST_WEIGHTS = 1024, 2_000_000  # of all the clients that train at once, to stay in the cache
PADDING = 1.25  # clients train together if their sizes are within this factor


class LocalTraining:
    def __init__(self, settings: Federated, network: Network, x: np.ndarray, y: np.ndarray) -> None:
        self._settings, self._network, self._x, self._y = settings, network, x, y
        # Mapped convolutions are slower than a loop.
        self._mapped = MappedGradients.of(network) if x.ndim == 2 else None

    def updates(
        self, clients: Sequence[np.ndarray], rng: np.random.Generator
    ) -> Iterator[tuple[list[int], torch.Tensor]]:
        """Given each client's rows, yields some of the clients' places and their changes to the weights."""
        self._network.model.train()
        batches = [self._batches(rows, rng) for rows in clients]
        alike = dict[tuple[int, ...], list[int]]()
        for place, own in enumerate(batches):
            if own:
                sizes = (math.ceil(math.log(size, PADDING)) for size in (len(own), len(own[0])))
                alike.setdefault(tuple(sizes), []).append(place)
        for places in alike.values():
            most = min(MOST_ROWS // len(batches[places[0]][0]), MOST_WEIGHTS // len(self._network.weights))
            for start in range(0, len(places), size := max(1, most)):
                some = places[start : start + size]
                yield some, self._updates([batches[place] for place in some])

    def _batches(self, rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        settings = self._settings
        if len(rows) > settings.local_rows > 0:
            rows = rng.choice(rows, settings.local_rows, replace=False)
        size = settings.local_batch or max(1, len(rows))
        orders = [rng.permutation(rows) for _ in range(settings.local_epochs)]
        return [order[start : start + size] for order in orders for start in range(0, len(rows), size)]

    def _updates(self, clients: list[list[np.ndarray]]) -> torch.Tensor:
        if self._mapped and len(clients) > 1:
            with contextlib.suppress(Exception):  # which one client's row may raise
                return self._together(self._mapped, clients)
        return torch.stack(list(map(self._alone, clients)))

    def _together(self, gradients: MappedGradients, clients: list[list[np.ndarray]]) -> torch.Tensor:
        """A short batch is padded with one of that client's own rows, whose loss then counts for nothing."""
        network, total = self._network, None
        for step in range(max(map(len, clients))):
            batches = [own[step] if step < len(own) else own[0][:0] for own in clients]
            sizes = np.array(list(map(len, batches)))[:, None]
            is_real = np.arange(sizes.max()) < sizes
            rows = np.repeat([[own[0][0]] for own in clients], sizes.max(), axis=1)
            rows[is_real] = np.concatenate(batches)
            shares = torch.as_tensor(-self._settings.learning_rate * is_real / sizes.clip(min=1)).to(
                network.weights
            )
            change = gradients(
                *network.batch(self._x[rows], self._y[rows]),
                shares,
                None if total is None else network.weights + total,
            )
            total = change if total is None else total.add_(change)
        assert total is not None
        return total

    def _alone(self, batches: list[np.ndarray]) -> torch.Tensor:
        """The module is then put back as it was."""
        network, start = self._network, self._network.weights.clone()
        if not self._settings.model.file:
            update = self._trained(batches) - start
            network.weights.copy_(start)
            return update
        # The run is paid for, so a client that fails counts for nothing, and stops nothing.
        with unchanged(network.model), contextlib.suppress(Exception):
            return self._trained(batches) - start
        return torch.zeros_like(start)

    def _trained(self, batches: list[np.ndarray]) -> torch.Tensor:
        network, learned = self._network, self._network.learned
        for rows in batches:
            loss = network.loss(*network.batch(self._x[rows], self._y[rows]))
            for weights, gradient in zip(
                learned, torch.autograd.grad(loss, learned, materialize_grads=True), strict=True
            ):
                weights.data.sub_(gradient, alpha=self._settings.learning_rate / len(rows))
        return torch.cat([weights.detach().reshape(-1) for weights in learned])
