"""A comparison: which runs it is made of, approving them together, and the baseline with no privacy."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from models.features.rows import Rows
from models.learners.learner import Learner
from pipeline.data_steps import DataSteps
from pipeline.errors import UserError, check_between
from pipeline.gradient.flags import ClientFlags, GradientFlags, NetworkFlags
from pipeline.messages import Announce, flag
from pipeline.methods import METHODS, method_named, resolve
from pipeline.outcomes.parts.metrics.base import ReportOptions
from pipeline.pate.aggregators import aggregator_named
from pipeline.pate.flags import AggregatorFlag, NoiseFlags, PateModelFlags
from pipeline.pate.student_settings import StudentSettings
from pipeline.privacy.accounting.extras import release_epsilon
from pipeline.privacy.accounting.target import EPSILON_RANGE
from pipeline.privacy.ledger.charge import check_together, owed_by_ledger
from pipeline.privacy.ledger.overview import cost_text
from pipeline.reading.options import fold_name
from pipeline.release.statement import METHOD_NAMES
from pipeline.spec.declaring import ArtifactFlags, declared, integer, items, listed, several, switch
from pipeline.spec.plan import DataPlan, Plan, open_data
from pipeline.spec.run import RunFlags
from pipeline.steps import Steps
from pipeline.storage.digests import digest_json

MAX_EPSILONS, MAX_RUNS = 20, 500
USUAL_TARGETS = (0.25, 0.5, 1.0, 3.0)
NOISE = ("threshold", "sigma1", "sigma2", "lap_scale", "queries")
SWEPT = ("nb_teachers", *NOISE, "noise_multiplier", "aggregator")
BENCHMARK = (
    "Benchmark: the noise is seeded and your ledgers are not charged, so these models and figures have NO "
    "guarantee. It is for public data only."
)


class SweepFlags(ArtifactFlags):
    methods = items("pate,dpsgd", f"Some of {', '.join(METHODS)}")
    epsilons = items(None, "Worst-case targets (default: 0.25,0.5,1,3, unless the noise is given in full)")
    repeats = integer(1, "Draws of each setting, counting from --draw. Every one is charged").within(1, 100)
    baseline = switch("Also fit the student's model with no privacy. That figure is private")
    benchmark = switch("For PUBLIC data only: charge none of your ledgers, and claim no guarantee")


class Sweep(SweepFlags, RunFlags, PateModelFlags, AggregatorFlag, NetworkFlags, ClientFlags):
    aggregator = several(AggregatorFlag.aggregator)
    nb_teachers = several(PateModelFlags.nb_teachers)
    threshold = several(NoiseFlags.threshold)
    sigma1 = several(NoiseFlags.sigma1)
    sigma2 = several(NoiseFlags.sigma2)
    lap_scale = several(NoiseFlags.lap_scale)
    queries = several(NoiseFlags.queries)
    noise_multiplier = several(GradientFlags.noise_multiplier)

    def kinds(self) -> list[type[RunFlags]]:
        names = [method_named(name, "--methods") for name in listed(self.methods) or [""]]
        return [METHODS[name].flags for name in dict.fromkeys(names)]

    def targets(self) -> list[float]:
        """Those that were stated."""
        if self.epsilons is None:
            return []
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

    def varied(self) -> list[str]:
        return [name for name in SWEPT if isinstance(getattr(self, name), tuple)]

    def runs(self) -> list[Plan]:
        runs = list(itertools.islice(self._grid(), MAX_RUNS + 1))
        if len(runs) > MAX_RUNS:
            raise UserError(f"That is over the limit of {MAX_RUNS} runs. Shorten a list, or lower --repeats.")
        return runs

    def _grid(self) -> Iterator[Plan]:
        for kind in self.kinds():
            for point in self._points([name for name in self.varied() if name in declared(kind)]):
                is_stated = not self.targets() and resolve(self.applied_to(kind, **point)).target is None
                targets: Sequence[float | None] = [None] if is_stated else self.targets() or USUAL_TARGETS
                for target, repeat in itertools.product(targets, range(self.repeats)):
                    yield resolve(self.applied_to(kind, **point, epsilon=target, draw=self.draw + repeat))

    def _points(self, names: list[str]) -> Iterator[dict[str, Any]]:
        """Each of several aggregators runs every combination of the parameters that it takes."""
        if "aggregator" not in names:
            combinations = itertools.product(*(getattr(self, name) for name in names))
            yield from (
                dict(zip(names, each, strict=True)) | self._benchmark_flags() for each in combinations
            )
            return
        for aggregator in self.aggregator:
            unused = dict.fromkeys(set(NOISE) - set(aggregator_named(aggregator).parameters()))
            for point in self._points([name for name in names if name not in (*unused, "aggregator")]):
                yield point | unused | {"aggregator": aggregator}

    def _benchmark_flags(self) -> dict[str, Any]:
        """Its ledgers go with the artifacts. A ledger has one unit, so each unit gets a folder of them."""
        if not self.benchmark:
            return {}
        folder = Path(
            self.artifacts_dir,
            "private",
            "benchmark-ledgers",
            digest_json(self.unit and fold_name(self.unit))[:8],
        )
        return {"ledger_dir": folder, "name": None, "insecure_noise_seed": self.insecure_noise_seed or 0}

    def check_flags(self) -> None:
        super().check_flags()
        if self.private and not self.test and (self.baseline or not all(run.holdout for run in self.runs())):
            raise UserError(
                "Compare needs --test: labelled rows, needing no protection, to score the models on. "
                "Without --baseline, --holdout 0.2 will do instead."
            )
        used = {
            *declared(*self.kinds()),
            *declared(SweepFlags),
            *(["student", "student_params"] * self.baseline),
        }
        if stray := next((name for name in self.changed() if name not in used), None):
            raise UserError(f"{flag(stray)} applies to none of --methods {self.methods}. Leave it out.")
        if self.benchmark and self.budget:
            raise UserError("--benchmark keeps no budget. It is for public data only: leave out one of them.")
        self.runs()

    def approve(self, runs: Sequence[Steps[Plan]], announce: Announce) -> None:
        """State the total cost, and refuse all the runs if any would be refused."""
        public, charges = runs[0].public, [steps.charge for steps in runs]
        runs[0].scoring()
        if len(public.test_y) == 0 and not runs[0].plan.holdout:
            raise UserError("No test rows are left to score the models on. Lower --stdnt-share.")
        owed = owed_by_ledger(charges)
        if self.benchmark:
            data = dataclasses.replace(runs[0].plan, ledgers=self.ledgers()).identity_of(runs[0].private)
            self.ledgers().check_no_budget(data, "a --benchmark. Leave that out.")
            announce(BENCHMARK)
            for ledger in self.ledgers().covering(data) if self.private else ():
                announce(
                    f"Warning: the ledger {ledger.folder} covers this data, and will not count these runs."
                )
        for ledger, costs in () if self.benchmark else owed.items():
            announce(cost_text(ledger, costs, self.delta))
        for charge in charges:
            charge.ledgers.keep_budget(charge.data, charge.budget, announce)
        check_together(charges)
        for steps in runs:
            try:
                steps.checks.check_quickly()
                steps.checks.check_by_trial()
            except UserError as error:
                target = f" at epsilon {steps.plan.target:g}" if steps.plan.target else ""
                raise UserError(f"{METHOD_NAMES[steps.plan.method]}{target}: {error}") from None
        for steps in {steps.plan.method: steps for steps in runs if steps.charge.owed()}.values():
            steps.checks.rehearse(fully=True)
        if not owed and not self.benchmark:
            announce("Total cost: nothing. The ledger already holds all these runs.")

    def baseline_model(self) -> Learner:
        source = open_data(self)
        student = self.student, self.student_params, self.student_rows
        return StudentSettings.parse(*student, source.kind, source.expected_outcome).learner


def grid_point(steps: Steps[Plan]) -> dict[str, Any]:
    """Where a paid run stands in the grid. Its epsilon is nominal: it holds only if the noise was real."""
    plan = steps.plan
    cost = steps.charge.paid_entry().cost
    return {
        "target": plan.target,
        **{name: getattr(plan.flags, name, None) for name in (*SWEPT, "draw")},
        "nominal_epsilon": release_epsilon([cost], plan.settings, plan.delta),
    }


def non_private_scores(learner: Learner, steps: DataSteps[DataPlan]) -> dict[str, float | None]:
    """Fitted to all the private rows and their true labels, so the figures are private."""
    private, public, featurizer = steps.private, steps.public, steps.features.featurizer
    rng = np.random.default_rng(0)
    model = learner.fit(Rows(private.x, featurizer), private.y, public.outcome, rng, featurizer.device)
    outputs = model.predict(Rows(public.test_x, featurizer, steps.features.test))
    keys = public.outcome.metrics.assess(outputs, public.test_y, ReportOptions()).keys
    return {name: keys[name] for name in public.outcome.metrics.measures([keys])}
