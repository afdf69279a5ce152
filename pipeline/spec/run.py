"""The flags of any run that spends privacy, whatever its method."""

from pathlib import Path
from typing import ClassVar

from pipeline.checks.problems import Check
from pipeline.errors import UserError
from pipeline.privacy.accounting.target import DEFAULT_DELTA, EPSILON_RANGE, MAX_DELTA, MIN_DELTA
from pipeline.privacy.ledger.folder import LedgerFolder
from pipeline.privacy.ledger.ledger import SEEDED_UNDER_BUDGET
from pipeline.spec.data import DataFlags
from pipeline.spec.declaring import Flags, Heading, integer, items, number, path, share, switch, text

USUAL_LEDGERS = "data/ledgers"


class LedgerFlags(Flags):
    """The flags that choose the ledger and its budget, or that seed the noise."""

    heading = Heading.LEDGER

    ledger_dir = path(None, f"Folder of ledgers. It must outlive the artifacts (default: {USUAL_LEDGERS})")
    name = text(None, "Ledger to charge (default: found from the data)")
    budget = number(None, "Total epsilon allowed for this data. Once set, it can never change").within(
        *EPSILON_RANGE
    )
    insecure_noise_seed = integer(
        None, "Seeds the noise, for tests. The release then has NO guarantee"
    ).within(0)

    def ledgers(self) -> LedgerFolder:
        """Return the folder of ledgers, with any that --name chooses."""
        folder = Path(self.ledger_dir or USUAL_LEDGERS)
        return LedgerFolder(folder=folder, name=self.name, is_default=self.ledger_dir is None)

    def check_flags(self) -> None:
        super().check_flags()
        self.ledgers()
        if self.budget and self.insecure_noise_seed is not None:
            raise UserError(f"{SEEDED_UNDER_BUDGET} Leave out --insecure-noise-seed or --budget.")


class DeltaFlag(Flags):
    """The flag for the delta of an (epsilon, delta) guarantee."""

    heading = Heading.NOISE

    delta = number(DEFAULT_DELTA, "The guarantee's delta")

    def check_flags(self) -> None:
        super().check_flags()
        if not MIN_DELTA <= self.delta <= MAX_DELTA:
            raise UserError(f"--delta must be from {MIN_DELTA} to {MAX_DELTA}, not {self.delta}. Try 1e-5.")


class RunFlags(DataFlags, LedgerFlags, DeltaFlag):
    """The flags that all methods share. Each method's subclass adds its own, and sets `method`."""

    heading = Heading.RUN
    method: ClassVar[str]

    subgroups = items(None, "Columns by whose groups a risk score is also judged, such as sex,age:50:65")
    cutoffs = items(
        None, "Your own cut-offs, such as 5%,20%. The report also has the bands of risk between them"
    )
    holdout = share(
        None,
        "Share of the units set aside for noisy scores (default: 0.2 with a survey of enough units, else 0)",
    ).within(0, 0.9)
    seed = integer(0, "Seeds the partition and the models, and never the noise").within(0, 2**32 - 1)
    draw = integer(0, "Number of the draw of noise. A new number draws again, and is charged").within(0)
    anyway = switch("Pay for a run that is forecast to be no better than chance")
    overrule = items(None, f"Checks to skip, because they are wrong about this file: {', '.join(Check)}")
    calibration_share = number(
        None,
        "Share of the privacy cost that calibrates the probabilities; 0 for none (default: 0.08, less for "
        "images)",
    ).within(0, 0.9)

    @property
    def reads_public_alone(self) -> bool:
        return False
