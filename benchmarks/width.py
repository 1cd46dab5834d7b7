"""Time every command and Python entry point of some tasks, on generated data.

python benchmarks/width.py WORK_DIR small|large [TASK ...]

Large is ten times the other benchmarks' data. Training is cut short, so that all that surrounds it
shows. A large job is trained only as a command, and Python goes on with a copy of that run.
"""

import math
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROWS = {
    "tags": (100, 10_000),
    "masks": (100, 13_000),
    "directions": (1000, 400_000),
    "tables": (2000, 400_000),
}


def make_data(task, count, folder):
    import numpy as np
    from PIL import Image
    from tables import make_clicks

    from tfcomp import demo
    from tfcomp.inputs.writing import write_table
    from tfcomp.tasks.direction.simulate import simulate
    from tfcomp.tasks.segment import rle

    if task == "tags":
        demo.make_data(folder, count, side=128)
    elif task == "directions":
        simulate(folder, count, count // 4, per_file=50_000)
    elif task == "tables":
        make_clicks(count, folder)
    else:
        random, rows = np.random.default_rng(0), []
        for part, number in [("train", n) for n in range(count)] + [
            ("test", n) for n in range(count // 4)
        ]:
            pixels, mask, kind = (
                random.normal(120, 12, (128, 256)),
                np.zeros((128, 256), bool),
                number % 8,
            )
            if kind < 3:
                top, left, side = random.integers((0, 0, 12), (100, 220, 28))
                mask[top : top + side, left : left + side] = True
                pixels[mask] += (-60, 60, 110)[kind]
                rows += [(f"{number}.jpg", kind, rle.spell(rle.encode(mask)))] * (part == "train")
            (folder / part).mkdir(exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                folder / part / f"{number}.jpg"
            )
        write_table(folder / "train.csv", ("ImageId", "ClassId", "EncodedPixels"), rows)


def steps(task, data, home, members, seed):
    """Each step's name, command and flags."""
    images = {"images": data / "train", "labels": data / "train.csv", "records": home / "records"}
    images |= {"image_size": 64} if task == "tags" else {}
    test, run = {"test_images": data / "test"}, home / "runs/trained"
    train, new = {
        "tags": (images | test | {"passes": 1}, {"images": data / "test"}),
        "masks": (images | test | {"passes": 4}, {"images": data / "test"}),
        "directions": ({"events": data, "passes": 0.25, "depth": 2}, {"events": data}),
        "tables": (
            {
                "tables": data / "tables",
                "labels": data / "train.csv",
                "test_rows": data / "test.csv",
                "max_models": 3,
            },
            {"tables": data / "tables", "rows": data / "test.csv"},
        ),
    }[task]
    train |= {"only_folds": "0", "model_seed": seed, "run": run}
    return [
        *[("shard", "shard", images)] * ("images" in new),
        (
            "train, with a wrong sample submission",
            "train",
            train | {"sample_submission": home.parent / "wrong.csv"},
        ),
        ("train", "train", train),
        ("train, when finished", "train", train),
        ("predict", "predict", new | {"run": run, "output": home / "submission.csv"}),
        ("export", "export", {"run": run, "output": home / "model"}),
        *[
            (f"export, {kind}", "export", {"run": run, "format": kind, "output": home / kind})
            for kind in ("onnx", "litert") * ("images" in new)
        ],
        ("report", "report", {"runs": [home / "runs"], "output": home / "report.html"}),
        ("ensemble", "ensemble", {"members": members, "run": home / "ensemble"}),
    ]


def command(name, flags):
    """Seconds, and peak GB."""
    spelt = [
        f"--{flag}={','.join(map(str, v)) if isinstance(v, list) else v}"
        for flag, v in flags.items()
    ]
    started = time.perf_counter()
    job = subprocess.Popen(
        [sys.executable, "-m", "tfcomp", name, *(spelt or ["--help"])],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    notes, (_, status, usage) = job.stderr.read(), os.wait4(job.pid, 0)
    if bool(status) != ("sample_submission" in flags):
        sys.exit(notes.decode())
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def call(name, flags):
    """Seconds, in a process that lasts from step to step, as a notebook's does."""
    from tfcomp import api

    started = time.perf_counter()
    try:
        getattr(api, name)(**flags)
    except api.InputError:
        if "sample_submission" not in flags:
            raise
    return time.perf_counter() - started


def main(work, size, *tasks):
    print(f"train --help: {command('train', {})[0]:.1f} s")
    Path(work).mkdir(exist_ok=True)
    Path(work, "wrong.csv").write_text("event_id,EncodedPixels\n-1,\n")
    for task in tasks or ROWS:
        count = ROWS[task][size == "large"]
        data, homes = (
            Path(work, f"{task}_{count}"),
            [Path(work, way) for way in ("command", "python")],
        )
        with multiprocessing.get_context("spawn").Pool(1) as python:
            if not data.exists():
                data.mkdir(parents=True)
                python.apply(make_data, (task, count, data))
        for home in homes:
            shutil.rmtree(home, ignore_errors=True)
        print(f"\n{f'{task}, {count:,} rows':<42}{'command':>9}{'GB':>6}{'Python':>9}")
        members = [home / "runs/trained" for home in homes]
        with multiprocessing.get_context("spawn").Pool(1) as python:
            seeds = (0, 0) if size == "large" else (0, 1)
            ways = (
                steps(task, data, home, members, seed)
                for seed, home in zip(seeds, homes, strict=True)
            )
            for (title, *ours), (_, *theirs) in zip(*ways, strict=True):
                seconds, peak = command(*ours)
                if size == "large" and title == "train":
                    shutil.copytree(*members)
                    in_python = math.nan
                else:
                    in_python = python.apply(call, theirs)
                print(f"{title:<42}{seconds:>9.1f}{peak:>6.1f}{in_python:>9.1f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[2:3] in (["small"], ["large"]) else sys.exit(__doc__)
