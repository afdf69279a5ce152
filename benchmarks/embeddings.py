"""Rows embedded a second, beside a plain transformers loop. Models are loaded before the clock starts."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from figures import Table

from models.features import Featurizer, hub, sentence_encoder
from models.features.names import USUAL_TEXT_MODEL
from pipeline.reading.encodings import Encoding

BACKBONE, SIDE, IMAGES, TEXTS, PLAIN_BATCH = "facebook/dinov2-small", 112, 384, 3072, 32
Embed = Callable[[Any], Any]


def plain(name: str, prepare: Embed) -> Embed:
    network = transformers.AutoModel.from_pretrained(name).eval()

    @torch.inference_mode()
    def embed(rows: Any) -> None:
        for start in range(0, len(rows), PLAIN_BATCH):
            network(**prepare(list(rows[start : start + PLAIN_BATCH])))

    return embed


def compare(table: Table, title: str, rows: Any, ours: Embed, theirs: Embed) -> None:
    def rate(embed: Embed) -> float:
        start = time.perf_counter()
        embed(rows)
        return len(rows) / (time.perf_counter() - start)

    own, other = np.median([(rate(ours), rate(theirs)) for _ in range(3)], axis=0)
    precision = "bfloat16" if hub.has_quick_bfloat16() else "float32"
    table.add(title, f"{own:.0f}", f"{other:.0f}", f"{own / other:.2f}", precision)


def main(data_dir: Path) -> None:
    table = Table("embeddings", "Rows", "Ours, a second", "Plain loop", "Ratio", "Our precision")
    images = np.random.default_rng(0).integers(256, size=(IMAGES, 32, 32, 3), dtype=np.uint8)
    size = {"size": {"shortest_edge": SIDE}, "do_center_crop": False}
    processor = transformers.AutoImageProcessor.from_pretrained(BACKBONE, **size)
    backbone = Featurizer.pretrained(f"{BACKBONE}@{SIDE}", Encoding(kind="images", shape=images.shape[1:]))
    theirs = plain(BACKBONE, lambda batch: processor(batch, return_tensors="pt"))
    compare(table, f"Images, dinov2-small at {SIDE}", images, backbone.embedded, theirs)

    if (path := data_dir / "banking77/private.csv").exists():
        texts = pd.read_csv(path).text.sample(TEXTS, random_state=0).tolist()
        tokenizer = transformers.AutoTokenizer.from_pretrained(USUAL_TEXT_MODEL)
        encoding = Encoding(kind="table", shape=(512,), texts=(("text", 512),))
        ours = sentence_encoder.embedder(Featurizer.pretrained(f"text:{USUAL_TEXT_MODEL}", encoding))
        theirs = plain(USUAL_TEXT_MODEL, lambda batch: tokenizer(batch, padding=True, return_tensors="pt"))
        compare(table, "banking77, all-MiniLM-L6-v2", texts, ours, theirs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
