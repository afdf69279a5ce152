"""The data-dependent privacy analysis."""

import math
import statistics
from pathlib import Path
from typing import Any

from pipeline.accounting.costs import cost_from_json
from pipeline.analysis import analyse_run
from pipeline.drawing import drew_from
from pipeline.figures import epsilon_text
from pipeline.files import read_json, write_json
from pipeline.labels import ReleasedLabels
from pipeline.votes import VoteCounts
from tasks.base import Inputs, LateStage, Stage
from tasks.dry_run import Spender
from tasks.labels import LabelPublicData
from tasks.runs import RunStep
from tasks.teachers import CountVotes
from tasks.terminal import say_fields

ANALYSIS = "analysis.json"


class AnalyzePrivacy(Spender, RunStep, LateStage):
    """Work out what the run cost on these particular votes. The result is private."""

    kind = "analysis"

    def upstream(self) -> dict[str, Stage]:
        return {"labels": self.clone(LabelPublicData), "votes": self.clone(CountVotes)}

    def build(self, inputs: Inputs, folder: Path) -> None:
        labels, votes = ReleasedLabels.load(inputs["labels"].folder), VoteCounts.load(inputs["votes"].folder)
        accuracies = read_json(inputs["votes"].folder / "teacher_accuracies.json")
        entry, answers = self.clone(LabelPublicData).entries()[0], labels.answers
        analysis = {
            **analyse_run(
                labels.mechanism,
                votes.asked(answers),
                answers.answered,
                labels.delta,
                cost_from_json(entry["cost"]),
            ),
            "teacher_accuracy": statistics.fmean(accuracies) if accuracies else None,
            "votes_match_draw": drew_from(entry, votes),
        }
        write_json(folder / ANALYSIS, analysis)

    def show(self) -> None:
        say_fields(
            "Privacy analysis", [self.summary_field(), ("Analysis (private)", str(self.folder() / ANALYSIS))]
        )

    def summary_field(self) -> tuple[str, str]:
        analysis: dict[str, Any] = read_json(self.folder() / ANALYSIS)
        if analysis["data_dependent_epsilon"] is None:
            return "Data-dependent epsilon", "none: soft votes cost their worst case"
        caveat = (
            ""
            if analysis["votes_match_draw"]
            else "; approximate, as the retrained teachers vote differently"
        )
        if analysis["data_dependent_epsilon"] > (self.clone(LabelPublicData).labels().epsilon or math.inf):
            caveat += "; a looser bound here than the worst case, which still holds"
        epsilon = epsilon_text(analysis["data_dependent_epsilon"])
        return "Data-dependent epsilon", f"{epsilon} (private: do not publish{caveat})"
