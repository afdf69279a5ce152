"""The mechanisms that turn private votes into public labels."""

from collections.abc import Mapping
from typing import Any

from pipeline.pate.aggregators.base import Aggregator
from pipeline.pate.aggregators.confident import ConfidentGNMax
from pipeline.pate.aggregators.gnmax import GNMax
from pipeline.pate.aggregators.interactive import InteractiveGNMax
from pipeline.pate.aggregators.lnmax import LNMax
from pipeline.pate.aggregators.soft import SoftVotes

AGGREGATORS: dict[str, type[Aggregator]] = {
    each.name: each for each in (ConfidentGNMax, GNMax, LNMax, InteractiveGNMax, SoftVotes)
}


def mechanism_from_json(stored: Mapping[str, Any]) -> Aggregator:
    parameters = {name: value for name, value in stored.items() if name != "aggregator"}
    return AGGREGATORS[stored["aggregator"]](**parameters)
