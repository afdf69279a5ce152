"""A ledger is found by the people in the data, so that no other name, part or split escapes its budget."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from workspace import TESTS, build, patients

import tasks
from pipeline.privacy.ledger.people import Fingerprints

pytestmark = pytest.mark.usefixtures("reading_in_this_process")

SPENT = "overrun the budget"


def spend(clinic, task="RunDPSGD", **flags):
    by_rows = {"protect_rows": True} if flags.get("unit", "stated") is None else {}
    return clinic.succeeds(task, anyway=True, **by_rows, **flags)


def ledgers():
    return sorted(path.name for path in Path("data/ledgers").glob("[!.]*"))


@pytest.fixture
def spent(clinic):
    clinic.defaults = {name: value for name, value in clinic.defaults.items() if name != "nb_teachers"} | {
        "epsilon": 1
    }
    return clinic


def saved(table, name):
    Path(name).parent.mkdir(exist_ok=True)
    table.to_parquet(name) if name.endswith("parquet") else table.to_csv(name, index=False)
    return name


RELATIVES = {
    "a part": (lambda table: table[100:130], {}),
    "a part, in another format": (
        lambda table: table[100:130][table.columns[::-1]],
        {"private": "b.parquet"},
    ),
    "a part, with other columns in use": (lambda table: table[100:130], {"ignore": "age,crp"}),
    "a few old rows among new ones": (lambda table: pd.concat([table[:8], patients(5000, 500)]), {}),
    "fewer columns": (lambda table: table.drop(columns="crp"), {"ignore": "crp"}),
}


@pytest.mark.parametrize("unit", ["patient_id", None])
@pytest.mark.parametrize("relative", RELATIVES)
def test_related_data_under_another_name_meets_the_spent_budget(spent, capsys, relative, unit):
    assert spend(spent, budget=1, unit=unit)
    change, flags = RELATIVES[relative]
    flags = {"private": "b.csv", "unit": unit, **flags}
    saved(change(spent.table), flags["private"])
    assert not spend(spent, **flags)
    assert (SPENT in capsys.readouterr().err, ledgers()) == (True, ["patients"])


def test_without_the_marks_a_part_would_escape(spent, monkeypatch):
    monkeypatch.setattr(Fingerprints, "overlaps", lambda self, other: False)
    assert spend(spent, budget=1)
    assert spend(spent, private=saved(spent.table[:300], "b.csv"))


def test_one_shared_person_with_new_visits_is_enough(spent, capsys):
    assert spend(spent, budget=1)
    assert not spend(spent, private=saved(patients(599, 300, seed=1), "b.csv"))
    assert SPENT in capsys.readouterr().err


def test_a_run_says_when_its_ids_alone_put_it_in_a_ledger(spent, capsys):
    assert spend(spent) and spend(
        spent, private=saved(patients(0, 600, seed=1), "elsewhere/patients.csv"), draw=1
    )
    assert "If they are other people, give --name" in capsys.readouterr().out


@pytest.mark.parametrize("unit", ["patient_id", None])
def test_unrelated_files_of_one_name_get_a_ledger_each_and_keep_it(spent, capsys, unit):
    assert spend(spent, budget=1, unit=unit)
    other = patients(5000, 600, 2)
    assert spend(spent, private=saved(other, "elsewhere/patients.csv"), unit=unit)
    assert "use --name patients" in capsys.readouterr().out
    assert spend(spent, private=saved(other[2:], "elsewhere/patients.csv"), unit=unit, draw=1)
    assert ledgers() == ["patients", "patients-2"]


def test_rows_that_strangers_share_by_chance_are_no_evidence():
    rng = np.random.default_rng(0)
    first, second = (rng.integers(12, size=(2000, 4)).astype(np.float32) for _ in range(2))
    ours, theirs, part = (Fingerprints.of(x, None, None, None) for x in (first, second, first[:50]))
    assert np.isin(ours.parsed_rows, theirs.parsed_rows).sum() > 100
    assert (ours.overlaps(theirs), ours.overlaps(part), part.overlaps(ours)) == (False, True, True)


def test_some_of_a_folders_images_at_another_size_meet_its_ledger(spent):
    for folder, count in (("all", 12), ("some", 4)):
        for number in range(count):
            Path(folder, "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            pixels = np.random.default_rng(number).integers(256, size=(12, 12), dtype=np.uint8)
            Image.fromarray(pixels).save(f"{folder}/{'ab'[number % 2]}/{folder}{number}.png")
    spent.defaults = {"classes": "a,b", "features": "none", "steps": 1, "noise_multiplier": 5}
    assert spend(spent, private="all", image_size=8) and spend(spent, private="some", image_size=10)
    assert ledgers() == ["all"]


def test_every_split_of_a_data_set_meets_one_budget(space, capsys):
    space.run("LabelPublicData", budget=20)
    assert not space.succeeds(split="hard")
    assert (SPENT in capsys.readouterr().err, ledgers()) == (True, ["mnist"])


@pytest.mark.parametrize(
    "flags", [{}, {"insecure_noise_seed": 1}, {"private": "b.csv"}, {"name": "patients"}]
)
def test_made_up_clients_do_not_escape_a_budget(spent, capsys, flags):
    assert spend(spent, budget=1)
    saved(spent.table[:300], "b.csv")
    assert not spend(spent, "RunFederated", unit=None, clients=50, epsilon=None, noise_multiplier=1, **flags)
    assert "cannot count a run on made-up clients" in capsys.readouterr().err
    assert (len(spent.releases()), len(spent.entries())) == (1, 1)


def test_a_later_budget_says_what_it_cannot_count_and_the_paid_run_stays_free(spent, capsys):
    flags = {"unit": None, "clients": 50, "epsilon": None, "noise_multiplier": 1, "rounds": 1}
    assert spend(spent, "RunFederated", **flags) and spend(spent, budget=1)
    assert "cannot count the made-up clients' runs" in capsys.readouterr().out
    shutil.rmtree("artifacts")
    assert spend(spent, "RunFederated", **flags)
    assert len(spent.entries()) == 2


def test_a_format_1_ledger_still_covers_its_name_and_learns_its_people(spent):
    stored = TESTS / "stored/format-1"
    shutil.copytree(stored / "default-ledgers", "data/ledgers")
    assert spend(spent, private=saved(patients(5000, 300), "elsewhere/patients.csv"), draw=1)
    spent.defaults |= {"public": stored / "unlabelled.csv", "test": None, "classes": "Sick,Well"}
    assert spend(spent, private=stored / "patients.csv", draw=2)
    assert spend(spent, private=saved(pd.read_csv(stored / "patients.csv")[:100], "b.csv"), draw=3)
    assert (ledgers(), len(spent.entries())) == (["patients"], 6)


@pytest.mark.parametrize("lost", ["000001.json", "000002.json", "head.json"])
def test_a_damaged_ledger_stops_its_own_data_and_nothing_else(spent, capsys, lost):
    assert spend(spent)
    Path("data/ledgers/patients", lost).write_text("{")
    assert not spend(spent, private=saved(spent.table[:300], "b.csv"))
    assert "damaged" in capsys.readouterr().err
    assert spend(spent, private=saved(patients(5000, 300), "unrelated.csv"))
    capsys.readouterr()
    assert not build(tasks.ShowLedger())
    said = capsys.readouterr()
    assert ("ledgers/unrelated (private)" in said.out, lost in said.err) == (True, True)


def test_a_ledger_that_lost_its_marks_goes_by_name_and_says_so(spent, capsys):
    assert spend(spent, budget=1)
    shutil.rmtree("data/ledgers/patients/people")
    assert not spend(spent, private=saved(spent.table[:300], "elsewhere/patients.csv"))
    assert spend(spent, private=saved(patients(5000, 300), "unrelated.csv"))
    assert "no telling whether it covers this data" in capsys.readouterr().out


def test_other_column_types_are_another_draw(clinic):
    for table, name in ((clinic.table, "patients"), (clinic.pool, "unlabelled"), (clinic.test, "holdout")):
        saved(
            table.assign(grade=table.age % 3), f"{name}.csv"
        )  # whose values equal their categories' numbers
    for categorical in (None, "grade"):
        clinic.run("LabelPublicData", categorical=categorical)
    assert len(clinic.entries()) == 2
