"""The methods side by side, on the same data and ledger."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import luigi

from models.baseline import non_private_scores
from models.features import Featurizer, PublicFeatures
from models.learner import Learner
from models.settings import StudentSettings
from pipeline import comparison
from pipeline.aggregation.request import EPSILON_RANGE, flag
from pipeline.datasets import PrivateData, PublicData
from pipeline.errors import UserError, check_between, check_choice
from pipeline.files import read_json, write_json
from pipeline.ledger.overview import total_fields
from pipeline.preview import check_together
from tasks.base import Inputs, Stage, contents
from tasks.data import ExtractFeatures, LoadPrivateData, LoadPublicData
from tasks.dry_run import Spender
from tasks.flags.pate import PateModelFlags
from tasks.flags.privacy import AggregatorFlag
from tasks.flags.release import ReleaseFlags
from tasks.flags.training import ClientFlags, NetworkFlags
from tasks.parameters import declared, listed, switch, text
from tasks.run_pate import RunPATE
from tasks.run_training import RunDPSGD, RunFederated
from tasks.student import TrainStudent
from tasks.terminal import progress, say, say_columns, say_fields

METHODS: dict[str, Any] = {"pate": RunPATE, "dpsgd": RunDPSGD, "federated": RunFederated}
SPELLINGS = {"dp-sgd": "dpsgd", "dp_sgd": "dpsgd", "fedavg": "federated"}
MAX_EPSILONS = 20


class CompareFlags(ReleaseFlags, PateModelFlags, AggregatorFlag, NetworkFlags, ClientFlags):
    methods = text("pate,dpsgd", f"Some of {', '.join(METHODS)}")
    epsilons = text("0.25,0.5,1,3", "Worst-case targets. Every run is charged")
    baseline = switch("Also fit the student's model with no privacy. That figure is private")

    def states_mechanism(self) -> bool:
        return False

    def is_former_command(self) -> bool:
        return False  # each of its runs decides for itself

    def method_names(self) -> list[str]:
        names = [SPELLINGS.get(name.lower(), name.lower()) for name in listed(self.methods)]
        for name in names or [""]:
            check_choice("--methods", name, METHODS)
        return list(dict.fromkeys(names))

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

    def baseline_model(self) -> Learner:
        return StudentSettings.parse(
            self.student, self.student_params, self.student_rows, self.source().kind
        ).learner


class FitBaseline(CompareFlags, Stage):
    kind = "baseline"
    format_version = 2

    def upstream(self) -> dict[str, Stage]:
        stages = {"private": LoadPrivateData, "public": LoadPublicData, "features": ExtractFeatures}
        return {name: self.clone(stage) for name, stage in stages.items()}

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), self.baseline_model().to_json("student")]

    def build(self, inputs: Inputs, folder: Path) -> None:
        progress("Fitting the baseline, with no privacy")
        scores = non_private_scores(
            self.baseline_model(),
            PrivateData.load(inputs["private"].folder),
            PublicData.load(inputs["public"].folder),
            PublicFeatures.load(inputs["features"].folder, self.device),
        )
        write_json(folder / "baseline.json", scores)


class Compare(Spender, CompareFlags, Stage):
    """Run each method at each epsilon, and show their scores against epsilon. Every run is charged."""

    kind = "comparison"
    format_version = 2

    def check_flags(self) -> None:
        super().check_flags()
        if self.private and not self.test and (self.baseline or not self.holdout):
            raise UserError(
                "Compare needs --test: labelled rows, needing no protection, to score the models on. "
                "Without --baseline, --holdout 0.2 will do instead."
            )
        used = {name for method in self.method_names() for name in declared(METHODS[method])}
        used |= {"student", "student_params"} if self.baseline else set()
        for group in (PateModelFlags, AggregatorFlag, NetworkFlags, ClientFlags):
            for name, parameter in declared(group).items():
                if name not in used and getattr(self, name) != parameter._default:
                    raise UserError(
                        f"{flag(name)} applies to none of --methods {self.methods}. Leave it out."
                    )
        self.targets()

    def runs(self) -> list[Any]:
        return [
            self.clone(METHODS[name], epsilon=target)
            for name in self.method_names()
            for target in self.targets()
        ]

    def upstream(self) -> dict[str, Stage]:
        releases = (run.clone(TrainStudent) if isinstance(run, RunPATE) else run for run in self.runs())
        return {str(index): stage for index, stage in enumerate(releases)} | self._baseline_stage()

    def requires(self) -> list[luigi.Task]:
        stages = (LoadPrivateData, LoadPublicData, ExtractFeatures)
        return list(dict.fromkeys(run.clone(stage) for run in self.runs() for stage in stages))

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), self.targets()]

    def run(self) -> Iterator[list[luigi.Task]]:
        if unfinished := [
            task for task in (*self.runs(), *self._baseline_stage().values()) if not task.complete()
        ]:
            self._approve()
            yield unfinished
        super().run()

    def build(self, inputs: Inputs, folder: Path) -> None:
        self._results(inputs).write(folder)

    def show(self) -> None:
        results = self._results(self.inputs())
        say_columns(f"{results.title} on {self.source().name}", results.table())
        mark = " (private)" if self.baseline else ""
        ledgers = dict.fromkeys(spending.ledger for spending in self._spendings())
        totals = [
            (name, f"{value}: {ledger.folder}")
            for ledger in ledgers
            for name, value in total_fields(ledger, self.delta)
        ]
        say_fields(
            None,
            [
                *totals,
                *((title + mark, str(self.folder() / name)) for title, name in results.files.items()),
            ],
        )
        nb_classes = len(_public(self.runs()[0]).classes)
        for note in filter(None, [*results.notes, *{run.former_note(nb_classes) for run in self.runs()}]):
            say(note)
        say("Picking a release by these figures spends the cost of all the runs, not only its own.")

    def _approve(self) -> None:
        public = _public(self.runs()[0])
        self.scoring(public)
        if len(public.test_y) == 0 and not self.holdout:
            raise UserError("No test rows are left to score the models on. Lower --stdnt-share.")
        spendings = self._spendings()
        owed = comparison.owed_by_ledger(spendings)
        for ledger, costs in owed.items():
            say(comparison.cost_text(ledger, costs, self.delta))
        for spending in spendings:
            spending.shelf.keep_budget(spending.data, spending.budget, say)
        check_together(spendings)
        unpaid = {
            run.task_family: (run, each)
            for run, each in zip(self.runs(), spendings, strict=True)
            if each.owed()
        }
        for run, spending in unpaid.values():
            featurizer = Featurizer.load(run.clone(ExtractFeatures).folder(), self.device)
            run.rehearse(spending, _public(run), featurizer, fully=True)
        if not owed:
            say("Total cost: nothing. The ledger already holds all these runs.")

    def _spendings(self) -> list[Any]:
        return [
            run.stored_spending(run.clone(LoadPrivateData).folder(), run.clone(LoadPublicData).folder())
            for run in self.runs()
        ]

    def _baseline_stage(self) -> dict[str, Stage]:
        return {"baseline": self.clone(FitBaseline)} if self.baseline else {}

    def _results(self, inputs: Inputs) -> comparison.Comparison:
        folders = [inputs[str(index)].folder for index in range(len(self.runs()))]
        rows = [
            comparison.result_row(read_json(folder / "report.json"), run.epsilon, folder.name)
            for run, folder in zip(self.runs(), folders, strict=True)
        ]
        return comparison.Comparison(
            rows, read_json(inputs["baseline"].folder / "baseline.json") if self.baseline else None
        )


def _public(run: ReleaseFlags) -> PublicData:
    return PublicData.load(run.clone(LoadPublicData).folder())
