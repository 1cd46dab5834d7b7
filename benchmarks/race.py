"""Race `tfcomp train` against a peer, from image files to out-of-fold and test predictions.

    python benchmarks/race.py --images DIR [--labels CSV] [--test_images DIR --test_labels CSV] \\
        --peer "python benchmarks/peers/torch_kfold.py --image_size 128" --work runs/race \\
        [--recipes default,probe,full]

The peer gets the same data arguments and `--seed`, and prints one JSON line of scores under "oof"
and "test". Each contestant is a whole process, run alone and timed by the wall clock; tfcomp makes
its records afresh each time. Results are kept in `--work`, so a stopped race can be resumed.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

RECIPES = {
    "default": [],
    "probe": ["--recipe=probe"],
    "fast": ["--recipe=fast"],
    "full": ["--recipe=full"],
    "two_pass": [
        "--recipe=full",
        "--schedule=two_pass",
        "--passes=2",
        "--learning_rate=1e-4",
        "--weight_decay=0",
    ],
}
SCORES = ("f2_at_0.2", "accuracy", "log_loss")


def timed(command):
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, done.stdout


def given(args, *names):
    return [f"--{name}={getattr(args, name)}" for name in names if getattr(args, name)]


def run_peer(args, seed):
    data = given(args, "images", "labels", "test_images", "test_labels")
    seconds, printed = timed([*shlex.split(args.peer), *data, f"--seed={seed}"])
    return json.loads(printed.splitlines()[-1]) | {"seconds": seconds}


def run_tfcomp(args, recipe, seed):
    run = args.work / f"{recipe}-{seed}"
    records = args.work / "records"
    shutil.rmtree(run, ignore_errors=True)
    flags = [
        *given(args, "images", "labels", "test_images"),
        f"--seed={seed}",
        f"--run={run}",
        f"--records={records}",
    ]
    seconds, _ = timed([sys.executable, "-m", "tfcomp.train", *flags, *RECIPES[recipe]])
    shutil.rmtree(records)
    result = {"seconds": seconds, "oof": json.loads((run / "metrics.json").read_text())["scores"]}
    if args.test_labels:
        result["test"] = score_test(run, args.test_labels)
    return result


def score_test(run, test_labels):
    """A run's scores on a CSV of id and space-separated labels."""
    predicted = pd.read_parquet(run / "test.parquet").set_index("id")
    labels = pd.read_csv(test_labels, dtype=str, index_col=0).iloc[:, 0]
    truth = (
        labels.str.get_dummies(" ").reindex(columns=predicted.columns, fill_value=0).to_numpy(bool)
    )
    p = predicted.loc[labels.index].to_numpy(float)
    if truth.sum(1).max() > 1:
        chosen = p > 0.2
        return {
            "f2_at_0.2": np.mean(5 * (truth & chosen).sum(1) / (4 * truth.sum(1) + chosen.sum(1)))
        }
    # As in the peer, an image of a class that training never saw counts as the first class.
    rows = np.arange(len(p))
    label = truth.argmax(1)
    return {"accuracy": np.mean(p.argmax(1) == label), "log_loss": -np.log(p[rows, label]).mean()}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("images", "labels", "test_images", "test_labels", "peer"):
        parser.add_argument(f"--{name}", required=name in ("images", "peer"))
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--recipes", default="default", help=f"any of {','.join(RECIPES)}")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)

    rows = []
    for seed in args.seeds.split(","):
        for name in ["peer", *filter(None, args.recipes.split(","))]:
            kept = args.work / f"{name}-{seed}.json"
            if not kept.exists():
                result = run_peer(args, seed) if name == "peer" else run_tfcomp(args, name, seed)
                kept.write_text(json.dumps(result))
            result = json.loads(kept.read_text())
            scores = {
                f"{part} {k}": v
                for part in ("oof", "test")
                for k, v in result.get(part, {}).items()
                if k in SCORES
            }
            rows.append({"contestant": name, "seed": seed, "seconds": result["seconds"], **scores})
    table = pd.DataFrame(rows)
    means = table.drop(columns="seed").groupby("contestant", sort=False).mean()
    means.insert(1, "times as fast", means.seconds["peer"] / means.seconds)
    print(
        table.round(4).to_string(index=False),
        "\n\nMeans over the seeds:",
        means.round(4).to_string(),
        sep="\n",
    )


if __name__ == "__main__":
    main()
