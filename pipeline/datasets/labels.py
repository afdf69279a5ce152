"""A user's labels as classes or as numbers. What they can be comes from flags and public files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.datasets.missing_codes import PRIVATE_ROWS, PRIVATE_SHARE, refuse_likely, suspects
from pipeline.datasets.settings import NO_CLASSES, OwnFiles
from pipeline.errors import UserError
from pipeline.label_range import SIDES, LabelRange
from pipeline.messages import Announce
from pipeline.reading.base import Loaded
from pipeline.reading.classes import UNKNOWN, class_list, classes_in, match_labels
from pipeline.reading.encodings import Column, Encoding

OUTSIDE_SHARE = 0.05


@dataclass(frozen=True)
class Labels:
    files: OwnFiles
    classes: tuple[str, ...]
    span: LabelRange | None
    encoding: Encoding

    @classmethod
    def of(
        cls,
        files: OwnFiles,
        encoding: Encoding,
        stated: Sequence[str],
        span: LabelRange | None,
        test: Loaded | None,
    ) -> Self:
        if span:
            return cls(files, SIDES, span, encoding)
        if stated:
            return cls(
                files, class_list(stated, "--classes" if files.classes else "--schema"), None, encoding
            )
        if not test:
            raise UserError(f"{NO_CLASSES} For a label that is a number, give --label-range instead.")
        if advice := _advice(test.labels or (), encoding):
            raise UserError(f"{advice}\nIf its values are classes, list them with --classes.")
        codes = encoding.missing_codes(files.roles.label or "")
        return cls(files, classes_in(test, str(files.test), codes), None, encoding)

    def read(
        self, loaded: Loaded, name: str, announce: Announce, *, is_private: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's label, and whether it has one."""
        if self.span:
            values = self._numbers(loaded, self.span, name, announce, is_private)
            return self.span.scores(np.nan_to_num(values), pulled_in=is_private), ~np.isnan(values)
        try:
            y = match_labels(
                loaded, self.classes, drop_unknown=self.files.drop_unknown_labels, is_private=is_private
            )
        except UserError as error:
            if _advice(loaded.labels or (), self.encoding) is None:
                raise
            advice = (
                "The label looks like a quantity. To predict it as a number, give --label-range LOW,HIGH."
            )
            raise UserError(f"{advice}\n{str(error).splitlines()[0]}") from None
        return y, y != UNKNOWN

    def _numbers(
        self, loaded: Loaded, span: LabelRange, name: str, announce: Announce, is_private: bool
    ) -> np.ndarray:
        from pipeline.reading.quantities import label_values

        files, label = self.files, self.files.roles.label or "y"
        codes = self.encoding.missing_codes(label)
        values = label_values(
            loaded, label, span, files.options, codes, drop_unknown=files.drop_unknown_labels
        )
        alone = Encoding(kind="table", shape=(1,), columns=(Column(label, "number"),))
        fewest = max(PRIVATE_ROWS, PRIVATE_SHARE * len(values)) if is_private else 0
        found = suspects(alone, values[:, None], files.roles.not_missing)
        refuse_likely(
            [each for each in found if each.rows >= fewest and not span.low <= float(each.code) <= span.high],
            name,
            is_private=is_private,
        )
        outside = float(np.mean((values < span.low) | (values > span.high)))
        words = f"{outside:.0%} of the labels in {name} are outside the range {span.low:g} to {span.high:g}"
        if outside > 0.5:
            raise UserError(f"{words}. Check --label-range, and the label's unit.")
        if outside > OUTSIDE_SHARE:
            effect = " (private), and are pulled in to it" if is_private else ", where no prediction goes"
            announce(f"Warning: {words}{effect}.")
        return values


def _advice(labels: Collection[str], encoding: Encoding) -> str | None:
    from pipeline.reading.quantities import quantity_advice

    return quantity_advice(set(labels), is_table=encoding.kind == "table")
