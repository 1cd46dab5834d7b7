"""The flags of segmentation, as given. `defaults.py` resolves those left at None or "auto"."""

from dataclasses import dataclass

from tfcomp.core.errors import InputError
from tfcomp.core.fold_settings import FoldSettings
from tfcomp.core.options import option
from tfcomp.images.settings import TrainingImageSettings, parse_size
from tfcomp.nets.settings import BackboneSettings
from tfcomp.tasks.segment.file_settings import MaskSettings

STRIDE = 32  # of a backbone's last feature map; the networks take sides that are multiples of it


@dataclass(frozen=True, kw_only=True)
class ShardSettings(MaskSettings):
    scale: float | None = option(
        None,
        "Resize the images by this factor for the networks. Masks are scored at full size.",
        least=0.01,
        below=4.01,
    )


@dataclass(frozen=True, kw_only=True)
class SegmentSettings(ShardSettings, TrainingImageSettings, BackboneSettings):
    common = ("masks", "time_limit", "epochs")
    metric: str = option(
        "auto",
        "The score to optimise: dice (by image; the same as auto), miou (mean IoU with the "
        "background), pooled_dice (the F score of all pixels) or defect_f1.",
    )
    min_recall: float | None = option(
        None, "Choose thresholds that find at least this fraction of each class's defects."
    )
    max_false_alarms: float | None = option(
        None,
        "Choose thresholds that give a mask to at most this fraction of the clean images.",
        least=0,
        below=1,
    )
    folds: int = option(
        0,
        "Number of cross-validation folds. 0 is 5; but where a CPU needs no gate, it is one model "
        "with a tenth of the images held out.",
        least=0,
    )
    gate: str = option(
        "auto",
        "The classifier that decides whether an image has a defect. cells: the highest cell of a "
        "coarse map for each class. any: one answer for all classes. none: use only the U-Net. "
        "auto is cells, or none if fewer than a tenth of the images are clean.",
        choices=("auto", "cells", "any", "none"),
    )
    gate_threshold: float | None = option(
        None, "Use this threshold for the gate, instead of searching for one.", least=0, below=1
    )
    gate_passes: float | None = option(
        None, "The gate's epochs: how many crops it sees for each training image.", least=0.001
    )
    rival_classes: bool | None = option(
        None,
        "Let the classes compete for the gate's probability. By default they do if fewer than a "
        "tenth of the images with defects have several classes.",
    )
    joint_gate: bool | None = option(
        None,
        "Let the U-Net's highest pixel count as much as the gate in whether an image has a defect. "
        "By default it does, with --gate=cells and no --gate_threshold.",
    )
    exclusive_classes: bool | None = option(
        None,
        "Give each pixel at most one class. By default it has, unless the training masks overlap.",
    )
    start_from_gate: bool = option(
        True, "Initialise the U-Net's encoder with the weights of the trained gate."
    )
    whiten: bool | None = option(
        None,
        "fast: train the convolutions in a basis that whitens their inputs, which takes fewer "
        "steps. By default they are, unless --optimizer is other than Adam.",
    )
    encoder_stages: int | None = option(
        None, "Use only this many of the backbone's first stages.", least=2
    )
    decoder_width: int | None = option(
        None, "The number of channels in the U-Net's coarsest decoder block.", least=8
    )
    output_stride: int | None = option(
        None, "The U-Net predicts every pixel (1) or every second pixel (2).", least=1, below=3
    )
    clean_share: float | None = option(
        None,
        "The fraction of the U-Net's crops that come from images without defects. With 0, it "
        "trains only on images with defects.",
        least=0,
        below=1,
    )
    defect_crops: bool = option(
        True, "Place crops on a defect where the image has one, and oversample rare classes."
    )
    class_weights: tuple[float, ...] = option(
        (), "The weights of the classes in the loss, in the sorted order of their names."
    )
    dice_weight: float = option(
        1.0, "The weight of the Dice loss, which is added to the cross-entropy.", least=0
    )
    augment: str = option(
        "light",
        "light: flips, shifts, zoom, gamma and contrast. severstal: those without zoom, and also "
        "equalisation, blur and noise. flips: only flips.",
        choices=("light", "severstal", "flips"),
    )
    standardise: bool = option(True, "Bring every image to the same mean brightness and contrast.")
    test_views: int | None = option(
        None, "The number of flipped views to average in prediction: 1, 2 or 4.", least=1, below=5
    )
    tile_size: int = option(
        1536,
        "Predict an image in tiles if, after scaling, it has more pixels than a square of this "
        "side. 0 never does.",
        least=0,
    )
    total_area: bool = option(
        True, "Also search for a minimum total area, below which a class's mask is dropped."
    )

    def __post_init__(self) -> None:
        if self.only_folds and str(self.folds) == "0":
            object.__setattr__(self, "folds", FoldSettings.folds)
        super().__post_init__()
        if self.folds == 1:
            raise InputError("--folds=1: expected at least 2. For one model, pass --only_folds=0.")
        if self.min_recall is not None and not 0 < self.min_recall <= 1:
            raise InputError(f"--min_recall={self.min_recall:g}: expected above 0, and at most 1.")
        if self.min_recall and self.max_false_alarms is not None:
            raise InputError("Give --min_recall or --max_false_alarms. One decides the other.")
        if 0 < self.tile_size < STRIDE:
            raise InputError(f"--tile_size={self.tile_size}: expected 0, or at least {STRIDE}.")
        if self.recipe in ("probe", "middle"):
            raise InputError(
                f"--recipe={self.recipe} is for classes and tags. For masks, use fast or full."
            )
        if self.test_views == 3:
            raise InputError("--test_views=3: expected 1, 2 or 4.")
        if self.class_weights and (min(self.class_weights) < 0 or not any(self.class_weights)):
            raise InputError(
                "--class_weights: expected no negative weight, and at least one above 0."
            )
        if self.crop_size:
            _check_crop_size(self.crop_size)


def _check_crop_size(text: str) -> None:
    sides = parse_size("crop_size", text)
    if any(side % STRIDE for side in sides):
        height, width = (max(1, round(side / STRIDE)) * STRIDE for side in sides)
        raise InputError(
            f"--crop_size={text}: sides must be multiples of {STRIDE}, such as {height}x{width}."
        )
