"""A small convolutional network, trained on the images themselves."""

import math

import numpy as np
import torch
from torch import nn

from models.device import resolve_device
from models.teachers import Context, Predict

BATCH_ROWS = 32
EPOCHS = 15
MIN_STEPS = 100
PEAK_LEARNING_RATE = 0.01
PREDICT_ROWS = 250
MAX_SHIFT = 2


def network(image_shape: tuple[int, ...], nb_classes: int) -> nn.Module:
    height, width = (math.ceil(side / 4) for side in image_shape)
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2, padding=2),
        nn.ReLU(inplace=True),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(32 * height * width, nb_classes),
    )


def fit(x: np.ndarray, y: np.ndarray, context: Context) -> Predict:
    device = resolve_device(context.device)
    # The weights start from this teacher's stream, whatever was trained before it in this process.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(context.rng.integers(2**63)))
        model = network(x.shape[1:], context.nb_classes)
    model = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    steps = max(MIN_STEPS, EPOCHS * math.ceil(len(x) / BATCH_ROWS))
    optimiser = torch.optim.Adam(model.parameters(), fused=device.type != "mps")
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, PEAK_LEARNING_RATE, total_steps=steps)
    padded = np.pad(x, ((0, 0), (MAX_SHIFT, MAX_SHIFT), (MAX_SHIFT, MAX_SHIFT)))
    shifted = np.lib.stride_tricks.sliding_window_view(padded, x.shape[1:], axis=(1, 2))
    for _ in range(steps):
        rows = context.rng.integers(len(x), size=BATCH_ROWS)
        down, across = context.rng.integers(2 * MAX_SHIFT + 1, size=(2, BATCH_ROWS))
        scores = model(_as_input(shifted[rows, down, across], device))
        optimiser.zero_grad()
        nn.functional.cross_entropy(scores, torch.tensor(y[rows], device=device)).backward()
        optimiser.step()
        schedule.step()

    @torch.inference_mode()
    def predict(queries: np.ndarray) -> np.ndarray:
        chunks = (queries[start : start + PREDICT_ROWS] for start in range(0, len(queries), PREDICT_ROWS))
        return torch.cat([model(_as_input(chunk, device)).argmax(dim=1) for chunk in chunks]).cpu().numpy()

    return predict


def _as_input(images: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.tensor(images, device=device).unsqueeze(1) / 255
