"""Embedding texts by their words' weights. The words and the directions come from public rows alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from models.features import Featurizer, unit_rows
from pipeline.errors import UserError

MAX_WORDS, DIRECTIONS = 20_000, 256


def fit(texts: Sequence[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    from sklearn.utils.extmath import randomized_svd

    counter = _counter(min_df=2, max_features=MAX_WORDS)
    try:
        counts = counter.fit_transform(texts)
    except ValueError:
        raise UserError(
            "The public texts share no words, so --text-model tfidf has none. Give more rows."
        ) from None
    rarity = np.log((1 + len(texts)) / (1 + counts.getnnz(axis=0))) + 1
    weighted = counts.sqrt().multiply(rarity).tocsr()
    weighted = weighted.multiply(1 / np.sqrt(weighted.multiply(weighted).sum(axis=1)).clip(min=1e-9)).tocsr()
    axes = randomized_svd(weighted, min(DIRECTIONS, *weighted.shape), random_state=0)[2].T
    return {"words": counter.get_feature_names_out().tolist()}, {
        "word_vectors": (rarity[:, None] * axes).astype(np.float32)
    }


def embedder(featurizer: Featurizer) -> Callable[[Sequence[str]], np.ndarray]:
    counter = _counter(vocabulary=featurizer.settings["words"])
    return lambda texts: unit_rows(counter.transform(texts).sqrt() @ featurizer.tensors["word_vectors"])


def _counter(**options: Any) -> Any:
    """Of pieces of words, which survive misspelling, inflection and scripts with no spaces."""
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(analyzer="char_wb", ngram_range=(3, 5), dtype=np.float32, **options)
