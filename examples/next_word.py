"""A keyboard's next word, learned by federated averaging with a guarantee for each author.

python examples/next_word.py [FOLDER] [--start public] [--work DIR] [--rounds 150]

FOLDER has private.csv, public.csv and test.csv, gzipped or not, with the columns `user` and `text`. Only the
first is protected. With no folder, the messages are made up. A real keyboard needs hundreds of thousands of
users to come near the accuracy of no privacy.
"""

import argparse
import collections
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from next_word_model import NextWord
from safetensors.torch import save_file

from models import load_release

VOCABULARY, CONTEXT, EPSILON = 1000, 3, 4.6
WORD = re.compile(r"[a-z0-9']+")
PROMPTS = ("how do i", "thank you very", "i don't", "what is the")
# Each author sends one gradient. The clip is so short that it only keeps its direction.
TRAINING = (
    "--label y --unit user --features none --model {model}:NextWord --held-out-share 0 --local-batch 0 "
    "--local-rows 128 --learning-rate 1 --clip 0.001 --server-optimizer adam"
)
SERVER_RATES = {"nothing": 0.04, "public": 0.005}
Predictor = Callable[[np.ndarray], np.ndarray]


def made_up_messages(first_user: int, users: int) -> pd.DataFrame:
    rng = np.random.default_rng(first_user)
    parts = [
        ["how do i", "i don't know how to", "what is the best way to", "thank you very much now i can"],
        ["install the", "remove the", "update my", "restart my", "find a new"],
        ["driver", "printer", "kernel", "browser", "password", "package manager"],
        ["", "please", "from the terminal", "without a reboot"],
    ]
    authors = np.repeat(np.arange(users) + first_user, rng.geometric(0.2, users))
    picks = [
        rng.choice(each, len(authors), p=(odds := 1 / np.arange(1, len(each) + 1)) / odds.sum())
        for each in parts
    ]
    return pd.DataFrame({"user": authors, "text": list(map(" ".join, zip(*picks, strict=True)))})


def read_messages(folder: Path | None) -> list[pd.DataFrame]:
    """The private, public and test authors'."""
    if folder is None:
        return [made_up_messages(*each) for each in ((10_000, 3000), (0, 20), (1000, 300))]
    paths = [next(folder.glob(f"{side}.csv*"), None) for side in ("private", "public", "test")]
    if None in paths:
        sys.exit(f"{folder} needs private.csv, public.csv and test.csv, gzipped or not.")
    return [pd.read_csv(path, dtype=str, keep_default_na=False, usecols=["user", "text"]) for path in paths]


def vocabulary_of(messages: pd.DataFrame) -> list[str]:
    counts = collections.Counter(WORD.findall(" ".join(messages.text).lower()))
    return sorted(counts, key=lambda word: (-counts[word], word))[:VOCABULARY]


def examples(messages: pd.DataFrame, vocabulary: list[str]) -> dict[str, np.ndarray]:
    """Each word, with the three before it and its author."""
    ids = {word: rank for rank, word in enumerate(vocabulary)}
    unknown = len(vocabulary)
    start = len(vocabulary) + 1
    lines = [
        [start] * CONTEXT + [ids.get(word, unknown) for word in WORD.findall(text.lower())]
        for text in messages.text
    ]
    users, words = np.repeat(messages.user.to_numpy(str), list(map(len, lines))), np.concatenate(lines)
    places = np.flatnonzero(words != start)
    return {
        "x": words[places[:, None] - np.arange(CONTEXT, 0, -1)],
        "y": words[places],
        "user": users[places],
    }


def known(rows: dict[str, np.ndarray], size: int) -> dict[str, np.ndarray]:
    """A keyboard never suggests an unknown word, so none is learned."""
    return {name: values[rows["y"] < size] for name, values in rows.items()}


def accuracies(predict: Predictor, rows: dict[str, np.ndarray]) -> tuple[float, float]:
    """Top-1 and top-3. An unknown word is a miss."""
    parts = np.array_split(rows["x"], 1 + len(rows["x"]) // 20_000)
    best = np.vstack([torch.as_tensor(predict(x)).topk(3).indices for x in parts])
    first, *_, any_of_three = (best == rows["y"][:, None]).mean(axis=0).cumsum()
    return first, any_of_three


def public_model(rows: dict[str, np.ndarray], size: int) -> NextWord:
    """Ordinary training, since these authors need no protection."""
    torch.manual_seed(0)
    model = NextWord(size)
    x, y = (torch.as_tensor(rows[name]) for name in "xy")
    steps = min(2000, len(rows["y"]))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    for step in range(steps):
        batch, optimizer.param_groups[0]["lr"] = torch.randint(len(y), (256,)), 0.02 * (1 - step / steps)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    return model


def scores_of(model: torch.nn.Module) -> Predictor:
    return lambda x: model(torch.as_tensor(x)).detach().numpy()


def train(work: Path, size: int, flags: str) -> Path:
    """`--expected-clients` is published, so it is a round figure and never the true count."""
    model = Path(__file__).absolute().with_name("next_word_model.py")
    luigi = Path(sys.executable).with_name("luigi")
    words = [word.format(model=model) for word in f"--private words.npz {TRAINING} {flags}".split()]
    command = [
        luigi,
        "--module",
        "tasks",
        "RunFederated",
        *words,
        "--classes",
        ",".join(map(str, range(size))),
    ]
    done = subprocess.run(command, cwd=work, stdout=subprocess.PIPE, text=True, check=False)
    print(done.stdout)
    if done.returncode:
        sys.exit(done.returncode)
    return work / next(line.split()[1] for line in done.stdout.splitlines() if line.startswith("  Release"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument(
        "--start", choices=SERVER_RATES, default="nothing", help="public: refine the public authors' model"
    )
    parser.add_argument(
        "--work", type=Path, default=Path("data/next-word"), help="for the ledger and the release"
    )
    parser.add_argument("--rounds", type=int, default=150)
    options = parser.parse_args()
    work = options.work / ("given" if options.folder else "made-up")
    work.mkdir(parents=True, exist_ok=True)

    messages = read_messages(options.folder)
    vocabulary = vocabulary_of(messages[1])
    size, (private, public, test) = len(vocabulary), (examples(each, vocabulary) for each in messages)
    np.savez(work / "words.npz", **known(private, size))
    found = {"The commonest words": accuracies(lambda x: np.tile(-np.arange(size), (len(x), 1)), test)}
    flags = f"--epsilon {EPSILON} --rounds {options.rounds} --sample-rate 0.1 --expected-clients 10000"
    flags += f" --server-learning-rate {SERVER_RATES[options.start]}"
    if options.start == "public":
        start = public_model(known(public, size), size)
        save_file(start.state_dict(), work / "start.safetensors")
        found["The public authors alone"] = accuracies(scores_of(start), test)
        flags += " --initial-weights start.safetensors"

    model = load_release(train(work, size, flags), trust_code=True, classes=range(size))
    found[f"Federated, at epsilon {EPSILON}"] = accuracies(model.predict_proba, test)
    print(f"{'On the test authors':28} Top-1  Top-3")
    for name, (first, any_of_three) in found.items():
        print(f"{name:28}{first:6.1%} {any_of_three:6.1%}")
    for prompt in PROMPTS:
        context = examples(pd.DataFrame({"user": ["me"], "text": [f"{prompt} x"]}), vocabulary)["x"][-1:]
        print(
            f"{prompt} ... "
            f"{', '.join(vocabulary[at] for at in np.argsort(-model.predict_proba(context)[0])[:3])}"
        )


if __name__ == "__main__":
    main()
