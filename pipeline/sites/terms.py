"""A study's terms in plain words, for the people who sign."""

import textwrap
from collections.abc import Sequence

from pipeline.accounting.epsilon_text import epsilon_text
from pipeline.datasets.public_rows import PublicData
from pipeline.messages import flag
from pipeline.reports.statement import METHOD_NAMES
from pipeline.sites.messages import Slot
from pipeline.sites.study import Study
from pipeline.storage.disk_space import size_text

CONTRIBUTIONS = {
    "pate": "teachers' votes",
    "dpsgd": "clipped gradients",
    "federated": "clipped model updates",
}
WIDTH = 100


def terms_text(study: Study, public: PublicData, epsilon: float, delta: float, costs: Sequence[str]) -> str:
    """`epsilon` is what the reader's own side works out, and `costs` what it means for their ledger."""
    flags, quorum, hub, encoding = study.flags, study.quorum, study.coordinator, public.encoding
    unit = (
        f"all rows that share a value of {flags['unit']!r}"
        if "unit" in flags
        else "one row, so a person with several rows is less protected"
    )
    span = public.label_range
    outcome = (
        f"a number from {span.low:g} to {span.high:g}" if span else f"one of {', '.join(public.classes)}"
    )
    inputs = f"the columns {', '.join(encoding.names)}" if encoding.kind == "table" else encoding.kind
    stated = " ".join(f"{flag(name)} {value}" for name, value in study.flags.items())
    slots = (
        Slot(study, number, kind, study.names[0])
        for number in range(len(study.rounds))
        for kind in ("bundle", "total")
    )
    curious = (
        ""
        if quorum.colluders
        else " Every site sees the noisy sums too, so with none allowed to collude, all must be trusted not to study them."
    )
    sections = {
        "What is made": [
            f"One model, by {METHOD_NAMES[study.method]}, that predicts {flags.get('label', 'the label')!r} ({outcome}) from {inputs}. The coordinator gets it, and may publish it.",
            f"Flags: {stated or 'the defaults'}.",
        ],
        "What leaves a site": [
            f"No row, row count or file name. In each of {len(study.rounds)} rounds, a sum of counts or "
            f"{CONTRIBUTIONS[study.method]} gets noise and is split into {quorum.count} encrypted shares. That is "
            f"{size_text(sum(slot.size for slot in slots))} in all.",
            f"The only thing that can be opened is a round's noisy sum over at least {quorum.needed} sites. Anyone who can read the exchange sees it.",
        ],
        "Who is trusted for what": [
            f"Privacy holds even if the coordinator and the exchange work against it, with up to {quorum.colluders} of the sites. It can fail if more sites join them.{curious}",
            f"Nobody is assumed to have rows at more than {quorum.sites_per_person} of the sites.",
            f"Up to {quorum.dropouts} sites may miss a round. Any party can spoil the model with wrong numbers, and the coordinator or more sites can stall it. The protocol has had no outside audit.",
        ],
        "What it costs each site": [
            f"Epsilon {epsilon_text(epsilon)} at delta {delta:g}, for {unit}. All of it is charged with the site's first message, even if the study never finishes.",
            *costs,
        ],
    }
    lines = [f"Study {study.fingerprint}"]
    for title, paragraphs in sections.items():
        indents = {
            "initial_indent": "  ",
            "subsequent_indent": "  ",
            "break_long_words": False,
            "break_on_hyphens": False,
        }
        lines += ["", title, *(textwrap.fill(each, WIDTH, **indents) for each in paragraphs)]  # type: ignore[arg-type]
    cards = [("coordinator", hub), *(("site", card) for card in study.sites)]
    lines += ["", "Cards. Check each fingerprint with its owner, by another channel"]
    return "\n".join([*lines, *(f"  {card.fingerprint}  {card.site} ({role})" for role, card in cards)])
