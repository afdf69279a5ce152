"""A small data set in MNIST's format, and ways to run the tasks on it."""

import functools
import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import luigi
import numpy as np
import pytest

import tasks
from pipeline.datasets import glyphs
from pipeline.ledger.shelf import Shelf

TESTS = Path(__file__).parent
SHARED = TESTS.parent.parent / "shared"
LUIGI = str(Path(sys.executable).with_name("luigi"))
SMALL = {"dataset": "mnist", "stdnt_share": 300, "nb_teachers": 20, "epsilon": 20}
VECTORS = json.loads((TESTS / "privacy_vectors.json").read_text())

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the data in ../shared")


def cases(group):
    return pytest.mark.parametrize("case", VECTORS[group]["cases"])


def assert_matches(group, got, expected):
    np.testing.assert_allclose(got, expected, **VECTORS[group]["tolerance"])


@functools.cache
def digits(count, stream):
    return glyphs.generate(glyphs.render("0123456789"), count, stream)


def write_idx(path, array):
    content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    content += array.astype(np.uint8).tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, 1, mtime=0) if path.suffix == ".gz" else content)


def write_split(folder, split, x, y, suffix=""):
    write_idx(folder / f"{split}-images-idx3-ubyte{suffix}", x)
    write_idx(folder / f"{split}-labels-idx1-ubyte{suffix}", y)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Workspace:
    """A user's folder, with 2,000 private images, a pool of 300 and 200 scored rows."""

    def __init__(self, folder):
        self.folder = folder
        self.x, self.y = (array.copy() for array in digits(2000, 0))
        self.write_private(self.x, self.y)
        write_split(folder / "data/mnist", "t10k", *digits(500, 1))

    def write_private(self, x, y):
        write_split(self.folder / "data/mnist", "train", x, y)

    def task(self, task="RunPATE", **flags):
        folders = {"artifacts_dir": "artifacts", "data_dir": "data", "ledger_dir": "data/ledgers"}
        paths = {flag: self.folder / folder for flag, folder in folders.items()}
        return getattr(tasks, task)(**{**SMALL, **paths, **flags})

    def succeeds(self, task="RunPATE", **flags):
        return build(self.task(task, **flags))

    def run(self, task="RunPATE", **flags):
        """Run a task in this process, and return its output folder."""
        assert self.succeeds(task, **flags)
        return Path(self.task(task, **flags).output().path)

    def report(self, **flags):
        return json.loads((self.run(**flags) / "report.json").read_text())

    def start(self, task="RunPATE", *, module="tasks", env=None, defaults=SMALL, **flags):
        words = [LUIGI, "--module", module, task]
        for flag, value in {**defaults, **flags}.items():
            if value is not None:
                words += ["--" + flag.replace("_", "-"), *([] if value is True else [str(value)])]
        helpers = {} if module == "tasks" else {"PYTHONPATH": str(TESTS)}
        return subprocess.Popen(
            words,
            cwd=self.folder,
            env={**os.environ, **helpers, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def command(self, task="RunPATE", **options):
        """Run the real `luigi` command, and return its exit status and all that it printed."""
        return finish(self.start(task, **options))

    def entries(self):
        ledgers = Shelf(folder=self.folder / "data/ledgers").ledgers()
        return [entry for ledger in ledgers for entry in ledger.entries()]

    def releases(self):
        return sorted(self.folder.glob("artifacts/release/*"))

    def private(self, pattern):
        return sorted(self.folder.glob(f"artifacts/private/{pattern}"))

    def stamps(self, kind="*"):
        """Which artifacts exist, and when each was built."""
        return {
            path: path.stat().st_mtime_ns
            for path in self.private(f"{kind}/*/manifest.json")
            if path.parent.parent.name != "work"
        }


def build(task):
    return luigi.build([task], local_scheduler=True, workers=1)


def finish(process):
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, 9)
    return process.returncode, output
