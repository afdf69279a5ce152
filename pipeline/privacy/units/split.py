"""Which private units are held out, and whose rows are whose. A unit's side depends on it and the seed."""

from dataclasses import dataclass

import numpy as np

from pipeline.privacy.units.clients import SimulatedClients, rows_by_unit
from pipeline.privacy.units.partition import Cohort, HashedRows, Partition, seeded_numbers


@dataclass(frozen=True)
class Split:
    """How the private rows form units, and which share of those units is held out."""

    has_unit: bool
    simulated: SimulatedClients | None = None  # then a client is the unit
    holdout: float = 0.0
    seed: int = 0

    def training_rows(self, private: HashedRows) -> np.ndarray:
        """Return a mask of the rows whose units are not held out."""
        if not self.holdout:
            return np.ones(len(private.y), dtype=bool)
        if self.simulated is None:
            return self._trains(private.unit_hashes)
        clients = self.simulated.rows(private)
        client_trains = self._trains(np.arange(len(clients)).astype("S8"))
        kept = np.empty(len(private.y), dtype=bool)
        kept[clients.rows] = np.repeat(client_trains, clients.sizes)
        return kept

    def cohort(self, private: HashedRows, kept: np.ndarray | None = None) -> Cohort:
        """Group the rows by unit: all of them, or only those in the mask `kept`."""
        if self.simulated:
            units = self.simulated.rows(private)
        elif self.has_unit:
            units = rows_by_unit(private)[0]
        else:  # in order of content, so that the order of the file changes nothing
            units = Partition(np.argsort(private.row_hashes), np.arange(len(private.y) + 1))
        if kept is not None:
            units = units.only(kept)
        return Cohort(units.without_empty(), private.y, bool(self.simulated or self.has_unit))

    def _trains(self, hashes: np.ndarray) -> np.ndarray:
        return seeded_numbers(hashes, f"holdout {self.seed}") / 2.0**64 >= self.holdout
