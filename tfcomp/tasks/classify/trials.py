"""Spending a time limit on ever stronger recipes and other backbones, and ensembling what finished."""

import gc
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.core.settings import EnsembleSettings
from tfcomp.images.settings import MAX_SIDE, spell_size
from tfcomp.nets import catalogue, hardware
from tfcomp.runs.run import Run
from tfcomp.tasks.classify.ensembling import ClassBlender
from tfcomp.tasks.classify.model import Model, Rows
from tfcomp.tasks.classify.pacing import Aim
from tfcomp.tasks.classify.settings import ClassifySettings
from tfcomp.workflow import ensembling
from tfcomp.workflow.choosing import BEST
from tfcomp.workflow.planning import Budget

# Recipe, backbone if the flags leave it open, and image size as a multiple of the usual one.
_LADDER = (
    ("probe", "", 1),
    ("fast", "", 1),
    ("fast", "", 1.5),
    ("fast", "hf://timm/resnet50.tv_in1k", 1),
    ("fast", "hf://timm/densenet121.ra_in1k", 1),
    ("full", "", 1),
    ("fast", "hf://timm/resnet34.a1_in1k", 1.5),
    ("full", "", 1.5),
    ("full", "hf://timm/resnet34.a1_in1k", 1),
    ("full", "hf://timm/resnet50.tv_in1k", 1.5),
)
_WORTH = {
    "probe": 0,
    "fast": 1,
    "full": 4,
}  # time that must be left, in multiples of the average trial so far
Train = Callable[[ClassifySettings, Budget, Aim], Run]
log = logging.getLogger(__name__)


def _trials(given: ClassifySettings, usual: ClassifySettings) -> Iterator[dict[str, Any]]:
    own_backbone = given.backbone != catalogue.DEFAULT or given.weights != "auto"
    gpus, seen = hardware.detect(given.precision, given.xla).gpus, []
    for number, (recipe, backbone, zoom) in enumerate(_LADDER):
        size = spell_size(
            tuple(np.minimum(np.multiply(usual.size, zoom) // 8 * 8, MAX_SIDE).astype(int).tolist())
        )
        flags = {
            "recipe": "full" if gpus and number > 1 else recipe,
            "backbone": given.backbone if own_backbone or not backbone else backbone,
            "image_size": given.image_size or (size if zoom != 1 else None),
        }
        if flags not in seen:
            seen.append(flags)
            yield flags


def train_trials(
    given: ClassifySettings,
    usual: ClassifySettings,
    fingerprints: Mapping[str, str],
    budget: Budget,
    train: Train,
) -> Run:
    """Each trial is a run of its own under `trials/`, so a killed job leaves those that finished."""

    run = Run(given.required("run"))
    with run.claim("classify", given, fingerprints):
        if run.finished:
            log.info("%s is already finished.", run.path)
            return run
        done = _climb(run, given, usual, budget, train)
        done = (
            done[1:] if len(done) > 2 else done
        )  # beside two better models, the probe only dilutes
        shared: tuple[str, ...] = ("metric", "seed", "sample_submission", "id_column")
        shared += ("decision", "restarts") if Model(done[0]).schema.multilabel else ()
        settings = EnsembleSettings(
            members=tuple(one.path for one in done),
            **{name: getattr(usual, name) for name in shared},
        )
        methods = ("average", "logistic_stack", BEST) if done[1:] else (BEST,)
        ensembling.blend(run, ClassBlender(settings, methods), "auto", budget)
    return run


def _climb(
    run: Run, given: ClassifySettings, usual: ClassifySettings, budget: Budget, train: Train
) -> list[Run]:
    """The trials that there is time for."""
    done: list[Run] = []
    for number, flags in enumerate(_trials(given, usual)):
        trial = Run(
            run.path
            / "trials"
            / f"{number}_{flags['recipe']}_{flags['backbone'].rpartition('/')[2]}"
        )
        cells = Rows.load(done[0]).truth.size if done else 0
        seconds = (
            budget.left - 1 - (len(done) + 1) * (0.4 + 1e-5 * cells)
        )  # the rest is for the ensemble
        took = [one.metrics["seconds"] for one in done]
        if (
            done
            and not trial.finished
            and seconds < max(15, _WORTH[flags["recipe"]] * np.mean(took))
        ):
            continue
        # The probe is the safety net, and must leave time for better things.
        aim = Aim(optional=True) if done else Aim(0.35 if seconds > 45 else 1)
        folds = tuple(done[0].done_folds()) if done else given.only_folds
        log.info("\nTrial %s, with %.0f s left.", trial.path.name, budget.left)
        try:
            train(
                replace(given, **flags, run=trial.path, only_folds=folds), budget.part(seconds), aim
            )
        except InputError as error:
            if not done:
                raise
            log.warning("The trial is left out. %s", error)
            continue
        if not done or tuple(trial.done_folds()) == folds:
            done.append(trial)
            log.info("Out-of-fold %s %.4f", trial.metrics["metric"], trial.metrics["oof"])
        gc.collect()
    return done
