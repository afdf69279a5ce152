"""Cluster the pool, one cluster for each affordable answer, and ask each cluster's most central row."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from models.features import unit_rows
from models.pool import Pool
from pipeline.answers import Answers

MAX_CLUSTERS = 1500  # beyond this, clusters are asked more than once


@dataclass(frozen=True, eq=False)
class ClusterSelector:
    clusters: np.ndarray  # of each row, numbered from the largest
    order: np.ndarray  # rows, by cluster and then by distance from its centre

    def __call__(self, answers: Answers) -> np.ndarray:
        """The next row of each cluster with the fewest labels, so that a refusal leaves no cluster bare."""
        unasked = self.order[~np.isin(self.order, answers.rows)]
        open_clusters, first = np.unique(self.clusters[unasked], return_index=True)
        if len(open_clusters) == 0:
            return unasked
        labels_held = np.bincount(self.clusters[answers.labelled()[0]], minlength=len(self.clusters))
        return unasked[first[labels_held[open_clusters] == labels_held[open_clusters].min()]]


def selector(pool: Pool, nb_answers: int) -> ClusterSelector:
    nb_clusters = min(nb_answers, MAX_CLUSTERS, len(pool.features))
    # With few clusters, the finer eigenvectors would split classes before all classes are apart.
    dimensions = max(2 * pool.nb_classes, 3 * nb_clusters // 4)
    points = unit_rows(pool.require_graph().embedding[:, :dimensions])
    # With several threads, k-means sums in an order that varies from run to run.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        kmeans = KMeans(nb_clusters, n_init=1, random_state=pool.seed).fit(points)
    distances = np.linalg.norm(points - kmeans.cluster_centers_[kmeans.labels_], axis=1)
    size_rank = np.argsort(np.argsort(-np.bincount(kmeans.labels_), kind="stable"))
    clusters = size_rank[kmeans.labels_]
    return ClusterSelector(clusters, np.lexsort((distances, clusters)))
