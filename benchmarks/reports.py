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
from tfcomp.tasks.classify.model import Rows, describe
from tfcomp.tasks.classify.scoring import CrossFit, Judge


def tfcomp(*arguments):
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "tfcomp", *arguments], check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - started


def speed(work, runs=64, count=40_000, classes=17):
    """Runs of generated tag probabilities, without networks."""
    random, schema = np.random.default_rng(0), Schema([f"tag{k}" for k in range(classes)], True)
    truth, order = random.random((count, classes)) < 0.15, np.arange(count)
    rows, shared = (
        Rows(np.array([f"chip_{n}" for n in order]), truth, order % 5, order),
        random.normal(size=truth.shape),
    )
    for number in range(runs):
        run, settings = (
            api.Run(Path(work, f"runs/run{number}")),
            EnsembleSettings(metric="f2", decision="flat", seed=number),
        )
        p = 1 / (
            1 + np.exp(3 - 3 * truth - shared - random.normal(0, 0.5 + number / 200, truth.shape))
        )
        with run.claim("classify", settings, {}):
            judge = Judge(rows, schema, settings)
            result = CrossFit(p.astype(np.float32), None, judge.metric.rows(truth, p))
            describe(run, schema, "f2", list(range(5)), members=[])
            run.finish(judge.record(run, result, rows, judge.rule.fit(p, truth)), 0)
    seconds = tfcomp("report", f"--runs={work}/runs", f"--output={work}/report.html")
    print(
        f"{runs} runs of {count} rows: {seconds:.1f} s, {Path(work, 'report.html').stat().st_size / 1e6:.1f} MB"
    )


def labels(images, work, *flags):
    names, random = np.array(list_images(Path(images))), np.random.default_rng(0)
    classes, truth = np.unique([name.split("/")[0] for name in names], return_inverse=True)
    changed = random.choice(len(names), len(names) // 20, replace=False)
    truth[changed] = (truth[changed] + random.integers(1, len(classes), len(changed))) % len(
        classes
    )
    files.write_text(
        Path(work, "labels.csv"),
        pd.DataFrame({"id": names, "label": classes[truth]}).to_csv(index=False),
    )
    tfcomp(
        "train",
        f"--images={images}",
        f"--labels={work}/labels.csv",
        f"--run={work}/run",
        f"--records={work}/records",
        *flags,
    )
    tfcomp("report", f"--runs={work}/run", f"--output={work}/report.html")
    right = pd.read_csv(f"{work}/report_run_wrong_labels.csv").id.isin(names[changed])
    print(
        f"{len(changed)} labels changed, {len(right)} listed, {right.sum()} of them changed ones;",
        end=" ",
    )
    print(f"{right[: len(changed)].sum()} among the first {min(len(changed), len(right))}")


if __name__ == "__main__":
    jobs = {"speed": speed, "labels": labels}
    jobs[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] and sys.argv[1] in jobs else sys.exit(__doc__)
