"""Running real commands in a fresh folder, and reading what they leave."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent.absolute()
LUIGI = str(Path(sys.executable).with_name("luigi"))


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # the largest process's peak
    output: str


@contextlib.contextmanager
def fresh_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def measure(words: Sequence[object], folder: Path, **environment: str) -> Measured:
    start = time.perf_counter()
    with (folder / "log").open("w") as log:
        # A user's Python keeps its compiled files, and a benchmark's budgets must not join their own.
        own = {"PYTHONDONTWRITEBYTECODE": "", "XDG_STATE_HOME": str(folder / "state")}
        command = subprocess.Popen(
            list(map(str, words)), cwd=folder, stdout=log, stderr=log, env=os.environ | own | environment
        )
        _, status, usage = os.wait4(command.pid, 0)
    seconds, output = time.perf_counter() - start, (folder / "log").read_text()
    if status:
        sys.exit(output)
    return Measured(seconds, usage.ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024), output)


def luigi(command: str, folder: Path, *more: object, **environment: str) -> Measured:
    return measure([LUIGI, "--module", "tasks", *command.split(), *more], folder, **environment)


def values(folder: Path, key: str, pattern: str = "release/*/report.json") -> list[Any]:
    return [json.loads(path.read_text())[key] for path in folder.glob(f"artifacts/{pattern}")]


def median_and_worst(accuracies: Sequence[float]) -> list[str]:
    return [f"{statistics.median(accuracies):.2%}", f"{min(accuracies):.2%}"]
