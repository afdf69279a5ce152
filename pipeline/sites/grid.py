"""A site's part of a secure sum, in whole steps of a grid: its contributors' vectors, and its share of noise.

In steps, the sensitivity and the noise follow from the terms alone. So a coordinator who gives sites
different messages, and with them different bounds, cannot thin the noise.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.errors import UserError, require_extra
from pipeline.privacy.vectors import Noisy, Vectors
from pipeline.reading.base import MAX_ROWS
from pipeline.sites.quorum import Quorum
from pipeline.sites.shamir import PRIME

NOISE_STEPS = 2**10  # from here up, a sum of discrete Gaussians has the Renyi bound of one Gaussian
BOUND_STEPS = 2**22  # from here up, rounding loses next to nothing
FURTHEST_NOISE = 40  # deviations
ROUNDING_SLACK = 1e-6  # of the bound


@dataclass(frozen=True)
class Grid:
    """The fixed-point encoding of one round. Both its fields are in steps of the grid."""

    bound_steps: float  # the longest that a contributor's vector may be
    noise_steps: float  # the deviation that each site adds

    @classmethod
    def of(cls, quorum: Quorum, mu: float, sensitivity: float) -> Self:
        """Return the grid on which the noise of the fewest honest sites alone makes the sum mu-GDP.

        `sensitivity` is one person's at one site, in units of the bound. A site's deviation, in those units,
        is sensitivity x sites_per_person / (mu sqrt(fewest_honest)).
        """
        noise_per_bound = sensitivity * quorum.sites_per_person / mu / math.sqrt(quorum.fewest_honest)
        bound = max(BOUND_STEPS, NOISE_STEPS / noise_per_bound)
        grid = cls(bound, bound * noise_per_bound)
        largest_sum = quorum.count * (MAX_ROWS * bound + FURTHEST_NOISE * grid.noise_steps)
        if not largest_sum < PRIME // 2:
            raise UserError(
                "With this much or this little noise, the secure sum could wrap around. Choose a more "
                "usual --epsilon."
            )
        return grid

    def total(self, vectors: Vectors, bound: float, size: int) -> np.ndarray:
        """Return the clipped vectors' sum in whole steps, flattened and padded with zeros to `size`.

        Rounding moves two neighbours' sums apart by up to a step in each of d values, so the clip is shorter
        than the bound by the root of d steps. ROUNDING_SLACK covers the sum's own floating-point error.
        """
        clip = self.bound_steps * (1 - ROUNDING_SLACK) - math.sqrt(math.prod(vectors.shape))
        total = np.rint(vectors.clipped_sum(bound) * (clip / bound)).astype(np.int64).ravel()
        return np.pad(total, (0, size - len(total)))

    def real(self, steps: np.ndarray, bound: float, nb_sites: int) -> Noisy:
        """Decode an opened sum, to which `nb_sites` added their noise, from steps to real numbers."""
        step = bound / self.bound_steps
        return Noisy(steps * step, self.noise_steps * math.sqrt(nb_sites) * step)


def discrete_gaussian(deviation: float, count: int) -> np.ndarray:
    """Return exact samples of the discrete Gaussian, from a generator that the operating system seeds."""
    mod, domains, metrics, measurements = (
        require_extra("A study", f"opendp.{name}", "sites")
        for name in ("mod", "domains", "metrics", "measurements")
    )
    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    noisy = measurements.make_gaussian(integers, metrics.l2_distance(T="f64"), scale=deviation)
    return np.array(noisy(np.zeros(count, np.int64)), np.int64)
