"""One model, the average, PCA, Ridge and Randomized Ridge over four VGG-like networks.

    python benchmarks/plankton.py --images train --test_images test --test_labels CSV \\
        --work runs/plankton [FLAGS]

Further flags go to `tfcomp train`, after `flags/plankton.flags`. The number of components and the
penalty are chosen on the validation fold. The test labels only score.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd
from image_jobs import class_scores

from tfcomp import api, blend
from tfcomp.scoring.classification import log_loss_rows
from tfcomp.tasks.classify.ensembling import side_by_side
from tfcomp.tasks.classify.members import read_members
from tfcomp.tasks.classify.settings import ClassifyEnsembleSettings

NETWORKS = {
    "6 relu": [],
    "6 leaky": ["--activation=leaky_relu"],
    "5 prelu": ["--convolutions=5", "--activation=prelu"],
    "6 dropout": ["--convolution_dropout=0.1"],
}


def best_value(members, estimator, name, values):
    truth = members.all_rows.truth
    train = members.all_rows.folds != 0
    codes, _ = side_by_side(members.codes(0), train)
    fits = estimator.sweep(codes[train], truth[train].argmax(1), name, values, truth.shape[1])
    losses = pd.Series(
        [
            log_loss_rows(truth[~train], fit.predict_proba(codes[~train]), False).mean()
            for fit in fits
        ],
        values,
    )
    print(f"Validation log loss by {name}: {losses.round(3).to_dict()}", flush=True)
    return losses.idxmin()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("images", "test_images", "test_labels", "work"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    args, flags = parser.parse_known_args()
    flags = [
        "--flagfile=plankton",
        f"--images={args.images}",
        f"--test_images={args.test_images}",
        *flags,
    ]

    runs = {name: args.work / name.replace(" ", "_") for name in NETWORKS}
    for seed, (name, options) in enumerate(NETWORKS.items()):
        own = [*options, f"--model_seed={seed}", f"--run={runs[name]}"]
        subprocess.run([sys.executable, "-m", "tfcomp.train", *flags, *own], check=True)
    paths = list(runs.values())
    members = read_members(ClassifyEnsembleSettings(members=paths))
    components = best_value(members, blend.PCASoftmax(), "components", [128, 256, 768, 2048])
    penalties = [0.1, 0.01, 0.003, 0.001, 0.0003, 0.0001]
    penalty = best_value(members, blend.RidgeSoftmax(), "penalty", penalties)
    methods = {
        "average": {},
        "pca": {"components": components},
        "ridge": {"penalty": penalty},
        "randomized_ridge": {},
    }
    for method, options in methods.items():
        runs[method] = api.ensemble(
            members=paths, method=method, run=args.work / method, **options
        ).path

    table = {}
    for name, path in runs.items():
        metrics = api.Run.open(path).metrics
        table[name] = {f"validation {key}": value for key, value in metrics["scores"].items()}
        on_test = class_scores(api.Run(path), args.test_labels)
        table[name] |= {f"test {key}": value for key, value in on_test.items()}
        table[name]["seconds"] = metrics["seconds"]
    print(pd.DataFrame(table).T.round(4).to_string())


if __name__ == "__main__":
    main()
