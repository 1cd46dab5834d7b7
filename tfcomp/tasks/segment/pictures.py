"""Masks as pictures."""

import colorsys

import cv2
import numpy as np
from PIL import Image

from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.annotations import Masks, defects


def colour(kind: int) -> tuple[int, ...]:
    """Hues a golden angle apart stay distinct for any number of classes."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(kind * 0.618 % 1, 0.9, 1))


def overlay(
    image: Image.Image, found: Masks, true: Masks | None = None, longest: int | None = None
) -> Image.Image:
    """The image with the found masks in their classes' colours, and the true ones outlined in white."""
    shown = image.convert("RGB")
    if longest:
        shown.thumbnail((longest, longest))
    pixels = np.array(shown)
    for masks, predicted in ((defects(true or {}), False), (found, True)):
        for kind, runs in masks.items():
            plane = np.ascontiguousarray(rle.decode(runs, image.height, image.width), np.float32)
            mask = cv2.resize(plane, shown.size, interpolation=cv2.INTER_AREA) > 0.1
            if predicted:
                pixels[mask] = pixels[mask] * 0.75 + np.array(colour(kind)) * 0.25
            outlines, _ = cv2.findContours(
                mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE
            )
            cv2.drawContours(pixels, outlines, -1, colour(kind) if predicted else (255, 255, 255))
    return Image.fromarray(pixels)
