"""One table without a time: tfcomp against plain LightGBM, on the same folds.

    python benchmarks/flat_tables.py [NAME ...] [FILE:TARGET ...]

The names are those of scikit-learn's bundled sets, and all are run by default. Each line has the
out-of-fold log loss or RMSE, and the CPU seconds.
"""

import sys
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn import datasets, metrics

from tfcomp import api

BUNDLED = ("iris", "wine", "breast_cancer", "diabetes", "digits")


def read(name: str) -> tuple[pd.DataFrame, str]:
    if name in BUNDLED:
        return getattr(datasets, f"load_{name}")(as_frame=True).frame, "target"
    path, _, target = name.rpartition(":")
    return pd.read_csv(path), target


def plain_lightgbm(x: pd.DataFrame, y: pd.Series, folds: np.ndarray, has_classes: bool) -> float:
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    scores = []
    for fold in np.unique(folds):
        own = folds == fold
        if has_classes:
            model = lightgbm.LGBMClassifier(verbose=-1).fit(x[~own], y[~own])
            scores.append(metrics.log_loss(y[own], model.predict_proba(x[own])))
        else:
            model = lightgbm.LGBMRegressor(verbose=-1).fit(x[~own], y[~own])
            scores.append(metrics.root_mean_squared_error(y[own], model.predict(x[own])))
    return float(np.average(scores, weights=np.bincount(folds)))


def main() -> None:
    print(
        f"{'set':<24}{'metric':<10}{'tfcomp':>10}{'LightGBM':>10}{'tfcomp s':>10}{'LightGBM s':>12}"
    )
    for name in sys.argv[1:] or BUNDLED:
        table, target = read(name)
        has_classes = table[target].nunique() <= 10
        metric = "log_loss" if has_classes else "rmse"
        with tempfile.TemporaryDirectory() as folder:
            started = time.process_time()
            run = api.train(
                labels=table, target=target, time_column="none", metric=metric, run=folder
            )
            between = time.process_time()
            folds = pd.read_parquet(run.path / "oof.parquet").fold.to_numpy()
            theirs = plain_lightgbm(table.drop(columns=target), table[target], folds, has_classes)
            print(
                f"{Path(name).name:<24}{metric:<10}{run.metrics['oof']:>10.4f}{theirs:>10.4f}"
                f"{between - started:>10.1f}{time.process_time() - between:>12.1f}"
            )


if __name__ == "__main__":
    main()
