"""Worst-case costs as plain data. A stored cost never changes its meaning."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pipeline.accounting.gdp import gdp_epsilon


@dataclass(frozen=True)
class Cost:
    kind: ClassVar[str]

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **dataclasses.asdict(self)}


@dataclass(frozen=True)
class GaussianCost(Cost):
    """mu-GDP: as revealing as one Gaussian mechanism whose noise is 1/mu times its sensitivity."""

    kind = "gaussian"
    mu: float


COSTS: dict[str, type[Cost]] = {cost.kind: cost for cost in (GaussianCost,)}


def cost_from_json(stored: Mapping[str, Any]) -> Cost:
    return COSTS[stored["kind"]](**{name: value for name, value in stored.items() if name != "kind"})


def worst_case_epsilon(costs: Sequence[Cost], delta: float) -> float:
    return gdp_epsilon(math.hypot(*(cost.mu for cost in costs if isinstance(cost, GaussianCost))), delta)
