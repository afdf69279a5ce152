"""Budgets, and composition across runs."""

import math
import multiprocessing
import shutil

import pytest
from dp_accounting import ComposedDpEvent, GaussianDpEvent, LaplaceDpEvent, SelfComposedDpEvent
from dp_accounting.pld import PLDAccountant
from dp_accounting.rdp import RdpAccountant
from hypothesis import given
from hypothesis import strategies as st
from workspace import finish

from pipeline.errors import UserError
from pipeline.pate.aggregators import AGGREGATORS
from pipeline.pate.aggregators.planning import plan_mechanism
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.costs import GaussianCost, LaplaceCost
from pipeline.privacy.accounting.gdp import gdp_mu
from pipeline.privacy.ledger.folder import LedgerFolder
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.privacy.ledger.recognition import DataIdentity

MNIST = Sizes(nb_teachers=250, nb_classes=10, pool_rows=9000)
LABELS = "LabelPublicData"


def events(entries):
    return ComposedDpEvent(
        [
            GaussianDpEvent(1 / cost["mu"])
            if cost["kind"] == "gaussian"
            else SelfComposedDpEvent(LaplaceDpEvent(cost["scale"]), cost["count"])
            for cost in (entry["cost"] for entry in entries)
        ]
    )


@given(total=st.floats(0.05, 50), mu=st.floats(0.001, 3), scale=st.floats(5, 5000))
def test_the_filter_is_renyi_accounting_at_its_one_order(total, mu, scale):
    budget, costs = Budget.of(total, 1e-5), [GaussianCost(mu), LaplaceCost(scale, 20)]
    reference = RdpAccountant([budget.order]).compose(events([{"cost": cost.to_json()} for cost in costs]))
    assert total - budget.room(costs) == pytest.approx(reference.get_epsilon(0.98e-5))


@given(total=st.floats(0.05, 50), share=st.floats(0, 0.8))
def test_what_is_said_to_be_left_fits_and_no_more(total, share):
    budget, spent = Budget.of(total, 1e-5), [GaussianCost(share * gdp_mu(total, 1e-5))]
    left = budget.epsilon_left(spent)
    assert budget.admits([*spent, GaussianCost(gdp_mu(left * 0.999, 1e-5))])
    assert not budget.admits([*spent, GaussianCost(gdp_mu(left * 1.001, 1e-5))])


@pytest.mark.parametrize("aggregator", AGGREGATORS)
@pytest.mark.parametrize("total", [0.1, 1, 8])
def test_a_run_as_large_as_the_budget_is_calibrated_to_fit(aggregator, total):
    budget = Budget.of(total, 1e-5)
    cost = plan_mechanism(MechanismRequest(aggregator=aggregator, epsilon=total), MNIST, budget).cost()
    assert 0.99 * total < RdpAccountant([budget.order]).compose(cost.event()).get_epsilon(1e-5) <= total


def test_every_release_from_one_data_set_composes(space):
    space.run(LABELS, epsilon=3)
    space.run(LABELS, epsilon=3, draw=1)
    space.run(LABELS, epsilon=3, aggregator="lnmax")
    space.run(LABELS, epsilon=3, nb_teachers=10, anyway=True)
    shutil.rmtree(space.folder / "artifacts")
    shutil.copytree(space.folder / "data/mnist", space.folder / "copy/fashion-mnist")
    space.run(LABELS, epsilon=3, dataset="fashion-mnist", data_dir="copy")
    space.write_private(space.x[1:], space.y[1:])
    space.run(LABELS, epsilon=3, draw=2)

    entries = Ledger(space.folder / "data/ledgers/mnist").records("entry")
    assert len(entries) == len(space.entries()) == 6
    total = PLDAccountant().compose(events(entries)).get_epsilon(1e-5)
    shown = f"{math.ceil(1000 * total) / 1000:.3f} at delta 1e-05 over 6 charges (informative"
    assert shown in space.command(epsilon=3, draw=2)[1]
    status, listing = space.command("ShowLedger", defaults={})
    assert status == 0
    assert shown in listing
    assert (listing.count("confident-gnmax"), listing.count("lnmax")) == (5, 1)


def test_a_budget_is_remembered_and_refuses_before_any_training(space):
    assert 18 < space.report(budget=20)["epsilon"] < 20
    shutil.rmtree(space.folder / "artifacts")

    status, output = space.command(draw=1, epsilon=2, nb_teachers=30)
    assert status == 1
    assert "could overrun the budget of 20" in output
    assert "left" in output
    assert "Traceback" not in output
    assert not space.private("teachers/*")

    status, output = space.command(student="supervised")
    assert status == 0
    assert "no new charge" in output
    assert "the guarantee is the budget" in output
    assert len(space.entries()) == 1


def test_a_budget_counts_earlier_entries_even_when_all_is_cached(space, capsys):
    release = space.run()
    assert not space.succeeds(budget=10)
    assert "Earlier runs" in capsys.readouterr().err
    assert space.run(budget=25) == release

    assert not space.succeeds(LABELS, draw=1)
    left = capsys.readouterr().err.split("run at epsilon ")[1].split(". ")[0]
    assert not space.succeeds(LABELS, epsilon=float(left) + 0.01)
    assert space.succeeds(LABELS, epsilon=left)
    assert len(space.entries()) == 2


@pytest.mark.parametrize("other", [{"budget": 30}, {"budget": 10}, {"budget": 25, "delta": 1e-3}])
def test_a_budget_cannot_change(space, capsys, other):
    space.run(budget=25)
    assert not space.succeeds(**other)
    assert "cannot change" in capsys.readouterr().err
    assert space.succeeds(budget="25.0")


def test_a_refused_first_run_still_sets_the_budget(space):
    assert not space.succeeds(budget=5)
    assert not space.succeeds()
    assert not space.entries()


def test_seeded_noise_and_budgets_exclude_each_other(space, capsys):
    with pytest.raises(UserError, match="refused under a budget"):
        space.task(budget=25, insecure_noise_seed=0)
    space.run(LABELS, budget=100, name="kept")
    assert not space.succeeds(insecure_noise_seed=0, name="kept")
    assert "refused under a budget" in capsys.readouterr().err
    space.run(LABELS, insecure_noise_seed=0, name="void")
    assert not space.succeeds(budget=100, name="void")
    assert "no budget can be kept" in capsys.readouterr().err


def test_two_commands_racing_for_the_last_of_a_budget_cannot_both_win(space):
    space.run("CountVotes")
    racers = [space.start(budget=20, draw=draw) for draw in (1, 2)]
    results = sorted(finish(racer) for racer in racers)
    assert [status for status, _ in results] == [0, 1], results
    assert "could overrun" in results[1][1]
    assert len(space.entries()) == len(space.releases()) == 1


def spend(ledgers, key, start):
    start.wait()
    try:
        with ledgers.locked(DataIdentity(digest="1", name="d"), print) as ledger:
            if not ledger.has_budget(Budget.of(1, 1e-5)):
                ledger.set_budget(Budget.of(1, 1e-5))
            ledger.commit([key], GaussianCost(0.14), insecure=False, content={})
    except UserError:
        pass


def test_many_processes_at_once_get_exactly_what_fits(tmp_path):
    context, ledgers = multiprocessing.get_context("fork"), LedgerFolder(folder=tmp_path)
    start = context.Barrier(12)
    racers = [context.Process(target=spend, args=(ledgers, str(key), start)) for key in range(12)]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join(60)
    assert {racer.exitcode for racer in racers} == {0}
    # The filter holds mu = 0.247, and (0.247 / 0.14)^2 = 3.1.
    assert len(ledgers.ledgers()[0].entries()) == 3


@pytest.mark.parametrize("task", ["RunPATE", "ShowLedger"])
def test_a_damaged_ledger_stops_even_a_cached_run(space, task):
    space.run()
    (space.folder / "data/ledgers/mnist/000002.json").write_text("")
    status, output = space.command(task)
    assert status == 1
    assert "ledger is damaged" in output
    assert "Traceback" not in output
    assert len(space.releases()) == 1


def test_show_ledger_with_nothing_to_show(space):
    assert "no ledgers" in space.command("ShowLedger")[1]
    status, output = space.command("ShowLedger", name="absent")
    assert (status, "no ledger named absent" in output) == (1, True)
