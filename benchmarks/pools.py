"""DP-SGD with a small or shifted pool: its worst draw, against a fit with no privacy on the same features."""

import sys
import tempfile
import warnings
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
from commands import fresh_folder
from figures import Table
from risk_scores import SIDES, adult_as_csv

from models import DPSGDClassifier
from models.learners.learner import Learner
from pipeline.commands.comparison import non_private_scores
from pipeline.data_steps import DataSteps
from pipeline.gradient.plan import DpsgdPlan

LABELS = {"flchain": "died", "adult": "income"}
POOLS = {
    "50 rows": lambda pool: pool.sample(50, random_state=0),
    "200 rows": lambda pool: pool.sample(200, random_state=0),
    "The younger half": lambda pool: pool[pool.age <= pool.age.median()],
}
TIMES, EPSILONS = (1, 20), (1, 8)


def auroc(files: dict[str, Path], label: str, epsilon: float) -> float:
    with (
        tempfile.TemporaryDirectory() as ledgers,
        redirect_stdout(None),
        warnings.catch_warnings(action="ignore"),
    ):
        model = DPSGDClassifier(name="pools", ledger_dir=ledgers, label=label, epsilon=epsilon)
        return model.fit(files["private"], public=files["public"], test=files["test"]).report_["auroc"]


def add_rows(table: Table, name: str, source: Path, scratch: Path, draws: int) -> None:
    private, pool = (pd.read_csv(source / f"{side}.csv") for side in SIDES[:2])
    files = {"private": scratch / "rows.parquet", "public": scratch / "pool.csv", "test": source / "test.csv"}
    for times in TIMES:
        rows = private.sample(frac=times, replace=True, random_state=0) if times > 1 else private
        rows.to_parquet(files["private"], index=False)
        for title, chosen in POOLS.items():
            chosen(pool).to_csv(files["public"], index=False)
            best = non_private_scores(
                Learner("logistic"), DataSteps(DpsgdPlan.of(**files, label=LABELS[name]))
            )
            worst = (min(auroc(files, LABELS[name], each) for _ in range(draws)) for each in EPSILONS)
            cells = (f"{each:.3f} ({each - best['auroc']:+.3f})" for each in worst)
            table.add(name, f"{len(rows):,}", title, f"{best['auroc']:.3f}", *cells)


def main(data_dir: Path, draws: int) -> None:
    table = Table(
        "pools", "Data", "Rows", "Pool", "No privacy", *(f"Worst draw at epsilon {each}" for each in EPSILONS)
    )
    for name in LABELS:
        with fresh_folder() as scratch:
            source = adult_as_csv(data_dir, scratch) if name == "adult" else data_dir / name
            if (source / "private.csv").exists():
                add_rows(table, name, source, scratch, draws)
            else:
                print(
                    f"Skipped {name}: {source} lacks private.csv, public.csv and test.csv.", file=sys.stderr
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
