"""An aggregator from the user's own `file.py:name`.

Its cost cannot be checked, so it never has a guarantee.
"""

import dataclasses
import inspect
import runpy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from pipeline.errors import UserError
from pipeline.pate.aggregators.base import Mechanism, StepCosts
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.pate.answers import ABSTAIN
from pipeline.pate.vote_counts import VoteCounts
from pipeline.privacy.accounting.costs import Cost, GaussianCost, LaplaceCost, cost_from_json
from pipeline.privacy.accounting.target import Target
from pipeline.privacy.noise import NoiseSource
from pipeline.user_code import explained

FLAGS = ("threshold", "sigma1", "sigma2", "lap_scale", "queries", "max_answers")
TRIALS = 200


@dataclass(frozen=True, kw_only=True)
class OwnAggregator(Mechanism):
    name, title = "own", "Your own aggregator"

    factory: str
    source: str  # the file's digest
    claim: dict[str, Any] = field(hash=False)  # its cost, as report.json lists one
    made: Any = field(default=None, compare=False, repr=False)  # a stored draw has no need of it

    @classmethod
    def parameters(cls) -> list[str]:
        return list(FLAGS)

    @classmethod
    def unstated(cls, request: MechanismRequest) -> list[str]:
        """It always gets a target, and must meet it."""
        return ["epsilon"]

    @classmethod
    def for_target(cls, request: MechanismRequest, sizes: Sizes, target: Target) -> Self:
        file, _, name = request.aggregator.rpartition(":")
        with explained(f"aggregator {name}", file):
            if not callable(factory := runpy.run_path(file).get(name)):
                raise UserError(
                    f"{file} defines no function or class {name!r}. Check the name after the colon."
                )
            offered = {
                "mu": target.largest_mu(),
                "epsilon": target.epsilon,
                "delta": target.delta,
                **vars(sizes),
            }
            wanted = inspect.signature(factory).parameters
            made = factory(
                **{key: value for key, value in offered.items() if key in wanted}, **request.given()
            )
            claim, queries = dict(made.cost()), int(made.queries)
            if claim.get("kind") not in (GaussianCost.kind, LaplaceCost.kind) or queries < 1:
                raise UserError(
                    f"{name} must ask at least one query, and state a gaussian or a laplace cost."
                )
            claim = {key: np.array(value).item() for key, value in cost_from_json(claim).to_json().items()}
            caps = {"queries": queries, "max_answers": int(getattr(made, "max_answers", queries))}
        own = cls(**caps, factory=name, source=str(request.source), claim=claim, made=(made, file))
        own.answer(VoteCounts.unanimous(2, sizes.nb_teachers, sizes.nb_classes), NoiseSource.insecure(0))
        return own

    @property
    def threshold(self) -> float | None:
        """An audit tries votes near it."""
        return self.made and getattr(self.made[0], "threshold", None)

    def cost(self) -> Cost:
        return cost_from_json(self.claim)

    def to_json(self) -> dict[str, Any]:
        stored = (each.name for each in dataclasses.fields(self) if each.compare)
        return {"aggregator": self.name, **{name: getattr(self, name) for name in stored}}

    def answer(self, votes: VoteCounts, noise: NoiseSource) -> np.ndarray:
        made, file = self.made
        with explained(f"aggregator {self.factory}", file):
            labels = np.asarray(made.answer(votes.counts.copy(), noise))
        if labels.shape != (len(votes),) or not np.isin(labels, range(ABSTAIN, votes.nb_classes)).all():
            raise UserError(
                f"{self.factory}.answer must give each query a class's number, or {ABSTAIN} for none."
            )
        return labels.astype(np.int64)

    def miss_logq(self, votes: VoteCounts) -> np.ndarray:
        """An estimate, by trial."""
        noise, top = NoiseSource.insecure(0), votes.counts.argmax(axis=1)
        labels = np.array([self.answer(votes, noise) for _ in range(TRIALS)])
        return np.log(((labels != top) & (labels != ABSTAIN)).mean(axis=0) + 1e-9)

    def step_costs(self, votes: VoteCounts, orders: np.ndarray) -> StepCosts:
        """Nothing is known of its data-dependent cost, so every query has its part of the worst case."""
        asking = np.tile(self.cost().rdp(orders) / self.queries, (len(votes), 1))
        return StepCosts(asking, 0 * asking, np.full(len(votes), self.max_answers / self.queries))
