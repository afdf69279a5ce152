"""Flags that say how a model is scored."""

import difflib
from typing import Any

from models.release.publishing import Scoring
from models.runs.data import DataFlags
from models.runs.flags import items, listed, share, text
from pipeline.datasets.public_rows import PublicData
from pipeline.errors import UserError
from pipeline.reading.classes import event_class
from pipeline.reading.inputs import fingerprint, origin_of
from pipeline.reading.options import fold_name
from pipeline.reports.subgroups import Grouping, by_feature, by_text

MAX_SUBGROUPS = 20


class ReportFlags(DataFlags):
    positive = text(None, "The class that is the event, of two (default: the rarer one)")
    subgroups = items(None, "Columns by whose groups a risk score is also judged, such as race,gender")
    holdout = share(
        0.0, "Share of the private units set aside to score the model, with noise and no extra cost"
    ).within(0.01, 0.9)

    def subgroup_columns(self) -> list[str]:
        return list(dict.fromkeys(map(fold_name, listed(self.subgroups))))

    def report_key(self) -> list[Any]:
        """A group may come from a column of the test file that no artifact holds.

        The key names the release, so it leaves out the reading flags, which private rows may have prompted.
        """
        columns = self.subgroup_columns()
        return [self.positive, columns, fingerprint(origin_of(self.test)) if columns and self.test else None]

    def scoring(self, public: PublicData) -> Scoring:
        """Also called before the charge, so that a misspelt name costs nothing."""
        if public.label_range and (self.positive or self.subgroups):
            raise UserError("--positive and --subgroups are for two classes, not a number. Leave them out.")
        return Scoring(
            positive=event_class(self.positive, public.classes) if self.positive else None,
            groupings=[self._grouping(column, public) for column in self.subgroup_columns()],
        )

    def check_flags(self) -> None:
        super().check_flags()
        if len(self.subgroup_columns()) > MAX_SUBGROUPS:
            raise UserError(f"--subgroups takes up to {MAX_SUBGROUPS} columns.")

    def _grouping(self, name: str, public: PublicData) -> Grouping:
        if len(public.classes) != 2 or public.encoding.kind != "table":
            raise UserError("--subgroups is for a table with two classes. Leave it out.")
        if not (self.holdout or len(public.test_y)):
            raise UserError("--subgroups needs rows to score. Give --test or --holdout.")
        types = {column.name: column.type for column in public.encoding.columns}
        is_text = types.get(name, "category") == "category" and not self.holdout
        if is_text and (cells := self.source().test_cells(name, public)) is not None:
            return by_text(name, cells)
        if name in types:
            return by_feature(name, public, public.test_x)
        near = "".join(f" (the nearest is {each!r})" for each in difflib.get_close_matches(name, types, n=1))
        where = "that the model uses, as --holdout needs" if self.holdout else "of the test rows"
        raise UserError(f"--subgroups names {name!r}, which is not a column {where}{near}.")
