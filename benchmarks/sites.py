"""Studies across sites, beside the pooled run and each site alone. All parties share this machine."""

import hashlib
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from commands import LUIGI, fresh_folder, luigi, values
from figures import Table

from pipeline.datasets.built_in.mnist import read_idx

READMISSION = "--label readmitted --unit patient_nbr"
MNIST_POOL = 9000


class Outcome(NamedTuple):
    score: float
    seconds: float


def dealt(private: Path, folder: Path, count: int, unit: str | None) -> list[Path]:
    files = [folder / f"site{number}" / private.name for number in range(count)]
    for file in files:
        file.parent.mkdir()
    if private.suffix == ".npz":
        arrays = dict(np.load(private))
        for number, file in enumerate(files):
            np.savez(file, **{name: array[number::count] for name, array in arrays.items()})
        return files
    table = pd.read_csv(private, dtype=str, keep_default_na=False)
    owners = (table[unit].factorize()[0] if unit else np.arange(len(table))) % count
    for number, rows in table.groupby(owners):
        rows.to_csv(files[number], index=False)
    return files


def study(private: Path, flags: str, public: Sequence[str], key: str, count: int, absent: int = 0) -> Outcome:
    """Timed from the proposal to the release. The absent sites never join."""
    with fresh_folder() as folder:
        files = dealt(private, folder, count, "patient_nbr" if "--unit" in flags else None)
        (hub := folder / "hub").mkdir()
        for party in (hub, *(file.parent for file in files)):
            luigi("EnrolSite", party, "--site", party.name)
        cards, exchange = ",".join(map(str, folder.glob("site*/*.card.json"))), folder / "exchange"
        began = time.perf_counter()
        luigi(
            f"ProposeStudy --site hub --sites-per-person 1 {flags}",
            hub,
            *public,
            "--cards",
            cards,
            "--exchange",
            exchange,
        )
        fingerprint = hashlib.sha256((exchange / "study.json").read_bytes()).hexdigest()
        common = [f"--exchange={exchange}", "--wait=3000"]
        joining = [LUIGI, "--module", "tasks", "JoinStudy", *common, f"--accept={fingerprint}"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        sites = [
            subprocess.Popen(
                [*joining, f"--site={file.parent.name}", f"--private={file}"], cwd=file.parent, **quiet
            )
            for file in files[absent:]
        ]
        luigi("RunStudy --site hub", hub, *common, *["--patience=0"] * absent)
        assert not any(site.wait() for site in sites)
        return Outcome(values(hub, key)[0], time.perf_counter() - began)


def alone(private: Path, command: str, public: Sequence[str], key: str) -> Outcome:
    with fresh_folder() as folder:
        seconds = luigi(command, folder, f"--private={private}", *public).seconds
        return Outcome(values(folder, key)[0], seconds)


def add_outcomes(table: Table, data: str, run: str, outcomes: Sequence[Outcome]) -> None:
    scores, times = zip(*outcomes, strict=True)
    figures = f"{statistics.median(scores):.3f}", f"{min(scores):.3f}", f"{statistics.median(times):.0f} s"
    table.add(data, run, *figures)


def tables(table: Table, data: Path, flags: str, count: int, absent: int, draws: int) -> None:
    private, public = data / "private.csv", [f"--{side}={data / side}.csv" for side in ("public", "test")]
    command, terms = f"RunDPSGD {flags}", f"{flags} --dropouts {absent}"
    pairs = [
        (alone(private, command, public, "auroc"), study(private, terms, public, "auroc", count, absent))
        for _ in range(draws)
    ]
    add_outcomes(table, data.name, "`RunDPSGD`, pooled", [pair[0] for pair in pairs])
    add_outcomes(table, data.name, f"{count} sites{', one absent' * absent}", [pair[1] for pair in pairs])
    with fresh_folder() as folder:
        files = dealt(private, folder, count, "patient_nbr" if "--unit" in flags else None)
        each = [[alone(file, command, public, "auroc") for _ in range(draws)] for file in files]
    add_outcomes(
        table, data.name, "The best site alone", max(each, key=lambda runs: np.median(runs, axis=0)[0])
    )


def mnist(table: Table, data: Path, draws: int) -> None:
    def arrays(part: str) -> tuple[np.ndarray, np.ndarray]:
        images, labels = (next(data.rglob(f"{part}-{kind}-*")) for kind in ("images", "labels"))
        return read_idx(images, 3), read_idx(labels, 1)

    with fresh_folder() as folder:
        (train_x, train_y), (x, y) = arrays("train"), arrays("t10k")
        np.savez(folder / "private.npz", x=train_x, y=train_y)
        np.savez(folder / "public.npz", x=x[:MNIST_POOL])
        np.savez(folder / "test.npz", x=x[MNIST_POOL:], y=y[MNIST_POOL:])
        public = [f"--{side}={folder / side}.npz" for side in ("public", "test")]
        runs = [study(folder / "private.npz", "--method pate", public, "accuracy", 5) for _ in range(draws)]
    add_outcomes(table, "mnist", "5 sites, `--method pate`", runs)


def main(data_dir: Path, draws: int) -> None:
    table = Table("sites", "Data", "Run", "Median", "Worst draw", "Time")
    jobs = {
        "readmission": lambda data: tables(table, data, READMISSION, 3, 0, draws),
        "flchain": lambda data: tables(table, data, "--label died", 5, 1, draws),
        "mnist": lambda data: mnist(table, data, draws),
    }
    for name, job in jobs.items():
        if (data_dir / name).is_dir():
            job(data_dir / name)
        else:
            print(f"Skipped: there is no {data_dir / name}.", file=sys.stderr)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
