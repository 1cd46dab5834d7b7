import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from tfcomp import api
from tfcomp.images.sample import Sample
from tfcomp.images.symmetry import choose_views
from tfcomp.images.views import turn


def views(pixels, labels):
    """What is chosen for grey images of 32 x 32."""
    count = len(pixels)
    colour = np.repeat(pixels.astype(np.uint8), 3, axis=3)
    targets = np.eye(labels.max() + 1)[labels]
    return choose_views(Sample([None] * count, colour, targets, np.arange(count) % 10)).kept


def arrows(view_of_second_class, count=80):
    """Noisy arrows. The second class is the first in another view."""
    random = np.random.default_rng(0)
    y, x = np.mgrid[:32, :32]
    pixels = np.empty((count, 32, 32, 1))
    for row in range(count):
        down, along = random.integers(-3, 4, 2)
        arrow = (abs(y - 12 - down) < (26 + along - x) / 3) & (x > 6 + along)
        pixels[row, ..., 0] = np.where(arrow, 230, random.normal(60, 20, (32, 32)))
    pixels[1::2] = turn(pixels[1::2], view_of_second_class)
    return pixels.clip(0, 255).astype(np.uint8), np.arange(count) % 2


def blobs(seed, count=200):
    """Discs and rings, anywhere on noise."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:32, :32]
    labels = random.integers(2, size=count)
    top, left = random.uniform(11, 20, (2, count, 1, 1))
    radius = np.hypot(y - top, x - left)
    shapes = (radius < 9) & (radius >= 6 * labels[:, None, None])
    return (random.uniform(40, 80, shapes.shape) + 100 * shapes)[..., None], labels


@pytest.mark.parametrize(("view", "kept"), [(1, 1), (2, 2)])
def test_a_flip_that_turns_one_class_into_another_is_left_out(view, kept):
    assert views(*arrows(view)) == kept


def test_a_turn_that_makes_lines_into_columns_is_left_out():
    labels = np.arange(80) % 2
    pixels = np.random.default_rng(0).uniform(0, 100, (80, 32, 32, 1))
    pixels[:, 12:20] += 120
    pixels[1::2] = turn(pixels[1::2], 4)
    assert views(pixels, labels) == 4


def test_digits_are_not_mirrored():
    digits = load_digits()
    pixels = np.kron(digits.images[:300] * 15, np.ones((4, 4)))[..., None]
    assert views(pixels, digits.target[:300]) == 1


@pytest.mark.parametrize("seed", range(3))
def test_scenes_from_above_get_all_views_and_scenes_with_a_sky_get_two(seed):
    pixels, labels = blobs(seed)
    assert views(pixels, labels) == 8
    pixels[:, :6] += 70
    assert views(pixels, labels) == 2


@pytest.mark.parametrize("seed", range(5))
def test_noise_shows_no_harm(seed):
    random = np.random.default_rng(seed)
    assert views(random.uniform(0, 255, (150, 32, 32, 1)), random.integers(3, size=150)) == 8


def test_a_job_leaves_them_out_unless_they_are_asked_for(tmp_path):
    for row, pixels in enumerate(arrows(1)[0]):
        (folder := tmp_path / ("right", "left")[row % 2]).mkdir(exist_ok=True)
        Image.fromarray(pixels[..., 0]).save(folder / f"{row}.png")
    assert "in 1 orientations" in api.check(images=tmp_path)
    assert "in 8 orientations" in api.check(images=tmp_path, orientations=8)
