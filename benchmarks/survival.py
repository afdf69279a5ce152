"""Time to an event at epsilon 1: Harrell's C on rows that no run sees, the mean risk, and a run's time."""

import statistics
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from commands import fresh_folder, luigi
from figures import Table

from models import load_release
from pipeline.outcomes.scores.survival import kaplan_meier

HORIZONS = {"flchain-time": 3650, "support": 730}
COMMANDS = (
    "RunDPSGD --public",
    "RunDPSGD",
    "RunPATE --public",
    "RunPATE --aggregator confident-gnmax --public",
)


def run(command: str, files: Path, flags: str) -> tuple[float, float, np.ndarray | None]:
    """Its seconds, C, and mean risk over Kaplan-Meier's at a quarter, a half and all of the horizon."""
    words = [*[files / "public.csv"] * command.endswith("--public"), "--private", files / "private.csv"]
    with fresh_folder() as folder:
        seconds = luigi(command, folder, *words, *f"--label event --holdout 0 {flags}".split()).seconds
        model, test = load_release(next(folder.glob("artifacts/release/*"))), pd.read_csv(files / "test.csv")
        if model.classes:
            return seconds, 0, None
        times = model.unique_times_[-1] * np.array([0.25, 0.5, 1])
        risks = 1 - np.mean(
            [curve(times) for curve in model.predict_survival_function(files / "test.csv")], axis=0
        )
        observed = 1 - kaplan_meier(test.time.to_numpy(), test.event.to_numpy() == 1, times)[0]
        return seconds, model.score(files / "test.csv", test[["event", "time"]]), risks / observed


def main(data_dir: Path, draws: int) -> None:
    table = Table(
        "survival",
        "Data",
        "Command",
        "C",
        "Worst draw",
        "Mean risk over Kaplan-Meier's",
        "Furthest off",
        "Time over a risk score's",
    )
    for name, horizon in HORIZONS.items():
        for command in COMMANDS:
            found = [run(command, data_dir / name, f"--time time --horizon {horizon}") for _ in range(draws)]
            seconds, scores, risks = zip(*found, strict=True)
            plain = run(command, data_dir / name, "--ignore time --classes 0,1")[0]
            table.add(
                *(name, f"`{command}`", f"{statistics.median(scores):.3f}", f"{min(scores):.3f}"),
                ", ".join(f"{each:.2f}" for each in np.median(risks, axis=0)),
                *(f"{np.abs(np.array(risks) - 1).max():.0%}", f"{statistics.median(seconds) / plain:.2f}"),
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
