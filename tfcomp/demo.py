"""The `demo` command: the whole job, on data that it makes."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tfcomp import cli, ensemble, export, predict, report, train
from tfcomp.core import files
from tfcomp.core.options import Settings, option
from tfcomp.inputs.writing import write_table

TAGS = ("lake", "road", "village")


@dataclass(frozen=True, kw_only=True)
class DemoSettings(Settings):
    folder: Path = option("runs/demo", "Where to put the data, the runs and the model.")
    task: str = option(
        "tags", "Drawn pictures to tag, or simulated events.", choices=("tags", "directions")
    )


def draw_chip(random: np.random.Generator, tags: Sequence[str], side: int = 64) -> Image.Image:
    """A patch of land from above, with a lake, a road or a village on it."""
    ground = random.normal((70, 110, 60), 18, (side // 8, side // 8, 3)) + random.normal(0, 15, 3)
    image = Image.fromarray(ground.clip(0, 255).astype(np.uint8)).resize(
        (side, side), Image.Resampling.BICUBIC
    )
    pen = ImageDraw.Draw(image)
    if "lake" in tags:
        (x, y) = random.uniform(0.1, 0.9, 2) * side
        (a, b) = random.uniform(0.05, 0.25, 2) * side
        pen.ellipse((x - a, y - b, x + a, y + b), fill=(50, 85, 130))
    if "road" in tags:
        ends = np.column_stack([(0, side), random.uniform(0, side, 2)])
        pen.line(
            ends[:, :: random.choice([1, -1])].ravel().tolist(),
            fill=(140, 125, 95),
            width=int(random.integers(1, 3)),
        )
    if "village" in tags:
        for x, y in random.uniform(0.2, 0.8, 2) * side + random.normal(
            0, side / 12, (random.integers(2, 7), 2)
        ):
            pen.rectangle((x, y, x + 2, y + 2), fill=(175, 120, 110))
    return Image.fromarray(
        (np.asarray(image) + random.normal(0, 14, (side, side, 3))).clip(0, 255).astype(np.uint8)
    )


def make_data(folder: Path, count: int = 400, side: int = 64) -> None:
    """`train/` with `train.csv`, and a quarter as many images in `test/` with `test.csv`."""
    random = np.random.default_rng(0)
    for part, size in (("train", count), ("test", count // 4)):
        (folder / part).mkdir(parents=True)
        rows = []
        for number in range(size):
            tags = [tag for tag in TAGS if random.random() < 0.4] or ["forest"]
            draw_chip(random, tags, side).save(folder / part / f"{part}_{number}.jpg", quality=90)
            rows.append((f"{part}_{number}", " ".join(tags)))
        write_table(folder / f"{part}.csv", ("image_name", "tags"), rows)


def _tag_steps(home: Path) -> list[tuple[Any, list[str]]]:
    if not (home / "data").exists():
        with files.atomic(home / "data") as partial:
            make_data(partial, count=200)
    data = [
        f"--images={home}/data/train",
        f"--labels={home}/data/train.csv",
        f"--test_images={home}/data/test",
        f"--records={home}/records",
        "--image_size=64",
    ]
    return [
        (train, [*data, f"--run={home}/fast", "--recipe=fast"]),
        (train, [*data, f"--run={home}/probe", "--recipe=probe"]),
        (ensemble, [f"--members={home}/fast,{home}/probe", f"--run={home}/final"]),
        (
            predict,
            [
                f"--run={home}/final",
                f"--images={home}/data/test",
                f"--output={home}/submission.csv",
            ],
        ),
    ]


def _direction_steps(home: Path) -> list[tuple[Any, list[str]]]:
    from tfcomp.tasks.direction.simulate import simulate

    if not (home / "data").exists():
        with files.atomic(home / "data") as partial:
            simulate(partial, train=8000, test=500)
    return [
        (train, [f"--events={home}/data", f"--run={home}/final", "--time_limit=60"]),
        (
            predict,
            [f"--run={home}/final", f"--events={home}/data", f"--output={home}/submission.csv"],
        ),
    ]


def _demo(**flags: Any) -> None:
    """Make a small data set, then train, predict, report and export."""
    settings = DemoSettings(**flags)
    home = settings.folder / settings.task
    steps = _tag_steps(home) if settings.task == "tags" else _direction_steps(home)
    steps.append((report, [f"--runs={home}", f"--output={home}/report.html"]))
    if not (home / "model").exists():
        steps.append((export, [f"--run={home}/final", f"--output={home}/model/1"]))
    for command, arguments in steps:
        print(f"\n$ {command.__name__.replace('.', ' ')} {shlex.join(arguments)}", flush=True)
        command.main(arguments)
    print(f"\nSee the curves with: tensorboard --logdir {shlex.quote(str(home))}")


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("demo", _demo, [DemoSettings], arguments)


if __name__ == "__main__":
    main()
