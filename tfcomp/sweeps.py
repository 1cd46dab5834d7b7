"""Several runs from one command, as jobs for `workflow.jobs`."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from tfcomp import cli, tasks
from tfcomp.core.errors import InputError, listing
from tfcomp.core.fold_settings import FoldSettings
from tfcomp.core.options import Seconds
from tfcomp.core.progress import counted
from tfcomp.core.settings import JobSettings, TrainSettings
from tfcomp.nets import hardware
from tfcomp.nets.settings import NetworkSettings
from tfcomp.runs.run import Run
from tfcomp.workflow import jobs
from tfcomp.workflow.planning import Budget

MAX_RUNS = 1000
log = logging.getLogger(__name__)


def variants(flags: Mapping[str, Any], settings: JobSettings) -> list[dict[str, Any]]:
    """The flags of each run. `--vary` outranks the command's flags, and those a flagfile's."""
    kinds = [task.train_settings for task in tasks.TASKS]
    stems = [Path(name).stem for name in settings.sweep]
    if len(set(stems)) < len(stems):
        stems = [f"{number}_{stem}" for number, stem in enumerate(stems)]
    flagfiles = {
        stem: cli.parse(kinds, [f"--flagfile={name}"])
        for stem, name in zip(stems, settings.sweep, strict=True)
    } or {"": {}}
    lists = _value_lists(settings.vary)
    if len(flagfiles) * math.prod(map(len, lists.values())) > MAX_RUNS:
        raise InputError(f"That makes more than {MAX_RUNS} runs. Shorten the lists.")
    home = TrainSettings(run=flags.get("run")).required("run")
    found = []
    for stem, *values in product(flagfiles, *lists.values()):
        chosen = dict(zip(lists, values, strict=True))
        words = [stem, *(f"{flag}_{value}" for flag, value in chosen.items())]
        folder = home / re.sub(r"[^\w.-]+", "_", "-".join(filter(None, words)))
        varied = cli.parse(kinds, [f"--{flag}={value}" for flag, value in chosen.items()])
        found.append(flagfiles[stem] | dict(flags) | varied | {"run": folder})
    if len({one["run"] for one in found}) < len(found):
        raise InputError(
            "--vary has values that differ only in punctuation. They need two folders."
        )
    return found


def _value_lists(vary: str) -> dict[str, list[str]]:
    lists: dict[str, list[str]] = {}
    for part in filter(None, re.split(r"[\s;]+(?=-*\w+=)", vary.strip())):
        name, _, text = part.lstrip("-").partition("=")
        values = filter(None, map(str.strip, text.split(",")))
        lists[name] = list(dict.fromkeys(values))
        if not lists[name]:
            example = '"learning_rate=1e-3,3e-3 pool_size=1,2"'
            raise InputError(f"--vary: expected such as {example}, not {part!r}.")
        if name in {"run", *FoldSettings.names()}:
            raise InputError(
                f"--vary: the runs share their folds, so {name} cannot vary. Try model_seed."
            )
    return lists


def train_all(runs: Sequence[TrainSettings], cluster: str) -> list[Run]:
    """With several workers, folds are jobs of their own, and a last job finishes each run.

    Under a time limit each run is one job, which plans for its share of the time.
    """
    # The runs share their folds, so a task cannot choose their number for each.
    runs = [replace(one, folds=one.folds or FoldSettings.folds) for one in runs]
    for name in sorted(FoldSettings.names()):
        if len({getattr(one, name) for one in runs}) > 1:
            raise InputError(f"The flagfiles differ in --{name}. Give it on the command line.")
    budget = Budget()
    failures: dict[Path, str] = {}
    uses_gpus = not cluster and any(isinstance(one, NetworkSettings) for one in runs)
    with jobs.workers(cluster, hardware.usable_gpus() if uses_gpus else []) as workers:

        def run_jobs(title: str, work: Sequence[TrainSettings]) -> None:
            commands = [[f"--{k}={v}" for k, v in one.as_flags().items()] for one in work]
            results = counted(title, workers.run(commands), len(work), "job")
            for one, failure in zip(work, results, strict=True):
                if failure:
                    failures.setdefault(one.required("run"), failure)

        whole = [one for one in runs if one.time_limit or workers.count == 1 or not one.fold_jobs]
        split = [one for one in runs if one not in whole]
        if fold_jobs := _fold_jobs(split):
            run_jobs("Folds", fold_jobs)
        waves = math.ceil(len(runs) / workers.count)
        last_jobs = [*(_with_share_of_time(one, waves) for one in whole), *split]
        run_jobs("Runs", [one for one in last_jobs if one.run not in failures])
    if failures:
        reasons = [f"{path.name}: {reason}" for path, reason in failures.items()]
        raise InputError(
            f"{len(failures)} of {len(runs)} runs failed. The others are kept.{listing(reasons)}"
        )
    log.info("%d run(s) took %.0f s on %d worker(s).", len(runs), budget.spent, workers.count)
    return [Run.open(one.required("run")) for one in runs]


def _fold_jobs(runs: Sequence[TrainSettings]) -> list[TrainSettings]:
    """The runs' first folds come first, so that their caches are made side by side."""
    return [
        replace(one, only_folds=(fold,), finish=False)
        for fold in range(max((one.folds for one in runs), default=0))
        for one in runs
        if fold in (one.only_folds or range(one.folds))
        and fold not in Run(one.required("run")).done_folds()
    ]


def _with_share_of_time(settings: TrainSettings, waves: int) -> TrainSettings:
    if not settings.time_limit:
        return settings
    return replace(settings, time_limit=Seconds(max(1, settings.time_limit // waves)))
