"""The pages' charts, as SVG. No user's text goes through matplotlib, which would read `$` as maths."""

import io
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

BLUE = "#2a6099"
ORANGE = "#b3541e"
GREEN = "#3b7d4f"
OTHER_COLORS = ("#7b4fa3", "#a8325e", "#1d8a8a", "#8a7a1d")
MAX_TICKS = 10
MAX_BARS = 40


def top_counts_chart(top: np.ndarray, nb_teachers: int, threshold: float | None) -> str:
    """Draw a histogram of the votes that each pool row's top class got."""
    axes = _axes("Votes for the top class", "Pool rows")
    width = math.ceil((nb_teachers + 1) / MAX_BARS)  # whole votes, or some bars would hold more values
    axes.hist(top, bins=np.arange(nb_teachers + 0.5, -width - 0.5, -width)[::-1].tolist(), color=BLUE)
    if threshold is not None:
        axes.axvline(threshold, color=ORANGE, linestyle="--", label=f"Threshold, {threshold:g}")
        axes.legend(frameon=False)
    axes.set_xlim(left=0)
    return _svg(axes)


def teacher_accuracy_chart(accuracies: Sequence[float]) -> str:
    """Draw a histogram of the teachers' accuracies."""
    axes = _axes("Accuracy on the test rows", "Teachers")
    axes.hist(accuracies, bins=min(20, len(set(accuracies))), color=BLUE)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _svg(axes)


def cost_chart(queries: Sequence[int], worst_case: Sequence[float], data_dependent: Sequence[float]) -> str:
    """Draw both epsilons against the number of queries."""
    axes = _axes("Queries asked", "Epsilon")
    axes.plot(queries, worst_case, ".-", color=ORANGE, label="Worst case")
    axes.plot(queries, data_dependent, ".--", color=BLUE, label="Data-dependent")
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.legend(frameon=False)
    return _svg(axes)


def answers_chart(curve: Sequence[Mapping[str, float]], file_type: str) -> bytes:
    """Draw the expected epsilon against the expected answers, and return an image file's content."""
    axes = _axes("Queries answered, on average", "Data-dependent epsilon (private)", height=3.2)
    content = io.BytesIO()
    answered = [each["expected_answered"] for each in curve]
    epsilons = [each["expected_epsilon"] for each in curve]
    axes.plot(answered, epsilons, color=BLUE)
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.figure.figure.savefig(content, format=file_type, dpi=200)
    return content.getvalue()


def comparison_chart(
    across: str, measure: str, curves: Mapping[str, Mapping[Any, Sequence[float]]], baseline: float | None
) -> str:
    """Draw each curve's median and range.

    A curve has the scores at each position, or at None if the axis does not apply to it.
    """
    axes = _axes(across, measure, height=2.7 + 0.2 * len(curves))
    styles = zip(itertools.cycle((BLUE, ORANGE, GREEN, *OTHER_COLORS)), itertools.cycle("os^Dv"))
    for (name, scores), (color, marker) in zip(curves.items(), styles, strict=False):
        positions = sorted(scores)
        low, middle, high = np.transpose([np.quantile(scores[at], [0, 0.5, 1]) for at in positions])
        if positions == [None]:
            axes.axhline(middle[0], color=color, label=name)
            axes.axhspan(low[0], high[0], color=color, alpha=0.15, linewidth=0)
            continue
        axes.plot(positions, middle, color=color, marker=marker, markersize=4, label=name)
        axes.fill_between(positions, low, high, color=color, alpha=0.15, linewidth=0)
        for at in positions:
            axes.plot([at] * len(scores[at]), scores[at], ".", color=color, markersize=3, alpha=0.6)
    if baseline is not None:
        axes.axhline(baseline, color="grey", linestyle="--", label="No privacy")
    ticks = sorted({float(f"{at:.3g}") for scores in curves.values() for at in scores if at is not None})
    if ticks[0] > 0:
        axes.set_xscale("log")
        gap = (ticks[-1] / ticks[0]) ** (1 / MAX_TICKS)
        spaced = ticks[:1]
        for tick in ticks:
            if tick > spaced[-1] * gap:
                spaced.append(tick)
        ticks = spaced
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    if measure == "Accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.figure.legend(frameon=False, loc="outside lower center")
    return _svg(axes)


def _axes(across: str, up: str, height: float = 2.7) -> Axes:
    axes = Figure(figsize=(4.4, height), layout="constrained").add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Axes) -> str:
    text = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "pate"}):
        axes.figure.figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    svg = text.getvalue()
    return svg[svg.index("<svg") :]
