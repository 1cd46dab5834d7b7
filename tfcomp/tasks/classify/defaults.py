"""Resolving the flags: what is left open follows from the data and the machine."""

import math
from dataclasses import asdict, dataclass, replace

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.images.settings import parse_size, spell_size
from tfcomp.nets import catalogue
from tfcomp.nets.backbones import Backbone
from tfcomp.nets.backbones.vgg_like import VggLike
from tfcomp.nets.hardware import Hardware
from tfcomp.scoring.catalogue import metric_for
from tfcomp.scoring.classification import ClassMetric
from tfcomp.tasks.classify import weighting
from tfcomp.tasks.classify.config import (
    Config,
    LearningConfig,
    LossConfig,
    NetworkConfig,
    RecordsConfig,
    ScoringConfig,
)
from tfcomp.tasks.classify.data import LabelledImages
from tfcomp.tasks.classify.learning_settings import NO_AUGMENTATION
from tfcomp.tasks.classify.settings import VGG_FLAGS, ClassifySettings, ShardSettings

_NEW_LAYER_RATE = 3e-3
_EPOCHS_FOR_SHIFTS = 5  # fewer are too few to learn from shifted maps
_SMALLEST_MUON_BATCH = 8  # on one device: the output layer's input is normalised over it
_MANY_ROWS = 16_000  # frozen features beat fine-tuning at 4,000 rows, and lose to it at 26,000
_VARIANCES = 1024
_MANY_CLASSES = 1000  # for which the variances' kernels would take hundreds of MB


@dataclass
class _Defaults:
    """Values for the training flags of the same names. These are the probe's."""

    trained_stages: int = 0
    dropped_stages: float = 0
    passes: float = 1
    batch_size: int = 32
    learning_rate: float = 0
    dropout: float = 0
    average_weights: float = 0


def resolve(
    flags: ClassifySettings, data: LabelledImages, hardware: Hardware
) -> tuple[ClassifySettings, Config]:
    """The flags with nothing left open, for `run.flags`; and the same as a `Config`."""
    records = resolve_records(flags, data, hardware)
    backbone = catalogue.choose(flags.backbone, flags.weights)
    recipe = usual_recipe(flags, backbone, hardware)
    flags = replace(flags, optimizer=_optimizer(flags, recipe, backbone, hardware))
    rows = len(data.ids) * (flags.folds - 1) / flags.folds
    variances = flags.variances
    if variances is None:
        is_large = rows >= _MANY_ROWS or len(data.schema.classes) > _MANY_CLASSES
        variances = 0 if is_large else _VARIANCES
    defaults = _training_defaults(flags, recipe, rows, records.views, backbone)
    network = _network(flags, recipe, backbone, records.image_size, defaults, hardware)
    metric = metric_for(flags.metric, data.schema)
    if recipe == "full" and network.folded and not flags.augment:
        flags = replace(flags, augment=("crop", "colour"))
    settings = flags.epochs_as_passes(records.views).filled(
        hardware,
        asdict(defaults),
        rows * records.views,
        image_size=spell_size(records.image_size),
        orientations=records.views,
        bands=data.bands.numbers,
        white_level=data.bands.white,
        black_level=data.bands.black,
        recipe=recipe,
        backbone=backbone.name,
        weights=backbone.weights,
        second_backbone=network.second.name if network.second else "none",
        variances=variances,
        metric=metric.name,
    )

    training = settings.training_config()
    shifts = recipe == "middle" and training.epochs * records.views >= _EPOCHS_FOR_SHIFTS
    network = replace(
        network,
        channels=data.bands.channels,
        shifts=shifts,
        variances=variances if _has_least_squares(flags, recipe, records.views) else 0,
        second_variances=variances,
    )
    optimizer = replace(training.optimizer, averaged_share=settings.average_weights or 0)
    if recipe == "fast":
        rate_factor = backbone.fine_tuning_rate / _NEW_LAYER_RATE
        optimizer = replace(optimizer, backbone_rate_factor=rate_factor)
    elif recipe == "middle":
        optimizer = replace(optimizer, backbone_rate_factor=0.6)
    elif recipe == "full" and network.folded:  # the first layers suit any image, and move least
        optimizer = replace(optimizer, backbone_rate_factor=0.3, first_layer_share=0.2)
    planned_folds = tuple(range(flags.folds))
    if flags.only_folds and flags.finish:  # with --nofinish, other jobs train the other folds
        planned_folds = flags.only_folds
    return settings, Config(
        records=records,
        network=network,
        training=replace(training, optimizer=optimizer),
        learning=_learning(flags, recipe, metric, data),
        scoring=ScoringConfig(metric, flags.decision, flags.restarts),
        hardware=hardware,
        predicted_views=1 if flags.teacher else records.views,
        calibrate=flags.calibrate,
        planned_folds=planned_folds,
        cache_limit=flags.cache_limit * 1e9,
        code_limit=flags.code_limit * 1e9,
    )


def resolve_records(
    flags: ShardSettings, data: LabelledImages, hardware: Hardware
) -> RecordsConfig:
    if flags.image_size:
        height, width = parse_size("image_size", flags.image_size)
    else:
        height, width = _default_size(data.sizes, hardware.gpus, square=flags.orientations == 8)
    views = flags.orientations
    if views is None:
        views = min(8 if height == width else 4, data.views.kept)
    return RecordsConfig(flags.records, (height, width), views, flags.store_views)


def _default_size(sizes: np.ndarray, gpus: int, square: bool) -> tuple[int, int]:
    """Small images grow by half, which suits ImageNet filters. Large ones shrink to save time."""
    median_side = math.sqrt(np.median(sizes.prod(1)))
    largest = 256 if gpus else 128
    side = min(32 * math.ceil(max(64, 1.5 * median_side) / 32), largest)
    aspect = float(np.median(sizes[:, 1] / sizes[:, 0]))
    if square or 1 / 2 < aspect < 2:
        return side, side

    def stretched(factor: float) -> int:
        return max(32, 32 * round(side * min(factor, 8) / 32))

    return stretched(aspect**-0.5), stretched(aspect**0.5)


def usual_recipe(flags: ClassifySettings, backbone: Backbone, hardware: Hardware) -> str:
    if flags.recipe != "auto":
        return flags.recipe
    if hardware.gpus or not backbone.pretrained or flags.crop_size:
        return "full"
    return "fast"


def _optimizer(flags: ClassifySettings, recipe: str, backbone: Backbone, hardware: Hardware) -> str:
    if flags.optimizer != "auto":
        return flags.optimizer
    fine_tunes = recipe in ("middle", "full") and backbone.pretrained
    return "muon" if fine_tunes and suits_muon(flags, hardware) else "adam"


def suits_muon(flags: ClassifySettings, hardware: Hardware) -> bool:
    """A given rate, and the two-pass schedule's, are meant for Adam."""
    if flags.optimizer != "auto":
        return flags.optimizer == "muon"
    if flags.batch_size and flags.batch_size < _SMALLEST_MUON_BATCH * max(1, hardware.gpus):
        return False
    return flags.learning_rate is None and flags.schedule != "two_pass"


def second_backbone(flags: ClassifySettings) -> Backbone | None:
    """Only a pilot turns auto into a backbone."""
    if flags.second_backbone.lower() in ("auto", "none"):
        flags.refuse(["second_size"], "needs --second_backbone")
        return None
    weighted = ["class_weights", "weight_column"]
    flags.refuse(weighted, "does not go with --second_backbone, whose ridge fit has no weights")
    return catalogue.choose(flags.second_backbone)


def _has_least_squares(flags: ClassifySettings, recipe: str, views: int) -> bool:
    """With more views, detectors learn enough. A solved branch takes no weights, and no teacher."""
    if flags.class_weights or flags.weight_column or flags.teacher:
        return False
    return recipe == "probe" or (recipe == "fast" and views <= 2)


def _learning(
    flags: ClassifySettings, recipe: str, metric: ClassMetric, data: LabelledImages
) -> LearningConfig:
    if recipe == "probe":
        flags.refuse(flags.learning_flags, "needs another --recipe: the probe is a ridge fit")
    if metric.loss != "cross_entropy":
        for_classes = ["label_smoothing", "focal_gamma", "class_weights"]
        flags.refuse(for_classes, f"is for classes and tags, and {metric.name} scores numbers")
    if not flags.test_images:
        flags.refuse(["pseudo_labels"], "needs --test_images")
    balanced = flags.class_weights.lower() == weighting.BALANCED
    class_weights: tuple[float, ...] = ()
    if flags.class_weights and not balanced:
        class_weights = weighting.parse_class_weights(flags.class_weights, data.schema.classes)
    return LearningConfig(
        loss=LossConfig(metric.loss, flags.label_smoothing, flags.focal_gamma),
        balance_classes=balanced,
        class_weights=class_weights,
        augment=tuple(name for name in flags.augment if name != NO_AUGMENTATION),
        pseudo_labels=flags.pseudo_labels,
    )


def _training_defaults(
    flags: ClassifySettings, recipe: str, rows: float, views: int, backbone: Backbone
) -> _Defaults:
    """How long and how to train on this many rows, on one device."""

    def whole_passes(epochs: float) -> int:
        """An epoch shows each image once, and a pass shows it in all its views."""
        return max(1, round(min(max(epochs, 8), 64) / views))

    defaults = _Defaults()
    if recipe == "full":
        defaults.passes = whole_passes(16 * max(1, 800 / rows) ** 0.5)
        defaults.batch_size = 32
        defaults.learning_rate = backbone.fine_tuning_rate
        if flags.optimizer == "muon":
            defaults.passes = 2 * _muon_epochs(rows) / views
            defaults.average_weights = 0.25
    elif recipe == "middle":
        defaults.trained_stages = 2
        defaults.dropped_stages = 1.5
        defaults.passes = _muon_epochs(rows) / views
        defaults.batch_size = 32 if rows < 8000 else 64
        defaults.learning_rate = backbone.fine_tuning_rate
    elif recipe == "fast":
        # A larger set needs fewer epochs, and can afford larger batches.
        defaults.passes = whole_passes(24 * (800 / rows) ** (1 / 3))
        defaults.batch_size = 32 if rows < 2000 else 64
        defaults.learning_rate = _NEW_LAYER_RATE
        defaults.dropout = 0.3
        if rows >= _MANY_ROWS:
            defaults.trained_stages = 1
            defaults.passes = 6 / views
            defaults.batch_size = 128
    if flags.schedule == "two_pass":
        batch_size = defaults.batch_size if flags.batch_size is None else flags.batch_size
        defaults.passes = 2
        defaults.learning_rate = 1e-4 * batch_size / 32
    if flags.optimizer == "sgd":
        defaults.learning_rate *= 10
    if backbone.default_dropout is not None:
        defaults.dropout = backbone.default_dropout
    return defaults


def _muon_epochs(rows: float) -> int:
    """About 150 steps of 32 rows; fewer for a small set, and at least two epochs of a large one."""
    smallness = 1600 / rows
    return round(min(max(3 * min(smallness, smallness**0.5), 2), 16))


def _network(
    flags: ClassifySettings,
    recipe: str,
    backbone: Backbone,
    image_size: tuple[int, int],
    defaults: _Defaults,
    hardware: Hardware,
) -> NetworkConfig:
    crop_size = parse_size("crop_size", flags.crop_size) if flags.crop_size else image_size
    with_top = flags.head == "imagenet"
    if flags.crop_size and recipe != "full":
        raise InputError(
            "--crop_size needs --recipe=full: the other recipes compute each view once."
        )
    if crop_size[0] > image_size[0] or crop_size[1] > image_size[1]:
        raise InputError(
            f"--crop_size={flags.crop_size} does not fit in --image_size={spell_size(image_size)}."
        )
    if flags.trained_stages and recipe not in ("fast", "middle"):
        raise InputError(
            "--trained_stages needs --recipe=fast or middle: probe trains none, and full trains "
            "all."
        )
    if recipe == "middle" and flags.trained_stages == 0:
        raise InputError("--recipe=middle needs --trained_stages of 1 or more.")
    dropped = defaults.dropped_stages if flags.dropped_stages is None else flags.dropped_stages
    if with_top and dropped:
        raise InputError("--head=imagenet keeps a backbone's own top. Pass --dropped_stages=0.")
    if with_top and not backbone.has_top:
        raise InputError(
            f"--head=imagenet keeps a backbone's own top, and {backbone.name} has none."
        )
    if with_top and flags.pool_size > 1:
        raise InputError("--head=imagenet keeps a backbone's own top, so leave out --pool_size.")

    dropout = float(defaults.dropout) if flags.dropout is None else flags.dropout
    stages = defaults.trained_stages if flags.trained_stages is None else flags.trained_stages
    if isinstance(backbone, VggLike):
        shape = {name: getattr(flags, name) for name in VGG_FLAGS}
        backbone = replace(backbone, dropout=dropout, **shape)
    return NetworkConfig(
        backbone=backbone,
        recipe=recipe,
        image_size=image_size,
        crop_size=crop_size,
        random_crops=bool(flags.crop_size),
        trained_stages=stages,
        dropped_stages=dropped,
        folded=flags.optimizer == "muon" and recipe in ("middle", "full") and backbone.pretrained,
        second=second_backbone(flags),
        second_size=parse_size("second_size", flags.second_size) if flags.second_size else None,
        with_top=with_top,
        pool_size=flags.pool_size,
        size_input=flags.size_input,
        dropout=dropout,
        precision=hardware.precision,
    )
