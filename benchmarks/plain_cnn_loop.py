"""The baseline for `--teacher cnn`: the same network and steps, one teacher after another, on all cores.

python benchmarks/plain_cnn_loop.py TRAIN-IMAGES TRAIN-LABELS TEST-IMAGES TEST-LABELS
"""

import sys

import numpy as np
import torch
from plain_pate import POOL, TEACHERS, read
from torch import nn

from models.devices.torch_device import as_input, resolve_device
from models.learners import NETWORK_TRAINING
from models.learners.cnn import network
from models.learners.networks import BatchPlan, picked


def main(paths: list[str]) -> None:
    rng, device = np.random.default_rng(0), resolve_device("auto")
    train, labels, test, truth = map(read, paths)
    owners, queries, accuracies = rng.integers(TEACHERS, size=len(train)), as_input(test, device), []
    for teacher in range(TEACHERS):
        x, y = (torch.tensor(values[owners == teacher], device=device) for values in (train, labels))
        course = BatchPlan.drawn(len(y), NETWORK_TRAINING, rng)
        model = network((1, 28, 28), 10).to(device, memory_format=torch.contiguous_format)
        optimiser = torch.optim.Adam(model.parameters())
        for batch, rate in zip(torch.tensor(course.picks, device=device), course.rates, strict=True):
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(picked(x, batch)), y[batch[:, 0]].long()).backward()
            optimiser.step()
        with torch.no_grad():
            votes = torch.cat([model(chunk).argmax(dim=1) for chunk in queries.split(250)]).cpu().numpy()
        accuracies.append(np.mean(votes[POOL:] == truth[POOL:]))
    print(f"{np.mean(accuracies):.1%}")


if __name__ == "__main__":
    main(sys.argv[1:])
