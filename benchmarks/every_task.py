"""Each task and each estimator, cold, on 5,000 and 500,000 made-up rows, beside a plain script."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from commands import HERE, fresh_folder, luigi, measure
from figures import Table
from scipy.special import expit
from sites import study

SIZES = (5000, 500_000)
PUBLIC_ROWS = 2000
EVENT = "--label lapsed --ignore claims,days"
RUNS = (
    *("PartitionData", "TrainTeachers", "CountVotes", "LabelPublicData", "TrainStudent", "RunPATE"),
    *(f"{task} --nb-teachers 250" for task in ("RunPATE", "AnalyzePrivacy", "InspectVotes")),
    *("RunPATE --dry-run", "RunDPSGD", "RunFederated --clients 500", "Compare"),
)
# What each kind of estimator is given beside its rows, and its labels.
ESTIMATORS = {
    "Classifier": ("classes=[0, 1]", "rows.lapsed"),
    "Regressor": ("label_range=(0, 12)", "rows.claims"),
    "Survival": ("horizon=700", "rows[['lapsed', 'days']]"),
}
FIT = """
import models, pandas
rows, public = pandas.read_csv({private!r}), pandas.read_csv({public!r})
model = models.{name}(name="policies", anyway=True, {settings})
model.fit(rows[public.columns], {labels}, public=public).predict(public)
"""


def policies(count: int, seed: int) -> pd.DataFrame:
    """Insurance policies, with numbers, categories, a flag, and three outcomes that follow from them."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(count, 8)).round(2)).add_prefix("score_")
    rows["premium"] = rng.lognormal(6, 0.5, count).round(2)
    rows["years"] = rng.integers(40, size=count)
    rows["online"] = rng.choice(["yes", "no"], count)
    for name, size in (("plan", 4), ("region", 12), ("broker", 60)):
        rows[name] = np.char.add(f"{name} ", rng.integers(size, size=count).astype(str))
    risk = rows.score_0 - 0.5 * rows.score_1 - rows.years / 20 + (rows.online == "yes")
    rows["lapsed"] = (rng.random(count) < expit(risk)).astype(int)
    rows["claims"] = rng.poisson(3 * expit(risk))
    rows["days"] = np.ceil(rng.exponential(700 * expit(-risk)))
    return rows


def write_files(folder: Path, count: int) -> None:
    policies(count, 0).to_csv(folder / "private.csv", index=False)
    policies(PUBLIC_ROWS, 1).iloc[:, :-3].to_csv(folder / "public.csv", index=False)
    policies(PUBLIC_ROWS, 2).to_csv(folder / "test.csv", index=False)


def timed(data: Path, size: int) -> Iterator[tuple[str, float]]:
    """Yield the name and the seconds of every job, with the plain script first."""
    private, pool, test = (data / f"{side}.csv" for side in ("private", "public", "test"))
    public = [f"--public={pool}", f"--test={test}"]
    plain = [sys.executable, HERE / "plain_table.py", private, test, "lapsed", "claims", "days"]
    yield "`plain_table.py`", float(np.median([measure(plain, data).seconds for _ in range(3)]))

    for task in RUNS:
        with fresh_folder() as folder:
            yield f"`{task}`", luigi(f"{task} {EVENT}", folder, f"--private={private}", *public).seconds
    for task in ("SurveyData", "RunDPSGD", "RunPATE"):
        with fresh_folder() as folder:
            yield f"`{task}`, from one file", luigi(f"{task} {EVENT}", folder, f"--private={private}").seconds
    yield "A study of three sites, from `ProposeStudy` on", study(private, EVENT, public, "auroc", 3).seconds

    with fresh_folder() as folder:
        luigi(f"RunPATE --nb-teachers 250 {EVENT}", folder, f"--private={private}", *public)
        release = f"--release={next(folder.glob('artifacts/release/*'))}"
        votes = next(folder.glob("artifacts/private/votes/*/vote_counts.npy"))
        later = {
            "Predict": [release, f"--data={private}"],
            "Evaluate": [release, f"--data={private}", "--label=lapsed", "--out=scores"],
            "Export": [release, "--out=model.onnx"],
            "AnalyzeVotes": [f"--counts-file={votes}", "--sigma2=40"],
            "PlanPATE": [f"--rows={size}", "--classes=2"],
            "ShowLedger": [],
            "Status": [],
            "FreeSpace": [],
        }
        for task, flags in later.items():
            yield f"`{task}`", luigi(task, folder, *flags).seconds

    for method in ("PATE", "DPSGD"):
        for kind, (settings, labels) in ESTIMATORS.items():
            files = {"private": str(private), "public": str(pool)}
            code = FIT.format(name=method + kind, settings=settings, labels=labels, **files)
            with fresh_folder() as folder:
                yield f"`{method}{kind}`", measure([sys.executable, "-c", code], folder).seconds


def main() -> None:
    by_size = []
    for size in SIZES:
        with fresh_folder() as data:
            write_files(data, size)
            by_size.append(dict(timed(data, size)))
    header = (title for size in SIZES for title in (f"{size:,} rows", "Over the plain script"))
    table = Table("every_task", "Cold job", *header)
    for name in by_size[0]:
        cells = ((f"{each[name]:.1f} s", f"{each[name] / each['`plain_table.py`']:.2f}") for each in by_size)
        table.add(name, *(cell for pair in cells for cell in pair))


if __name__ == "__main__":
    main()
