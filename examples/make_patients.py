"""Write a made-up hospital's files to the current folder. No real person is in them."""

import numpy as np
import pandas as pd


def stays(first_id: int, people: int, most_stays: int) -> pd.DataFrame:
    """About one stay in ten ends in a readmission."""
    rng = np.random.default_rng(first_id)
    person = np.repeat(np.arange(people), rng.integers(1, most_stays + 1, people))
    age, smoker = rng.integers(25, 95, people)[person], (rng.random(people) < 0.25)[person]
    bmi, creatinine = rng.normal(27, 4, people)[person], rng.lognormal(0, 0.35, len(person))
    admissions, ward = rng.poisson(0.7, len(person)), rng.choice(["Heart", "Lung", "Surgery"], len(person))
    log_odds = (
        -3.55
        + (age - 55).clip(min=0) / 20
        + 1.6 * np.log(creatinine)
        + 0.6 * admissions
        + 0.5 * smoker
        - 0.6 * (ward == "Surgery")
    )
    return pd.DataFrame(
        {
            "patient_id": [f"P{first_id + number}" for number in person],
            "discharged": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(730, size=len(person)), "D"),
            "age": age,
            "sex": rng.choice(["F", "M"], people)[person],
            "bmi": np.where(rng.random(len(person)) < 0.05, np.nan, bmi.round(1)),
            "creatinine": creatinine.round(2),
            "earlier_admissions": admissions,
            "smoker": smoker,
            "ward": ward,
            "readmitted": np.where(log_odds + rng.logistic(size=len(person)) > 0, "yes", "no"),
        }
    )


if __name__ == "__main__":
    stays(100_000, 12_000, 3).to_csv("patients.csv", index=False)
    stays(200_000, 2000, 1).drop(columns="readmitted").to_csv("unlabelled.csv", index=False)
    stays(300_000, 3000, 1).to_csv("test.csv", index=False)
    stays(400_000, 50, 1).drop(columns="readmitted").to_csv("new.csv", index=False)
