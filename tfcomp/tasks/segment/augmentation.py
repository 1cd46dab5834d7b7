"""One training crop. `plan_crop` makes all the random choices, and `cut_*` apply them to pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from tfcomp.tasks.segment.config import CropConfig
from tfcomp.tasks.segment.preparation import GREY, standard_levels


@dataclass(frozen=True)
class Augmentation:
    """The probability of each change."""

    flip: float = 0.5
    shift: float = 0.0
    zoom: float = 0.0
    equalise: float = 0.0
    gamma: float = 0.0
    contrast: float = 0.0
    blur: float = 0.0
    noise: float = 0.0


AUGMENTATIONS = {
    "flips": Augmentation(),
    "light": Augmentation(shift=0.5, zoom=0.7, gamma=0.3, contrast=0.7),
    "severstal": Augmentation(
        flip=0.4, shift=0.4, equalise=0.3, gamma=0.1, contrast=0.1, blur=0.1, noise=0.1
    ),
}


@dataclass(frozen=True)
class Source:
    """What planning needs to know about an image."""

    row: int
    shape: tuple[int, int, int]  # at the working size
    native_size: np.ndarray  # the height and width that `defect` is measured in
    defect: np.ndarray | None  # the runs of a mask whose edge the crop is to show


class CropPlan(NamedTuple):
    row: int
    matrix: np.ndarray  # (2, 3): from the crop's (x, y, 1) to the image's (x, y)
    equalise: bool
    gamma: float  # 1 changes nothing
    contrast: float  # 1 changes nothing
    brightness: float
    blur: float  # the Gaussian's sigma, or 0
    noise: np.ndarray  # int8, in the shape of the crop


def plan_crop(source: Source, config: CropConfig, random: np.random.Generator) -> CropPlan:
    augmentation = AUGMENTATIONS[config.augment]
    matrix = _plan_window(source, config, random)
    equalise = random.random() < augmentation.equalise
    gamma = 1.0
    if random.random() < augmentation.gamma:
        gamma = np.exp(random.uniform(-0.25, 0.25))
    contrast = 1.0
    brightness = 0.0
    if random.random() < augmentation.contrast:
        contrast = np.exp(random.uniform(-0.3, 0.3))
        brightness = random.uniform(-15, 15)
    blur = 0.0
    if random.random() < augmentation.blur:
        blur = random.uniform(0.3, 1.2)
    noise = np.zeros((*config.size, source.shape[2]), np.int8)
    if random.random() < augmentation.noise:
        noise[...] = np.floor(random.normal(0, random.uniform(2, 7), noise.shape))
    return CropPlan(source.row, matrix, equalise, gamma, contrast, brightness, blur, noise)


def _plan_window(source: Source, config: CropConfig, random: np.random.Generator) -> np.ndarray:
    """The crop's place, zoom and orientation, as a matrix. Pairs of numbers are (y, x)."""
    augmentation = AUGMENTATIONS[config.augment]
    flip_y = random.random() < augmentation.flip and config.orientations >= 4
    flip_x = random.random() < augmentation.flip and config.orientations >= 2
    transpose = config.orientations == 8 and random.random() < 0.5
    zoom = np.ones(2)
    if random.random() < augmentation.zoom:
        zoom = np.exp(random.uniform(-0.2, 0.2) + random.uniform(-0.1, 0.1, 2))
    window = np.array(config.size[::-1] if transpose else config.size) / zoom

    size = np.array(source.shape[:2])
    if source.defect is None:
        centre = random.random(2) * size
    else:
        start, length = random.choice(source.defect)
        run_end = start + (length - 1) * random.integers(2)  # its first pixel or its last
        x, y = divmod(run_end, source.native_size[0])
        centre = (np.array([y, x]) + 0.5) * size / source.native_size
        centre += random.uniform(-0.4, 0.4, 2) * window
    # The window stays inside the image, or the image inside a larger window.
    spare = size - window
    corner = np.clip(centre - window / 2, np.minimum(spare, 0), np.maximum(spare, 0))
    if random.random() < augmentation.shift:
        corner += random.uniform(-0.1, 0.1, 2) * np.minimum(window, size)

    flips = [flip_y, flip_x]
    step = np.where(flips, -1, 1) / zoom
    origin_y, origin_x = np.round(corner) + np.where(flips, window, 0) + step / 2 - 0.5
    step_y, step_x = step
    if transpose:
        return np.array([[0, step_x, origin_x], [step_y, 0, origin_y]])
    return np.array([[step_x, 0, origin_x], [0, step_y, origin_y]])


def cut_image(pixels: np.ndarray, plan: CropPlan, config: CropConfig) -> np.ndarray:
    """The uint8 `(height, width, channels)` crop of an image at the working size."""
    adjusted = cv2.LUT(pixels, _lookup_table(pixels, plan, config.standardise))
    crop = _warp(adjusted, plan.matrix, config.size, padding=GREY)
    if plan.blur:
        crop = cv2.GaussianBlur(crop, (3, 3), plan.blur)
    crop = crop.reshape(plan.noise.shape)
    if plan.noise.any():
        crop = np.clip(crop.astype(np.int16) + plan.noise, 0, 255).astype(np.uint8)
    return crop


def cut_mask(mask: np.ndarray, plan: CropPlan, config: CropConfig, stride: int) -> np.ndarray:
    """The same crop of a uint8 mask, with one cell for `stride` pixels a side."""
    height, width = config.size
    crop = _warp(mask, plan.matrix, config.size, padding=0)
    return cv2.resize(crop, (width // stride, height // stride), interpolation=cv2.INTER_AREA)


def _warp(image: np.ndarray, matrix: np.ndarray, size: tuple[int, int], padding: int) -> np.ndarray:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, size[::-1], flags=flags, borderValue=(padding,) * 3)


def _lookup_table(pixels: np.ndarray, plan: CropPlan, standardise: bool) -> np.ndarray:
    """What each of the 256 levels becomes."""
    if plan.equalise:
        levels = 255 * np.cumsum(np.bincount(pixels.ravel(), minlength=256)) / pixels.size
    elif standardise:
        mean, deviation = cv2.meanStdDev(pixels.reshape(len(pixels), -1))
        levels = standard_levels(mean.item(), deviation.item())
    else:
        levels = np.arange(256.0)
    if plan.gamma != 1:
        levels = 255 * (levels / 255) ** plan.gamma
    if plan.contrast != 1:
        levels = (levels - GREY) * plan.contrast + GREY + plan.brightness
    return np.clip(levels + 0.5, 0, 255).astype(np.uint8)
