"""Whether a model is any use, in words. A risk score is judged by its ranking and its Brier score."""

from collections.abc import Mapping
from typing import Any

from pipeline.messages import first_few
from pipeline.outcomes.scores.intervals import WIDEST, is_too_few

LOW_RECALL = 0.2
RARE = 0.35  # below this rate, always answering "no" is accurate enough to mislead
RATE_TOLERANCE = 0.15
USEFUL_AUROC = 0.7


def is_risk_score(scores: Mapping[str, Any]) -> bool:
    """Say whether one of two classes is so rare that accuracy would mislead."""
    rate = scores["observed_rate"]
    return rate is not None and 0 < min(rate, 1 - rate) < RARE


def verdict(scores: Mapping[str, Any], commonest: str, noun: str) -> dict[str, object]:
    """Return the report's keys for the measure to judge by, whether it beats its baseline, and findings.

    `commonest` names the commonest class, and `noun` is what the findings call the model.
    """
    if scores["accuracy"] is None:
        return {"judged_by": None, "beats_baseline": None, "findings": []}
    if is_risk_score(scores):
        failings = _risk_failings(scores, noun)
        findings = failings + drift(scores, noun)
        return {"judged_by": "auroc", "beats_baseline": not failings, "findings": findings}
    beats = scores["accuracy_interval"][0] > scores["majority_baseline"]
    findings = [] if beats else [_no_better(scores, commonest, noun)]
    findings += _missed_classes(scores, noun) + drift(scores, noun)
    return {"judged_by": "accuracy", "beats_baseline": beats, "findings": findings}


def _risk_failings(scores: Mapping[str, Any], noun: str) -> list[str]:
    if scores["auroc"] is None:
        return [f"Too few events were scored to judge the {noun}."]
    failings = []
    low, high = scores["auroc_interval"]
    if low <= 0.5 and (high >= USEFUL_AUROC or high - low > WIDEST["auroc"]):
        return [f"Too few events were scored to judge the {noun}: its AUROC may be {low:.2f} to {high:.2f}."]
    if low <= 0.5:
        failings.append(
            f"The {noun}'s ranking (AUROC {scores['auroc']:.3f}) is, allowing for chance, "
            "no better than a coin toss."
        )
    if scores["brier"] >= scores["brier_baseline"]:
        failings.append(
            f"The {noun}'s risks (Brier score {scores['brier']:.4f}) are no better than giving every row "
            f"the observed rate ({scores['brier_baseline']:.4f})."
        )
    return failings


def drift(scores: Mapping[str, Any], noun: str) -> list[str]:
    """Return a finding if the mean risk is off the observed rate by more than chance and a tolerance."""
    predicted = scores["predicted_rate"]
    observed = scores["observed_rate"]
    if predicted is None or observed is None:
        return []
    low, high = scores["observed_rate_interval"]
    if low <= predicted <= high or abs(predicted - observed) <= RATE_TOLERANCE * observed:
        return []
    return [
        f"The {noun}'s risks are too {'high' if predicted > observed else 'low'}: they average "
        f"{predicted:.1%}, where {observed:.1%} is observed."
    ]


def _no_better(scores: Mapping[str, Any], commonest: str, noun: str) -> str:
    allowing = ", allowing for chance," if scores["accuracy"] > scores["majority_baseline"] else ""
    return (
        f"The {noun}'s accuracy ({scores['accuracy']:.1%}) is{allowing} no better than the majority-class "
        f"baseline of always answering {commonest!r} ({scores['majority_baseline']:.1%})."
    )


def _missed_classes(scores: Mapping[str, Any], noun: str) -> list[str]:
    findings = []
    recalls = {name: recall for name, recall in scores["recall"].items() if recall is not None}
    for how_many, names in (
        ("none", [name for name, recall in recalls.items() if recall == 0]),
        (f"under {LOW_RECALL:.0%}", [name for name, recall in recalls.items() if 0 < recall < LOW_RECALL]),
    ):
        if names:
            more = f" and {len(names) - 10} more" if len(names) > 10 else ""
            findings.append(
                f"The {noun} finds {how_many} of the test rows of class "
                f"{', '.join(map(repr, names[:10]))}{more}."
            )
    return findings


def precision_text(report: Mapping[str, Any], measure: str) -> str:
    """Say in words what the intervals of a report like this one will let a reader tell."""
    scored_on = report["scored_on"]
    interval = report[f"{measure}_interval"]
    if is_too_few(measure, interval, scored_on):
        return "too few rows are scored for any figure to mean much"
    name = {"auroc": "AUROC", "r2": "R²", "c_index": "C"}.get(measure, measure)
    groups = report["subgroups"] or ()
    said = [f"{name} to within {(interval[1] - interval[0]) / 2:.2g}"]
    intervals = {f"{each['column']} {each['value']}": each["auroc_interval"] for each in groups}
    widths = []
    few = []
    for group, limits in intervals.items():
        if not is_too_few("auroc", limits, scored_on):
            widths.append(limits[1] - limits[0])
        elif not group.endswith(")"):  # as (other) and (missing) do
            few.append(f"({group})")
    if widths:
        said.append(f"groups to within {max(widths) / 2:.2g}")
    if few:
        said.append(f"too few in {first_few(few)}")
    return "; ".join(said)
