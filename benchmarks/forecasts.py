"""PlanPATE's forecast of correct labels, beside real runs on typical rows."""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import luigi
import numpy as np
from figures import Table

from pipeline.datasets.registry import open_source
from pipeline.datasets.settings import DataSettings
from pipeline.pate.aggregators.request import Sizes
from pipeline.pate.forecasts.labels import simulate
from pipeline.pate.released_labels import ReleasedLabels
from pipeline.storage.files import read_json
from tasks import CountVotes, LabelPublicData

SETTINGS = [("mnist", 250, 1), ("mnist", 250, 0.25), ("mnist", 60, 1), ("adult", 250, 1), ("adult", 250, 0.1)]
DRAWS = 10


def compare(dataset: str, teachers: int, epsilon: float, data_dir: Path, folder: str) -> list[object]:
    # With the smallest pool, nearly every row of the usual pool comes with its true label.
    truth = open_source(DataSettings(dataset=dataset, data_dir=data_dir, stdnt_share=2)).load_public().test_y
    flags = {"dataset": dataset, "data_dir": data_dir, "nb_teachers": teachers, "epsilon": epsilon}
    flags |= {"artifacts_dir": folder, "ledger_dir": f"{folder}/ledgers", "select": "first", "anyway": True}
    draws = [LabelPublicData(draw=draw, **flags) for draw in range(DRAWS)]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        for draw in draws:
            luigi.build([draw], local_scheduler=True)
    labels = [ReleasedLabels.load(draw.folder()) for draw in draws if draw.complete()]
    rows, given = (
        np.concatenate(parts) for parts in zip(*(each.answers.labelled() for each in labels), strict=True)
    )
    correct = np.mean(given[rows >= 2] == truth[rows[rows >= 2] - 2])

    accuracy = np.mean(read_json(CountVotes(**flags).folder() / "teacher_accuracies.json"))
    sizes = Sizes(nb_teachers=teachers, nb_classes=truth.max() + 1, pool_rows=5000)
    expected = simulate(labels[0].mechanism, sizes, accuracy)
    counts = f"{expected.answers:.0f}", f"{len(rows) / DRAWS:.0f}"
    shares = f"{expected.correct:.0%}", f"{correct:.0%}"
    return [dataset, teachers, epsilon, f"{accuracy:.0%}", *counts, *shares]


if __name__ == "__main__":
    header = "Labels forecast", "Labels given", "Forecast correct", "Really correct"
    table = Table("forecasts", "Data", "Teachers", "ε", "Teacher accuracy", *header)
    with tempfile.TemporaryDirectory() as scratch:
        for setting in SETTINGS:
            table.add(*compare(*setting, Path(sys.argv[1]), scratch))
