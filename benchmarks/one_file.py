"""Models from one private file at epsilon 1, scored on rows that no run sees, and the survey's time."""

import statistics
import sys
from pathlib import Path

import pandas as pd
from commands import fresh_folder, luigi
from figures import Table
from risk_scores import OURS, adult_as_csv
from sklearn.metrics import r2_score, roc_auc_score

from models import load_release

TABLES = {
    "flchain": "--label died",
    "readmission": "--label readmitted --unit patient_nbr",
    "adult": "--label income",
    "azpro": "--label los",
}


def scored(command: str, files: Path, flags: str) -> tuple[float, float]:
    """The AUROC or R², and the mean prediction over the mean label."""
    with fresh_folder() as folder:
        luigi(f"{command} {flags} --holdout 0", folder, "--private", files / "private.csv")
        model = load_release(next(folder.glob("artifacts/release/*")))
        truth = pd.read_csv(files / "test.csv", dtype=str)[flags.split()[1]]
        if not model.classes:
            predicted = model.predict(files / "test.csv")
            return r2_score(truth.astype(float), predicted), predicted.mean() / truth.astype(float).mean()
        event = truth.value_counts().idxmin()
        risks = model.predict_proba(files / "test.csv")[:, model.classes.index(event.lower())]
        return roc_auc_score(truth == event, risks), risks.mean() / (truth == event).mean()


def print_quality(data_dir: Path, draws: int) -> None:
    table = Table("one_file", "Data", "Command", "AUROC or R²", "Worst draw", "Mean prediction over observed")
    for name, flags in TABLES.items():
        with fresh_folder() as scratch:
            files = adult_as_csv(data_dir, scratch) if name == "adult" else data_dir / name
            for command in OURS[: 2 if name == "azpro" else None]:
                scores, means = zip(*(scored(command, files, flags) for _ in range(draws)), strict=True)
                figures = (f"{each:.3f}" for each in (statistics.median(scores), min(scores)))
                table.add(name, f"`{command}`", *figures, f"{min(means):.2f} to {max(means):.2f}")


def print_times(data_dir: Path) -> None:
    """Against the same run with real public rows, and so no survey."""
    files = data_dir / "readmission"
    rows = pd.read_csv(files / "private.csv", dtype=str, keep_default_na=False)
    table = Table(
        "survey_speed", "Rows", "`SurveyData`", "`RunDPSGD` with public rows", "From one file", "Ratio"
    )
    for copies in (1, 10):
        with fresh_folder() as folder:
            parts = (rows.assign(patient_nbr=f"{copy}-" + rows.patient_nbr) for copy in range(copies))
            pd.concat(parts).to_csv(folder / "private.csv", index=False)
            given = f"--private {folder}/private.csv {TABLES['readmission']}"
            seconds = []
            for command in (
                f"SurveyData {given}",
                f"RunDPSGD {given} --holdout 0 --public {files}/public.csv --test {files}/test.csv",
                f"RunDPSGD {given} --holdout 0",
            ):
                with fresh_folder() as work:
                    seconds.append(luigi(command, work).seconds)
            cells = (f"{each:.1f} s" for each in seconds)
            table.add(f"{copies * len(rows):,}", *cells, f"{seconds[2] / seconds[1]:.2f}")


if __name__ == "__main__":
    print_quality(Path(sys.argv[1]), int(sys.argv[2]))
    print_times(Path(sys.argv[1]))
