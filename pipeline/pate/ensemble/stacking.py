"""Torch teachers in stacks. Whether they stack, and how many at a time, depends on public values alone."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models.devices.torch_device import resolve_device
from models.features.rows import Rows
from models.learners.networks import BatchPlan, Untrained, seeded
from models.learners.stack import Stack
from pipeline.outcomes.base import Outcome
from pipeline.pate.ensemble.settings import TeacherSettings

MAX_STACK = 128
MAX_WEIGHTS = 100_000_000  # in a stack
MAX_STEP_VALUES = 200_000_000  # of inputs and activations, in one step of a stack

Shard = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Stacking:
    """Trains several teachers' networks at once, as one batched model."""

    settings: TeacherSettings
    queries: Sequence[Rows]  # the pool, then the scored rows
    outcome: Outcome

    def size(self) -> int:
        """Return how many teachers fit in a stack, after a trial on two public rows.

        It is 1 for a model with a `fit` of its own, or for a module that torch cannot batch, such as one that
        branches on values.
        """
        sample = self.queries[0][:2]
        rng = np.random.default_rng(0)
        first = self._untrained(rng)
        second = self._untrained(rng)
        if not (first and second) or first.has_own_loop:
            return 1
        plan = BatchPlan.drawn(len(sample), first.training, rng)
        try:
            stack = Stack([first.model, second.model], resolve_device(self.settings.device))
            one_step = BatchPlan(plan.picks[:1], plan.rates[:1])
            stack.train(sample.for_network, np.zeros(2, np.int64), [one_step, one_step])
            stack.classes(sample.for_network)
        except Exception:  # whatever it is, training one at a time will meet it too, or do without
            return 1
        weights = sum(weight.numel() for weight in first.model.parameters())
        step_values = plan.picks.shape[1] * stack.values_per_row(sample.for_network)
        return max(1, min(MAX_STACK, MAX_WEIGHTS // weights, MAX_STEP_VALUES // step_values))

    def trained_stack(self, teachers: Sequence[int], shards: Sequence[Shard]) -> Stack:
        """Train these teachers together, each on its own shard and from its own random stream."""
        models = []
        plans = []
        inputs = []
        labels = []
        start = 0  # of the next shard, among the joined inputs
        for teacher, (x, y) in zip(teachers, shards, strict=True):
            if len(y) == 0:  # it keeps its place, or the others' arithmetic would depend on it
                x = self.queries[0].x[:1]
                y = np.zeros(1, np.int64)
            rng = self.settings.stream(teacher)
            network = self._untrained(rng)
            assert network is not None
            plan = BatchPlan.drawn(len(y), network.training, rng)
            models.append(network.model)
            plans.append(dataclasses.replace(plan, picks=plan.picks + np.array([start, 0, 0])))
            inputs.append(Rows(x, self.queries[0].featurizer).for_network)
            labels.append(y)
            start += len(y)
        stack = Stack(models, resolve_device(self.settings.device))
        with seeded(self._seed(teachers)):
            stack.train(np.concatenate(inputs), np.concatenate(labels), plans)
        return stack

    def votes(self, teachers: Sequence[int], shards: Sequence[Shard]) -> np.ndarray:
        """Train these teachers, and return the class that each votes for, as teachers x query rows."""
        stack = self.trained_stack(teachers, shards)
        with seeded(self._seed(teachers)):  # afresh, since the longest shard decided how much training drew
            return np.hstack([stack.classes(rows.for_network) for rows in self.queries])

    def _untrained(self, rng: np.random.Generator) -> Untrained | None:
        learner = self.settings.learner
        context = learner.context(self.outcome, rng, self.settings.device)
        return learner.load().untrained(self.queries[0][:2], context)

    def _seed(self, teachers: Sequence[int]) -> int:
        return int(self.settings.stream(teachers[0]).integers(2**31))
