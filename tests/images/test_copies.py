import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from tfcomp.images import decode, thumbnails
from tfcomp.images.copies import find_copies


def picture(random):
    coarse = Image.fromarray(random.integers(20, 200, (6, 6, 3), np.uint8))
    return coarse.resize((120, 90), Image.Resampling.BICUBIC)


def resaved(image, quality=60):
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


def copies_of(images, largest=1000):
    pixels = np.stack([thumbnails.shrink(image) for image in images])
    sizes = np.array([image.size for image in images])
    return find_copies(pixels, list(map(decode.pixel_digest, images)), sizes, largest).tolist()


CHANGES = {
    **{turn.name: lambda image, turn=turn: image.transpose(turn) for turn in Image.Transpose},
    "resaved": resaved,
    "halved": lambda image: image.reduce(2),
    "tiny": lambda image: resaved(image.resize((32, 24)), 90),
    "stretched": lambda image: image.resize((224, 224)),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    "grey": lambda image: image.convert("L"),
    "several": lambda image: resaved(ImageOps.mirror(image).resize((80, 60)), 80),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_copies_are_found(change):
    random = np.random.default_rng(0)
    images = [picture(random) for _ in range(20)]
    assert copies_of([*images, *map(CHANGES[change], images)]) == [*range(20)] * 2


def test_many_copies_of_each_picture_are_found_across_blocks():
    random = np.random.default_rng(0)
    images = [picture(random) for _ in range(70)]
    changed = [change(image) for change in CHANGES.values() for image in images]
    assert copies_of([*images, *changed]) == [*range(70)] * (1 + len(CHANGES))


@pytest.mark.parametrize("kind", ["plain", "noise", "square on noise", "colours"])
def test_images_that_are_merely_alike_stay_apart(kind):
    random = np.random.default_rng(0)
    pixels = random.normal(70, 0 if kind in ("plain", "colours") else 20, (60, 64, 64, 3))
    if kind == "plain":
        pixels += np.arange(60)[:, None, None, None]
    if kind == "square on noise":
        pixels[:, 8:24, 8:24] = 250
    if kind == "colours":
        pixels = np.zeros((2, 64, 64, 3))
        pixels[0, 8:40, 8:40, 0] = 240
        pixels[1, 8:40, 8:40, 1] = 120
    images = [Image.fromarray(one) for one in pixels.clip(0, 255).astype(np.uint8)]
    assert copies_of(images) == [*range(len(images))]


def test_a_crowd_is_not_joined_but_its_identical_images_are():
    image = picture(np.random.default_rng(0))
    images = [resaved(image, quality) for quality in (*range(70, 90), 70)]
    assert copies_of(images) == [0] * 21
    assert copies_of(images, largest=10) == [*range(20), 0]
