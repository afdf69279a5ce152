"""The aggregators side by side on MNIST, with the data-dependent epsilon that the papers report."""

import statistics
import sys
from pathlib import Path

from commands import fresh_folder, luigi, median_and_worst, values
from figures import Table

SETTINGS = [f"--aggregator {name}" for name in ("confident-gnmax", "gnmax", "lnmax", "interactive-gnmax")]


def main(data_dir: Path, draws: int) -> None:
    table = Table("aggregators", "Flags", "Median", "Worst draw", "Worst-case ε", "Data-dependent ε")
    for flags in SETTINGS:
        with fresh_folder() as folder:
            for draw in range(draws):
                luigi(f"RunPATE --dataset mnist {flags} --draw {draw}", folder, "--data-dir", data_dir)
            dependent = values(folder, "data_dependent_epsilon", "private/analysis/*/analysis.json")
            table.add(
                f"`{flags}`",
                *median_and_worst(values(folder, "accuracy")),
                f"{max(values(folder, 'epsilon')):.2f}",
                f"{statistics.median(dependent):.2f}",
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
