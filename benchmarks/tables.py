"""Tables: scores on two public data sets, the speed of features, and time and memory at scale.

python benchmarks/tables.py f1 F1_DIR WORK_DIR
python benchmarks/tables.py features F1_DIR RUN "python featuretools_lgbm.py"
python benchmarks/tables.py kdd KDD_DIR WORK_DIR
python benchmarks/tables.py scale MAIN_ROWS WORK_DIR [FLAG ...]
"""

import json
import resource
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from tfcomp import api
from tfcomp.tasks.tables import reading
from tfcomp.tasks.tables.model import TableModel


def train(run, *flags):
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "tfcomp.train", f"--run={run}", *flags],
        check=True,
        capture_output=True,
    )
    seconds = time.perf_counter() - started
    metrics = api.Run.open(run).metrics
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(
        f"{seconds:.1f} s, {peak:.2f} GB, {metrics['features']} features, "
        f"{metrics['models']} models, out-of-fold AUC {metrics['oof']:.4f}; "
        f"{metrics['seconds_by_step']}"
    )
    return pl.read_csv(Path(run, "submission.csv"), infer_schema=False)[:, -1].cast(float)


def f1(data, work):
    flags = [
        f"--tables={data}/tables",
        f"--labels={data}/train.csv",
        f"--test_rows={data}/test.csv",
    ]
    scores = train(f"{work}/f1", *flags, "--target=dnf", "--time_column=date", "--time_limit=45")
    truth = pl.read_csv(f"{data}/test_labels.csv")["dnf"]
    frozen = Path(work, "frozen")
    frozen.mkdir()
    for path in Path(data, "tables").iterdir():
        table = pl.read_csv(path, infer_schema=False)
        if "date" in table.columns:
            table = table.filter(pl.col("date") < "2010-01-01")
        table.write_csv(frozen / path.name)
    blind = api.predict(run=f"{work}/f1", tables=frozen, rows=f"{data}/test.csv").scores
    print(
        f"Test AUC {roc_auc_score(truth, scores):.4f}; "
        f"frozen at 2010-01-01, {roc_auc_score(truth, blind):.4f}"
    )


def features(data, run, peer):
    """Both sides read the tables and build features for the training and the test rows."""
    theirs = json.loads(
        subprocess.run([*shlex.split(peer), data], capture_output=True, check=True).stdout
    )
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


def kdd(data, work):
    scores = train(f"{work}/kdd", f"--tables={data}")
    print(f"Test AUC {roc_auc_score(pl.read_csv(f'{data}/main_test.solution')[:, 0], scores):.4f}")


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
    scores = train(
        work / "run",
        f"--tables={work}/tables",
        f"--labels={work}/train.csv",
        f"--test_rows={work}/test.csv",
        *flags,
    )
    ours = roc_auc_score(truth, scores)
    best = roc_auc_score(truth, odds)
    print(f"Test AUC {ours:.4f}; knowing the hidden values would give {best:.4f}")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (f1, features, kdd, scale)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](*sys.argv[2:])
