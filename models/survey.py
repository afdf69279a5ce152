"""The survey as a run's first step: a private preview that checks the whole run, then the paid counts."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from models.methods import resolve, steps_of
from models.plan import Plan
from models.steps import Steps
from pipeline.datasets.own_files import Files
from pipeline.errors import UserError
from pipeline.messages import Announce, silent
from pipeline.privacy.accounting.target import DEFAULT_EPSILON
from pipeline.privacy.ledger.charge import Purpose
from pipeline.privacy.ledger.people import People
from pipeline.privacy.noise import NoiseSource
from pipeline.storage.digests import digest_json
from pipeline.survey.cells import SurveyedRows
from pipeline.survey.charge import SurveyCharge
from pipeline.survey.counting import Questions
from pipeline.survey.findings import Survey
from pipeline.survey.histogram import Kind

MOST_LOST_LABELS = 0.02  # of the units, in classes too rare for a survey to name


def with_survey(plan: Plan, survey: Survey | Path) -> Any:
    return resolve(plan.flags.applied_to(type(plan.flags), survey=survey))


@dataclass(eq=False)
class SurveySteps:
    runs: Sequence[Plan]  # that will share it. The one with the smallest epsilon sets its size
    announce: Announce = silent
    purpose: Purpose = "release"

    @functools.cached_property
    def plan(self) -> Plan:
        return min(self.runs, key=lambda run: run.target or DEFAULT_EPSILON)

    @functools.cached_property
    def charge(self) -> SurveyCharge:
        """The people are known from the preview, just as a run with public rows would know them."""
        plan, (rows, questions) = self.plan, self._surveyed
        assert plan.files
        roles, fields = plan.files.roles, plan.fields_for(plan.identity(rows.digest, self._people))
        stated = [
            dataclasses.asdict(each) | {"name": name != roles.label and name}
            for name, each in questions.stated.items()
        ]
        given: dict[str, Any] = {"ignore": roles.ignore, "categorical": roles.categorical, "text": roles.text}
        given |= {"time": roles.time, "schema": stated and digest_json(stated), "unit": fields["data"].unit}
        fields |= {
            "method": "survey",
            "settings": {name: value for name, value in given.items() if value} | {"draw": plan.draw},
            "label": {"name": fields["label"]["name"]},
        }
        epsilon = plan.target or DEFAULT_EPSILON
        return SurveyCharge(**fields, purpose=self.purpose, rows=rows, questions=questions, epsilon=epsilon)

    @functools.cached_property
    def _surveyed(self) -> tuple[SurveyedRows, Questions]:
        assert isinstance(self.plan.source, Files)
        return self.plan.source.surveyed_rows()

    def paid(self) -> Path | None:
        """The file of its entry, if the ledger has one."""
        entry = self.charge.stored_entry()
        return self.charge.ledger.journal.path_of(entry) if entry else None

    @functools.cached_property
    def preview(self) -> Survey:
        """What the survey would find with no noise. It is private."""
        most = self.charge.most_cost(self.charge.budget)  # as the ledger cannot be found until the people are
        drawn = self.charge.drawn(most, NoiseSource.none())
        return Survey.from_json(drawn, conventions=drawn["conventions"], is_preview=True)

    @functools.cached_property
    def previewed_runs(self) -> list[Steps[Plan]]:
        self._check_labels()
        runs = [steps_of(with_survey(run, self.preview), purpose=self.purpose) for run in self.runs]
        for steps in runs:
            steps.public, steps.private = runs[0].public, runs[0].private
        return runs

    def check(self, *, for_runs: bool) -> None:
        """Refuse whatever would stop the survey or, `for_runs`, the runs after it. It writes nothing."""
        charge = self.charge
        if not charge.owed():
            return
        runs = self.previewed_runs
        charge.check()
        if for_runs:
            costs = [self.preview.cost, *(cost for steps in runs for cost in steps.charge.owed())]
            charge.ledger.check_room(costs, insecure=charge.is_insecure, wanted=charge.budget)
            for steps in runs:
                steps.scoring()
                steps.charge.check()
                steps.check_is_worth_paying()
            for steps in {steps.plan.method: steps for steps in runs}.values():
                steps.rehearse_own_choices()

    def pay(self, *, for_runs: bool) -> Path:
        charge = self.charge
        charge.ledgers.keep_budget(charge.data, charge.budget, self.announce)
        self.check(for_runs=for_runs)
        return charge.survey_once(self.announce)

    def _people(self) -> People:
        people = self.previewed_runs[0].private.people
        assert people
        return people()

    def _check_labels(self) -> None:
        """Rows of a class that the survey cannot name are left out, so they must be few."""
        files, found, (rows, questions) = self.plan.files, self.preview.findings, self._surveyed
        labels = rows.labels
        assert files and labels
        if files.outcome or found.label.name in questions.stated:
            return
        is_number = found.is_quantity if files.is_number is None else files.is_number
        is_unknown = np.isnan(labels.numbers) if is_number else labels.kinds == Kind.BLANK
        if not is_number:  # None may be a class
            is_unknown &= ~np.isin(labels.words, list(found.classes))
        if (unknown := int(labels.sizes[is_unknown].sum())) and not files.drop_unknown_labels:
            raise UserError(
                f"The label is {'not a number' if is_number else 'blank'} in {unknown:,} rows (private). "
                "Correct them, or leave them out with --drop-unknown-labels."
            )
        sure, counts = list(found.sure_classes.values()), found.label.counts[:-1]
        lost = 1 - counts[sure].sum() / max(1, counts.sum())
        if not is_number and (len(sure) < 2 or (lost > MOST_LOST_LABELS and not files.drop_unknown_labels)):
            raise UserError(
                f"About {lost:.0%} of the labels (private) are of classes too rare for a survey to name. "
                "Nothing was charged.\nCheck --label. List the classes with --classes a,b, or for a number "
                "give --label-range."
            )
