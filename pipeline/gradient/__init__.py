"""Networks trained on the private rows themselves, by DP-SGD or by federated averaging."""

from models.learners import LearnerKind

# Each module has `untrained(rows, context)`.
NETWORKS = {
    "linear": LearnerKind("pipeline.gradient.layers", {}),
    "mlp": LearnerKind("pipeline.gradient.layers", {"hidden_layer_sizes": [64]}),
    "cnn": LearnerKind("models.learners.cnn", {}, uses_features=False),
}
