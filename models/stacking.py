"""Torch teachers in stacks. Whether they stack, and how many at a time, depends on public values alone."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from models.device import resolve_device
from models.learners.course import Course
from models.learners.networks import Untrained, seeded
from models.learners.stack import Stack
from models.rows import Rows

if TYPE_CHECKING:
    from models.ensemble import Ensemble

MAX_STACK = 128
MAX_WEIGHTS = 100_000_000  # in a stack
MAX_INPUT_VALUES = 5_000_000  # in one step of a stack

Shard = tuple[np.ndarray, np.ndarray]


def stack_size(ensemble: "Ensemble") -> int:
    """1 for an estimator, or for a module that torch cannot batch, such as one that branches on values."""
    sample, rng = ensemble.queries[0][:2], np.random.default_rng(0)
    trials = [_untrained(ensemble, rng) for _ in range(2)]
    if not (trials[0] and trials[1]):
        return 1
    course = Course.drawn(len(sample), trials[0].training, rng)
    try:
        stack = Stack([trials[0].model, trials[1].model], resolve_device(ensemble.settings.device))
        stack.train(
            sample.for_network, np.zeros(2, np.int64), [Course(course.picks[:1], course.rates[:1])] * 2
        )
        stack.classes(sample.for_network)
    except Exception:  # whatever it is, training one at a time will meet it too, or do without
        return 1
    weights = sum(weight.numel() for weight in trials[0].model.parameters())
    inputs = course.picks.shape[1] * sample.for_network[0].size
    return max(1, min(MAX_STACK, MAX_WEIGHTS // weights, MAX_INPUT_VALUES // inputs))


def trained_stack(ensemble: "Ensemble", teachers: Sequence[int], shards: Sequence[Shard]) -> Stack:
    models, courses, inputs, labels, start = [], [], [], [], 0
    for teacher, (x, y) in zip(teachers, shards, strict=True):
        if len(y) == 0:  # it keeps its place, or the others' arithmetic would depend on it
            x, y = ensemble.public.pool[:1], np.zeros(1, np.int64)
        rng = ensemble.stream(teacher)
        network = _untrained(ensemble, rng)
        assert network is not None
        course = Course.drawn(len(y), network.training, rng)
        models.append(network.model)
        courses.append(dataclasses.replace(course, picks=course.picks + np.array([start, 0, 0])))
        inputs.append(Rows(x, ensemble.queries[0].featurizer).for_network)
        labels.append(y)
        start += len(y)
    stack = Stack(models, resolve_device(ensemble.settings.device))
    with seeded(_seed(ensemble, teachers)):
        stack.train(np.concatenate(inputs), np.concatenate(labels), courses)
    return stack


def stacked_votes(ensemble: "Ensemble", teachers: Sequence[int], shards: Sequence[Shard]) -> np.ndarray:
    stack = trained_stack(ensemble, teachers, shards)
    with seeded(_seed(ensemble, teachers)):  # afresh, since the longest shard decided how much training drew
        return np.hstack([stack.classes(rows.for_network) for rows in ensemble.queries])


def _untrained(ensemble: "Ensemble", rng: np.random.Generator) -> Untrained | None:
    learner = ensemble.settings.learner
    context = learner.context(len(ensemble.public.classes), rng, ensemble.settings.device)
    return learner.load().untrained(ensemble.queries[0][:2], context)


def _seed(ensemble: "Ensemble", teachers: Sequence[int]) -> int:
    return int(ensemble.stream(teachers[0]).integers(2**31))
