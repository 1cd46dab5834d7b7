"""Resolving the flags, with defaults that follow from the data and the machine."""

import math
import sys
from dataclasses import asdict, replace
from typing import TypeVar

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.images.settings import parse_size, spell_size
from tfcomp.nets import catalogue
from tfcomp.nets.backbones.base import USUAL_RATE
from tfcomp.nets.config import TrainingConfig
from tfcomp.nets.hardware import Hardware
from tfcomp.tasks.segment import search
from tfcomp.tasks.segment.config import Config, CropConfig, InferenceConfig, NetworkConfig
from tfcomp.tasks.segment.data import MaskedImages
from tfcomp.tasks.segment.preparation import working_size
from tfcomp.tasks.segment.settings import STRIDE, SegmentSettings, ShardSettings

_SMALL_DEFECT_SIDE = 7  # pixels that a small defect should keep at the working size
_FAST_STAGES = 4  # a fifth stage would hold most of the weights, and see only a few cells of a crop
_ALL_STAGES = sys.maxsize
T = TypeVar("T")


def _given_or(given: T | None, default: T) -> T:
    return default if given is None else given


def resolve_scale(settings: ShardSettings, data: MaskedImages, hardware: Hardware) -> float:
    """On a CPU, images shrink by up to half if their small defects allow. Huge ones always do."""
    if settings.scale is not None:
        return settings.scale
    if hardware.gpus:
        scale = 1.0
        most_pixels = 2**22
    else:
        small_side = math.sqrt(np.quantile(data.areas[data.areas > 0], 0.1))
        eighths = math.ceil(8 * _SMALL_DEFECT_SIDE / small_side)
        scale = float(np.clip(eighths / 8, 0.5, 1))
        most_pixels = 2**20
    affordable = math.sqrt(most_pixels / np.median(data.sizes.prod(1)))
    return round(min(scale, affordable), 3)


def resolve(
    settings: SegmentSettings, data: MaskedImages, hardware: Hardware
) -> tuple[SegmentSettings, Config]:
    """The flags as the run will record them, and the same values for the code to use."""
    if len(settings.class_weights) not in (0, len(data.classes)):
        raise InputError(f"--class_weights needs one weight for each of {', '.join(data.classes)}.")
    settings = settings.epochs_as_passes()
    scale = resolve_scale(settings, data, hardware)
    network = _network(settings, hardware)
    crops = _crops(settings, working_size(data.sizes, scale), hardware)
    views = min(crops.orientations, _affordable_views(settings, data, scale, network, hardware))
    classes_compete = network.gate == "cells" and _classes_rarely_meet(data)
    inference = InferenceConfig(
        scale=scale,
        test_views=_given_or(settings.test_views, views),
        standardise=settings.standardise,
        output_stride=network.output_stride,
        rival_classes=_given_or(settings.rival_classes, classes_compete),
    )
    epochs = _given_or(settings.passes, _usual_epochs(data, settings.folds))
    gate_epochs = max(round(epochs * float(data.has_defect.mean()), 3), 0.001)
    gate_epochs = _given_or(settings.gate_passes, gate_epochs)

    recorded = settings.filled(
        hardware,
        usual={
            "batch_size": 16 * max(1, hardware.gpus),
            "learning_rate": _usual_rate(network.recipe, settings.optimizer),
            "encoder_stages": _FAST_STAGES if network.recipe == "fast" else None,
        },
        backbone=network.backbone.name,
        weights=network.backbone.weights,
        recipe=network.recipe,
        trained_stages=network.trained_stages,
        decoder_width=network.decoder_width,
        crop_size=spell_size(crops.size) if settings.crop_size is None else settings.crop_size,
        orientations=crops.orientations,
        passes=epochs,
        gate_passes=gate_epochs,
        white_level=data.bands.white,
        black_level=data.bands.black,
        **asdict(inference),
    )
    config = Config(
        hardware=hardware,
        network=network,
        crops=crops,
        inference=inference,
        training=_with_encoder_rate(recorded.training_config(), network),
        gate_epochs=gate_epochs,
        start_from_gate=settings.start_from_gate,
        clean_share=settings.clean_share,
        class_weights=settings.class_weights or (1.0,) * len(data.classes),
        dice_weight=settings.dice_weight,
        gate_thresholds=_gate_thresholds(settings),
        search_total_area=settings.total_area,
    )
    return recorded, config


def _network(settings: SegmentSettings, hardware: Hardware) -> NetworkConfig:
    backbone = catalogue.choose(settings.backbone, settings.weights)
    recipe = settings.recipe
    if recipe == "auto":
        recipe = "full" if hardware.gpus or not backbone.pretrained else "fast"
    if recipe == "fast":
        encoder_stages = _given_or(settings.encoder_stages, _FAST_STAGES)
        trained_stages = _given_or(settings.trained_stages, min(2, encoder_stages - 1))
    elif settings.trained_stages:
        raise InputError("--trained_stages needs --recipe=fast. The full recipe trains all stages.")
    else:
        encoder_stages = _given_or(settings.encoder_stages, _ALL_STAGES)
        trained_stages = 0
    return NetworkConfig(
        backbone=backbone,
        recipe=recipe,
        precision=hardware.precision,
        gate=settings.gate,
        encoder_stages=encoder_stages,
        trained_stages=trained_stages,
        decoder_width=_given_or(settings.decoder_width, 128 if recipe == "fast" else 256),
        output_stride=_given_or(settings.output_stride, 1 if hardware.gpus else 2),
    )


def _crops(settings: SegmentSettings, working_sizes: np.ndarray, hardware: Hardware) -> CropConfig:
    if settings.crop_size:
        height, width = parse_size("crop_size", settings.crop_size)
    else:
        whole_image = np.ceil(np.median(working_sizes, axis=0) / STRIDE).astype(int) * STRIDE
        height, width = np.minimum(whole_image, 256 if hardware.gpus else 128).tolist()
    return CropConfig(
        size=(height, width),
        orientations=_given_or(settings.orientations, 4),
        augment=settings.augment,
        standardise=settings.standardise,
        on_defects=settings.defect_crops,
    )


def _affordable_views(
    settings: SegmentSettings,
    data: MaskedImages,
    scale: float,
    network: NetworkConfig,
    hardware: Hardware,
) -> int:
    """Predicting a fold's held-out images should take at most a fifth of a time limit."""
    pixels_per_second = 5e6 if network.recipe == "fast" else 1e6  # rough figures for a CPU
    if hardware.gpus:
        pixels_per_second *= 20 * hardware.gpus
    held_out_pixels = working_size(data.sizes, scale).prod(1).sum() / settings.folds
    seconds_per_view = held_out_pixels / pixels_per_second
    for views in (4, 2):
        if settings.time_limit is None or views * seconds_per_view <= settings.time_limit / 5:
            return views
    return 1


def _classes_rarely_meet(data: MaskedImages) -> bool:
    classes_in_image = (data.areas[data.has_defect] > 0).sum(1)
    return bool(np.mean(classes_in_image > 1) < 0.1)


def _usual_epochs(data: MaskedImages, folds: int) -> float:
    """40 for 300 training images with defects. A larger set needs fewer epochs."""
    images = data.has_defect.sum() * (folds - 1) / folds
    return float(np.clip(round(40 * math.sqrt(300 / images)), 4, 64))


def _usual_rate(recipe: str, optimizer: str) -> float:
    rate = 1.5e-3 if recipe == "fast" else 1e-3
    return 10 * rate if optimizer == "sgd" else rate


def _with_encoder_rate(training: TrainingConfig, network: NetworkConfig) -> TrainingConfig:
    """The fast recipe has no BatchNorm left in the encoder, whose weights then need a low rate."""
    factor = 0.1 if network.recipe == "fast" else network.backbone.fine_tuning_rate / USUAL_RATE
    optimizer = replace(training.optimizer, clip_norm=1.0, backbone_rate_factor=factor)
    return replace(training, optimizer=optimizer)


def _gate_thresholds(settings: SegmentSettings) -> tuple[float, ...]:
    if settings.gate == "none":
        return (0.0,)
    if settings.gate_threshold is None:
        return search.GATES
    return (settings.gate_threshold,)
