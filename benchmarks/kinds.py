"""Numbers, text and photographs at epsilon 1, with the defaults."""

import json
import statistics
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
from commands import fresh_folder, luigi
from figures import Table

BACKBONE = "--features facebook/dinov2-small --image-size 112"
JOBS = (
    ("azpro", "--label los --label-range 0,40", "r2"),
    ("banking77", "--label category --text text", "accuracy"),
    ("banking77", "--label category --text text --text-model tfidf", "accuracy"),
    ("banking77", "--label topic --text text --ignore category", "accuracy"),
    ("photos", BACKBONE, "accuracy"),
)


TOPICS = {
    "top-ups": "top_up|topping",
    "transfers": "transfer|beneficiary",
    "payments": "payment|refund|cash|atm|charge",
}
TASKS = {"RunDPSGD": "dpsgd", "RunPATE": "pate"}


def with_topics(data: Path, scratch: Path) -> Path:
    """Four coarse groups of the classes: three by their names, and the rest."""
    for side in ("private", "public", "test"):
        table = pd.read_csv(data / f"{side}.csv")
        if "category" in table:
            found = [table.category.str.lower().str.contains(words) for words in TOPICS.values()]
            table["topic"] = np.select(found, list(TOPICS), "cards and accounts")
        table.to_csv(scratch / f"{side}.csv", index=False)
    return scratch


def files(data: Path, scratch: Path) -> list[str]:
    suffix = ".csv"
    if (archive := data / "images.tar.gz").exists():
        with tarfile.open(archive) as images:
            images.extractall(scratch, filter="data")
        data, suffix = scratch, ""
    return [f"--{side}={data / side}{suffix}" for side in ("private", "public", "test")]


def scores_of(folder: Path, method: str, key: str) -> list[float]:
    reports = (json.loads(path.read_text()) for path in folder.glob("artifacts/release/*/report.json"))
    return [report[key] for report in reports if report["method"] == method]


def main(data_dir: Path, draws: int) -> None:
    table = Table(
        "kinds", "Data", "Command", "Measure", "Median", "Worst draw", "First run", "Each later one"
    )
    for name, flags, key in JOBS:
        if not (data_dir / name).is_dir():
            print(f"Skipped: there is no {data_dir / name}.", file=sys.stderr)
            continue
        with fresh_folder() as folder:
            words = files(
                with_topics(data_dir / name, folder) if "topic" in flags else data_dir / name, folder
            )
            for task, method in TASKS.items():
                times = [
                    luigi(f"{task} {flags} --draw {each}", folder, *words).seconds for each in range(draws)
                ]
                scores = scores_of(folder, method, key)
                figures = (f"{each:.3f}" for each in (statistics.median(scores), min(scores)))
                table.add(name, f"`{task} {flags}`", key, *figures, f"{times[0]:.0f} s", f"{times[-1]:.0f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
