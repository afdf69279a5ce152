"""Looking at the vote counts."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.datasets.public_rows import PublicData
from pipeline.errors import UserError
from pipeline.pate.flags import PateFlags
from pipeline.pate.tools.vote_tables import RowFilter, preview, tidy_columns, wide_columns
from pipeline.pate.tools.votes_page import Inspection, votes_page
from pipeline.pate.vote_counts import VoteCounts
from pipeline.spec.declaring import integer, items, switch, text
from pipeline.storage.csv_files import write_csv
from tasks.data import row_stages
from tasks.past_runs import RunChooser
from tasks.pate import CountVotes, PateStage
from tasks.runtime.stage import Inputs, Stage, contents
from tasks.runtime.task import Output
from tasks.terminal import say, say_fields, say_table

if TYPE_CHECKING:
    import pandas as pd

FILES = {"Page": "votes.html", "Tidy CSV": "votes.csv", "Wide CSV": "vote_counts.csv"}


class WriteVoteFiles(PateStage):
    """Write a run's vote counts as a page and as CSV files.

    It reads the ledger, to show the run's own queries if they were drawn, and never writes to it.
    """

    kind = "inspection"
    format_version = 2

    def upstream(self) -> dict[str, Stage]:
        return {"votes": self.clone(CountVotes), **row_stages(self)}

    def key_parts(self, inputs: Inputs) -> object:
        run = self.inspection(inputs)
        answers = run.answers.to_json() if run.answers else None
        return [contents(inputs), run.name, run.mechanism.to_json(), run.delta, run.vote, answers]

    def build(self, inputs: Inputs, folder: Path) -> None:
        run = self.inspection(inputs)
        write_csv(folder / FILES["Tidy CSV"], tidy_columns(run.votes, run.public.outcome.voting.choices))
        write_csv(folder / FILES["Wide CSV"], wide_columns(run.votes, run.public.outcome.voting.choices))
        (folder / FILES["Page"]).write_text(votes_page(run), encoding="utf-8")

    def inspection(self, inputs: Inputs) -> Inspection:
        """Return the votes, with the paid mechanism and its answers, or else with the planned mechanism."""
        steps = self.steps_on(inputs)
        charge = steps.charge
        entry = charge.stored_entry()
        return Inspection(
            name=steps.source.name,
            public=steps.public,
            votes=steps.votes.counts,
            teacher_accuracies=steps.votes.teacher_accuracies,
            mechanism=entry.mechanism if entry else charge.mechanism,
            delta=charge.delta,
            answers=entry.answers if entry else None,
            vote=charge.settings.get("vote", "class"),
        )


class InspectVotes(RunChooser):
    """Show a run's vote counts: with no flags, the latest run's. It spends nothing."""

    takes = (PateFlags,)

    rows = items(None, "Pool rows to show, such as 3,10-20 (default: the first ones)")
    contested = switch("Show the rows with the narrowest lead first")
    top_class = text(None, "Show only the rows where this class has the most votes")
    limit = integer(None, "Most rows to show (default: 20, or all of --rows)").within(1)

    def check_flags(self) -> None:
        super().check_flags()
        self.filled(RowFilter)

    def requires(self) -> WriteVoteFiles:
        return self.clone(WriteVoteFiles, **self.chosen().values())

    def output(self) -> Output:
        return self.requires().output()

    def run(self) -> None:
        files = self.requires()
        run = files.inspection(files.inputs())
        rows = self.filled(RowFilter).apply(run.votes, run.public.outcome.voting.choices)
        say_fields(
            f"Votes of {run.votes.nb_teachers:,} teachers on {run.name} (private: do not publish)",
            run.summary(),
        )
        say(f"\n{textwrap.fill(run.meaning, 100)}")
        say_table(
            f"{len(rows):,} of {len(run.votes):,} pool rows",
            *preview(run.votes, rows, run.public.outcome.voting.choices),
        )
        say_fields(
            None, [(f"{title} (private)", str(files.folder() / name)) for title, name in FILES.items()]
        )


def vote_counts(**flags: object) -> "pd.DataFrame":
    """Return a run's private vote counts, pool rows x classes. It spends nothing.

    With no flags, they are the latest run's.
    """
    import pandas as pd

    flags.pop("dry_run", None)  # so that a run's own flags can be passed whole
    counting = InspectVotes(**flags).requires().clone(CountVotes)
    if not counting.run_here():
        raise UserError("The votes could not be counted. The cause is printed above.")
    classes = PublicData.load(counting.inputs()["public"].folder).outcome.voting.choices
    table = pd.DataFrame(VoteCounts.load(counting.folder()).counts, columns=list(classes))
    return table.rename_axis(index="row", columns="class")
