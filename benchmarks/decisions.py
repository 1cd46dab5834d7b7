"""Cross-fitted F2 of each decision rule, on CSVs of probabilities.

    python benchmarks/decisions.py --labels all_labels.csv predictions/*.csv

The labels are a CSV of id and space-separated tags.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from tfcomp import blend
from tfcomp.scoring.classification import fbeta_rows

RULES = {
    "flat": blend.FlatThreshold(),
    "greedy": blend.GreedyThresholds(),
    "greedy, 20 restarts": blend.GreedyThresholds(restarts=20),
    "count": blend.CountMatching(),
    "expected": blend.ExpectedFBeta(),
    "cautious": blend.CautiousThresholds(),
}


def cross_fitted(rule, p, truth, tuning_rows):
    """Five folds; the rule sees at most `tuning_rows` of the other four."""
    random = np.random.default_rng(0)
    scores = []
    for tune, score in KFold(5, shuffle=True, random_state=0).split(p):
        tune = random.permutation(tune)[:tuning_rows]
        scores.append(fbeta_rows(truth[score], rule.fit(p[tune], truth[tune]).predict(p[score]), 2))
    return np.concatenate(scores).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", required=True)
    parser.add_argument("files", nargs="+")
    args = parser.parse_args()
    labels = pd.read_csv(args.labels, index_col=0).iloc[:, 0].str.get_dummies(" ").astype(bool)
    frames = [pd.read_csv(file, index_col=0) for file in args.files]
    sets = [
        (frame.to_numpy(), labels.loc[frame.index, frame.columns].to_numpy()) for frame in frames
    ]
    table = {
        f"tuned on {rows} rows": {
            name: np.mean([cross_fitted(rule, *one, rows) for one in sets])
            for name, rule in RULES.items()
        }
        for rows in (200, 800, 4800)
    }
    # As from a model trained with class weights or a focal loss.
    skewed = [(4 * p / (1 + 3 * p), truth) for p, truth in sets]
    table["4800, odds times 4"] = {
        name: np.mean([cross_fitted(rule, *one, 4800) for one in skewed])
        for name, rule in RULES.items()
    }
    print(pd.DataFrame(table).round(4).to_string())


if __name__ == "__main__":
    main()
