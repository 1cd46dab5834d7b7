"""Resolving the flags, with defaults that follow from the data and the machine."""

import math
import sys
from dataclasses import asdict, replace

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.core.fold_settings import FoldSettings
from tfcomp.images.settings import parse_size, spell_size
from tfcomp.inputs.findings import Finding
from tfcomp.nets import catalogue
from tfcomp.nets.backbones.base import USUAL_RATE, Backbone
from tfcomp.nets.config import TrainingConfig
from tfcomp.nets.hardware import Hardware
from tfcomp.scoring.splits import Given
from tfcomp.tasks.segment import fingerprint, metrics, search
from tfcomp.tasks.segment.config import (
    Config,
    CropConfig,
    InferenceConfig,
    NetworkConfig,
    SearchConfig,
)
from tfcomp.tasks.segment.data import MaskedImages
from tfcomp.tasks.segment.preparation import working_size
from tfcomp.tasks.segment.scoring import UNMEASURED
from tfcomp.tasks.segment.settings import STRIDE, SegmentSettings, ShardSettings

_THIN_WIDTH = 2.2  # pixels that a thin defect should keep at the working size
_ONE_MODEL_FOLDS = 10
_ONE_MODEL_GROUPS = 50  # with each class, so that the held-out tenth has some to tune its rule on
_FAST_STAGES = 4  # a fifth stage would hold most of the weights, and see only a few cells of a crop
_ALL_STAGES = sys.maxsize


def _given_or[T](given: T | None, default: T) -> T:
    return default if given is None else given


def resolve_scale(settings: ShardSettings, data: MaskedImages, hardware: Hardware) -> float:
    """Images shrink by half on a CPU, and huge ones more, but only as far as thin defects allow."""
    if settings.scale is not None:
        return settings.scale
    most_pixels = 2**22 if hardware.gpus else 2**20
    affordable = math.sqrt(most_pixels / np.median(data.sizes.prod(1)))
    wished = min(affordable, 1 if hardware.gpus else 0.5)
    needed = _THIN_WIDTH / fingerprint.thin_width(data)
    if needed <= wished:
        return round(wished, 3)
    return min(math.ceil(8 * needed) / 8, 1.0)


def resolve_folds(
    settings: SegmentSettings, data: MaskedImages, hardware: Hardware, given: Given
) -> SegmentSettings:
    """A gate's thresholds need all the images out of fold. Without one, a CPU trains one model."""
    if settings.folds:
        return given.with_fold_count(settings)
    usual = given.with_fold_count(replace(settings, folds=FoldSettings.folds))
    takes_tenths = settings.folds_from is not None and usual.folds == _ONE_MODEL_FOLDS
    one_model = (
        not hardware.gpus
        and (given.split is None or takes_tenths)
        and _gate(settings, data) == "none"
        and fingerprint.is_rarely_clean(data)
        and fingerprint.groups_of_rarest_class(data, given.groups) >= _ONE_MODEL_GROUPS
    )
    if not one_model:
        return usual
    # Under a time limit, as many folds are trained as can be trained well.
    return replace(settings, folds=_ONE_MODEL_FOLDS, only_folds=() if settings.time_limit else (0,))


def explain(asked: SegmentSettings, resolved: SegmentSettings, data: MaskedImages) -> list[Finding]:
    """The defaults that followed from the data, with their reasons."""
    notes = []
    if asked.scale is None:
        notes.append(f"the scale suits thin defects of {fingerprint.thin_width(data):.1f} pixels")
    if asked.gate == "auto" and resolved.gate == "none":
        notes.append("no gate, since nearly every image has a defect")
    if not asked.folds and resolved.only_folds:
        notes.append("one model, with a tenth of the images held out; --folds=5 cross-validates")
    if asked.time_limit and not (asked.epochs or asked.passes):
        notes.append("training lasts as long as the time allows, so its steps are an upper bound")
    if data.has_defect.all():
        notes.append(UNMEASURED)
    return [Finding("Plan", note) for note in notes]


def resolve(
    settings: SegmentSettings, data: MaskedImages, hardware: Hardware
) -> tuple[SegmentSettings, Config]:
    """The flags as the run will record them, and the same values for the code to use."""
    if len(settings.class_weights) not in (0, len(data.classes)):
        raise InputError(f"--class_weights needs one weight for each of {', '.join(data.classes)}.")
    settings = settings.epochs_as_passes()
    scale = resolve_scale(settings, data, hardware)
    search_config = _search(settings, data)
    network = _network(settings, data, scale, hardware)
    crops = _crops(settings, working_size(data.sizes, scale), network.backbone, hardware)
    views = min(crops.orientations, _affordable_views(settings, data, scale, network, hardware))
    classes_compete = network.gate == "cells" and fingerprint.classes_rarely_meet(data)
    searches_gate = network.gate == "cells" and settings.gate_threshold is None
    inference = InferenceConfig(
        scale=scale,
        test_views=_given_or(settings.test_views, views),
        standardise=settings.standardise,
        output_stride=network.output_stride,
        rival_classes=_given_or(settings.rival_classes, classes_compete),
        exclusive_classes=_given_or(settings.exclusive_classes, data.exclusive_classes),
        joint_gate=_given_or(settings.joint_gate, searches_gate),
        tile_size=settings.tile_size,
        least_side=_least_side(network.backbone),
    )
    usual_epochs = _usual_epochs(data, settings.folds, network.whiten)
    # Multiples of the usual epochs under a time limit. A gate's thresholds need many folds;
    # without a gate, the time is better spent on fewer.
    least, most = (2.5, 8) if network.gate == "none" else (1, 4)
    epochs = _given_or(settings.passes, usual_epochs * (most if settings.time_limit else 1))
    clean_share = min(0.3, round(2 * fingerprint.clean_fraction(data), 3))
    clean_share = _given_or(settings.clean_share, clean_share)
    inference_flags = asdict(inference)
    del inference_flags["least_side"]

    recorded = settings.filled(
        hardware,
        usual={
            "batch_size": 8 if network.whiten and network.gate == "none" else 16,
            "passes": epochs,
            "learning_rate": _usual_rate(network.recipe, settings.optimizer),
            "encoder_stages": _FAST_STAGES if network.recipe == "fast" else None,
        },
        examples=data.has_defect.sum() * (settings.folds - 1) / settings.folds,
        backbone=network.backbone.name,
        weights=network.backbone.weights,
        recipe=network.recipe,
        metric=search_config.metric.name,
        gate=network.gate,
        whiten=network.whiten,
        clean_share=clean_share,
        trained_stages=network.trained_stages,
        decoder_width=network.decoder_width,
        crop_size=spell_size(crops.size) if settings.crop_size is None else settings.crop_size,
        orientations=crops.orientations,
        white_level=data.bands.white,
        black_level=data.bands.black,
        **inference_flags,
    )
    training = _with_encoder_rate(recorded.training_config(), network)
    gate_epochs = max(round(training.epochs * float(data.has_defect.mean()), 3), 0.001)
    gate_epochs = _given_or(settings.gate_passes, gate_epochs)
    config = Config(
        hardware=hardware,
        network=network,
        crops=crops,
        inference=inference,
        training=training,
        gate_epochs=gate_epochs,
        least_share=min(1, least * usual_epochs / epochs),
        start_from_gate=settings.start_from_gate,
        clean_share=clean_share,
        class_weights=settings.class_weights or (1.0,) * len(data.classes),
        dice_weight=settings.dice_weight,
        pooled_loss=search_config.metric.name in ("miou", "pooled_dice"),
        search=search_config,
    )
    return replace(recorded, gate_passes=gate_epochs), config


def _gate(settings: SegmentSettings, data: MaskedImages) -> str:
    if settings.gate != "auto":
        return settings.gate
    is_set_up = (
        settings.gate_threshold is not None
        or settings.gate_passes
        or settings.rival_classes
        or settings.joint_gate
    )
    return "none" if fingerprint.is_rarely_clean(data) and not is_set_up else "cells"


def _network(
    settings: SegmentSettings, data: MaskedImages, scale: float, hardware: Hardware
) -> NetworkConfig:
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
    gate = _gate(settings, data)
    can_whiten = recipe == "fast" and settings.optimizer in ("auto", "adam")
    if settings.whiten and not can_whiten:
        raise InputError("--whiten needs --recipe=fast and --optimizer=adam.")
    # A map with a cell for every second pixel cannot draw a hairline. Without a gate there is time
    # for every pixel, and the outline is all that the score depends on.
    every_pixel = hardware.gpus or gate == "none" or scale * fingerprint.thin_width(data) < 2
    return NetworkConfig(
        backbone=backbone,
        recipe=recipe,
        precision=hardware.precision,
        gate=gate,
        encoder_stages=encoder_stages,
        trained_stages=trained_stages,
        decoder_width=_given_or(settings.decoder_width, 128 if recipe == "fast" else 256),
        output_stride=_given_or(settings.output_stride, 1 if every_pixel else 2),
        whiten=_given_or(settings.whiten, can_whiten),
    )


def _least_side(backbone: Backbone) -> int:
    return math.ceil(backbone.min_side / STRIDE) * STRIDE


def _crops(
    settings: SegmentSettings, working_sizes: np.ndarray, backbone: Backbone, hardware: Hardware
) -> CropConfig:
    least = _least_side(backbone)
    if settings.crop_size:
        height, width = parse_size("crop_size", settings.crop_size)
        if min(height, width) < least:
            raise InputError(f"{backbone.name} needs a --crop_size of at least {least}.")
    else:
        whole_image = np.ceil(np.median(working_sizes, axis=0) / STRIDE).astype(int) * STRIDE
        height, width = np.clip(whole_image, least, 256 if hardware.gpus else 128).tolist()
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


def _usual_epochs(data: MaskedImages, folds: int, whiten: bool) -> float:
    """40 for 300 training images with defects, or 36 if whitened. A larger set needs fewer."""
    images = data.has_defect.sum() * (folds - 1) / folds
    return float(np.clip(round((36 if whiten else 40) * math.sqrt(300 / images)), 4, 64))


def _usual_rate(recipe: str, optimizer: str) -> float:
    rate = 1.5e-3 if recipe == "fast" else 1e-3
    return 10 * rate if optimizer == "sgd" else rate


def _with_encoder_rate(training: TrainingConfig, network: NetworkConfig) -> TrainingConfig:
    """The fast recipe has no BatchNorm left in the encoder, whose weights then need a low rate."""
    factor = 0.1 if network.recipe == "fast" else network.backbone.fine_tuning_rate / USUAL_RATE
    if network.whiten:
        factor = 0.3
    optimizer = replace(training.optimizer, clip_norm=1.0, backbone_rate_factor=factor)
    return replace(training, optimizer=optimizer)


def _search(settings: SegmentSettings, data: MaskedImages) -> SearchConfig:
    if settings.max_false_alarms is not None and data.has_defect.all():
        raise InputError("--max_false_alarms needs clean images, and every image has a defect.")
    gate_thresholds: tuple[float, ...] = search.GATES
    if _gate(settings, data) == "none":
        gate_thresholds = (0.0,)
    elif settings.gate_threshold is not None:
        gate_thresholds = (settings.gate_threshold,)
    return SearchConfig(
        gate_thresholds=gate_thresholds,
        total_area=settings.total_area,
        metric=metrics.DICE
        if settings.metric.lower() == "auto"
        else metrics.named(settings.metric),
        min_recall=settings.min_recall,
        max_false_alarms=settings.max_false_alarms,
    )
