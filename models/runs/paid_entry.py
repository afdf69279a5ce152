"""What a ledger's entry paid for, as a release folder. It needs no rows, private or public."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models.features import Featurizer
from models.features.rows import Rows
from models.gradient import NETWORKS
from models.gradient.settings import Descent, Newton
from models.gradient.steppers import Setup
from models.learners.learner import Learner
from models.release.migrations import with_first_columns
from models.release.publishing import Scoring, publish_model
from models.runs.gradient_steps import check_has_guarantee
from pipeline.datasets.public_rows import PublicData
from pipeline.errors import UserError
from pipeline.gradient.checkpoints import Checkpoint
from pipeline.gradient.statement import charged_statement
from pipeline.gradient.training import CHECKPOINT, checked_run_folder
from pipeline.label_range import REACH, SIDES, LabelRange
from pipeline.ledger.journal import Record
from pipeline.ledger.ledger import Ledger
from pipeline.messages import Announce
from pipeline.pate.draw import sanitized_key
from pipeline.pate.released_labels import ReleasedLabels
from pipeline.pate.statement import write_report
from pipeline.reading.encodings import Encoding
from pipeline.reports.scores.assessment import Assessment
from pipeline.reports.scores.numbers import NumberAssessment
from pipeline.reports.statement import Evidence, write_statement


@dataclass(frozen=True, kw_only=True)
class PaidEntry:
    ledger: Ledger
    entry: Record
    announce: Announce
    # From flags, for what the entry itself does not say.
    classes: tuple[str, ...]
    label_range: LabelRange | None
    own_model: Learner | None

    def write(self, folder: Path) -> None:
        if "study" in self.entry.get("settings", {}):
            raise UserError("That entry paid for this site's part in a study. Its coordinator has the model.")
        if "sanitized_epsilon" in self.entry:
            raise UserError(
                "That entry is a sanitized epsilon, which is written out with the entry of its labels."
            )
        (self._write_labels if "answers" in self.entry else self._write_model)(folder)

    def _write_labels(self, folder: Path) -> None:
        entries = [self.entry, *filter(None, [self.ledger.find(sanitized_key(self.entry))])]
        labels = ReleasedLabels.from_entries(entries, self.entry["delta"])
        answers, fewest = labels.answers, max(2, 1 + int(labels.answers.labelled()[1].max(initial=0)))
        size = None if answers.scores is None else answers.scores.shape[1]
        size = len(labels.recalibration["intercepts"]) if labels.recalibration else size
        public = self._public(
            Encoding(kind="vectors", shape=(1,)), size or max(fewest, len(self._stated_classes()))
        )
        span, nothing = public.label_range, np.empty((0, len(public.classes)))
        unscored = (
            NumberAssessment(span)
            if span
            else Assessment.of_test_rows(nothing, public.test_y, public.classes)
        )
        write_report(folder, labels, public, Evidence(unscored, knows_pool=False), {})

    def _write_model(self, folder: Path) -> None:
        ledger, entry = self.ledger, self.entry
        if not ledger.outcome(entry, "result"):
            raise UserError("That entry's training is not finished. Run its command again, which is free.")
        stored = checked_run_folder(ledger, entry)
        state, featurizer = Checkpoint(stored / CHECKPOINT).kept()[1], Featurizer.load(stored, "cpu")
        featurizer = with_first_columns(featurizer) if entry["format"] == 1 else featurizer
        public = self._public(featurizer.encoding, self._nb_outputs(featurizer, state["weights"]))
        setup = Setup(self._descent(), public, featurizer, entry["settings"].get("unit"))
        check_has_guarantee(entry, setup)
        scores, nothing = ledger.outcome(entry, "scores"), Rows(public.pool, featurizer)
        evidence = publish_model(
            folder, setup.release(state), public, nothing, nothing, Scoring(holdout=scores)
        )
        statement = charged_statement(entry, entry["delta"])
        write_statement(folder, statement, public, dataclasses.replace(evidence, knows_pool=False))

    def _descent(self) -> Descent:
        """As much of it as makes a model of the weights."""
        settings = self.entry["settings"]
        learner = Learner(settings["model"], settings.get("model_params", {}), choices=NETWORKS)
        if "model_source" in settings:
            if (
                not self.own_model
                or self.own_model.to_json("model")["model_source"] != settings["model_source"]
            ):
                raise UserError(
                    "That entry trained a module from your own file. Give --model "
                    f"FILE.py:{settings['model']}, with the file as it was then."
                )
            learner = dataclasses.replace(learner, file=self.own_model.file)
        kind = Newton if settings.get("optimizer") == "newton" else Descent
        return kind(model=learner, seed=settings["seed"], steps=1, sample_rate=1, clip=1, learning_rate=1)

    def _nb_outputs(self, featurizer: Featurizer, weights: np.ndarray) -> int:
        if weights.ndim == 2:
            return weights.shape[1]
        if self._descent().model.file:  # whose author may have fixed its shape
            if not (self._stated_range() or self._stated_classes()):
                raise UserError("For a module from your own file, give the run's --classes or --label-range.")
            return 1 if self._stated_range() else len(self._stated_classes())
        # A network's weights are one flat vector, which grows by the same amount with each class.
        two, three = (
            len(
                Setup(self._descent(), _without_rows(featurizer.encoding, ("",) * size), featurizer, None)
                .network()
                .weights
            )
            for size in (2, 3)
        )
        return 2 + (len(weights) - two) // (three - two)

    def _stated_classes(self) -> tuple[str, ...]:
        return tuple(self.entry.get("label", {}).get("classes", self.classes))

    def _stated_range(self) -> LabelRange | None:
        return (
            LabelRange.from_json(self.entry["label"]["range"]) if "label" in self.entry else self.label_range
        )

    def _public(self, encoding: Encoding, nb_outputs: int) -> PublicData:
        """Entries before format 3 do not name their classes, or a number's range."""
        if nb_outputs == 1:
            if (span := self._stated_range()) is None:
                self.announce(
                    f"Warning: without the run's --label-range, its two ends read as {-REACH:g} and "
                    f"{REACH:g}."
                )
            return _without_rows(encoding, SIDES, span or LabelRange(-REACH, REACH))
        if not (classes := self._stated_classes()):
            self.announce(
                "Warning: without the run's --classes, they are numbered from 0, in their sorted order."
            )
        elif len(classes) != nb_outputs:
            raise UserError(f"That entry has {nb_outputs} classes, and --classes lists {len(classes)}.")
        return _without_rows(encoding, classes or tuple(map(str, range(nb_outputs))))


def _without_rows(encoding: Encoding, classes: tuple[str, ...], span: LabelRange | None = None) -> PublicData:
    nothing = np.empty((0, *encoding.shape), np.uint8 if encoding.kind == "images" else np.float32)
    return PublicData(nothing, nothing, np.empty(0, np.int64), classes, encoding, label_range=span)
