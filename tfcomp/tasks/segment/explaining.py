"""What a report shows of a segmentation run."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from tfcomp.core import files
from tfcomp.images import originals
from tfcomp.reporting.exhibits import Exhibit, Grid, Listing, Pictures
from tfcomp.runs.run import Run
from tfcomp.tasks.segment import pictures
from tfcomp.tasks.segment.annotations import defects
from tfcomp.tasks.segment.model import SegmentModel
from tfcomp.tasks.segment.scoring import UNMEASURED, Rows, parse_masks

_MOST_PICTURES = 8
_MOST_SURFACES = 12


def explain(run: Run) -> list[Exhibit]:
    model = SegmentModel(run)
    exhibits = [_scores_by_class(run)]
    if not model.is_ensemble:
        exhibits.append(_rules(run))
        exhibits.extend(_surfaces(model))
    exhibits.extend(_best_and_worst(model))
    return exhibits


def _scores_by_class(run: Run) -> Exhibit:
    columns = {
        "dice": "Dice",
        "dice_on_defects": "On defects",
        "false_alarm_rate": "False alarms",
        "iou": "IoU",
        "defect_precision": "Precision",
        "defect_recall": "Recall",
    }
    alarms = "False alarms are the fraction of the other images that were given a mask."
    if "false_alarm_rate" not in run.metrics["scores"]:
        alarms = f"{UNMEASURED.capitalize()}."
    return Listing(
        "By class",
        "Dice is the mean over all images, where a correctly empty mask scores 1. The next column "
        f"counts only the images that have the defect. {alarms} IoU pools the pixels of all "
        "images. Precision and recall count single defects.",
        ["Class", *columns.values()],
        [[name, *map(scores.get, columns)] for name, scores in run.metrics["by_class"].items()],
    )


def _rules(run: Run) -> Exhibit:
    return Listing(
        "Rules",
        "The post-processing that is applied to new images, tuned on all folds. Areas are in "
        "pixels of the original image. A class with a pixel threshold of 1 is never predicted.",
        ["Class", "Gate threshold", "Pixel threshold", "Smallest component", "Smallest total area"],
        [[name, *rule.values()] for name, rule in run.metrics["rules"].items()],
    )


def _surfaces(model: SegmentModel) -> Iterator[Exhibit]:
    surface = files.read_arrays(model.run.path / "surface.npz")
    for name, dice in zip(model.classes[:_MOST_SURFACES], surface["dice"], strict=False):
        yield Grid(
            f"Threshold surface of {name}",
            "The class's score for each pixel threshold and smallest component, with the rest of "
            "its rule unchanged. A rule on a wide plateau is more likely to hold on new images "
            "than one on a narrow peak.",
            axes=("smallest component", "pixel threshold"),
            columns=surface["areas"].tolist(),
            rows=surface["thresholds"].tolist(),
            values=dice,
        )


def _best_and_worst(model: SegmentModel) -> Iterator[Exhibit]:
    rows = Rows.load(model.run)
    scored = rows.in_folds(model.folds)
    _, cells = model.run.read_frame("oof.parquet", keys=2)
    stored = files.read_arrays(model.run.path / "dice.npz")
    dice = stored["dice"]
    has_defect = stored["defect"]
    find_image = originals.finder(model.voters[0].run)

    def captioned(order: np.ndarray) -> Iterator[tuple[str, Image.Image]]:
        _, first_of_group = np.unique(rows.groups[scored[order]], return_index=True)
        for position in order[np.sort(first_of_group)[:_MOST_PICTURES]]:
            row = scored[position]
            image = find_image(rows.ids[row])
            if image is None or (image.height, image.width) != tuple(rows.sizes[row]):
                continue
            predicted = parse_masks(cells[position], rows.sizes[row])
            notes = []
            for class_id in sorted({*predicted, *defects(rows.masks[row])}):
                note = f"{model.classes[class_id]} {dice[position, class_id]:.2f}"
                notes.append(note if has_defect[position, class_id] else f"{note} (false alarm)")
            overlay = pictures.overlay(image, predicted, rows.masks[row], longest=520)
            yield f"{rows.ids[row]}: {', '.join(notes)}", overlay

    error = (1 - dice).sum(1)
    best = np.argsort(error, kind="stable")
    worst = np.argsort(-error, kind="stable")
    orders = {"Best cases": best[has_defect[best].any(1)], "Worst cases": worst[error[worst] > 0]}
    for title, order in orders.items():
        shown = list(captioned(order))
        note = (
            "Predicted masks are in colour, and true masks are outlined in white. "
            "The captions give the Dice of each class."
        )
        if len(order) and not shown:
            note = originals.GONE
        yield Pictures(title, note, shown)
