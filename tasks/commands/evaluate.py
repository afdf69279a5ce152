"""Evaluate: how good a release is on other labelled rows."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from models.commands import dry_run
from models.commands.evaluation import Evaluation, EvaluationFlags, NoisyEvaluation
from models.flags.data import ReadFlags
from models.flags.declaring import ArtifactFlags, declared, path, rows, some_of, switch, text
from models.flags.run import LedgerFlags
from models.release.folders import release_files, replace_release, temporary_release
from models.release.model import ReleasedModel, edited_files_warning, read_release
from pipeline.errors import UserError
from pipeline.outcomes.scores.verdict import precision_text
from pipeline.privacy.ledger.folder import UNNAMED_UNIT
from pipeline.privacy.ledger.overview import total_fields
from pipeline.storage.files import read_json
from tasks.runtime.task import Command
from tasks.summary import guarantee_field, quality_fields
from tasks.terminal import say, say_fields

ADJUSTED = "release"  # the folder, inside --out, that --recalibrate writes
OF_A_RUN = some_of(
    EvaluationFlags,
    names=[
        *declared(ReadFlags, LedgerFlags),
        *("positive", "subgroups", "cutoffs", "recalibrate", "epsilon", "delta", "draw", "anyway", "device"),
        *(
            "protect_rows",
            "unit_case",
            "private_missing",
            "not_missing",
            "drop_unknown_labels",
            "time",
            "others_censored",
        ),
    ],
)


class Evaluate(ArtifactFlags, Command):
    """Score a release on labelled rows. It is exact, free and private, unless --epsilon is given."""

    takes = (OF_A_RUN,)

    release = path(None, "A folder from artifacts/release/, or a copy of one")
    data = rows("The labelled rows, in any format that the public ones could have")
    label = text(None, "The column that holds the outcome (default: the release's)")
    unit = text(None, "With --epsilon, the column that identifies a person (default: the release's)")
    out = path("evaluation", "Folder for report.json and report.html")
    trust_code = switch("Allow a student from its author's own file, which runs their code")
    dry_run = switch(
        "With --epsilon, show the cost and how precise the figures will be. Charge and write nothing"
    )

    def check_flags(self) -> None:
        super().check_flags()
        if self.release is None or self.data is None:
            raise UserError("Evaluate needs --release (a release folder) and --data (the labelled rows).")
        self._given = EvaluationFlags(**{name: getattr(self, name) for name in OF_A_RUN})
        if not self._given.epsilon:
            self._given.refuse(("budget", "draw", "insecure_noise_seed", "anyway"), "without --epsilon")
            if self.dry_run:
                raise UserError("Without --epsilon, Evaluate spends nothing. Leave out --dry-run.")

    def run(self) -> None:
        folder, out = Path(str(self.release)), Path(self.out)
        release = read_release(folder, trust_code=self.trust_code, device=self._given.device)
        if warning := edited_files_warning(folder):
            if self._given.recalibrate:
                raise UserError(warning)
            say(f"Warning: {warning}")
        self._check_out(folder, out)
        try:
            kind = NoisyEvaluation if self._given.epsilon else Evaluation
            self._evaluate(kind(self._flags(release), folder, release, say), out)
        except UserError as error:
            raise UserError(re.sub(r"--(private|test)(?![\w-])", "--data", str(error))) from None

    def _flags(self, release: ReleasedModel) -> EvaluationFlags:
        given = self._given
        own: dict[str, Any] = {"test": self.data, "unit_case": None, "ignore": [self.unit or release.unit]}
        if given.epsilon:
            usual = None if given.protect_rows or release.unit == UNNAMED_UNIT else release.unit
            own = {"private": self.data, "unit": self.unit or usual}
        time = given.time or getattr(release.outcome, "time", None)
        return given.applied_to(EvaluationFlags, label=self.label or release.label, time=time, **own)

    def _check_out(self, release: Path, out: Path) -> None:
        """Only an earlier evaluation is replaced."""
        names = release_files(out, beside=[ADJUSTED] * self._given.recalibrate)
        is_earlier = names <= {"report.json", "report.html", "PRIVACY.md", "manifest.json"}
        if not is_earlier or release.resolve().is_relative_to(out.resolve()):
            raise UserError(f"--out {out} holds a release. Choose an empty folder.")
        release_files(out / ADJUSTED)

    def _evaluate(self, evaluation: Evaluation, out: Path) -> None:
        outcome, totals = evaluation.release.outcome, []
        if isinstance(evaluation, NoisyEvaluation):
            charge = evaluation.charge
            if self.dry_run:
                precision = precision_text(evaluation.preview, outcome.measures([evaluation.preview])[0])
                fields = [*dry_run.plan_fields(charge), ("Precision (private)", precision)]
                say_fields("Plan of Evaluate", [*fields, *dry_run.ledger_fields([charge], [])])
                evaluation.check()
                say("\nThis was a dry run: nothing was charged, and no budget was set.")
                return
            evaluation.pay()
            charge.note_release(str(out.absolute()))
            totals = total_fields(charge.ledger, charge.delta)
        places = [("Report", str(out / "report.html"))]
        if self._given.recalibrate:
            self._save(evaluation.write_recalibrated, out / ADJUSTED)
            places.append(("Recalibrated release", str(out / ADJUSTED)))
        self._save(evaluation.write, out)
        report = read_json(out / "report.json")
        title = f"Evaluation of {self.release}{' (private)' * (report['epsilon'] is None)}"
        say_fields(title, [*quality_fields(outcome, report), guarantee_field(report), *totals, *places])
        for finding in report["findings"]:
            say(finding)

    def _save(self, write: Callable[[Path], None], folder: Path) -> None:
        with temporary_release(write) as written:
            for each in (Path(self.out), folder):
                each.mkdir(mode=0o777 if self._given.epsilon else 0o700, parents=True, exist_ok=True)
            replace_release(
                folder, {file.name: file.read_bytes() for file in written.iterdir()}, beside=[ADJUSTED]
            )
