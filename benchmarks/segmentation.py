"""Segmentation: the threshold search against the peer's loop, run-length coding, and memory at Severstal's size.

python benchmarks/segmentation.py search RUN smp_unet.py   # on the first fold's maps of a run
python benchmarks/segmentation.py coding severstal_labels.csv
python benchmarks/segmentation.py memory severstal_labels.csv WORK_DIR
"""

import ast
import resource
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from tfcomp.runs.run import Run
from tfcomp.tasks.segment import maps, rle, scoring, search
from tfcomp.tasks.segment.model import Model, Rows

HEIGHT, WIDTH, IMAGES = 256, 1600, 12_568


def race_search(run, peer):
    """The peer's own `dice` function, on its grid of 90 points."""
    function = next(
        n for n in ast.parse(Path(peer).read_text()).body if getattr(n, "name", "") == "dice"
    )
    scope = {"np": np, "cv2": cv2}
    exec(compile(ast.Module([function], []), peer, "exec"), scope)
    model = Model(Run.open(run))
    rows = Rows.load(model.run)
    pairs = []
    for row in np.flatnonzero(rows.folds == model.folds[0]).tolist():
        planes, size = model.held_out_maps[row].planes, rows.sizes[row].tolist()
        for kind in range(len(model.classes)):
            truth = np.ascontiguousarray(rle.decode(rows.masks[row].get(kind, rle.EMPTY), *size))
            pairs.append((maps.native(planes.get(kind, np.zeros((1, 1))), *size), truth))
    thresholds, areas = (
        np.arange(0.1, 1, 0.1),
        np.array([0, 25, 50, 100, 200, 400, 800, 1600, 3200, 6400]),
    )
    started = time.perf_counter()
    theirs = np.array(
        [
            [[scope["dice"](p, t.view(np.uint8), a, b) for b in areas] for a in thresholds]
            for p, t in pairs
        ]
    )
    between = time.perf_counter()
    ours = np.array(
        [rle.dice(*search.count_pixels(p, t, thresholds, areas)[::-1], t.sum()) for p, t in pairs]
    )
    ended = time.perf_counter()
    print(
        f"{len(pairs)} maps: peer {between - started:.1f} s, tfcomp {ended - between:.2f} s on one core,",
        end=" ",
    )
    print(
        f"{(between - started) / (ended - between):.0f} times; largest difference {np.abs(ours - theirs).max():g}"
    )
    scored = np.flatnonzero(rows.folds == model.folds[0])
    scoring.make_search(model.held_out_maps, rows, scored, None, True).rules(
        [np.ones(len(scored), bool)]
    )
    print(
        f"The whole coarse and fine search of all four values, from disk: {time.perf_counter() - ended:.2f} s"
    )


def coding(labels):
    cells = pd.read_csv(labels, keep_default_na=False).EncodedPixels
    same = [
        rle.spell(rle.encode(rle.decode(rle.parse(c, HEIGHT * WIDTH), HEIGHT, WIDTH))) == c
        for c in cells
    ]
    print(
        f"{sum(same)} of {len(same)} rows come back letter for letter; {(cells != '').sum()} hold a mask"
    )


def memory(labels, work):
    """Real masks, repeated over generated images; and maps that are those masks blurred, with specks."""
    cells, work = (
        pd.read_csv(labels, keep_default_na=False).EncodedPixels.to_numpy().reshape(-1, 4),
        Path(work),
    )
    cells, random = cells[np.arange(IMAGES) % len(cells)], np.random.default_rng(0)
    (work / "images").mkdir(parents=True)
    texture = cv2.resize(random.integers(0, 256, (200, 800), np.uint8), (2 * WIDTH, 2 * HEIGHT))
    for row in range(IMAGES):
        cv2.imwrite(
            str(work / f"images/{row}.jpg"), texture[row % HEIGHT :, row // 8 :][:HEIGHT, :WIDTH]
        )
    lines = [(f"{row}.jpg_{kind + 1}", cell) for (row, kind), cell in np.ndenumerate(cells)]
    pd.DataFrame(lines, columns=["ImageId_ClassId", "EncodedPixels"]).to_csv(
        work / "labels.csv", index=False
    )
    flags = [
        f"--images={work}/images",
        f"--labels={work}/labels.csv",
        f"--records={work}/records",
        "--scale=1",
    ]
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "tfcomp.shard", *flags], check=True, capture_output=True)
    print(f"Sharding: {time.perf_counter() - started:.0f} s, {peak(resource.RUSAGE_CHILDREN)}")

    masks = [
        {kind: rle.parse(cell, HEIGHT * WIDTH) for kind, cell in enumerate(row) if cell}
        for row in cells
    ]

    def generated(row):
        planes = {kind: np.zeros((HEIGHT, WIDTH), np.uint8) for kind in {*masks[row], row % 4}}
        for kind, plane in planes.items():
            plane[rle.decode(masks[row].get(kind, rle.EMPTY), HEIGHT, WIDTH)] = 230
            for x, y in random.integers((WIDTH, HEIGHT), size=(3, 2)).tolist():
                cv2.circle(
                    plane, (x, y), int(random.integers(3, 12)), int(random.integers(255)), -1
                )
        return row, maps.Maps(
            random.random(4), {kind: cv2.blur(plane, (9, 9)) for kind, plane in planes.items()}
        )

    maps.write(work / "maps.npz", map(generated, range(IMAGES)))
    order = np.arange(IMAGES)
    rows = Rows(order, np.tile((HEIGHT, WIDTH), (IMAGES, 1)), order % 5, order, masks)
    started = time.perf_counter()
    finder = scoring.make_search(maps.MapStore([work / "maps.npz"]), rows, order, None, True)
    finder.rules([rows.folds != fold for fold in range(6)])
    print(f"Search: {time.perf_counter() - started:.0f} s, {peak(resource.RUSAGE_SELF)}")


def peak(who):
    return f"at most {resource.getrusage(who).ru_maxrss / 2**20:.2f} GB"


if __name__ == "__main__":
    jobs = {"search": race_search, "coding": coding, "memory": memory}
    jobs[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] and sys.argv[1] in jobs else sys.exit(__doc__)
