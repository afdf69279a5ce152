"""The accounting, against fixed vectors and independent implementations."""

import math

import mpmath
import numpy as np
import pytest
from dp_accounting import get_epsilon_gaussian
from hypothesis import given
from hypothesis import strategies as st
from support import SHARED, assert_matches, cases, needs_shared

from pipeline.accounting import data_dependent as costs
from pipeline.accounting.costs import worst_case_epsilon
from pipeline.accounting.gdp import gdp_epsilon, gdp_mu
from pipeline.accounting.renyi import ORDERS, as_orders, classic_epsilon, improved_epsilon
from pipeline.aggregation.confident import ConfidentGNMax
from pipeline.aggregation.gnmax import GNMax
from pipeline.analysis import analyse_run, run_costs
from pipeline.votes import VoteCounts
from tasks.terminal import epsilon_text


def mechanism_for(case, queries, answers):
    caps = {"sigma2": case["sigma2"], "queries": queries, "max_answers": answers}
    if case["sigma1"] is None:
        return GNMax(**caps)
    return ConfidentGNMax(threshold=case.get("T", 0), sigma1=case["sigma1"], **caps)


@cases("gnmax")
def test_gnmax_cost(case):
    logq = costs.gaussian_logq(case["counts"], case["sigma"])
    assert_matches("gnmax", logq, case["logq"])
    assert_matches("gnmax", costs.gaussian_rdp(logq, case["sigma"], case["orders"]), case["rdp"])


@cases("gnmax_from_logq")
def test_gnmax_cost_on_both_sides_of_its_premises(case):
    got = costs.gaussian_rdp(case["logq"], case["sigma"], case["orders"])
    assert_matches("gnmax_from_logq", got, case["rdp"])


@cases("threshold")
def test_threshold_cost(case):
    step = case["v"], case["T"], case["sigma1"]
    assert_matches("threshold", costs.log_answer_chance(*step), case["log_p"])
    assert_matches("threshold", costs.threshold_rdp(*step, case["orders"]), case["rdp"])


@cases("conversion")
def test_conversions(case):
    for name, convert in (("classic", classic_epsilon), ("improved", improved_epsilon)):
        got = convert(case["slope"] * ORDERS, case["delta"])
        assert_matches("conversion", got, (case[f"eps_{name}"], case[f"order_{name}"]))


@cases("gdp_eps")
def test_gaussian_dp_epsilon(case):
    assert_matches("gdp_eps", gdp_epsilon(case["mu"], case["delta"]), case["eps"])


@cases("gdp_runs")
def test_worst_case_of_a_run(case):
    cost = mechanism_for(case, case["Q"], case["A"]).cost()
    assert_matches(
        "gdp_runs", (cost.mu, worst_case_epsilon([cost], case["delta"])), (case["mu"], case["eps"])
    )


@cases("calibration")
def test_calibration(case):
    mu = gdp_mu(case["eps"], case["delta"])
    assert_matches("calibration", mu, case["mu"])
    noise = {"sigma2": case["sigma2"], "sigma1": case["ratio"] and case["ratio"] * case["sigma2"]}
    assert_matches("calibration", mechanism_for(noise, case["Q"], case["A"]).cost().mu, mu)


def check_run(group, case, counts):
    votes = VoteCounts(counts)
    mechanism = mechanism_for(case, len(votes), len(votes))
    answered = np.arange(len(votes)) % (1 if case["T"] is None else 2) == 0
    analysis = analyse_run(mechanism, votes, answered, case["delta"])
    assert_matches(group, analysis["expected_answered"], case["expected_answered"])
    assert_matches(group, analysis["expected_epsilon"], case["expected_eps_classic"])
    assert_matches(group, analysis["order"], case["order_classic"])
    improved = improved_epsilon(run_costs(mechanism, votes, answered).expected, case["delta"])
    assert_matches(group, improved, (case["expected_eps_improved"], case["order_improved"]))
    fixed = run_costs(mechanism, votes, answered, as_orders([case["fixed_order"]]))
    assert_matches(group, (*fixed.expected, *fixed.realised), (case["expected_rdp"], case["realised_rdp"]))
    at_fixed_order = case["realised_rdp"] - math.log(case["delta"]) / (case["fixed_order"] - 1)
    assert analysis["data_dependent_epsilon"] <= at_fixed_order + 1e-9


@cases("runs_inline")
def test_whole_runs(case):
    if case.get("student_probs"):
        pytest.skip("Interactive-GNMax is not offered")
    check_run("runs_inline", case, case["counts"])


@needs_shared
@cases("runs_files")
def test_whole_runs_on_vote_files(case):
    check_run("runs_files", case, np.load(SHARED / "votes" / case["file"])[: case["queries"]])


def test_chunks_add_up():
    votes = VoteCounts(np.tile([[200, 50], [130, 120]], (2500, 1)))
    mechanism = ConfidentGNMax(threshold=150, sigma1=30, sigma2=20, queries=5000, max_answers=5000)
    answered = np.tile([True, False], 2500)
    whole, pair = run_costs(mechanism, votes, answered), run_costs(mechanism, votes[:2], answered[:2])
    np.testing.assert_allclose(whole.realised, 2500 * pair.realised)
    np.testing.assert_allclose(whole.expected, 2500 * pair.expected)


@given(mu=st.floats(0.01, 30), delta=st.floats(1e-12, 1e-3))
def test_gaussian_dp_epsilon_is_tight_and_never_too_low(mu, delta):
    epsilon = gdp_epsilon(mu, delta)
    assert epsilon == pytest.approx(get_epsilon_gaussian(1 / mu, delta), rel=1e-6)
    with mpmath.workdps(60):
        m, e = mpmath.mpf(mu), mpmath.mpf(epsilon)
        exact_delta = mpmath.ncdf(m / 2 - e / m) - mpmath.exp(e) * mpmath.ncdf(-m / 2 - e / m)
    assert exact_delta <= delta * (1 + 1e-10)


def test_only_an_exact_zero_chance_is_free():
    assert costs.gaussian_rdp(-np.inf, 5.0, [500])[0] == 0
    assert costs.gaussian_rdp(-1e4, 0.05, [500])[0] == pytest.approx(500 / 0.05**2)


@pytest.mark.parametrize("orders", [[1], [0.5], [np.inf], [np.nan]])
def test_impossible_orders_are_refused(orders):
    with pytest.raises(ValueError, match="orders"):
        as_orders(orders)


@pytest.mark.parametrize(
    ("value", "shown"), [(0.9999991, "1.000"), (1.0, "1.000"), (3.9261, "3.927"), (0, "0.000")]
)
def test_a_shown_epsilon_is_rounded_up(value, shown):
    assert epsilon_text(value) == shown
