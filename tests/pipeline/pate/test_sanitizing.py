"""Smooth sensitivity, and the sanitized epsilon built on it."""

import json
import math
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from voted_runs import random_runs, run_of, shuffle
from workspace import assert_matches, cases, files_in, needs_shared

from pipeline.errors import UserError
from pipeline.pate.aggregators.confident import ConfidentGNMax
from pipeline.pate.aggregators.gnmax import GNMax
from pipeline.pate.aggregators.interactive import InteractiveGNMax
from pipeline.pate.aggregators.planning import plan_mechanism
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.pate.aggregators.sanitizer import Sanitizer
from pipeline.pate.smooth_sensitivity import GNMaxCurve, gnmax_sensitivities, smooth, threshold_sensitivities
from pipeline.pate.vote_counts import VoteCounts
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.accounting.costs import SanitizerCost
from pipeline.privacy.noise import NoiseSource

PAPER = ConfidentGNMax(threshold=200, sigma1=150, sigma2=40, queries=640, max_answers=640)
STATED = {"threshold": 10, "sigma1": 15, "sigma2": 6, "queries": 60, "epsilon": None}


def sanitizer_at(mechanism, nb_classes, order, beta):
    return Sanitizer(mechanism, GNMaxCurve(mechanism.sigma2, order, nb_classes), SanitizerCost(beta, 1, 0))


@cases("logq0")
def test_switch_point(case):
    assert_matches("logq0", GNMaxCurve(case["sigma"], case["order"], 2).logq0, case["logq0"])


@cases("conditions")
def test_conditions(case):
    assert GNMaxCurve(case["sigma"], case["order"], case["classes"]).conditions() == (case["c5"], case["c6"])


@cases("local_sensitivity_gnmax")
def test_gnmax_sensitivity(case):
    curve = GNMaxCurve(case["sigma"], case["order"], len(case["counts"]))
    got = gnmax_sensitivities(curve, np.array([case["counts"]]), np.ones(1), sum(case["counts"]))
    assert_matches("local_sensitivity_gnmax", got[case["d"]], case["G"])
    assert_matches(
        "local_sensitivity_gnmax",
        (curve.logq1, curve.plateau, smooth(got, case["beta"])),
        (case["logq1"], case["plateau"], case["smooth_sensitivity"]),
    )


@cases("local_sensitivity_threshold")
def test_threshold_sensitivity(case):
    step = {"threshold": case["T"], "sigma": case["sigma1"], "order": case["order"]}
    got = threshold_sensitivities(np.array([case["v"]]), case["teachers"], **step)
    assert_matches("local_sensitivity_threshold", got[case["d"]], case["H"])


@cases("gnss_cost")
def test_the_cost_of_publishing(case):
    cost = SanitizerCost(case["beta"], case["sigma_ss"], case["z"])
    assert_matches("gnss_cost", cost.rdp(np.array([case["order"]])), case["g"])


def test_the_cost_of_publishing_is_a_divergence_that_theorem_23_understates():
    order, beta, sigma = 14, 0.0329, 6.23
    p, q = stats.norm(0, sigma), stats.norm(math.exp(-beta), sigma * math.exp(-beta))
    moment = integrate.quad(
        lambda x: math.exp(order * p.logpdf(x) + (1 - order) * q.logpdf(x)), -600, 600, limit=200
    )
    exact = math.log(moment[0]) / (order - 1)
    cost = SanitizerCost(beta, sigma, 0).rdp(np.array([order, 100.0]))
    assert cost[0] == pytest.approx(exact, rel=1e-6)
    assert cost[0] > 3 * 0.52
    assert cost[1] == math.inf


def check_run(group, case):
    mechanism, votes, answered = run_of(case)
    sanitizer = sanitizer_at(mechanism, votes.nb_classes, case["fixed_order"], case["beta"])
    assert_matches(group, sanitizer.realised_rdp(votes, answered), case["realised_rdp"])
    assert_matches(group, sanitizer.sensitivity(votes, answered), case["realised_smooth_sensitivity"])
    chances = mechanism.step_costs(votes, np.array([2.0])).answer_chance
    assert_matches(group, sanitizer.sensitivity(votes, chances), case["expected_smooth_sensitivity"])


@cases("runs_inline")
def test_whole_runs(case):
    check_run("runs_inline", case)


@needs_shared
@cases("runs_files")
def test_whole_runs_on_vote_files(case):
    check_run("runs_files", case)


@given(seed=st.integers(0, 10_000), classes=st.integers(2, 5), spread=st.sampled_from([0.02, 0.2, 2]))
def test_the_sensitivity_bounds_a_real_neighbour_and_is_smooth(seed, classes, spread):
    rng = np.random.default_rng(seed)
    mechanism = ConfidentGNMax(threshold=40, sigma1=8, sigma2=9, queries=20, max_answers=20)
    sanitizer = Sanitizer.planned(mechanism, classes, 1e-5)
    counts = rng.multinomial(60, rng.dirichlet(np.full(classes, spread), size=20))
    moved = counts.copy()
    for row in moved:  # one teacher changes all its votes
        row[rng.choice(np.flatnonzero(row))] -= 1
        row[rng.integers(classes)] += 1
    runs = [(VoteCounts(each), np.arange(20) % 3 > 0) for each in (counts, moved)]
    costs, sensitivities = (
        [measure(*run) for run in runs] for measure in (sanitizer.realised_rdp, sanitizer.sensitivity)
    )
    assert abs(costs[0] - costs[1]) <= min(sensitivities)
    assert max(sensitivities) <= math.exp(sanitizer.cost.beta) * min(sensitivities) * (1 + 1e-9)


@settings(max_examples=25)
@given(run=random_runs(kinds=(GNMax, ConfidentGNMax, InteractiveGNMax)), seed=st.integers(0, 99))
def test_the_sensitivity_is_finite_and_ignores_order(run, seed):
    mechanism, votes, answered = run
    sanitizer = sanitizer_at(mechanism, votes.nb_classes, order=5, beta=0.06)
    sensitivity = sanitizer.sensitivity(votes, answered)
    assert 0 <= sensitivity < math.inf
    assert sanitizer.sensitivity(*shuffle(votes, answered, seed)) == pytest.approx(sensitivity)


def test_the_parameters_follow_the_public_recipe():
    sanitizer, hoped = Sanitizer.planned(PAPER, 10, 1e-5), 3.92670120116 / 2
    order = 1 + 2 * math.log(1e5) / hoped
    assert (sanitizer.curve.order, sanitizer.cost.beta, sanitizer.cost.margin) == pytest.approx(
        (order, 0.3 / order, 2)
    )
    assert sanitizer.cost.rdp(np.array([order]))[0] == pytest.approx(hoped / 5)


def test_the_order_is_lowered_until_the_conditions_hold_or_sanitizing_is_refused():
    short = GNMax(sigma2=40, queries=10, max_answers=10)
    assert Sanitizer.planned(short, 2, 1e-5).curve.order < 40
    assert Sanitizer.planned(short, 2, 1e-5).curve.conditions() == (True, True)
    with pytest.raises(UserError, match="C5 and C6"):
        Sanitizer.planned(GNMax(sigma2=0.1, queries=10, max_answers=10), 10, 1e-5)


def test_the_figure_has_the_stated_centre_and_noise():
    sanitizer, noise = Sanitizer.planned(PAPER, 2, 1e-5), NoiseSource.insecure(0)
    run = VoteCounts(np.tile([[215, 35], [240, 10]], (320, 1))), np.arange(640) % 3 == 0
    order, scale = sanitizer.curve.order, sanitizer.sensitivity(*run) * sanitizer.cost.sigma
    bound = sanitizer.realised_rdp(*run) + 3.92670120116 / 10 + math.log(1e5) / (order - 1)
    figures = np.array([sanitizer.draw(*run, 1e-5, noise) for _ in range(200)])
    np.testing.assert_allclose(figures, figures.round(2))
    assert stats.kstest(figures - 0.005, stats.norm(bound + 2 * scale, scale).cdf).pvalue > 0.001
    assert stats.kstest(figures - 0.005, stats.norm(bound + 2 * scale, 2 * scale).cdf).pvalue < 0.001


@given(
    aggregator=st.sampled_from(["gnmax", "confident-gnmax"]),
    epsilon=st.floats(0.5, 8),
    teachers=st.integers(250, 2000),
    budgeted=st.booleans(),
)
def test_calibration_leaves_room_for_the_sanitized_epsilon(aggregator, epsilon, teachers, budgeted):
    budget = Budget.of(epsilon, 1e-5) if budgeted else None
    sizes = Sizes(nb_teachers=teachers, nb_classes=10, pool_rows=9000)
    mechanism = plan_mechanism(MechanismRequest(aggregator=aggregator, epsilon=epsilon), sizes, budget, True)
    costs = [mechanism.cost(), Sanitizer.planned(mechanism, 10, 1e-5).cost]
    assert 0.85 * epsilon < worst_case_epsilon(costs, 1e-5) <= epsilon
    assert budget is None or budget.admits(costs)


def test_it_is_opt_in_drawn_once_charged_and_shown_beside_the_worst_case(space):
    plain = space.report(**STATED)
    assert plain["sanitized_epsilon"] is None

    status, output = space.command(sanitize_epsilon=True, **STATED)
    assert status == 0, output
    release = space.run(sanitize_epsilon=True, **STATED)
    report = json.loads((release / "report.json").read_text())
    assert report["epsilon"] > plain["epsilon"]
    for text in (output, (release / "PRIVACY.md").read_text()):
        assert f"{report['sanitized_epsilon']:.2f}" in text
        assert f"{math.ceil(1000 * report['epsilon']) / 1000:.3f}" in text

    whole = files_in(release)
    shutil.rmtree(space.folder / "artifacts")
    assert files_in(space.run(sanitize_epsilon=True, **STATED)) == whole
    assert (
        space.report(sanitize_epsilon=True, delta=1e-8, **STATED)["sanitized_epsilon"]
        >= report["sanitized_epsilon"]
    )
    assert [entry["cost"]["kind"] for entry in space.entries()] == ["gaussian", "smooth-sensitivity"]


def test_lnmax_is_refused_before_any_training(space, capsys):
    assert not space.succeeds(aggregator="lnmax", sanitize_epsilon=True)
    assert "no sound smooth sensitivity" in capsys.readouterr().err
    assert not space.private("teachers/*")


def test_a_figure_that_would_be_useless_is_warned_of(space, capsys):
    space.run("LabelPublicData", sanitize_epsilon=True, nb_teachers=250, epsilon=1)
    output = capsys.readouterr().out
    assert output.index("above the worst case") < output.index("Drew the labels")
