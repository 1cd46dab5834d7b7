"""The run folder: what every task writes, and what everything after training reads."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from numpy.typing import ArrayLike

from tfcomp.core import files, flagfile
from tfcomp.core.errors import InputError, listing
from tfcomp.core.options import Settings
from tfcomp.runs import migrations, summary

_LOCK = ".lock"
_PATIENCE = 10  # seconds to wait for a job that has been killed to let go of its fold


@dataclass(frozen=True)
class Run:
    """A run folder. `docs/formats.md` lists its files."""

    path: Path

    @classmethod
    def open(cls, path: Path | str) -> Run:
        """A finished run."""
        run = cls(Path(path).absolute())
        if not run.started:
            raise InputError(f"{path} is not a run: it has no run.json.")
        run._check_version()
        if not run.finished:
            raise InputError(f"{path} is unfinished. Give its command again, and it will resume.")
        return run

    def _check_version(self) -> None:
        if self.identity["format_version"] > migrations.FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a later tfcomp. Upgrade to use it.")

    @property
    def identity(self) -> dict[str, Any]:
        """The task, the settings that shape the result, and the fingerprints of the data."""
        return files.read_json(self.path / "run.json")

    @property
    def flags(self) -> dict[str, str]:
        """What `run.flags` says, paths included."""
        path = self.path / "run.flags"
        with files.intact(path):
            lines = flagfile.expand([f"--flagfile={path}"])
        pairs = (line.removeprefix("--").partition("=") for line in lines)
        return {name: value for name, _, value in pairs}

    @property
    def metrics(self) -> dict[str, Any]:
        return migrations.current_metrics(files.read_json(self.path / "metrics.json"))

    @property
    def started(self) -> bool:
        return (self.path / "run.json").is_file()

    @property
    def finished(self) -> bool:
        return (self.path / "metrics.json").is_file()

    @property
    def scratch_path(self) -> Path:
        """For what only training needs. It survives a kill, and goes when the folds are done."""
        return self.path / "cache"

    def summary(self) -> str:
        return "\n".join([*summary.summarise(self.metrics), f"The run is in {self.path}"])

    def check_free(self, shared: bool = False) -> None:
        """Refuse a folder that is no run or, unless it is `shared`, that a job is writing."""
        files.check_writable(self.path / "run.json")
        # Listed first: a job beside this one may be starting, and it writes run.json first.
        names = [path.name for path in self.path.glob("*")]
        occupied = any(not name.startswith((_LOCK, files.PARTIAL)) for name in names)
        if occupied and not self.started:
            raise InputError(f"{self.path} exists and is not a run. Choose another --run.")
        if not shared:
            for path in self.path.glob(f"{_LOCK}?*"):
                self._lock(path, patience=0).release()

    def _lock(self, path: Path, patience: float) -> filelock.BaseFileLock:
        try:
            return filelock.FileLock(path).acquire(patience).lock
        except filelock.Timeout:
            raise InputError(
                f"Another job is writing {self.path}. Wait, or choose another --run."
            ) from None

    def check_same(self, settings: Settings, fingerprints: Mapping[str, str]) -> None:
        """Refuse a folder that holds anything but a run with these settings and this data."""
        self.check_free(shared=True)
        if not self.started:
            return
        self._check_version()
        before = self.identity
        changes = [
            f"--{name} was {before['settings'][name]}, and is now {value}"
            for name, value in settings.as_flags(shaping_only=True).items()
            if before["settings"].get(name, value) != value
        ]
        changes += [
            f"the {name} differ"
            for name, value in fingerprints.items()
            if before["data"].get(name) != value
        ]
        if changes:
            raise InputError(
                f"{self.path} holds a run with other settings. Choose another --run, or resume it "
                f"with --flagfile={self.path / 'run.flags'}{listing(changes)}"
            )

    @contextmanager
    def claim(
        self,
        task: str,
        settings: Settings,
        fingerprints: Mapping[str, str],
        folds: Sequence[int] = (0,),
        shared: bool = False,
    ) -> Iterator[None]:
        """Hold `folds` for one job. Jobs that are `shared` can work on others beside it.

        `fingerprints` tell the inputs apart, and are named by plural nouns.
        """
        self.check_same(settings, fingerprints)
        self.path.mkdir(parents=True, exist_ok=True)
        flags = settings.as_flags()
        flags.pop("finish", None)
        if shared:  # what this job does is not what the whole run is to have
            del flags["only_folds"]
        identity = {
            "format_version": migrations.FORMAT_VERSION,
            "task": task,
            "data": fingerprints,
            "settings": settings.as_flags(shaping_only=True),
        }
        with ExitStack() as locks:
            for fold in folds:
                lock = self._lock(self.path / f"{_LOCK}{fold}", _PATIENCE if shared else 0)
                locks.callback(lock.release)
            with self.locked():
                self.check_same(settings, fingerprints)
                files.write_json(self.path / "run.json", identity)
                files.write_text(self.path / "run.flags", flagfile.render(flags))
            if not shared:
                files.remove_partials(self.path)
            yield

    def locked(self) -> filelock.BaseFileLock:
        """Around a short change to a file that shared jobs have in common."""
        return filelock.FileLock(self.path / _LOCK)

    def clear(self) -> None:
        """Empty a claimed folder, so that another run can have it."""
        for path in list(self.path.iterdir()):
            if not path.name.startswith(_LOCK):
                files.remove(path)

    def fold_path(self, fold: int) -> Path:
        return self.path / f"fold_{fold}"

    def checkpoint_path(self, fold: int, stage: str = "") -> Path:
        name = f"checkpoint_{stage}.npz" if stage else "checkpoint.npz"
        return self.fold_path(fold) / name

    def note_cut_short(self, fold: int, stage: str, taken: int, planned: int) -> None:
        """Record that a time limit ended one of a fold's fits before its last step."""
        path = self.fold_path(fold) / "cut_short.json"
        earlier = files.read_json(path) if path.exists() else {}
        files.write_json(path, earlier | {stage or "network": [taken, planned]})

    def fits_cut_short(self) -> dict[str, list[int]]:
        """The steps taken and planned, by fold and stage, of the run and its trials."""
        paths = [*self.path.glob("fold_*/cut_short.json"), *self.path.glob("trials/*/*/cut_*.json")]
        return {
            f"{path.parent.relative_to(self.path).as_posix()}/{stage}": steps
            for path in sorted(paths)
            for stage, steps in files.read_json(path).items()
        }

    def save_fold(self, fold: int, arrays: Mapping[str, ArrayLike], seconds: float) -> None:
        """Store a fold's result, which marks it as done."""
        self.reopen()
        files.write_arrays(self.fold_path(fold) / "predictions.npz", {**arrays, "seconds": seconds})
        for checkpoint in self.fold_path(fold).glob("checkpoint*.npz"):
            checkpoint.unlink()

    def done_folds(self) -> list[int]:
        paths = self.path.glob("fold_*/predictions.npz")
        return sorted(int(path.parent.name.removeprefix("fold_")) for path in paths)

    def fold_result(self, fold: int, *names: str) -> dict[str, np.ndarray]:
        return files.read_arrays(self.fold_path(fold) / "predictions.npz", *names)

    def fold_seconds(self) -> float:
        """What the folds that are done took."""
        results = (self.fold_result(fold, "seconds") for fold in self.done_folds())
        return sum(float(result["seconds"]) for result in results)

    def write_frame(
        self, name: str, keys: Mapping[str, ArrayLike], columns: Sequence[str], values: np.ndarray
    ) -> None:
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

    def finish(self, metrics: Mapping[str, object], seconds: float) -> None:
        """Write `metrics.json`, which marks the run as finished."""
        head = {"format_version": migrations.FORMAT_VERSION, "task": self.identity["task"]}
        content = {**head, **metrics, "seconds": round(seconds, 1)}
        files.write_json(self.path / "metrics.json", content)

    def reopen(self) -> None:
        """Mark the run as unfinished, since its scores no longer describe it."""
        (self.path / "metrics.json").unlink(missing_ok=True)
