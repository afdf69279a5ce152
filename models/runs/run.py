"""The settings of any run that spends privacy, whatever its method."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, ClassVar

from models.runs.flags import integer, number, switch
from models.runs.privacy import DeltaFlag, LedgerFlags
from models.runs.scoring import ReportFlags
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.ledger.charge import Charge, Purpose
from pipeline.ledger.recognition import DataIdentity
from pipeline.reading.options import fold_name
from pipeline.storage.digests import digest_file, digest_json

CALIBRATION_SHARE, IMAGE_CALIBRATION_SHARE = 0.08, 0.03
UNNAMED_LABELS = ("y", "(label)")  # what an array's labels are called, and a DataFrame's


class Run(ReportFlags, LedgerFlags, DeltaFlag):
    method: ClassVar[str]
    purpose: Purpose = "release"  # an estimator's fit has another

    seed = integer(0, "Seeds the partition and the models, and never the noise").within(0, 2**32 - 1)
    draw = integer(0, "Another number is a new, charged draw of noise").within(0)
    anyway = switch("Pay for a run that is forecast to be no better than chance")
    calibration_share = number(
        None,
        "Share of the privacy cost spent on true probabilities; 0 for none (default: 0.08, less for images)",
    ).within(0, 0.9)

    def share_for_calibration(self, usual: float) -> float:
        if self.calibration_share is not None:
            return self.calibration_share
        return 0.0 if self.states_mechanism() else usual

    def unit_column(self) -> str | None:
        return fold_name(self.unit) if self.unit else None

    def charged_settings(self, nb_classes: int | None = None) -> dict[str, Any]:
        """With the data and the request, these identify a charge."""
        raise NotImplementedError

    def request(self) -> Any:
        raise NotImplementedError

    def target(self) -> float | None:
        """The worst-case epsilon to meet. None where the mechanism is stated in full."""
        return self.request().epsilon

    def spends(self) -> bool:
        return True

    def charge(self, private: PrivateData, public: PublicData) -> Charge:
        raise NotImplementedError

    def terms(self, private: PrivateData, public: PublicData) -> dict[str, Any]:
        """What every method's `Charge` is made with."""
        data, span = self.identity_of(private), public.label_range
        return {
            "reading": self.reading_key(),
            "label": {
                "name": None if self.label is None or self.label in UNNAMED_LABELS else fold_name(self.label),
                "classes": public.classes,
                "range": span and span.to_json(),
            },
            "version": code_version(),
            "purpose": self.purpose,
            "ledgers": self.ledgers(),
            "data": data,
            "method": self.method,
            "settings": self.charged_settings(len(public.classes))
            | ({"unit": data.unit} if data.unit else {}),
            "request": self.request(),
            "delta": self.delta,
            "budget": self.wanted_budget(self.delta),
            "insecure_noise_seed": self.insecure_noise_seed,
        }

    def identity_of(self, private: PrivateData) -> DataIdentity:
        source = self.source()
        name, *aliases = source.ledger_names
        digest, unit = private.digest(), self.unit_column()
        data = DataIdentity(digest, name, source.file_digest(), unit, tuple(aliases), private.people)
        return dataclasses.replace(data, unit=self.ledgers().unit_name(data)) if unit else data


@functools.cache
def code_version() -> str:
    """A digest of the library's source, so that no change of a default or of a reader can go unmarked."""
    root = Path(__file__).parents[2]
    files = sorted(path for package in ("models", "pipeline") for path in (root / package).rglob("*.py"))
    return digest_json(list(map(digest_file, files)))[:16]
