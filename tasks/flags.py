"""Each group of flags, declared once, with the library settings that it stands for."""

from pathlib import Path
from typing import Any

from models.asker import uses_graph
from models.features import FEATURES
from models.selection import SELECTIONS
from models.settings import TeacherSettings
from models.students import STUDENTS
from models.teachers import TEACHERS
from pipeline.aggregation import AGGREGATORS
from pipeline.aggregation.planning import complete_request
from pipeline.aggregation.request import DEFAULT_DELTA, EPSILON_RANGE, MechanismRequest
from pipeline.datasets import DATASETS, DataSettings, Source, open_source
from pipeline.errors import UserError, check_between, check_choice
from pipeline.ledger.ledger import SEEDED_UNDER_BUDGET
from pipeline.ledger.shelf import Shelf
from tasks.parameters import choice, integer, number, path, switch, text


class Flags:
    def check_flags(self) -> None:
        """Refuse impossible values before any work starts. Each group extends it."""


class ArtifactFlags(Flags):
    artifacts_dir = path("artifacts", "Folder for every stage's output")


class DataFlags(ArtifactFlags):
    dataset = choice("glyphs", f"One of {', '.join(DATASETS)}")
    data_dir = path("data", "Folder that holds the data set's files, or receives the download")
    stdnt_share = integer(None, "Rows in the public pool (default: 9000)")
    glyph_rows = integer(None, "Private images in the glyphs data set (default: 60000)")
    glyph_classes = integer(None, "Classes in the glyphs data set (default: 10)")

    def source(self) -> Source:
        settings = DataSettings(
            dataset=self.dataset,
            data_dir=Path(self.data_dir),
            stdnt_share=self.stdnt_share,
            glyph_rows=self.glyph_rows,
            glyph_classes=self.glyph_classes,
        )
        return open_source(settings)

    def check_flags(self) -> None:
        super().check_flags()
        self.source()


class FeatureFlags(DataFlags):
    features = choice(None, f"One of {', '.join(FEATURES)} (default: what suits the data)")

    def features_name(self) -> str:
        return self.features or self.source().default_features


class LedgerFlags(Flags):
    ledger_dir = path("data/ledgers", "Folder of ledgers. It must outlive the artifacts")
    name = text(None, "Ledger to charge (default: found from the data)")
    budget = number(None, "Total epsilon allowed for this data. The ledger remembers it for good")
    insecure_noise_seed = integer(None, "Seeds the noise, for tests. The release then has NO guarantee")

    def shelf(self) -> Shelf:
        return Shelf(folder=Path(self.ledger_dir), name=self.name)

    def check_flags(self) -> None:
        super().check_flags()
        self.shelf()
        check_between("--budget", self.budget, *EPSILON_RANGE)
        check_between("--insecure-noise-seed", self.insecure_noise_seed, 0)
        if self.budget and self.insecure_noise_seed is not None:
            raise UserError(f"{SEEDED_UNDER_BUDGET} Leave out --insecure-noise-seed or --budget.")


class NoiseFlags(Flags):
    delta = number(DEFAULT_DELTA, "The guarantee's delta")
    threshold = number(None, "Votes that the top class needs, before noise (default: from the teachers)")
    sigma1 = number(None, "Noise of the threshold test (default: derived from epsilon)")
    sigma2 = number(None, "Noise of the Gaussian answer (default: derived from epsilon)")
    lap_scale = number(None, "Scale of LNMax's Laplace noise (default: derived from epsilon)")
    queries = integer(None, "Most queries to ask (default: derived from epsilon)")

    def noise_parameters(self) -> dict[str, Any]:
        names = ("delta", "threshold", "sigma1", "sigma2", "lap_scale", "queries")
        return {name: getattr(self, name) for name in names}


class MechanismFlags(NoiseFlags):
    aggregator = choice("confident-gnmax", f"One of {', '.join(AGGREGATORS)}")
    epsilon = number(None, "Worst-case target (default: 1, unless the mechanism is given in full)")
    max_answers = integer(None, "Most answers to give (default: derived from epsilon, else --queries)")
    rounds = integer(None, "Rounds of Interactive-GNMax (default: 5)")
    confidence = number(None, "Probability above which Interactive-GNMax trusts the student (default: 0.9)")

    def request(self) -> MechanismRequest:
        return MechanismRequest(
            aggregator=self.aggregator,
            epsilon=self.epsilon,
            max_answers=self.max_answers,
            rounds=self.rounds,
            confidence=self.confidence,
            **self.noise_parameters(),
        )

    def check_flags(self) -> None:
        super().check_flags()
        complete_request(self.request())


class PateFlags(FeatureFlags, MechanismFlags, LedgerFlags):
    """Every PATE stage takes them all, so that any stage's name can replace RunPATE in a command."""

    nb_teachers = integer(250, "Number of teachers")
    teacher = choice("ridge", f"One of {', '.join(TEACHERS)}")
    student = choice("semi-supervised", f"One of {', '.join(STUDENTS)}")
    select = choice("diverse", f"Which pool rows to ask: {', '.join(SELECTIONS)}")
    seed = integer(0, "Seeds the partition and the models, and never the noise")
    device = choice("auto", "Where torch teachers train: auto, cpu, mps, cuda or cuda:N")
    draw = integer(0, "Another number is a new, charged draw of noise")
    sanitize_epsilon = switch("Also publish the data-dependent epsilon, with noise. It is charged")

    def teacher_settings(self) -> TeacherSettings:
        return TeacherSettings(
            nb_teachers=self.nb_teachers,
            teacher=self.teacher,
            features=self.features_name(),
            seed=self.seed,
            device=self.device,
        )

    def draw_settings(self) -> dict[str, Any]:
        """With the data and the mechanism, these identify a draw. The student is not among them."""
        features = {"features": self.features_name()} if uses_graph(self.select, self.aggregator) else {}
        return {**self.teacher_settings().to_json(), **features, "select": self.select, "draw": self.draw}

    def check_flags(self) -> None:
        super().check_flags()
        self.teacher_settings()
        check_choice("--student", self.student, STUDENTS)
        check_choice("--select", self.select, SELECTIONS)
        check_between("--draw", self.draw, 0)
