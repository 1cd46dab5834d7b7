"""The flags of segmentation. Those left at None or "auto" follow from the data and the machine."""

from dataclasses import dataclass
from pathlib import Path

from tfcomp.core.errors import InputError
from tfcomp.core.options import option, place
from tfcomp.core.settings import ProbabilitySettings
from tfcomp.images.settings import (
    ImageSettings,
    NewImageSettings,
    TrainingImageSettings,
    parse_size,
)
from tfcomp.inputs.settings import IdSettings, LabelFileSettings
from tfcomp.nets.settings import BackboneSettings

STRIDE = 32  # of a backbone's last map: networks see sides that are multiples of it
LOOKS = (
    "test_views",
    "standardise",
    "output_stride",
    "rival_classes",
)  # the flags that prediction follows


@dataclass(frozen=True, kw_only=True)
class ShardSettings(IdSettings, LabelFileSettings, ImageSettings):
    title = "masks"
    masks: Path | None = place(
        "A folder of masks named like the images: one an image, or one folder a class."
    )
    mask_values: str = option(
        "auto",
        "binary: one kind of defect. classes: each value or colour but the background is a class. "
        "indices: each palette index is, whatever its colour.",
        choices=("auto", "binary", "classes", "indices"),
        shapes_result=False,
    )
    background: str = option(
        "auto", "The masks' value or colour for no defect, such as 2 or white.", shapes_result=False
    )
    unsure_value: str = option(
        "auto",
        "The masks' value or colour for pixels to leave out of the loss and the score; or none.",
        shapes_result=False,
    )
    without_mask: str = option(
        "auto",
        "Images without a mask file or a row: clean, or leave_out if they are not annotated yet.",
        choices=("auto", "clean", "leave_out"),
        shapes_result=False,
    )
    mask_column: str = option("", "The column of masks in --labels.", shapes_result=False)
    class_column: str = option(
        "", "The column of the masks' classes in --labels, or none.", shapes_result=False
    )
    mask_format: str = option(
        "auto",
        "What the numbers in --labels are. runs: start and length. counts: lengths of background "
        "and defect in turn. polygons: x and y. Boxes are filled.",
        choices=("auto", "runs", "counts", "polygons", "boxes_xywh", "boxes_xyxy"),
        shapes_result=False,
    )
    run_order: str = option(
        "auto",
        "Whether run lengths go down the columns or along the rows.",
        choices=("auto", "columns", "rows"),
        shapes_result=False,
    )
    run_start: str = option(
        "auto",
        "The number of the first pixel in run lengths.",
        choices=("auto", "0", "1"),
        shapes_result=False,
    )
    mask_folders: str = option(
        "auto",
        "Whether the folders in --masks are classes, or repeat the images' own folders.",
        choices=("auto", "classes", "nested"),
        shapes_result=False,
    )
    masks_fit: str = option(
        "auto",
        "For images with an EXIF turn: whether masks fit them as they are shown, or as they are stored.",
        choices=("auto", "shown", "stored"),
        shapes_result=False,
    )
    scale: float | None = option(
        None, "The networks see images at this share of their size.", least=0.01, below=4.01
    )


@dataclass(frozen=True, kw_only=True)
class SegmentSettings(ShardSettings, TrainingImageSettings, BackboneSettings):
    common = ("masks", "time_limit", "epochs")
    gate: str = option(
        "cells",
        "cells: for each class, the surest cell of a coarse map. any: one classifier for any defect. none: no gate.",
        choices=("cells", "any", "none"),
    )
    gate_threshold: float | None = option(
        None, "Fix the gate's threshold, instead of searching it.", least=0, below=1
    )
    gate_passes: float | None = option(
        None, "Passes of the gate over all training images.", least=0.001
    )
    rival_classes: bool | None = option(
        None,
        "Let classes compete in the gate; by default, if under a tenth of the defect images have several.",
    )
    start_from_gate: bool = option(True, "Start the U-Net's encoder from the trained gate's.")
    encoder_stages: int | None = option(
        None, "Use only this many of the backbone's first stages.", least=2
    )
    decoder_width: int | None = option(
        None, "Channels of the U-Net's coarsest decoder block.", least=8
    )
    output_stride: int | None = option(
        None, "The U-Net answers for every pixel (1), or every second (2).", least=1, below=3
    )
    clean_share: float = option(
        0.3,
        "The share of the U-Net's crops from images without defects; 0 trains on defect images only.",
        least=0,
        below=1,
    )
    defect_crops: bool = option(
        True, "Place crops of defect images on a defect, and draw rare classes more often."
    )
    class_weights: tuple[float, ...] = option(
        (), "Weights of the classes in the loss, in their sorted order."
    )
    dice_weight: float = option(1.0, "Weight of the Dice loss beside the cross-entropy.", least=0)
    augment: str = option(
        "light",
        "light: flips, shifts, zoom, gamma and contrast. severstal: that recipe's list. flips: nothing else.",
        choices=("light", "severstal", "flips"),
    )
    standardise: bool = option(True, "Bring every image to the same mean brightness and contrast.")
    test_views: int | None = option(
        None, "Flipped views to average in prediction: 1, 2 or 4.", least=1, below=5
    )
    total_area: bool = option(True, "Also search a smallest total area for each class.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recipe == "probe":
            raise InputError("--recipe=probe is for classes and tags. For masks, use fast or full.")
        if self.test_views == 3:
            raise InputError("--test_views=3: expected 1, 2 or 4.")
        if self.class_weights and (min(self.class_weights) < 0 or not any(self.class_weights)):
            raise InputError(
                "--class_weights: expected no negative weight, and at least one above 0."
            )
        if self.crop_size and any(side % STRIDE for side in self.crop):
            nearest = "x".join(
                str(max(STRIDE, round(side / STRIDE) * STRIDE)) for side in self.crop
            )
            raise InputError(
                f"--crop_size={self.crop_size}: sides must be multiples of {STRIDE}, such as {nearest}."
            )

    @property
    def crop(self) -> tuple[int, int]:
        return parse_size("crop_size", self.crop_size or "")


@dataclass(frozen=True, kw_only=True)
class SegmentPredictSettings(NewImageSettings, ProbabilitySettings):
    title = "masks"
    masks: Path | None = place(
        "A new folder to write mask PNGs to, one folder a class.", "output folder"
    )
    overlays: Path | None = place(
        "A new folder to write the images to, with their defects drawn.", "output folder"
    )
