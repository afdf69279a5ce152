"""Whether noisy figures and the curves' bands can be believed, over many draws of noise at epsilon 1."""

import sys
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from commands import fresh_folder
from figures import Table
from scipy.special import expit

from pipeline.gradient.flags import DpsgdFlags
from pipeline.methods import resolve, steps_of
from pipeline.outcomes.parts.metrics.base import ReportOptions
from pipeline.outcomes.risk import Risk
from pipeline.pate.flags import PateFlags
from pipeline.privacy.accounting.gdp import gdp_mu
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort, Partition

DRAWS, POPULATION, CUTOFF = 200, 1_000_000, 0.12
RISK, ASKED = Risk(("no", "yes"), positive=1), ReportOptions(cutoffs=(CUTOFF,))
FIGURES = ("auroc", "brier", "predicted_rate", "observed_rate", "calibration_slope", "calibration_intercept")
AT_CUTOFF = ("sensitivity", "specificity", "ppv", "npv", "flagged")
COUNTED = "`RunPATE --aggregator confident-gnmax`"
METHODS = {
    "`RunDPSGD`": (DpsgdFlags, {}),
    "`RunPATE`": (PateFlags, {}),
    COUNTED: (PateFlags, {"aggregator": "confident-gnmax"}),
}


def figures(keys: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    found = keys | keys["cutoffs"][0]
    return {name: (found[name], found[f"{name}_interval"]) for name in (*FIGURES, *AT_CUTOFF)}


def print_intervals() -> None:
    """The truth is the figure of a large population, from which each draw takes fresh rows."""
    rng = np.random.default_rng()
    risks = expit(rng.normal(-2.7, 1.25, POPULATION))
    outputs, y = np.column_stack([1 - risks, risks]), (rng.random(POPULATION) < risks).astype(np.int64)
    truth, columns = figures(RISK.metrics.assess(outputs, y, ASKED).keys), []
    for size in (1000, 10_000):
        units, found = Partition(np.arange(size), np.arange(size + 1)), []
        for rows in rng.integers(POPULATION, size=(DRAWS, size)):
            sums = NoisySums(gdp_mu(1, 1e-5), NoiseSource.from_os())
            counts = RISK.metrics.noisy_counts(outputs[rows], Cohort(units, y[rows], False), (), sums)
            found.append(figures(RISK.metrics.assess_counts(counts, ASKED).keys))
        columns.append(found)
    table = Table(
        "intervals",
        "Figure",
        "Truth",
        *(f"{what} at {size}" for size in ("1,000", "10,000") for what in ("Bias", "Covered")),
    )
    for name, (true, _) in truth.items():
        cells = []
        for found in columns:
            shown = [each[name] for each in found if each[name][0] is not None]
            bias, covered = np.mean(
                [(value - true, low <= true <= high) for value, (low, high) in shown], axis=0
            )
            cells += [f"{bias:+.3f}", f"{covered:.1%}" + f" of {len(shown)}" * (len(shown) < DRAWS)]
        table.add(f"`{name}`", f"{true:.3f}", *cells)


def curves(kind: Any, flags: dict[str, Any], noise: NoiseSource) -> pd.DataFrame:
    with fresh_folder() as folder, mock.patch.object(NoiseSource, "from_os", return_value=noise):
        steps = steps_of(resolve(kind(**flags, ledger_dir=str(folder / "ledgers"))))
        steps.pay()
        steps.publish(folder)
        return pd.read_csv(folder / "curves.csv")


def print_bands(data_dir: Path, draws: int) -> None:
    """The fit with no noise is the same method's."""
    files = {side: str(data_dir / "flchain" / f"{side}.csv") for side in ("private", "public", "test")}
    table = Table(
        "bands",
        "flchain",
        "Points covered",
        "Worst draw",
        "Columns called clear",
        "Of those, the wrong way round",
    )
    for title, (kind, own) in METHODS.items():
        flags = files | own | {"label": "died"}
        # Counted votes get the same number of answers, since a larger epsilon would buy more.
        exact = curves(
            kind, flags | ({} if title == COUNTED else {"epsilon": 10_000}), NoiseSource.none()
        ).points
        found = [curves(kind, flags, NoiseSource.from_os()) for _ in range(draws)]
        covered = [((each.low <= exact) & (exact <= each.high)).mean() for each in found]
        columns = [own for each in found for _, own in each.assign(exact=exact).groupby("column")]
        clear = [each.points @ each.exact < 0 for each in columns if each.effect.iloc[0] == "clear"]
        table.add(
            title,
            f"{np.mean(covered):.1%}",
            f"{min(covered):.1%}",
            f"{len(clear)} of {len(columns)}",
            sum(clear),
        )


if __name__ == "__main__":
    print_intervals()
    print_bands(Path(sys.argv[1]), 6 * int(sys.argv[2]))
