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

# Limits on all the clients that train at once, to stay in the cache.
MAX_ROWS = 1024
MAX_WEIGHTS = 2_000_000
SIZE_RATIO = 1.25  # clients train together if their sizes are within this factor


def _size_class(size: int) -> int:
    return math.ceil(math.log(size, SIZE_RATIO))


class LocalTraining:
    """Trains each client from the current weights. Where it can, it trains clients of like size at once."""

    def __init__(self, settings: Federated, network: Network, x: np.ndarray, y: np.ndarray) -> None:
        self._settings = settings
        self._network = network
        self._x, self._y = x, y
        # Mapped convolutions are slower than a loop.
        self._mapped = MappedGradients.of(network, each_has_weights=True) if x.ndim == 2 else None

    def updates(
        self, clients: Sequence[np.ndarray], rng: np.random.Generator
    ) -> Iterator[tuple[list[int], torch.Tensor]]:
        """Given each client's rows, yield the clients' changes to the weights, a group at a time.

        Each item holds the group's positions in `clients`, and its updates as clients x weights.
        """
        self._network.model.train()
        batches = [self._batches(rows, rng) for rows in clients]
        by_size: dict[tuple[int, int], list[int]] = {}
        for position, own in enumerate(batches):
            if own:
                size_classes = _size_class(len(own)), _size_class(len(own[0]))
                by_size.setdefault(size_classes, []).append(position)
        for positions in by_size.values():
            batch_rows = len(batches[positions[0]][0])
            group_size = max(1, min(MAX_ROWS // batch_rows, MAX_WEIGHTS // len(self._network.weights)))
            for start in range(0, len(positions), group_size):
                group = positions[start : start + group_size]
                yield group, self._updates([batches[position] for position in group])

    def _batches(self, rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Return the rows of each of one client's steps, over all its epochs."""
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
        """Return these clients' updates, computed in one mapped call for each step.

        A short batch is padded with one of that client's own rows, whose loss then counts for nothing.
        """
        network = self._network
        total: torch.Tensor | None = None
        for step in range(max(map(len, clients))):
            batches = [own[step] if step < len(own) else own[0][:0] for own in clients]
            sizes = np.array(list(map(len, batches)))[:, None]
            is_real = np.arange(sizes.max()) < sizes
            rows = np.repeat([[own[0][0]] for own in clients], sizes.max(), axis=1)
            rows[is_real] = np.concatenate(batches)
            # With these weights on the rows' losses, the gradient is the step of SGD itself.
            step_sizes = -self._settings.learning_rate * is_real / sizes.clip(min=1)
            loss_weights = torch.as_tensor(step_sizes).to(network.weights)
            client_weights = None if total is None else network.weights + total
            x, y = network.batch(self._x[rows], self._y[rows])
            change = gradients(x, y, loss_weights, client_weights)
            total = change if total is None else total.add_(change)
        assert total is not None
        return total

    def _alone(self, batches: list[np.ndarray]) -> torch.Tensor:
        """Return one client's update, and put the module back as it was."""
        network = self._network
        start = network.weights.clone()
        if not self._settings.model.file:
            update = self._trained(batches) - start
            network.weights.copy_(start)
            return update
        # The run is paid for, so a client that fails counts for nothing, and stops nothing.
        with unchanged(network.model), contextlib.suppress(Exception):
            return self._trained(batches) - start
        return torch.zeros_like(start)

    def _trained(self, batches: list[np.ndarray]) -> torch.Tensor:
        """Take a step of SGD on each batch, in place, and return the new weights."""
        network = self._network
        learned = network.learned
        for rows in batches:
            loss = network.loss(*network.batch(self._x[rows], self._y[rows]))
            gradients = torch.autograd.grad(loss, learned, materialize_grads=True)
            for weights, gradient in zip(learned, gradients, strict=True):
                weights.data.sub_(gradient, alpha=self._settings.learning_rate / len(rows))
        return torch.cat([weights.detach().reshape(-1) for weights in learned])
