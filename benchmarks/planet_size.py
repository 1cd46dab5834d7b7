"""One job of Planet's true size, on images made from the sample: its time, memory and disk.

    python benchmarks/planet_size.py WORK PLANET [--FLAG=VALUE ...]

Each image is a chip of the sample, flipped and wrapped around at a random place, with that chip's
tags. So the score means nothing.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tfcomp.images.views import turn

COUNTS = {"train": 40_479, "test": 61_191}


def make_data(planet, folder):
    sample = pd.read_csv(planet / "train.csv")
    paths = (planet / f"train-jpg/{name}.jpg" for name in sample.image_name)
    chips = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    random = np.random.default_rng(0)
    for part, count in COUNTS.items():
        (folder / part).mkdir(parents=True)
        rows = random.integers(len(chips), size=count)
        for number, row in enumerate(rows):
            rolled = np.roll(chips[row], random.integers(256, size=2), axis=(0, 1))
            pixels = turn(rolled[None], random.integers(2) * 2)[0]
            Image.fromarray(pixels).save(folder / part / f"{part}_{number}.jpg", quality=90)
        names = [f"{part}_{number}" for number in range(count)]
        table = pd.DataFrame({"image_name": names, "tags": sample.tags.to_numpy()[rows]})
        table.to_csv(folder / f"{part}.csv", index=False)


def gigabytes(folder):
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total / 1e9


def main(work, planet, *flags):
    data = Path(work, "data")
    if not data.exists():
        make_data(Path(planet), data)
    home = Path(work, "job")
    places = {
        "images": data / "train",
        "labels": data / "train.csv",
        "test_images": data / "test",
        "records": home / "records",
        "run": home / "run",
    }
    given = [f"--{flag}={path}" for flag, path in places.items()]
    started = time.perf_counter()
    job = subprocess.Popen([sys.executable, "-m", "tfcomp", "train", *given, *flags])
    disk = 0.0
    while not (ended := os.wait4(job.pid, os.WNOHANG))[0]:
        disk = max(disk, gigabytes(home))
        time.sleep(5)
    _, status, usage = ended
    if status:
        sys.exit("The job failed.")
    print(
        f"{time.perf_counter() - started:.0f} s, {usage.ru_maxrss / 1e6:.1f} GB of memory, and at "
        f"most {disk:.1f} GB of disk. The records keep {gigabytes(home / 'records'):.1f} GB, and "
        f"the run {gigabytes(home / 'run'):.2f} GB."
    )


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
