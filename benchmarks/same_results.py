"""Holds a change of the code to the results from before it, on small generated jobs of each task.

    python benchmarks/same_results.py WORK before [TASK ...]    # on the old code
    python benchmarks/same_results.py WORK after [TASK ...]     # on the new code; it compares

Both must run on one machine, since other processors round differently.
"""

import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tfcomp import api
from tfcomp.demo import make_data
from tfcomp.tasks.direction.simulate import simulate

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "fixtures"))
from tables_data import make_shop, write_tables


def generate(data):
    make_data(data, 96, side=48)
    (data / "masks").mkdir()
    for path in (data / "train").iterdir():
        pixels = np.asarray(Image.open(path)).astype(int)
        lake = pixels[..., 2] > pixels[..., 1] + 20
        Image.fromarray(lake).save(data / "masks" / f"{path.stem}.png")
    simulate(data / "events", 500, 20)
    tables, rows, spent = make_shop()
    write_tables(data / "tables", tables)
    rows.assign(y=spent < 20)[:700].to_csv(data / "rows.csv", index=False)
    rows[700:].to_csv(data / "test_rows.csv", index=False)


def jobs(data, work):
    """For each task, the flags of two runs, and those of `predict`."""
    images = {"images": data / "train", "test_images": data / "test", "records": work / "records"}
    tags = images | {"labels": data / "train.csv", "image_size": 32, "passes": 2}
    masks = images | {"masks": data / "masks", "passes": 20, "encoder_stages": 3, "batch_size": 8}
    events = {"events": data / "events", "width": 32, "depth": 1, "passes": 2, "max_pulses": 48}
    rows = {"tables": data / "tables", "labels": data / "rows.csv", "max_models": 2}
    rows["test_rows"] = data / "test_rows.csv"
    return {
        "classify": (
            tags,
            tags | {"backbone": "vgg_like", "filters": 4},
            {"images": data / "test"},
        ),
        "segment": (masks, masks | {"backbone": "vgg_like"}, {"images": data / "test"}),
        "direction": (events, events | {"long_pulses": 0}, {"events": data / "events"}),
        "tables": (
            rows,
            rows | {"model_seed": 1},
            {"tables": data / "tables", "rows": data / "test_rows.csv"},
        ),
    }


def run_task(first, second, new_input, work):
    shutil.rmtree(work, ignore_errors=True)
    api.train(**first, folds=2, run=work / "a")
    api.train(**second, folds=2, run=work / "b")
    api.ensemble(members=[work / "a", work / "b"], run=work / "blend")
    api.predict(run=work / "blend", output=work / "predicted.csv", **new_input)


def differences(before, after):
    for path in sorted(before.glob("*/oof.parquet")):
        name = path.relative_to(before)
        if not pd.read_parquet(path).equals(pd.read_parquet(after / name)):
            yield name
    for path in sorted([*before.glob("*/submission.csv"), before / "predicted.csv"]):
        name = path.relative_to(before)
        if path.read_text() != (after / name).read_text():
            yield name
    for path in sorted(before.glob("*/metrics.json")):
        name = path.relative_to(before)
        old, new = (json.loads((folder / name).read_text()) for folder in (before, after))
        for key in old.keys() - {"format_version", "seconds", "seconds_by_step"}:
            if old[key] != new.get(key):
                yield f"{name}: {key}"


def main(work, side, *names):
    work = Path(work).absolute()
    if not (work / "data").exists():
        generate(work / "data")
    changed = []
    for name, flags in jobs(work / "data", work / side).items():
        if name in names or not names:
            started = time.perf_counter()
            run_task(*flags, work / side / name)
            found = list(differences(work / "before" / name, work / side / name))
            print(f"{name}: {time.perf_counter() - started:.0f} s", *found, sep="\n  differs: ")
            changed += found
    sys.exit(bool(changed))


if __name__ == "__main__":
    main(*sys.argv[1:])
