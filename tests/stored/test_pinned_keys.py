"""The key of each method's request, for each kind of label, is the one that released ledgers hold.

If one changes, a user's rerun of a paid command stops and asks for a new draw. Change one only on purpose.
"""

import pandas as pd
import pytest
from workspace import TESTS

from pipeline.methods import METHODS, resolve, steps_of
from pipeline.storage.files import read_json

STORED = TESTS / "stored/format-4"
LABELS = {
    "risk": {"label": "died", "classes": "0,1", "ignore": "days"},
    "classes": {"label": "ward", "classes": "east,north,south", "ignore": "days,died"},
    "number": {"label": "marker", "label_range": "0,20", "ignore": "days,died"},
    "time": {"label": "died", "time": "days", "horizon": 1825},
}
RUNS = {
    "pate": ("pate", {"nb_teachers": 20}),
    "soft": ("pate", {"nb_teachers": 20, "aggregator": "soft", "holdout": 0.2}),
    "newton": ("dpsgd", {}),
    "adam": ("dpsgd", {"optimizer": "adam"}),
    "federated": ("federated", {"rounds": 6, "sample_rate": 0.3}),
}


def request_key(folder, label, run):
    method, flags = RUNS[run]
    pool = pd.read_csv(STORED / "unlabelled.csv").drop(columns=LABELS[label]["label"], errors="ignore")
    pool.to_csv(folder / "pool.csv", index=False)
    files = {"private": STORED / "patients.csv", "public": folder / "pool.csv", "ledger_dir": folder}
    plan = resolve(METHODS[method].flags(**files, **flags, **LABELS[label], unit="patient_id", epsilon=4))
    return next(steps_of(plan).charge.keys())


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("label", LABELS)
def test_a_requests_key_is_the_released_one(tmp_path, label, run):
    assert request_key(tmp_path, label, run) == read_json(STORED / "request-keys.json")[f"{label}, {run}"]
