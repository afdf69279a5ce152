"""Accuracy against the worst-case epsilon on the paper split of MNIST, to draw beside the papers."""

import shutil
import sys
from pathlib import Path

from commands import fresh_folder, luigi, median_and_worst, values
from figures import Table

COMMANDS = {
    "PATE, 250 teachers": ("RunPATE --nb-teachers 250", (0.25, 0.5, 1, 2)),
    "PATE, nearest votes": ("RunPATE --aggregator nearest", (0.02, 0.1, 0.5, 2)),
    "DP-SGD": ("RunDPSGD", (0.1, 0.25, 1, 2)),
}


def main(data_dir: Path, draws: int) -> None:
    table = Table("curve", "Method", "ε", "Median", "Worst draw")
    for method, (command, epsilons) in COMMANDS.items():
        with fresh_folder() as folder:  # one for all its epsilons, which share the teachers
            for epsilon in epsilons:
                shutil.rmtree(folder / "artifacts/release", ignore_errors=True)
                for draw in range(draws):
                    flags = f"--dataset mnist --epsilon {epsilon} --draw {draw}"
                    luigi(f"{command} {flags}", folder, "--data-dir", data_dir)
                table.add(method, epsilon, *median_and_worst(values(folder, "accuracy")))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
