"""The input pipeline: step numbers -> plans of crops -> batches of images and masks.

Both arrows are parallel tf.data stages. A plan depends only on the seed and the step, so batches
are the same with any number of threads, and a resumed fit gets the batches that it would have had.

The stages call NumPy and OpenCV, since TensorFlow has no equal of OpenCV's interpolation. Reading
and cutting share a stage, so that whole images never wait in a queue.
"""

import zlib
from collections.abc import Sequence

import cv2
import numpy as np
import tensorflow as tf

from tfcomp.core import tfrecord
from tfcomp.core.machine import CORES
from tfcomp.images.records import Sharder, shard_path
from tfcomp.nets.loop import Batch
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.annotations import UNSURE
from tfcomp.tasks.segment.augmentation import CropPlan, Source, cut_image, cut_mask, plan_crop
from tfcomp.tasks.segment.config import CropConfig
from tfcomp.tasks.segment.data import MaskedImages
from tfcomp.tasks.segment.preparation import working_size

_THREADS = min(CORES, 4)  # the Python parts of a stage cannot overlap, so more would only wait
_PLAN_DTYPES = CropPlan(
    row=tf.int64,
    matrix=tf.float64,
    equalise=tf.bool,
    gamma=tf.float64,
    contrast=tf.float64,
    brightness=tf.float64,
    blur=tf.float64,
    noise=tf.int8,
)


class ImageReader:
    """Any row's pixels from the records, and its masks at the same size. It is thread-safe."""

    def __init__(self, data: MaskedImages, records: Sharder, scale: float) -> None:
        self.data = data
        self.sizes = working_size(data.sizes, scale)
        self._locations = {}
        for chunk, rows in enumerate(records.chunks):
            path = shard_path(records.folder, chunk)
            for row, (start, length) in zip(rows.tolist(), tfrecord.spans(path), strict=True):
                self._locations[row] = (path, start, length)
        self._compressed_masks: dict[tuple[int, int], bytes] = {}

    def shape(self, row: int) -> tuple[int, int, int]:
        height, width = self.sizes[row].tolist()
        return height, width, self.data.channels

    def pixels(self, row: int) -> np.ndarray:
        example = tf.train.Example.FromString(tfrecord.read_at(*self._locations[row]))
        pixels = example.features.feature["image"].bytes_list.value[0]
        return np.frombuffer(pixels, np.uint8).reshape(self.shape(row))

    def mask(self, row: int, class_id: int) -> np.ndarray:
        """uint8 `(height, width)`: how much of each pixel the mask covers, from 0 to 255."""
        height, width, _ = self.shape(row)
        # Shrinking a large mask takes longer than cutting a crop, so it is done only once.
        if (row, class_id) not in self._compressed_masks:
            native = rle.decode(self.data.masks[row][class_id], *self.data.sizes[row])
            columns = native.T.view(np.uint8) * 255  # contiguous, as runs go down the columns
            shrunk = cv2.resize(columns, (height, width), interpolation=cv2.INTER_AREA).T
            self._compressed_masks[row, class_id] = zlib.compress(shrunk.tobytes(), 1)
        mask = zlib.decompress(self._compressed_masks[row, class_id])
        return np.frombuffer(mask, np.uint8).reshape(height, width)


class CropBatches:
    """Endless batches from the rows where `train` is true, with `clean_share` from clean images.

    `mask` has one cell for `stride` pixels a side, and a channel for each class. If any image has
    unsure pixels, they are a further, last channel.
    """

    def __init__(
        self,
        reader: ImageReader,
        config: CropConfig,
        train: np.ndarray,
        *,
        batch_size: int,
        clean_share: float,
        stride: int,
        seed: Sequence[int],
    ) -> None:
        self.reader = reader
        self.config = config
        self.batch_size = batch_size
        self.stride = stride
        self.seed = seed
        data = reader.data
        height, width = config.size
        channels = len(data.classes) + 1 if data.has_unsure else len(data.classes)
        self.image_shape = (batch_size, height, width, data.channels)
        self.mask_shape = (batch_size, height // stride, width // stride, channels)

        present = (data.areas > 0) & train[:, None]
        self.clean_rows = np.flatnonzero(train & ~data.has_defect)
        self.defects = np.argwhere(present)  # (defects, 2): row and class
        self.clean_share = clean_share
        if not len(self.defects):
            self.clean_share = 1
        elif not len(self.clean_rows):
            self.clean_share = 0
        rows, classes = self.defects.T
        if config.on_defects:  # a class is drawn by the square root of its frequency
            self.cumulative_weights = np.cumsum(present.sum(0)[classes] ** -0.5)
        else:  # all images are drawn equally often
            self.cumulative_weights = np.cumsum(1 / present.sum(1)[rows])

    def plan(self, step: int) -> list[CropPlan]:
        random = np.random.default_rng([*self.seed, step])
        # Evenly spaced, so that every batch has nearly the same number of clean crops.
        draws = (np.arange(self.batch_size) + random.random()) / self.batch_size
        plans = []
        for draw in draws.tolist():
            source = self._choose_source(draw < self.clean_share, random)
            plans.append(plan_crop(source, self.config, random))
        return plans

    def _choose_source(self, clean: bool, random: np.random.Generator) -> Source:
        data = self.reader.data
        defect = None
        if clean:
            row = int(random.choice(self.clean_rows))
        else:
            weight = random.random() * self.cumulative_weights[-1]
            row, class_id = self.defects[np.searchsorted(self.cumulative_weights, weight)]
            if self.config.on_defects:
                defect = data.masks[row][class_id]
        return Source(row, self.reader.shape(row), data.sizes[row], defect)

    def cut(self, plans: Sequence[CropPlan]) -> tuple[np.ndarray, np.ndarray]:
        """The images and the masks of one batch."""
        images = np.zeros(self.image_shape, np.uint8)
        masks = np.zeros(self.mask_shape, np.uint8)
        for slot, plan in enumerate(plans):
            images[slot] = cut_image(self.reader.pixels(plan.row), plan, self.config)
            for class_id in self.reader.data.masks[plan.row]:
                mask = self.reader.mask(plan.row, class_id)
                channel = -1 if class_id == UNSURE else class_id
                masks[slot, ..., channel] = cut_mask(mask, plan, self.config, self.stride)
        return images, masks

    def dataset(self, first_step: int) -> tf.data.Dataset:
        """Batches of `image` and `mask`. Between the stages, each field of a plan is a tensor."""

        def plan_arrays(step: np.int64) -> list[np.ndarray]:
            return [np.array(field) for field in zip(*self.plan(int(step)), strict=True)]

        def cut_arrays(*fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self.cut([CropPlan(*values) for values in zip(*fields, strict=True)])

        @tf.autograph.experimental.do_not_convert
        def plan(step: tf.Tensor) -> tuple[tf.Tensor, ...]:
            return tuple(tf.numpy_function(plan_arrays, [step], list(_PLAN_DTYPES)))

        @tf.autograph.experimental.do_not_convert
        def cut(*fields: tf.Tensor) -> Batch:
            images, masks = tf.numpy_function(cut_arrays, fields, [tf.uint8, tf.uint8])
            return {
                "image": tf.ensure_shape(images, self.image_shape),
                "mask": tf.ensure_shape(masks, self.mask_shape),
            }

        options = tf.data.Options()
        options.autotune.enabled = False
        options.threading.private_threadpool_size = _THREADS  # they would block the training step's
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        return (
            tf.data.Dataset.counter(first_step)
            .map(plan, num_parallel_calls=_THREADS, deterministic=True)
            .map(cut, num_parallel_calls=_THREADS, deterministic=True)
            .prefetch(1)
            .with_options(options)
        )
