"""Flags of any run that spends privacy, whatever its method."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from models.features import Featurizer
from pipeline.accounting.budget import Budget
from pipeline.aggregation.request import check_delta
from pipeline.datasets import PrivateData, PublicData
from pipeline.errors import check_between
from pipeline.ledger.people import People
from pipeline.ledger.recognition import DataIdentity
from pipeline.reading.options import fold_name
from tasks.flags.former import NOTE, was_paid_for
from tasks.flags.privacy import DeltaFlag, LedgerFlags
from tasks.flags.report import ReportFlags
from tasks.parameters import integer, number

CALIBRATION_SHARE, IMAGE_CALIBRATION_SHARE = 0.08, 0.03


class ReleaseFlags(ReportFlags, LedgerFlags, DeltaFlag):
    assumes_former_defaults: bool | None = None  # set on a copy, to ask what the command would mean

    seed = integer(0, "Seeds the partition and the models, and never the noise")
    draw = integer(0, "Another number is a new, charged draw of noise")
    calibration_share = number(
        None,
        "Share of the privacy cost spent on true probabilities; 0 for none (default: 0.08, less for images)",
    )

    def clone(self, cls: Any = None, **flags: Any) -> Any:
        """A stage that knows only the data flags cannot tell which defaults this command keeps."""
        if hasattr(cls, "former_reader"):
            flags = {"former_reader": self.keeps_former_reader(), **flags}
            if self.source().kind == "table" and self.keeps_former_defaults():
                flags = {"features": self.features_name(), **flags}
        return super().clone(cls, **flags)  # type: ignore[misc]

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

    def spending_on(self, data: DataIdentity, public: PublicData, pool_digest: str) -> Any:
        """The Drawing or Training that these flags describe."""
        raise NotImplementedError

    def doubts(self, spending: Any, counts: tuple[int, int], labels: np.ndarray) -> list[str]:
        """What to know before paying, given the private rows and units. They never change the plan."""
        return []

    def hints(self, spending: Any) -> list[str]:
        """What might do better."""
        return []

    def rehearse(self, spending: Any, public: PublicData, featurizer: Featurizer, *, fully: bool) -> None:
        """Try the user's models, on no private row. `fully` adds those that a real run tries anyway."""
        raise NotImplementedError

    def check_can_read(self, private: PrivateData, public: PublicData, featurizer: Featurizer) -> None:
        """Refuse rows that a user's module fails on, as the real run does before its charge."""

    def stored_spending(self, private: Path, public: Path) -> Any:
        data = self.identity_of(PrivateData.stored_digest(private), PrivateData.stored_people(private))
        return self.spending_on(data, PublicData.load(public), PublicData.stored_pool_digest(public))

    def identity_of(self, digest: str, people: Callable[[], People] | None) -> DataIdentity:
        source = self.source()
        name, *aliases = source.ledger_names
        return DataIdentity(
            digest=digest,
            name=name,
            file_digest=source.file_digest(),
            unit=self.unit_column(),
            aliases=tuple(aliases),
            people=people,
        )

    def wanted_budget(self) -> Budget | None:
        return Budget.of(self.budget, self.delta) if self.budget else None

    def release_folder(self, key: str) -> Path:
        prefix = "" if self.insecure_noise_seed is None else "INSECURE-"
        return Path(self.artifacts_dir) / "release" / f"{prefix}{key[:16]}"

    def check_flags(self) -> None:
        super().check_flags()
        check_between("--draw", self.draw, 0)
        check_delta(self.delta)
        check_between("--calibration-share", self.calibration_share, 0, 0.9)
