"""Accuracy, time and memory of RunPATE, through the real command and with real noise.

python benchmarks/pate.py --data-dir DIR [--only mnist]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LUIGI = str(Path(sys.executable).with_name("luigi"))
PAPER = "--threshold 200 --sigma1 150 --sigma2 40 --queries 640 --select first"
SETTINGS = [
    "",
    "--dataset mnist",
    f"--dataset mnist {PAPER}",
    "--dataset mnist --aggregator gnmax",
    "--dataset mnist --aggregator lnmax",
    "--dataset mnist --aggregator interactive-gnmax",
    "--dataset mnist --student supervised",
    "--dataset fashion-mnist",
    "--dataset adult",
]


def run(flags: list[str], folder: Path) -> tuple[float, float]:
    """Seconds taken, and the largest process's peak memory in megabytes."""
    start = time.perf_counter()
    with (folder / "log").open("w") as log:
        command = subprocess.Popen(
            [LUIGI, "--module", "tasks", "RunPATE", *flags], cwd=folder, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(command.pid, 0)
    if status:
        sys.exit((folder / "log").read_text())
    return time.perf_counter() - start, usage.ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024)


def values(folder: Path, pattern: str, key: str) -> list[float]:
    return [json.loads(path.read_text())[key] for path in folder.glob(f"artifacts/{pattern}")]


def measure(setting: str, data_dir: Path, draws: int) -> str:
    flags = [*setting.split(), "--data-dir", str(data_dir)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cold, memory = run(flags, folder)
        cached, _ = run(flags, folder)
        for draw in range(1, draws):
            run([*flags, "--draw", str(draw)], folder)
        accuracy = values(folder, "release/*/report.json", "accuracy")
        worst_case = max(values(folder, "release/*/report.json", "epsilon"))
        dependent = statistics.median(
            values(folder, "private/analysis/*/analysis.json", "data_dependent_epsilon")
        )
    return (
        f"| `{setting}` | {statistics.median(accuracy):.1%} | {min(accuracy):.1%} | {worst_case:.2f} "
        f"| {dependent:.2f} | {cold:.0f} s | {cached / cold:.2f} | {memory:.0f} MB |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=Path("data"))
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--only", default="", help="run the settings that contain this text")
    options = parser.parse_args()
    print("| Flags | Median | Worst draw | Worst-case ε | Data-dependent ε | Cold | Cached / cold | Memory |")
    print("|---" * 8 + "|")
    for setting in SETTINGS:
        if options.only in setting:
            print(measure(setting, options.data_dir.absolute(), options.draws), flush=True)


if __name__ == "__main__":
    main()
