"""oppscore with default settings against the usual libraries, on the same splits and columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, train_test_split
from sklearn.preprocessing import StandardScaler

from oppscore.discovery.outcome import Asked
from oppscore.discovery.survey import discover
from oppscore.exports.tables import load_exports
from oppscore.training.examples import examples_of
from oppscore.training.feature_selection import usable_columns
from oppscore.training.history import read_history
from oppscore.training.settings import TrainingSettings
from oppscore.training.train import learn

OUTCOMES = {
    "shoppers": Asked("Revenue", ("TRUE",), ("FALSE",)),
    "ecommerce": Asked("user_action", ("1",), ("0",)),
}


def run(folder: Path) -> None:
    print("| Set | " + " | ".join(["oppscore", *BASELINES]) + " |\n" + "|---" * 6 + "|")
    salvirt = load(folder, "salvirt")
    compare("salvirt, CV", salvirt, plain_folds)
    compare("salvirt, CV with duplicates together", salvirt, grouped_folds)
    compare("shoppers, holdout", load(folder, "shoppers"), holdout)
    compare("shoppers without PageValues", load(folder, "shoppers", "PageValues"), holdout)
    print("\nAs `oppscore train` reports them:")
    for name in ("salvirt", "ecommerce", "maven", "powerbi_regional"):
        found = learn(load(folder, name), TrainingSettings()).model.card.evidence
        own, base, linear = (
            found["metrics"],
            *map(found["baselines"].get, ("base_rate", "logistic")),
        )
        print(
            f"{name}: {found['signal']} signal; AUC {own['auc']:.3f}; "
            f"log loss {own['log_loss']:.3f} "
            f"(constant {base['log_loss']:.3f}, logistic {linear['log_loss']:.3f}); "
            f"accuracy {own['accuracy']:.3f} (logistic {linear['accuracy']:.3f})",
            flush=True,
        )


def load(folder, name, without=None):
    place = (folder / name).resolve()
    schema = discover([place], Path.cwd(), OUTCOMES.get(name, Asked())).schema
    schema.deal.fields.pop(without, None)
    return read_history(load_exports(schema))


def compare(title, past, splits) -> None:
    examples = examples_of(past)
    columns, _ = usable_columns(past, examples)
    closed = examples.take(examples.ended)
    closed = closed.take(
        np.argsort(past.ids[closed.table.deal].astype(int))
    )  # The order of the file.
    frame = pd.DataFrame({column.name: closed.table[column] for column in columns})
    scores = {name: [] for name in ("oppscore", *BASELINES)}
    for train, test in splits(frame, closed.won):
        held = closed.take(test)
        model = learn(past.without(held.table.deal), TrainingSettings()).model
        said = {"oppscore": model.probabilities(held.rows_for(model))[:, -1]}
        said |= {name: rival(frame, closed.won, train, test) for name, rival in BASELINES.items()}
        for name, probability in said.items():
            scores[name].append([f(held.won, probability) for f in (roc_auc_score, log_loss)])
    cells = ["{:.3f} / {:.3f}".format(*np.mean(found, axis=0)) for found in scores.values()]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def plain_folds(frame, won):
    return StratifiedKFold(5, shuffle=True, random_state=0).split(frame, won)


def grouped_folds(frame, won):
    copies = frame.groupby(list(frame), dropna=False, sort=False).ngroup()
    return StratifiedGroupKFold(5, shuffle=True, random_state=0).split(frame, won, copies)


def holdout(frame, won):
    return [train_test_split(np.arange(len(frame)), test_size=0.3, stratify=won, random_state=0)]


def one_hot(frame):
    return pd.get_dummies(frame).to_numpy(float)


def logistic(frame, won, train, test):
    numbers, scaled = frame.select_dtypes("number").columns, frame.copy()
    if len(numbers):
        scaled[numbers] = StandardScaler().fit(frame[numbers].iloc[train]).transform(frame[numbers])
    inputs = np.nan_to_num(one_hot(scaled))
    return _probability(LogisticRegression(max_iter=2000), inputs, won, train, test)


def lightgbm(frame, won, train, test):
    return _probability(LGBMClassifier(verbose=-1, n_jobs=1), one_hot(frame), won, train, test)


def catboost(frame, won, train, test):
    categories = list(frame.select_dtypes(exclude="number"))
    frame = frame.fillna(dict.fromkeys(categories, "missing"))
    model = CatBoostClassifier(
        300, cat_features=categories, verbose=False, allow_writing_files=False, thread_count=1
    )
    return model.fit(frame.iloc[train], won[train]).predict_proba(frame.iloc[test])[:, 1]


def tuned_xgboost(frame, won, train, test):
    """The depth and the number of trees are chosen by cross-validation on the training rows."""
    inputs = one_hot(frame)
    data, results = xgboost.DMatrix(inputs[train], won[train]), []
    for depth in (2, 4, 6):
        options = {"objective": "binary:logistic", "eta": 0.05, "max_depth": depth, "nthread": 1}
        options |= {"subsample": 0.8, "colsample_bytree": 0.8}
        losses = xgboost.cv(options, data, 1000, nfold=5, stratified=True, early_stopping_rounds=30)
        results.append((losses["test-logloss-mean"].iloc[-1], len(losses), options))
    _, trees, options = min(results, key=lambda result: result[0])
    return xgboost.train(options, data, trees).inplace_predict(inputs[test])


def _probability(model, inputs, won, train, test):
    return model.fit(inputs[train], won[train]).predict_proba(inputs[test])[:, 1]


BASELINES = {
    "Logistic": logistic,
    "LightGBM": lightgbm,
    "CatBoost": catboost,
    "Tuned XGBoost": tuned_xgboost,
}
