"""The peer for the speed of features: getML's FastProp on the retail job.

Usage: getml_fastprop.py RETAIL_DIR FEATURES. Prints one JSON line. Needs getml.
Its engine listens on every address, so run it in a network namespace that has only loopback:

    unshare -rn sh -c 'ip link set lo up && exec "$@"' - python getml_fastprop.py RETAIL_DIR 200
"""

import contextlib
import json
import os
import socket
import sys
import tempfile
import time
from pathlib import Path

import getml
import pandas as pd

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit(__doc__)
job, wanted = Path(sys.argv[1]), int(sys.argv[2])
rows = pd.concat(
    [pd.read_csv(job / name, parse_dates=["date"]) for name in ("train.csv", "test.csv")]
)
sales = pd.read_csv(job / "tables/sales.csv", parse_dates=["InvoiceDate"], dtype={"InvoiceNo": str})
sales = sales.dropna(subset="CustomerID").astype({"CustomerID": int})


def frame(table, name, **roles):
    table = table.astype({"CustomerID": str})[[one for names in roles.values() for one in names]]
    return getml.DataFrame.from_pandas(table, name, roles=roles)


def measure():
    getml.engine.set_project("retail")
    roles = {"join_key": ["CustomerID"], "time_stamp": ["date"], "target": ["churn"]}
    train = frame(rows.dropna(), "train", **roles)
    every_row = frame(rows.fillna(0), "every_row", **roles)
    events = frame(
        sales,
        "sales",
        join_key=["CustomerID"],
        time_stamp=["InvoiceDate"],
        numerical=["Quantity", "UnitPrice"],
        categorical=["InvoiceNo", "StockCode", "Country"],
    )
    model = getml.data.DataModel(train.to_placeholder("rows"))
    model.add(events.to_placeholder("sales"))
    model.population.join(model.sales, on="CustomerID", time_stamps=("date", "InvoiceDate"))
    # The default aggregations, over the whole past and in windows of 30 days.
    learner = getml.feature_learning.FastProp(
        num_features=wanted,
        delta_t=getml.data.time.days(30),
        max_lag=6,
        num_threads=len(os.sched_getaffinity(0)),
        loss_function=getml.feature_learning.loss_functions.CrossEntropyLoss,
    )
    pipeline = getml.Pipeline(data_model=model, feature_learners=[learner])
    started = time.perf_counter()
    pipeline.fit(train, {"sales": events}, check=False)
    fitted = time.perf_counter()
    x = pipeline.transform(every_row, {"sales": events})
    return {
        "features": x.shape[1],
        "rows": len(x),
        "choosing_seconds": round(fitted - started, 2),
        "feature_seconds": round(time.perf_counter() - fitted, 2),
    }


with tempfile.TemporaryDirectory() as home, contextlib.redirect_stdout(sys.stderr):
    getml.engine.launch(home_directory=home, launch_browser=False, allow_push_notifications=False)
    try:
        result = measure()
    finally:
        getml.engine.shutdown()
print(json.dumps(result))
