"""Settings that follow from the data and the machine."""

import math
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.images.settings import spell_size
from tfcomp.nets import catalogue
from tfcomp.nets.hardware import Hardware
from tfcomp.tasks.segment.data import MaskedImages
from tfcomp.tasks.segment.preparation import working_size
from tfcomp.tasks.segment.settings import STRIDE, SegmentSettings, ShardSettings

_SMALLEST_SIDE = 7  # working pixels across a small defect
S = TypeVar("S", bound=ShardSettings)


def resolve_records(settings: S, data: MaskedImages, hardware: Hardware) -> S:
    """On a CPU, images shrink by up to half, as far as their small defects allow. Huge ones always do."""
    bands = data.images[0].bands
    settings = replace(settings, white_level=bands.white, black_level=bands.black)
    if settings.scale:
        return settings
    small = math.sqrt(np.quantile(data.areas[data.areas > 0], 0.1))
    scale = (
        1.0 if hardware.gpus else float(np.clip(math.ceil(8 * _SMALLEST_SIDE / small) / 8, 0.5, 1))
    )
    affordable = math.sqrt((2**22 if hardware.gpus else 2**20) / np.median(data.sizes.prod(1)))
    return replace(settings, scale=round(min(scale, affordable), 3))


def encoder_share(settings: SegmentSettings) -> float:
    """The share of the learning rate for the backbone's own weights. Without live BatchNorm they bear little."""
    choice = catalogue.choose(settings.backbone, settings.weights)
    return 0.1 if settings.recipe == "fast" else choice.fine_tuning_rate / 1e-3


def _affordable_views(
    settings: SegmentSettings, data: MaskedImages, fast: bool, hardware: Hardware
) -> int:
    """Drawing the held-out images should not take over a fifth of a time limit. The speeds here are rough."""
    pixels = working_size(data.sizes, settings.scale or 1).prod(1).sum() / settings.folds
    a_view = pixels / ((5e6 if fast else 1e6) * (20 * hardware.gpus or 1))
    return next(
        (views for views in (4, 2) if views * a_view <= (settings.time_limit or np.inf) / 5), 1
    )


def resolve(settings: SegmentSettings, data: MaskedImages, hardware: Hardware) -> SegmentSettings:
    """The settings with nothing left open."""
    settings = resolve_records(settings, data, hardware)
    choice = catalogue.choose(settings.backbone, settings.weights)
    recipe = (
        settings.recipe
        if settings.recipe != "auto"
        else "full"
        if hardware.gpus or not choice.pretrained
        else "fast"
    )
    if settings.trained_stages and recipe != "fast":
        raise InputError("--trained_stages needs --recipe=fast: full trains all.")
    if len(settings.class_weights) not in (0, len(data.classes)):
        raise InputError(f"--class_weights needs one weight for each of {', '.join(data.classes)}.")
    typical = np.median(working_size(data.sizes, settings.scale or 1), axis=0)
    crop = np.minimum(np.ceil(typical / STRIDE) * STRIDE, 256 if hardware.gpus else 128).astype(int)
    defective = data.areas.any(1).sum() * (settings.folds - 1) / settings.folds
    # A larger set needs fewer sightings of each image.
    passes = float(np.clip(round(40 * math.sqrt(300 / defective)), 4, 64))
    orientations, fast = settings.orientations or 4, recipe == "fast"
    kinds = (data.areas > 0).sum(1)
    usual: dict[str, Any] = {
        "crop_size": spell_size(tuple(crop.tolist())),
        "orientations": orientations,
        "test_views": min(orientations, _affordable_views(settings, data, fast, hardware)),
        "passes": passes,
        "gate_passes": round((settings.passes or passes) * float(data.areas.any(1).mean()), 3)
        or 0.001,
        "batch_size": 16 * max(1, hardware.gpus),
        "learning_rate": (1.5e-3 if fast else 1e-3) * (10 if settings.optimizer == "sgd" else 1),
        "rival_classes": settings.gate == "cells" and np.mean(kinds[kinds > 0] > 1).item() < 0.1,
        "trained_stages": min(2, (settings.encoder_stages or 4) - 1) * fast,
        "encoder_stages": 4
        if fast
        else None,  # the fifth holds most of the weights, and sees little of a crop
        "decoder_width": 128 if fast else 256,
        "output_stride": 1 if hardware.gpus else 2,
    }
    return settings.filled(
        hardware, usual, recipe=recipe, backbone=choice.name, weights=choice.weights
    )
