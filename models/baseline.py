"""What the student's model reaches with no privacy at all."""

import numpy as np

from models.features import PublicFeatures
from models.learner import Learner
from models.rows import Rows
from pipeline.datasets import PrivateData, PublicData
from pipeline.scoring.classes import score


def non_private_scores(
    learner: Learner, private: PrivateData, public: PublicData, features: PublicFeatures
) -> dict[str, float | None]:
    """Fitted to all the private rows and their true labels, so the figures are private."""
    featurizer, rng = features.featurizer, np.random.default_rng(0)
    model = learner.fit(Rows(private.x, featurizer), private.y, len(public.classes), rng, featurizer.device)
    probabilities = model.probabilities(Rows(public.test_x, featurizer, features.test))
    scores = score(probabilities, public.test_y, public.classes)
    return {key: scores[key] for key in ("accuracy", "auroc", "brier")}
