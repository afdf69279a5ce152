"""Numbers, text and photographs at epsilon 1, with the defaults."""

import json
import statistics
import sys
import tarfile
from pathlib import Path

import pandas as pd
from commands import fresh_folder, luigi, print_header, print_row
from sklearn.metrics import r2_score

BACKBONE = "--features facebook/dinov2-small --image-size 112"
JOBS = (
    ("azpro", "--label los --label-range 0,40", "r2"),
    ("banking77", "--label category --text text", "accuracy"),
    ("banking77", "--label category --text text --text-model tfidf", "accuracy"),
    ("photos", BACKBONE, "accuracy"),
)


def files(data: Path, scratch: Path) -> list[str]:
    suffix = ".csv"
    if (archive := data / "images.tar.gz").exists():
        with tarfile.open(archive) as images:
            images.extractall(scratch, filter="data")
        data, suffix = scratch, ""
    return [f"--{side}={data / side}{suffix}" for side in ("private", "public", "test")]


def scores_of(folder: Path, method: str, key: str, test: Path) -> list[float]:
    reports = {path: json.loads(path.read_text()) for path in folder.glob("artifacts/release/*/report.json")}
    return [
        raw_r2(path.parent, test) if key == "r2" else report[key]
        for path, report in reports.items()
        if report["method"] == method
    ]


def raw_r2(release: Path, test: Path) -> float:
    """The report pulls the test labels in to the range, which other tools' figures do not."""
    with fresh_folder() as folder:
        luigi("Predict --out predicted.csv", folder, "--release", release, "--data", test)
        return r2_score(pd.read_csv(test).los, pd.read_csv(folder / "predicted.csv").prediction)


def main(data_dir: Path, draws: int) -> None:
    print_header("Data", "Command", "Measure", "Median", "Worst draw", "First run", "Each later one")
    for name, flags, key in JOBS:
        if not (data_dir / name).is_dir():
            print(f"Skipped: there is no {data_dir / name}.", file=sys.stderr)
            continue
        with fresh_folder() as folder:
            words = files(data_dir / name, folder)
            for task, method in (("RunDPSGD", "dpsgd"), ("RunPATE", "pate")):
                times = [
                    luigi(f"{task} {flags} --draw {each}", folder, *words).seconds for each in range(draws)
                ]
                scores = scores_of(folder, method, key, data_dir / name / "test.csv")
                figures = (f"{each:.3f}" for each in (statistics.median(scores), min(scores)))
                print_row(name, f"`{task} {flags}`", key, *figures, f"{times[0]:.0f} s", f"{times[-1]:.0f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
