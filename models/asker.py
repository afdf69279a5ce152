"""The public side's part in a draw: which rows to ask, and what a student believes between rounds."""

from models.pool import Pool
from models.selection import SELECTIONS
from pipeline.aggregation import AGGREGATORS
from pipeline.aggregation.asking import Asker
from pipeline.aggregation.base import Mechanism


def uses_graph(select: str, aggregator: str) -> bool:
    return SELECTIONS[select].uses_graph or AGGREGATORS[aggregator].consults_student


def asker_for(select: str, mechanism: Mechanism, pool: Pool) -> Asker:
    from models.students.semi_supervised import beliefs

    # The model between rounds is fixed, not --student, so that a new student reuses the same answers.
    return Asker(
        SELECTIONS[select].selector(pool, mechanism.most_labels), lambda answers: beliefs(pool, answers)
    )
