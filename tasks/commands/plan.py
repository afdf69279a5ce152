"""Finding out beforehand whether a run will work."""

import shlex

from pipeline.checks.near_chance import TrainingRows
from pipeline.checks.problems import Severity
from pipeline.datasets.settings import MAX_POOL_ROWS
from pipeline.errors import UserError, check_between
from pipeline.messages import flag
from pipeline.outcomes import of_classes
from pipeline.outcomes.parts.voting import rows_needed
from pipeline.outcomes.risk import Risk
from pipeline.pate.aggregators.base import Aggregator
from pipeline.pate.aggregators.nearest import NearestVotes
from pipeline.pate.aggregators.planning import complete_request, plan_mechanism
from pipeline.pate.aggregators.request import Sizes
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.pate.count_checks import CountChecks
from pipeline.pate.ensemble.settings import MAX_TEACHERS
from pipeline.pate.flags import MechanismFlags
from pipeline.pate.forecasts.labels import Forecast, Verdict, forecast, rows_for_yes
from pipeline.pate.forecasts.nearest import NearestForecast
from pipeline.pate.forecasts.risk_scores import RiskForecast, risk_forecast
from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.accounting.extras import Extras
from pipeline.privacy.accounting.rounding import epsilon_text
from pipeline.reading.classes import MAX_CLASSES
from pipeline.spec.declaring import integer, items, listed, share
from tasks.runtime.task import Command
from tasks.terminal import say, say_fields, say_table

CALIBRATION_SHARE = Risk.defaults.pate_recalibration[0]
FILES = "--private PRIVATE.csv --public PUBLIC.csv --test TEST.csv --label LABEL"
VERDICTS = {
    "yes": "Yes. If the teachers agree fairly well, there are enough labels and noise spoils few.",
    "maybe": "Maybe. It needs teachers that agree strongly, which on few rows takes an easy task.",
    "no": "No. The labels would be too few, too noisy, or from teachers with too few rows.",
}
RISK_VERDICTS = {
    "yes": "Yes. If the columns predict the event moderately well, the noise costs little AUROC.",
    "maybe": "Maybe. It needs columns that predict the event strongly.",
    "no": "No. Each teacher would see too few events, or noise would outweigh their votes.",
}
NEAREST_VERDICTS = {
    "yes": "Yes. If the features bring a class's rows together, the noise spoils few labels.",
    "maybe": "Maybe. It needs features in which the classes lie well apart.",
    "no": "No. The pool is too small, or a class has too few rows for its votes to show through the noise.",
}


class PlanPATE(MechanismFlags, Command):
    """Forecast a run from stated numbers. It reads no data, and spends nothing."""

    rows = integer(None, "About how many private rows there are, or people if they have several each").within(
        1, 10**12
    )
    classes = items(None, "The number of classes, or their names")
    pool_rows = integer(5000, "Unlabelled public rows").within(2, MAX_POOL_ROWS)
    nb_teachers = integer(None, "Number of teachers (default: suggested)").within(1, MAX_TEACHERS)
    prevalence = share(
        None, "How common the event is, such as 0.1 or 10%. The forecast is then of a risk score"
    ).within(0.0001, 0.9999)

    def check_flags(self) -> None:
        super().check_flags()
        complete_request(self.request())
        if self.rows is None or (self.classes is None and self.prevalence is None):
            raise UserError(
                "PlanPATE needs --rows and --classes (or --prevalence), "
                "such as --rows 3000 --classes 2 --epsilon 1."
            )
        if self.aggregator == NearestVotes.name and self.nb_teachers:
            raise UserError(
                "--nb-teachers does not apply to nearest votes, in which every unit is a teacher."
            )
        check_between("--classes", self._nb_classes(), 2, MAX_CLASSES)
        if self._is_about_risks() and self._nb_classes() != 2:
            raise UserError("PlanPATE takes --prevalence, and forecasts soft votes, only for two classes.")

    def run(self) -> None:
        if self.aggregator == NearestVotes.name:
            self._plan_nearest()
        elif self._is_about_risks():
            self._plan_risk_score(self.prevalence or 0.5)
        else:
            self._plan_labels()

    def _plan_nearest(self) -> None:
        sizes = Sizes(nb_teachers=1, nb_classes=self._nb_classes(), pool_rows=self.pool_rows)
        aggregator = plan_mechanism(self.request(), sizes, extras=self._extras())
        assert isinstance(aggregator, NearestVotes)
        plan = NearestForecast(self._stated_rows(), aggregator, self.pool_rows)
        self._show_parameters(aggregator, [("Forecast", plan.text())])
        say(f"\n{NEAREST_VERDICTS[plan.verdict]}")
        if plan.times_the_rows() > 1:
            say(f"It would work with {plan.times_the_rows():,} times the rows, or a larger epsilon.")
        checks = CountChecks(plan.data, aggregator, sizes, "class")
        self._show_checks_and_command(checks, plan.verdict, {})
        if plan.verdict != "no":
            say("\nFor text, add --text COLUMN. For images, give folders or .npz files, and no --label.")

    def _plan_risk_score(self, prevalence: float) -> None:
        plan = risk_forecast(
            self.rows or 0, prevalence, self.pool_rows, self.request(), self._extras(), self.nb_teachers
        )
        self._show_mechanism(plan)
        rows = [
            [level, f"{each.best_auroc:.2f}", f"{each.auroc:.2f}", f"{each.brier:.4f}"]
            for level, each in plan.outcomes.items()
        ]
        headers = ("Signal", "AUROC with no privacy", "Expected AUROC", "Brier score")
        constant = prevalence * (1 - prevalence)
        title = (
            f"At a prevalence of {100 * prevalence:.3g}%, where a constant's Brier score is {constant:.4f}"
        )
        say_table(title, headers, rows)
        say(f"\n{RISK_VERDICTS[plan.verdict]}")
        if plan.verdict != "yes":
            soft = "" if self.aggregator == SoftVotes.name else "--aggregator soft, "
            say(f"Try {soft}a larger epsilon, or RunDPSGD, which needs fewer events.")
        self._conclude(plan)

    def _plan_labels(self) -> None:
        question = (self.rows or 0, self._nb_classes(), self.pool_rows, self.request())
        plan = forecast(*question, self.nb_teachers, self._extras())
        self._show_plan(plan)
        say(f"\n{VERDICTS[plan.verdict]}")
        if plan.row_supply < 1:
            say(f"Each teacher should have at least {rows_needed(self._nb_classes())} rows.")
        if plan.verdict != "yes" and self.nb_teachers is None:
            more = rows_for_yes(*question, self._extras())
            if more:
                say(f"It would work with about {more:,} rows, or a larger epsilon.")
            else:
                say("More private rows alone would not help: raise --epsilon or --pool-rows.")
            say("On text or images, --aggregator nearest needs far fewer rows.")
        self._conclude(plan)

    def _conclude(self, plan: Forecast | RiskForecast) -> None:
        data = self._stated_rows()
        checks = CountChecks(data, plan.mechanism, plan.sizes, data.outcome.voting.meanings[0])
        self._show_checks_and_command(checks, plan.verdict, {"nb_teachers": plan.sizes.nb_teachers})

    def _show_checks_and_command(
        self, checks: CountChecks, verdict: Verdict, chosen: dict[str, object]
    ) -> None:
        """Show what a run's own checks would say of such data, and its command if it is worth running."""
        problems = checks.problems()
        if problems:
            say("\nBefore it paid, RunPATE would say of such data:")
        for problem in problems:
            say(f"  {problem.severity.value}: {problem.message}")
        would_stop = any(problem.severity == Severity.STOP for problem in problems)
        if verdict != "no" and not would_stop:
            say(f"\n  luigi --module tasks RunPATE {FILES} {shlex.join(self._run_flags(chosen))}")

    def _stated_rows(self) -> TrainingRows:
        """Return rows like those stated, whose classes are equal unless --prevalence says otherwise."""
        rows = self.rows or 0
        nb_classes = self._nb_classes()
        share = self.prevalence or 1 / nb_classes
        second = round(rows * min(share, 1 - share))
        first = rows - second if nb_classes == 2 else second
        return TrainingRows(
            rows, rows, (first, second), of_classes([str(each) for each in range(nb_classes)])
        )

    def _show_mechanism(self, plan: Forecast | RiskForecast) -> None:
        teachers = plan.sizes.nb_teachers
        shards = f"{teachers}, with about {(self.rows or 0) / teachers:,.0f} rows each"
        self._show_parameters(plan.mechanism, [("--nb-teachers", shards)])

    def _show_parameters(self, aggregator: Aggregator, first: list[tuple[str, str]]) -> None:
        target = complete_request(self.request()).epsilon
        cost = self._extras().added_to(aggregator.cost(), target, self.delta, None)
        epsilon = epsilon_text(worst_case_epsilon([cost], self.delta))
        parameters = [(flag(name), f"{value:g}") for name, value in vars(aggregator).items()]
        data = f"about {self.rows:,} rows and {self._nb_classes()} classes"
        say_fields(f"{aggregator.title} on {data}, at epsilon {epsilon}", [*first, *parameters])

    def _show_plan(self, plan: Forecast) -> None:
        self._show_mechanism(plan)
        cells = ("{teacher_accuracy:.0%}", "{answers:.0f}", "{correct:.0%}", "{noiseless:.0%}")
        rows = [
            [level, *(cell.format(**vars(each)) for cell in cells)] for level, each in plan.outcomes.items()
        ]
        headers = ("Agreement", "Teacher accuracy", "Labels", "Correct", "With no noise")
        say_table("Expected labels for typical rows", headers, rows)

    def _run_flags(self, chosen: dict[str, object]) -> list[str]:
        """Return the flags of the same request, from which RunPATE derives the same parameters."""
        request = complete_request(self.request())
        stated = chosen | vars(request)
        if self.prevalence and self.request().states_mechanism:
            stated |= {"vote": "risk", "features": "ramps", "calibration_share": CALIBRATION_SHARE}
        words = []
        for name, value in stated.items():
            if value is not None:
                words += [flag(name), str(value).removesuffix(".0")]
        return words

    def _is_about_risks(self) -> bool:
        return self.prevalence is not None or self.aggregator == SoftVotes.name

    def _extras(self) -> Extras:
        """Return what RunPATE would pay for besides the labels, on a table."""
        if self.request().states_mechanism and not self.prevalence:
            return Extras(0.0)
        return Extras(CALIBRATION_SHARE)

    def _nb_classes(self) -> int:
        names = listed(self.classes or "2")
        if len(names) == 1 and names[0].isdecimal():
            return int(names[0])
        return len(names)
