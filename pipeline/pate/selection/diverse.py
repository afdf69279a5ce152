"""Cluster the pool, one cluster for each affordable answer, and ask each cluster's most central row."""

import math
import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from models.features import unit_rows
from pipeline.pate.answers import Answers
from pipeline.pate.semi_supervised.pool import Pool

MAX_CLUSTERS = 1500  # beyond this, clusters are asked more than once
MAX_CLUSTERED_ROWS = 20_000  # a larger pool is sampled to find the centres


@dataclass(frozen=True, eq=False)
class ClusterSelector:
    clusters: np.ndarray  # of each row, numbered from the largest
    order: np.ndarray  # rows, by cluster and then by distance from its centre

    @classmethod
    def of(cls, points: np.ndarray, features: np.ndarray, nb_clusters: int, seed: int) -> Self:
        """Rows are clustered by `points`, but judged typical by the `features` that teachers see."""
        sample = points[:: math.ceil(len(points) / MAX_CLUSTERED_ROWS)]
        # With several threads, k-means sums in an order that varies from run to run.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            kmeans = KMeans(min(nb_clusters, MAX_CLUSTERS, len(sample)), n_init=1, random_state=seed).fit(
                sample
            )
        labels = kmeans.predict(points)
        members = scipy.sparse.csr_array((1 / np.bincount(labels)[labels], (labels, np.arange(len(labels)))))
        distances = np.linalg.norm(features - (members @ features).astype(np.float32)[labels], axis=1)
        clusters = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
        return cls(clusters, np.lexsort((distances, clusters)))

    def __call__(self, answers: Answers) -> np.ndarray:
        """The next row of each cluster with the fewest labels, so that a refusal leaves no cluster bare."""
        unasked = self.order[~np.isin(self.order, answers.rows)]
        open_clusters, first = np.unique(self.clusters[unasked], return_index=True)
        if len(open_clusters) == 0:
            return unasked
        labels_held = np.bincount(self.clusters[answers.labelled()[0]], minlength=self.clusters.max() + 1)
        return unasked[first[labels_held[open_clusters] == labels_held[open_clusters].min()]]


def positions(pool: Pool, nb_answers: int) -> np.ndarray:
    """Where rows lie, for clustering. Smoothing along the graph draws the rows of a class together."""
    if not pool.is_clustered:
        return pool.features
    graph = pool.graph()
    return unit_rows(graph.diffused(graph.embedding, nb_answers))


def selector(pool: Pool, nb_answers: int) -> ClusterSelector:
    return ClusterSelector.of(positions(pool, nb_answers), pool.features, nb_answers, pool.seed)
