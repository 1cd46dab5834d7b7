"""The score that `--time_limit` buys, and whether the limit holds.

python benchmarks/time_limits.py WORK_DIR 60,300,1200 FLAG ...
"""

import shutil
import subprocess
import sys
import time

from tfcomp import api

if len(sys.argv) < 4:
    sys.exit(__doc__)
work, limits, *flags = sys.argv[1:]
for limit in limits.split(","):
    places = [f"--run={work}/{limit}", f"--records={work}/records", f"--time_limit={limit}"]
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "tfcomp.train", *flags, *places],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    seconds = time.perf_counter() - started
    metrics = api.Run.open(f"{work}/{limit}").metrics
    shutil.rmtree(f"{work}/records")
    score = f"{metrics['metric']} {metrics['oof']:.4f}"
    print(f"Limit {limit}: {seconds:.0f} s, {score}, {metrics['scores']}")
    print(f"  {metrics.get('method')} of {metrics.get('members')}", flush=True)
