"""Scoring a model on the held-out private units."""

from pathlib import Path

from models.publishing import held_out_counts
from models.release import Release
from pipeline.datasets import PrivateData, PublicData
from pipeline.drawing import Drawing
from pipeline.files import write_json
from pipeline.noisy_sum import NoisySums
from pipeline.risk.holdout import Counts, scored_once
from pipeline.risk.split import Split
from pipeline.training.charging import Training
from tasks.base import Inputs
from tasks.flags.release import ReleaseFlags
from tasks.flags.report import HOLDOUT_FILE
from tasks.terminal import progress


def score_holdout(
    flags: ReleaseFlags,
    inputs: Inputs,
    paid: Drawing | Training,
    release: Release,
    split: Split,
    folder: Path,
    model: str = "",
) -> None:
    """`model` tells apart the models that one charge can give."""

    def count(sums: NoisySums) -> Counts:
        progress("Scoring on the held-out units")
        private, public = PrivateData.load(inputs["private"].folder), PublicData.load(inputs["public"].folder)
        return held_out_counts(release, private, public, split, flags.subgroup_columns(), sums)

    entry = paid.stored_entry()
    assert entry is not None
    counts = scored_once(paid.shelf, paid.data, entry, model, flags.insecure_noise_seed, count)
    write_json(folder / HOLDOUT_FILE, {"counts": counts})
