import re
import statistics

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
    status, output = grid.command("Compare", baseline=True, anyway=True)
    assert status == 0, output
    assert output.count("Total cost") == 1
    assert output.index("Total cost") < output.index("Training")

    together = independent_accountant(entry["cost"] for entry in grid.entries())
    stated = float(re.search(r"Total cost: epsilon ([\d.]+)", output)[1])
    assert 0 <= stated - together.get_epsilon(1e-5) < 0.002
    assert [len(grid.stamps(kind)) for kind in ("rows", "features", "row-features", "votes")] == [1, 1, 0, 1]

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
    assert (status, "DP-SGD (Newton steps)  1.000" in again) == (0, True), again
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
        ({"methods": "pate", "noise_multiplier": "1,2"}, "--noise-multiplier applies to none"),
        ({"nb_teachers": "10,0"}, "--nb-teachers must be between"),
        ({"nb_teachers": "10,ten"}, "--nb-teachers must be a whole number"),
        ({"nb_teachers": range(1, 100), "repeats": 100}, "limit of 500 runs"),
        ({"benchmark": True, "budget": 5}, "cannot keep a --budget"),
    ],
)
def test_impossible_flags_are_named(flags, message):
    with pytest.raises(UserError, match=message):
        tasks.Compare(**flags)


def results(grid):
    (folder,) = grid.private("comparison/*")
    return folder, read_csv(folder / "comparison.csv")


def test_every_setting_and_repeat_is_its_own_charged_draw(grid):
    # One worker, since forked ones would each start from the same place in the tests' seeded noise.
    status, output = grid.command(
        "Compare", nb_teachers="20,10", epsilons=3, repeats=3, draw=4, workers=1, anyway=True
    )
    assert status == 0, output
    folder, lines = results(grid)
    assert [(line["method"], line["nb_teachers"], int(line["draw"])) for line in lines] == [
        (*setting, draw) for setting in (("pate", "10"), ("pate", "20"), ("dpsgd", "")) for draw in (4, 5, 6)
    ]
    assert (len(grid.entries()), len(grid.stamps("votes")), "in 9 new runs" in output) == (9, 2, True)
    scores = [float(line["accuracy"]) for line in lines[6:]]
    assert len({line["brier"] for line in lines[6:]}) == 3
    spread = f"{statistics.median(scores):.1%} +{min(scores):.1%} to {max(scores):.1%}"
    assert re.search(rf"DP-SGD \(Newton steps\) +3.000 +{spread}", output), output
    assert "--nb-teachers" in (folder / "accuracy.svg").read_text()

    del grid.defaults["epsilons"]
    grid.run(nb_teachers=10, epsilon=3, draw=5)
    assert len(grid.entries()) == 9


def test_private_figures_reach_the_files_only_of_a_benchmark(grid):
    flags = {"methods": "pate", "epsilons": 9}
    status, output = grid.command("Compare", **flags)
    assert status == 0, output
    folder, (line,) = results(grid)
    analysis = read_json(grid.private("analysis/*/analysis.json")[0])
    accuracy = f"{analysis['teacher_accuracy']:.1%}"
    assert re.search(rf"Teachers' accuracy \(private\).*\n.* {line['answers']} +{accuracy}", output), output
    assert int(line["answers"]) == sum(label >= 0 for label in grid.entries()[0]["answers"]["labels"])
    assert not [
        path for path in folder.iterdir() if re.search("teacher.{1,12}accuracy", path.read_text().lower())
    ]

    (line,) = read_csv(grid.run("Compare", **flags, benchmark=True) / "comparison.csv")
    assert float(line["teacher_accuracy"]) == analysis["teacher_accuracy"]
    assert 0 < float(line["data_dependent_epsilon"]) < 15


def test_it_takes_dpsgds_flags_and_writes_latex(grid):
    flags = {"optimizer": "sgd", "steps": 3, "sample_rate": 0.5, "clip": 2, "learning_rate": 0.5}
    folder = grid.run("Compare", methods="dpsgd", nb_teachers=None, epsilons=9, anyway=True, **flags)
    assert flags.items() <= grid.entries()[0]["settings"].items()
    assert "Newton" not in (folder / "comparison.html").read_text()
    header, line = (row for row in (folder / "comparison.tex").read_text().splitlines() if "&" in row)
    assert header.count("&") == line.count("&")
    assert re.fullmatch(r"DP-SGD & [\d.]+ & [\d.]+\\% & .* & patient\\_id \\\\", line), line


def test_noise_given_in_full_is_used_as_it_is(grid):
    noise = {"aggregator": "gnmax", "sigma2": [8, 4], "queries": 50, "epsilons": None, "methods": "pate"}
    grid.run("Compare", **noise)
    _, lines = results(grid)
    assert [(float(line["sigma2"]), line["target"]) for line in lines] == [(4, ""), (8, "")]
    assert [entry["mechanism"]["sigma2"] for entry in grid.entries()] in ([4, 8], [8, 4])
    assert float(lines[0]["epsilon"]) > float(lines[1]["epsilon"])


def test_a_benchmark_charges_no_real_ledger_and_claims_nothing(grid):
    flags = {"methods": "dpsgd", "nb_teachers": None, "epsilons": 1}
    status, output = grid.command("Compare", **flags, benchmark=True, repeats=2)
    assert (status, "NO guarantee" in output, "Total cost" in output) == (0, True, False), output
    assert not (grid.folder / "data/ledgers").exists()
    assert [release.name[:9] for release in grid.releases()] == ["INSECURE-"] * 2
    folder, lines = results(grid)
    assert [(line["epsilon"], round(float(line["nominal_epsilon"]), 2)) for line in lines] == [("", 1)] * 2
    assert all("NO guarantee" in (folder / name).read_text() for name in ("comparison.html", "accuracy.svg"))

    grid.run("Compare", **flags, budget=2)
    assert [entry["insecure"] for entry in grid.entries()] == [False]
    status, output = grid.command("Compare", **flags, benchmark=True, repeats=3)
    assert (status, "cannot count a --benchmark" in output, len(grid.releases())) == (1, True, 3), output
