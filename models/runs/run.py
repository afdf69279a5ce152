"""The settings of any run that spends privacy, whatever its method."""

import copy
import dataclasses
from typing import Any, ClassVar, Self

from models.runs.flags import integer, number
from models.runs.former import NOTE, was_paid_for
from models.runs.privacy import DeltaFlag, LedgerFlags
from models.runs.scoring import ReportFlags
from pipeline.accounting.budget import Budget
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.ledger.charge import Charge
from pipeline.ledger.recognition import DataIdentity
from pipeline.reading.options import fold_name

CALIBRATION_SHARE, IMAGE_CALIBRATION_SHARE = 0.08, 0.03


class Run(ReportFlags, LedgerFlags, DeltaFlag):
    method: ClassVar[str]
    assumes_former_defaults: bool | None = None  # set on a copy, to ask what the command would mean

    seed = integer(0, "Seeds the partition and the models, and never the noise").within(0, 2**32 - 1)
    draw = integer(0, "Another number is a new, charged draw of noise").within(0)
    calibration_share = number(
        None,
        "Share of the privacy cost spent on true probabilities; 0 for none (default: 0.08, less for images)",
    ).within(0, 0.9)

    def share_for_calibration(self, usual: float) -> float:
        if self.calibration_share is not None:
            return self.calibration_share
        return 0.0 if self.keeps_former_defaults() else usual

    def unit_column(self) -> str | None:
        return fold_name(self.unit) if self.unit else None

    def keeps_former_defaults(self) -> bool:
        return self.states_mechanism() or self.is_former_command()

    def keeps_former_reader(self) -> bool:
        return bool(self.private) and self.is_former_command()

    def is_former_command(self) -> bool:
        return was_paid_for(self) if self.assumes_former_defaults is None else self.assumes_former_defaults

    def report_key(self) -> list[Any]:
        return [*super().report_key(), self.keeps_former_reader()]

    def assuming(self, *, former_defaults: bool) -> Self:
        other = copy.copy(self)
        other.assumes_former_defaults = former_defaults
        return other

    def former_note(self, nb_classes: int) -> str | None:
        newest = self.assuming(former_defaults=False).charged_settings(nb_classes)
        return NOTE if self.charged_settings(nb_classes) != newest or self.keeps_former_reader() else None

    def states_mechanism(self) -> bool:
        """Whoever gives the mechanism's own parameters gets that mechanism, with nothing added."""
        raise NotImplementedError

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

    def terms(self, private: PrivateData, nb_classes: int | None = None) -> dict[str, Any]:
        """What every method's `Charge` is made with."""
        data = self.identity_of(private)
        return {
            "ledgers": self.ledgers(),
            "data": data,
            "method": self.method,
            "settings": self.charged_settings(nb_classes) | ({"unit": data.unit} if data.unit else {}),
            "request": self.request(),
            "delta": self.delta,
            "budget": Budget.of(self.budget, self.delta) if self.budget else None,
            "insecure_noise_seed": self.insecure_noise_seed,
        }

    def identity_of(self, private: PrivateData) -> DataIdentity:
        source = self.source()
        name, *aliases = source.ledger_names
        digest, unit = private.digest(), self.unit_column()
        data = DataIdentity(digest, name, source.file_digest(), unit, tuple(aliases), private.people)
        return dataclasses.replace(data, unit=self.ledgers().unit_name(data)) if unit else data
