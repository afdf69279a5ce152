"""The only exit from the private side: draw once, in the same write as the charge."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from pipeline.accounting.budget import Budget
from pipeline.accounting.costs import Cost, RunCost, cost_from_json
from pipeline.accounting.extras import Extras
from pipeline.aggregation import mechanism_from_json
from pipeline.aggregation.asking import Asker, ask
from pipeline.aggregation.base import Aggregator, Mechanism
from pipeline.aggregation.planning import complete_request, plan_mechanism, sanitizing_weakness, weakness
from pipeline.aggregation.request import MechanismRequest, Sizes
from pipeline.aggregation.sanitizer import Sanitizer
from pipeline.aggregation.soft import SoftVotes
from pipeline.answers import Answers
from pipeline.digests import digest_array, digest_json
from pipeline.errors import UserError
from pipeline.ledger.journal import Record
from pipeline.ledger.ledger import Ledger
from pipeline.ledger.recognition import DataIdentity
from pipeline.ledger.shelf import Shelf
from pipeline.noise import NoiseSource
from pipeline.noisy_sum import NoisySums
from pipeline.risk.recalibration import Recalibration
from pipeline.votes import VoteCounts

Announce = Callable[[str], None]
LABELS_STREAM, SANITIZER_STREAM, RECALIBRATION_STREAM = range(3)


class PrivateRounds(Protocol):
    """The parts of a draw that go back to the private rows. They get nothing out but through the sums."""

    def soft_answers(self, mechanism: SoftVotes, sums: NoisySums) -> Answers: ...

    def recalibration(self, answers: Answers, sums: NoisySums) -> Recalibration: ...


@dataclass(frozen=True, kw_only=True)
class Drawing:
    """One draw of labels, identified by the data and the settings: never by the votes."""

    shelf: Shelf
    data: DataIdentity
    pool_digest: str
    settings: dict[str, Any]  # the public settings of the teachers and the queries, with the draw's number
    request: MechanismRequest
    sizes: Sizes
    budget: Budget | None = None  # one that the user asks the ledger to keep
    sanitize: bool = False
    insecure_noise_seed: int | None = None
    column_types: list[Any] | None = None  # of a table; format 1 left them out

    @property
    def ledger(self) -> Ledger:
        return self.shelf.ledger_for(self.data)

    @functools.cached_property
    def mechanism(self) -> Aggregator:
        budget = self.ledger.budget() or self.budget
        return plan_mechanism(self.request, self.sizes, budget, self.sanitize, Extras.of(self.settings))

    @functools.cached_property
    def cost(self) -> Cost:
        request, budget = complete_request(self.request), self.ledger.budget() or self.budget
        return Extras.of(self.settings).added_to(
            self.mechanism.cost(), request.epsilon, request.delta, budget
        )

    def keys(self) -> list[str]:
        return [self._request_key(), self._mechanism_key()]

    def stored_entry(self) -> Record | None:
        """An earlier draw of the same request, or of another request that came to the same mechanism."""
        ledger = self.ledger
        if not ledger.entries():
            return None
        return ledger.find(self._request_key()) or ledger.find(self._mechanism_key())

    def stored_entries(self) -> list[Record] | None:
        """The labels' entry, then the sanitized epsilon's if wanted. None until nothing is left to do."""
        entry = self.stored_entry()
        if entry is None or not self.shelf.is_up_to_date(self.data, self.budget):
            return None
        if not self._wants_sanitizing(entry):
            return [entry]
        sanitized = self.ledger.find(_sanitized_key(entry))
        return [entry, sanitized] if sanitized else None

    def approve(self, announce: Announce) -> None:
        """Set the budget, and refuse now whatever `draw_once` would refuse after the training."""
        self.owed()  # so that a plan which cannot be met sets no budget
        self.shelf.keep_budget(self.data, self.budget, announce)
        self.check()

    def check(self) -> None:
        """Refuse what the ledger would, and write nothing."""
        self.ledger.check_room(self.owed(), insecure=self._is_insecure, wanted=self.budget)

    def warnings(self) -> list[str]:
        """What the user should know before a new draw is paid for."""
        found = [weakness(self.mechanism, self.sizes)]
        if self.sanitize:
            found.append(sanitizing_weakness(self.mechanism, self.sizes, self.request.delta))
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
        charged = []
        with self.shelf.locked(self.data, announce) as ledger:
            self.check()
            entry = self.stored_entry()
            if entry is None:
                entry = self._draw_labels(ledger, votes, asker, rounds)
                charged.append(entry)
            if self._wants_sanitizing(entry) and not ledger.find(_sanitized_key(entry)):
                charged.append(self._draw_sanitized(ledger, entry, votes))
        return charged

    def _draw_labels(
        self, ledger: Ledger, votes: VoteCounts, asker: Callable[[], Asker], rounds: PrivateRounds | None
    ) -> Record:
        mechanism, noise = self.mechanism, self._noise(LABELS_STREAM)
        if isinstance(mechanism, Mechanism):
            answers = ask(mechanism, votes, asker(), noise)
        else:
            assert rounds and isinstance(mechanism, SoftVotes)
            answers = rounds.soft_answers(mechanism, NoisySums(mechanism.cost().mu, noise))
        content: Record = {
            "method": "pate",
            "delta": self.request.delta,
            "settings": self.settings,
            "mechanism": self.mechanism.to_json(),
            "answers": answers.to_json(),
            "votes_digest": digest_array(votes.asked(answers).counts),
        }
        if (mu := RunCost.of(self.cost).calibration_mu) and answers.nb_answered:
            assert rounds
            sums = NoisySums(mu, self._noise(RECALIBRATION_STREAM))
            content["recalibration"] = rounds.recalibration(answers, sums).to_json()
        return ledger.commit(self.keys(), self.cost, insecure=self._is_insecure, content=content)

    def _draw_sanitized(self, ledger: Ledger, entry: Record, votes: VoteCounts) -> Record:
        if not drew_from(entry, votes):
            raise UserError(
                "The retrained teachers vote differently from those behind these labels, so their epsilon "
                "cannot be sanitized. Leave out --sanitize-epsilon."
            )
        answers, sanitizer = Answers.from_json(entry["answers"]), self._sanitizer(entry)
        epsilon = sanitizer.draw(
            votes.asked(answers),
            answers.answered,
            entry["delta"],
            self._noise(SANITIZER_STREAM),
            RunCost.of(cost_from_json(entry["cost"])).calibration_mu,
        )
        content = {
            "method": "sanitized-epsilon",
            "delta": entry["delta"],
            "order": sanitizer.curve.order,
            "sanitized_epsilon": epsilon,
        }
        return ledger.commit(
            [_sanitized_key(entry)], sanitizer.cost, insecure=self._is_insecure, content=content
        )

    def owed(self) -> list[Cost]:
        """The costs of what is still to be drawn."""
        entry = self.stored_entry()
        if entry is None:
            return [self.cost, *([self._sanitizer(None).cost] if self.sanitize else [])]
        if self._wants_sanitizing(entry) and not self.ledger.find(_sanitized_key(entry)):
            return [self._sanitizer(entry).cost]
        return []

    def _wants_sanitizing(self, entry: Record) -> bool:
        return self.sanitize and Answers.from_json(entry["answers"]).nb_answered > 0

    def _sanitizer(self, entry: Record | None) -> Sanitizer:
        if entry is None:
            return Sanitizer.planned(self.mechanism, self.sizes.nb_classes, self.request.delta)
        return Sanitizer.planned(
            mechanism_from_json(entry["mechanism"]), self.sizes.nb_classes, entry["delta"]
        )

    @property
    def _is_insecure(self) -> bool:
        return self.insecure_noise_seed is not None

    def _noise(self, stream: int) -> NoiseSource:
        return NoiseSource.for_run(self.insecure_noise_seed, self.settings["draw"], stream)

    def _request_key(self) -> str:
        # Keeps the same command free even if a budget or a later version would calibrate differently.
        return self._key({"request": _without_none(dataclasses.asdict(complete_request(self.request)))})

    def _mechanism_key(self) -> str:
        return self._key({"mechanism": self.mechanism.to_json()})

    def _key(self, mechanism: dict[str, Any]) -> str:
        """Stored ledgers depend on this layout. A setting added later must be None by default."""
        parts = {"data": self.data.digest, "pool": self.pool_digest, "noise_seed": self.insecure_noise_seed}
        how = {"columns": self.column_types, "settings": _without_none(self.settings)}
        return digest_json(_without_none({**parts, **mechanism, **how}))


def drew_from(entry: Record, votes: VoteCounts) -> bool:
    """False if the teachers were retrained since the draw and now vote differently on its queries."""
    return entry["votes_digest"] == digest_array(votes.asked(Answers.from_json(entry["answers"])).counts)


def _sanitized_key(entry: Record) -> str:
    return digest_json({"sanitizes": entry["checksum"]})


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
