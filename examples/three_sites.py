"""Three unequal, made-up hospitals and a coordinator train one model, each in its own folder and process.

python examples/three_sites.py [FOLDER]
"""

import hashlib
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

SITES, HUB = ("north", "south", "east"), "hub"
LUIGI = [str(Path(sys.executable).with_name("luigi")), "--module", "tasks"]


def start(party: Path, command: str, *, shown: bool = False) -> subprocess.Popen:
    task, *flags = command.split()
    print(f"{party.name}$ luigi --module tasks {task} --site {party.name} {' '.join(flags)}", flush=True)
    with (party / "log.txt").open("a") as log:
        return subprocess.Popen(
            [*LUIGI, task, "--site", party.name, *flags], cwd=party, stdout=None if shown else log, stderr=log
        )


def finish(*commands: subprocess.Popen) -> None:
    while None in (statuses := [command.poll() for command in commands]) and not any(statuses):
        time.sleep(0.1)
    if any(statuses):
        for command in commands:
            command.kill()
        sys.exit("A party failed. Its log.txt says why.")


def hospital_of(stays: pd.DataFrame) -> np.ndarray:
    """North is large and east is small. East also gets more than its share of those who are readmitted."""
    person = stays.patient_id.factorize()[0]
    is_readmitted = (stays.readmitted == "yes").groupby(person).transform("any")
    lot = np.random.default_rng(0).random(person.max() + 1)[person]
    return np.where(lot < np.where(is_readmitted, 0.16, 0.08), 2, lot > 0.7)


def main(folder: Path) -> None:
    for party in (HUB, *SITES):
        (folder / party).mkdir(parents=True, exist_ok=True)
    subprocess.run(
        [sys.executable, Path(__file__).absolute().with_name("make_patients.py")],
        cwd=folder / HUB,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    patients = pd.read_csv(folder / HUB / "patients.csv", dtype=str, keep_default_na=False)
    (folder / HUB / "patients.csv").unlink()
    for number, rows in patients.groupby(hospital_of(patients)):
        rows.to_csv(folder / SITES[number] / "patients.csv", index=False)

    finish(*(start(folder / party, "EnrolSite") for party in (HUB, *SITES)))
    cards = ",".join(f"../{site}/{site}.card.json" for site in SITES)
    data = "--public unlabelled.csv --label readmitted --classes no,yes --unit patient_id"
    terms = "--epsilon 1 --sites-per-person 1 --holdout 0.2"
    finish(start(folder / HUB, f"ProposeStudy --exchange ../exchange --cards {cards} {data} {terms}"))
    join = "JoinStudy --exchange ../exchange --private patients.csv"
    finish(start(folder / SITES[0], join, shown=True))

    # Real sites hear this from the coordinator by another channel, and never take it from the exchange.
    fingerprint = hashlib.sha256((folder / "exchange/study.json").read_bytes()).hexdigest()
    sites = [start(folder / site, f"{join} --accept {fingerprint} --wait 600") for site in SITES]
    finish(*sites, start(folder / HUB, "RunStudy --exchange ../exchange --wait 600", shown=True))
    for site in SITES:
        log = (folder / site / "log.txt").read_text()
        print(f"\n{log[log.rindex('The model at') :]}", end="")
    print(f"\nEach party's paths are in its own folder, under {folder}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "three-sites"))
