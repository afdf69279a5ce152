"""The mechanisms that turn private votes into public labels."""

from collections.abc import Mapping
from typing import Any

from pipeline.aggregation.base import Aggregator
from pipeline.aggregation.confident import ConfidentGNMax
from pipeline.aggregation.gnmax import GNMax
from pipeline.aggregation.interactive import InteractiveGNMax
from pipeline.aggregation.lnmax import LNMax
from pipeline.aggregation.soft import SoftVotes

AGGREGATORS: dict[str, type[Aggregator]] = {
    mechanism.name: mechanism
    for mechanism in (
        ConfidentGNMax,
        GNMax,
        LNMax,
        InteractiveGNMax,
        SoftVotes,
    )
}


def mechanism_from_json(stored: Mapping[str, Any]) -> Aggregator:
    parameters = {name: value for name, value in stored.items() if name != "aggregator"}
    return AGGREGATORS[stored["aggregator"]](**parameters)
