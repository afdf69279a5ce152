"""import-linter keeps the private rows from the public side, and Luigi in its one folder."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from workspace import TESTS

PRIVATE_ROWS = "from pipeline.datasets.private_rows import PrivateData"


@pytest.mark.parametrize(
    ("module", "line", "contract"),
    [
        ("pipeline/pate/student.py", PRIVATE_ROWS, "private rows or the ledger BROKEN"),
        ("pipeline/release/publishing.py", PRIVATE_ROWS, "private rows or the ledger BROKEN"),
        (
            "pipeline/release/statement.py",
            "import pipeline.privacy.units.split",
            "private rows or the ledger BROKEN",
        ),
        (
            "models/features/ramps.py",
            "import pipeline.datasets.registry",
            "private rows or the ledger BROKEN",
        ),
        (
            "pipeline/pate/semi_supervised/pool.py",
            "import pipeline.pate.vote_counts",
            "never see votes BROKEN",
        ),
        ("tasks/pate.py", "import luigi", "knows Luigi BROKEN"),
        ("pipeline/spec/plan.py", "import luigi", "knows Luigi BROKEN"),
        ("pipeline/privacy/sums.py", "import pipeline.outcomes", "in a circle BROKEN"),
    ],
)
def test_a_forbidden_import_is_caught(tmp_path, module, line, contract):
    for package in ("pipeline", "models", "tasks"):
        shutil.copytree(TESTS.parent / package, tmp_path / package, ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(TESTS.parent / "pyproject.toml", tmp_path)
    with (tmp_path / module).open("a") as file:
        print(line, file=file)
    linter = Path(sys.executable).with_name("lint-imports")
    done = subprocess.run([linter, "--no-cache"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, contract in " ".join(done.stdout.split())) == (1, True), done.stdout
