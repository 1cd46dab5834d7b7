import numpy as np
import pytest
from PIL import Image

from tfcomp import api
from tfcomp.images.symmetry import safe_views
from tfcomp.images.views import turn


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
    return pixels.clip(0, 255).astype(np.uint8), np.eye(2, dtype=bool)[np.arange(count) % 2]


@pytest.mark.parametrize(("view", "safe"), [(1, 1), (2, 2), (4, 4), (0, 8)])
def test_views_that_turn_one_class_into_another_are_left_out(view, safe):
    assert safe_views(*arrows(view)) == safe


def test_a_job_leaves_them_out_unless_they_are_asked_for(tmp_path):
    for row, pixels in enumerate(arrows(1)[0]):
        (folder := tmp_path / ("right", "left")[row % 2]).mkdir(exist_ok=True)
        Image.fromarray(pixels[..., 0]).save(folder / f"{row}.png")
    assert "in 1 orientations" in api.check(images=tmp_path)
    assert "in 8 orientations" in api.check(images=tmp_path, orientations=8)
