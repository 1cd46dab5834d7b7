"""Fitting one recipe into a time limit: measure the backbone, then shrink what was left open."""

import math
import time
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from tfcomp import nets
from tfcomp.core.errors import InputError
from tfcomp.images.settings import spell_size
from tfcomp.inputs.findings import Finding
from tfcomp.nets import catalogue
from tfcomp.nets.backbones import Backbone
from tfcomp.nets.hardware import Hardware
from tfcomp.runs.run import Run
from tfcomp.tasks.classify import defaults
from tfcomp.tasks.classify.data import LabelledImages
from tfcomp.tasks.classify.settings import ClassifySettings
from tfcomp.workflow.planning import Budget

_TRAINING_COST = 6  # of a step on an image, in frozen passes over it
_SIDE = 96
# The share of the image's side, and how many times fewer views.
_SHRINKING = ((1, 1), (0.75, 1), (0.75, 2), (0.5, 2), (0.5, 4), (0.5, 8), (0.375, 8), (0.25, 8))


class Aim(NamedTuple):
    share: float = 1.0  # of the budget, to plan the images' size for
    optional: bool = False  # if so, a recipe that would have to shrink far is refused


def wants_trials(given: ClassifySettings) -> bool:
    """Whether the limit is to be spent on several recipes, since the flags name or imply none."""
    named = given.recipe != "auto" or given.crop_size or given.trained_stages or not given.finish
    return bool(
        given.time_limit
        and not named
        and catalogue.choose(given.backbone, given.weights).pretrained
    )


def trials_plan(usual: ClassifySettings) -> Finding:
    return Finding(
        "Plan",
        f"ever stronger recipes for {usual.time_limit:,.0f} s, starting with a probe of "
        f"{usual.backbone}, and then their ensemble; scored by {usual.metric}",
    )


@cache
def seconds_a_pixel(choice: Backbone, hardware: Hardware) -> float:
    """Of a frozen pass through the backbone, on this machine as it is now."""
    nets.start()
    import keras
    import tensorflow as tf

    from tfcomp.nets import backbones, graph, storage

    backbone = backbones.build(choice, (_SIDE, _SIDE))
    known = {id(backbone.pixels): keras.Input((_SIDE, _SIDE, 3), dtype="uint8")}
    graph.replay(graph.fold_batch_norm(backbone.steps, backbone.stages), known)
    model = storage.set_precision(
        keras.Model(known[id(backbone.pixels)], known[id(backbone.stages[-1])]), hardware.precision
    )
    forward, pixels, took = (
        tf.function(model, autograph=False),
        tf.zeros((48 + 208 * bool(hardware.gpus), _SIDE, _SIDE, 3), tf.uint8),
        [],
    )
    for _ in range(4):
        started = time.perf_counter()
        forward(pixels).numpy()
        took.append(time.perf_counter() - started)
    return 1.2 * float(np.median(took[1:])) / (len(pixels) * _SIDE**2)


def fit_to_limit(
    run: Run,
    given: ClassifySettings,
    settings: ClassifySettings,
    data: LabelledImages,
    tests: int,
    hardware: Hardware,
    budget: Budget,
    aim: Aim,
) -> tuple[ClassifySettings, dict[str, float]]:
    """The settings, with smaller images and fewer views if need be; and the times that a `FoldClock` takes."""
    if not settings.time_limit:
        return settings, {}
    speed = seconds_a_pixel(catalogue.choose(settings.backbone, settings.weights), hardware)
    if (run.path / "run.json").exists():  # what an earlier job planned stands
        planned = run.identity["settings"]
        given = replace(
            given,
            **{
                name: getattr(given, name) or planned.get(name)
                for name in ("image_size", "orientations")
            },
        )
    rows, folds = len(data.ids), len(settings.only_folds) or settings.folds
    size, views = np.array(settings.size), settings.orientations or 1
    full = settings.recipe == "full"
    for scale, fewer in _SHRINKING[: 4 if aim.optional else None]:
        smaller = spell_size(
            tuple(np.maximum(size * scale // 16 * 16, np.minimum(size, 32)).astype(int).tolist())
        )
        orientations = given.orientations or max(1, views // fewer)
        trial = replace(
            given,
            image_size=given.image_size or (settings.image_size if given.crop_size else smaller),
            orientations=orientations,
        )
        settings = defaults.resolve(trial, data, hardware)
        view = speed * math.prod(settings.size)
        # What a fold's own layers cost for a view: everything, or a little beside the shared trunk.
        own = (
            view
            * (
                2
                if full
                else 0.4
                if settings.trained_stages
                else 0.08 * (settings.recipe == "fast")
            )
            + 5e-5
        )
        pace = {
            "each": 1
            + own * rows * (1 + orientations / settings.folds)
            + 2e-6 * data.truth.size * (not full),
            "later": (0.5 + own * tests * orientations) * bool(tests),
            "closing": 2
            + 1.5e-5 * data.truth.size
            + (3 + (not full) * view * tests * orientations) * bool(tests),
            "least": 4
            * rows
            * (view * _TRAINING_COST if full else 3 * own)
            * (settings.recipe != "probe"),
        }
        shared = 3 + (not full) * view * rows * orientations + sum(data.sizes.prod(1)) * 1e-8
        needed = (
            shared + pace["closing"] + folds * (pace["each"] + pace["later"] + 2 * pace["least"])
        )
        if needed < aim.share * budget.left:
            break
    else:
        if aim.optional:
            raise InputError(f"It needs about {needed:.0f} s.")
    return settings, pace
