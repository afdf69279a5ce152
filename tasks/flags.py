"""Each group of flags, declared once, with the library settings that it stands for."""

from pathlib import Path
from typing import Any

from models.features import FEATURES
from models.selection import SELECTIONS
from models.settings import TeacherSettings
from models.students import STUDENTS
from models.teachers import TEACHERS
from pipeline.aggregation import AGGREGATORS
from pipeline.aggregation.planning import complete_request
from pipeline.aggregation.request import DEFAULT_DELTA, MechanismRequest
from pipeline.datasets import DATASETS, DataSettings, Source, open_source
from pipeline.errors import check_between, check_choice
from pipeline.ledger.shelf import Shelf
from tasks.parameters import choice, integer, number, path, text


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

    def shelf(self) -> Shelf:
        return Shelf(folder=Path(self.ledger_dir), name=self.name)

    def check_flags(self) -> None:
        super().check_flags()
        self.shelf()


class MechanismFlags(Flags):
    aggregator = choice("confident-gnmax", f"One of {', '.join(AGGREGATORS)}")
    epsilon = number(None, "Worst-case target (default: 1, unless the mechanism is given in full)")
    delta = number(DEFAULT_DELTA, "The guarantee's delta")
    threshold = number(None, "Votes that the top class needs, before noise (default: half the teachers)")
    sigma1 = number(None, "Noise of the threshold test (default: derived from epsilon)")
    sigma2 = number(None, "Noise of the Gaussian answer (default: derived from epsilon)")
    queries = integer(None, "Most queries to ask (default: derived from epsilon)")
    max_answers = integer(None, "Most answers to give (default: derived from epsilon, else --queries)")

    def request(self) -> MechanismRequest:
        return MechanismRequest(
            aggregator=self.aggregator,
            epsilon=self.epsilon,
            delta=self.delta,
            threshold=self.threshold,
            sigma1=self.sigma1,
            sigma2=self.sigma2,
            queries=self.queries,
            max_answers=self.max_answers,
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
    insecure_noise_seed = integer(None, "Seeds the noise, for tests. The release then has NO guarantee")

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
        features = {"features": self.features_name()} if SELECTIONS[self.select].uses_graph else {}
        return {**self.teacher_settings().to_json(), **features, "select": self.select, "draw": self.draw}

    def check_flags(self) -> None:
        super().check_flags()
        self.teacher_settings()
        check_choice("--student", self.student, STUDENTS)
        check_choice("--select", self.select, SELECTIONS)
        check_between("--draw", self.draw, 0)
        check_between("--insecure-noise-seed", self.insecure_noise_seed, 0)
