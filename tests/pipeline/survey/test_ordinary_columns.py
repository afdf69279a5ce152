"""Columns as users really write them are read rightly, or stop the run before its charge."""

import numpy as np
import pandas as pd
import pytest
from one_table import OneTable, auroc, weights, with_predictor
from workspace import read_csv

from models import load_release
from pipeline.reading.encodings import Encoding
from pipeline.reading.inputs import open_input
from pipeline.reading.options import ReadOptions, Roles
from pipeline.reading.units import has_repeated_id
from pipeline.survey.baseline import baseline_table
from pipeline.survey.leaving_out import Reason


@pytest.fixture
def user(tmp_path):
    return OneTable(tmp_path)


def normal(mean, spread, digits):
    return lambda rng, n: rng.normal(mean, spread, n).round(digits), lambda x: 1.5 * (x - mean) / spread


def indian(amount):
    head, tail = divmod(int(amount), 1000)
    return f"₹{head // 100},{head % 100:02},{tail:03}" if head >= 100 else f"₹{head},{tail:03}"


MINUTES = lambda rng, n: rng.integers(1440, size=n), lambda x: (x - 720) / 280
# How a predictor is drawn and how it acts, how its cells are written, and the value that each stands for.
SPELLINGS = {
    "a unit": (normal(80, 14, 1), "{} kg".format, float),
    "a unit with no space": (normal(5, 1, 2), "{}mmol/L".format, float),
    "a prefix": (normal(7.4, 0.1, 2), "pH {:.2f}".format, float),
    "negative money": (normal(200, 900, 2), lambda x: f"{'-' * (x < 0)}${abs(x):,.2f}", float),
    "an accountant's minus": (normal(200, 900, 2), lambda x: f"({-x:.2f})" if x < 0 else x, float),
    "rupees": (normal(150_000, 30_000, 0), indian, float),
    "half below a limit": (normal(10, 6, 1), lambda x: "<10" if x <= 10 else x, lambda x: max(x, 10)),
    "a time of day": (MINUTES, lambda x: f"{x // 60:02}:{x % 60:02}", lambda x: 60 * x),
    "a twelve-hour clock": (
        MINUTES,
        lambda x: f"{(x // 60 - 1) % 12 + 1}:{x % 60:02} {'AM' if x < 720 else 'PM'}",
        lambda x: 60 * x,
    ),
    "tiny values": (normal(5, 1, 2), lambda x: f"{x}e-14", lambda x: x * 1e-14),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("has_public_rows", [False, True])
def test_a_number_is_read_however_it_is_written(user, spelling, has_public_rows):
    how, written, value = SPELLINGS[spelling]
    plain, new = with_predictor(*how), with_predictor(*how, seed=1)
    flags = {}
    if has_public_rows:
        new.assign(x=new.x.map(written)).to_csv(user.folder / "test.csv", index=False)
        flags["test"] = user.folder / "test.csv"
    release = user.train(plain.assign(x=plain.x.map(written)), **flags)
    np.testing.assert_allclose(user.steps.private.x[:, 2], plain.x.map(value), rtol=1e-6)
    assert auroc(release, new.assign(x=new.x.map(written))) > 0.74


def test_a_unit_is_kept_in_the_schema_and_a_cell_in_another_is_no_number(user):
    table = weights().assign(weight=lambda table: table.weight.map("{} kg".format))
    release = user.train(table)
    user.train(table, schema=release / "schema.csv")
    np.testing.assert_allclose(user.steps.private.x[:, 2], weights().weight)
    cells = pd.DataFrame({"age": 50, "height": 170, "weight": ["110 KG", "110", "110 lb", ""]})
    risks = load_release(release).predict_proba(cells)[:, 1]
    assert risks[0] == risks[1] > risks[2] == risks[3]


def test_a_stored_model_reads_the_newer_spellings_as_it_did(user):
    user.train(weights())
    stored = user.steps.public.encoding.to_json()
    for column in stored["columns"]:
        del column["basic_numbers"], column["unit"]
    cells = pd.DataFrame({"age": ["-$5", "(5)", "20:24", "5"], "height": 1, "weight": 1})
    read = open_input(cells, ReadOptions(is_lenient=True)).read
    assert np.isnan(read(Encoding.from_json(stored), Roles(), labelled=False).x[:, 0]).tolist() == [
        1,
        1,
        1,
        0,
    ]


def test_a_tick_box_is_a_flag(user):
    how = lambda rng, n: rng.random(n) < 0.3, lambda x: 2.5 * x - 0.5
    table, new = (with_predictor(*how, seed=seed) for seed in (0, 1))
    release = user.train(table.assign(x=table.x.map({True: "1", False: ""})))
    assert auroc(release, new.assign(x=new.x.map({True: "1", False: ""}))) > 0.74


def test_a_condition_of_one_in_ten_is_kept_where_the_noise_could_hide_it(user):
    rng = np.random.default_rng(0)
    flags = pd.DataFrame(rng.random((1100, 60)) < 0.1).astype(int).add_prefix("condition")
    surveys = user.surveys(flags.assign(died=rng.integers(2, size=1100)), 5, epsilon=1)
    assert np.mean([list(each.left_out.values()).count(Reason.CONSTANT) for each in surveys]) < 1


def test_a_column_that_is_left_out_can_be_kept(user):
    table = weights().assign(rare=(np.arange(4000) < 8) * 1)
    assert user.surveys(table)[0].left_out == {"rare": Reason.CONSTANT}
    user.train(table, numeric="rare")
    assert "rare" in user.steps.public.encoding.names


def test_an_amount_that_is_mostly_zero_is_a_number_with_nothing_missing(user):
    rng = np.random.default_rng(0)
    others = pd.DataFrame(rng.normal(size=(7000, 45)).round(1)).add_prefix("x")
    owed = (rng.random(7000) < 0.14) * rng.lognormal(6.5, 1.5, 7000).round()
    for findings in user.surveys(others.assign(owed=owed, died=rng.integers(2, size=7000)), 5, epsilon=1):
        (column,) = (each for each in findings.columns if each.name == "owed")
        assert column.limits[1] > 500
        (missing,) = (
            each for each in baseline_table(findings) if (each.column, each.category) == ("owed", "(missing)")
        )
        assert float(missing.estimate) < 0.04


def test_a_flags_unseen_values_are_shown_as_other(user):
    cells = np.concatenate([np.zeros(3000), np.ones(800), np.arange(200) + 2])
    (findings,) = user.surveys(weights().assign(visits=cells.astype(int)))
    column = next(each for each in findings.columns if each.name == "visits")
    flag = column.with_edges(np.isin(column.edges, (0, 1, 2)))
    lines = baseline_table(type(findings)(**vars(findings) | {"columns": (flag,)}))
    shares = {each.category: float(each.estimate) for each in lines if each.column == "visits"}
    assert shares["(missing)"] < 0.01
    assert shares.get("(other)", 0.05) == pytest.approx(0.05, abs=0.02)


def zip_codes(seed):
    codes = np.random.default_rng(5).choice(np.arange(10_000, 99_999), 20, replace=False)
    effects = dict(zip(codes, np.resize([-2, 2, 1, -1], 20), strict=True))
    return with_predictor(lambda rng, n: rng.choice(codes, n), np.vectorize(effects.get), seed=seed)


@pytest.mark.parametrize("name", ["ZipCode", "postcode", "patient_zip", "county_fips"])
def test_a_place_code_is_a_code(user, name):
    release = user.train(zip_codes(0).rename(columns={"x": name}))
    assert auroc(release, zip_codes(1).rename(columns={"x": name})) > 0.8


def test_codes_under_any_other_name_stop_until_a_flag_says_what_they_are(user):
    table = zip_codes(0)
    table["x"] = (
        table.x.rank(method="dense").astype(int).map(dict(zip(range(1, 21), range(101, 121), strict=True)))
    )
    table["died"] = ((table.x % 2) * 3 - 1.5 + np.random.default_rng(0).logistic(size=4000) > 0) * 1
    said = user.stop(table)
    assert ("--categorical x" in said, "--overrule columns" in said) == (True, True)
    assert user.report(table, categorical="x")["auroc"] > 0.75


def answers(rng, count):
    names = np.array(["asthma", "cancer", "copd", "diabetes", "gout", "stroke", "ulcer"])
    return [";".join(names[ticks]) for ticks in rng.random((count, len(names))) < 0.35]


DAYS = lambda rng, n: rng.integers(1000, size=n), lambda x: (x - 500) / 190
UNREADABLE = {
    "four digits": (DAYS, lambda x: f"{pd.Timestamp('2020-01-01') + pd.Timedelta(days=x):%m/%d/%y}"),
    "several answers": ((answers, lambda x: 3.0 * np.array(["cancer" in each for each in x]) - 1), str),
    "one unit": (normal(80, 14, 1), lambda x: f"{x} kg" if round(10 * x) % 2 else f"{x} kilos"),
    "a column of its own": (normal(130, 15, 0), lambda x: f"{x:.0f}/{x * 7919 % 37 + 60:.0f}"),
    "--numeric x": (DAYS, "day {}".format),
}


@pytest.mark.parametrize("advice", UNREADABLE)
def test_a_column_that_no_rule_fits_stops_the_run_if_it_says_much(user, advice):
    how, written = UNREADABLE[advice]
    table = with_predictor(*how)
    table["x"] = table.x.map(written)
    said = user.stop(table)
    assert (advice in said, "cells such as '" in said, "--ignore x" in said) == (True, True, True), said
    # With nothing to say, the same cells stop nothing.
    assert user.report(weights().assign(x=table.x[::-1].to_numpy()))["epsilon"] == 4


def test_numeric_reads_a_number_after_a_word(user):
    table = with_predictor(*DAYS)
    user.train(table.assign(x=table.x.map("day {}".format)), numeric="x")
    np.testing.assert_array_equal(user.steps.private.x[:, 2], table.x)


@pytest.mark.parametrize("name", ["rownames", "position"])
@pytest.mark.parametrize("has_public_rows", [False, True])
def test_row_numbers_of_a_sorted_file_are_left_out(user, name, has_public_rows):
    table = weights(6000).sort_values("died").assign(**{name: np.arange(6000)}).sample(frac=1, random_state=0)
    table[:2000].to_csv(user.folder / "test.csv", index=False)
    flags = {"test": user.folder / "test.csv"} if has_public_rows else {}
    release = user.train(table[2000:], epsilon=1, **flags)
    assert name not in {line["column"] for line in read_csv(release / "scorecard.csv")}
    assert 0.78 < auroc(release, weights(seed=1)) < 0.86


def test_sparse_serial_numbers_stop_the_run_and_an_income_is_kept(user):
    rng = np.random.default_rng(0)
    table = weights().assign(income=rng.lognormal(10.5, 0.6, 4000).round().astype(int))
    assert "--ignore serial" in user.stop(table.assign(serial=1000 * np.arange(4000) + 7))
    assert all("income" not in each.left_out for each in user.surveys(table, 10, epsilon=1))


@pytest.mark.parametrize(
    ("name", "cells"), [("arrival_date_num", range(100)), ("visit_num", np.arange(100) / 7 + 2016)]
)
def test_a_numbered_day_or_a_fraction_is_no_persons_id(name, cells):
    assert not has_repeated_id(name, [str(cell) for cell in cells] * 5)
    assert has_repeated_id("chart_num", [str(cell) for cell in range(100)] * 5)


def test_a_share_that_is_mostly_zero_is_not_taken_for_a_constant(user):
    rng = np.random.default_rng(0)
    table = weights(2000).assign(share=((rng.random(2000) < 0.1) * rng.random(2000)).round(2))
    assert all("share" not in each.left_out for each in user.surveys(table, 10, epsilon=1))
