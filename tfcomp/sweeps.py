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
from tfcomp.core.options import Seconds
from tfcomp.core.progress import counted
from tfcomp.core.settings import JobSettings, TrainSettings
from tfcomp.runs.run import Run
from tfcomp.workflow import jobs
from tfcomp.workflow.planning import Budget

MAX_RUNS = 1000
_SHARED = ("folds", "seed", "groups", "run")
log = logging.getLogger(__name__)


def variants(flags: Mapping[str, Any], settings: JobSettings) -> list[dict[str, Any]]:
    """The flags of each run. Lists of values outrank the command's flags, and those a flagfile's."""
    kinds = [task.train_settings for task in tasks.TASKS]
    stems = [Path(name).stem for name in settings.sweep]
    stems = (
        stems
        if len(set(stems)) == len(stems)
        else [f"{number}_{stem}" for number, stem in enumerate(stems)]
    )
    bases = {
        stem: cli.parse(kinds, [f"--flagfile={name}"])
        for stem, name in zip(stems, settings.sweep, strict=True)
    }
    lists: dict[str, list[str]] = {}
    for part in (
        re.split(r"[\s;]+(?=-*\w+=)", settings.vary.strip()) if settings.vary.strip() else ()
    ):
        name, _, values = part.lstrip("-").partition("=")
        lists[name] = list(
            dict.fromkeys(value.strip() for value in values.split(",") if value.strip())
        )
        if not lists[name]:
            raise InputError(
                f'--vary: expected such as "learning_rate=1e-3,3e-3 pool_size=1,2", not {part!r}.'
            )
        if name in _SHARED:
            raise InputError(
                f"--vary: the runs share their folds, so {name} cannot vary. Try model_seed."
            )
    if max(len(bases), 1) * math.prod(map(len, lists.values())) > MAX_RUNS:
        raise InputError(f"That makes more than {MAX_RUNS} runs. Shorten the lists.")
    home, found = TrainSettings(run=flags.get("run")).required("run"), []
    for (stem, base), *values in product(bases.items() or [("", {})], *lists.values()):
        chosen = dict(zip(lists, values, strict=True))
        name = "-".join(
            filter(None, [stem, *(f"{flag}_{value}" for flag, value in chosen.items())])
        )
        parsed = cli.parse(kinds, [f"--{flag}={value}" for flag, value in chosen.items()])
        found.append(base | dict(flags) | parsed | {"run": home / re.sub(r"[^\w.-]+", "_", name)})
    if len({one["run"] for one in found}) < len(found):
        raise InputError(
            "--vary has values that differ only in punctuation, and would share a folder."
        )
    return found


def _arguments(settings: TrainSettings) -> list[str]:
    return [f"--{name}={value}" for name, value in settings.as_flags().items()]


def train_all(runs: Sequence[TrainSettings], cluster: str) -> list[Run]:
    """With several workers, folds are jobs of their own, and a last job finishes each run.

    Under a time limit each run is one job, which plans for its share of the time.
    """
    if len({(one.folds, one.seed, one.groups) for one in runs}) > 1:
        raise InputError(
            "The flagfiles differ in --folds, --seed or --groups. Give those on the command line."
        )
    budget, failures = Budget(), dict[Path, str]()
    with jobs.workers(cluster) as workers:

        def run_jobs(title: str, work: list[tuple[TrainSettings, list[str]]]) -> None:
            results = workers.run([arguments for _, arguments in work])
            for (one, _), failure in zip(
                work, counted(title, results, len(work), "job"), strict=True
            ):
                if failure:
                    failures.setdefault(one.required("run"), failure)

        waves = math.ceil(len(runs) / workers.count)
        whole = [one for one in runs if one.time_limit or workers.count == 1 or not one.fold_jobs]
        split = [one for one in runs if one not in whole]
        # The runs' first folds go first, so that their caches are made side by side.
        folds = [
            (one, _arguments(replace(one, only_folds=(fold,), finish=False)))
            for fold in range(runs[0].folds)
            for one in split
            if fold in (one.only_folds or range(one.folds))
            and fold not in Run(one.required("run")).done_folds()
        ]
        if folds:
            run_jobs("Folds", folds)
        timed = [
            replace(one, time_limit=Seconds(max(1, one.time_limit // waves)))
            if one.time_limit
            else one
            for one in whole
        ]
        last = [(one, _arguments(one)) for one in (*timed, *split) if one.run not in failures]
        run_jobs("Runs", last)
    if failures:
        reasons = [f"{path.name}: {reason}" for path, reason in failures.items()]
        raise InputError(
            f"{len(failures)} of {len(runs)} runs failed. The others are kept.{listing(reasons)}"
        )
    log.info("%d run(s) took %.0f s on %d worker(s).", len(runs), budget.spent, workers.count)
    return [Run.open(one.required("run")) for one in runs]
