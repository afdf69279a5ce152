"""A small data set in MNIST's format, and ways to run the tasks on it."""

import csv
import functools
import gzip
import json
import os
import re
import subprocess
import sys
import zlib
from pathlib import Path

import fixed_noise
import luigi
import numpy as np
import pandas as pd
import pytest
from forked import as_luigi

import tasks
from pipeline.datasets.built_in import glyphs
from pipeline.errors import UserError
from pipeline.privacy.ledger.folder import LedgerFolder

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
SHARED = TESTS.parent.parent / "shared"
LUIGI = str(Path(sys.executable).with_name("luigi"))
SMALL = {"dataset": "mnist", "stdnt_share": 300, "nb_teachers": 20, "epsilon": 20}
VECTORS = json.loads((SUPPORT / "privacy_vectors.json").read_text())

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


class Content(bytes):
    def __repr__(self):
        """Short, or a failed comparison would print megabytes."""
        return f"<{len(self)} bytes, checksum {zlib.crc32(self)}>"


def files_in(folder):
    """Without the list of runs, which holds only flags and the time of their last use."""
    paths = (
        path for path in folder.rglob("*") if path.is_file() and path.parent.parts[-2:] != ("private", "runs")
    )
    return {str(path.relative_to(folder)): Content(path.read_bytes()) for path in paths}


def patients(first, people, visits=1, seed=0):
    """A table with every type of column. Age, smoking and the ward decide the diagnosis."""
    rng = np.random.default_rng([seed, first])
    rows = people * visits
    table = pd.DataFrame(
        {
            "patient_id": np.repeat(np.arange(first, first + people), visits),
            "age": rng.integers(20, 90, rows),
            "crp": np.where(rng.random(rows) < 0.1, np.nan, rng.gamma(2, 3, rows).round(2)),
            "income": rng.integers(500, 90_000, rows),
            "smoker": rng.random(rows) < 0.4,
            "ward": rng.choice(["North", "South", "Süd, 2"], rows),
            "seen": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(700, size=rows), "D"),
        }
    )
    risk = (table.age - 55) / 20 + 1.5 * table.smoker - (table.ward == "North") + rng.normal(0, 0.2, rows)
    return table.assign(diagnosis=np.where(risk > 0.3, "Sick", "Well"))


class Rules:
    """Collects checks, each with ways to break the product, and the failure that each way must cause."""

    def __init__(self):
        self.checks, self.sabotages = [], []

    def __call__(self, sabotages=None):
        def register(check):
            self.checks.append(check)
            self.sabotages += [
                pytest.param(check, sabotage, failure, id=sabotage.__name__)
                for sabotage, failure in (sabotages or {}).items()
            ]
            return check

        return register


def wrap(patch, owner, name, wrapper):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def add_to_the_settings(patch, kind, more):
    """To those that identify a plan's charge."""
    original = kind.settings.fget
    patch.setattr(kind, "settings", property(lambda plan: original(plan) | more(plan)))


def independent_accountant(costs):
    """Of Gaussian costs as a ledger or a report lists them."""
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, pld

    accountant = pld.PLDAccountant()
    for cost in costs:
        if "main" in cost:
            accountant.compose(GaussianDpEvent(1 / cost["calibration_mu"]))
            cost = cost["main"]
        if "mu" in cost:
            accountant.compose(GaussianDpEvent(1 / cost["mu"]))
        else:
            step = PoissonSampledDpEvent(cost["rate"], GaussianDpEvent(cost["noise_multiplier"]))
            accountant.compose(step, cost["steps"])
    return accountant


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def assert_same_weights(path, earlier):
    """Earlier versions listed a column's straight line apart from its bends."""
    new, old = (
        pd.read_csv(each, index_col="feature").iloc[:, [0, -1]].set_axis(["per", "weight"], axis=1)
        for each in (path, earlier)
    )
    for name in old.index:
        column = name.partition(" from ")[0]
        if column != name:
            old.loc[name, "weight"] += old.weight[column] * old.per[name] / old.per[column]
    old = old[~old.index.isin([name.partition(" from ")[0] for name in old.index if " from " in name])]
    np.testing.assert_allclose(new.loc[old.index], old, atol=2e-4, rtol=1e-5)


class Workspace:
    """A user's folder, with 2,000 private images, a pool of 300 and 200 scored rows."""

    defaults = SMALL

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
        return getattr(tasks, task)(**{**self.defaults, **paths, **flags})

    def succeeds(self, task="RunPATE", **flags):
        return build(self.task(task, **flags))

    def run(self, task="RunPATE", **flags):
        """Run a task in this process, and return its output folder."""
        assert self.succeeds(task, **flags)
        return Path(self.task(task, **flags).output().path)

    def report(self, **flags):
        return json.loads((self.run(**flags) / "report.json").read_text())

    def start(
        self, task="RunPATE", *, module="tasks", env=None, defaults=None, fresh=False, words=(), **flags
    ):
        """Start the `luigi` command. `words` are passed as they are, before the flags."""
        words = [LUIGI, "--module", module, task, *words]
        for flag, value in {**(self.defaults if defaults is None else defaults), **flags}.items():
            if value is not None:
                words += ["--" + flag.replace("_", "-"), *([] if value is True else [str(value)])]
        environment = {**fixed_noise.environment(), **(env or {})}
        return subprocess.Popen(
            words,
            cwd=self.folder,
            env=environment,
            preexec_fn=None if fresh else as_luigi(words, environment),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def command(self, task="RunPATE", **options):
        """Run the real `luigi` command, and return its exit status and all that it printed."""
        return finish(self.start(task, **options))

    def entries(self):
        ledgers = LedgerFolder(folder=self.folder / "data/ledgers").ledgers()
        return [entry.record for ledger in ledgers for entry in ledger.entries()]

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


class Clinic(Workspace):
    """A user's folder with their own tables: 600 patients of two visits each, a pool and a test file."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.table, self.pool, self.test = patients(0, 600, 2), patients(1000, 300), patients(2000, 200)
        self.pool = self.pool.drop(columns="diagnosis")
        files = {"private": "patients.csv", "public": "unlabelled.csv", "test": "holdout.csv"}
        for table, name in zip((self.table, self.pool, self.test), files.values(), strict=True):
            table.to_csv(folder / name, index=False)
        self.defaults = {flag: folder / name for flag, name in files.items()}
        self.defaults |= {"label": "diagnosis", "unit": "patient_id", "nb_teachers": 20, "epsilon": 20}

    def error(self, capsys, task="RunPATE", **flags):
        """The message with which a run is refused, before any teacher is trained."""
        before = self.stamps("teachers"), self.entries()
        try:
            assert not self.succeeds(task, **flags)
            message = capsys.readouterr().err
        except UserError as error:
            message = str(error)
        assert not re.search("Training teachers: [1-9]", message), message
        assert (self.stamps("teachers"), self.entries()) == before
        return message


def build(task):
    return luigi.build([task], local_scheduler=True, workers=1)


def finish(process):
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, 9)
    return process.returncode, output


SHORT = {
    "RunDPSGD": {"steps": 8, "sample_rate": 0.5},
    "RunFederated": {"rounds": 8, "sample_rate": 0.5},
}


def short(space, task="RunDPSGD", **flags):
    """Sets the workspace up for a run of a few steps."""
    made_up = {"clients": 40} if task == "RunFederated" and "unit" not in space.defaults else {}
    shared = {name: value for name, value in space.defaults.items() if name not in ("nb_teachers", "epsilon")}
    space.defaults = {**shared, **SHORT[task], **made_up, "noise_multiplier": 2, **flags}
    return space
