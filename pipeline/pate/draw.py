"""The draw of noisy labels, which is PATE's only exit from the private side."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from pipeline.accounting.budget import Budget
from pipeline.accounting.costs import Cost, RunCost, cost_from_json
from pipeline.accounting.extras import Extras
from pipeline.errors import UserError
from pipeline.ledger.charge import Charge, Purchase, without_none
from pipeline.ledger.journal import Record
from pipeline.messages import Announce
from pipeline.noise.sums import NoisySums
from pipeline.pate.aggregators import mechanism_from_json
from pipeline.pate.aggregators.asking import Asker, ask
from pipeline.pate.aggregators.base import Aggregator, Mechanism
from pipeline.pate.aggregators.planning import complete_request, plan_mechanism, sanitizing_weakness, weakness
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.pate.aggregators.sanitizer import Sanitizer
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.pate.answers import Answers
from pipeline.pate.votes import VoteCounts
from pipeline.recalibration import Recalibration
from pipeline.storage.digests import digest_array, digest_json

LABELS_STREAM, SANITIZER_STREAM, RECALIBRATION_STREAM = range(3)


class PrivateRounds(Protocol):
    """The parts of a draw that go back to the private rows. They get nothing out but through the sums."""

    def soft_answers(self, mechanism: SoftVotes, sums: NoisySums) -> Answers: ...

    def recalibration(self, answers: Answers, sums: NoisySums) -> Recalibration: ...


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

    def draw_once(
        self,
        votes: VoteCounts,
        asker: Callable[[], Asker],
        announce: Announce,
        rounds: PrivateRounds | None = None,
    ) -> list[Record]:
        """Make sure that the ledger holds this draw, and return the entries that this call added."""
        asker = functools.cache(asker)
        if not self.stored_entry() and isinstance(self.mechanism, Mechanism):
            asker()  # slow and public, so done outside the lock

        def sanitizing(entry: Record) -> Purchase | None:
            if not self._owes_sanitizing(entry):
                return None
            cost = self._sanitizer(entry).cost
            return Purchase([sanitized_key(entry)], cost, lambda: self._sanitized(entry, votes))

        return self.pay(lambda: self._labels(votes, asker, rounds), announce, sanitizing)

    def _labels(self, votes: VoteCounts, asker: Callable[[], Asker], rounds: PrivateRounds | None) -> Record:
        mechanism, noise = self.mechanism, self.noise(LABELS_STREAM)
        if isinstance(mechanism, Mechanism):
            answers = ask(mechanism, votes, asker(), noise)
        else:
            assert rounds and isinstance(mechanism, SoftVotes)
            answers = rounds.soft_answers(mechanism, NoisySums(mechanism.cost().mu, noise))
        content: Record = {
            "mechanism": mechanism.to_json(),
            "answers": answers.to_json(),
            "votes_digest": digest_array(votes.asked(answers).counts),
        }
        if (mu := RunCost.of(self.cost).calibration_mu) and answers.nb_answered:
            assert rounds
            sums = NoisySums(mu, self.noise(RECALIBRATION_STREAM))
            content["recalibration"] = rounds.recalibration(answers, sums).to_json()
        return content

    def _sanitized(self, entry: Record, votes: VoteCounts) -> Record:
        if not drew_from(entry, votes):
            raise UserError(
                "The retrained teachers vote differently from those behind these labels, so their epsilon "
                "cannot be sanitized. Leave out --sanitize-epsilon."
            )
        answers, sanitizer = Answers.from_json(entry["answers"]), self._sanitizer(entry)
        noise, charged = self.noise(SANITIZER_STREAM), RunCost.of(cost_from_json(entry["cost"]))
        epsilon = sanitizer.draw(
            votes.asked(answers), answers.answered, entry["delta"], noise, charged.calibration_mu
        )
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
    return entry["votes_digest"] == digest_array(votes.asked(Answers.from_json(entry["answers"])).counts)


def sanitized_key(entry: Record) -> str:
    return digest_json({"sanitizes": entry["checksum"]})
