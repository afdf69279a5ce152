"""Risk scores on real tables at epsilon 1, beside two other libraries: quality, and a cold command's time."""

import json
import statistics
import subprocess
import sys
import venv
from pathlib import Path
from typing import Any

from commands import HERE, fresh_folder, luigi, measure
from figures import Table

from models.learners.learner import Learner
from pipeline.commands.comparison import non_private_scores
from pipeline.data_steps import DataSteps
from pipeline.pate.plan import PatePlan

CODES = "admission_type_id,discharge_disposition_id,admission_source_id,diag_1,diag_2,diag_3"
TABLES = {
    "readmission": {"label": "readmitted", "unit": "patient_nbr", "categorical": CODES},
    "flchain": {"label": "died"},
    "adult": {"label": "income"},
}
SIDES = ("private", "public", "test")
OURS = ("RunDPSGD", "RunPATE", "RunPATE --aggregator confident-gnmax")
PEERS = {"DP-EBM": "dp-ebm", "diffprivlib": "diffprivlib"}
PEERS_FOLDER = HERE.parent / ".venv-peers"
Scores = dict[str, Any]


def peers_python() -> Path:
    python = PEERS_FOLDER / "bin/python"
    if not python.exists():
        venv.create(PEERS_FOLDER, with_pip=True)
    install = [python, "-m", "pip", "install", "-qr", HERE / "peers-requirements.txt"]
    subprocess.run(install, check=True, capture_output=True)
    return python


def adult_as_csv(data_dir: Path, folder: Path) -> Path:
    """The paper split, as files that every tool can read."""
    import pandas as pd

    source = PatePlan.of(dataset="adult", data_dir=data_dir).source
    public = source.load_public()
    private, columns = source.load_private(public), public.encoding.columns
    sides = ((private.x, private.y), (public.pool, None), (public.test_x, public.test_y))
    for side, (x, y) in zip(SIDES, sides, strict=True):
        table = pd.DataFrame({each.name: map(each.text, x[:, index]) for index, each in enumerate(columns)})
        table = table if y is None else table.assign(income=[public.outcome.classes[label] for label in y])
        table.replace("(missing)", "").to_csv(folder / f"{side}.csv", index=False)
    return folder


def ours(command: str, words: list[str]) -> Scores:
    with fresh_folder() as folder:
        seconds = luigi(command, folder, *words).seconds
        return json.loads(next(folder.glob("artifacts/release/*/report.json")).read_text()) | {
            "time": seconds
        }


def peer(python: Path, name: str, words: list[str]) -> Scores:
    with fresh_folder() as folder:
        seconds, _, output = measure([python, "-W", "ignore", HERE / "peers.py", name, *words], folder)
        return json.loads(output.splitlines()[-1]) | {"time": seconds}


def no_privacy(flags: dict[str, Any]) -> Scores:
    return non_private_scores(Learner("logistic"), DataSteps(PatePlan.of(**flags)))


def add_rows(table: Table, name: str, flags: dict[str, Any], python: Path, draws: int) -> None:
    words, rows = [f"--{flag}={value}" for flag, value in flags.items()], {}
    for command in OURS:
        rows[f"`{command}`"] = [ours(command, words) for _ in range(draws)]
    for title, each in PEERS.items():
        rows[title] = [peer(python, each, words) for _ in range(draws)]
    first = rows[f"`{OURS[0]}`"]
    for title, runs in rows.items():
        aurocs = [run["auroc"] for run in runs]
        brier, rate, accuracy, seconds = (
            statistics.median(run[key] for run in runs)
            for key in ("brier", "predicted_rate", "accuracy", "time")
        )
        ratio = seconds / statistics.median(run["time"] for run in first)
        figures = f"{statistics.median(aurocs):.3f} {min(aurocs):.3f} {brier:.4f} {rate:.1%} {accuracy:.2%}"
        table.add(name, title, *figures.split(), f"{seconds:.1f} s ({ratio:.1f})")
    table.add(
        name,
        "No privacy",
        *"{auroc:.3f},,{brier:.4f},,{accuracy:.2%},".format(**no_privacy(flags)).split(","),
    )
    constant = "0.500,,{brier_baseline:.4f},{observed_rate:.1%},{majority_baseline:.2%},".format(**first[0])
    table.add(name, "A constant", *constant.split(","))


def main(data_dir: Path, draws: int) -> None:
    python = peers_python()
    table = Table(
        "risk_scores",
        "Data",
        "Method",
        "AUROC",
        "Worst draw",
        "Brier score",
        "Mean risk",
        "Accuracy",
        "Time (ratio)",
    )
    for name, roles in TABLES.items():
        with fresh_folder() as scratch:
            folder = adult_as_csv(data_dir, scratch) if name == "adult" else data_dir / name
            if (folder / "private.csv").exists():
                add_rows(table, name, {side: folder / f"{side}.csv" for side in SIDES} | roles, python, draws)
            else:
                print(
                    f"Skipped {name}: {folder} lacks private.csv, public.csv and test.csv.", file=sys.stderr
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
