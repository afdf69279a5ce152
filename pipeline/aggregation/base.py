"""The interface of an aggregator. The same fields drive its noise and its accounting."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pipeline.accounting.costs import Cost
from pipeline.accounting.search import round_up
from pipeline.accounting.target import Target
from pipeline.aggregation.request import MechanismRequest, Sizes
from pipeline.noise import NoiseSource
from pipeline.votes import VoteCounts


class StepCosts(NamedTuple):
    """Data-dependent, and so private."""

    asking: np.ndarray  # queries x orders, paid whether or not there is an answer
    answering: np.ndarray  # queries x orders
    answer_chance: np.ndarray


class Unaffordable(Exception):
    """The stated parameters leave no way to meet the target."""


@dataclass(frozen=True, kw_only=True)
class Mechanism(ABC):
    name: ClassVar[str]
    title: ClassVar[str]

    queries: int  # the caps are fixed before any noise is drawn, and are what is charged
    max_answers: int

    @classmethod
    def parameters(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def is_fully_stated(cls, request: MechanismRequest) -> bool:
        return set(cls.parameters()) - set(request.given()) <= {"max_answers"}

    @classmethod
    def as_stated(cls, request: MechanismRequest) -> Self:
        return cls(**{"max_answers": request.queries, **request.given()})

    @classmethod
    @abstractmethod
    def calibrated(cls, request: MechanismRequest, sizes: Sizes, target: Target) -> Self:
        """Keep the stated parameters, and derive the rest to meet the target."""

    @abstractmethod
    def cost(self) -> Cost:
        """The worst case, provided that one unit changes at most one teacher."""

    @abstractmethod
    def answer(self, votes: VoteCounts, noise: NoiseSource) -> np.ndarray:
        """A class or ABSTAIN for each query. The caller enforces the caps."""

    @abstractmethod
    def miss_logq(self, votes: VoteCounts) -> np.ndarray:
        """Logarithm of a bound on the chance that an answer is not the teachers' top class."""

    @abstractmethod
    def step_costs(self, votes: VoteCounts, orders: np.ndarray) -> StepCosts: ...

    def to_json(self) -> dict[str, Any]:
        return {"aggregator": self.name, **dataclasses.asdict(self)}


def derived_noise(scale: float) -> float:
    """Rounded up, to read well and to come out the same on every machine."""
    return round_up(scale * (1 + 1e-9), digits=6)
