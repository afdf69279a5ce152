"""Paying for a draw of noisy labels once, and for its sanitized epsilon."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pipeline.errors import UserError
from pipeline.messages import Announce
from pipeline.pate.aggregators import mechanism_from_json
from pipeline.pate.aggregators.base import Aggregator
from pipeline.pate.aggregators.planning import complete_request, plan_mechanism, sanitizing_weakness, weakness
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.pate.aggregators.sanitizer import Sanitizer
from pipeline.pate.answers import Answers
from pipeline.pate.vote_counts import VoteCounts
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.costs import Cost, RunCost, SurveyCost, cost_from_json, threshold_delta
from pipeline.privacy.accounting.extras import Extras
from pipeline.privacy.ledger.charge import Charge, Purchase, without_none
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.noise import NoiseSource
from pipeline.storage.digests import digest_array, digest_json

SANITIZER_STREAM = 1  # of seeded noise
Draw = Callable[[Aggregator, Cost, Callable[[int], NoiseSource]], Record]


@dataclass(frozen=True, kw_only=True)
class LabelDraw(Charge):
    pool_digest: str
    request: MechanismRequest
    sizes: Sizes
    sanitize: bool = False
    column_types: list[Any] | None = None  # of a table

    @functools.cached_property
    def mechanism(self) -> Aggregator:
        budget = self.ledger.budget() or self.budget
        return plan_mechanism(self.request, self.sizes, budget, self.sanitize, Extras.of(self.settings))

    def _planned_cost(self, budget: Budget | None) -> Cost:
        target = complete_request(self.request).epsilon
        return Extras.of(self.settings).added_to(self.mechanism.cost(), target, self.delta, budget)

    def keys_with(self, parts: dict[str, Any]) -> Iterator[str]:
        request = without_none(dataclasses.asdict(complete_request(self.request)))
        request["aggregator"] = request["aggregator"].rpartition(":")[
            2
        ]  # a file goes by its content, not its path
        yield self._key({**parts, "request": request})
        yield self._key({**parts, "mechanism": self.mechanism.to_json()})

    def owed(self) -> list[Cost]:
        if (entry := self.stored_entry()) is None:
            return [self.cost, *([self._sanitizer(None).cost] if self.sanitize else [])]
        return [self._sanitizer(entry).cost] if self._owes_sanitizing(entry) else []

    def entries(self) -> list[Record]:
        """The labels' entry, then the sanitized epsilon's if it is wanted."""
        entry = self.paid_entry()
        sanitized = self.ledger.find(sanitized_key(entry)) if self.sanitize else None
        return [entry, sanitized] if sanitized else [entry]

    def warnings(self) -> list[str]:
        """What the user should know before a new draw is paid for."""
        found = [weakness(self.mechanism, self.sizes)]
        if self.sanitize:
            found.append(sanitizing_weakness(self.mechanism, self.sizes, self.delta))
        return [warning for warning in found if warning]

    def draw_once(self, votes: VoteCounts, draw: Draw, announce: Announce) -> list[Record]:
        """Make sure that the ledger holds this draw, and return the entries that this call added."""

        def labels() -> Record:
            drawn = draw(self.mechanism, self.cost, self.noise)
            return drawn | {"votes_digest": _asked_digest(drawn, votes)}

        def sanitizing(entry: Record) -> Purchase | None:
            if not self._owes_sanitizing(entry):
                return None
            cost = self._sanitizer(entry).cost
            return Purchase([sanitized_key(entry)], cost, lambda: self._sanitized(entry, votes))

        return self.pay(labels, announce, sanitizing)

    def _sanitized(self, entry: Record, votes: VoteCounts) -> Record:
        if not drew_from(entry, votes):
            raise UserError(
                "The retrained teachers vote differently from those behind these labels, so their epsilon "
                "cannot be sanitized. Leave out --sanitize-epsilon."
            )
        answers, sanitizer = Answers.from_json(entry["answers"]), self._sanitizer(entry)
        noise, charged = self.noise(SANITIZER_STREAM), RunCost.of(cost_from_json(entry["cost"]))
        survey = [cost for cost in Extras.of(entry["settings"]).survey if isinstance(cost, SurveyCost)]
        delta = entry["delta"] - threshold_delta(survey)
        other_mu = math.hypot(charged.calibration_mu, *(cost.mu for cost in survey))
        epsilon = sanitizer.draw(votes.asked(answers), answers.answered, delta, noise, other_mu)
        order = sanitizer.curve.order
        figure = {"order": order, "sanitized_epsilon": epsilon}
        return {"method": "sanitized-epsilon", "delta": entry["delta"], **figure}

    def _owes_sanitizing(self, entry: Record) -> bool:
        is_wanted = self.sanitize and Answers.from_json(entry["answers"]).nb_answered > 0
        return is_wanted and not self.ledger.find(sanitized_key(entry))

    def _sanitizer(self, entry: Record | None) -> Sanitizer:
        mechanism = mechanism_from_json(entry["mechanism"]) if entry else self.mechanism
        return Sanitizer.planned(mechanism, self.sizes.nb_classes, entry["delta"] if entry else self.delta)

    def _key(self, parts: dict[str, Any]) -> str:
        """Stored ledgers depend on this layout. A setting added later must be None by default."""
        public = {"pool": self.pool_digest, "noise_seed": self.insecure_noise_seed}
        how = {"columns": self.column_types, "settings": without_none(self.settings)}
        return digest_json(without_none({**public, **parts, **how}))


def drew_from(entry: Record, votes: VoteCounts) -> bool:
    """False if the teachers were retrained since the draw and now vote differently on its queries."""
    return entry["votes_digest"] == _asked_digest(entry, votes)


def _asked_digest(entry: Record, votes: VoteCounts) -> str:
    return digest_array(votes.asked(Answers.from_json(entry["answers"])).counts)


def sanitized_key(entry: Record) -> str:
    return digest_json({"sanitizes": entry["checksum"]})
