"""Tables: scores on public data sets, the speed of features, and time and memory at scale.

python benchmarks/tables.py all DATA_DIR WORK_DIR [--peer=PYTHON] [--getml=PYTHON] [--only=NAME,...]
python benchmarks/tables.py featuretools F1_DIR RUN "python featuretools_lgbm.py"
python benchmarks/tables.py scale MAIN_ROWS WORK_DIR [FLAG ...]

DATA_DIR has the folders retail, flights, f1 and kdd. --peer is a Python with the packages of
peers/bespoke_lgbm.py, and --getml one with getml; without them, those peers are not run.
"""

import argparse
import json
import resource
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from tfcomp import api
from tfcomp.tasks.tables import reading
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.job import prepare
from tfcomp.tasks.tables.model import TableModel
from tfcomp.tasks.tables.settings import TableSettings

PEERS = Path(__file__).parent / "peers"
LEFT = "time_hour+minute*1m+dep_delay*1m"
KNOWN_AT = (
    f"--known_at=flights.dep_delay={LEFT},flights.dep_time=dep_delay,"
    f"flights.arr_delay={LEFT}+air_time*1m+30m,flights.arr_time=arr_delay,"
    "flights.air_time=arr_delay"
)
# For each job: its folder, the ending of its files of labels, its flags, and the score to reach.
JOBS = {
    "churn": ("retail", "", ["--target=churn", "--label_delay=30d"], 0.73),
    "spend": ("retail", "_spend", ["--target=spend", "--label_delay=30d", "--metric=rmse"], 960),
    "flights": ("flights", "", ["--target=late", "--label_delay=1d", KNOWN_AT], 0.715),
    # Drivers got their permanent numbers from 2014 on, so having one tells who will last.
    "frozen": ("f1", "", ["--target=dnf", "--ignore=drivers.number"], 0.73),
    "f1": ("f1", "", ["--target=dnf"], 0.832),
    "kdd": ("kdd", "", [], 0.691),
}
# getML's engine listens on every address, so it gets a network of its own.
OWN_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def train(run, *flags):
    """The test scores, the seconds taken and the run's metrics."""
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "tfcomp.train", f"--run={run}", *flags],
        check=True,
        capture_output=True,
    )
    seconds = time.perf_counter() - started
    scores = pl.read_csv(Path(run, "submission.csv"), infer_schema=False)[:, -1].cast(float)
    return scores, seconds, api.Run.open(run).metrics


def output_of(*command):
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def freeze(tables, folder):
    """A copy of the Formula 1 tables that ends with 2009, as in RelBench."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in tables.iterdir():
        table = pl.read_csv(path, infer_schema=False)
        if "date" in table.columns:
            table = table.filter(pl.col("date") < "2010-01-01")
        table.write_csv(folder / path.name)
    return folder


def score_job(name, data, work, peer):
    folder, ending, flags, goal = JOBS[name]
    home = data / folder
    if name == "kdd":
        files = [f"--tables={home}"]
        truth = pl.read_csv(home / "main_test.solution")[:, 0]
    else:
        tables = freeze(home / "tables", work / "2009") if name == "frozen" else home / "tables"
        files = [f"--tables={tables}", f"--labels={home}/train{ending}.csv"]
        files.append(f"--test_rows={home}/test.csv")
        truth = pl.read_csv(home / f"test_labels{ending}.csv")[:, -1]
    scores, seconds, metrics = train(work / name, *files, *flags)
    metric = "rmse" if name == "spend" else "auc"
    score = (root_mean_squared_error if metric == "rmse" else roc_auc_score)(truth, scores)
    is_met = (score <= goal if metric == "rmse" else round(score, 3) >= goal) and seconds <= 60
    theirs = ""
    if peer and folder in ("retail", "flights"):
        theirs = output_of(peer, PEERS / "bespoke_lgbm.py", home)[metric]
    print(
        f"| {name}, {metric} | {seconds:.0f} | {metrics['features']}, {metrics['models']} "
        f"| {metrics['oof']:.4g} | {score:.4g} | {theirs} "
        f"| {goal} in 60 s: {'met' if is_met else 'missed'} |",
        flush=True,
    )


def against_getml(retail, run, python):
    """Both sides have read the tables and chosen features, and build them for every row."""
    features = TableModel(api.Run.open(run)).planned_features
    settings = TableSettings(
        tables=retail / "tables",
        labels=retail / "train.csv",
        test_rows=retail / "test.csv",
        target="churn",
        label_delay=30 * 86_400,
    )
    data = prepare(settings).data
    ours = []
    theirs = []
    for _ in range(3):
        started = time.perf_counter()
        _, x = Builder(data.database, data.labels).matrix(features)
        ours.append(time.perf_counter() - started)
        peer = output_of(*OWN_NETWORK, python, PEERS / "getml_fastprop.py", retail, str(x.shape[1]))
        theirs.append(peer["feature_seconds"])
    print(
        f"\ntfcomp: {x.shape[1]} features of {len(x)} rows in {np.median(ours):.2f} s. FastProp: "
        f"{peer['features']} of {peer['rows']} in {np.median(theirs):.2f} s. tfcomp is "
        f"{np.median(theirs) / np.median(ours):.1f} times as fast (medians of 3); the goal is 5."
    )


def every_job(*arguments):
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--peer")
    parser.add_argument("--getml")
    parser.add_argument("--only", default=",".join(JOBS))
    flags = parser.parse_args(arguments)
    print("| Job | Seconds | Features, models | Out of fold | Test | Bespoke | Goal |")
    print("| --- " * 7 + "|")
    for name in flags.only.split(","):
        score_job(name, flags.data, flags.work, flags.peer)
    if flags.getml:
        against_getml(flags.data / "retail", flags.work / "churn", flags.getml)


def featuretools(data, run, peer):
    """Both sides read the tables and build features for the training and the test rows."""
    theirs = output_of(*shlex.split(peer), data)
    started = time.perf_counter()
    parts = [reading.read(Path(data, name)) for name in ("train.csv", "test_labels.csv")]
    _, x = TableModel(api.Run.open(run)).features(
        Path(data, "tables"), reading.Table(Path(data), pl.concat(p.frame for p in parts))
    )
    seconds = time.perf_counter() - started
    print(
        f"Peer: {theirs}\ntfcomp: {x.shape[1]} features of {len(x)} rows in {seconds:.2f} s,",
        end=" ",
    )
    print(f"{theirs['feature_seconds'] / seconds:.0f} times as fast")


def make_clicks(count, work):
    """Write clicks on items, with 2.5 events a click. Returns the test labels and true log odds."""
    random = np.random.default_rng(0)
    users = count // 10
    items = count // 100
    total = count + count // 10
    taste = random.normal(size=users)
    appeal = random.normal(size=items)

    def rows(size):
        # The keys follow a power law.
        user, item = ((known * random.random(size) ** 4).astype(int) for known in (users, items))
        when = (
            np.sort(random.integers(1_700_000_000, 1_710_000_000, size))
            .astype("datetime64[s]")
            .astype("datetime64[ms]")
        )
        return (
            pl.DataFrame({"user_id": user, "item_id": item, "time": when}),
            taste[user],
            appeal[item],
        )

    events, liking, _ = rows(5 * count // 2)
    events = events.with_columns(
        dwell=pl.Series(liking + random.normal(0, 2, len(events))).round(2),
        price=pl.Series(random.gamma(2, 9, len(events))).round(2),
        kind=pl.Series(["view", "cart", "buy"])[random.integers(3, size=len(events))],
    )
    main, liking, fame = rows(total)
    slot = random.integers(8, size=total)
    main = main.with_columns(
        slot=slot, label=(liking + fame - slot / 4 + random.logistic(size=total) > 3).astype(int)
    )
    tables = {
        "events": events,
        "users": pl.DataFrame({"user_id": range(users), "age": random.integers(16, 80, users)}),
    }
    tables["items"] = pl.DataFrame(
        {"item_id": range(items), "rating": (appeal + random.normal(size=items)).round(1)}
    )
    (work / "tables").mkdir(parents=True)
    for name, table in tables.items():
        table.write_csv(work / f"tables/{name}.csv", datetime_format="%F %T")
    main[:count].write_csv(work / "train.csv", datetime_format="%F %T")
    main[count:].drop("label").write_csv(work / "test.csv", datetime_format="%F %T")
    return main["label"][count:], (liking + fame - slot / 4)[count:]


def scale(count, work, *flags):
    work = Path(work)
    truth, odds = make_clicks(int(count), work)
    scores, seconds, metrics = train(
        work / "run",
        f"--tables={work}/tables",
        f"--labels={work}/train.csv",
        f"--test_rows={work}/test.csv",
        *flags,
    )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(
        f"{seconds:.1f} s, {peak:.2f} GB, {metrics['features']} features, "
        f"{metrics['models']} models, out-of-fold AUC {metrics['oof']:.4f}; "
        f"{metrics['seconds_by_step']}"
    )
    ours = roc_auc_score(truth, scores)
    best = roc_auc_score(truth, odds)
    print(f"Test AUC {ours:.4f}; knowing the hidden values would give {best:.4f}")


if __name__ == "__main__":
    jobs = {"all": every_job, "featuretools": featuretools, "scale": scale}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](*sys.argv[2:])
