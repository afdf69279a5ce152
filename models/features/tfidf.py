"""Embedding texts by their words' weights. The words and the directions come from public rows alone."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from models.features import Featurizer, unit_rows
from pipeline.errors import UserError

if TYPE_CHECKING:
    from sklearn.feature_extraction.text import CountVectorizer

MAX_WORDS = 20_000
DIRECTIONS = 256


def fit(texts: Sequence[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Choose a vocabulary, and give each entry a vector by a truncated SVD of the texts' TF-IDF matrix."""
    from sklearn.utils.extmath import randomized_svd

    counter = _counter(min_df=2, max_features=MAX_WORDS)
    try:
        counts = counter.fit_transform(texts)
    except ValueError:
        raise UserError(
            "The public texts share no words, so --text-model tfidf has none. Give more rows."
        ) from None
    idf = np.log((1 + len(texts)) / (1 + counts.getnnz(axis=0))) + 1
    weighted = counts.sqrt().multiply(idf).tocsr()
    weighted = weighted.multiply(1 / np.sqrt(weighted.multiply(weighted).sum(axis=1)).clip(min=1e-9)).tocsr()
    axes = randomized_svd(weighted, min(DIRECTIONS, *weighted.shape), random_state=0)[2].T
    word_vectors = (idf[:, None] * axes).astype(np.float32)
    return {"words": counter.get_feature_names_out().tolist()}, {"word_vectors": word_vectors}


def embedder(featurizer: Featurizer) -> Callable[[Sequence[str]], np.ndarray]:
    """Return the function from texts to embeddings of length 1."""
    counter = _counter(vocabulary=featurizer.settings["words"])
    return lambda texts: unit_rows(counter.transform(texts).sqrt() @ featurizer.tensors["word_vectors"])


def _counter(**options: object) -> "CountVectorizer":
    """Return a counter of character n-grams, which survive misspelling, inflection and a lack of spaces."""
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(analyzer="char_wb", ngram_range=(3, 5), dtype=np.float32, **options)
