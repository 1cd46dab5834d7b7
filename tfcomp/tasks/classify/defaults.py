"""Settings that follow from the data and the machine."""

import math
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.core.metrics import Metric
from tfcomp.nets import catalogue
from tfcomp.nets.hardware import Hardware
from tfcomp.tasks.classify.data import LabelledImages
from tfcomp.tasks.classify.settings import ClassifySettings, ShardSettings, spell_size

NEW_LAYER_RATE = 3e-3
S = TypeVar("S", bound=ShardSettings)


def default_size(sizes: np.ndarray, gpus: int, square: bool) -> tuple[int, int]:
    """Small images are enlarged by half, which suits ImageNet filters; large ones shrink to what is affordable."""
    side = math.sqrt(np.median(sizes.prod(1)))
    side = min(32 * math.ceil(max(64, 1.5 * side) / 32), 256 if gpus else 128)
    aspect = float(np.median(sizes[:, 1] / sizes[:, 0]))
    if square or 1 / 2 < aspect < 2:
        return side, side
    height, width = (max(32, 32 * round(side * min(aspect**power, 8) / 32)) for power in (-0.5, 0.5))
    return height, width


def resolve_records(settings: S, data: LabelledImages, hardware: Hardware) -> S:
    size = settings.size if settings.image_size else default_size(data.sizes, hardware.gpus, settings.orientations == 8)
    orientations = settings.orientations or (8 if size[0] == size[1] else 4)
    return replace(settings, image_size=spell_size(size), orientations=orientations)


def pick_recipe(settings: ClassifySettings, choice: catalogue.Choice, hardware: Hardware) -> str:
    if settings.recipe != "auto":
        if settings.crop_size and settings.recipe != "full":
            raise InputError("--crop_size needs --recipe=full: the other recipes compute each view once.")
        return settings.recipe
    return "full" if hardware.gpus or not choice.pretrained or settings.crop_size else "fast"


def resolve(settings: ClassifySettings, data: LabelledImages, hardware: Hardware) -> ClassifySettings:
    """The settings with nothing left open."""
    settings = resolve_records(settings, data, hardware)
    choice = catalogue.choose(settings.backbone, settings.weights)
    recipe = pick_recipe(settings, choice, hardware)
    if any(crop > side for crop, side in zip(settings.network_size, settings.size, strict=True)):
        raise InputError(f"--crop_size={settings.crop_size} does not fit in --image_size={settings.image_size}.")
    if settings.trained_stages and recipe != "fast":
        raise InputError("--trained_stages needs --recipe=fast: probe trains none, and full trains all.")
    if settings.head == "imagenet" and (settings.pool_size > 1 or choice.family == catalogue.VGG_LIKE):
        raise InputError(
            "--head=imagenet keeps a backbone's own top, so it goes with neither --pool_size nor vgg_like."
        )

    rows = len(data.ids) * (settings.folds - 1) / settings.folds
    views = settings.orientations or 1
    if recipe == "full":
        batch_size, sightings, dropout = 32 * max(1, hardware.gpus), 16 * max(1, 800 / rows) ** 0.5, 0.0
        rate = choice.fine_tuning_rate
    else:
        # A larger set needs fewer sightings of each image, and can afford larger batches.
        batch_size, sightings, dropout = (
            32 if rows < 2000 else 64 if rows < 16000 else 128,
            24 * (800 / rows) ** (1 / 3),
            0.3,
        )
        rate = NEW_LAYER_RATE
    if settings.schedule == "two_pass":
        passes, rate = 2, 1e-4 * (settings.batch_size or batch_size) / 32
    else:
        passes = max(1, round(min(max(sightings, 8), 64) / views))
    if recipe == "probe":
        passes = 1
    if settings.optimizer == "sgd":
        rate *= 10

    def given(value: Any, default: Any) -> Any:
        return default if value is None else value

    return replace(
        settings,
        recipe=recipe,
        backbone=choice.name,
        weights=choice.weights,
        metric=Metric.named(settings.metric.lower(), data.schema.multilabel).name,
        passes=given(settings.passes, passes),
        batch_size=settings.batch_size or batch_size,
        learning_rate=given(settings.learning_rate, rate),
        dropout=given(settings.dropout, 0.5 if choice.family == catalogue.VGG_LIKE else dropout),
        model_seed=given(settings.model_seed, settings.seed),
        precision=hardware.precision,
        xla="on" if hardware.xla else "off",
    )
