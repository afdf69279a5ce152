"""The only exit from the private side: draw the labels once, in the same write as their charge."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pipeline.accounting.costs import cost_from_json, worst_case_epsilon
from pipeline.aggregation import mechanism_from_json
from pipeline.aggregation.asking import Selector, ask
from pipeline.aggregation.base import Mechanism
from pipeline.aggregation.planning import complete_request, plan_mechanism
from pipeline.aggregation.request import MechanismRequest, Sizes
from pipeline.answers import Answers
from pipeline.digests import digest_array, digest_json
from pipeline.labels import ReleasedLabels
from pipeline.ledger.journal import Record
from pipeline.ledger.ledger import Ledger
from pipeline.ledger.shelf import DataIdentity, Shelf
from pipeline.noise import NoiseSource
from pipeline.votes import VoteCounts


@dataclass(frozen=True, kw_only=True)
class Drawing:
    """One draw of labels, identified by the data and the settings: never by the votes."""

    shelf: Shelf
    data: DataIdentity
    pool_digest: str
    settings: dict[str, Any]  # the public settings of the teachers and the queries, with the draw's number
    request: MechanismRequest
    sizes: Sizes
    insecure_noise_seed: int | None = None

    @property
    def ledger(self) -> Ledger:
        return self.shelf.ledger_for(self.data)

    @functools.cached_property
    def mechanism(self) -> Mechanism:
        return plan_mechanism(self.request, self.sizes)

    def stored_entry(self) -> Record | None:
        """An earlier draw of the same request, or of another request that came to the same mechanism."""
        ledger = self.ledger
        return ledger.find([self._request_key()]) or ledger.find([self._mechanism_key()])

    def draw_once(self, votes: VoteCounts, selector: Selector, announce: Callable[[str], None]) -> bool:
        """Make sure that the ledger holds this draw. True if this call drew it, and so was charged."""
        with self.shelf.locked(self.data, announce) as ledger:
            if self.stored_entry():
                return False
            answers = ask(self.mechanism, votes, selector, self._noise())
            ledger.commit(
                [self._request_key(), self._mechanism_key()],
                self.mechanism.cost(),
                insecure=self.insecure_noise_seed is not None,
                content={
                    "method": "pate",
                    "delta": self.request.delta,
                    "settings": self.settings,
                    "mechanism": self.mechanism.to_json(),
                    "answers": answers.to_json(),
                    "votes_digest": digest_array(votes[answers.rows].counts),
                },
            )
            return True

    def _noise(self) -> NoiseSource:
        if self.insecure_noise_seed is None:
            return NoiseSource.from_os()
        return NoiseSource.insecure(self.insecure_noise_seed, self.settings["draw"])

    def _request_key(self) -> str:
        # Keeps the same command free even if a later version calibrates differently.
        return self._key({"request": _without_none(dataclasses.asdict(complete_request(self.request)))})

    def _mechanism_key(self) -> str:
        return self._key({"mechanism": self.mechanism.to_json()})

    def _key(self, mechanism: dict[str, Any]) -> str:
        """Stored ledgers depend on this layout. A setting added later must be None by default."""
        parts = {"data": self.data.digest, "pool": self.pool_digest, "noise_seed": self.insecure_noise_seed}
        return digest_json(_without_none({**parts, **mechanism, "settings": _without_none(self.settings)}))


def released_labels(entry: Record, delta: float) -> ReleasedLabels:
    """The public part of a ledger entry."""
    return ReleasedLabels(
        answers=Answers.from_json(entry["answers"]),
        mechanism=mechanism_from_json(entry["mechanism"]),
        settings=entry["settings"],
        epsilon=None if entry["insecure"] else worst_case_epsilon([cost_from_json(entry["cost"])], delta),
        delta=delta,
    )


def drew_from(entry: Record, votes: VoteCounts) -> bool:
    """False if the teachers were retrained since the draw and now vote differently on its queries."""
    return entry["votes_digest"] == digest_array(votes[Answers.from_json(entry["answers"]).rows].counts)


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
