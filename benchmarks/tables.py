"""Whole cold commands on readmission repeated ten times, beside plain scripts."""

import statistics
import sys
from pathlib import Path

from commands import HERE, Measured, fresh_folder, luigi, measure, print_header, print_row

COPIES, REPEATS = 10, 3
LABEL, UNIT = "readmitted", "patient_nbr"


def write_copies(source: Path, path: Path) -> None:
    """Each copy's patients get ids of their own, which is slower than repeating them."""
    header, *lines = source.read_text().splitlines(keepends=True)
    assert header.startswith(UNIT)
    with path.open("w") as file:
        file.write(header)
        for copy in range(COPIES):
            file.writelines(line.replace(",", f"{copy}77,", 1) for line in lines)


def one_round(data: Path, big: Path) -> dict[str, Measured]:
    files = [f"--{side}={data / side}.csv" for side in ("public", "test")]
    flags, found = [f"--private={big}", *files, f"--label={LABEL}", f"--unit={UNIT}"], {}
    for task in ("RunPATE", "RunDPSGD"):
        with fresh_folder() as folder:
            found[task] = luigi(task, folder, *flags)
            if task == "RunDPSGD":
                release = next(folder.glob("artifacts/release/*"))
                found["Predict"] = luigi("Predict", folder, "--release", release, "--data", big)
    script = [sys.executable, HERE / "plain_table.py", big, data / "test.csv", LABEL, UNIT]
    found["plain_table.py"] = measure(script, big.parent)
    found["pandas.read_csv"] = measure(
        [sys.executable, "-c", "import pandas; pandas.read_csv('big.csv')"], big.parent
    )
    return found


def main(data: Path) -> None:
    with fresh_folder() as folder:
        write_copies(data / "private.csv", folder / "big.csv")
        rounds = [one_round(data, folder / "big.csv") for _ in range(REPEATS)]
    seconds = {name: statistics.median(each[name].seconds for each in rounds) for name in rounds[0]}
    print_header("Command", "Time", "Largest process", "Compared with", "Time", "Ratio")
    for name, plain in {
        "RunPATE": "plain_table.py",
        "RunDPSGD": "plain_table.py",
        "Predict": "pandas.read_csv",
    }.items():
        memory, ratio = max(each[name].megabytes for each in rounds), seconds[name] / seconds[plain]
        print_row(
            f"`{name}`",
            f"{seconds[name]:.1f} s",
            f"{memory:.0f} MB",
            f"`{plain}`",
            f"{seconds[plain]:.1f} s",
            f"{ratio:.2f}",
        )


if __name__ == "__main__":
    if (readmission := Path(sys.argv[1], "readmission")).is_dir():
        main(readmission)
    else:
        print(f"Skipped: there is no {readmission}.", file=sys.stderr)
