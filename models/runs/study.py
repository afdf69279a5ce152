"""The settings of a study across sites: what is proposed, and each method's run under agreed terms."""

import dataclasses
from typing import Any, ClassVar

from models.gradient.settings import Dpsgd, Federated, Newton
from models.runs.data import DataFlags, OwnFileFlags, ReadFlags
from models.runs.flags import DeviceFlags, Flags, declared, integer, number
from models.runs.gradient import DpsgdRun, FederatedRun
from models.runs.pate import PateRun
from models.runs.run import Run
from models.runs.scoring import ReportFlags
from pipeline.accounting.costs import Cost
from pipeline.accounting.extras import Extras
from pipeline.datasets.own_files import Files
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.settings import DataSettings
from pipeline.errors import UserError
from pipeline.gradient.calibration import calibrate
from pipeline.messages import flag
from pipeline.pate.aggregators.base import Aggregator
from pipeline.pate.aggregators.confident import ConfidentGNMax
from pipeline.pate.aggregators.gnmax import GNMax
from pipeline.pate.aggregators.planning import plan_mechanism
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.units.clients import MadeUpClients

ROLES = ("label", "unit", "text", "not_missing", "drop_unknown_labels")  # the terms' flags for reading a file
FEDERATED_ROUNDS = 20


def flags_of(*groups: type, names: tuple[str, ...]) -> type[Flags]:
    """Some of these groups' flags, as a group."""
    return type("Some", (Flags,), {name: declared(*groups)[name] for name in names})


class PublicInputs(DataFlags):
    """The coordinator's public files."""

    is_without_private = True

    def check_flags(self) -> None:
        if not (self.public or self.test or self.schema):
            raise UserError(
                "A study takes its columns from public rows or a schema. Give --public, --test or --schema."
            )
        super().check_flags()


class StudyRun(Run):
    """One party's view of a study: the study's public rows and features, and its own files."""

    is_without_private = True
    needs_pool = False
    term_flags: ClassVar[tuple[str, ...]] = ("epsilon", "delta", "seed", "draw", "calibration_share")

    def __init__(self, public: PublicData, features: str, **values: Any) -> None:
        self.agreed, self._features = public, features
        span = public.label_range
        labels = {"label_range": span.to_json()} if span else {"classes": public.classes}
        super().__init__(**values, **labels)

    def source(self) -> Files:
        files = self.own_files(64)
        assert files
        return Files(DataSettings(files=files), files, self.agreed.encoding.kind)

    def features_name(self) -> str:
        return self._features

    def cost(self) -> Cost:
        raise NotImplementedError

    def check_flags(self) -> None:
        # Before anything looks for the file, let alone runs it.
        for name in ("teacher", "student", "model"):
            if ":" in (getattr(self, name, None) or ""):
                raise UserError(
                    "A study takes only built-in models, since its sites run them. Choose another "
                    f"{flag(name)}."
                )
        super().check_flags()
        self.cost()


class StudyPate(StudyRun, PateRun):
    term_flags = (
        *StudyRun.term_flags,
        *("nb_teachers", "teacher", "teacher_params", "vote", "student", "student_params", "student_rows"),
        *("select", "aggregator", "threshold", "sigma2", "queries", "max_answers", "rounds", "directions"),
    )

    def aggregator_name(self) -> str:
        """The coordinator sees the noisy counts, so a threshold on them is free."""
        name = super().aggregator_name()
        return GNMax.name if name == ConfidentGNMax.name else name

    def request(self) -> MechanismRequest:
        return super().request() if self.is_soft else dataclasses.replace(super().request(), threshold=None)

    def sizes(self) -> Sizes:
        return Sizes(
            nb_teachers=self.nb_teachers, nb_classes=len(self.agreed.classes), pool_rows=len(self.agreed.pool)
        )

    def charged_settings(self, nb_classes: int | None = None) -> dict[str, Any]:
        threshold = {} if self.threshold is None else {"threshold": self.threshold}
        return super().charged_settings(len(self.agreed.classes)) | threshold

    def mechanism(self) -> Aggregator:
        return plan_mechanism(self.request(), self.sizes(), extras=Extras.of(self.charged_settings()))

    def cost(self) -> Cost:
        return Extras.of(self.charged_settings()).added_to(
            self.mechanism().cost(), self.target(), self.delta, None
        )

    def check_flags(self) -> None:
        if not (self.is_soft or self.aggregator_name() == GNMax.name):
            raise UserError(
                "Across sites, --aggregator must be confident-gnmax, gnmax or soft, whose noise is Gaussian."
            )
        if len(self.agreed.pool) == 0:
            raise UserError(
                "PATE needs --public: unlabelled rows for the teachers to vote on. --method dpsgd needs none."
            )
        super().check_flags()


class StudyDpsgd(StudyRun, DpsgdRun):
    term_flags = (
        *StudyRun.term_flags,
        "noise_multiplier",
        "clip",
        "model",
        "model_params",
        "steps",
        "optimizer",
    )

    def descent(self) -> Dpsgd | Newton:
        if self.optimizer not in (None, "newton") or self.learner().name != "linear":
            raise UserError(
                "Across sites, --method dpsgd takes Newton steps on a linear model. For others, use "
                "--method federated."
            )
        return super().descent()

    def _optimizer(self) -> str:
        return "newton"

    def states_mechanism(self) -> bool:
        return False

    def cost(self) -> Cost:
        return calibrate(self.request(), None, Extras.of(self.charged_settings()))


class StudyFederated(StudyRun, FederatedRun):
    term_flags = (
        *StudyRun.term_flags,
        *("noise_multiplier", "clip", "model", "model_params", "rounds", "clip_quantile", "learning_rate"),
        *("expected_clients", "local_epochs", "local_batch", "server_learning_rate", "row_cap"),
    )
    # Sampling earns no credit, so every unit is in every round.
    rounds = integer(FEDERATED_ROUNDS, FederatedRun.rounds.description).within(1, 900)

    def descent(self) -> Federated:
        return dataclasses.replace(super().descent(), sample_rate=1.0, held_out_share=0.0)

    def counts_on_sampling(self) -> bool:
        return False

    def cost(self) -> Cost:
        return calibrate(self.request(), None, Extras.of(self.charged_settings()))

    def _made_up_clients(self) -> MadeUpClients | None:
        return None


STUDY_RUNS: dict[str, type[StudyRun]] = {"pate": StudyPate, "dpsgd": StudyDpsgd, "federated": StudyFederated}


TermFlags: Any = flags_of(
    *STUDY_RUNS.values(), names=tuple(name for each in STUDY_RUNS.values() for name in each.term_flags)
)


class MethodFlags(TermFlags):
    rounds = integer(
        None, f"Rounds of soft votes or of federated averaging (default: 1, or {FEDERATED_ROUNDS})"
    )
    steps = integer(None, "Newton steps to take (default: 6)")
    threshold = number(None, "Noisy votes that the top class needs, at no extra cost (default: none)")


PublicFlags = flags_of(
    DataFlags,
    names=(
        *(declared(OwnFileFlags).keys() - {"private", "unit_case", "private_missing", "protect_rows"}),
        "features",
    ),
)
AnywayFlag = flags_of(Run, names=("anyway",))
SiteFlags = flags_of(
    Run,
    names=(
        *declared(ReadFlags, DeviceFlags),
        "private",
        "unit_case",
        "private_missing",
        "not_missing",
        "protect_rows",
        "drop_unknown_labels",
        "ledger_dir",
        "name",
        "budget",
        "anyway",
    ),
)
ScoringFlags = flags_of(
    ReportFlags,
    names=(*declared(ReadFlags, DeviceFlags), "test", "drop_unknown_labels", "positive", "subgroups"),
)
