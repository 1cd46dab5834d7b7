"""Default image jobs against five folds of a PyTorch fine-tune: the whole table, losses included.

    python benchmarks/image_jobs.py WORK --jobs grocery gtsrb knee odir --planet planet \\
        --plankton plankton [--peer_python VENV/bin/python [--estimate]] [--peer_time] [FLAG ...]

A job is a folder as `peers/image_job.py` describes it. `--planet` has `train-jpg/` and `train.csv`.
`--plankton` has `train/CLASS/`, `test/` and `test_labels.csv`. tfcomp is told the target, the
metric and the groups; with `--peer_time`, it also gets the peer's time as its limit. Further flags,
such as `--time_limit=10m`, go to `tfcomp train`.

Each contestant is a whole process, run alone, and tfcomp makes its records afresh. The peers take
an hour or more, so `peers/figures.json` keeps their results. `--peer_python` runs them again. With
`--estimate` it keeps their scores, and scales their time from one epoch of one fold.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from peers.image_job import Job
from PIL import Image
from sklearn.metrics import log_loss

from tfcomp.api import Run

PEERS = Path(__file__).parent / "peers"
FIGURES = PEERS / "figures.json"
PEER_FOLDS = 5
PEER_EPOCHS = 8


@dataclass
class Race:
    name: str
    metric: str
    flags: list[str]
    peer: list[str]  # the script and its arguments
    score: Callable[[Run], float]
    peer_score: Callable[[dict], float]  # from the line that it prints


def probabilities_of(run):
    return pd.read_parquet(run.path / "test.parquet").set_index("id")


def class_scores(run, labels):
    """On a CSV of the test images' ids and classes."""
    truth = pd.read_csv(labels, dtype=str, index_col=0).iloc[:, 0]
    found = probabilities_of(run).loc[truth.index]
    # As in the peer, an image of a class that training never saw counts as the first class.
    truth = truth.where(truth.isin(found.columns), found.columns[0])
    return {
        "accuracy": (found.idxmax(axis=1) == truth).mean(),
        "log_loss": log_loss(truth, found.div(found.sum(axis=1), axis=0), labels=found.columns),
    }


def job_race(folder):
    job = Job(folder)
    flags = [
        f"--images={folder / 'train'}",
        f"--labels={folder / 'train.csv'}",
        f"--test_images={folder / 'test'}",
        f"--target={','.join(job.targets)}",
        f"--metric={job.metric}",
        f"--group_column={job.groups or ''}",
    ]
    is_small = max(Image.open(next((folder / "train").iterdir())).size) <= 64
    peer = ["torch_finetune.py", folder, *(["--image_size=64"] if is_small else [])]

    def score(run):
        answers = probabilities_of(run)
        if job.kind == "numbers":
            answers = pd.read_csv(run.path / "submission.csv", dtype=str, index_col=0)
        return job.score(answers.loc[job.test.index, job.columns].to_numpy(float))

    return Race(folder.name, f"test {job.metric}", flags, peer, score, lambda x: x[job.metric])


def planet_race(folder):
    flags = [f"--images={folder / 'train-jpg'}", f"--labels={folder / 'train.csv'}"]
    return Race(
        "planet",
        "out-of-fold F2 at 0.2",
        flags,
        ["torch_kfold.py", *flags, "--image_size=128"],
        lambda run: run.metrics["scores"]["f2_at_0.2"],
        lambda printed: printed["oof"]["f2_at_0.2"],
    )


def plankton_race(folder):
    flags = [f"--images={folder / 'train'}", f"--test_images={folder / 'test'}"]
    labels = folder / "test_labels.csv"

    def score(run):
        return class_scores(run, labels)["log_loss"]

    peer = ["torch_kfold.py", *flags, f"--test_labels={labels}", "--image_size=64"]
    return Race(folder.name, "test log loss", flags, peer, score, lambda x: x["test"]["log_loss"])


def timed(*command):
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, done.stdout


def run_peer(race, python, *flags):
    script, *arguments = race.peer
    seconds, printed = timed(python, PEERS / script, *arguments, *flags)
    return seconds, json.loads(printed.splitlines()[-1])


def estimated_seconds(race, python):
    seconds, printed = run_peer(race, python, "--only_first_fold", "--epochs=1")
    setup = seconds - printed["epochs"] - printed["predicting"]
    fold = PEER_EPOCHS * printed["epochs"] + printed["predicting"]
    return round(setup + PEER_FOLDS * fold)


def peer_figures(race, python, estimate, machine):
    figures = json.loads(FIGURES.read_text())
    if python and estimate:
        seconds = estimated_seconds(race, python)
        return figures[race.name] | {"seconds": seconds, "machine": "this one, estimated"}
    if python:
        seconds, printed = run_peer(race, python)
        score = race.peer_score(printed)
        figures[race.name] = {"seconds": round(seconds), "score": score, "machine": machine}
        FIGURES.write_text(json.dumps(figures, indent=2) + "\n")
    if race.name not in figures:
        sys.exit(f"The peer has not been run on {race.name}. Pass --peer_python.")
    return figures[race.name]


def race_row(race, peer, work, further_flags):
    run = Run(work / race.name)
    records = work / "records"
    shutil.rmtree(run.path, ignore_errors=True)
    flags = [*race.flags, f"--run={run.path}", f"--records={records}", *further_flags]
    seconds, _ = timed(sys.executable, "-m", "tfcomp.train", *flags)
    shutil.rmtree(records)
    chosen = ("recipe", "image_size", "orientations", "second_backbone", "second_size")
    return {
        "job": race.name,
        "metric": race.metric,
        "tfcomp": race.score(run),
        "peer": peer["score"],
        "seconds": round(seconds),
        "peer's": peer["seconds"],
        "times as fast": round(peer["seconds"] / seconds, 1),
        "out of fold": run.metrics["oof"],
        "plan": " ".join(run.metrics.get("members") or filter(None, map(run.flags.get, chosen))),
        "peer's machine": peer["machine"],
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path)
    parser.add_argument("--jobs", type=Path, nargs="*", default=[])
    parser.add_argument("--planet", type=Path)
    parser.add_argument("--plankton", type=Path)
    parser.add_argument("--peer_python")
    parser.add_argument("--estimate", action="store_true")
    parser.add_argument("--machine", default="unnamed", help="to keep with the peers' figures")
    parser.add_argument("--peer_time", action="store_true")
    args, flags = parser.parse_known_args()
    races = [job_race(folder) for folder in args.jobs]
    if args.planet:
        races.append(planet_race(args.planet))
    if args.plankton:
        races.append(plankton_race(args.plankton))

    rows = []
    for race in races:
        peer = peer_figures(race, args.peer_python, args.estimate, args.machine)
        limit = [f"--time_limit={peer['seconds']}"] if args.peer_time else []
        rows.append(race_row(race, peer, args.work, [*flags, *limit]))
        print(rows[-1], file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    print(table.round(4).to_string(index=False))
    mean = np.exp(np.log(table["peer's"] / table["seconds"]).mean())
    print(f"By geometric mean, {mean:.1f} times as fast.")


if __name__ == "__main__":
    main()
