from types import SimpleNamespace

import numpy as np
import pytest

from tfcomp.images.bands import Bands
from tfcomp.images.symmetry import Views
from tfcomp.inputs.labels import Schema
from tfcomp.nets.hardware import Hardware
from tfcomp.tasks.classify.defaults import resolve
from tfcomp.tasks.classify.settings import ClassifySettings

UNTRAINED = {"backbone": "resnet50", "weights": "none"}
TRANSFORMER = {"backbone": "facebook/dinov2-small", "recipe": "full"}
TWO_PASS = {"schedule": "two_pass", "batch_size": 128}


@pytest.mark.parametrize(
    ("rows", "size", "gpus", "given", "expected"),
    [
        (1000, (256, 256), 0, {}, {"recipe": "fast", "image_size": "128", "passes": 3}),
        (5000, (50, 60), 0, {}, {"image_size": "96", "passes": 2, "trained_stages": 0}),
        (30000, (28, 28), 0, {}, {"image_size": "64", "orientations": 8, "trained_stages": 1}),
        (1000, (256, 1600), 0, {}, {"image_size": "64x320", "orientations": 4}),
        (1000, (900, 1200), 2, {}, {"recipe": "full", "image_size": "256", "batch_size": 32}),
        (840, (64, 64), 1, {}, {"batch_size": 32, "passes": 1.25, "learning_rate": 1e-3}),
        (840, (64, 64), 8, {}, {"batch_size": 64, "passes": 2.5, "learning_rate": 1e-3 * 2**0.5}),
        (10**5, (64, 64), 4, {}, {"batch_size": 128, "passes": 0.5, "learning_rate": 2e-3}),
        (840, (64, 64), 8, {"batch_size": 128}, {"passes": 1.25, "learning_rate": 1e-3}),
        (1000, (64, 64), 0, UNTRAINED, {"recipe": "full", "weights": "random"}),
        (1000, (64, 64), 0, TRANSFORMER, {"learning_rate": 5e-5}),
        (1000, (64, 64), 1, TWO_PASS, {"learning_rate": 4e-4, "passes": 2}),
        (1000, (64, 64), 1, {}, {"optimizer": "muon", "augment": ("crop", "colour")}),
        (1000, (64, 64), 1, {"augment": "none"}, {"augment": ("none",), "average_weights": 0.25}),
        (1000, (64, 64), 1, {"learning_rate": 1e-4}, {"optimizer": "adam", "augment": ()}),
        (2000, (64, 64), 0, {"recipe": "middle"}, {"passes": 3 / 8, "dropped_stages": 1.5}),
        (1000, (64, 64), 0, {"epochs": 12}, {"passes": 1.5, "epochs": None}),
        (1000, (64, 64), 0, {"epochs": 12, "orientations": 2}, {"passes": 6}),
    ],
)
def test_defaults_follow_the_data_and_the_machine(rows, size, gpus, given, expected):
    data = SimpleNamespace(
        ids=range(rows),
        sizes=np.array([size] * 3),
        schema=Schema(["a", "b"], True),
        bands=Bands(),
        views=Views(8, ""),
    )
    hardware = Hardware(gpus, "float32", False)
    settings, config = resolve(ClassifySettings(**given), data, hardware)
    assert {name: getattr(settings, name) for name in expected} == expected
    assert config.training.epochs == settings.passes

    # What run.flags records resolves to the same job.
    settings_again, config_again = resolve(settings, data, hardware)
    assert settings_again == settings
    assert (config_again.network, config_again.training) == (config.network, config.training)
