"""A study's terms in plain words, for the people who sign."""

import textwrap
from collections.abc import Sequence

from pipeline.datasets.public_rows import PublicData
from pipeline.messages import flag
from pipeline.privacy.accounting.rounding import epsilon_text
from pipeline.release.statement import METHOD_NAMES, beyond_the_assumption
from pipeline.sites.messages import Slot
from pipeline.sites.study import Study
from pipeline.storage.disk_space import size_text

CONTRIBUTIONS = {"pate": "teachers' votes", "dpsgd": "clipped gradients", "federated": "clipped updates"}
SURVEYED = "Its first rounds count each column's values, with noise. The release has a table of those counts."
HELD_OUT = (
    "Its last rounds score the model on units that were held out, with noise, for all the sites together."
)
_wrapped = textwrap.TextWrapper(100, "  ", "  ", break_long_words=False, break_on_hyphens=False).fill


def terms_text(study: Study, public: PublicData, epsilon: float, delta: float, costs: Sequence[str]) -> str:
    """Return the terms as text.

    `epsilon` is what the reader's own side works out, and `costs` is what it means for their ledger.
    """
    unit = "one row. A person with several rows is less protected"
    if "unit" in study.flags:
        unit = f"all the rows that share a value of {study.flags['unit']!r}"
    price = (
        f"Epsilon {epsilon_text(epsilon)} at delta {delta:g}, for {unit}. All of it is charged with the "
        "site's first message, even if the study never finishes."
    )
    cards = [("coordinator", study.coordinator), *(("site", card) for card in study.sites)]
    sections = {
        "What is made": _model(study, public),
        "What leaves a site": _messages(study),
        "Who is trusted for what": _trust(study, epsilon, delta),
        "What it costs a site's budget": [price, *costs],
        "Cards: check each fingerprint with its owner, by another channel": [
            f"{card.fingerprint} {card.site} ({role})" for role, card in cards
        ],
    }
    texts = ("\n".join([title, *map(_wrapped, paragraphs)]) for title, paragraphs in sections.items())
    return "\n\n".join([f"Study {study.fingerprint}", *texts])


def _model(study: Study, public: PublicData) -> list[str]:
    encoding = public.encoding
    inputs = f"the columns {', '.join(encoding.names)}" if encoding.kind == "table" else encoding.kind
    paragraphs = [
        f"One model, by {METHOD_NAMES[study.method]}, that predicts {study.flags.get('label', 'the label')} "
        f"({public.outcome.description}) from {inputs}. Every party gets it, and may publish it."
    ]
    if "survey" in study.settings:
        paragraphs.append(SURVEYED)
    if "holdout" in study.settings:
        paragraphs.append(HELD_OUT)
    stated = (flag(name) if value is True else f"{flag(name)} {value}" for name, value in study.flags.items())
    paragraphs.append(f"Flags: {' '.join(stated) or 'the defaults'}")
    return paragraphs


def _messages(study: Study) -> list[str]:
    rounds = range(len(study.rounds))
    site = study.names[0]  # every site's messages have the same sizes
    size = sum(
        Slot(study, each, "bundle", site).size + Slot(study, each, "total", site).size for each in rounds
    )
    return [
        f"No row, row count or file name. In each round, of {len(rounds)}, a sum of counts or "
        f"{CONTRIBUTIONS[study.method]} gets noise and is split into {len(study.sites)} encrypted shares. "
        f"That is {size_text(size)} in all.",
        f"All that can be opened is a round's noisy sum over at least {study.quorum.needed} sites. Anyone "
        "who can read the exchange sees that.",
    ]


def _trust(study: Study, epsilon: float, delta: float) -> list[str]:
    colluding = "No site may collude with them, nor even study the noisy sums itself."
    if study.colluders:
        colluding = f"Up to {study.colluders} of the sites may collude with them. With more, it can fail."
    missing = f"Up to {study.dropouts} of the sites" if study.dropouts else "No site"
    return [
        f"Privacy does not rest on the coordinator or the exchange. {colluding}",
        f"It assumes that nobody has rows at more than {study.sites_per_person} of the sites. "
        + beyond_the_assumption(epsilon, delta, study.sites_per_person, len(study.sites)),
        f"{missing} may drop out of a round, or the study stalls. Any party can spoil the model with wrong "
        "numbers. The protocol has had no outside audit.",
    ]
