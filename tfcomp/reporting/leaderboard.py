"""Finding runs, and ranking those that were scored on the same rows."""

import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.ids import without_suffix
from tfcomp.runs.run import Run
from tfcomp.scoring import resampling

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    name: str
    run: Run
    metrics: dict[str, Any]
    order: np.ndarray  # of its rows, by id
    scores: np.ndarray  # of each, in that order

    @property
    def public(self) -> float | None:
        path = self.run.path / "public.json"
        return files.read_json(path)["score"] if path.exists() else None


@dataclass(frozen=True)
class Leaderboard:
    """Runs of one task and metric on the same rows, the best first."""

    entries: list[Entry]
    groups: np.ndarray

    @property
    def metric(self) -> str:
        return self.entries[0].metrics["metric"]

    @property
    def sign(self) -> int:
        return 1 if self.entries[0].metrics["greater_is_better"] else -1

    @property
    def title(self) -> str:
        return f"{self.entries[0].metrics['task']}: {self.metric} on {len(self.groups):,} rows"

    @cached_property
    def scores(self) -> np.ndarray:
        """`(rows, runs)`."""
        return np.column_stack([entry.scores for entry in self.entries])

    @cached_property
    def gaps(self) -> np.ndarray:
        """`(runs, 2)`: the paired 95 % interval of how far each run is behind the first."""
        return resampling.interval(self.sign * (self.scores[:, :1] - self.scores), self.groups)

    def gap(self, place: int) -> str:
        return "{:.4f} to {:.4f}".format(*self.gaps[place]) if place else ""

    def verdict(self, place: int) -> str:
        if place == 0:
            return "best"
        return "behind" if self.gaps[place, 0] > 0 else "within noise"

    def __str__(self) -> str:
        width = max(8, *(len(entry.name) for entry in self.entries)) + 2
        lines = [
            self.title,
            f"{'run':<{width}}{'score':>9}{'+- folds':>10}{'behind the best':>22}{'seconds':>10}",
        ]
        for place, entry in enumerate(self.entries):
            metrics = entry.metrics
            public = "" if entry.public is None else f", public {entry.public:g}"
            lines.append(
                f"{entry.name:<{width}}{metrics['oof']:>9.4f}{np.std(metrics['folds']):>10.4f}"
                f"{self.gap(place):>22}{metrics['seconds']:>10.0f}  {self.verdict(place)}{public}"
            )
        lines.append(f"{'baseline':<{width}}{self.entries[0].metrics['baseline']:>9.4f}")
        return "\n".join(lines)


def _runs_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        is_run = "run.json" in names
        folders[:] = sorted(
            name for name in folders if (name == "trials" if is_run else not name.startswith("."))
        )
        if is_run:
            yield Path(parent)


def find_runs(places: Sequence[Path]) -> dict[str, Run]:
    """Finished runs, named by their paths from the folder that holds them all."""
    if not places:
        raise InputError("--runs is needed: runs, or folders of runs, with commas between.")
    if missing := [place for place in places if not place.is_dir()]:
        raise InputError(f"{missing[0]} is not a folder.")
    found = list(dict.fromkeys(path for place in places for path in _runs_under(place)))
    if unfinished := [path for path in found if not Run(path).finished]:
        log.warning("These runs are unfinished, and left out:%s", listing(unfinished))
    found = [path for path in found if path not in unfinished]
    if not found:
        raise InputError(f"There is no finished run in {', '.join(map(str, places))}.")
    home = Path(os.path.commonpath([path.parent for path in found]))
    return {path.relative_to(home).as_posix(): Run.open(path) for path in found}


def record_public_scores(runs: Mapping[str, Run], pairs: Sequence[str]) -> None:
    scores = {}
    for pair in pairs:
        name, _, text = pair.rpartition("=")
        try:
            scores[name] = float(text)
        except ValueError:
            scores[name] = math.nan
        if name not in runs or not math.isfinite(scores[name]):
            raise InputError(
                f"--public_scores: expected NAME=SCORE, not {pair!r}. The names "
                f"are:{listing(list(runs))}"
            )
    for name, score in scores.items():
        files.write_json(runs[name].path / "public.json", {"score": score})


def rank(runs: Mapping[str, Run]) -> list[Leaderboard]:
    boards: dict[tuple[str, ...], Leaderboard] = {}
    orders: dict[str, tuple[np.ndarray, str]] = {}
    for name, run in runs.items():
        metrics = run.metrics
        table = files.read_parquet(run.path / "scores.parquet")
        ids = table["id"].to_pylist()
        if (spelt := files.digest(ids)) not in orders:
            plain = np.array(
                [without_suffix(one) for one in ids] if isinstance(ids[0], str) else ids
            )
            order = np.argsort(plain, kind="stable")
            orders[spelt] = order, files.digest(plain[order].tolist())
        order, rows = orders[spelt]
        key = (metrics["task"], metrics["metric"], rows, metrics["truth"])
        board = boards.setdefault(key, Leaderboard([], table["group"].to_numpy()[order]))
        board.entries.append(Entry(name, run, metrics, order, table["score"].to_numpy()[order]))
    for board in boards.values():
        sign = board.sign
        board.entries.sort(key=lambda entry: -sign * entry.metrics["oof"])
    return sorted(boards.values(), key=lambda board: -len(board.entries))
