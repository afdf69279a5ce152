"""A comparison: which runs it is made of, approving them together, and the baseline with no privacy."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from models.features.rows import Rows
from models.learners.learner import Learner
from pipeline.data_steps import ROWS, DataRun, Features, PrivateEmbeddings
from pipeline.errors import UserError, check_between
from pipeline.gradient.flags import ClientFlags, DpsgdFlags, GradientFlags, NetworkFlags
from pipeline.graph import AnyStep, Inputs, Step, contents
from pipeline.messages import Announce, flag
from pipeline.methods import METHODS, method_named, resolve
from pipeline.outcomes.parts.metrics.base import ReportOptions
from pipeline.pate.aggregators import aggregator_named
from pipeline.pate.aggregators.nearest import NearestVotes
from pipeline.pate.defaults import QUERY_FLAGS, TEACHER_FLAGS
from pipeline.pate.flags import AggregatorFlag, NoiseFlags, PateModelFlags
from pipeline.pate.student_settings import StudentSettings
from pipeline.privacy.accounting.extras import release_epsilon
from pipeline.privacy.accounting.target import EPSILON_RANGE
from pipeline.privacy.ledger.charge import check_together, owed_by_ledger
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.ledger.overview import cost_text
from pipeline.reading.options import fold_name
from pipeline.release.statement import METHOD_NAMES
from pipeline.spec.declaring import ArtifactFlags, declared, integer, items, listed, several, switch
from pipeline.spec.plan import DataPlan, Plan
from pipeline.spec.run import RunFlags
from pipeline.spec.sources import open_data
from pipeline.steps import Steps
from pipeline.storage.digests import digest_json
from pipeline.storage.files import write_json

BASELINE_FILE = "baseline.json"
MAX_EPSILONS = 20
MAX_RUNS = 500
USUAL_TARGETS = (0.25, 0.5, 1.0, 3.0)
NOISE = ("threshold", "sigma1", "sigma2", "lap_scale", "queries")
SWEPT = ("nb_teachers", *NOISE, "noise_multiplier", "aggregator")
BENCHMARK = (
    "Benchmark: the noise is seeded and your ledgers are not charged, so these models and figures have NO "
    "guarantee. It is for public data only."
)


class SweepFlags(ArtifactFlags):
    """The flags that only a comparison has."""

    methods = items("pate,dpsgd", f"Some of {', '.join(METHODS)}")
    epsilons = items(
        None, "The worst-case epsilons to try (default: 0.25,0.5,1,3, unless the noise is given in full)"
    )
    repeats = integer(1, "Draws of each setting, counting from --draw. Every one is charged").within(1, 100)
    baseline = switch("Also fit the student's model with no privacy. That figure is private")
    benchmark = switch("For PUBLIC data only: charge none of your ledgers, and claim no guarantee")


class Sweep(SweepFlags, RunFlags, PateModelFlags, AggregatorFlag, NetworkFlags, ClientFlags):
    """All of a comparison's flags. Those in `SWEPT` may have several values, which make a grid of runs."""

    aggregator = several(AggregatorFlag.aggregator)
    nb_teachers = several(PateModelFlags.nb_teachers)
    threshold = several(NoiseFlags.threshold)
    sigma1 = several(NoiseFlags.sigma1)
    sigma2 = several(NoiseFlags.sigma2)
    lap_scale = several(NoiseFlags.lap_scale)
    queries = several(NoiseFlags.queries)
    noise_multiplier = several(GradientFlags.noise_multiplier)

    sample_rate = GradientFlags.sample_rate
    clip = GradientFlags.clip
    clip_quantile = GradientFlags.clip_quantile
    learning_rate = GradientFlags.learning_rate
    steps = DpsgdFlags.steps
    optimizer = DpsgdFlags.optimizer
    expected_units = DpsgdFlags.expected_units

    may_give_text = True

    def kinds(self) -> list[type[RunFlags]]:
        """Return the class of flags of each method in --methods."""
        names = [method_named(name, "--methods") for name in listed(self.methods) or [""]]
        return [METHODS[name].flags for name in dict.fromkeys(names)]

    def targets(self) -> list[float]:
        """Return the epsilons in --epsilons, in rising order. There are none if it was not given."""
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
        """Return the names of the flags that were given a list of values."""
        return [name for name in SWEPT if isinstance(getattr(self, name), tuple)]

    def runs(self) -> list[Plan]:
        """Return the plan of every run in the grid."""
        runs = list(itertools.islice(self._grid(), MAX_RUNS + 1))
        if len(runs) > MAX_RUNS:
            raise UserError(f"That is over the limit of {MAX_RUNS} runs. Shorten a list, or lower --repeats.")
        return runs

    def _grid(self) -> Iterator[Plan]:
        for kind in self.kinds():
            for point in self._points([name for name in self.varied() if name in declared(kind)]):
                for target, repeat in itertools.product(self._targets_at(kind, point), range(self.repeats)):
                    yield resolve(self.applied_to(kind, **point, epsilon=target, draw=self.draw + repeat))

    def _targets_at(self, kind: type[RunFlags], point: dict[str, object]) -> Sequence[float | None]:
        """Return the epsilons to run one point at. A mechanism that is stated in full has only None."""
        if stated := self.targets():
            return stated
        if resolve(self.applied_to(kind, **point)).target is None:
            return [None]
        return USUAL_TARGETS

    def _points(self, names: list[str]) -> Iterator[dict[str, object]]:
        """Yield every combination of these flags' values. Each aggregator varies only its own parameters."""
        if "aggregator" not in names:
            for values in itertools.product(*(getattr(self, name) for name in names)):
                yield dict(zip(names, values, strict=True)) | self._benchmark_flags()
            return
        for aggregator in self.aggregator:
            unused = dict.fromkeys(set(NOISE) - set(aggregator_named(aggregator).parameters()))
            if aggregator == NearestVotes.name:  # whose queries and noise are not like the others'
                unused = dict.fromkeys((*NOISE, *TEACHER_FLAGS, *QUERY_FLAGS))
            for point in self._points([name for name in names if name not in (*unused, "aggregator")]):
                yield point | unused | {"aggregator": aggregator}

    def _benchmark_flags(self) -> dict[str, object]:
        """Return the flags that seed a benchmark's noise, and keep its ledgers with the artifacts.

        A ledger has one unit, so each unit gets a folder of them.
        """
        if not self.benchmark:
            return {}
        unit_digest = digest_json(self.unit and fold_name(self.unit))[:8]
        folder = Path(self.artifacts_dir, "private", "benchmark-ledgers", unit_digest)
        return {"ledger_dir": folder, "name": None, "insecure_noise_seed": self.insecure_noise_seed or 0}

    def check_flags(self) -> None:
        super().check_flags()
        if self.private and not self.test and (self.baseline or not all(run.holdout for run in self.runs())):
            raise UserError(
                "Compare needs --test: labelled rows, needing no protection, to score the models on. "
                "Without --baseline, --holdout 0.2 will do instead."
            )
        used = {*declared(*self.kinds()), *declared(SweepFlags)}
        if self.baseline:
            used |= {"student", "student_params"}
        for name in self.changed():
            if name not in used:
                raise UserError(f"{flag(name)} applies to none of --methods {self.methods}. Leave it out.")
        if self.benchmark and self.budget:
            raise UserError(
                "--benchmark is for public data, and cannot keep a --budget. Leave out one of the two flags."
            )
        self.runs()  # which refuses any run whose flags do not fit together

    def approve(self, runs: Sequence[Steps[Plan]], announce: Announce) -> None:
        """State the total cost, and refuse all the runs if any would be refused."""
        public = runs[0].public
        charges = [steps.charge for steps in runs]
        runs[0].scoring()
        if len(public.test_y) == 0 and not runs[0].plan.holdout:
            raise UserError("No test rows are left to score the models on. Lower --stdnt-share.")
        owed = owed_by_ledger(charges)
        if self.benchmark:
            self._approve_benchmark(runs[0], announce)
        else:
            for ledger, costs in owed.items():
                announce(cost_text(ledger, costs, self.delta))
        for charge in charges:
            charge.account.keep_budget(announce)
        check_together(charges)
        _check_runs(runs)
        if not owed and not self.benchmark:
            announce("Total cost: nothing. The ledger already holds all these runs.")

    def _approve_benchmark(self, steps: Steps[Plan], announce: Announce) -> None:
        """Refuse a benchmark of data that has a budget, and warn of the ledgers that will not count it."""
        data = dataclasses.replace(steps.plan, ledgers=self.ledgers()).identity_of(steps.private)
        self.ledgers().check_no_budget(data, "a --benchmark. Leave that out.")
        announce(BENCHMARK)
        if not self.private:
            return
        for ledger in self.ledgers().covering(data):
            announce(f"Warning: the ledger {ledger.folder} covers this data, and will not count these runs.")

    def baseline_model(self) -> Learner:
        """Return the student's learner, which --baseline fits with no privacy."""
        source = open_data(self)
        settings = StudentSettings.parse(
            self.student, self.student_params, self.student_rows, source.kind, source.expected_outcome
        )
        return settings.learner


def _check_runs(runs: Sequence[Steps[Plan]]) -> None:
    """Check every run, naming any that is refused, and then rehearse one unpaid run of each method."""
    for steps in runs:
        try:
            steps.checks.check_quickly()
            steps.checks.check_by_trial()
        except UserError as error:
            target = f" at epsilon {steps.plan.target:g}" if steps.plan.target else ""
            raise UserError(f"{METHOD_NAMES[steps.plan.method]}{target}: {error}") from None
    unpaid_by_method = {steps.plan.method: steps for steps in runs if steps.charge.owed()}
    for steps in unpaid_by_method.values():
        steps.checks.rehearse(fully=True)


def grid_point(steps: Steps[Plan]) -> dict[str, object]:
    """Return where a paid run stands in the grid. Its epsilon is nominal: it holds only with real noise."""
    plan = steps.plan
    cost = steps.charge.paid_entry().cost
    return {
        "target": plan.target,
        **{name: getattr(plan.flags, name, None) for name in (*SWEPT, "draw")},
        "nominal_epsilon": release_epsilon([cost], plan.settings, plan.delta),
    }


def private_figures(analysis: Record | None, *, is_benchmark: bool) -> dict[str, float | None]:
    """Return the columns of a comparison that come from a PATE run's private analysis."""
    names = ["teacher_accuracy", "data_dependent_epsilon"] if is_benchmark else ["teacher_accuracy"]
    return {name: analysis[name] if analysis else None for name in names}


def non_private_scores(learner: Learner, steps: DataRun) -> dict[str, float | None]:
    """Fit the learner to all the private rows and their true labels, and return its private test figures."""
    private = steps.private
    public = steps.public
    featurizer = steps.features.featurizer
    rng = np.random.default_rng(0)
    model = learner.fit(Rows(private.x, featurizer), private.y, public.outcome, rng, featurizer.device)
    outputs = model.predict(Rows(public.test_x, featurizer, steps.features.test))
    keys = public.outcome.metrics.assess(outputs, public.test_y, ReportOptions()).keys
    return {name: keys[name] for name in public.outcome.metrics.measures([keys])}


class Baseline(Step[DataPlan, DataRun]):
    """Fit the student's model on the private rows with no privacy, and store its scores."""

    kind = "baseline"
    format_version = 2

    def inputs(self, plan: DataPlan) -> list[AnyStep]:
        return [*ROWS, Features(), *PrivateEmbeddings.if_pretrained(plan)]

    def key(self, run: DataRun, inputs: Inputs) -> object:
        return [contents(inputs), self._learner(run).to_json("student")]

    def write(self, run: DataRun, folder: Path) -> None:
        run.progress("Fitting the baseline, with no privacy")
        write_json(folder / BASELINE_FILE, non_private_scores(self._learner(run), run))

    def _learner(self, run: DataRun) -> Learner:
        sweep = run.expected.flags
        assert isinstance(sweep, Sweep)
        return sweep.baseline_model()
