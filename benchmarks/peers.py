"""InterpretML's DP-EBM or diffprivlib's logistic regression at epsilon 1, run from their own environment.

Both take their ranges and categories from the pool, and protect a row.
"""

import argparse
import json

import numpy as np
import pandas as pd
from sklearn import metrics


def dp_ebm(private: pd.DataFrame, y: pd.Series, pool: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    from interpret.privacy import DPExplainableBoostingClassifier

    numbers = pool.select_dtypes("number")
    model = DPExplainableBoostingClassifier(
        feature_types=["continuous" if name in numbers else "nominal" for name in pool],
        privacy_bounds={name: (numbers[name].min(), numbers[name].max()) for name in numbers},
    )
    return model.fit(private, y).predict_proba(test)[:, 1]


def diffprivlib(private: pd.DataFrame, y: pd.Series, pool: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    from diffprivlib.models import LogisticRegression

    columns = pd.get_dummies(pool).loc[:, lambda table: (table != 0).sum() >= 10].columns
    x, public, scored = (
        pd.get_dummies(table).reindex(columns=columns, fill_value=0).to_numpy(float)
        for table in (private, pool, test)
    )
    x, public, scored = (
        (each - public.mean(axis=0)) / np.ptp(public, axis=0).clip(1e-9) for each in (x, public, scored)
    )
    length = np.quantile(np.linalg.norm(public, axis=1), 0.9)
    model = LogisticRegression(epsilon=1, data_norm=1, max_iter=300).fit(x / length, y)
    return model.predict_proba(scored / length)[:, 1]


if __name__ == "__main__":
    peers = {"dp-ebm": dp_ebm, "diffprivlib": diffprivlib}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    for flag in ("private", "public", "test", "label", "unit", "categorical"):
        parser.add_argument(f"--{flag}", default="")
    options = parser.parse_args()

    codes = dict.fromkeys(options.categorical.split(","), str)
    private, pool, test = (
        pd.read_csv(path, dtype=codes, keep_default_na=False, na_values=[""], low_memory=False)
        for path in (options.private, options.public, options.test)
    )
    pool = pool.drop(columns=[options.label, options.unit], errors="ignore")
    pool = pool.loc[:, pool.nunique() > 1]
    fills = {name: pool[name].median() if name in pool.select_dtypes("number") else "?" for name in pool}
    event = test[options.label].value_counts().idxmin()
    x, public, scored = (table[pool.columns].fillna(fills) for table in (private, pool, test))
    risks = peers[options.peer](x, private[options.label] == event, public, scored)
    events = test[options.label] == event
    scores = {
        "auroc": metrics.roc_auc_score(events, risks),
        "brier": metrics.brier_score_loss(events, risks),
        "predicted_rate": risks.mean(),
        "accuracy": np.mean((risks > 0.5) == events),
    }
    print(json.dumps(scores))
