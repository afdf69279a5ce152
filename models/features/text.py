"""Features of a table with text: its other columns' ramps, then each text column's embedding."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from models.features import Featurizer, ramps, sentence_encoder, tfidf
from models.features.names import TFIDF, ModelName
from pipeline.errors import UserError
from pipeline.reading.encodings import Encoding
from pipeline.reading.packed_text import unpacked

pretrained = sentence_encoder.pretrained


def fit(name: str, pool: np.ndarray, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Fit the ramps of any other columns, and the vocabulary if the text model is TF-IDF."""
    tensors = {}
    if any(column.type != "category" or column.categories for column in encoding.columns):
        table = dataclasses.replace(encoding, shape=(len(encoding.columns),), texts=())
        tensors = ramps.fit("ramps", pool[:, : table.shape[0]], table)[1]
    if ModelName.parse(name).model != TFIDF:
        return {}, tensors
    if len(pool) == 0:
        raise UserError("--text-model tfidf is fitted on public rows. Give --public or --test.")
    settings, own = tfidf.fit([text for column in unpacked(pool, encoding) for text in column])
    return settings, tensors | own


def transformer(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from encoded rows to rows x features."""
    embed = embedder(featurizer) if "words" in featurizer.settings else featurizer.embedded
    if "indicators" not in featurizer.tensors:
        return embed
    table = ramps.transformer(featurizer)
    width = len(featurizer.encoding.columns)
    return lambda x: np.hstack([table(x[:, :width]), embed(x)])


def embedder(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from encoded rows to their text columns' embeddings, side by side."""
    if "words" in featurizer.settings:
        embed = tfidf.embedder(featurizer)
    else:
        embed = sentence_encoder.embedder(featurizer)
    return lambda x: np.hstack([embed(column) for column in unpacked(x, featurizer.encoding)])
