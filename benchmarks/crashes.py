"""Kill a training job at random moments until it finishes, and compare its predictions with an unbroken run's.

python benchmarks/crashes.py WORK_DIR FLAG ...
"""

import random
import subprocess
import sys
import time

import numpy as np
import pandas as pd

if len(sys.argv) < 3:
    sys.exit(__doc__)
work, *flags = sys.argv[1:]


def train(name, seconds=None):
    places = [f"--run={work}/{name}"] + [f"--records={work}/{name}_records"] * any("--images" in flag for flag in flags)
    try:
        done = subprocess.run(
            [sys.executable, "-m", "tfcomp.train", *flags, *places], capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:  # by now it has had SIGKILL
        return False
    if done.returncode:
        sys.exit(done.stderr.decode())
    return True


started = time.perf_counter()
train("whole")
whole, kills, chance = time.perf_counter() - started, 0, random.Random(0)
while not train("broken", whole * chance.uniform(0.1, 0.6 + 0.05 * kills)):
    kills += 1
first, second = (pd.read_parquet(f"{work}/{name}/oof.parquet").iloc[:, 2:].to_numpy() for name in ("whole", "broken"))
apart = f"differ by at most {np.abs(first - second).max():.1g}" if first.dtype.kind == "f" else "differ"
print(f"After {kills} kills, the predictions {'are the same' if np.array_equal(first, second) else apart}.")
