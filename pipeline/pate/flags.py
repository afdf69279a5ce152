"""The flags of PATE. `plan.py` fills in their defaults."""

from pathlib import Path

from models.learners import LEARNERS
from pipeline.datasets.settings import MAX_POOL_ROWS
from pipeline.errors import UserError
from pipeline.pate.aggregators import AGGREGATORS, aggregator_named
from pipeline.pate.aggregators.confident import ConfidentGNMax
from pipeline.pate.aggregators.request import MAX_DIRECTIONS, NOISE_RANGE, MechanismRequest, is_own
from pipeline.pate.ensemble.settings import (
    MAX_BATCHES,
    MAX_TEACHERS,
    VOTES,
)
from pipeline.pate.selection import SELECTIONS
from pipeline.pate.student_settings import STUDENT_ROWS
from pipeline.pate.vote_files.reading import LAYOUTS
from pipeline.privacy.accounting.target import EPSILON_RANGE
from pipeline.spec.declaring import (
    Flag,
    Flags,
    Heading,
    choice,
    hyperparameters,
    integer,
    number,
    one_of,
    path,
    switch,
    text,
)
from pipeline.spec.run import DeltaFlag, RunFlags
from pipeline.storage.digests import digest_file

MODEL_CHOICES = f"{', '.join(LEARNERS)}, file.py:factory"


class NoiseFlags(DeltaFlag):
    """The parameters of a mechanism that counts votes: its threshold, its noise and its number of queries."""

    heading = Heading.NOISE

    threshold = number(
        None,
        "Votes that the top class needs, with noise, for a query to be answered (default: from the teachers)",
    ).within(0)
    sigma1 = number(
        None, "Standard deviation of the noise in the threshold test (default: derived from epsilon)"
    ).within(*NOISE_RANGE)
    sigma2 = number(
        None, "Standard deviation of the noise on each count in an answer (default: derived from epsilon)"
    ).within(*NOISE_RANGE)
    lap_scale = number(None, "Scale of LNMax's Laplace noise (default: derived from epsilon)").within(
        *NOISE_RANGE
    )
    queries = integer(None, "Most queries to ask (default: derived from epsilon)").within(1)


def _aggregator_name(typed: object) -> str:
    """Normalise a built-in aggregator's name. A `file.py:name` is only stripped of spaces."""
    if is_own(str(typed)):
        return str(typed).strip()
    return choice(None, "").convert(typed)


class AggregatorFlag(Flags):
    """The flag that chooses the aggregator. `pipeline.pate.defaults` has the rule for its default."""

    heading = Heading.NOISE

    aggregator = Flag[str | None](
        _aggregator_name,
        None,
        f"One of {', '.join(AGGREGATORS)}, or file.py:name for your own (default: confident-gnmax, but on "
        "your own files with no flag of teachers or votes, nearest for text and images, and otherwise soft)",
    )


class MechanismFlags(NoiseFlags, AggregatorFlag):
    """The flags that decide the mechanism: the aggregator, its parameters and its target."""

    heading = Heading.NOISE

    epsilon = number(
        None, "The worst-case epsilon to meet (default: 1, unless you give the noise and --queries)"
    ).within(*EPSILON_RANGE)
    max_answers = integer(
        None, "Most answers to give (default: derived from epsilon, else --queries)"
    ).within(1)
    rounds = integer(
        None, "Rounds of voting (default: 5 for Interactive-GNMax, and 1 or 2 for soft votes)"
    ).within(1)
    directions = integer(
        None, "Principal components of the pool that a soft vote is projected on (default: 64)"
    ).within(1, MAX_DIRECTIONS)
    confidence = number(
        None, "Probability above which Interactive-GNMax trusts the student (default: 0.9)"
    ).within(0, 1)

    def request(self, usual: str = ConfidentGNMax.name) -> MechanismRequest:
        """Return what these flags ask of the mechanism. `usual` is the aggregator if they name none."""
        aggregator = self.aggregator or usual
        if not is_own(aggregator):
            return self.filled(MechanismRequest, aggregator=aggregator, source=None)
        file = Path(aggregator.rpartition(":")[0])
        if not file.is_file():
            raise UserError(f"--aggregator: the file {file} does not exist. Check the path.")
        return self.filled(MechanismRequest, source=digest_file(file))

    def check_flags(self) -> None:
        super().check_flags()
        if self.aggregator:
            aggregator_named(self.aggregator)


class PateModelFlags(Flags):
    """The flags of the teachers, the student and the choice of queries."""

    heading = Heading.PATE

    nb_teachers = integer(None, "Number of teachers (default: 250; a table's soft votes have more)").within(
        1, MAX_TEACHERS
    )
    teacher = text(
        None, f"{MODEL_CHOICES} (default: logistic for counted votes on a table or text, else ridge)"
    )
    teacher_params = hyperparameters("The teachers' hyperparameters, such as C=5,class_weight=balanced")
    teacher_batches = integer(
        None, "Tasks among which the teachers are shared (default: up to 16, or 2 on a GPU)"
    ).within(1, MAX_BATCHES)
    vote = one_of(
        VOTES,
        None,
        "What a vote means: class, or risk, which suits a rare outcome (default: risk for two classes)",
    )
    student = text(
        None,
        f"{MODEL_CHOICES}, semi-supervised or supervised (default: semi-supervised for images, "
        "else logistic)",
    )
    student_features = text(None, "The student's own --features, which cost nothing (default: the teachers')")
    student_seed = integer(None, "Seeds the student alone, which costs nothing (default: --seed)").within(
        0, 2**32 - 1
    )
    student_params = hyperparameters("The student's hyperparameters")
    student_rows = one_of(STUDENT_ROWS, None, "What the student learns from: {} (default: auto for images)")
    select = one_of(SELECTIONS, None, "Which rows to ask: {} (default: diverse for images, else uncertain)")
    candidates = integer(
        None, "For slow teachers: they vote on only this many pool rows, and no test rows (default: all)"
    ).within(2, MAX_POOL_ROWS)


class OutsideVoteFlags(Flags):
    """The flags for teachers that were trained elsewhere."""

    heading = Heading.OUTSIDE

    counts_file = path(None, "In place of --private: the votes on the pool of teachers trained elsewhere")
    layout = one_of(
        LAYOUTS, None, "counts (pool rows x classes) or predictions (teachers x pool rows) (default: counts)"
    )


class PateFlags(MechanismFlags, RunFlags, PateModelFlags, OutsideVoteFlags):
    """All the flags of a PATE run."""

    heading = Heading.NOISE
    method = "pate"
    may_give_text = True

    sanitize_epsilon = switch(
        "Also publish the data-dependent epsilon with noise of its own, which adds to the cost"
    )
    extend_draw = integer(
        None, "With a new --draw: keep this draw's answers, and ask only other rows. --epsilon covers both"
    ).within(0)

    @property
    def reads_public_alone(self) -> bool:
        return bool(self.counts_file and self.public)
