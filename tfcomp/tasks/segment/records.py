"""The TFRecords of the training images, each at its own working size. They hold no masks."""

import logging
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from tfcomp.core import tfrecord
from tfcomp.images import decode
from tfcomp.images.records import Sharder
from tfcomp.nets import hardware
from tfcomp.tasks.segment import defaults
from tfcomp.tasks.segment.data import MaskedImages, read_training_images
from tfcomp.tasks.segment.preparation import working_size
from tfcomp.tasks.segment.settings import ShardSettings

log = logging.getLogger(__name__)


def shard(settings: ShardSettings) -> Path:
    """The `shard` command."""
    settings.refuse(["orientations"], "does not apply: segmentation stores each image only once")
    with decode.naming_all(settings.tiff_bands, settings.images):
        data = read_training_images(settings)
    scale = defaults.resolve_scale(settings, data, hardware.detect())
    records = write_records(settings.records, data, scale)
    records.read_thumbnails()  # this stores them for the split
    log.info("%d images are in %s", len(data.ids), records.folder)
    return records.folder


def write_records(home: Path, data: MaskedImages, scale: float) -> Sharder:
    """Write the records that `home` does not have yet."""
    sizes = working_size(data.sizes, scale)

    def example(row: int, image: Image.Image) -> tfrecord.Features:
        height, width = sizes[row].tolist()
        return {
            "row": [row],
            "view": [0],
            "shape": [height, width, data.channels],
            "image": decode.resize(image, height, width, data.channels).tobytes(),
        }

    def examples(
        rows: list[int], decoded: Iterator[Image.Image]
    ) -> Iterator[list[tfrecord.Features]]:
        yield list(map(example, rows, decoded, strict=True))

    record_bytes = int(sizes.prod(1).mean()) * data.channels
    records = Sharder(
        home, f"scale{scale:g}", data.images, {"scale": scale}, record_bytes, examples
    )
    records.complete()
    return records
