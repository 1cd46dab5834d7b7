"""The run folder: what every task writes, and what everything after training reads."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tfcomp.core import files, flagfile
from tfcomp.core.errors import InputError, listing
from tfcomp.core.settings import Settings

FORMAT_VERSION = 1
_LOCK = ".lock"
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
        low, high = metrics["interval"]
        lines = [
            f"Out-of-fold {metrics['metric']} {metrics['oof']:.4f} "
            f"(95 % interval {low:.4f} to {high:.4f}; baseline {metrics['baseline']:.4f})",
            *(f"  {name} {value:.4f}" for name, value in metrics["scores"].items() if name != metrics["metric"]),
            f"  by fold {' '.join(f'{score:.4f}' for score in metrics['folds'])}",
            f"The run is in {self.path}",
        ]
        return "\n".join(lines)

    def fold_path(self, fold: int) -> Path:
        return self.path / f"fold_{fold}"

    def check_free_for(self, settings: Settings, data: Mapping[str, str]) -> None:
        """Refuse a folder that holds anything but this same run, as far as it is known yet."""
        files.check_writable(self.path / "run.json")
        if not (self.path / "run.json").is_file():
            if any(p.name != _LOCK and not p.name.startswith(files.PARTIAL) for p in self.path.glob("*")):
                raise InputError(f"{self.path} exists and is not a run. Choose another --run.")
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

    @contextmanager
    def claim(self, task: str, settings: Settings, data: Mapping[str, str]) -> Iterator[None]:
        """Hold the folder for one job. `data` has fingerprints of the inputs, by a plural noun."""
        self.check_free_for(settings, data)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another job is writing {self.path}. Wait, or choose another --run.") from None
        with lock:
            self.check_free_for(settings, data)
            identity = {"format_version": FORMAT_VERSION, "task": task, "data": data}
            files.write_json(self.path / "run.json", identity | {"settings": settings.as_flags(shaping_only=True)})
            files.write_text(self.path / "run.flags", flagfile.render(settings.as_flags()))
            yield

    def cross_validate(self, folds: Sequence[int], fit_fold: Callable[[int], Mapping[str, Any]]) -> None:
        """Call `fit_fold` for each of `folds` that is not done, and store the arrays that it returns."""
        for fold in folds:
            if fold in self.done_folds():
                log.info("Fold %d is already done.", fold)
                continue
            started = time.perf_counter()
            arrays = fit_fold(fold)
            (self.path / "metrics.json").unlink(missing_ok=True)  # it describes fewer folds
            seconds = time.perf_counter() - started
            files.write_arrays(self.fold_path(fold) / "predictions.npz", {**arrays, "seconds": seconds})
            files.remove(self.checkpoint_path(fold))

    def checkpoint_path(self, fold: int) -> Path:
        return self.fold_path(fold) / "checkpoint.npz"

    def done_folds(self) -> list[int]:
        return sorted(int(p.parent.name.removeprefix("fold_")) for p in self.path.glob("fold_*/predictions.npz"))

    def fold_result(self, fold: int, *names: str) -> dict[str, np.ndarray]:
        return files.read_arrays(self.fold_path(fold) / "predictions.npz", *names)

    def write_frame(self, name: str, keys: Mapping[str, Any], columns: Sequence[str], values: np.ndarray) -> None:
        """Write a Parquet file: the `keys`, such as id and fold, then `values` as `columns`."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        names = list(keys)
        for column in columns:
            while column in names:  # a class called "id" or "fold"
                column += "_"
            names.append(column)
        table = pa.table([*map(pa.array, keys.values()), *map(pa.array, values.T)], names=names)
        with files.atomic(self.path / name) as partial:
            pq.write_table(table, partial)

    def read_frame(self, name: str, keys: int) -> tuple[list[np.ndarray], np.ndarray]:
        """The first `keys` columns of a Parquet file, and the others as `(rows, columns)`."""
        import pyarrow.parquet as pq

        columns = [column.to_numpy() for column in pq.ParquetFile(self.path / name).read().columns]
        return columns[:keys], np.column_stack(columns[keys:])

    def finish(self, metrics: Mapping[str, Any], seconds: float) -> None:
        """Write `metrics.json`, which marks the run as finished."""
        head = {"format_version": FORMAT_VERSION, "task": self.identity["task"]}
        files.write_json(self.path / "metrics.json", {**head, **metrics, "seconds": round(seconds, 1)})
