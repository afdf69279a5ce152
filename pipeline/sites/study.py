"""study.json: the terms of a study, which its coordinator signs and its sites accept by their fingerprint."""

import dataclasses
import functools
import hashlib
import json
from dataclasses import dataclass
from typing import Any, Self

from pipeline.errors import UserError, check_between
from pipeline.sites.exchange import Exchange
from pipeline.sites.keys import Card, Keys
from pipeline.sites.quorum import Quorum
from pipeline.storage.files import json_bytes

STUDY_FILE, STUDY_FORMAT = "study.json", 2
MAX_STUDY_BYTES, MAX_INPUT_BYTES = 4_000_000, 4_000_000_000
MAX_ROUNDS, MAX_BUNDLE_VALUES = 1000, 20_000_000


@dataclass(frozen=True, kw_only=True)
class Study:
    coordinator: Card
    sites: tuple[Card, ...]
    dropouts: int
    colluders: int
    sites_per_person: int
    method: str
    flags: dict[str, Any]  # of the method, and the columns' roles
    settings: dict[str, Any]  # what the coordinator's version makes of them
    rounds: tuple[int, ...]  # how many values each sums
    inputs: dict[str, tuple[int, str]]  # each public file's size and digest
    format: int = STUDY_FORMAT
    signature: str = ""

    def __post_init__(self) -> None:
        check_parties(self.coordinator, self.sites, self.quorum)
        check_between("The number of rounds", len(self.rounds), 1, MAX_ROUNDS)
        for size in self.rounds:
            check_between("The number of values in a round", size, 1, MAX_BUNDLE_VALUES // len(self.sites))
        for name, (size, _) in self.inputs.items():
            check_between(f"The size of the public input {name}", size, 1, MAX_INPUT_BYTES)

    @functools.cached_property
    def quorum(self) -> Quorum:
        return Quorum(len(self.sites), self.dropouts, self.colluders, self.sites_per_person)

    @property
    def names(self) -> list[str]:
        return [card.site for card in self.sites]

    def content(self) -> bytes:
        return json_bytes(dataclasses.asdict(self))

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.content()).hexdigest()

    def signed(self, keys: Keys) -> Self:
        return dataclasses.replace(self, signature=keys.signature(self.content()).hex())

    def stated(self) -> dict[str, Any]:
        """What a release and a ledger say of it."""
        assumptions = {name: getattr(self, name) for name in ("dropouts", "colluders", "sites_per_person")}
        return {
            "study": self.fingerprint,
            "coordinator": self.coordinator.site,
            "sites": self.names,
            **assumptions,
        }

    @classmethod
    def posted_in(cls, exchange: Exchange) -> Self | None:
        """None while it is absent or half written."""
        size, place = exchange.size(STUDY_FILE) or 0, f"{exchange}/{STUDY_FILE}"
        if size > MAX_STUDY_BYTES:
            raise UserError(f"Refused {place}: it is far too large to be a study.")
        content = exchange.read(STUDY_FILE, 0, size)
        try:
            stored = json.loads(content)
        except (ValueError, RecursionError):
            return None
        try:
            study = cls._from_json(stored)
            unsigned = dataclasses.replace(study, signature="").content()
            if study.content() == content and study.coordinator.has_signed(
                unsigned, bytes.fromhex(study.signature)
            ):
                return study
        except (ValueError, TypeError, LookupError, AttributeError):
            pass
        except UserError as error:
            raise UserError(f"Refused {place}: {error}") from None
        raise UserError(
            f"Refused {place}: it has changed since its coordinator signed it, so it is not the study "
            "with the fingerprint that was agreed."
        )

    @classmethod
    def _from_json(cls, stored: dict[str, Any]) -> Self:
        if stored["format"] > STUDY_FORMAT:
            raise UserError("a newer pate-pipeline proposed it. Upgrade to take part.")
        nested: dict[str, Any] = {
            "coordinator": Card(**stored["coordinator"]),
            "sites": tuple(Card(**card) for card in stored["sites"]),
            "rounds": tuple(map(int, stored["rounds"])),
            "inputs": {name: (int(size), str(digest)) for name, (size, digest) in stored["inputs"].items()},
            **{name: int(stored[name]) for name in ("dropouts", "colluders", "sites_per_person")},
            **{name: dict(stored[name]) for name in ("flags", "settings")},
        }
        return cls(**stored | nested)


def check_parties(coordinator: Card, sites: tuple[Card, ...], quorum: Quorum) -> None:
    """One party under two names would hold two shares."""
    cards = [*sites, *[coordinator] * (coordinator not in sites)]
    for field in ("site", "signing_key", "encryption_key"):
        values = [getattr(card, field) for card in cards]
        if twice := [card.site for card, value in zip(cards, values, strict=True) if values.count(value) > 1]:
            raise UserError(
                f"The cards of {' and '.join(twice)} share a name or a key. Each party needs its own, once."
            )
    if coordinator in sites and not quorum.colluders:
        raise UserError("The coordinator is also a site, so it is one of the --colluders. Give at least 1.")
