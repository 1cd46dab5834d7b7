"""Directions, on simulated events: the error, batching by length, the input pipeline, and reading.

    python benchmarks/directions.py error WORK_DIR [FLAG ...]
    python benchmarks/directions.py batching WORK_DIR [train_meta_sample.parquet]
    python benchmarks/directions.py pipeline WORK_DIR
    python benchmarks/directions.py reading WORK_DIR

If `batching` is given a real meta table, it takes the events' lengths from there.
"""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tfcomp import nets
from tfcomp.runs.run import Run
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.events import COLUMNS, Bucket, by_length, read_events, true_directions
from tfcomp.tasks.direction.meta import read_meta
from tfcomp.tasks.direction.sensors import find_geometry, find_ice, read_sensors
from tfcomp.tasks.direction.settings import DirectionSettings
from tfcomp.tasks.direction.simulate import simulate
from tfcomp.tasks.direction.training import DirectionJob
from tfcomp.workflow.planning import Budget

LIMIT = 256  # pulses
BATCHED = 2048  # events


def timed(function):
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def read(folder, part):
    meta = read_meta(folder, part)
    sensors = read_sensors(find_geometry(folder), find_ice(folder))
    return read_events(meta, list(meta.counts), sensors, LIMIT)


def vectors(table):
    return angles.to_vectors(table.azimuth.to_numpy(), table.zenith.to_numpy())


def error(folder, *flags):
    command = [sys.executable, "-m", "tfcomp.train", f"--events={folder}", f"--run={folder}/run"]
    seconds, _ = timed(lambda: subprocess.run([*command, *flags], check=True))
    truth = vectors(pd.read_parquet(folder / "test_truth.parquet"))
    ours = angles.between(vectors(pd.read_csv(folder / "run/submission.csv")), truth).mean()
    line_fit = angles.between(read(folder, "test").line_fit, truth).mean()
    print(
        f"{seconds:.0f} s. Simulated test error {ours:.4f}, line fit {line_fit:.4f}: "
        f"{100 * (1 - ours / line_fit):.1f} % below"
    )


def rows_with_real_lengths(counts, real_meta, size):
    """For each real event, the shortest simulated one that is at least as long."""
    real = pd.read_parquet(real_meta)[:size]
    lengths = (real.last_pulse_index - real.first_pulse_index + 1).to_numpy()
    order = np.argsort(counts)
    return order[np.minimum(np.searchsorted(counts[order], lengths), len(order) - 1)]


def batching(folder, real_meta=None):
    job = DirectionJob(DirectionSettings(events=folder))
    fitter = job.start(Run(folder / "unused"), Budget())
    import tensorflow as tf

    from tfcomp.nets.inference import overlapped

    events = read(folder, "train")
    counts = events.meta["count"]
    rows = rows_with_real_lengths(counts, real_meta, BATCHED) if real_meta else np.arange(BATCHED)
    size = job.config.training.batch_size
    plans = {
        "by length": list(by_length(counts, rows, LIMIT, size)),
        "padded": [Bucket(some, LIMIT, size) for some in rows.reshape(-1, size)],
    }

    def batch_of(bucket):
        return {
            "pulses": tf.constant(events.padded(bucket.rows, bucket.length)),
            "truth": tf.constant(true_directions(events.meta[bucket.rows])),
            "share": tf.fill([len(bucket.rows)], 1 / size),
        }

    batches = {name: list(map(batch_of, plan)) for name, plan in plans.items()}
    specs = {
        "pulses": tf.TensorSpec((None, None, len(COLUMNS))),
        "truth": tf.TensorSpec((None, 3)),
        "share": tf.TensorSpec((None,)),
    }
    step = fitter.trainer._traced_step(specs)

    def train(name):
        for batch in batches[name]:
            step(batch, tf.constant(1e-3))

    def predict(name):
        encoded = overlapped(fitter.encode, [batch["pulses"] for batch in batches[name]])
        directions = np.concatenate([part.direction for part in encoded])
        return directions[np.argsort(np.concatenate([bucket.rows for bucket in plans[name]]))]

    for work in (train, predict):
        seconds = {}
        results = {}
        for name in plans:
            work(name)  # the first call sets the kernels up
            seconds[name], results[name] = timed(partial(work, name))
        fast, slow = seconds.values()
        print(
            f"{work.__name__}: {len(rows) / fast:.0f} events/s against {len(rows) / slow:.0f}, "
            f"{slow / fast:.1f} times"
        )
    apart = angles.between(results["by length"], results["padded"])
    print(
        f"In {job.config.hardware.precision}, they differ by a median {np.median(apart):.1e} "
        f"and at most {apart.max():.1e} rad."
    )
    print(f"{len(fitter.trainer._traces)} trace(s) of the training step")


def pipeline(folder):
    nets.start()
    from tfcomp.tasks.direction.pipeline import training_batches

    steps = 1000
    for size in (64, 256, 1024):
        data = DirectionJob(DirectionSettings(events=folder, batch_size=size)).data
        batches = iter(training_batches(data, fold=0, long=False, replicas=1, first_step=0))
        next(batches)
        started = time.perf_counter()
        cpu_started = time.process_time()
        for _ in range(steps):
            next(batches)
        rate = steps / (time.perf_counter() - started)
        cpu_ms = 1000 * (time.process_time() - cpu_started) / steps
        print(f"batches of up to {size}: {rate:.0f} a second, {cpu_ms:.2f} ms of CPU time each")


def reading(folder):
    def with_pandas():
        meta = pd.read_parquet(folder / "test_meta.parquet")
        geometry = pd.read_csv(folder / "sensor_geometry.csv", index_col=0).to_numpy()
        events = []
        for number, rows in meta.groupby("batch_id"):
            pulses = pd.read_parquet(folder / f"test/batch_{number}.parquet")
            for row in rows.itertuples():
                event = pulses.iloc[row.first_pulse_index : row.last_pulse_index + 1]
                event = event.sort_values("auxiliary", kind="stable")[:LIMIT]
                since_first = event.time - event.time.min()
                columns = [geometry[event.sensor_id], since_first, event.charge, event.auxiliary]
                events.append(np.column_stack(columns))
        return events

    def with_tfcomp():
        events = read(folder, "test")
        buckets = by_length(events.meta["count"], np.arange(len(events)), LIMIT, 64)
        return [events.padded(bucket.rows, bucket.length) for bucket in buckets]

    fast = min(timed(with_tfcomp)[0] for _ in range(3))
    slow = min(timed(with_pandas)[0] for _ in range(3))
    print(
        f"pandas {slow:.2f} s; tfcomp, with its ranking and line fits, {fast:.3f} s: "
        f"{slow / fast:.1f} times"
    )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (error, batching, pipeline, reading)}
    if len(sys.argv) < 3 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    work_dir = Path(sys.argv[2])
    if not (work_dir / "train_meta.parquet").exists():
        simulate(work_dir, train=40_000, test=5000)
    jobs[sys.argv[1]](work_dir, *sys.argv[3:])
