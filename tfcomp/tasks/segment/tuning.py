"""Tuning the rules on the out-of-fold maps. Each image is scored by rules tuned on other images."""

from dataclasses import asdict, dataclass

import numpy as np

from tfcomp.core import files
from tfcomp.runs.run import Run
from tfcomp.tasks.segment import rle, search
from tfcomp.tasks.segment.annotations import UNSURE, Masks
from tfcomp.tasks.segment.config import SearchConfig
from tfcomp.tasks.segment.maps import MapStore, to_native_size
from tfcomp.tasks.segment.rules import Rule, decide
from tfcomp.tasks.segment.scoring import Rows


@dataclass(frozen=True)
class TunedRules:
    rules: list[Rule]  # tuned on all scored rows, for new images
    rules_without: dict[int, list[Rule]]  # by the part of the rows that they were tuned without
    out_of_fold: list[Masks]  # of the scored rows

    def describe(self) -> dict[str, object]:
        """For model.json."""
        by_part = {part: list(map(asdict, rules)) for part, rules in self.rules_without.items()}
        return {"rules": list(map(asdict, self.rules)), "fold_rules": by_part}


def make_search(
    store: MapStore,
    rows: Rows,
    scored: np.ndarray,
    config: SearchConfig,
) -> search.Search:
    def planes(position: int) -> search.Planes:
        row = int(scored[position])
        height, width = rows.sizes[row].tolist()
        masks = rows.masks[row]
        for class_id, plane in store[row].planes.items():
            probabilities = to_native_size(plane, height, width)
            if UNSURE in masks:
                probabilities[rle.decode(masks[UNSURE], height, width)] = 0
            truth = None
            if class_id in masks:
                truth = np.ascontiguousarray(rle.decode(masks[class_id], height, width))
            yield class_id, probabilities, truth

    gates = np.array([store.gates[row] for row in scored.tolist()])
    empty = rows.count(scored, [{}] * len(scored), gates.shape[1], config.by_defect)[:, :-1]
    return search.Search(planes, gates, empty, config)


def tune(
    run: Run, rows: Rows, scored: np.ndarray, config: SearchConfig, exclusive: bool
) -> TunedRules:
    """Search for the rules, and store the scores around them in the run for its report."""
    store = MapStore(run.fold_path(fold) / "maps.npz" for fold in run.done_folds())
    grid = make_search(store, rows, scored, config)
    part_of = rows.tuning_parts(scored, len(grid.classes))
    parts = np.unique(part_of).tolist()
    everything = np.ones(len(scored), bool)
    rules, *others = grid.rules([everything] + [part_of != part for part in parts])
    rules_without = dict(zip(parts, others, strict=True))
    out_of_fold = [
        decide([store[row]], [rules_without[part]], rows.sizes[row], exclusive=exclusive)
        for row, part in zip(scored.tolist(), part_of, strict=True)
    ]
    surface = {  # "dice" holds the scores by whichever metric the run has
        "dice": np.array([grid.surface(class_id, rule) for class_id, rule in enumerate(rules)]),
        "thresholds": search.THRESHOLDS[search.COARSE_THRESHOLDS],
        "areas": search.AREAS[search.COARSE_AREAS],
    }
    files.write_arrays(run.path / "surface.npz", surface)
    return TunedRules(rules, rules_without, out_of_fold)
