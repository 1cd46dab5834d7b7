"""The report: its time on many large runs, and how many changed labels it finds.

python benchmarks/reports.py speed WORK_DIR
python benchmarks/reports.py labels CLASS_FOLDERS WORK_DIR [FLAG ...]
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tfcomp import api
from tfcomp.core import files
from tfcomp.core.settings import EnsembleSettings
from tfcomp.images.decode import list_images
from tfcomp.inputs.labels import Schema
from tfcomp.scoring.catalogue import metric_named
from tfcomp.tasks.classify.config import ScoringConfig
from tfcomp.tasks.classify.model import Rows
from tfcomp.tasks.classify.scoring import CrossFit, Tuner, store_result
from tfcomp.workflow import results


def tfcomp(*arguments):
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "tfcomp", *arguments], check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - started


def speed(work, runs=64, count=40_000, classes=17):
    """Runs of generated tag probabilities, without networks."""
    random = np.random.default_rng(0)
    schema = Schema([f"tag{k}" for k in range(classes)], multilabel=True)
    truth = random.random((count, classes)) < 0.15
    order = np.arange(count)
    rows = Rows(np.array([f"chip_{n}" for n in order]), truth, folds=order % 5, groups=order)
    metric = metric_named("f2", multilabel=True)
    tuner = Tuner(rows, ScoringConfig(metric, "flat", restarts=0))
    shared_noise = random.normal(size=truth.shape)
    for number in range(runs):
        own_noise = random.normal(0, 0.5 + number / 200, truth.shape)
        p = 1 / (1 + np.exp(3 - 3 * truth - shared_noise - own_noise))
        cross_fit = CrossFit(p.astype(np.float32), metric.each_row(truth, metric.answers(p)))
        decision = tuner.rule.fit(p, truth)
        run = api.Run(Path(work, f"runs/run{number}"))
        with run.claim("classify", EnsembleSettings(metric="f2"), {}):
            result = store_result(run, schema, tuner, rows, cross_fit, decision, {"members": []})
            results.record(run, result, write_test=lambda run: None, seconds=lambda: 0)
    seconds = tfcomp("report", f"--runs={work}/runs", f"--output={work}/report.html")
    megabytes = Path(work, "report.html").stat().st_size / 1e6
    print(f"{runs} runs of {count} rows: {seconds:.1f} s, {megabytes:.1f} MB")


def labels(images, work, *flags):
    """Change a twentieth of the labels, train, and count them among the likely wrong labels."""
    random = np.random.default_rng(0)
    names = np.array(list_images(Path(images)))
    classes, truth = np.unique([name.split("/")[0] for name in names], return_inverse=True)
    changed = random.choice(len(names), len(names) // 20, replace=False)
    shifts = random.integers(1, len(classes), len(changed))
    truth[changed] = (truth[changed] + shifts) % len(classes)
    table = pd.DataFrame({"id": names, "label": classes[truth]})
    files.write_text(Path(work, "labels.csv"), table.to_csv(index=False))
    inputs = [f"--images={images}", f"--labels={work}/labels.csv"]
    tfcomp("train", *inputs, f"--run={work}/run", f"--records={work}/records", *flags)
    tfcomp("report", f"--runs={work}/run", f"--output={work}/report.html")
    right = pd.read_csv(f"{work}/report_run_wrong_labels.csv").id.isin(names[changed])
    first = right[: len(changed)]
    print(
        f"{len(changed)} labels changed, {len(right)} listed, {right.sum()} of them changed ones; "
        f"{first.sum()} among the first {len(first)}"
    )


if __name__ == "__main__":
    jobs = {"speed": speed, "labels": labels}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](*sys.argv[2:])
