"""Finding out beforehand whether a run will work."""

import shlex

from models.settings import MAX_TEACHERS
from pipeline.accounting.composition import worst_case_epsilon
from pipeline.aggregation.planning import complete_request, rows_needed
from pipeline.aggregation.request import flag
from pipeline.datasets.settings import MAX_POOL_ROWS
from pipeline.errors import UserError, check_between
from pipeline.figures import epsilon_text
from pipeline.forecast import Forecast, forecast, rows_for_yes
from pipeline.reading.classes import MAX_CLASSES
from tasks.base import Command
from tasks.flags.privacy import MechanismFlags
from tasks.parameters import integer, listed, text
from tasks.terminal import say, say_fields, say_table

FILES = "--private PRIVATE.csv --public PUBLIC.csv --test TEST.csv --label LABEL"
VERDICTS = {
    "yes": "Yes. If the teachers agree fairly well, there are enough labels and noise spoils few.",
    "maybe": "Maybe. It needs teachers that agree strongly, which on few rows takes an easy task.",
    "no": "No. The labels would be too few, too noisy, or from teachers with too few rows.",
}


class PlanPATE(MechanismFlags, Command):
    """Forecast a run from stated numbers. It reads no data, and spends nothing."""

    rows = integer(None, "About how many private rows there are, or people if they have several each")
    classes = text(None, "The number of classes, or their names")
    pool_rows = integer(5000, "Unlabelled public rows")
    nb_teachers = integer(None, "Number of teachers (default: suggested)")

    def check_flags(self) -> None:
        super().check_flags()
        if self.rows is None or self.classes is None:
            raise UserError(
                "PlanPATE needs --rows and --classes, such as --rows 3000 --classes 2 --epsilon 1."
            )
        check_between("--rows", self.rows, 1, 10**12)
        check_between("--classes", self._nb_classes(), 2, MAX_CLASSES)
        check_between("--pool-rows", self.pool_rows, 2, MAX_POOL_ROWS)
        check_between("--nb-teachers", self.nb_teachers, 1, MAX_TEACHERS)

    def run(self) -> None:
        question = (self.rows or 0, self._nb_classes(), self.pool_rows, self.request())
        plan = forecast(*question, self.nb_teachers)
        self._show_plan(plan)
        say(f"\n{VERDICTS[plan.verdict]}")
        if plan.row_supply < 1:
            say(f"Each teacher should have at least {rows_needed(self._nb_classes())} rows.")
        if plan.verdict != "yes" and self.nb_teachers is None:
            more = rows_for_yes(*question)
            say(
                f"It would work with about {more:,} rows, or a larger epsilon."
                if more
                else "More private rows alone would not help: raise --epsilon or --pool-rows."
            )
        if plan.verdict != "no":
            say(f"\n  luigi --module tasks RunPATE {FILES} {shlex.join(self._run_flags(plan))}")

    def _show_plan(self, plan: Forecast) -> None:
        mechanism, teachers = plan.mechanism, plan.sizes.nb_teachers
        epsilon = epsilon_text(worst_case_epsilon([mechanism.cost()], self.delta))
        parameters = [(flag(name), f"{value:g}") for name, value in vars(mechanism).items()]
        say_fields(
            f"{mechanism.title} on about {self.rows:,} rows and {self._nb_classes()} classes, "
            f"at epsilon {epsilon}",
            [
                ("--nb-teachers", f"{teachers}, with about {(self.rows or 0) / teachers:,.0f} rows each"),
                *parameters,
            ],
        )
        rows = [
            [
                level,
                f"{each.teacher_accuracy:.0%}",
                f"{each.answers:.0f}",
                f"{each.correct:.0%}",
                f"{each.noiseless:.0%}",
            ]
            for level, each in plan.outcomes.items()
        ]
        headers = ("Agreement", "Teacher accuracy", "Labels", "Correct", "With no noise")
        say_table("Expected labels for typical rows", headers, rows)

    def _run_flags(self, plan: Forecast) -> list[str]:
        """The same request, from which RunPATE derives the same parameters."""
        request = complete_request(self.request())
        stated = {"nb_teachers": plan.sizes.nb_teachers, **vars(request)}
        wanted = {name: value for name, value in stated.items() if value is not None}
        return [
            word for name, value in wanted.items() for word in (flag(name), str(value).removesuffix(".0"))
        ]

    def _nb_classes(self) -> int:
        names = listed(self.classes)
        return int(names[0]) if len(names) == 1 and names[0].isdecimal() else len(names)
