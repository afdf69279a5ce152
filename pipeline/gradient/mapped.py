"""The gradients of many separate batches in one call.

DP-SGD's are single rows, and a federated run's clients'.
"""

import contextlib
import warnings
from dataclasses import dataclass
from typing import Self

import torch
from torch.func import functional_call, grad, vmap

from models.devices.torch_device import scaled
from models.learners.networks import LOSSES
from models.learners.probing import perturbed
from models.learners.snapshot import unchanged
from pipeline.gradient.network import Network


@dataclass(frozen=True, eq=False)
class MappedGradients:
    """vmap runs the module on each batch by itself, and refuses any operation that would join two."""

    network: Network
    copies_weights: bool  # for each batch, as a layer that works in place needs. GRU is one

    @classmethod
    def of(cls, network: Network) -> Self | None:
        """None if it cannot give what a loop over single rows does.

        vmap cannot run every module, and misses weights that one reaches by another route.
        """
        x, y = network.sample_batch()
        for mapped in (cls(network, False), cls(network, True)):
            with contextlib.suppress(Exception), perturbed(network.model, 0.1):
                network.model.train()
                mapped(x[:, None], y[:, None])
                network.model.eval()  # no dropout, so that the two can be compared
                found, expected = (
                    each.nan_to_num(0, 0, 0)
                    for each in (mapped(x[:, None], y[:, None]), network.row_gradients(x, y))
                )
                if (found - expected).norm() <= 1e-3 * expected.norm():
                    return mapped
        return None

    def __call__(
        self,
        x: torch.Tensor,
        y: torch.Tensor,
        shares: torch.Tensor | None = None,
        weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Batches x weights. `shares` multiply the rows' losses, and `weights` are each batch's own."""
        network, loss_of = self.network, LOSSES[self.network.outcome.loss]
        learned = {name: each for name, each in network.model.named_parameters() if each.requires_grad}
        if weights is None and self.copies_weights:
            weights = network.weights.expand(len(y), -1).clone()
        named = {name: each.detach() for name, each in learned.items()}
        if weights is not None:
            parts = weights.split([each.numel() for each in named.values()], dim=1)
            named = {
                name: part.unflatten(1, named[name].shape or (1,))
                for name, part in zip(named, parts, strict=True)
            }

        def loss(
            own: dict[str, torch.Tensor], rows: torch.Tensor, labels: torch.Tensor, parts: torch.Tensor
        ) -> torch.Tensor:
            return (
                loss_of(functional_call(network.model, own, (scaled(rows),)), labels, "none") * parts
            ).sum()

        shares = torch.ones(y.shape, device=y.device) if shares is None else shares
        with unchanged(network.model), warnings.catch_warnings(action="ignore"):
            found = vmap(grad(loss), (None if weights is None else 0, 0, 0, 0), randomness="different")(
                named, x, y, shares
            )
        return torch.cat([found[name].reshape(len(y), -1) for name in named], dim=1)
