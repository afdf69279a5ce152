"""A release's fitted model, inside an ONNX graph. It computes in double precision."""

import numpy as np

from models.learners import Exported
from models.learners.learner import Fitted
from models.learners.trees import LEAF
from models.release.export.graph import Graph, Value

ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "identity": "Identity"}


def probabilities_of(graph: Graph, fitted: Fitted, features: Value) -> Value:
    if fitted.model:
        exported = fitted.model.export()
        modelled = CONVERTERS[exported.kind](graph, exported, features)
    else:
        modelled = graph.Add(graph.blank_rows(), 1.0)
    if fitted.nb_classes == 1:
        scores = (
            graph.MatMul(graph.Log(modelled), np.array([[-1.0], [1.0]]))
            if fitted.model
            else graph.blank_rows()
        )
        found = fitted.recalibration
        return graph.Add(graph.Mul(scores, found.slope), found.intercepts[0]) if found else scores
    result = graph.MatMul(modelled, np.eye(fitted.nb_classes)[fitted.present])
    if (recalibration := fitted.recalibration) is None:
        return result
    scores = graph.Mul(graph.Log(graph.Add(result, float(fitted.smoothing))), float(recalibration.slope))
    return graph.Softmax(graph.Add(scores, np.array(recalibration.intercepts, np.float64)))


def _dense(graph: Graph, exported: Exported, values: Value) -> Value:
    for layer in range(exported.settings["layers"]):
        weights, biases = (
            exported.tensors[f"{name}_{layer}"].astype(float) for name in ("weights", "biases")
        )
        values = getattr(graph, ACTIVATIONS[exported.settings["activation"]])(values) if layer else values
        values = graph.Add(graph.MatMul(values, weights), biases)
    return _from_scores(graph, values, biases.size)


def _kernel_ridge(graph: Graph, exported: Exported, features: Value) -> Value:
    landmarks, weights = (exported.tensors[name].astype(float) for name in ("landmarks", "weights"))
    centre = landmarks.mean(axis=0)
    x, landmarks = graph.Sub(features, centre), landmarks - centre
    lengths = graph.Add(graph.ReduceSum(graph.Mul(x, x), [1]), (landmarks**2).sum(axis=1))
    distances = graph.Max(graph.Sub(lengths, graph.MatMul(x, 2 * landmarks.T)), 0.0)
    similarity = graph.Exp(graph.Mul(distances, -float(exported.settings["gamma"])))
    return _from_scores(graph, graph.MatMul(similarity, weights), weights.shape[1])


def _trees(graph: Graph, exported: Exported, features: Value) -> Value:
    """All the trees descend together, and a leaf leads to itself."""
    tensors = exported.tensors
    roots, is_leaf = tensors["roots"].astype(np.int64), tensors["children_left"] == LEAF
    own, offsets = np.arange(len(is_leaf)), np.repeat(roots, np.diff([*roots, len(is_leaf)]))
    left, right = (
        np.where(is_leaf, own, offsets + tensors[f"children_{side}"]) for side in ("left", "right")
    )
    tables = [
        graph.Identity(table) for table in (tensors["feature"].clip(min=0), tensors["threshold"], left, right)
    ]
    nodes, level = graph.Add(graph.cast(graph.blank_rows(), np.int64), roots), roots
    while len(level := level[~is_leaf[level]]):
        feature, threshold, *children = (graph.Gather(table, nodes) for table in tables)
        goes_left = graph.LessOrEqual(graph.GatherElements(features, feature, axis=1), threshold)
        nodes, level = graph.Where(goes_left, *children), np.append(left[level], right[level])
    leaves = graph.ReduceSum(graph.Gather(tensors["values"], nodes), [1], keepdims=0)
    total = graph.Add(leaves, tensors["start"])
    return _from_scores(graph, total, tensors["start"].size) if exported.settings["as_scores"] else total


def _from_scores(graph: Graph, scores: Value, width: int) -> Value:
    return graph.Softmax(graph.beside([graph.blank_rows(), scores]) if width == 1 else scores)


CONVERTERS = {"dense": _dense, "kernel-ridge": _kernel_ridge, "trees": _trees}
