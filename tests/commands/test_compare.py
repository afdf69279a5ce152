import re

import pytest
from workspace import files_in, independent_accountant, read_csv

import tasks
from pipeline.errors import UserError
from pipeline.storage.files import read_json


@pytest.fixture
def grid(clinic):
    clinic.defaults = {**clinic.defaults, "epsilons": "3,1"}
    del clinic.defaults["epsilon"]
    return clinic


def test_the_grid_states_its_cost_shares_stages_and_keeps_the_baseline_private(grid):
    status, output = grid.command("Compare", baseline=True)
    assert status == 0, output
    assert output.count("Total cost") == 1
    assert output.index("Total cost") < output.index("Training")

    together = independent_accountant(entry["cost"] for entry in grid.entries())
    stated = float(re.search(r"Total cost: epsilon ([\d.]+)", output)[1])
    assert 0 <= stated - together.get_epsilon(1e-5) < 0.002
    assert [len(grid.stamps(kind)) for kind in ("rows", "features", "row-features", "votes")] == [1] * 4

    (folder,) = grid.private("comparison/*")
    *lines, baseline = read_csv(folder / "comparison.csv")
    assert [(line["method"], float(line["target"])) for line in lines] == [
        (method, target) for method in ("pate", "dpsgd") for target in (1, 3)
    ]
    for line in lines:
        report = read_json(grid.folder / "artifacts/release" / line["release"] / "report.json")
        assert (float(line["accuracy"]), line["unit"]) == (report["accuracy"], "patient_id")
        assert "300 pool rows" in line["public_data"]
    assert (baseline["method"], float(baseline["accuracy"]) > 0.9) == ("non-private", True)
    assert "DP-SGD" in (folder / "accuracy.svg").read_text()
    assert "Do not publish" in (folder / "comparison.html").read_text()
    assert len(grid.releases()) == 4

    before = files_in(grid.folder / "data/ledgers")
    status, again = grid.command("Compare", methods="DP-SGD", nb_teachers=None, epsilons="1")
    assert (status, "DP-SGD  1.000" in again) == (0, True), again
    assert files_in(grid.folder / "data/ledgers") == before


def test_a_grid_that_the_budget_cannot_hold_whole_spends_nothing(grid, capsys):
    assert "Together these runs could overrun the budget" in grid.error(capsys, "Compare", budget=4)
    assert not grid.private("model/*")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"methods": "pate,sgd"}, "--methods must be one of"),
        ({"epsilons": "1;2"}, "--epsilons must be"),
        ({"epsilons": "0,1"}, "--epsilons must be between"),
        ({"methods": "dpsgd", "nb_teachers": 5}, "--nb-teachers applies to none"),
    ],
)
def test_impossible_flags_are_named(flags, message):
    with pytest.raises(UserError, match=message):
        tasks.Compare(**flags)
