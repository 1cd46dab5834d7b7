import numpy as np
import pytest
import tensorflow as tf

from tfcomp.nets.augmentation import augmented

LEVELS = np.arange(8, dtype=np.uint8) * 30


def batches(images, names, seed=0, first_step=0):
    plain = tf.data.Dataset.from_tensors({"image": images}).repeat(4 - first_step)
    return list(augmented(plain, names, seed, first_step).as_numpy_iterator())


@pytest.mark.parametrize(("name", "channels"), [("crop", 1), ("colour", 3), ("erasing", 4)])
def test_the_changes_follow_from_the_step(name, channels):
    images = np.random.default_rng(0).integers(0, 256, (8, 12, 16, channels), np.uint8)
    whole = [batch["image"] for batch in batches(images, [name])]
    assert len({one.tobytes() for one in [images, *whole]}) == 5
    np.testing.assert_array_equal(batches(images, [name], first_step=3)[0]["image"], whole[3])


def test_a_mixed_image_holds_its_share_of_each_partner():
    images = np.broadcast_to(LEVELS[:, None, None, None], (8, 96, 128, 1))
    for step, batch in enumerate(batches(images, ["mixup", "cutmix"])):
        share = batch["own_share"]
        expected = share * LEVELS + (1 - share) * LEVELS[batch["partner"]]
        np.testing.assert_allclose(batch["image"].mean((1, 2, 3)), expected, atol=3)
        assert np.abs(expected - LEVELS).max() > 10
        assert np.ptp(batch["image"], axis=(1, 2, 3)).any() == step % 2  # cutmix pastes a box
