"""Settings that follow from the data and the machine."""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.images.settings import spell_size
from tfcomp.nets import catalogue
from tfcomp.nets.backbones import Backbone
from tfcomp.nets.backbones.vgg_like import VggLike
from tfcomp.nets.hardware import Hardware
from tfcomp.scoring.classification import Metric
from tfcomp.tasks.classify.data import LabelledImages
from tfcomp.tasks.classify.settings import ClassifySettings, ShardSettings

_NEW_LAYER_RATE = 3e-3
_MANY_ROWS = 16_000  # frozen features lead fine-tuning at 4,000 rows, and trail it at 26,000
S = TypeVar("S", bound=ShardSettings)


def default_size(sizes: np.ndarray, gpus: int, square: bool) -> tuple[int, int]:
    """Small images grow by half, which suits ImageNet filters. Large ones shrink to save time."""
    side = math.sqrt(np.median(sizes.prod(1)))
    side = min(32 * math.ceil(max(64, 1.5 * side) / 32), 256 if gpus else 128)
    aspect = float(np.median(sizes[:, 1] / sizes[:, 0]))
    if square or 1 / 2 < aspect < 2:
        return side, side
    height, width = (
        max(32, 32 * round(side * min(aspect**power, 8) / 32)) for power in (-0.5, 0.5)
    )
    return height, width


def resolve_records(settings: S, data: LabelledImages, hardware: Hardware) -> S:
    if settings.image_size:
        size = settings.size
    else:
        size = default_size(data.sizes, hardware.gpus, square=settings.orientations == 8)
    orientations = settings.orientations or (8 if size[0] == size[1] else 4)
    settings = replace(settings, white_level=data.bands.white, black_level=data.bands.black)
    return replace(settings, image_size=spell_size(size), orientations=orientations)


def backbone_of(settings: ClassifySettings) -> Backbone:
    """The backbone that the flags name, with the flags that belong to it."""
    backbone = catalogue.choose(settings.backbone, settings.weights)
    if not isinstance(backbone, VggLike):
        return backbone
    return replace(
        backbone,
        convolutions=settings.convolutions,
        filters=settings.filters,
        hidden_layers=settings.hidden_layers,
        hidden_width=settings.hidden_width,
        activation=settings.activation,
        convolution_dropout=settings.convolution_dropout,
        dropout=settings.dropout or 0,
    )


def backbone_rate_factor(backbone: Backbone) -> float:
    """The factor on the learning rate for the backbone's trained stages, beside new layers."""
    return backbone.fine_tuning_rate / _NEW_LAYER_RATE


def pick_recipe(settings: ClassifySettings, backbone: Backbone, hardware: Hardware) -> str:
    if settings.recipe != "auto":
        if settings.crop_size and settings.recipe != "full":
            raise InputError(
                "--crop_size needs --recipe=full: the other recipes compute each view once."
            )
        return settings.recipe
    return "full" if hardware.gpus or not backbone.pretrained or settings.crop_size else "fast"


def resolve(
    settings: ClassifySettings, data: LabelledImages, hardware: Hardware
) -> ClassifySettings:
    """The settings with nothing left open."""
    settings = resolve_records(settings, data, hardware)
    backbone = backbone_of(settings)
    recipe = pick_recipe(settings, backbone, hardware)
    if any(crop > side for crop, side in zip(settings.network_size, settings.size, strict=True)):
        raise InputError(
            f"--crop_size={settings.crop_size} does not fit in --image_size={settings.image_size}."
        )
    if settings.trained_stages and recipe != "fast":
        raise InputError(
            "--trained_stages needs --recipe=fast: probe trains none, and full trains all."
        )
    if settings.head == "imagenet" and not backbone.has_top:
        raise InputError(
            f"--head=imagenet keeps a backbone's own top, and {backbone.name} has none."
        )
    if settings.head == "imagenet" and settings.pool_size > 1:
        raise InputError("--head=imagenet keeps a backbone's own top, so leave out --pool_size.")

    rows = len(data.ids) * (settings.folds - 1) / settings.folds
    metric = Metric.named(settings.metric.lower(), data.schema.multilabel).name
    usual = _training(settings, recipe, rows, backbone, hardware)
    return settings.filled(
        hardware,
        usual,
        recipe=recipe,
        backbone=backbone.name,
        weights=backbone.weights,
        metric=metric,
    )


def _training(
    settings: ClassifySettings, recipe: str, rows: float, backbone: Backbone, hardware: Hardware
) -> dict[str, float]:
    """How long and how to train on this many rows."""
    views = settings.orientations or 1

    def epochs(repeats: float) -> int:
        """Whole epochs that show each image about `repeats` times. An epoch shows every view."""
        return max(1, round(min(max(repeats, 8), 64) / views))

    usual: dict[str, float] = {
        "trained_stages": 0,
        "passes": 1,
        "batch_size": 32,
        "learning_rate": 0,
        "dropout": 0,
    }
    if recipe == "full":
        usual["passes"] = epochs(16 * max(1, 800 / rows) ** 0.5)
        usual["batch_size"] = 32 * max(1, hardware.gpus)
        usual["learning_rate"] = backbone.fine_tuning_rate
    elif recipe == "fast":
        # A larger set needs fewer repeats of each image, and can afford larger batches.
        usual["passes"] = epochs(24 * (800 / rows) ** (1 / 3))
        usual["batch_size"] = 32 if rows < 2000 else 64
        usual["learning_rate"] = _NEW_LAYER_RATE
        usual["dropout"] = 0.3
        if rows >= _MANY_ROWS:
            usual["trained_stages"] = 1
            usual["passes"] = 6 / views
            usual["batch_size"] = 128
    if settings.schedule == "two_pass":
        usual["passes"] = 2
        usual["learning_rate"] = 1e-4 * (settings.batch_size or usual["batch_size"]) / 32
    if settings.optimizer == "sgd":
        usual["learning_rate"] *= 10
    if backbone.default_dropout is not None:
        usual["dropout"] = backbone.default_dropout
    return usual
