"""A release's fitted model, inside an ONNX graph. It computes in double precision."""

import numpy as np

from models.learners import Exported
from models.learners.learner import Fitted
from models.learners.trees import LEAF
from models.onnx.graph import Graph, Value
from pipeline.outcomes.base import Outcome

ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "identity": "Identity"}


def outputs_of(graph: Graph, fitted: Fitted, features: Value) -> Value:
    """Return the model's outputs, as `Fitted.predict` computes them."""
    outcome = fitted.outcome
    if fitted.model:
        exported = fitted.model.export()
        modelled = CONVERTERS[exported.kind](graph, exported, features, outcome)
    else:
        modelled = graph.Add(graph.blank_rows(), outcome.link.constant_output)
    outputs = graph.MatMul(modelled, np.eye(outcome.nb_outputs)[fitted.present])
    recalibration = fitted.recalibration
    if recalibration is None:
        return outputs
    scores = graph.Mul(
        outcome.link.onnx_forward(graph, outputs, float(fitted.smoothing)), float(recalibration.slope)
    )
    scores = graph.Add(scores, np.array(recalibration.intercepts, np.float64))
    return outcome.link.onnx_inverse(graph, scores, outcome.nb_outputs)


def _dense(graph: Graph, exported: Exported, values: Value, outcome: Outcome) -> Value:
    for layer in range(exported.settings["layers"]):
        weights, biases = (
            exported.tensors[f"{name}_{layer}"].astype(float) for name in ("weights", "biases")
        )
        if layer > 0:
            activation = getattr(graph, ACTIVATIONS[exported.settings["activation"]])
            values = activation(values)
        values = graph.Add(graph.MatMul(values, weights), biases)
    return outcome.link.onnx_inverse(graph, values, biases.size)


def _kernel_ridge(graph: Graph, exported: Exported, features: Value, outcome: Outcome) -> Value:
    landmarks, weights = (exported.tensors[name].astype(float) for name in ("landmarks", "weights"))
    centre = landmarks.mean(axis=0)
    x = graph.Sub(features, centre)
    landmarks = landmarks - centre
    lengths = graph.Add(graph.ReduceSum(graph.Mul(x, x), [1]), (landmarks**2).sum(axis=1))
    distances = graph.Max(graph.Sub(lengths, graph.MatMul(x, 2 * landmarks.T)), 0.0)
    similarity = graph.Exp(graph.Mul(distances, -float(exported.settings["gamma"])))
    return outcome.link.onnx_inverse(graph, graph.MatMul(similarity, weights), weights.shape[1])


def _trees(graph: Graph, exported: Exported, features: Value, outcome: Outcome) -> Value:
    """Descend all the trees together, one level at a time. A leaf leads to itself."""
    tensors = exported.tensors
    roots = tensors["roots"].astype(np.int64)
    is_leaf = tensors["children_left"] == LEAF
    itself = np.arange(len(is_leaf))
    offsets = np.repeat(roots, np.diff([*roots, len(is_leaf)]))  # children are numbered within their tree
    left = np.where(is_leaf, itself, offsets + tensors["children_left"])
    right = np.where(is_leaf, itself, offsets + tensors["children_right"])
    tables = [
        graph.Identity(table) for table in (tensors["feature"].clip(min=0), tensors["threshold"], left, right)
    ]
    nodes = graph.Add(graph.cast(graph.blank_rows(), np.int64), roots)  # rows x trees
    splits = roots[~is_leaf[roots]]  # the nodes at this depth that are not leaves
    while len(splits):
        feature, threshold, *children = (graph.Gather(table, nodes) for table in tables)
        goes_left = graph.LessOrEqual(graph.GatherElements(features, feature, axis=1), threshold)
        nodes = graph.Where(goes_left, *children)
        below = np.append(left[splits], right[splits])
        splits = below[~is_leaf[below]]
    leaves = graph.ReduceSum(graph.Gather(tensors["values"], nodes), [1], keepdims=0)
    total = graph.Add(leaves, tensors["start"])
    if exported.settings["as_scores"]:
        return outcome.link.onnx_inverse(graph, total, tensors["start"].size)
    return total


CONVERTERS = {"dense": _dense, "kernel-ridge": _kernel_ridge, "trees": _trees}
