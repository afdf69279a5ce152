"""A paid survey, read back from its ledger."""

import functools
from pathlib import Path

from pipeline.privacy.ledger.journal import Journal
from pipeline.survey.findings import Survey


def stored_survey(path: Path) -> Survey:
    """Read a survey from the file of its entry."""
    return _survey_in(path, Journal.record_in(path)["checksum"])


@functools.lru_cache(maxsize=8)
def _survey_in(path: Path, _checksum: str) -> Survey:
    entry = Journal.record_in(path)
    return Survey.from_json(entry, ledger=path.parent, approved_runs=entry.get("approved_runs", ()))
