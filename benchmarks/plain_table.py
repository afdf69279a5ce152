"""What anyone would write with no privacy: python plain_table.py PRIVATE TEST LABEL [column to drop]"""

import sys

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

if __name__ == "__main__":
    train, test = (pd.read_csv(path, low_memory=False) for path in sys.argv[1:3])
    columns = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    model = make_pipeline(columns, LogisticRegression(max_iter=200))
    model.fit(train.drop(columns=sys.argv[3:]), train[sys.argv[3]])
    print(roc_auc_score(test[sys.argv[3]], model.predict_proba(test.drop(columns=sys.argv[3:]))[:, 1]))
