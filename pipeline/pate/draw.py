"""Paying for a draw of noisy labels once, and for its sanitized epsilon."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pipeline.errors import UserError
from pipeline.messages import Announce
from pipeline.pate.aggregators.base import Aggregator
from pipeline.pate.aggregators.planning import complete_request, plan_mechanism, sanitizing_weakness, weakness
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.pate.aggregators.sanitizer import Sanitizer
from pipeline.pate.answers import Answers
from pipeline.pate.entries import LabelsEntry, SanitizedEntry, votes_digest
from pipeline.pate.vote_counts import VoteCounts
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.costs import Cost, RunCost, SurveyCost, threshold_delta
from pipeline.privacy.accounting.extras import Extras
from pipeline.privacy.ledger.charge import Charge, Purchase, without_none
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.noise import NoiseSource
from pipeline.storage.digests import digest_json

SANITIZER_STREAM = 1  # of seeded noise
Draw = Callable[[Aggregator, Cost, Callable[[int], NoiseSource]], Record]


@dataclass(frozen=True, kw_only=True)
class LabelDraw(Charge[LabelsEntry]):
    """The charge for PATE's labels."""

    pool_digest: str
    request: MechanismRequest
    sizes: Sizes
    sanitize: bool = False
    column_types: Sequence[object] | None = None  # of a table

    @functools.cached_property
    def mechanism(self) -> Aggregator:
        """The aggregator, with every parameter derived to meet the target under any budget."""
        budget = self.ledger.budget() or self.budget
        return plan_mechanism(self.request, self.sizes, budget, self.sanitize, Extras.of(self.settings))

    def _planned_cost(self, budget: Budget | None) -> Cost:
        target = complete_request(self.request).epsilon
        return Extras.of(self.settings).added_to(self.mechanism.cost(), target, self.delta, budget)

    def _entry_of(self, record: Record) -> LabelsEntry:
        return LabelsEntry(record)

    def keys_with(self, parts: Record) -> Iterator[str]:
        request = without_none(dataclasses.asdict(complete_request(self.request)))
        # A user's file goes by its content, and not by its path.
        request["aggregator"] = request["aggregator"].rpartition(":")[2]
        yield self._key({**parts, "request": request})
        yield self._key({**parts, "mechanism": self.mechanism.to_json()})

    def owed(self) -> list[Cost]:
        entry = self.stored_entry()
        if entry is None and self.sanitize:
            return [self.cost, Sanitizer.planned(self.mechanism, self.sizes.nb_classes, self.delta).cost]
        if entry is None:
            return [self.cost]
        if self._owes_sanitizing(entry):
            return [self._sanitizer(entry).cost]
        return []

    def sanitized_entry(self) -> SanitizedEntry | None:
        """The entry of a paid draw's sanitized epsilon, if this run asks for one."""
        if not self.sanitize:
            return None
        return self.paid_entry().sanitized_in(self.ledger)

    def warnings(self) -> list[str]:
        """What the user should know before a new draw is paid for."""
        found = [weakness(self.mechanism, self.sizes)]
        if self.sanitize:
            found.append(sanitizing_weakness(self.mechanism, self.sizes, self.delta))
        return [warning for warning in found if warning]

    def draw_once(self, votes: VoteCounts, draw: Draw, announce: Announce) -> list[Entry]:
        """Make sure that the ledger holds this draw, and return the entries that this call added."""

        def labels() -> Record:
            drawn = draw(self.mechanism, self.cost, self.noise)
            return drawn | {"votes_digest": votes_digest(votes, Answers.from_json(drawn["answers"]))}

        def sanitizing(entry: LabelsEntry) -> Purchase | None:
            if not self._owes_sanitizing(entry):
                return None
            cost = self._sanitizer(entry).cost
            return Purchase([entry.sanitized_key], cost, lambda: self._sanitized(entry, votes))

        return self.pay(labels, announce, sanitizing)

    def _sanitized(self, entry: LabelsEntry, votes: VoteCounts) -> Record:
        if not entry.was_drawn_from(votes):
            raise UserError(
                "The retrained teachers vote differently from those behind these labels, so their epsilon "
                "cannot be sanitized. Leave out --sanitize-epsilon."
            )
        answers = entry.answers
        sanitizer = self._sanitizer(entry)
        survey = [cost for cost in Extras.of(entry.settings).survey if isinstance(cost, SurveyCost)]
        delta = entry.delta - threshold_delta(survey)
        other_mu = math.hypot(RunCost.of(entry.cost).calibration_mu, *(cost.mu for cost in survey))
        noise = self.noise(SANITIZER_STREAM)
        epsilon = sanitizer.draw(votes.asked(answers), answers.answered, delta, noise, other_mu)
        figure = {"order": sanitizer.curve.order, "sanitized_epsilon": epsilon}
        return {"method": "sanitized-epsilon", "delta": entry.delta, **figure}

    def _owes_sanitizing(self, entry: LabelsEntry) -> bool:
        is_wanted = self.sanitize and entry.answers.nb_answered > 0
        return is_wanted and entry.sanitized_in(self.ledger) is None

    def _sanitizer(self, entry: LabelsEntry) -> Sanitizer:
        return Sanitizer.planned(entry.mechanism, self.sizes.nb_classes, entry.delta)

    def _key(self, parts: Record) -> str:
        """Stored ledgers depend on this layout. A setting added later must be None by default."""
        public = {"pool": self.pool_digest, "noise_seed": self.insecure_noise_seed}
        how = {"columns": self.column_types, "settings": without_none(self.settings)}
        return digest_json(without_none({**public, **parts, **how}))
