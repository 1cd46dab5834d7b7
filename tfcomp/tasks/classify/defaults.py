"""Settings that follow from the data and the machine."""

import math
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.core.metrics import Metric
from tfcomp.images.settings import spell_size
from tfcomp.nets import catalogue
from tfcomp.nets.hardware import Hardware
from tfcomp.tasks.classify.data import LabelledImages
from tfcomp.tasks.classify.settings import ClassifySettings, ShardSettings

_NEW_LAYER_RATE = 3e-3
_MANY_ROWS = 16_000  # frozen features lead fine-tuning at 4,000 rows, and trail it at 26,000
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
    settings = replace(settings, white_level=data.bands.white, black_level=data.bands.black)
    return replace(settings, image_size=spell_size(size), orientations=orientations)


def encoder_share(settings: ClassifySettings) -> float:
    """The share of the learning rate for the backbone's trained stages, beside new layers."""
    return catalogue.Choice(settings.backbone, settings.weights).fine_tuning_rate / _NEW_LAYER_RATE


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
    if settings.head == "imagenet" and (settings.pool_size > 1 or choice.family not in ("applications", "hub")):
        raise InputError(
            "--head=imagenet keeps a backbone's own top, so it goes with none of --pool_size, vgg_like and SEResNeXt50."
        )

    rows = len(data.ids) * (settings.folds - 1) / settings.folds
    metric = Metric.named(settings.metric.lower(), data.schema.multilabel).name
    usual = _training(settings, recipe, rows, choice, hardware)
    return settings.filled(hardware, usual, recipe=recipe, backbone=choice.name, weights=choice.weights, metric=metric)


def _training(
    settings: ClassifySettings, recipe: str, rows: float, choice: catalogue.Choice, hardware: Hardware
) -> dict[str, Any]:
    """How long and how to train on this many rows."""
    views = settings.orientations or 1

    def whole_passes(sightings: float) -> int:
        return max(1, round(min(max(sightings, 8), 64) / views))

    usual: dict[str, Any] = {"trained_stages": 0, "passes": 1, "batch_size": 32, "learning_rate": 0, "dropout": 0}
    if recipe == "full":
        usual["passes"] = whole_passes(16 * max(1, 800 / rows) ** 0.5)
        usual |= {"batch_size": 32 * max(1, hardware.gpus), "learning_rate": choice.fine_tuning_rate}
    elif recipe == "fast":
        # A larger set needs fewer sightings of each image, and can afford larger batches.
        usual["passes"] = whole_passes(24 * (800 / rows) ** (1 / 3))
        usual |= {"batch_size": 32 if rows < 2000 else 64, "learning_rate": _NEW_LAYER_RATE, "dropout": 0.3}
        if rows >= _MANY_ROWS:
            usual |= {"trained_stages": 1, "passes": 6 / views, "batch_size": 128}
    if settings.schedule == "two_pass":
        usual |= {"passes": 2, "learning_rate": 1e-4 * (settings.batch_size or usual["batch_size"]) / 32}
    if settings.optimizer == "sgd":
        usual["learning_rate"] *= 10
    if choice.family == catalogue.VGG_LIKE:
        usual["dropout"] = 0.5
    return usual
