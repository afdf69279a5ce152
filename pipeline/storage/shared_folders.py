"""Proof that workers see the same folders: each leaves its mark in them, and looks for another's."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import UserError
from pipeline.storage.files import exists_now, make_private_folder, write_durably

MARKS = ".workers"


@dataclass(frozen=True)
class SharedFolders:
    """The folders of artifacts and of ledgers, which all the workers of a job must share."""

    artifacts: Path
    ledgers: Path

    def mark(self, worker: str) -> None:
        """Leave this worker's mark in both folders."""
        make_private_folder(self.artifacts / "private")
        self.ledgers.mkdir(mode=0o700, parents=True, exist_ok=True)
        for marks in self._marks().values():
            marks.mkdir(exist_ok=True)
            write_durably(marks / worker, b"")

    def check_shared_with(self, worker: str) -> None:
        """Refuse to go on unless that worker's mark is in both folders."""
        for flag, marks in self._marks().items():
            if not exists_now(marks / worker):
                raise self._refusal(flag, f"that the job's first worker, {worker}, uses")

    def bind(self, worker: str) -> None:
        """Tie the artifacts to one folder of ledgers, even for a worker that comes after the rest left."""
        binding = self.artifacts / "private" / "first-worker"
        with contextlib.suppress(FileExistsError):
            write_durably(binding, worker.encode())
        if not (self.ledgers / MARKS / binding.read_text()).exists():
            raise self._refusal("--ledger-dir", f"that earlier workers on {self.artifacts} used")

    def _marks(self) -> dict[str, Path]:
        return {"--ledger-dir": self.ledgers / MARKS, "--artifacts-dir": self.artifacts / "private" / MARKS}

    def _refusal(self, flag: str, which: str) -> UserError:
        if flag == "--ledger-dir":
            folder = self.ledgers
            kind = "ledger"
        else:
            folder = self.artifacts
            kind = "artifacts"
        return UserError(
            f"{folder.absolute()} is not the {kind} folder {which}, so this worker refuses to join.\n"
            f"Point {flag} at the shared folder itself, not at a copy."
        )
