"""Flags for the ledger and the mechanism."""

from pathlib import Path

from models.runs.flags import Flags, choice, integer, number, path, text
from pipeline.accounting.budget import Budget
from pipeline.errors import UserError
from pipeline.ledger.folder import LedgerFolder
from pipeline.ledger.ledger import SEEDED_UNDER_BUDGET
from pipeline.pate.aggregators import AGGREGATORS
from pipeline.pate.aggregators.planning import complete_request
from pipeline.pate.aggregators.request import (
    DEFAULT_DELTA,
    EPSILON_RANGE,
    MAX_DELTA,
    MAX_DIRECTIONS,
    MIN_DELTA,
    NOISE_RANGE,
    MechanismRequest,
)
from pipeline.pate.aggregators.soft import SoftVotes

USUAL_LEDGERS = "data/ledgers"


class LedgerFlags(Flags):
    ledger_dir = path(None, f"Folder of ledgers. It must outlive the artifacts (default: {USUAL_LEDGERS})")
    name = text(None, "Ledger to charge (default: found from the data)")
    budget = number(None, "Total epsilon allowed for this data. The ledger remembers it for good").within(
        *EPSILON_RANGE
    )
    insecure_noise_seed = integer(
        None, "Seeds the noise, for tests. The release then has NO guarantee"
    ).within(0)

    def ledgers(self) -> LedgerFolder:
        folder = Path(self.ledger_dir or USUAL_LEDGERS)
        return LedgerFolder(folder=folder, name=self.name, is_default=self.ledger_dir is None)

    def wanted_budget(self, delta: float) -> Budget | None:
        return Budget.of(self.budget, delta) if self.budget else None

    def check_flags(self) -> None:
        super().check_flags()
        self.ledgers()
        if self.budget and self.insecure_noise_seed is not None:
            raise UserError(f"{SEEDED_UNDER_BUDGET} Leave out --insecure-noise-seed or --budget.")


class DeltaFlag(Flags):
    delta = number(DEFAULT_DELTA, "The guarantee's delta")

    def check_flags(self) -> None:
        super().check_flags()
        if not MIN_DELTA <= self.delta <= MAX_DELTA:
            raise UserError(f"--delta must be from {MIN_DELTA} to {MAX_DELTA}, not {self.delta}. Try 1e-5.")


class NoiseFlags(DeltaFlag):
    threshold = number(
        None, "Votes that the top class needs, before noise (default: from the teachers)"
    ).within(0)
    sigma1 = number(None, "Noise of the threshold test (default: derived from epsilon)").within(*NOISE_RANGE)
    sigma2 = number(None, "Noise of the Gaussian answer (default: derived from epsilon)").within(*NOISE_RANGE)
    lap_scale = number(None, "Scale of LNMax's Laplace noise (default: derived from epsilon)").within(
        *NOISE_RANGE
    )
    queries = integer(None, "Most queries to ask (default: derived from epsilon)").within(1)


class AggregatorFlag(Flags):
    aggregator = choice("confident-gnmax", f"One of {', '.join(AGGREGATORS)}")


class MechanismFlags(NoiseFlags, AggregatorFlag):
    epsilon = number(None, "Worst-case target (default: 1, unless the mechanism is given in full)").within(
        *EPSILON_RANGE
    )
    max_answers = integer(
        None, "Most answers to give (default: derived from epsilon, else --queries)"
    ).within(1)
    rounds = integer(None, "Rounds of Interactive-GNMax, or of soft votes (default: 5, or 1)").within(1)
    directions = integer(None, "Directions of the pool that a soft vote covers (default: 64)").within(
        1, MAX_DIRECTIONS
    )
    confidence = number(
        None, "Probability above which Interactive-GNMax trusts the student (default: 0.9)"
    ).within(0, 1)

    def request(self) -> MechanismRequest:
        return self.filled(MechanismRequest, aggregator=self.aggregator_name())

    def aggregator_name(self) -> str:
        return self.aggregator

    def states_mechanism(self) -> bool:
        stated = self.request().given().keys() - {"rounds", "confidence"}
        return bool(stated) and self.aggregator_name() != SoftVotes.name

    def check_flags(self) -> None:
        super().check_flags()
        complete_request(self.request())
