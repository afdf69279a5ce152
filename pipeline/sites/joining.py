"""A site's part in a study: reading the terms, paying once, and sharing its sums."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.checks.near_chance import near_chance
from pipeline.checks.problems import refuse
from pipeline.datasets.subgroups import by_feature
from pipeline.errors import UserError
from pipeline.messages import silent
from pipeline.outcomes.parts.metrics.base import ReportOptions
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.rounding import allowance_text
from pipeline.privacy.ledger.overview import cost_text
from pipeline.privacy.noise import NoiseSource
from pipeline.release.evaluation import Claim, write_evaluation
from pipeline.sites.charge import RECEIPT, StudyCharge
from pipeline.sites.parties import Participant, terms_of
from pipeline.sites.site import Site
from pipeline.sites.study import Study
from pipeline.storage.files import read_json

TRAINED_ON = (
    "The model learned from these rows among others, so it may do a little worse on this site's next ones."
)


@dataclass(eq=False)
class Joining:
    """A site, its file and its ledger, under a study's terms."""

    site: Participant
    study: Study
    own: dict[str, Any]
    delta: float  # the site's own. At the study's, a coordinator could make any epsilon look small

    def __post_init__(self) -> None:
        keys, study = self.site.keys, self.study
        if keys.card not in study.sites:
            whose = (
                f"has another card for {keys.site} than this folder's"
                if keys.site in study.names
                else f"is for {', '.join(study.names)}, not {keys.site}"
            )
            raise UserError(
                f"This study {whose}. Check --site, and send the coordinator the card that EnrolSite writes."
            )
        place = study.names.index(keys.site), len(study.sites)
        announce = silent if (self.site.memory(study) / RECEIPT).exists() else self.site.announce
        self.steps = self.site.steps(study, self.own, announce, place=place, cache=self.site.folder(study))

    @functools.cached_property
    def charge(self) -> StudyCharge:
        plan, memory = self.steps.plan, self.site.memory(self.study)
        fields = plan.charge_fields(self.steps.private)
        fields["budget"] = Budget.of(plan.budget, self.delta) if plan.budget else None
        fields["settings"] |= self.study.stated()
        return StudyCharge(**fields, site=self.site.keys.site, planned=self.steps.whole_cost, memory=memory)

    def terms(self) -> str:
        """It writes nothing to the ledger or the exchange."""
        charge, (rows, units) = self.charge, self.steps.private.counts()
        ledger, budget = charge.ledger, charge.ledger.budget() or charge.budget
        costs = [
            cost_text(ledger, charge.owed(), self.delta)
            if charge.owed()
            else "This site has already paid for it."
        ]
        if budget and budget.admits(after := [*ledger.costs(), *charge.owed()]):
            costs.append(
                f"Its budget of {budget.epsilon:g} would then have room for a run at epsilon "
                f"{allowance_text(budget.epsilon_left(after))}."
            )
        file = self.steps.plan.files.private
        fit = f"\n{file} fits the study, with {rows:,} rows of {units:,} units (private)."
        return "\n".join([terms_of(self.study, self.steps, costs), fit, *self._warnings()])

    def check(self) -> None:
        """A site cannot know how many rows the others have, so it judges only whether its own can be used."""
        self.charge.check()
        if self.charge.owed():
            problems = [*self.steps.checks.data_problems(), *near_chance(self.steps.checks.unlike_public())]
            refuse(problems, self.steps.plan.overruled)

    def take_part(self) -> Path:
        """Until the study is finished, or raises Awaiting. Returns this site's copy of the release."""
        site, study, charge = self.site, self.study, self.charge
        self.check()
        charge.approve(site.announce)
        for warning in self._warnings():
            site.announce(warning)
        site.memory(study).note(exchange=site.exchange.anchored)
        party = Site(**site.party(study, self.steps), charge=charge)
        self.steps.take_rounds(NoiseSource.from_os(party), study.stated())
        release = site.released(study, self.steps, party.history)
        charge.note_release(release.name)
        return release

    def own_figures(self, release: Path) -> Path:
        """How the model does on this site's rows. They are exact, so they stay here."""
        steps, report = self.steps, read_json(release / "report.json")
        private, outcome = steps.private, steps.model.outcome
        outcome = outcome.with_event(report["positive"]) if report["positive"] else outcome
        groupings = [by_feature(each, steps.public, private.x) for each in steps.plan.subgroups]
        found = outcome.metrics.assess(
            steps.model.predict(private.x), private.y, ReportOptions(groupings=groupings)
        )
        (folder := self.site.folder(self.study) / "evaluation").mkdir(exist_ok=True)
        write_evaluation(folder, report, found.with_finding(TRAINED_ON), Claim())
        return folder

    def _warnings(self) -> list[str]:
        return [f"Warning: {each}" for each in self.steps.warnings()] if self.charge.owed() else []
