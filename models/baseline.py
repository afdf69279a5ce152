"""What the student's model reaches with no privacy at all."""

import numpy as np

from models.features import PublicFeatures
from models.learner import Learner
from models.rows import Rows
from pipeline.datasets import PrivateData, PublicData


def non_private_accuracy(
    learner: Learner, private: PrivateData, public: PublicData, features: PublicFeatures
) -> float:
    """Fitted to all the private rows and their true labels, so the figure is private."""
    featurizer, rng = features.featurizer, np.random.default_rng(0)
    model = learner.fit(Rows(private.x, featurizer), private.y, len(public.classes), rng, featurizer.device)
    return float(np.mean(model.classes(Rows(public.test_x, featurizer, features.test)) == public.test_y))
