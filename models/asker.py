"""The public side's part in a draw: which rows to ask, and what a student believes between rounds."""

from models.beliefs import beliefs
from models.pool import Pool
from models.selection import SELECTIONS
from pipeline.aggregation import AGGREGATORS
from pipeline.aggregation.asking import Asker
from pipeline.aggregation.base import Mechanism


def uses_features(select: str, aggregator: str) -> bool:
    """If it does, then for images it uses their graph too."""
    return SELECTIONS[select].uses_features or AGGREGATORS[aggregator].consults_student


def asker_for(select: str, mechanism: Mechanism, pool: Pool) -> Asker:
    return Asker(
        SELECTIONS[select].selector(pool, mechanism.most_labels), lambda answers: beliefs(pool, answers)
    )
