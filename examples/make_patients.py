"""Write a made-up clinic's files to the current folder. No real person is in them."""

import numpy as np
import pandas as pd


def visits(first_id: int, people: int, most_visits: int) -> pd.DataFrame:
    rng = np.random.default_rng(first_id)
    person = np.repeat(np.arange(people), rng.integers(1, most_visits + 1, people))
    age, smoker = rng.integers(25, 85, people)[person], (rng.random(people) < 0.25)[person]
    bmi, glucose = rng.normal(27, 4, people)[person], rng.normal(5.8, 1.1, len(person))
    risk = (
        2 * (glucose - 6.4)
        + (bmi - 27) / 4
        + (age - 55) / 25
        + 0.6 * smoker
        + rng.logistic(size=len(person)) / 2
    )
    return pd.DataFrame(
        {
            "patient_id": [f"P{first_id + number}" for number in person],
            "visit_date": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(730, size=len(person)), "D"),
            "age": age,
            "bmi": np.where(rng.random(len(person)) < 0.05, np.nan, bmi.round(1)),
            "glucose": glucose.round(1),
            "smoker": smoker,
            "clinic": rng.choice(["North", "South", "East"], len(person)),
            "diagnosis": np.where(risk > 0, "diabetes", "healthy"),
        }
    )


if __name__ == "__main__":
    visits(100_000, 8000, 4).to_csv("patients.csv", index=False)
    visits(200_000, 2000, 1).drop(columns="diagnosis").to_csv("unlabelled.csv", index=False)
    visits(300_000, 1000, 1).to_csv("holdout.csv", index=False)
    visits(400_000, 10, 1).drop(columns="diagnosis").to_csv("new.csv", index=False)
