"""Bring the generated parts of the manual up to date: python docs/tools/generate.py

A page marks such a part with `<!-- generated: NAME -->` and `<!-- end -->`. NAME is a table in
benchmarks/figures.json, or one of `PARTS`.
"""

import json
import re
from pathlib import Path

import accuracy_chart
import flag_reference
import headlines
from tables import Figures, captioned

ROOT = Path(__file__).absolute().parents[2]
CHART = ROOT / "docs/images/accuracy.svg"
MARKED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PARTS = {
    "flags": lambda _: flag_reference.text(),
    "headline_accuracy": headlines.accuracy,
    "headline_risk_scores": headlines.risk_scores,
}


def pages() -> list[Path]:
    return [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def stored_figures() -> Figures:
    return json.loads((ROOT / "benchmarks/figures.json").read_text(encoding="utf-8"))


def up_to_date(page: str, figures: Figures) -> str:
    """Return the page's text with every generated part made afresh."""

    def part(marked: re.Match[str]) -> str:
        start, name, end = marked.groups()
        text = PARTS[name](figures) if name in PARTS else captioned(figures[name])
        return f"{start}{text}\n{end}"

    return MARKED.sub(part, page)


if __name__ == "__main__":
    figures = stored_figures()
    for path in pages():
        path.write_text(up_to_date(path.read_text(encoding="utf-8"), figures), encoding="utf-8")
    accuracy_chart.draw(figures, CHART)
