"""Accuracy for the budget, through the real command and with real noise."""

import functools
import sys
from pathlib import Path

import numpy as np
from commands import fresh_folder, luigi, median_and_worst, values
from figures import Table

from pipeline.commands.comparison import non_private_scores
from pipeline.data_steps import DataSteps
from pipeline.pate.plan import PatePlan

SETTINGS = [
    ("mnist", "paper", "--epsilon 1"),
    ("mnist", "paper", "--nb-teachers 2500 --epsilon 0.1"),
    ("mnist", "hard", "--epsilon 1"),
    ("fashion-mnist", "paper", "--epsilon 1"),
    ("fashion-mnist", "paper", "--epsilon 3"),
    ("fashion-mnist", "paper", "--epsilon 3 --aggregator gnmax --select uncertain --student-rows pool"),
    ("fashion-mnist", "hard", "--epsilon 1"),
    ("fashion-mnist", "hard", "--epsilon 1 --aggregator soft --nb-teachers 2500 --rounds 4"),
    ("fashion-mnist", "hard", "--epsilon 3"),
    ("adult", "paper", "--epsilon 1"),
    ("adult", "paper", "--epsilon 1.9"),
]


@functools.cache
def baseline(data_dir: Path, dataset: str, split: str) -> float:
    """The default student's model, fitted to all the private rows and their true labels."""
    run = PatePlan.of(dataset=dataset, split=split, data_dir=data_dir)
    return non_private_scores(run.student.learner, DataSteps(run))["accuracy"]


def main(data_dir: Path, draws: int) -> None:
    table = Table("accuracy", "Data", "Split", "Flags", "Answers", "Median", "Worst draw", "Non-private")
    for dataset, split, flags in SETTINGS:
        with fresh_folder() as folder:
            for draw in range(draws):
                luigi(
                    f"RunPATE --dataset {dataset} --split {split} {flags} --draw {draw}",
                    folder,
                    "--data-dir",
                    data_dir,
                )
            table.add(
                *(dataset, split, f"`{flags}`", round(np.median(values(folder, "queries_answered")))),
                *median_and_worst(values(folder, "accuracy")),
                f"{baseline(data_dir, dataset, split):.2%}",
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
