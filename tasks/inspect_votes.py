"""Looking at the vote counts."""

from pathlib import Path

from pipeline.datasets import PublicData
from pipeline.errors import check_between
from pipeline.tables import write_csv
from pipeline.vote_tables import counts_columns, counts_preview
from pipeline.votes import VoteCounts
from tasks.base import Inputs, Stage
from tasks.data import LoadPublicData
from tasks.flags.pate import PateFlags
from tasks.parameters import integer
from tasks.teachers import CountVotes
from tasks.terminal import say, say_table

CSV = "vote_counts.csv"


class InspectVotes(PateFlags, Stage):
    """Show the vote counts for each query. It spends nothing."""

    kind = "inspection"
    limit = integer(20, "Queries to show in the terminal")

    def check_flags(self) -> None:
        super().check_flags()
        check_between("--limit", self.limit, 1)

    def upstream(self) -> dict[str, Stage]:
        return {"votes": self.clone(CountVotes), "public": self.clone(LoadPublicData)}

    def build(self, inputs: Inputs, folder: Path) -> None:
        write_csv(folder / CSV, counts_columns(*_votes_and_classes(inputs)))

    def show(self) -> None:
        votes, classes = _votes_and_classes(self.inputs())
        shown = votes[: self.limit]
        title = f"Votes of {self.nb_teachers:,} teachers on {len(shown):,} of {len(votes):,} queries"
        say_table(f"{title} (private: do not publish)", *counts_preview(shown, classes))
        say(f"\nAll counts (private): {self.folder() / CSV}")


def _votes_and_classes(inputs: Inputs) -> tuple[VoteCounts, tuple[str, ...]]:
    return VoteCounts.load(inputs["votes"].folder), PublicData.load(inputs["public"].folder).classes
