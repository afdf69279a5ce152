"""DP-SGD and federated averaging on the built-in data, with their defaults at epsilon 1."""

import sys
from pathlib import Path

from commands import fresh_folder, luigi, median_and_worst, values
from figures import Table

COMMANDS = {
    "DP-SGD": "RunDPSGD",
    "DP-SGD, no pool": "RunDPSGD --stdnt-share 0",
    "DP-FedAvg, 3,000 clients": "RunFederated --clients 3000",
}


def main(data_dir: Path, draws: int) -> None:
    table = Table("methods", "Data", "Method", "Median", "Worst draw")
    for dataset in ("mnist", "fashion-mnist", "adult"):
        for name, command in COMMANDS.items():
            with fresh_folder() as folder:
                for draw in range(draws):
                    luigi(f"{command} --dataset {dataset} --draw {draw}", folder, "--data-dir", data_dir)
                table.add(dataset, name, *median_and_worst(values(folder, "accuracy")))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
