"""Honest Dice: each image is scored with rules that were tuned on other images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcomp.core import files
from tfcomp.runs.run import Run
from tfcomp.scoring.classification import summarise
from tfcomp.scoring.folds import tuning_parts
from tfcomp.tasks.segment import rle, search
from tfcomp.tasks.segment.annotations import UNSURE, Masks
from tfcomp.tasks.segment.data import areas_of
from tfcomp.tasks.segment.maps import MapStore, native
from tfcomp.tasks.segment.model import Rows


def scored_rows(rows: Rows, folds: Sequence[int]) -> np.ndarray:
    return np.flatnonzero(np.isin(rows.folds, folds))


def scored_parts(rows: Rows, folds: Sequence[int], classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The scored rows, and for each the part that its rules are tuned without."""
    scored = scored_rows(rows, folds)
    present = areas_of(rows.masks, classes)[scored] > 0
    return scored, tuning_parts(
        rows.ids[scored].tolist(), present, rows.folds[scored], rows.groups[scored]
    )


def make_search(
    store: MapStore, rows: Rows, scored: np.ndarray, gate: float | None, total_area: bool
) -> search.Search:
    def planes(place: int) -> search.Planes:
        row = int(scored[place])
        size, masks = rows.sizes[row].tolist(), rows.masks[row]
        for kind, plane in store[row].planes.items():
            truth = np.ascontiguousarray(rle.decode(masks[kind], *size)) if kind in masks else None
            probabilities = native(plane, *size)
            if UNSURE in masks:
                probabilities[rle.decode(masks[UNSURE], *size)] = 0
            yield kind, probabilities, truth

    gates = np.array([store.gates[row] for row in scored.tolist()])
    grid = (search.GATES if gate is None else np.array([gate])).astype(np.float32)
    return search.Search(
        planes, gates, areas_of(rows.masks, gates.shape[1])[scored], grid, total_area
    )


def dice_table(found: Sequence[Masks], true: Sequence[Masks], classes: int) -> np.ndarray:
    """`(images, classes)`. What is drawn on unsure pixels does not count."""
    chosen = areas_of(list(found), classes)
    hits = np.zeros((len(found), classes), int)
    for row, (ours, theirs) in enumerate(zip(found, true, strict=True)):
        for kind in ours.keys() & theirs.keys():
            hits[row, kind] = rle.overlap(ours[kind], theirs[kind])
        for kind in ours if UNSURE in theirs else ():
            chosen[row, kind] -= rle.overlap(ours[kind], theirs[UNSURE])
    return rle.dice(hits, chosen, areas_of(list(true), classes))


def record(
    run: Run, rows: Rows, scored: np.ndarray, found: Sequence[Masks], classes: list[str]
) -> dict[str, Any]:
    """Write the rows and their out-of-fold masks. Returns what `metrics.json` says of them."""
    rows.save(run)
    cells = np.array(
        [
            [rle.spell(masks.get(kind, rle.EMPTY)) for kind in range(len(classes))]
            for masks in found
        ],
        object,
    )
    run.write_frame(
        "oof.parquet", {"id": rows.ids[scored], "fold": rows.folds[scored]}, classes, cells
    )
    true = [rows.masks[row] for row in scored]
    dice, defect = dice_table(found, true, len(classes)), areas_of(true, len(classes)) > 0
    files.write_arrays(run.path / "dice.npz", {"dice": dice, "defect": defect})

    def scores(which: Any) -> dict[str, float]:
        on_defects, on_clean = dice[which][defect[which]], dice[which][~defect[which]]
        values = {"dice_on_defects": on_defects, "false_alarm_rate": 1 - on_clean}
        return {name: float(value.mean()) for name, value in values.items() if value.size}

    return summarise(
        run, "dice", rows.ids[scored], dice.mean(1), rows.folds[scored], rows.groups[scored], defect
    ) | {
        "baseline": float(1 - defect.mean()),
        "scores": scores(...),
        "by_class": {
            name: {"dice": dice[:, kind].mean()} | scores(np.s_[:, kind])
            for kind, name in enumerate(classes)
        },
    }
