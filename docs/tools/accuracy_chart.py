"""The chart of accuracy against epsilon on MNIST, beside the papers' points."""

import hashlib
import json
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from tables import Figures, records


def stamp(figures: Figures) -> str:
    """Return a digest of the figures that the chart shows. The file holds it, so staleness can be seen."""
    shown = [figures[name]["rows"] for name in ("curve", "papers")]
    return hashlib.sha256(json.dumps(shown).encode()).hexdigest()[:16]


def percent(text: str) -> float:
    return float(text.removesuffix("%"))


def draw(figures: Figures, path: Path) -> None:
    chart = Figure(figsize=(7, 4), layout="constrained")
    axes = chart.subplots()
    points = records(figures["curve"])
    for method in dict.fromkeys(point["Method"] for point in points):
        own = [point for point in points if point["Method"] == method]
        epsilons = [float(point["ε"]) for point in own]
        medians, worst = ([percent(point[name]) for point in own] for name in ("Median", "Worst draw"))
        (line,) = axes.plot(epsilons, medians, marker="o", label=method)
        axes.fill_between(epsilons, worst, medians, color=line.get_color(), alpha=0.15, linewidth=0)
    for paper in records(figures["papers"]):
        if paper["Experiment"] in ("MNIST, 2017", "MNIST, 2018"):
            place = float(paper["Published ε"]), percent(paper["Published accuracy"])
            axes.plot(*place, "k*", markersize=10)
            year = paper["Experiment"][-4:]
            axes.annotate(f"Paper, {year}", place, xytext=(8, -3), textcoords="offset points")
    ticks = [0.02, 0.05, 0.1, 0.25, 0.5, 1, 2]
    axes.set(xscale="log", xlim=(0.015, 5.5), ylim=(86, 100.3), ylabel="Accuracy on MNIST (%)")
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.minorticks_off()
    axes.set_xlabel("Epsilon: worst-case for the lines, and data-dependent for the papers")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "accuracy"}):
        chart.savefig(path, metadata={"Date": None, "Creator": None, "Description": stamp(figures)})
