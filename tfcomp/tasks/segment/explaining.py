"""What a report shows of a segmentation run."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from tfcomp.core import files
from tfcomp.images import originals
from tfcomp.reporting.exhibits import Exhibit, Grid, Listing, Pictures
from tfcomp.runs.run import Run
from tfcomp.tasks.segment import pictures, rle, scoring
from tfcomp.tasks.segment.annotations import defects
from tfcomp.tasks.segment.model import Model, Rows

_SHOWN = 8


def explain(run: Run) -> list[Exhibit]:
    model, metrics = Model(run), run.metrics
    names = ("dice", "dice_on_defects", "false_alarm_rate")
    lines = [[name, *map(scores.get, names)] for name, scores in metrics["by_class"].items()]
    found: list[Exhibit] = [
        Listing(
            "By class",
            "Empty against empty counts 1.",
            ["Class", "Dice", "On defects", "False alarms"],
            lines,
        )
    ]
    if "rules" in metrics:
        rules = [[name, *rule.values()] for name, rule in metrics["rules"].items()]
        found.append(
            Listing(
                "Rules",
                "Tuned on all folds; areas in pixels.",
                ["Class", "Gate", "Threshold", "Component", "Total"],
                rules,
            )
        )
        surface = files.read_arrays(run.path / "surface.npz")
        axes = ("smallest component", "pixel threshold")
        for name, dice in list(zip(model.classes, surface["dice"], strict=True))[:12]:
            note = "Dice with the class's gate and total area. A wide plateau is a safe choice."
            found.append(
                Grid(
                    f"Threshold surface of {name}",
                    note,
                    axes,
                    surface["areas"].tolist(),
                    surface["thresholds"].tolist(),
                    dice,
                )
            )
    return [*found, *_cases(model)]


def _cases(model: Model) -> Iterator[Exhibit]:
    rows, stored = Rows.load(model.run), files.read_arrays(model.run.path / "dice.npz")
    scored, (_, cells) = (
        scoring.scored_rows(rows, model.folds),
        model.run.read_frame("oof.parquet", keys=2),
    )
    dice, defect, find = stored["dice"], stored["defect"], originals.finder(model.voters[0].run)

    def shown(order: np.ndarray) -> Iterator[tuple[str, Image.Image]]:
        firsts = np.sort(
            np.unique(rows.groups[scored[order]], return_index=True)[1]
        )  # one of each group
        for place in order[firsts[:_SHOWN]]:
            row = scored[place]
            image, size = find(rows.ids[row]), rows.sizes[row]
            if image and image.size == tuple(size[::-1]):
                masks = {
                    kind: rle.parse(text, size.prod())
                    for kind, text in enumerate(cells[place])
                    if text
                }
                notes = (
                    f"{model.classes[k]} {dice[place, k]:.2f}{' (false alarm)' * (not defect[place, k])}"
                    for k in sorted({*masks, *defects(rows.masks[row])})
                )
                yield (
                    f"{rows.ids[row]}: {', '.join(notes)}",
                    pictures.overlay(image, masks, rows.masks[row], longest=520),
                )

    lost = (1 - dice).sum(1)
    best, worst = np.argsort(lost, kind="stable"), np.argsort(-lost, kind="stable")
    for title, order in (
        ("Best cases", best[defect[best].any(1)]),
        ("Worst cases", worst[lost[worst] > 0]),
    ):
        captioned = list(shown(order))
        note = "Found masks in colour, true ones outlined in white, with their Dice."
        yield Pictures(title, note if captioned or not len(order) else originals.GONE, captioned)
