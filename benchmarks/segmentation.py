"""Speed and memory of segmentation.

python benchmarks/segmentation.py race WORK_DIR PEER_PYTHON JOB [JOB ...]    # against smp_masks.py
python benchmarks/segmentation.py hairlines JOB    # generates a job of thin cracks for the race
python benchmarks/segmentation.py tiles WORK_DIR TILES [--FLAG=VALUE ...]
python benchmarks/segmentation.py search RUN smp_unet.py    # against the peer's loop
python benchmarks/segmentation.py batches IMAGES LABELS RECORDS [FLAG=VALUE ...]
python benchmarks/segmentation.py coding severstal_labels.csv
python benchmarks/segmentation.py memory severstal_labels.csv WORK_DIR    # at Severstal's size
"""

import ast
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from tfcomp import nets
from tfcomp.runs.run import Run
from tfcomp.tasks.segment import maps, rle, search, tuning
from tfcomp.tasks.segment.config import SearchConfig
from tfcomp.tasks.segment.model import SegmentModel
from tfcomp.tasks.segment.scoring import Rows
from tfcomp.tasks.segment.settings import SegmentSettings
from tfcomp.tasks.segment.training import SegmentJob

# Of Severstal's training set.
HEIGHT = 256
WIDTH = 1600
IMAGES = 12_568
CLASSES = 4
# The peer's grid of 90 points.
THRESHOLDS = np.arange(0.1, 1, 0.1)
AREAS = np.array([0, 25, 50, 100, 200, 400, 800, 1600, 3200, 6400])


def tfcomp(*arguments):
    """Run a command, and return its seconds."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "tfcomp", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=sys.stderr)  # only the table goes to stdout
    return time.perf_counter() - started


def race(work, peer_python, *jobs):
    """A job is a folder with {train,test}/{images,masks}. The peer's script scores both sides."""

    def peer(*arguments):
        script = Path(__file__).parent / "peers/smp_masks.py"
        return json.loads(subprocess.check_output([peer_python, script, *arguments]))

    print("| Job | Program | Seconds | Share of the peer's time | Test mean IoU | Above the peer |")
    print("| --- " * 6 + "|")
    for job in map(Path, jobs):
        theirs = peer(job)
        print(f"| {job.name} | peer | {theirs['seconds']:.0f} | | {theirs['miou']:.4f} | |")
        limit = f"--time_limit={theirs['seconds']:.0f}"
        for name, flags in {"default": [], "limited": [limit]}.items():
            home = Path(work, job.name, name)
            seconds = tfcomp(
                "train",
                f"--images={job}/train/images",
                f"--masks={job}/train/masks",
                f"--test_images={job}/test/images",
                "--metric=miou",
                f"--records={home}/records",
                f"--run={home}/run",
                *flags,
            )
            # The submission's masks again, as the files that the peer's script reads.
            images = f"--images={job}/test/images"
            tfcomp("predict", f"--run={home}/run", images, f"--masks={home}/found")
            miou = peer(job, f"--found={home}/found")["miou"]
            print(
                f"| {job.name} | {' '.join(['tfcomp', *flags])} | {seconds:.0f} | "
                f"{seconds / theirs['seconds']:.2f} | {miou:.4f} | {miou - theirs['miou']:+.4f} |",
                flush=True,
            )


def hairlines(job, side=256):
    """Faint cracks, one or two pixels wide, among dark stains that are no defects."""
    random = np.random.default_rng(0)
    for part, count in (("train", 200), ("test", 60)):
        for kind in ("images", "masks"):
            Path(job, part, kind).mkdir(parents=True)
        for number in range(count):
            angles = random.uniform(0, 2 * np.pi) + np.cumsum(random.normal(0, 0.3, 30))
            path = np.cumsum(6 * np.column_stack([np.cos(angles), np.sin(angles)]), axis=0)
            path += random.uniform(0.3, 0.7, 2) * side - path.mean(0)
            mask = np.zeros((side, side), np.uint8)
            cv2.polylines(mask, [path.astype(np.int32)], isClosed=False, color=255)
            mask = cv2.dilate(mask, np.ones((1 + number % 2,) * 2, np.uint8))
            stains = cv2.resize(random.normal(0, 14, (24, 24)), (side, side))
            crack = cv2.GaussianBlur(mask / 255, (3, 3), 0.5) * random.uniform(25, 60)
            image = random.normal(130, 9, mask.shape) + stains - crack
            cv2.imwrite(f"{job}/{part}/images/{number}.png", image.clip(0, 255).astype(np.uint8))
            cv2.imwrite(f"{job}/{part}/masks/{number}.png", mask)


def tiles(work, data, *flags):
    inputs = {"images": "images", "labels": "train.csv", "groups": "groups.csv"}
    paths = [f"--{flag}={data}/{name}" for flag, name in inputs.items()]
    seconds = tfcomp("train", *paths, f"--records={work}/records", f"--run={work}/run", *flags)
    metrics = Run.open(f"{work}/run").metrics
    print(
        f"{seconds:.0f} s, out-of-fold Dice {metrics['oof']:.4f}, empty {metrics['baseline']:.4f}"
    )


def peer_dice(script):
    """The peer's own `dice` function, without running the rest of its script."""
    statements = ast.parse(Path(script).read_text()).body
    function = next(node for node in statements if getattr(node, "name", "") == "dice")
    scope = {"np": np, "cv2": cv2}
    exec(compile(ast.Module([function], []), script, "exec"), scope)
    return scope["dice"]


def race_search(run, peer):
    """On the maps of the run's first fold."""
    dice = peer_dice(peer)
    model = SegmentModel(Run.open(run))
    rows = Rows.load(model.run)
    scored = rows.in_folds(model.folds[:1])
    pairs = []
    for row in scored.tolist():
        planes = model.held_out_maps[row].planes
        size = rows.sizes[row].tolist()
        for class_id in range(len(model.classes)):
            probabilities = maps.to_native_size(planes.get(class_id, np.zeros((1, 1))), *size)
            truth = rle.decode(rows.masks[row].get(class_id, rle.EMPTY), *size)
            pairs.append((probabilities, np.ascontiguousarray(truth)))

    started = time.perf_counter()
    theirs = [
        [dice(probabilities, truth.view(np.uint8), threshold, area) for area in AREAS]
        for probabilities, truth in pairs
        for threshold in THRESHOLDS
    ]
    their_seconds = time.perf_counter() - started

    started = time.perf_counter()
    ours = []
    for probabilities, truth in pairs:
        counts = search.count_thresholds(probabilities, truth, THRESHOLDS, AREAS)
        ours.extend(rle.dice(counts[..., 1], counts[..., 0], truth.sum()))
    our_seconds = time.perf_counter() - started
    print(
        f"{len(pairs)} maps: peer {their_seconds:.1f} s, tfcomp {our_seconds:.2f} s on one core, "
        f"{their_seconds / our_seconds:.0f} times; "
        f"largest difference {np.abs(np.subtract(ours, theirs)).max():g}"
    )

    started = time.perf_counter()
    grid = tuning.make_search(model.held_out_maps, rows, scored, SearchConfig(search.GATES))
    grid.rules([np.ones(len(scored), bool)])
    seconds = time.perf_counter() - started
    print(f"The whole coarse and fine search of all four values, from disk: {seconds:.2f} s")


def batches(images, labels, records, *flags, count=300):
    """The U-Net's input pipeline alone."""
    flags = dict(flag.split("=") for flag in flags)
    job = SegmentJob(SegmentSettings(images=images, labels=labels, records=records, **flags))
    config = job.config
    nets.start()
    from tfcomp.tasks.segment.crops import CropBatches, ImageReader

    crops = CropBatches(
        ImageReader(job.data, job.records, config.inference.scale),
        config.crops,
        train=np.ones(len(job.data.ids), bool),
        batch_size=config.training.batch_size,
        clean_share=config.clean_share,
        stride=config.network.output_stride,
        seed=[0],
    )
    iterator = iter(crops.dataset(0))
    next(iterator)
    started = time.perf_counter()
    cpu_started = time.process_time()
    for _ in range(count):
        next(iterator)
    rate = count / (time.perf_counter() - started)
    cpu = (time.process_time() - cpu_started) / count
    print(f"{rate:.0f} batches of {crops.image_shape} a second, {1000 * cpu:.1f} ms of CPU each")


def coding(labels):
    cells = pd.read_csv(labels, keep_default_na=False).EncodedPixels
    same = 0
    for cell in cells:
        mask = rle.decode(rle.parse(cell, HEIGHT * WIDTH), HEIGHT, WIDTH)
        same += rle.spell(rle.encode(mask)) == cell
    masks = (cells != "").sum()
    print(f"{same} of {len(cells)} rows come back letter for letter; {masks} hold a mask")


def memory(labels, work):
    """Severstal's real masks, repeated over generated images."""
    cells = pd.read_csv(labels, keep_default_na=False).EncodedPixels.to_numpy().reshape(-1, CLASSES)
    cells = cells[np.arange(IMAGES) % len(cells)]
    random = np.random.default_rng(0)
    shard_memory(cells, Path(work), random)
    search_memory(cells, Path(work), random)


def shard_memory(cells, work, random):
    (work / "images").mkdir(parents=True)
    texture = cv2.resize(random.integers(0, 256, (200, 800), np.uint8), (2 * WIDTH, 2 * HEIGHT))
    for row in range(IMAGES):
        image = texture[row % HEIGHT :, row // 8 :][:HEIGHT, :WIDTH]
        cv2.imwrite(str(work / f"images/{row}.jpg"), image)
    lines = [(f"{row}.jpg_{class_id + 1}", cell) for (row, class_id), cell in np.ndenumerate(cells)]
    table = pd.DataFrame(lines, columns=["ImageId_ClassId", "EncodedPixels"])
    table.to_csv(work / "labels.csv", index=False)
    flags = [f"--images={work}/images", f"--labels={work}/labels.csv", f"--records={work}/records"]
    started = time.perf_counter()
    command = [sys.executable, "-m", "tfcomp.shard", *flags, "--scale=1"]
    subprocess.run(command, check=True, capture_output=True)
    print(f"Sharding: {time.perf_counter() - started:.0f} s, {peak(resource.RUSAGE_CHILDREN)}")


def search_memory(cells, work, random):
    """The maps are the true masks, blurred and with specks."""
    masks = [
        {class_id: rle.parse(cell, HEIGHT * WIDTH) for class_id, cell in enumerate(row) if cell}
        for row in cells
    ]

    def generated(row):
        planes = {}
        for class_id in {*masks[row], row % CLASSES}:
            plane = np.zeros((HEIGHT, WIDTH), np.uint8)
            plane[rle.decode(masks[row].get(class_id, rle.EMPTY), HEIGHT, WIDTH)] = 230
            for centre in random.integers((WIDTH, HEIGHT), size=(3, 2)).tolist():
                radius = int(random.integers(3, 12))
                cv2.circle(plane, centre, radius, color=int(random.integers(255)), thickness=-1)
            planes[class_id] = cv2.blur(plane, (9, 9))
        return row, maps.Maps(random.random(CLASSES), planes)

    maps.write(work / "maps.npz", map(generated, range(IMAGES)))
    numbers = np.arange(IMAGES)
    sizes = np.tile((HEIGHT, WIDTH), (IMAGES, 1))
    rows = Rows(ids=numbers, sizes=sizes, folds=numbers % 5, groups=numbers, masks=masks)
    started = time.perf_counter()
    store = maps.MapStore([work / "maps.npz"])
    grid = tuning.make_search(store, rows, numbers, SearchConfig(search.GATES))
    grid.rules([rows.folds != fold for fold in range(6)])  # without each fold, and then all rows
    print(f"Search: {time.perf_counter() - started:.0f} s, {peak(resource.RUSAGE_SELF)}")


def peak(who):
    return f"at most {resource.getrusage(who).ru_maxrss / 2**20:.2f} GB"


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (race, hairlines, tiles, batches, coding, memory)}
    jobs["search"] = race_search
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](*sys.argv[2:])
