"""Directions, on simulated events: the error against a line fit, batching by length, and reading.

python benchmarks/directions.py error WORK_DIR [FLAG ...]
python benchmarks/directions.py batching WORK_DIR [train_meta_sample.parquet]   # for its real event lengths
python benchmarks/directions.py reading WORK_DIR
"""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tfcomp import nets
from tfcomp.nets import hardware
from tfcomp.runs.run import Run
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.data import TrainingEvents
from tfcomp.tasks.direction.events import by_length, read_events
from tfcomp.tasks.direction.meta import read_meta
from tfcomp.tasks.direction.sensors import read_geometry, read_ice
from tfcomp.tasks.direction.settings import DirectionSettings, resolve
from tfcomp.tasks.direction.simulate import simulate
from tfcomp.workflow.planning import Budget


def timed(function):
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def read(folder, part, limit=256):
    meta = read_meta(folder, part, part == "train")
    return read_events(
        meta, list(meta.counts), read_geometry(folder, read_ice(folder, None)), limit
    )


def error(folder, *flags):
    command = [
        sys.executable,
        "-m",
        "tfcomp.train",
        f"--events={folder}",
        f"--run={folder}/run",
        *flags,
    ]
    seconds, _ = timed(lambda: subprocess.run(command, check=True))
    tables = (
        pd.read_parquet(folder / "test_truth.parquet"),
        pd.read_csv(folder / "run/submission.csv"),
    )
    truth, found = (
        angles.to_vectors(table.azimuth.values, table.zenith.values) for table in tables
    )
    ours, line = (
        angles.between(directions, truth).mean()
        for directions in (found, read(folder, "test").line_fit)
    )
    print(
        f"{seconds:.0f} s. Simulated test error {ours:.4f}, line fit {line:.4f}: {100 * (1 - ours / line):.1f} % below"
    )


def batching(folder, real_meta=None):
    nets.start()
    import tensorflow as tf

    from tfcomp.nets.inference import overlapped
    from tfcomp.tasks.direction.fitting import _BATCHES, FoldFitter

    machine, meta, events = (
        hardware.detect(),
        read_meta(folder, "train", True),
        read(folder, "train"),
    )
    settings = resolve(DirectionSettings(events=folder), len(meta), machine)
    data = TrainingEvents(settings, meta, read_geometry(folder, read_ice(folder, None)))
    fitter, rows = FoldFitter(Run(folder / "unused"), data, machine, Budget(), 0), np.arange(8192)
    size = settings.batch_size
    if (
        real_meta
    ):  # for each real event, a simulated one that is at least as long, cut to its length
        real = pd.read_parquet(real_meta)[: len(rows)]
        wanted, order = (
            (real.last_pulse_index - real.first_pulse_index + 1).values,
            np.argsort(events.meta["count"]),
        )
        rows = order[
            np.minimum(np.searchsorted(events.meta["count"][order], wanted), len(order) - 1)
        ]
    plans = {
        "by length": [
            (some, length) for some, length, _ in by_length(events.meta["count"], rows, 256, size)
        ],
        "padded": [(some, 256) for some in rows.reshape(-1, size)],
    }
    batches = {
        name: [tf.constant(events.padded(some, 256, length)) for some, length in plan]
        for name, plan in plans.items()
    }

    step = fitter.trainer._step.get_concrete_function(_BATCHES, tf.TensorSpec(()))

    def train(name):
        for pulses, (some, _) in zip(batches[name], plans[name], strict=True):
            batch = {
                "pulses": pulses,
                "truth": tf.constant(events.truth[some]),
                "share": tf.fill([len(some)], 1 / size),
            }
            step(batch, tf.constant(1e-3))

    def predict(name):
        found = np.concatenate([part.base for part in overlapped(fitter._encode, batches[name])])
        return found[np.argsort(np.concatenate([some for some, _ in plans[name]]))]

    for job in (train, predict):
        (fast, ours), (slow, theirs) = (
            [timed(partial(job, name)) for _ in range(2)][1] for name in plans
        )
        print(
            f"{job.__name__}: {len(rows) / fast:.0f} events/s against {len(rows) / slow:.0f}, {slow / fast:.1f} times"
        )
    apart = angles.between(ours, theirs)
    print(
        f"In {machine.precision}, they differ by a median {np.median(apart):.1e} and at most {apart.max():.1e} rad."
    )
    print(f"{fitter.trainer._step.experimental_get_tracing_count()} traces of the training step")


def reading(folder):
    def loop():
        meta, geometry = (
            pd.read_parquet(folder / "test_meta.parquet"),
            pd.read_csv(folder / "sensor_geometry.csv", index_col=0),
        )
        for batch, rows in meta.groupby("batch_id"):
            pulses = pd.read_parquet(folder / f"test/batch_{batch}.parquet")
            for row in rows.itertuples():
                event = pulses.iloc[row.first_pulse_index : row.last_pulse_index + 1]
                event = event.sort_values("auxiliary", kind="stable")[:256]
                yield np.column_stack(
                    [
                        geometry.values[event.sensor_id],
                        event.time - event.time.min(),
                        event.charge,
                        event.auxiliary,
                    ]
                )

    def ours():
        events = read(folder, "test")
        return [
            events.padded(some, 256, length)
            for some, length, _ in by_length(events.meta["count"], np.arange(len(events)), 256, 64)
        ]

    fast, slow = (min(timed(job)[0] for _ in range(3)) for job in (ours, lambda: list(loop())))
    print(
        f"pandas {slow:.2f} s; tfcomp, with its ranking and line fits, {fast:.3f} s: {slow / fast:.1f} times"
    )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (error, batching, reading)}
    if len(sys.argv) < 3 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    work = Path(sys.argv[2])
    if not (work / "train_meta.parquet").exists():
        simulate(work, train=40_000, test=5000)
    jobs[sys.argv[1]](work, *sys.argv[3:])
