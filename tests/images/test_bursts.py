import numpy as np
import pytest
from PIL import Image

from tfcomp.images import bursts, neighbours
from tfcomp.images.thumbnails import blank


def shots(scenes, each, seed):
    """Thumbnails of scenes, `each` in a row, from a camera that shakes."""
    random = np.random.default_rng(seed)
    pixels = []
    for _ in range(scenes):
        scene = Image.fromarray(random.integers(0, 256, (5, 5, 3), np.uint8))
        wide = np.asarray(scene.resize((36, 36), Image.Resampling.BICUBIC))
        for top, left in random.integers(0, 4, (each, 2)):
            pixels.append(wide[top : top + 32, left : left + 32] + random.normal(0, 3, (32, 32, 3)))
    return np.clip(pixels, 0, 255).astype(np.uint8)


def find(pixels, classes, tests=None, groups=None):
    return bursts.find_bursts(
        pixels,
        blank(0) if tests is None else tests,
        classes[:, None] == np.unique(classes),
        np.arange(len(pixels)) if groups is None else groups,
        largest=len(pixels) // 5,
        join_evident=groups is None,
    )


def share_joined(groups, scenes):
    return (groups[1:] == groups[:-1])[scenes[1:] == scenes[:-1]].mean()


@pytest.mark.parametrize(("count", "each"), [(60, 4), (20, 15), (8, 60)])
@pytest.mark.parametrize("tests", [0, 10, 100])
def test_short_and_long_bursts_stay_whole(count, each, tests):
    scenes = np.repeat(np.arange(count), each)
    found = find(shots(count, each, 0), scenes % 2, shots(tests, 1, 1) if tests else None)
    assert found.tests == {0: "none", 10: "few", 100: "far"}[tests]
    assert share_joined(found.groups, scenes) > 0.97
    assert len(np.unique(found.groups)) > count / 3


def test_bursts_are_found_in_blocks(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK", 250)
    scenes = np.repeat(np.arange(150), 4)
    assert share_joined(find(shots(150, 4, 0), scenes % 2, shots(80, 1, 1)).groups, scenes) > 0.9


def test_bursts_that_the_test_images_share_are_not_joined():
    pixels = shots(60, 6, 0)
    is_test = np.random.default_rng(0).random(360) < 0.25
    found = find(pixels[~is_test], np.arange(360)[~is_test] // 6 % 2, pixels[is_test])
    assert found.tests == "near" and len(np.unique(found.groups)) == (~is_test).sum()


@pytest.mark.parametrize("tests", [None, shots(100, 1, 1), shots(100, 1, 1) // 3])
def test_single_shots_are_not_joined_even_for_a_darker_camera(tests):
    assert find(shots(200, 1, 0), np.arange(200) % 2, tests).groups.tolist() == [*range(200)]


def test_classes_of_their_own_look_are_no_bursts():
    assert find(shots(20, 10, 0), np.arange(200) // 10).groups.tolist() == [*range(200)]


def test_a_few_looks_are_no_bursts():
    random = np.random.default_rng(0)
    looks = np.repeat(shots(3, 1, 0), 30, axis=0)
    pixels = random.normal(looks, 12).clip(0, 255).astype(np.uint8)
    assert find(pixels, np.zeros(90, int)).groups.tolist() == [*range(90)]


def test_a_class_is_never_swallowed():
    classes = np.arange(200) // 10
    groups = find(shots(20, 10, 0), classes, shots(100, 1, 1)).groups
    assert all(1 < len(set(groups[classes == kind])) < 10 for kind in range(20))


def test_plain_colours_are_no_bursts():
    random = np.random.default_rng(0)
    colours = np.repeat(random.integers(40, 215, (12, 1, 1, 3)), 8, axis=0)
    pixels = random.normal(colours, 12, (96, 32, 32, 3)).clip(0, 255).astype(np.uint8)
    assert find(pixels, np.arange(96) // 48).groups.tolist() == [*range(96)]


def test_given_groups_grow_only_on_the_evidence_of_test_images():
    scenes = np.arange(360) // 6
    pixels = shots(60, 6, 0)
    halves = np.arange(360) // 3 * 3
    tests = shots(100, 1, 1)
    assert (find(pixels, scenes % 2, None, halves).groups == halves).all()
    assert share_joined(find(pixels, scenes % 2, tests, halves).groups, scenes) > 0.97
    assert (find(pixels, scenes % 2, tests, 6 * scenes).groups == 6 * scenes).all()
