"""Stores runs of the current format, once, when it is released: `python tests/stored/make.py`.

The archive has a tiny run of each task on generated data, some inputs, and what was predicted for
them.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tfcomp import api
from tfcomp.demo import make_data
from tfcomp.runs.migrations import FORMAT_VERSION
from tfcomp.tasks.direction.simulate import simulate

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent / "fixtures")]
from tables_data import make_shop, write_tables  # noqa: E402

with tempfile.TemporaryDirectory() as scratch:
    work, kept = Path(scratch, "work"), Path(scratch, "kept")
    make_data(work, 48, side=32)
    (work / "masks").mkdir()
    for path in (work / "train").iterdir():
        pixels = np.asarray(Image.open(path)).astype(int)
        Image.fromarray(pixels[..., 2] > pixels[..., 1] + 20).save(
            work / "masks" / f"{path.stem}.png"
        )
    simulate(work / "events", 300, 5)
    tables, rows, spent = make_shop()
    rows.assign(y=spent < 20)[:200].to_csv(work / "rows.csv", index=False)
    shutil.copytree(work / "test", kept / "images")
    shutil.copytree(
        work / "events", kept / "events", ignore=shutil.ignore_patterns("train*", "*.csv")
    )
    write_tables(kept / "tables", {"orders": tables["orders"][:300]})
    rows[200:210].to_csv(kept / "rows.csv", index=False)

    small = {"folds": 2, "only_folds": "0", "precision": "float32"}
    pictures = small | {
        "images": work / "train",
        "records": work / "records",
        "backbone": "vgg_like",
    }
    tags = pictures | {
        "labels": work / "train.csv",
        "filters": 2,
        "hidden_width": 8,
        "image_size": 16,
    }
    runs = {
        "full": tags,
        "probe": tags | {"recipe": "probe"},
        "segment": pictures
        | {"masks": work / "masks", "encoder_stages": 2, "decoder_width": 16, "recipe": "full"}
        | {"backbone": "MobileNet", "weights": "random", "batch_size": 4, "learning_rate": 5e-3},
        "direction": small | {"events": work / "events", "width": 32, "depth": 1, "passes": 2},
        "tables": {
            "tables": kept / "tables",
            "labels": work / "rows.csv",
            "folds": 2,
            "max_models": 1,
        },
    }
    for name, flags in runs.items():
        api.train(**flags, run=kept / "runs" / name)
    api.ensemble(
        members=[kept / "runs/full", kept / "runs/probe"],
        method="average",
        run=kept / "runs/classify",
    )
    images = {"images": kept / "images", "precision": "float32"}
    masks = api.predict(run=kept / "runs/segment", **images)
    assert any(masks.runs), "empty masks would test nothing"
    np.savez(
        kept / "expected.npz",
        classify=api.predict(run=kept / "runs/classify", **images).probabilities,
        segment=[masks.masks(row) for row in range(len(masks.ids))],
        direction=api.predict(
            run=kept / "runs/direction", events=kept / "events", precision="float32"
        ).zenith,
        tables=api.predict(
            run=kept / "runs/tables", tables=kept / "tables", rows=kept / "rows.csv"
        ).scores,
    )
    for path in kept.rglob("run.flags"):
        path.write_text(path.read_text().replace(scratch, "."))
    for path in list(kept.rglob("tensorboard")):
        shutil.rmtree(path)
    shutil.make_archive(str(HERE / f"format_{FORMAT_VERSION}"), "zip", kept)
