"""Every benchmark. Each records its tables in figures.json, and the manual is then brought up to date.

python benchmarks/run.py [--data-dir DIR] [--draws 5] [name ...]
"""

import argparse
import os
import platform
import subprocess
import sys
from pathlib import Path

from commands import HERE

NAMES = (
    "one_file",
    "real_tables",
    "risk_scores",
    "honest_figures",
    "survival",
    "pools",
    "kinds",
    "embeddings",
    "accuracy",
    "nearest",
    "aggregators",
    "papers",
    "curve",
    "methods",
    "fedavg",
    "keyboard_words",
    "sites",
    "secure_sum",
    "speed",
    "gpu",
    "scale",
    "every_task",
    "sanitize",
    "forecasts",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--data-dir", type=Path, default=Path("data"))
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no benchmark named {unknown.pop()}")

    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in options.names or NAMES:
        print(f"\n## {name}\n", flush=True)
        # Each in its own process, since a child's peak memory starts from its parent's.
        subprocess.run(
            [sys.executable, HERE / f"{name}.py", options.data_dir.absolute(), str(options.draws)], check=True
        )
    subprocess.run([sys.executable, HERE.parent / "docs/tools/generate.py"], check=True)


if __name__ == "__main__":
    main()
