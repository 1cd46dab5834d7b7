"""Stop a training job at random moments until it finishes, and compare it with an unbroken one.

python benchmarks/crashes.py WORK_DIR FLAG ...

A stop is a kill, Ctrl-C, or a limit on the size of files, which is how a full disk looks to the
job.
"""

import random
import resource
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pandas as pd

if len(sys.argv) < 3:
    sys.exit(__doc__)
work, flags = Path(sys.argv[1]), sys.argv[2:]
MESSAGES = {"kill": "", "Ctrl-C": "interrupted", "disk": "no room on the disk"}


def train(name, stop=None, seconds=None):
    """Whether the job finished."""
    places = [f"--run={work / name}"] + [f"--records={work / name}_records"] * any(
        "--images" in f for f in flags
    )
    command = [sys.executable, "-m", "tfcomp.train", *flags, *places]

    def listen():  # a shell's background jobs ignore Ctrl-C
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, preexec_fn=listen
    ) as job:
        try:
            notes, _ = job.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            if stop == "disk":
                resource.prlimit(job.pid, resource.RLIMIT_FSIZE, (100, 100))
            else:
                job.send_signal(signal.SIGKILL if stop == "kill" else signal.SIGINT)
            notes, _ = job.communicate()
    finished, notes = (work / name / "metrics.json").exists(), notes.decode()
    if not finished and (MESSAGES.get(stop, "\0") not in notes or "Traceback" in notes):
        sys.exit(f"After {stop} at {seconds} s, status {job.returncode}:\n{notes[-3000:]}")
    return finished


def results(name):
    tests = [path.read_text() for path in (work / name).glob("submission.csv")]
    return pd.read_parquet(work / name / "oof.parquet").to_csv(), tests


started = time.perf_counter()
train("whole")
whole, stops, chance, done = time.perf_counter() - started, Counter(), random.Random(0), {}
while True:
    stop = list(MESSAGES)[stops.total() % len(MESSAGES)]
    finished = train(
        "broken", stop, max(0.5, whole * chance.uniform(0.03, 0.3 + 0.02 * stops.total()))
    )
    for path in (work / "broken").glob("fold_*/predictions.npz"):
        if done.setdefault(path, path.stat().st_mtime_ns) != path.stat().st_mtime_ns:
            sys.exit(f"{path.parent} was trained again.")
    if finished:
        break
    stops[stop] += 1
if results("whole") != results("broken"):
    sys.exit(f"After {dict(stops)}, the predictions differ.")
print(f"After {dict(stops)}, the predictions are the same. The unbroken job took {whole:.0f} s.")
