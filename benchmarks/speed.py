"""The product beside plain scripts that do the same maths, as ratios from one run."""

import json
import statistics
import sys
from pathlib import Path

from commands import HERE, fresh_folder, luigi, measure, print_header, print_row

from tasks import RunPATE

REPEATS = 3


def main(data_dir: Path) -> None:
    mnist = RunPATE(dataset="mnist", data_dir=data_dir).plan.source
    if not mnist.is_available():
        mnist.fetch()
    files = mnist.paths(mnist.private_files + mnist.public_files)
    data = ["--dataset", "mnist", "--data-dir", data_dir]

    print_header("Measure", "Time", "Compared with", "Time", "Ratio")
    runs = []
    for _ in range(REPEATS):
        with fresh_folder() as folder:
            plain = measure([sys.executable, HERE / "plain_pate.py", *files], folder)
            runs.append(
                [
                    plain.seconds,
                    luigi("RunPATE", folder, *data).seconds,
                    luigi("RunPATE", folder, *data).seconds,
                ]
            )
            imports = luigi("RunPATE", folder, *data, PYTHONPROFILEIMPORTTIME="1").output
    script, cold, cached = map(statistics.median, zip(*runs, strict=True))
    compare("A cold MNIST run", cold, f"`plain_pate.py` ({plain.output.strip()})", script)
    torch = "imports torch" if " torch\n" in imports else "does not import torch"
    compare(f"A cached rerun, which {torch}", cached, "The cold run", cold)

    with fresh_folder() as folder:
        loop = measure([sys.executable, HERE / "plain_cnn_loop.py", *files], folder)
        ours = luigi("CountVotes --teacher cnn", folder, *data)
        (path,) = folder.glob("artifacts/private/votes/*/teacher_accuracies.json")
        accuracy = statistics.fmean(json.loads(path.read_text()))
    compare(
        f"`plain_cnn_loop.py` ({loop.output.strip()})",
        loop.seconds,
        f"250 `cnn` teachers ({accuracy:.1%})",
        ours.seconds,
    )


def compare(first: str, its_time: float, second: str, other_time: float) -> None:
    print_row(first, f"{its_time:.1f} s", second, f"{other_time:.1f} s", f"{its_time / other_time:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
