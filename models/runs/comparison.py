"""A comparison: which runs it is made of, approving them together, and the baseline with no privacy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from models.features.rows import Rows
from models.learners.learner import Learner
from models.runs.flags import declared, items, listed, switch
from models.runs.gradient import ClientFlags, NetworkFlags
from models.runs.methods import METHODS, method_named
from models.runs.pate import PateModelFlags
from models.runs.privacy import AggregatorFlag
from models.runs.run import Run
from models.runs.steps import DataSteps, Steps
from models.student.settings import StudentSettings
from pipeline.errors import UserError, check_between
from pipeline.ledger.charge import check_together, owed_by_ledger
from pipeline.ledger.overview import cost_text
from pipeline.messages import Announce, flag
from pipeline.pate.aggregators.request import EPSILON_RANGE
from pipeline.reports.scores.classes import score

MAX_EPSILONS = 20


class Sweep(Run, PateModelFlags, AggregatorFlag, NetworkFlags, ClientFlags):
    methods = items("pate,dpsgd", f"Some of {', '.join(METHODS)}")
    epsilons = items("0.25,0.5,1,3", "Worst-case targets. Every run is charged")
    baseline = switch("Also fit the student's model with no privacy. That figure is private")

    def states_mechanism(self) -> bool:
        return False

    def is_former_command(self) -> bool:
        return False  # each of its runs decides for itself

    def kinds(self) -> list[type[Run]]:
        names = [method_named(name, "--methods") for name in listed(self.methods) or [""]]
        return [METHODS[name][0] for name in dict.fromkeys(names)]

    def targets(self) -> list[float]:
        try:
            targets = sorted(set(map(float, listed(self.epsilons))))
        except ValueError:
            targets = []
        if not 1 <= len(targets) <= MAX_EPSILONS:
            raise UserError(
                f"--epsilons must be up to {MAX_EPSILONS} numbers such as 0.5,1,3; not {self.epsilons!r}."
            )
        for target in targets:
            check_between("--epsilons", target, *EPSILON_RANGE)
        return targets

    def runs(self) -> list[Run]:
        return [self.applied_to(kind, epsilon=target) for kind in self.kinds() for target in self.targets()]

    def check_flags(self) -> None:
        super().check_flags()
        if self.private and not self.test and (self.baseline or not self.holdout):
            raise UserError(
                "Compare needs --test: labelled rows, needing no protection, to score the models on. "
                "Without --baseline, --holdout 0.2 will do instead."
            )
        used = {*declared(*self.kinds()), *vars(Sweep), *(["student", "student_params"] * self.baseline)}
        if stray := next((name for name in self.changed() if name not in used), None):
            raise UserError(f"{flag(stray)} applies to none of --methods {self.methods}. Leave it out.")
        self.targets()

    def approve(self, runs: Sequence[Steps[Run]], announce: Announce) -> None:
        """State the total cost, and refuse all the runs if any would be refused."""
        public, charges = runs[0].public, [steps.charge for steps in runs]
        self.scoring(public)
        if len(public.test_y) == 0 and not self.holdout:
            raise UserError("No test rows are left to score the models on. Lower --stdnt-share.")
        owed = owed_by_ledger(charges)
        for ledger, costs in owed.items():
            announce(cost_text(ledger, costs, self.delta))
        for charge in charges:
            charge.ledgers.keep_budget(charge.data, charge.budget, announce)
        check_together(charges)
        for steps in {steps.run.method: steps for steps in runs if steps.charge.owed()}.values():
            steps.rehearse(fully=True)
        if not owed:
            announce("Total cost: nothing. The ledger already holds all these runs.")

    def baseline_model(self) -> Learner:
        return StudentSettings.parse(
            self.student, self.student_params, self.student_rows, self.source().kind
        ).learner


def non_private_scores(learner: Learner, steps: DataSteps[Any]) -> dict[str, float | None]:
    """Fitted to all the private rows and their true labels, so the figures are private."""
    private, public, featurizer = steps.private, steps.public, steps.features.featurizer
    rng = np.random.default_rng(0)
    model = learner.fit(Rows(private.x, featurizer), private.y, len(public.classes), rng, featurizer.device)
    probabilities = model.probabilities(Rows(public.test_x, featurizer, steps.features.test))
    scores = score(probabilities, public.test_y, public.classes)
    return {key: scores[key] for key in ("accuracy", "auroc", "brier")}
