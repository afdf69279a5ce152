"""Numbers, text and photographs at epsilon 1, with the defaults."""

import json
import statistics
import sys
import tarfile
from pathlib import Path

from commands import fresh_folder, luigi, print_header, print_row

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


def scores_of(folder: Path, method: str, key: str) -> list[float]:
    reports = (json.loads(path.read_text()) for path in folder.glob("artifacts/release/*/report.json"))
    return [report[key] for report in reports if report["method"] == method]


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
                    luigi(f"{task} {flags} --draw {each} --anyway", folder, *words).seconds
                    for each in range(draws)
                ]
                scores = scores_of(folder, method, key)
                figures = (f"{each:.3f}" for each in (statistics.median(scores), min(scores)))
                print_row(name, f"`{task} {flags}`", key, *figures, f"{times[0]:.0f} s", f"{times[-1]:.0f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
