"""The code that a GPU runs, here run by torch on the CPU."""

import functools

import numpy as np
import pytest
import torch
from workspace import digits

from models.devices import gpu
from models.features import PublicFeatures
from models.features.fixed import FORMULAS, Edges
from models.features.rows import Rows
from models.learners import networks as batch_plan
from models.learners import stack
from models.learners.learner import Learner
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.pate.ensemble import stacking
from pipeline.pate.ensemble.settings import GPU_BATCHES, TeacherSettings
from pipeline.pate.teachers import Ensemble
from pipeline.privacy.units.partition import Partition

MODELS = """
from torch import nn


def normalised(input_shape):
    layers = [nn.Conv2d(input_shape[0], 4, 5, 4, bias=False), nn.BatchNorm2d(4), nn.Tanh()]
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(10))


def noisy(input_shape):
    return nn.Sequential(nn.Dropout(0.2), normalised(input_shape))


def wide():
    return nn.Sequential(nn.Conv2d(1, 64, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(64 * 784, 10))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lines, self.last = nn.LSTM(28, 8, batch_first=True), nn.Linear(8, 10)

    def forward(self, x):
        return self.last(self.lines(x[:, 0])[0][:, -1])


class Branching(nn.Linear):
    def __init__(self):
        super().__init__(784, 10)

    def forward(self, x):
        return super().forward(x.flatten(1) if x.sum() > 0 else -x.flatten(1))


def estimator():
    from sklearn.linear_model import RidgeClassifier

    return RidgeClassifier()
"""


@pytest.fixture(autouse=True)
def short_courses(monkeypatch, tmp_path):
    monkeypatch.setattr(batch_plan, "MIN_STEPS", 1)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(MODELS)


@pytest.fixture
def pretend_gpu(monkeypatch, tmp_path):
    """`auto` then takes the GPU's path with torch's CPU tensors."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu, "DRIVER_FILES", [tmp_path])
    monkeypatch.setattr(gpu, "gpu_works", lambda: True)


def ensemble_of(teacher, device="auto", params="epochs=3"):
    pool, truth = digits(100, 1)
    public = PublicData.of_images(pool[:80], pool[80:], truth[80:], tuple("0123456789"))
    settings = TeacherSettings(
        nb_teachers=4, learner=Learner.parse("--teacher", teacher, params), features="strokes", device=device
    )
    return Ensemble(
        settings, public, PublicFeatures.of("strokes", public.encoding, public.pool, public.test_x, device)
    )


def shards_of(*sizes):
    x, y = digits(2000, 0)
    return [(x[500 * index :][:size], y[500 * index :][:size]) for index, size in enumerate(sizes)]


def ballots(ensemble, shards):
    private = PrivateData.of(*map(np.concatenate, zip(*shards, strict=True)))
    starts = np.cumsum([0, *(len(y) for _, y in shards)])
    return ensemble.ballots(range(len(shards)), private, Partition(np.arange(starts[-1]), starts))


def state_of(trained, teacher):
    state = trained.weights | trained.buffers
    return {name.removeprefix("inner."): values[teacher].detach() for name, values in state.items()}


@pytest.mark.parametrize("teacher", ["cnn", "own.py:normalised"])
def test_stacked_and_one_by_one_training_give_the_same_weights(teacher):
    ensemble, shards = ensemble_of(teacher, "cpu"), shards_of(100, 40, 70)
    trained = ensemble.stacking.trained_stack(range(3), shards)
    for index, (x, y) in enumerate(shards):
        alone = ensemble.settings.learner.fit(
            Rows(x, ensemble.features.featurizer),
            y,
            ensemble.public.outcome,
            ensemble.settings.stream(index),
            "cpu",
        )
        for name, weights in alone.model.export().tensors.items():
            np.testing.assert_allclose(state_of(trained, index)[name], weights, atol=2e-4, err_msg=name)


def assert_isolated(teacher, device="cpu"):
    """Teacher 1 gets other rows, far more rows, and none."""
    ensemble = ensemble_of(teacher, device)
    first, (x, y), last = shards_of(60, 300, 40)
    reference, *others = (
        ensemble.stacking.trained_stack(range(3), [first, shard, last])
        for shard in ((x[:50], y[:50]), (255 - x[:50], y[50:100]), (x, y), (x[:0], y[:0]))
    )
    for other in others:
        for index in range(3):
            before, after = state_of(reference, index), state_of(other, index)
            assert all(torch.equal(before[name], after[name]) for name in before) == (index != 1), (
                "another teacher moved"
            )


@pytest.mark.parametrize("teacher", ["cnn", "own.py:noisy"])
def test_one_teachers_rows_never_move_anothers_weights_by_a_single_bit(teacher):
    assert_isolated(teacher)


def test_that_check_catches_gradients_scaled_over_the_whole_stack(monkeypatch):
    original = torch.autograd.grad
    monkeypatch.setattr(
        torch.autograd, "grad", lambda *args, **options: [g / g.norm() for g in original(*args, **options)]
    )
    with pytest.raises(AssertionError, match="another teacher moved"):
        assert_isolated("cnn")


def test_that_check_catches_training_until_the_largest_shard_is_done(monkeypatch):
    original = stack._each
    monkeypatch.setattr(stack, "_each", lambda rates, like: original(rates.clip(min=1e-3), like))
    with pytest.raises(AssertionError, match="another teacher moved"):
        assert_isolated("cnn")


@pytest.mark.parametrize(
    ("teacher", "params", "stacks"),
    [
        ("cnn", "epochs=3", True),
        ("own.py:Branching", "epochs=3", False),
        ("own.py:estimator", None, False),
        ("ridge", None, False),
        ("kernel-ridge", None, False),
    ],
)
def test_teachers_vote_alike_on_both_paths(pretend_gpu, teacher, params, stacks):
    shards = shards_of(100, 0, 1, 70)
    on_gpu, on_cpu = (ensemble_of(teacher, device, params) for device in ("auto", "cpu"))
    assert (on_gpu._stack_size() > 1, on_cpu._stack_size()) == (stacks, 1)
    assert isinstance(on_gpu.queries[0].features_on("auto"), torch.Tensor)
    assert np.mean(ballots(on_gpu, shards) == ballots(on_cpu, shards)) > 0.98


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("shape", [(5, 28, 28), (5, 20, 33, 3)])
def test_torch_computes_the_same_features_and_keeps_them_on_its_device(name, shape):
    images = np.random.default_rng(0).random(shape, dtype=np.float32)
    formula = functools.partial(FORMULAS[name], edges=Edges(grid=9, brightened=True, evened=True))
    np.testing.assert_allclose(formula(torch.tensor(images)), formula(images), atol=1e-3)
    # Like CUDA, the meta device refuses to mix with the CPU.
    assert formula(torch.tensor(images, device="meta")).is_meta


def test_a_stack_keeps_its_work_on_its_device(monkeypatch):
    monkeypatch.setattr(stacking, "resolve_device", lambda name: torch.device("meta"))
    trained = ensemble_of("cnn", "cpu", "epochs=1").stacking.trained_stack(range(2), shards_of(20, 40))
    assert all(weights.is_meta for weights in trained.weights.values())


def test_a_whole_run_on_the_gpus_path_uses_few_batches(space, pretend_gpu):
    assert space.report(insecure_noise_seed=0)["accuracy"] > 0.9
    assert len(space.stamps("teachers")) == GPU_BATCHES
    assert len(space.task(teacher="random-forest").plan.batches) == 10
    assert len(space.task(teacher_batches=20).plan.batches) == 20


def test_a_driver_is_not_enough_where_torch_cannot_use_it(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    monkeypatch.setattr(gpu, "DRIVER_FILES", [tmp_path])
    monkeypatch.setattr(gpu, "gpu_works", gpu.gpu_works.__wrapped__)
    assert not gpu.uses_gpu("auto")
    monkeypatch.setattr(gpu, "TRIAL", "pass")
    assert gpu.uses_gpu("auto")


def test_the_sizes_of_a_stack_and_of_its_passes_allow_for_activations(monkeypatch):
    ensemble = ensemble_of("own.py:wide", "cpu")
    values = 784 + 2 * 64 * 784 + 64 * 784 + 10  # the image, then each layer's output
    batch = ensemble.stacking._untrained(np.random.default_rng(0)).training["batch_size"]
    assert ensemble.stacking.size() == stacking.MAX_STEP_VALUES // (batch * values) < stacking.MAX_STACK

    trained = ensemble.stacking.trained_stack(range(2), shards_of(2, 2))
    monkeypatch.setattr(stack, "PREDICT_VALUES", 2 * 7 * values)
    passes = []
    scores = trained._scores
    monkeypatch.setattr(trained, "_scores", lambda x, axis: passes.append(len(x)) or scores(x, axis))
    assert trained.classes(digits(100, 1)[0][:20]).shape == (2, 20)
    assert passes == [7, 7, 6]
