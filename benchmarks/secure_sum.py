"""Time and bytes of one secure sum through a folder. The parties take turns in this process."""

import contextlib
import statistics
import time
from pathlib import Path

import numpy as np
from commands import fresh_folder
from figures import Table

from pipeline.messages import silent
from pipeline.privacy.vectors import Vectors
from pipeline.sites.coordinator import Coordinator
from pipeline.sites.exchange import Exchange
from pipeline.sites.keys import Keys
from pipeline.sites.messages import Mailbox
from pipeline.sites.site import Site
from pipeline.sites.study import Study
from pipeline.sites.waiting import Awaiting, Waiting
from pipeline.storage.disk_space import size_text


class NoLedger:
    """Made-up vectors need no charge."""

    kept = b""

    def bundle(self, number, draw, announce):
        self.kept = self.kept or draw()
        return self.kept

    def promised(self, number, listed, announce):
        return listed


def one_round(folder: Path, count: int, size: int) -> tuple[float, float, int, int]:
    hub, *sites = (Keys.enrolled(folder / "keys", f"party{number}") for number in range(count + 1))
    assumed = {"dropouts": 0, "colluders": 1, "sites_per_person": 1}
    terms = {"method": "dpsgd", "flags": {}, "settings": {}, "inputs": {}, "rounds": (size,)}
    study = Study(coordinator=hub.card, sites=tuple(keys.card for keys in sites), **assumed, **terms)
    seconds, charges = dict.fromkeys((*sites, hub), 0.0), {keys: NoLedger() for keys in sites}
    vectors, exchange = Vectors.of(np.ones((1, size))), folder / "exchange"
    for keys in [*seconds] * 2:
        common = {"mailbox": Mailbox(Exchange(str(exchange))), "waiting": Waiting(0, silent), "mu": 0.3}
        kind, own = (Coordinator, {"patience": 0}) if keys is hub else (Site, {"charge": charges[keys]})
        began = time.perf_counter()
        with contextlib.suppress(Awaiting):
            kind(study=study, keys=keys, **common, **own).noisy_sum(vectors, 1, 0.3, 1)
        seconds[keys] += time.perf_counter() - began
    assert (exchange / "round-001.sum").exists()
    sent, whole = (sum(path.stat().st_size for path in exchange.glob(name)) for name in ("*.party1", "*"))
    return statistics.median(seconds[keys] for keys in sites), seconds[hub], sent, whole


def main() -> None:
    table = Table(
        "secure_sum",
        "Sites",
        "Values",
        "A site's time",
        "The coordinator's",
        "A site posts",
        "In the exchange",
    )
    for size in (500, 100_000):
        for count in (3, 10, 50):
            with fresh_folder() as folder:
                site, hub, sent, whole = one_round(folder, count, size)
            table.add(count, f"{size:,}", f"{site:.2f} s", f"{hub:.2f} s", size_text(sent), size_text(whole))


if __name__ == "__main__":
    main()
