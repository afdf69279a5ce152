"""Flags of any run that spends privacy, whatever its method."""

from pathlib import Path

from pipeline.accounting.budget import Budget
from pipeline.aggregation.request import check_delta
from pipeline.datasets import PrivateData
from pipeline.errors import check_between
from pipeline.ledger.shelf import DataIdentity
from pipeline.reading.options import fold_name
from tasks.flags.data import DataFlags
from tasks.flags.privacy import DeltaFlag, LedgerFlags
from tasks.parameters import integer


class ReleaseFlags(DataFlags, LedgerFlags, DeltaFlag):
    seed = integer(0, "Seeds the partition and the models, and never the noise")
    draw = integer(0, "Another number is a new, charged draw of noise")

    def unit_column(self) -> str | None:
        return fold_name(self.unit) if self.unit else None

    def identity(self, private_rows: Path) -> DataIdentity:
        source = self.source()
        return DataIdentity(
            digest=PrivateData.stored_digest(private_rows),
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
