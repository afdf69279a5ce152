"""Applying a released student."""

from pathlib import Path

from models.release.model import edited_files_warning, read_release
from models.release.predicting import prediction_table
from pipeline.errors import UserError
from pipeline.spec.data import ReadFlags
from pipeline.spec.declaring import (
    DeviceFlags,
    items,
    listed,
    number,
    numbers_in,
    path,
    rows,
    share,
    switch,
    text,
)
from pipeline.storage.csv_files import csv_bytes
from pipeline.storage.files import save_whole
from tasks.runtime.task import Command
from tasks.terminal import say


class Predict(ReadFlags, DeviceFlags, Command):
    """Apply a released student to new rows. It needs only the release folder, and spends nothing."""

    release = path(None, "A folder from artifacts/release/, or a copy of one")
    data = rows("The new rows, in any format that the public ones could have")
    out = path("predictions.csv", "CSV file to write")
    cutoff = share(None, "Flag the rows whose risk is at least this, such as 0.2").within(0, 1)
    positive = text(None, "The class whose risk --cutoff applies to (default: the release's event)")
    at = items(None, "For a time to an event: the times by which to give the risk too, such as 365,730")
    keep = items(None, "Columns to copy to the output, such as name,ward")
    trust_code = switch("Allow a student from its author's own file, which runs their code")

    def check_flags(self) -> None:
        super().check_flags()
        if self.release is None or self.data is None:
            raise UserError("Predict needs --release (a release folder) and --data (the new rows).")
        if self.positive and self.cutoff is None:
            raise UserError("--positive says whose risk --cutoff applies to. Give --cutoff too.")
        self._times = numbers_in(self.at, "at", number(None, ""))
        out = Path(self.out).resolve()
        if out == Path(self.data).resolve() or out.parent == Path(self.release).resolve():
            raise UserError(
                f"--out {self.out} is the data itself, or is inside the release. Choose another place."
            )

    def run(self) -> None:
        folder = Path(str(self.release))
        release = read_release(folder, trust_code=self.trust_code, device=self.device)
        if warning := edited_files_warning(folder):
            say(f"Warning: {warning}")
        data = Path(str(self.data))
        keep = list(dict.fromkeys(listed(self.keep)))
        columns, notes = prediction_table(
            release,
            data,
            self.read_options(),
            keep=keep,
            cutoff=self.cutoff,
            positive=self.positive,
            at=self._times,
        )
        for note in notes:
            self.announce(note)
        save_whole(Path(self.out), csv_bytes(columns))
        say(f"Wrote {len(columns['row']):,} predictions to {self.out}")
        if self.cutoff is not None:
            say(f"Flagged {columns['flagged'].sum():,} of them, at a risk of {self.cutoff:g} or more.")
