"""Applying a released student."""

from pathlib import Path

from models.release import load_release, prediction_table
from pipeline.errors import UserError
from pipeline.tables import write_csv
from tasks.base import Command
from tasks.flags.base import DeviceFlags
from tasks.flags.data import ReadFlags
from tasks.parameters import path, switch
from tasks.terminal import say


class Predict(ReadFlags, DeviceFlags, Command):
    """Apply a released student to new rows. It needs only the release folder, and spends nothing."""

    release = path(None, "A folder from artifacts/release/, or a copy of one")
    data = path(None, "The new rows, in any format that the public ones could have")
    out = path("predictions.csv", "CSV file to write")
    trust_code = switch("Allow a student from its author's own file, which runs their code")

    def check_flags(self) -> None:
        super().check_flags()
        if self.release is None or self.data is None:
            raise UserError("Predict needs --release (a release folder) and --data (the new rows).")
        out = Path(self.out).resolve()
        if out == Path(self.data).resolve() or (out.parent == Path(self.release).resolve()):
            raise UserError(
                f"--out {self.out} is the data itself, or is inside the release. Choose another place."
            )

    def run(self) -> None:
        release = load_release(str(self.release), trust_code=self.trust_code, device=self.device)
        columns, notes = prediction_table(release, Path(str(self.data)), self.read_options())
        for note in notes:
            say(note)
        Path(self.out).parent.mkdir(parents=True, exist_ok=True)
        write_csv(Path(self.out), columns)
        say(f"Wrote {len(columns['row']):,} predictions to {self.out}")
