"""The run folder: what every task writes, and what everything after training reads."""

import logging
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import filelock
import numpy as np

from tfcomp.core import files, flagfile
from tfcomp.core.errors import InputError, listing
from tfcomp.core.options import Settings
from tfcomp.core.settings import TrainSettings

FORMAT_VERSION = 1
_LOCK = ".lock"
_NOT_FOR_PREDICTING = (
    *("oof.parquet", "test*.parquet", "scores.parquet", "*.csv", "tensorboard", "trials", ".*"),
    *("*codes.npz", "*_views.npz", "*maps.npz", "*rows.npz", "predictions.npz"),
)
S = TypeVar("S", bound=TrainSettings)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A run folder. `docs/formats.md` lists its files."""

    path: Path

    @classmethod
    def open(cls, path: Path | str) -> "Run":
        """A finished run."""
        run = cls(Path(path).absolute())
        if not (run.path / "run.json").is_file():
            raise InputError(f"{path} is not a run: it has no run.json.")
        if run.identity["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later tfcomp. Upgrade tfcomp to use it.")
        if not run.finished:
            raise InputError(f"{path} is unfinished. Give its command again, and it will resume.")
        return run

    @property
    def identity(self) -> dict[str, Any]:
        return files.read_json(self.path / "run.json")

    @property
    def flags(self) -> dict[str, str]:
        """What `run.flags` says, paths included."""
        with files.intact(path := self.path / "run.flags"):
            pairs = [line.removeprefix("--").partition("=") for line in flagfile.expand([f"--flagfile={path}"])]
        return {name: value for name, _, value in pairs}

    @property
    def metrics(self) -> dict[str, Any]:
        return files.read_json(self.path / "metrics.json")

    @property
    def finished(self) -> bool:
        return (self.path / "metrics.json").is_file()

    @property
    def scratch_path(self) -> Path:
        """For what only training needs. It survives a kill, and goes when the folds are done."""
        return self.path / "cache"

    def summary(self) -> str:
        metrics = self.metrics
        (low, high), kept = metrics["interval"], metrics.get("kept", {})
        lines = [
            f"Out-of-fold {metrics['metric']} {metrics['oof']:.4f} "
            f"(95 % interval {low:.4f} to {high:.4f}; baseline {metrics['baseline']:.4f})",
            *(f"  {name} {value:.4f}" for name, value in metrics["scores"].items() if name != metrics["metric"]),
            *(
                f"  {name:<12}{error:.4f}"
                + (f"  kept in {kept[name]} of {len(metrics['folds'])}" if name in kept else "")
                for name, error in metrics.get("stages", {}).items()
            ),
            f"  by fold {' '.join(f'{score:.4f}' for score in metrics['folds'])}",
            f"The run is in {self.path}",
        ]
        return "\n".join(lines)

    def fold_path(self, fold: int) -> Path:
        return self.path / f"fold_{fold}"

    def check_free(self, shared: bool = False) -> None:
        """Refuse a folder that holds something else than a run or, unless it is `shared`, that a job is writing."""
        files.check_writable(self.path / "run.json")
        # Listed first: a job beside this one may be starting, and it writes run.json before anything else.
        occupied = any(not p.name.startswith((_LOCK, files.PARTIAL)) for p in self.path.glob("*"))
        if occupied and not (self.path / "run.json").is_file():
            raise InputError(f"{self.path} exists and is not a run. Choose another --run.")
        for path in () if shared else self.path.glob(f"{_LOCK}?*"):
            self._lock(path, 0).release()

    def _lock(self, path: Path, patience: float) -> filelock.BaseFileLock:
        try:
            return filelock.FileLock(path).acquire(patience).lock
        except filelock.Timeout:
            raise InputError(f"Another job is writing {self.path}. Wait, or choose another --run.") from None

    def check_free_for(self, settings: Settings, data: Mapping[str, str]) -> None:
        """Refuse a folder that holds anything but this same run, as far as it is known yet."""
        self.check_free(shared=True)
        if not (self.path / "run.json").is_file():
            return
        before = self.identity
        changes = [
            f"--{name} was {before['settings'][name]}, and is now {value}"
            for name, value in settings.as_flags(shaping_only=True).items()
            if before["settings"].get(name, value) != value
        ]
        changes += [f"the {name} differ" for name, value in data.items() if before["data"].get(name) != value]
        if changes:
            raise InputError(
                f"{self.path} holds a run with other settings. Choose another --run, or resume it with "
                f"--flagfile={self.path / 'run.flags'}{listing(changes)}"
            )

    def resume(self, settings: S, data: Mapping[str, str]) -> tuple[S, list[int]]:
        """The settings with all the folds that the run will have, and those that are still to be trained."""
        self.check_free_for(settings, data)
        done = self.done_folds()
        if not settings.finish:
            return settings, [fold for fold in settings.only_folds or range(settings.folds) if fold not in done]
        had = sorted({*done, *(self.metrics["fold_numbers"] if self.finished else ())})  # with any that were deleted
        wanted = sorted({*had, *(settings.only_folds or range(settings.folds))})
        if self.finished and settings.time_limit and self.flags["only_folds"] == settings.as_flags()["only_folds"]:
            wanted = had  # it has the folds that there was time for
        if self.finished and wanted == done:
            log.info("%s is already finished.", self.path)
        settings = replace(settings, only_folds=tuple(wanted) if len(wanted) < settings.folds else ())
        for fold in [] if wanted == done else done:
            log.info("Fold %d is already done.", fold)
        return settings, [fold for fold in wanted if fold not in done]

    @contextmanager
    def claim(self, task: str, settings: Settings, data: Mapping[str, str]) -> Iterator[None]:
        """Hold the folder for one job. `data` has fingerprints of the inputs, by a plural noun."""
        self.check_free_for(settings, data)
        self.path.mkdir(parents=True, exist_ok=True)
        flags = settings.as_flags()
        folds, shared = range(getattr(settings, "folds", 0)), flags.pop("finish", "true") == "false"
        if shared:  # jobs on different folds can work side by side
            folds = getattr(settings, "only_folds", None) or folds
            del flags["only_folds"]
        with ExitStack() as locks:
            for fold in folds:  # the job that a shared one stands in for may still be dying
                locks.callback(self._lock(self.path / f"{_LOCK}{fold}", 10 * shared).release)
            with filelock.FileLock(self.path / _LOCK):
                self.check_free_for(settings, data)
                identity = {"format_version": FORMAT_VERSION, "task": task, "data": data}
                files.write_json(self.path / "run.json", identity | {"settings": settings.as_flags(shaping_only=True)})
                files.write_text(self.path / "run.flags", flagfile.render(flags))
            if not shared:
                files.remove_partials(self.path)
            yield

    def cross_validate(self, folds: Sequence[int], fit_fold: Callable[[int], Mapping[str, Any] | None]) -> None:
        """Call `fit_fold` for each of `folds` that is not done, and store its arrays. None means time is up."""
        for fold in folds:
            if fold in self.done_folds():  # by a job that ended while this one started
                continue
            started = time.perf_counter()
            arrays = fit_fold(fold)
            if arrays is None:
                log.warning("There is no time for fold %d and those after it.", fold)
                return
            (self.path / "metrics.json").unlink(missing_ok=True)  # it describes fewer folds
            seconds = time.perf_counter() - started
            files.write_arrays(self.fold_path(fold) / "predictions.npz", {**arrays, "seconds": seconds})
            for checkpoint in self.fold_path(fold).glob("checkpoint*.npz"):
                checkpoint.unlink()

    def checkpoint_path(self, fold: int, stage: str = "") -> Path:
        return self.fold_path(fold) / f"checkpoint{stage and '_'}{stage}.npz"

    def done_folds(self) -> list[int]:
        return sorted(int(p.parent.name.removeprefix("fold_")) for p in self.path.glob("fold_*/predictions.npz"))

    def fold_result(self, fold: int, *names: str) -> dict[str, np.ndarray]:
        return files.read_arrays(self.fold_path(fold) / "predictions.npz", *names)

    def fold_seconds(self) -> float:
        return sum(float(self.fold_result(fold, "seconds")["seconds"]) for fold in self.done_folds())

    def adopt(self, members: Mapping[str, "Run | None"], used: Iterable[int]) -> list[dict[str, Any]]:
        """Copy what some members need to predict into this run, which then stands on its own.

        Returns each one's `name` and `folder`. A member of None, such as a CSV, has no folder.
        """
        entries = []
        for number in used:
            name, folder = list(members)[number], f"members/{number}"
            if (member := members[name]) and not (self.path / folder).exists():
                with files.atomic(self.path / folder) as partial:
                    shutil.copytree(member.path, partial, ignore=shutil.ignore_patterns(*_NOT_FOR_PREDICTING))
            entries.append({"name": name, "folder": member and folder})
        return entries

    def write_frame(self, name: str, keys: Mapping[str, Any], columns: Sequence[str], values: np.ndarray) -> None:
        """Write a Parquet file: the `keys`, such as id and fold, then `values` as `columns`."""
        import pyarrow as pa

        names = list(keys)
        for column in columns:
            while column in names:  # a class called "id" or "fold"
                column += "_"
            names.append(column)
        table = pa.table([*map(pa.array, keys.values()), *map(pa.array, values.T)], names=names)
        files.write_parquet(self.path / name, table)

    def read_frame(self, name: str, keys: int) -> tuple[list[np.ndarray], np.ndarray]:
        """The first `keys` columns of a Parquet file, and the others as `(rows, columns)`."""
        columns = [column.to_numpy() for column in files.read_parquet(self.path / name).columns]
        return columns[:keys], np.column_stack(columns[keys:])

    def finish(self, metrics: Mapping[str, Any], seconds: float) -> None:
        """Write `metrics.json`, which marks the run as finished."""
        head = {"format_version": FORMAT_VERSION, "task": self.identity["task"]}
        files.write_json(self.path / "metrics.json", {**head, **metrics, "seconds": round(seconds, 1)})
