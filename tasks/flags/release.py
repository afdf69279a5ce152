"""Flags of any run that spends privacy, whatever its method."""

from pathlib import Path
from typing import Any

from pipeline.accounting.budget import Budget
from pipeline.aggregation.request import check_delta
from pipeline.datasets import PrivateData, PublicData
from pipeline.errors import check_between
from pipeline.ledger.shelf import DataIdentity
from pipeline.reading.options import fold_name
from tasks.flags.data import DataFlags
from tasks.flags.former import NOTE, was_paid_for
from tasks.flags.privacy import DeltaFlag, LedgerFlags
from tasks.parameters import integer


class ReleaseFlags(DataFlags, LedgerFlags, DeltaFlag):
    assumes_former_defaults = False  # set on a copy, to ask what the command used to mean

    seed = integer(0, "Seeds the partition and the models, and never the noise")
    draw = integer(0, "Another number is a new, charged draw of noise")

    def unit_column(self) -> str | None:
        return fold_name(self.unit) if self.unit else None

    def keeps_former_defaults(self) -> bool:
        return self.assumes_former_defaults or self.states_mechanism() or was_paid_for(self)

    def former_note(self) -> str | None:
        return NOTE if not self.states_mechanism() and was_paid_for(self) else None

    def states_mechanism(self) -> bool:
        """Whoever gives the mechanism's own parameters gets that mechanism, with nothing added."""
        raise NotImplementedError

    def charged_settings(self) -> dict[str, Any]:
        """With the data and the request, these identify a charge."""
        raise NotImplementedError

    def request(self) -> Any:
        raise NotImplementedError

    def spending_on(self, data: DataIdentity, public: PublicData, pool_digest: str) -> Any:
        """The Drawing or Training that these flags describe."""
        raise NotImplementedError

    def stored_spending(self, private: Path, public: Path) -> Any:
        data = self.identity_of(PrivateData.stored_digest(private))
        return self.spending_on(data, PublicData.load(public), PublicData.stored_pool_digest(public))

    def identity_of(self, digest: str) -> DataIdentity:
        source = self.source()
        return DataIdentity(
            digest=digest,
            name=source.name,
            file_digest=source.file_digest(),
            unit=self.unit_column(),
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
