"""The public side's part in a draw: which rows to ask, and what a student predicts between rounds."""

from models.student.interim_model import interim_probabilities
from models.student.pool import Pool
from models.student.selection import SELECTIONS
from pipeline.pate.aggregators import AGGREGATORS
from pipeline.pate.aggregators.asking import Asker
from pipeline.pate.aggregators.base import Mechanism


def uses_features(select: str, aggregator: str) -> bool:
    """If it does, then for images it uses their graph too."""
    return SELECTIONS[select].uses_features or AGGREGATORS[aggregator].consults_student


def asker_for(select: str, mechanism: Mechanism, pool: Pool) -> Asker:
    return Asker(
        SELECTIONS[select].selector(pool, mechanism.most_labels),
        lambda answers: interim_probabilities(pool, answers),
    )
