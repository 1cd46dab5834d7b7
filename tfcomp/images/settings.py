"""The flags that say where images are, and how sizes are spelt."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tfcomp.core.errors import InputError
from tfcomp.core.options import Seconds, Settings, option, place
from tfcomp.images.bands import Bands
from tfcomp.inputs.settings import IdSettings

MAX_SIDE = 4096


def parse_size(flag: str, text: str) -> tuple[int, int]:
    """Height and width from "128" or "64x256"."""
    match = re.fullmatch(r"(\d+)(?:x(\d+))?", text.lower())
    size = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 8 <= min(size) <= max(size) <= MAX_SIDE:
        raise InputError(
            f"--{flag}={text}: expected a side such as 128, or height x width such as 64x256, "
            f"from 8 to {MAX_SIDE}."
        )
    return size


def spell_size(size: tuple[int, int]) -> str:
    return str(size[0]) if size[0] == size[1] else f"{size[0]}x{size[1]}"


@dataclass(frozen=True, kw_only=True)
class ImageSettings(Settings):
    many_bands: ClassVar[bool] = False  # whether the task takes more than three
    images: Path | None = place(
        "The folder or zip of training images; without --labels or --masks, one folder a class."
    )
    records: Path = option("tfrecords", "Where to keep the TFRecords.", shapes_result=False)
    orientations: int | None = option(
        None,
        "Views of each image: 8 (flips and turns), 4 (flips), 2 (mirrored; for upright images) "
        "or 1.",
    )
    bands: tuple[str, ...] = option(
        (),
        "TIFF, .npy and DICOM: the bands or frames to read, counted from 1, or all. Masks: one "
        "or three.",
    )
    band_axis: str = option(
        "auto",
        ".npy: whether the bands are the first axis or the last. auto goes by the shape.",
        choices=("auto", "first", "last"),
    )
    dicom_window: bool = option(
        True, "Use each DICOM file's own window. With --nodicom_window, all get the same levels."
    )
    white_level: float | None = option(
        None, "The pixel value that is white, such as 4095 for 12 bits."
    )
    black_level: float | None = option(None, "The pixel value that is black.")
    stretch: bool = option(
        False, "Scale each image of more than 8 bits from its own lowest to its own highest value."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        numbered = all(band.isdecimal() and int(band) > 0 for band in self.bands)
        if not (numbered or self.bands == ("all",)):
            raise InputError("--bands: expected numbers counted from 1, such as 3,2,1, or all.")
        if not self.many_bands and not (numbered and len(self.bands) <= 3):
            raise InputError("--bands: for masks, choose up to three bands by their numbers.")
        if self.white_level is not None and self.white_level <= (self.black_level or 0):
            raise InputError(
                f"--white_level={self.white_level:g}: expected more than the black level."
            )
        if self.orientations not in (None, 1, 2, 4, 8):
            raise InputError(f"--orientations={self.orientations}: expected 1, 2, 4 or 8.")

    @property
    def tiff_bands(self) -> Bands:
        return Bands.of(self.as_flags())


@dataclass(frozen=True, kw_only=True)
class WholeImageSettings(ImageSettings):
    """For networks that see each image whole, at one size."""

    many_bands = True
    aspect: str = option(
        "stretch",
        "How an image gets the shape of --image_size: stretch it, pad it with black, or crop it to "
        "its middle.",
        choices=("stretch", "pad", "crop"),
    )


@dataclass(frozen=True, kw_only=True)
class TrainingImageSettings(ImageSettings):
    test_images: Path | None = place("A folder or zip of images to predict for the submission.")
    crop_size: str | None = option(
        None,
        "Train on random crops of this size: 128, or height x width. Classes: with --recipe=full "
        "only.",
    )


@dataclass(frozen=True, kw_only=True)
class NewImageSettings(IdSettings):
    images: Path | None = place("The folder or zip of images to predict.")


@dataclass(frozen=True, kw_only=True)
class RecordsSettings(Settings):
    records: Path = option("tfrecords", "The folder that holds the sets of TFRecords.")
    prune: Seconds | None = option(
        None, "Delete the sets that no job has used for this long, such as 30d.", least=0
    )
