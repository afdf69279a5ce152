"""Should a keyboard show its suggestion? Federated logistic regression on generated click logs.

python examples/keyboard.py [FOLDER] [--users 5000]

Each user is a client, and the guarantee covers all of one user's log. Nobody's real typing is used.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from models import load_release

SCHEMA = """column,type,min,max,categories
suggestion_score,number,0,1,
letters_typed,number,0,20,
hour,number,0,23,
clicked_last_time,boolean,,,
app,category,,,chat|search|email
clicked,category,,,no|yes
"""
TEST_USERS = 1000


def click_logs(first_user: int, users: int) -> pd.DataFrame:
    """One row for each suggestion shown. Users differ in how much they type, and how readily they click."""
    rng = np.random.default_rng(first_user)
    user = np.repeat(np.arange(users), rng.geometric(1 / 15, users))
    logs = pd.DataFrame(
        {
            "user": first_user + user,
            "suggestion_score": rng.beta(2, 2, len(user)).round(3),
            "letters_typed": rng.poisson(6, len(user)).clip(max=20),
            "hour": rng.integers(24, size=len(user)),  # it has no effect, so its weight should be near 0
            "clicked_last_time": rng.random(len(user)) < 0.2,
            "app": rng.choice(["chat", "search", "email"], len(user), p=[0.6, 0.25, 0.15]),
        }
    )
    log_odds = 4 * logs.suggestion_score - 0.2 * logs.letters_typed + logs.clicked_last_time - 2.8
    log_odds += logs.app.map({"chat": 0, "search": 0.8, "email": -0.6}) + rng.normal(0, 0.5, users)[user]
    return logs.assign(clicked=np.where(rng.logistic(size=len(user)) < log_odds, "yes", "no"))


def train(folder: Path, users: int) -> Path:
    click_logs(TEST_USERS, users).to_csv(folder / "clicks.csv", index=False)
    click_logs(0, TEST_USERS).to_csv(folder / "volunteers.csv", index=False)
    (folder / "schema.csv").write_text(SCHEMA)
    command = (
        "--module tasks RunFederated --private clicks.csv --schema schema.csv --test volunteers.csv "
        f"--label clicked --unit user --expected-clients {users} --row-cap 10 --clip 1 --epsilon 1"
    )
    luigi = Path(sys.executable).with_name("luigi")
    summary = subprocess.run(
        [luigi, *command.split()], cwd=folder, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    print(summary)
    return folder / next(line.split()[1] for line in summary.splitlines() if line.startswith("  Release"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("data/keyboard"))
    parser.add_argument("--users", type=int, default=5000)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    release = train(options.folder, options.users)

    # Scored on users who need no protection: a rate from the private logs would be outside the guarantee.
    model, logs = load_release(release), pd.read_csv(options.folder / "volunteers.csv")
    chance, clicked = model.predict_proba(logs)[:, model.classes.index("yes")], logs.clicked == "yes"
    print("Threshold   Shown   Click-through rate   Clicks kept")
    for threshold in (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6):
        shown = chance >= threshold
        kept = clicked[shown].sum() / clicked.sum()
        print(f"{threshold:9.1f} {shown.mean():7.1%} {clicked[shown].mean():20.1%} {kept:13.1%}")
    print("\nChange in the log-odds of a click, for each `per` of a feature:")
    print(pd.read_csv(release / "weights.csv").to_string(index=False, float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
