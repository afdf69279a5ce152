"""The next-word example on the chat data, and the runs beside it that have no guarantee.

It takes about half an hour. Each figure is of one run.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from commands import HERE, fresh_folder, measure
from figures import Table

from pipeline.gradient.plan import FederatedPlan
from pipeline.gradient.steps import GradientSteps
from pipeline.privacy.noise import NoiseSource

sys.path.insert(0, str(EXAMPLES := HERE.parent / "examples"))
import next_word as example

USERS_A_ROUND, PAPERS_USERS, ROUNDS, TARGET = 100, 5000, 3000, 0.13
PLAIN = {"no_privacy": True, "learning_rate": 1, "local_batch": 0}
SGD, AVERAGING = {"server_optimizer": "sgd", "server_learning_rate": 1}, {"local_batch": 16}
# The learning rates were chosen on the public authors.
RACE = {
    "FedSGD": SGD | {"learning_rate": 3},
    "Federated averaging": SGD | AVERAGING | {"learning_rate": 0.8},
    "FedSGD, with Adam at the server": {},
    "Federated averaging, with Adam at the server": AVERAGING | {"learning_rate": 0.3},
}
MOST_ROUNDS = 1000


def trained(words: Path, users: int, multiplier: float, **flags: Any) -> Iterator[example.Predictor]:
    """After each round. No ledger is charged, since none of these models has a guarantee."""
    model, rate = f"{EXAMPLES}/next_word_model.py:NextWord", USERS_A_ROUND / users
    shared = {"label": "y", "unit": "user", "features": "none", "held_out_share": 0, "local_rows": 128}
    shared |= {"server_optimizer": "adam", "server_learning_rate": 0.02, "sample_rate": rate}
    steps = GradientSteps(FederatedPlan.of(private=words, classes=range(1000), model=model, **shared | flags))
    stepper: Any = steps.setup(steps.features.featurizer).stepper(steps.private, None, multiplier)
    for number in range(flags["rounds"]):
        stepper.step(number, NoiseSource.from_os())
        yield example.scores_of(stepper.network.model)


def print_without_guarantee(table: Table, chat: Path, folder: Path) -> None:
    messages = example.read_messages(chat)
    vocabulary, words = example.vocabulary_of(messages[1]), folder / "words.npz"
    private = example.known(example.examples(messages[0], vocabulary), 1000)
    test = example.examples(messages[2], vocabulary)
    np.savez(words, **private)
    users = len(np.unique(private["user"]))
    scaled = {"clip": 0.001, "learning_rate": 1, "local_batch": 0, "expected_clients": users}
    for title, multiplier, flags in (
        ("No privacy", 0, PLAIN),
        (
            f"No guarantee: the noise that {PAPERS_USERS:,} users a round would need",
            USERS_A_ROUND / PAPERS_USERS,
            scaled,
        ),
    ):
        *_, last = trained(words, users, multiplier, rounds=ROUNDS, **flags)
        table.add(title, *(f"{each:.1%}" for each in example.accuracies(last, test)), "")
    race = Table("next_word_rounds", f"No privacy, {USERS_A_ROUND} users a round", f"Rounds to {TARGET:.0%}")
    some = {name: values[::8] for name, values in test.items()}
    for title, flags in RACE.items():
        rounds = enumerate(trained(words, users, 0, rounds=MOST_ROUNDS, **PLAIN | flags), 1)
        reached = (at for at, model in rounds if at % 5 == 0 and example.accuracies(model, some)[0] >= TARGET)
        race.add(title, next(reached, f"Over {MOST_ROUNDS}"))


def main(chat: Path) -> None:
    table = Table("next_word", "Model", "Top-1", "Top-3", "Time")
    for start in ("nothing", "public"):
        with fresh_folder() as folder:
            seconds, _, output = measure(
                [sys.executable, EXAMPLES / "next_word.py", chat, "--start", start], folder
            )
        *_, printed = output.partition("Top-3\n")
        for line in (line for line in printed.splitlines() if "%" in line):
            title, *figures = line.rsplit(maxsplit=2)
            is_run = title.startswith("Federated")
            table.add(title + f", from {start}" * is_run, *figures, f"{seconds:.0f} s" * is_run)
    with fresh_folder() as folder:
        print_without_guarantee(table, chat, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "chat")
