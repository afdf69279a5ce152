"""SurveyData: the survey by itself, and its release."""

from pathlib import Path

from pipeline.commands.summaries import guarantee_field
from pipeline.errors import UserError
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.ledger.journal import Journal
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.privacy.ledger.overview import total_fields
from pipeline.release.statement import INSECURE_WARNING
from pipeline.storage.files import read_json
from pipeline.survey.findings import left_out_lines
from pipeline.survey.steps import SurveyRelease
from pipeline.survey.stored import stored_survey
from tasks.dry_run import Spender
from tasks.past_runs import ReleaseStage
from tasks.pate import PateTask
from tasks.runtime.task import unless_detoured
from tasks.terminal import say, say_fields

FILES = {"Report": "report.html", "Baseline table": "baseline.csv", "Schema": "schema.csv"}


class SurveyData(PateTask, Spender, ReleaseStage):
    """Survey a private table, and release its baseline table and schema. It takes its share of --epsilon."""

    trains = False
    serves_every_method = True
    caches = SurveyRelease

    def check_flags(self) -> None:
        super().check_flags()
        if not (self.plan.needs_survey or self.settings.survey):
            raise UserError(
                "SurveyData is for your own table with no public rows. Give --private, and no --public."
            )

    @unless_detoured
    def run(self) -> None:
        self.build_once()

    def record_release(self) -> None:
        super().record_release()
        path = Path(str(self.settings.survey))
        Ledger(path.parent).note_release(Entry(Journal.record_in(path)), self.folder().name)

    def show(self) -> None:
        folder = self.folder()
        entry = Path(str(self.settings.survey))
        survey = stored_survey(entry)
        report = read_json(folder / "report.json")
        fields = [
            ("People", f"about {round(report['people'], -1):,}"),
            (
                "Columns",
                f"{len(survey.findings.columns):,} usable, and the label: {self.plan.outcome.description}",
            ),
            guarantee_field(report | {"warning": INSECURE_WARNING}),
            *total_fields(Ledger(entry.parent), self.plan.delta),
            ("Release", str(folder)),
            *((title, str(folder / name)) for title, name in FILES.items()),
        ]
        say_fields(f"Survey of {self.plan.source.name}", fields)
        for line in left_out_lines(survey):
            say(line)
        say(
            "The columns' names get no protection. A run with the same --draw reuses this survey, and "
            "counts its cost in its own epsilon."
        )
