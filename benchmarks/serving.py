"""Each way to serve some runs of images: its size, and its time for one image and for a batch.

    python benchmarks/serving.py WORK IMAGES RUN [RUN ...]

Give a teacher and its student to see what distilling gains. Each export runs in a process of its
own. Times are medians, and those of a batch are for each of its 32 images.
"""

import json
import multiprocessing
import shutil
import sys
import timeit
from pathlib import Path

import numpy as np
from PIL import Image

BATCH = 32


def saved_model(folder, paths):
    from tfcomp import nets

    nets.start()
    import tensorflow as tf

    model = tf.saved_model.load(str(folder))
    files = tf.constant([path.read_bytes() for path in paths])
    return lambda count: model.signatures["serving_default"](image_bytes=files[:count])


def portable(folder, paths):
    from tfcomp.nets import runtimes

    (path,) = set(folder.iterdir()) - {folder / "model.json"}
    model = runtimes.load(path)
    frames = json.loads((folder / "model.json").read_text())["inputs"]

    def predict(count):
        images = [Image.open(path).convert("RGB") for path in paths[:count]]
        inputs = {}
        for name, frame in frames.items():
            size = (frame["width"], frame["height"])
            inputs[name] = np.stack([image.resize(size, Image.BILINEAR) for image in images])
        return model(inputs)

    return predict


def loaded_run(run, paths):
    from tfcomp import api

    model = api.load(run)
    return lambda count: model.predict(images=paths[0] if count == 1 else paths[0].parent)


def milliseconds(load, model, paths):
    """For one image, and for each of a batch. Reading and resizing are included."""
    predict = load(model, paths)
    times = []
    for count, repeats in ((1, 15), (BATCH, 3)):
        predict(count)
        seconds = timeit.repeat(lambda count=count: predict(count), number=1, repeat=repeats)
        times.append(1000 * np.median(seconds) / count)
    return times


def export(run, kind, folder):
    from tfcomp import api

    api.export(run=run, format=kind, output=folder)


def apart(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main(work, images, *runs):
    (work / "batch").mkdir(parents=True, exist_ok=True)
    paths = [Path(shutil.copy(path, work / "batch")) for path in sorted(images.iterdir())[:BATCH]]
    print("| Run | Served as | MB | One image, ms | In a batch, ms |")
    print("| --- " * 5 + "|")
    for run in runs:
        for kind in ("api.load", "savedmodel", "onnx", "litert"):
            load, model, size = loaded_run, run, ""
            if kind != "api.load":
                load = saved_model if kind == "savedmodel" else portable
                model = work / f"{run.name}_{kind}"
                if not model.exists():
                    apart(export, run, kind, model)
                size = f"{sum(path.stat().st_size for path in model.rglob('*')) / 1e6:.0f}"
            one, each = apart(milliseconds, load, model, paths)
            print(f"| {run.name} | {kind} | {size} | {one:.1f} | {each:.1f} |", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) > 3 else sys.exit(__doc__)
