"""Worst-case costs as plain data. A stored cost never changes its meaning.

dp-accounting is imported only where it is needed: it takes a second, and Gaussian costs do without it.
"""

import dataclasses
import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if TYPE_CHECKING:
    from dp_accounting import DpEvent


@dataclass(frozen=True)
class Cost:
    """What a mechanism reveals about one unit in the worst case. `kind` names it in JSON."""

    kind: ClassVar[str]

    def event(self) -> "DpEvent | None":
        """Return the dp-accounting event, with the sensitivity already in its multiplier, if there is one."""
        raise NotImplementedError

    def rdp(self, orders: np.ndarray) -> np.ndarray:
        """Return the Renyi DP at each order."""
        from dp_accounting.rdp import RdpAccountant

        return RdpAccountant(orders).compose(self.event()).rdp

    def cases(self) -> list[tuple["Cost", ...]]:
        """List the mechanisms that a unit goes through, for each kind of unit that there is."""
        return [(self,)]

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **dataclasses.asdict(self)}


@dataclass(frozen=True)
class GaussianCost(Cost):
    """mu-GDP: as revealing as one Gaussian mechanism whose noise is 1/mu times its sensitivity."""

    kind = "gaussian"
    mu: float

    def event(self) -> "DpEvent":
        from dp_accounting import GaussianDpEvent

        return GaussianDpEvent(1 / self.mu)

    def rdp(self, orders: np.ndarray) -> np.ndarray:
        return orders * self.mu**2 / 2


@dataclass(frozen=True)
class SurveyCost(GaussianCost):
    """mu-GDP, except with probability `delta`, when a word that one unit alone has clears its threshold."""

    kind = "survey"
    delta: float


def threshold_delta(costs: Iterable[Cost]) -> float:
    """Return the delta that the surveys among these costs spend on their thresholds."""
    return sum(cost.delta for cost in costs if isinstance(cost, SurveyCost))


@dataclass(frozen=True)
class LaplaceCost(Cost):
    """`count` Laplace mechanisms, each of sensitivity 1."""

    kind = "laplace"
    scale: float
    count: int

    def event(self) -> "DpEvent":
        from dp_accounting import LaplaceDpEvent, SelfComposedDpEvent

        return SelfComposedDpEvent(LaplaceDpEvent(self.scale), self.count)


@dataclass(frozen=True)
class SampledGaussianCost(Cost):
    """Gaussian steps on Poisson samples of the units, as in DP-SGD."""

    kind = "sampled-gaussian"
    rate: float
    noise_multiplier: float
    steps: int

    def event(self) -> "DpEvent":
        from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, SelfComposedDpEvent

        step = PoissonSampledDpEvent(self.rate, GaussianDpEvent(self.noise_multiplier))
        return SelfComposedDpEvent(step, self.steps)

    def cases(self) -> list[tuple[Cost, ...]]:
        """Steps on all the units are plain Gaussian ones, which compose exactly."""
        if self.rate == 1:
            return [(GaussianCost(math.sqrt(self.steps) / self.noise_multiplier),)]
        return [(self,)]

    def rdp(self, orders: np.ndarray) -> np.ndarray:
        """Where the series for a fractional order fails, the next whole order bounds it."""
        logging.getLogger("absl").addFilter(_is_not_about_that_series)
        costs = super().rdp(orders).copy()
        failed = np.isinf(costs)
        if failed.any():
            costs[failed] = super().rdp(np.ceil(orders[failed]))
        return costs


def _is_not_about_that_series(record: logging.LogRecord) -> bool:
    return "failed to converge" not in record.getMessage()


@dataclass(frozen=True)
class SanitizerCost(Cost):
    """Publishing a value plus S * sigma * (Z + margin), where S is its beta-smooth sensitivity."""

    kind = "smooth-sensitivity"
    beta: float
    sigma: float
    margin: float

    def event(self) -> None:
        return None

    def rdp(self, orders: np.ndarray) -> np.ndarray:
        """Return the divergence of two normals whose scales differ by e^beta and whose means differ most.

        Theorem 23 of arXiv:1802.08908 lacks the 1/kappa, and can understate it.
        """
        kappa = orders - (orders - 1) * math.exp(2 * self.beta)
        shift = 1 / self.sigma + self.margin * math.expm1(self.beta)
        with np.errstate(divide="ignore", invalid="ignore"):
            cost = orders * shift**2 / (2 * kappa) - self.beta - np.log(kappa) / (2 * (orders - 1))
        return np.where(kappa > 0, cost, np.inf)


@dataclass(frozen=True)
class RunCost(Cost):
    """A unit goes through the main mechanism and recalibration or, if it is held out, the scoring alone."""

    kind = "run"
    main: Cost
    calibration_mu: float
    holdout_mu: float

    @classmethod
    def of(cls, cost: Cost) -> "RunCost":
        """Return any cost as that of a run, with no recalibration or scoring unless it has them."""
        return cost if isinstance(cost, RunCost) else cls(cost, 0.0, 0.0)

    def event(self) -> None:
        return None

    def rdp(self, orders: np.ndarray) -> np.ndarray:
        return self.around(self.main.rdp(orders), orders)

    def around(self, main_rdp: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """Return the whole run's Renyi cost at each order, given the main mechanism's."""
        return np.maximum(main_rdp + orders * self.calibration_mu**2 / 2, orders * self.holdout_mu**2 / 2)

    def cases(self) -> list[tuple[Cost, ...]]:
        ((main,),) = self.main.cases()
        if isinstance(main, GaussianCost):
            return [(GaussianCost(max(math.hypot(main.mu, self.calibration_mu), self.holdout_mu)),)]
        trained: tuple[Cost, ...] = (main,)
        if self.calibration_mu:
            trained += (GaussianCost(self.calibration_mu),)
        if self.holdout_mu:
            return [trained, (GaussianCost(self.holdout_mu),)]
        return [trained]

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "main": self.main.to_json()}


COSTS: dict[str, type[Cost]] = {
    cost.kind: cost for cost in (GaussianCost, SurveyCost, LaplaceCost, SampledGaussianCost, SanitizerCost)
}


def cost_from_json(stored: Mapping[str, Any]) -> Cost:
    """Rebuild a cost from its `to_json`."""
    if stored["kind"] == RunCost.kind:
        return RunCost(cost_from_json(stored["main"]), stored["calibration_mu"], stored["holdout_mu"])
    return COSTS[stored["kind"]](**{name: value for name, value in stored.items() if name != "kind"})
