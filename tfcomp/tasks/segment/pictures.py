"""Masks as pictures."""

import colorsys

import cv2
import numpy as np
from PIL import Image

from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.annotations import Masks, defects

_WHITE = (255, 255, 255)


def colour(class_id: int) -> tuple[int, ...]:
    """Hues a golden angle apart stay distinct for any number of classes."""
    rgb = colorsys.hsv_to_rgb(class_id * 0.618 % 1, 0.9, 1)
    return tuple(round(255 * channel) for channel in rgb)


def overlay(
    image: Image.Image, predicted: Masks, true: Masks | None = None, longest: int | None = None
) -> Image.Image:
    """The image with predicted masks in their classes' colours, and true ones outlined in white."""
    shown = image.convert("RGB")
    if longest:
        shown.thumbnail((longest, longest))
    pixels = np.array(shown)

    def resized(runs: np.ndarray) -> np.ndarray:
        mask = np.ascontiguousarray(rle.decode(runs, image.height, image.width), np.float32)
        return cv2.resize(mask, shown.size, interpolation=cv2.INTER_AREA) > 0.1

    def outline(mask: np.ndarray, rgb: tuple[int, ...]) -> None:
        contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        cv2.drawContours(pixels, contours, -1, rgb)

    for runs in defects(true or {}).values():
        outline(resized(runs), _WHITE)
    for class_id, runs in predicted.items():
        mask = resized(runs)
        pixels[mask] = pixels[mask] * 0.75 + np.array(colour(class_id)) * 0.25
        outline(mask, colour(class_id))
    return Image.fromarray(pixels)
