"""Nearest votes on the built-in images: accuracy at each epsilon, time beside 250 teachers, and scale."""

import statistics
import sys
from pathlib import Path

import numpy as np
from commands import fresh_folder, luigi, median_and_worst, values
from figures import Table

from pipeline.methods import steps_of
from pipeline.pate.plan import PatePlan

NEAREST = "RunPATE --aggregator nearest"
EPSILONS = {"mnist": (1, 0.02), "fashion-mnist": (1, 0.1)}
FEW_ROWS = 500
REPEATS = 5


def print_accuracy(data_dir: Path, draws: int) -> None:
    table = Table("nearest", "Data", "Epsilon", "Median", "Worst draw")
    for dataset, epsilons in EPSILONS.items():
        for epsilon in epsilons:
            with fresh_folder() as folder:
                for draw in range(draws):
                    flags = f"--dataset {dataset} --split hard --epsilon {epsilon} --draw {draw}"
                    luigi(f"{NEAREST} {flags}", folder, "--data-dir", data_dir)
                table.add(dataset, epsilon, *median_and_worst(values(folder, "accuracy")))
    accuracies = [with_few_rows(data_dir, draw) for draw in range(draws)]
    table.add(f"mnist, {FEW_ROWS} private rows", 1, *median_and_worst(accuracies))


def with_few_rows(data_dir: Path, draw: int) -> float:
    """Run the default command on the hard split's files, with other private rows for each draw."""
    steps = steps_of(PatePlan.of(dataset="mnist", split="hard", data_dir=data_dir))
    rows = slice(draw * FEW_ROWS, (draw + 1) * FEW_ROWS)
    with fresh_folder() as folder:
        np.savez(folder / "private.npz", x=steps.private.x[rows], y=steps.private.y[rows])
        np.savez(folder / "public.npz", x=steps.public.pool)
        np.savez(folder / "test.npz", x=steps.public.test_x, y=steps.public.test_y)
        luigi("RunPATE --private private.npz --public public.npz --test test.npz", folder)
        return values(folder, "accuracy")[0]


def cold(command: str, *more: object) -> tuple[float, float]:
    """Return the seconds and the megabytes of a cold run."""
    with fresh_folder() as folder:
        run = luigi(command, folder, *more)
        return run.seconds, run.megabytes


def print_times(data_dir: Path) -> None:
    table = Table(
        "nearest_speed",
        "Cold run",
        "Time",
        "Largest process",
        "Compared with",
        "Time",
        "Largest process",
        "Ratio",
    )
    mnist = "--dataset mnist"
    pairs = [
        (f"{NEAREST} {mnist}", f"RunPATE --nb-teachers 250 {mnist}", REPEATS),
        (f"{NEAREST} --glyph-rows 600000", NEAREST, 1),
    ]
    for *commands, repeats in pairs:
        runs = [[cold(each, "--data-dir", data_dir) for each in commands] for _ in range(repeats)]
        cells = []
        medians = []
        for command, measured in zip(commands, zip(*runs, strict=True), strict=True):
            seconds, megabytes = map(statistics.median, zip(*measured, strict=True))
            cells += [f"`{command}`", f"{seconds:.1f} s", f"{megabytes:,.0f} MB"]
            medians.append(seconds)
        table.add(*cells, f"{medians[0] / medians[1]:.2f}")


if __name__ == "__main__":
    print_times(Path(sys.argv[1]))  # first, since a child's peak memory starts from this process's
    print_accuracy(Path(sys.argv[1]), int(sys.argv[2]))
