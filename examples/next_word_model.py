"""A keyboard's next word from the last three. `next_word.py` trains it."""

import torch
from torch import nn


class NextWord(nn.Module):
    """A word is its rank in the vocabulary. Two more ids stand for an unknown word and a message's start."""

    def __init__(self, nb_classes: int, width: int = 32, hidden: int = 64) -> None:
        super().__init__()
        self.words = nn.Parameter(0.3 * torch.randn(nb_classes + 2, width))  # they are the output layer too
        self.layers = nn.Sequential(nn.Linear(3 * width, hidden), nn.Tanh(), nn.Linear(hidden, width))
        self.bias = nn.Parameter(torch.zeros(nb_classes))
        ranks = torch.arange(nb_classes) + 5.0
        self.register_buffer("usual", -ranks.log())  # Zipf's law
        # Every weight gets the same noise, and a rare word's get little else. So those count for less.
        self.register_buffer("scales", torch.cat([ranks / 50, torch.ones(2)]).clamp(min=1)[:, None] ** -0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        words = self.words * self.scales
        context = self.layers(nn.functional.embedding(x.long(), words).flatten(1))
        return context @ words[:-2].T + self.bias + self.usual
