"""The three methods side by side, with their defaults."""

import json
import sys
from pathlib import Path

from commands import fresh_folder, luigi, median_and_worst, print_header, print_row

COMMANDS = {
    "PATE": "RunPATE",
    "DP-SGD": "RunDPSGD",
    "DP-SGD, no pool": "RunDPSGD --stdnt-share 0",
    "DP-FedAvg, 3,000 clients": "RunFederated --clients 3000",
}
SETTINGS = [
    *((name, 1) for name in COMMANDS if name != "PATE"),
    *((name, 0.25) for name in ("PATE", "DP-SGD")),
]


def main(data_dir: Path, draws: int) -> None:
    print_header("Data", "Method", "ε", "Median", "Worst draw")
    for dataset in ("mnist", "fashion-mnist", "adult"):
        with fresh_folder() as folder:
            for name, epsilon in SETTINGS + [("DP-SGD", 0.1)] * (dataset == "mnist"):
                earlier = set(folder.glob("artifacts/release/*"))
                for draw in range(draws):
                    luigi(
                        f"{COMMANDS[name]} --dataset {dataset} --epsilon {epsilon} --draw {draw}",
                        folder,
                        "--data-dir",
                        data_dir,
                    )
                releases = set(folder.glob("artifacts/release/*")) - earlier
                accuracies = [
                    json.loads((release / "report.json").read_text())["accuracy"] for release in releases
                ]
                print_row(dataset, name, epsilon, *median_and_worst(accuracies))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
