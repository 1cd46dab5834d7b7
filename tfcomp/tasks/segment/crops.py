"""Training crops, cut from the records with image and mask changed together."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import tensorflow as tf

from tfcomp.core import tfrecord
from tfcomp.images.records import Sharder, shard_path
from tfcomp.nets.loop import from_steps
from tfcomp.tasks.segment.annotations import UNSURE
from tfcomp.tasks.segment.data import MaskedImages
from tfcomp.tasks.segment.preparation import GREY, standard_levels
from tfcomp.tasks.segment.settings import SegmentSettings


@dataclass(frozen=True)
class Chances:
    """How often each change is made."""

    flip: float = 0.5
    shift: float = 0.0
    zoom: float = 0.0
    equalise: float = 0.0
    gamma: float = 0.0
    contrast: float = 0.0
    blur: float = 0.0
    noise: float = 0.0


AUGMENTATIONS = {
    "flips": Chances(),
    "light": Chances(shift=0.5, zoom=0.7, gamma=0.3, contrast=0.7),
    "severstal": Chances(
        flip=0.4, shift=0.4, equalise=0.3, gamma=0.1, contrast=0.1, blur=0.1, noise=0.1
    ),
}


class Crops:
    """Records are read at random, so that rare classes can be drawn more often than they occur."""

    def __init__(self, settings: SegmentSettings, data: MaskedImages, records: Sharder) -> None:
        self.settings, self.data = settings, data
        self.chances = AUGMENTATIONS[settings.augment]
        self.channels = 1 if all(image.grey for image in data.images) else 3
        self.has_unsure = any(UNSURE in masks for masks in data.masks)
        self.places = {
            row: (path, *span)
            for chunk, rows in enumerate(records.chunks)
            for path in [shard_path(records.folder, chunk)]
            for row, span in zip(rows.tolist(), tfrecord.spans(path), strict=True)
        }

    def read(self, row: int) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Pixels `(height, width, channels)` at the working size, and the masks by class."""
        stored = tf.train.Example.FromString(tfrecord.read_at(*self.places[row])).features.feature
        shape, classes = (list(stored[name].int64_list.value) for name in ("shape", "classes"))
        pixels = np.frombuffer(stored["image"].bytes_list.value[0], np.uint8).reshape(shape)
        masks = np.frombuffer(zlib.decompress(stored["masks"].bytes_list.value[0]), np.uint8)
        return pixels, dict(zip(classes, masks.reshape(len(classes), *shape[:2]), strict=True))

    def batches(
        self, train: np.ndarray, clean_share: float, stride: int, seed: tuple[int, ...]
    ) -> Callable[[int], tf.data.Dataset]:
        """Endless batches from any step on: `image`, and `mask` with one cell for `stride` pixels a side.

        If any image has unsure pixels, they are a further, last channel of `mask`.
        A batch depends only on the seed and its step.
        """
        present = (self.data.areas > 0) & train[:, None]
        clean, pairs = np.flatnonzero(train & ~present.any(1)), np.argwhere(present)
        clean_share = 1 if not len(pairs) else clean_share if len(clean) else 0
        weights = (
            present.sum(0)[pairs[:, 1]] ** -0.5
            if self.settings.defect_crops
            else 1 / present.sum(1)[pairs[:, 0]]
        )
        ladder = np.cumsum(weights)
        size, (height, width) = self.settings.batch_size or 1, self.settings.crop
        depth = present.shape[1] + self.has_unsure
        shapes = (
            (size, height, width, self.channels),
            (size, height // stride, width // stride, depth),
        )

        def make(step: int) -> dict[str, np.ndarray]:
            random = np.random.default_rng([*seed, step])
            images, masks = (np.zeros(shape, np.uint8) for shape in shapes)
            for slot, draw in enumerate((np.arange(size) + random.random()) / size):
                if draw < clean_share:
                    row, kind = random.choice(clean), None
                else:
                    row, kind = pairs[np.searchsorted(ladder, random.random() * ladder[-1])]
                images[slot], planes = self.cut(
                    row, kind if self.settings.defect_crops else None, random
                )
                for number, plane in planes.items():
                    masks[slot, ..., number] = cv2.resize(
                        plane, shapes[1][2:0:-1], interpolation=cv2.INTER_AREA
                    )
            return {"image": images, "mask": masks}

        specs = {
            name: tf.TensorSpec(shape, tf.uint8)
            for name, shape in zip(("image", "mask"), shapes, strict=True)
        }
        return partial(from_steps, make, specs)

    def cut(
        self, row: int, kind: int | None, random: np.random.Generator
    ) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """One crop of an image and of its masks. With a `kind`, it holds a piece of that defect's edge."""
        pixels, masks = self.read(row)
        chances, crop, size = self.chances, np.array(self.settings.crop), np.array(pixels.shape[:2])
        flips = [
            random.random() < chances.flip and (self.settings.orientations or 1) > least
            for least in (2, 1)
        ]
        turned = self.settings.orientations == 8 and random.random() < 0.5
        zoom = (
            np.exp(random.uniform(-0.2, 0.2) + random.uniform(-0.1, 0.1, 2))
            if random.random() < chances.zoom
            else 1
        )
        reach = (
            crop[::-1] if turned else crop
        ) / zoom  # the window's height and width in the image
        if kind is None:
            centre = random.random(2) * size
        else:
            start, length = random.choice(self.data.masks[row][kind])
            column, line = divmod(
                start + (length - 1) * random.integers(2), self.data.sizes[row, 0]
            )
            centre = (np.array([line, column]) + 0.5) * size / self.data.sizes[
                row
            ] + random.uniform(-0.4, 0.4, 2) * reach
        spare = size - reach
        corner = np.clip(centre - reach / 2, np.minimum(spare, 0), np.maximum(spare, 0))
        if random.random() < chances.shift:
            corner += random.uniform(-0.1, 0.1, 2) * np.minimum(reach, size)

        # From the crop's (line, column, 1) to the image's; OpenCV wants both as x before y.
        step = np.where(flips, -1, 1) / zoom
        origin = np.round(corner) + np.where(flips, reach, 0) + step / 2 - 0.5
        matrix = np.column_stack([np.diag(step)[:, :: -1 if turned else 1], origin])[::-1][
            :, [1, 0, 2]
        ]

        def warp(plane: np.ndarray, beyond: int) -> np.ndarray:
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(
                plane, matrix, crop[::-1].tolist(), flags=flags, borderValue=(beyond,) * 3
            )

        image = warp(cv2.LUT(pixels, self._levels(pixels, random)), GREY)
        if random.random() < chances.blur:
            image = cv2.GaussianBlur(image, (3, 3), random.uniform(0.3, 1.2))
        if random.random() < chances.noise:
            image = np.clip(
                image + random.normal(0, random.uniform(2, 7), image.shape), 0, 255
            ).astype(np.uint8)
        return image.reshape(*crop, -1), {number: warp(mask, 0) for number, mask in masks.items()}

    def _levels(self, pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """What each of the 256 levels becomes."""
        chances, levels = self.chances, np.arange(256.0)
        if self.settings.standardise:
            levels = standard_levels(
                *(value.item() for value in cv2.meanStdDev(pixels.reshape(len(pixels), -1)))
            )
        if random.random() < chances.equalise:
            levels = 255 * np.cumsum(np.bincount(pixels.ravel(), minlength=256)) / pixels.size
        if random.random() < chances.gamma:
            levels = 255 * (levels / 255) ** np.exp(random.uniform(-0.25, 0.25))
        if random.random() < chances.contrast:
            levels = (
                (levels - GREY) * np.exp(random.uniform(-0.3, 0.3)) + GREY + random.uniform(-15, 15)
            )
        return np.clip(levels + 0.5, 0, 255).astype(np.uint8)
