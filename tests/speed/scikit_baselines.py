"""Scores scikit-learn's linear model and boosting on the public tables, with no code of dgbench.

    python -m tests.speed.scikit_baselines DATA_DIR [DATASET ...]

It reads the files that `dgbench data prepare` wrote, and holds out what the bundled sweeps do. The
models have their default settings, and train on every row of the sources.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


class Problem(NamedTuple):
    x: pd.DataFrame
    y: pd.Series
    domain: pd.Series
    metric: str
    categories: tuple = ()
    is_in_time: bool = False


def heart(folder):
    x = pd.read_csv(folder / "heart.csv").replace({"chol": 0, "trestbps": 0}, np.nan)
    return Problem(
        x, x.pop("num") > 0, x.pop("hospital"), "auroc", ("cp", "restecg", "slope", "thal")
    )


def parkinsons(folder):
    x = pd.read_csv(folder / "parkinsons.csv")
    return Problem(x, x.pop("total_UPDRS"), x.pop("subject#"), "rmse")


def bike_sharing(folder):
    x = pd.read_csv(folder / "bike-sharing.csv", parse_dates=["dteday"])
    quarter = x.pop("dteday").dt.to_period("Q").astype(str)
    return Problem(x, x.pop("cnt"), quarter, "rmse", ("hr", "weekday", "weathersit"), True)


def sentences(folder):
    x = pd.read_csv(folder / "sentences.csv")
    return Problem(x, x.pop("sentiment"), x.pop("site"), "accuracy")


def diabetes(folder):
    x = pd.read_csv(folder / "diabetes-readmission.csv", keep_default_na=False, low_memory=False)
    y, domain = x.pop("readmitted") != "NO", x.pop("admitted_from")
    x = x.drop(columns="patient_nbr")
    coded = ("admission_type_id", "discharge_disposition_id", *x.select_dtypes(exclude="number"))
    return Problem(x, y, domain, "accuracy", coded)


PROBLEMS = {
    "Heart": heart,
    "Parkinsons": parkinsons,
    "BikeSharing": bike_sharing,
    "Sentences": sentences,
    "DiabetesReadmission": diabetes,
}


def models(problem):
    categories, regresses = list(problem.categories), problem.metric == "rmse"
    numbers = [name for name in problem.x.select_dtypes("number") if name not in categories]

    def columns(for_numbers, **options):
        one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=100)
        parts = [("numbers", for_numbers, numbers), ("categories", one_hot, categories)]
        if "sentence" in problem.x:
            parts.append(("text", TfidfVectorizer(), "sentence"))
        return ColumnTransformer(parts, **options)

    scaled = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    boosting = HistGradientBoostingRegressor if regresses else HistGradientBoostingClassifier
    return {
        "linear": make_pipeline(
            columns(scaled), Ridge() if regresses else LogisticRegression(max_iter=1000)
        ),
        "boosting": make_pipeline(
            columns("passthrough", sparse_threshold=0), boosting(random_state=0)
        ),
    }


def score(model, x, y, metric):
    if metric == "rmse":
        return metrics.root_mean_squared_error(y, model.predict(x))
    if metric == "auroc":
        return 100 * metrics.roc_auc_score(y, model.predict_proba(x)[:, 1])
    return 100 * metrics.accuracy_score(y, model.predict(x))


def scores(problem):
    x, y, domain = problem[:3]
    found = {}
    for train, test in LeaveOneGroupOut().split(x, groups=domain):
        target = domain.iloc[test[0]]
        if problem.is_in_time:
            train = train[domain.iloc[train] < target]
        if len(train):
            found[target] = {
                name: score(
                    model.fit(x.iloc[train], y[train]), x.iloc[test], y[test], problem.metric
                )
                for name, model in models(problem).items()
            }
    table = pd.DataFrame(found).T
    return pd.concat([table, table.mean().to_frame("mean").T])


if __name__ == "__main__":
    for name in sys.argv[2:] or PROBLEMS:
        problem = PROBLEMS[name](Path(sys.argv[1], "uci"))
        print(f"{name}, {problem.metric}\n{scores(problem).round(2).to_string()}\n", flush=True)
