"""Whole cold commands on 10,000 of readmission's rows and on 766,000, beside plain scripts."""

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


def compare(data: Path, table: Path, rows: str, commands: list[str]) -> None:
    rounds = [one_round(data, table) for _ in range(REPEATS)]
    seconds = {name: statistics.median(each[name].seconds for each in rounds) for name in rounds[0]}
    for name in commands:
        plain = "pandas.read_csv" if name == "Predict" else "plain_table.py"
        memory, ratio = max(each[name].megabytes for each in rounds), seconds[name] / seconds[plain]
        ours, theirs = (f"{seconds[each]:.1f} s" for each in (name, plain))
        print_row(rows, f"`{name}`", ours, f"{memory:.0f} MB", f"`{plain}`", theirs, f"{ratio:.2f}")


def main(data: Path) -> None:
    print_header("Rows", "Command", "Time", "Largest process", "Compared with", "Time", "Ratio")
    with fresh_folder() as folder:
        table = folder / "big.csv"
        table.write_text("".join((data / "private.csv").read_text().splitlines(keepends=True)[:10_001]))
        compare(data, table, "10,000", ["RunPATE", "RunDPSGD"])
        write_copies(data / "private.csv", table)
        compare(data, table, "766,000", ["RunPATE", "RunDPSGD", "Predict"])


if __name__ == "__main__":
    if (readmission := Path(sys.argv[1], "readmission")).is_dir():
        main(readmission)
    else:
        print(f"Skipped: there is no {readmission}.", file=sys.stderr)
