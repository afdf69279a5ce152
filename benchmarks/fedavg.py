"""Rounds for plain FedAvg and FedSGD to reach 97% on MNIST, in the setting of McMahan et al. 2017."""

import csv
import math
import statistics
import sys
from pathlib import Path

from commands import fresh_folder, luigi
from figures import Table

PAPER = (
    "RunFederated --no-privacy --dataset mnist --stdnt-share 0 --features none --clients 100 "
    "--sample-rate 0.1 --held-out-share 0 --evaluate-every 1 "
    "--model mlp --model-params hidden_layer_sizes=(200,200)"
)
# Each learning rate is the quickest of a grid on `--split validation`.
SETTINGS = {
    "FedAvg, 1 epoch": "--local-epochs 1 --local-batch 10 --learning-rate 0.2 --rounds 55",
    "FedAvg, 5 epochs": "--local-epochs 5 --local-batch 10 --learning-rate 0.2 --rounds 30",
    "FedSGD": "--local-epochs 1 --local-batch 0 --learning-rate 0.7 --rounds 700",
}
TARGET = 0.97


def rounds_needed(flags: str, data_dir: Path, draw: int) -> float:
    with fresh_folder() as folder:
        luigi(f"{PAPER} {flags} --draw {draw} --seed {draw}", folder, "--data-dir", data_dir)
        (history,) = folder.glob("artifacts/private/model/*/history.csv")
        lines = csv.DictReader(history.read_text().splitlines())
        return next(
            (int(line["round"]) for line in lines if float(line["test_accuracy"]) >= TARGET), math.inf
        )


def main(data_dir: Path, draws: int) -> None:
    table = Table("fedavg", "Method", "Flags", "Median rounds", "Most rounds")
    for name, flags in SETTINGS.items():
        rounds = [rounds_needed(flags, data_dir, draw) for draw in range(draws)]
        table.add(
            name,
            f"`{flags}`",
            *(
                "not reached" if count == math.inf else count
                for count in (statistics.median(rounds), max(rounds))
            ),
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
