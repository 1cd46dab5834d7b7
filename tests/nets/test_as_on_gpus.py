"""A mirrored strategy, XLA and float16 with its loss scale, on two logical CPU devices."""

import pytest


@pytest.mark.parametrize("task", ["masks", "directions"])
def test_masks_and_directions_learn(plates, detector, on_two_devices, tmp_path, task):
    directions = {
        "events": detector,
        "width": 32,
        "depth": 1,
        "max_pulses": 16,
        "long_pulses": 0,
        "passes": 8,
    }
    flags = directions
    if task == "masks":  # XLA's float16 convolutions are very slow on a CPU
        flags = plates.flags | {"test_images": "", "test_views": 1, "encoder_stages": 2}
    flags |= {
        "precision": "mixed_float16",
        "xla": "on",
        "folds": 2,
        "only_folds": 0,
        "run": tmp_path,
    }
    metrics = on_two_devices(**flags).metrics
    if task == "masks":
        assert metrics["oof"] > metrics["baseline"] + 0.1
    else:
        assert metrics["stages"]["transformer"] < 1.1  # untrained, it is 1.57
