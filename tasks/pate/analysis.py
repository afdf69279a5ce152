"""The data-dependent privacy analysis."""

import math
from pathlib import Path
from typing import Any

from pipeline.privacy.accounting.rounding import epsilon_text
from pipeline.storage.files import read_json, write_json
from tasks.data import row_stages
from tasks.dry_run import Spender
from tasks.past_runs import RunStep
from tasks.pate.labels import LabelPublicData
from tasks.pate.teachers import CountVotes, PateTask
from tasks.runtime.stage import Inputs, LateStage
from tasks.terminal import say_fields

ANALYSIS = "analysis.json"


class AnalyzePrivacy(PateTask, Spender, RunStep, LateStage):
    """Work out what the run cost on these particular votes. The result is private."""

    kind = "analysis"
    needs = {"labels": LabelPublicData, "votes": CountVotes}

    def build(self, inputs: Inputs, folder: Path) -> None:
        write_json(folder / ANALYSIS, self.steps_on(inputs | self.inputs(row_stages(self))).analysis())

    def show(self) -> None:
        say_fields(
            "Privacy analysis", [self.summary_field(), ("Analysis (private)", str(self.folder() / ANALYSIS))]
        )

    def summary_field(self) -> tuple[str, str]:
        analysis: dict[str, Any] = read_json(self.folder() / ANALYSIS)
        if analysis["data_dependent_epsilon"] is None:
            return "Data-dependent epsilon", "none: soft votes cost their worst case"
        is_exact = analysis["votes_match_draw"]
        caveat = "" if is_exact else "; approximate, as the retrained teachers vote differently"
        if analysis["data_dependent_epsilon"] > (self.steps_on(self.inputs()).labels.epsilon or math.inf):
            caveat += "; a looser bound here than the worst case, which still holds"
        epsilon = epsilon_text(analysis["data_dependent_epsilon"])
        return "Data-dependent epsilon", f"{epsilon} (private: do not publish{caveat})"
