"""Cold commands on real data, beside plain scripts with no privacy. Each ratio is from one run."""

import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from commands import HERE, Measured, fresh_folder, luigi, measure
from figures import Table

from tasks import RunPATE

REPEATS = 3
COPIES = 10
LABEL, UNIT = "readmitted", "patient_nbr"
WIDE_ROWS = 5000
Job = Callable[[Path], Measured]  # given an empty folder


def compare(table: Table, ours: dict[str, Job], title: str, theirs: Job, repeats: int = REPEATS) -> None:
    """Add a row for each of our jobs. They take turns with the other, so that all meet the same load."""
    runs: dict[str, list[Measured]] = {name: [] for name in (*ours, title)}
    for _ in range(repeats):
        for name, job in (ours | {title: theirs}).items():
            with fresh_folder() as folder:
                runs[name].append(job(folder))
    seconds = {name: statistics.median(run.seconds for run in each) for name, each in runs.items()}
    for name in ours:
        memory = max(run.megabytes for run in runs[name])
        own, other = seconds[name], seconds[title]
        table.add(name, f"{own:.1f} s", f"{memory:,.0f} MB", title, f"{other:.1f} s", f"{own / other:.2f}")


def command(words: str, *more: object) -> Job:
    return lambda folder: luigi(words, folder, *more)


def script(*words: object) -> Job:
    return lambda folder: measure([sys.executable, *words], folder)


def write_copies(source: Path, path: Path) -> None:
    """Each copy's patients get ids of their own, which is slower than repeating them."""
    header, *lines = source.read_text().splitlines(keepends=True)
    assert header.startswith(UNIT)
    with path.open("w") as file:
        file.write(header)
        for copy in range(COPIES):
            file.writelines(line.replace(",", f"{copy}77,", 1) for line in lines)


def on_readmission(table: Table, data: Path, scratch: Path) -> None:
    small, large = scratch / "small.csv", scratch / "large.csv"
    small.write_text("".join((data / "private.csv").read_text().splitlines(keepends=True)[:10_001]))
    write_copies(data / "private.csv", large)
    roles = f"--label {LABEL} --unit {UNIT}"
    public = [f"--{side}={data / side}.csv" for side in ("public", "test")]
    clients = f"RunFederated --clients 500 --label {LABEL} --ignore {UNIT} --protect-rows"

    def plain(rows: Path) -> Job:
        return script(HERE / "plain_table.py", rows, data / "test.csv", LABEL, UNIT)

    jobs = {
        "`RunDPSGD`, one file of 10,000 rows": command(f"RunDPSGD {roles}", "--private", small),
        "`RunPATE --nb-teachers 250`, the same file": command(
            f"RunPATE --nb-teachers 250 --anyway {roles}", "--private", small
        ),
        "`RunFederated`, the same rows in 500 clients": command(clients, "--private", small, *public),
    }
    compare(table, jobs, "`plain_table.py`", plain(small), repeats=5)
    jobs = {
        f"`{task}`, 766,000 rows": command(f"{task} {roles}", "--private", large, *public)
        for task in ("RunPATE", "RunDPSGD")
    }
    compare(table, jobs, "`plain_table.py`", plain(large))

    luigi(f"RunDPSGD {roles}", scratch, "--private", data / "private.csv", *public)
    predict = command("Predict", "--release", next(scratch.glob("artifacts/release/*")), "--data", large)
    read = script("-c", f"import pandas; pandas.read_csv({str(large)!r})")
    compare(table, {"`Predict`, 766,000 rows": predict}, "`pandas.read_csv` alone", read)


def on_wide_tables(table: Table, scratch: Path) -> None:
    rng = np.random.default_rng(0)
    jobs = []
    for width in (3000, 300):
        x = rng.normal(size=(WIDE_ROWS + 500, width)).round(2)
        rows = pd.DataFrame(x).add_prefix("gene_").assign(y=x[:, :10].sum(axis=1) > 0)
        private, test = scratch / f"private{width}.csv", scratch / f"test{width}.csv"
        rows[:WIDE_ROWS].to_csv(private, index=False)
        rows[WIDE_ROWS:].to_csv(test, index=False)
        jobs.append(command("RunDPSGD --label y --anyway", "--private", private, "--test", test))
    compare(table, {f"`RunDPSGD`, {WIDE_ROWS:,} rows of 3,000 columns": jobs[0]}, "300 columns", jobs[1])


def on_long_ledgers(table: Table, scratch: Path) -> None:
    """The entries are of a search that tries five amounts of noise, each with ten draws."""
    x = np.random.default_rng(0).normal(size=(200, 3))
    np.savez(scratch / "rows.npz", x=x, y=x[:, 0] > 0)
    search = """
import sys, luigi, tasks
flags = dict(private="rows.npz", classes="False,True", steps=20, sample_rate=0.1, clip=1, anyway=True)
for draw in range(int(sys.argv[1])):
    run = tasks.RunDPSGD(**flags, noise_multiplier=2 + draw % 5, draw=draw, ledger_dir=sys.argv[1])
    assert luigi.build([run], local_scheduler=True)
"""
    for count in (50, 5):
        measure([sys.executable, "-c", search, count], scratch)
    many, few = (command("ShowLedger", "--ledger-dir", scratch / count) for count in ("50", "5"))
    compare(table, {"`ShowLedger`, 50 entries of sampled steps": many}, "5 entries", few)


def on_mnist(table: Table, data_dir: Path, scratch: Path) -> None:
    mnist = RunPATE(dataset="mnist", data_dir=data_dir).plan.source
    if not mnist.is_available():
        mnist.fetch()
    files = mnist.paths(mnist.private_files + mnist.public_files)
    data = ["--dataset", "mnist", "--data-dir", data_dir]
    luigi("RunPATE", scratch, *data)
    jobs = {
        "`RunPATE` on MNIST": command("RunPATE", *data),
        "`RunPATE` on MNIST again, from the cache": lambda _: luigi("RunPATE", scratch, *data),
    }
    compare(table, jobs, "`plain_pate.py`", script(HERE / "plain_pate.py", *files))
    teachers = {"`CountVotes --teacher cnn` on MNIST": command("CountVotes --teacher cnn", *data)}
    compare(table, teachers, "`plain_cnn_loop.py`", script(HERE / "plain_cnn_loop.py", *files), repeats=1)


def main(data_dir: Path) -> None:
    table = Table("speed", "Cold command", "Time", "Largest process", "Compared with", "Its time", "Ratio")
    with fresh_folder() as scratch:
        if (data_dir / "readmission").is_dir():
            on_readmission(table, data_dir / "readmission", scratch)
        else:
            print(f"Skipped: there is no {data_dir / 'readmission'}.", file=sys.stderr)
        on_long_ledgers(table, scratch)
        on_mnist(table, data_dir, scratch)
        on_wide_tables(table, scratch)  # last, since a child's peak memory starts from this process's


if __name__ == "__main__":
    main(Path(sys.argv[1]))
