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
MAX_INPUT_VALUES = 5_000_000  # in one step of a stack

Shard = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Stacking:
    settings: TeacherSettings
    queries: Sequence[Rows]  # the pool, then the scored rows
    outcome: Outcome

    def size(self) -> int:
        """1 for an estimator, or a module that torch cannot batch, such as one that branches on values."""
        sample, rng = self.queries[0][:2], np.random.default_rng(0)
        trials = [self._untrained(rng) for _ in range(2)]
        if not (trials[0] and trials[1]):
            return 1
        plan = BatchPlan.drawn(len(sample), trials[0].training, rng)
        try:
            stack = Stack([trials[0].model, trials[1].model], resolve_device(self.settings.device))
            stack.train(
                sample.for_network, np.zeros(2, np.int64), [BatchPlan(plan.picks[:1], plan.rates[:1])] * 2
            )
            stack.classes(sample.for_network)
        except Exception:  # whatever it is, training one at a time will meet it too, or do without
            return 1
        weights = sum(weight.numel() for weight in trials[0].model.parameters())
        inputs = plan.picks.shape[1] * sample.for_network[0].size
        return max(1, min(MAX_STACK, MAX_WEIGHTS // weights, MAX_INPUT_VALUES // inputs))

    def trained_stack(self, teachers: Sequence[int], shards: Sequence[Shard]) -> Stack:
        models, plans, inputs, labels, start = [], [], [], [], 0
        for teacher, (x, y) in zip(teachers, shards, strict=True):
            if len(y) == 0:  # it keeps its place, or the others' arithmetic would depend on it
                x, y = self.queries[0].x[:1], np.zeros(1, np.int64)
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
        stack = self.trained_stack(teachers, shards)
        with seeded(self._seed(teachers)):  # afresh, since the longest shard decided how much training drew
            return np.hstack([stack.classes(rows.for_network) for rows in self.queries])

    def _untrained(self, rng: np.random.Generator) -> Untrained | None:
        learner = self.settings.learner
        context = learner.context(self.outcome, rng, self.settings.device)
        return learner.load().untrained(self.queries[0][:2], context)

    def _seed(self, teachers: Sequence[int]) -> int:
        return int(self.settings.stream(teachers[0]).integers(2**31))
