"""Finding out which flips and turns suit a set of images. It needs no network.

A flip is left out if a model that cannot see it does clearly worse, as a mirror makes it do on
arrows and digits. A flip other than the mirror is also left out if flipped images are easy to tell
from real ones: the set is then upright, and new images will not come upside down.
"""

from typing import NamedTuple

import numpy as np

from tfcomp.images import thumbnails
from tfcomp.images.sample import Sample
from tfcomp.images.views import turn

# Each doubles the views. Its number is that of its own view, and of the views without it.
_FLIPS = {1: "mirror image", 2: "vertical flip", 4: "quarter turn"}
_UPRIGHT = 0.75  # the share of images that are told from their flips: half-way from chance to all
_STANDARD_ERRORS = 3
_LEAST_HARM = 0.01  # of the labels' variance


class Views(NamedTuple):
    kept: int  # 1, 2, 4 or 8
    reason: str


def choose_views(sample: Sample) -> Views:
    from sklearn.metrics.pairwise import rbf_kernel  # slow to load

    from tfcomp.scoring.kernel_ridge import Fit, held_out

    plain = _shapes(sample.thumbnails)
    gamma = 1 / (2 * plain.var(0).sum() + 1e-6)
    kernel = rbf_kernel(plain, gamma=gamma)
    seeing = Fit.of(kernel, sample.targets, sample.parts)
    for view, name in _FLIPS.items():
        flipped = _shapes(turn(sample.thumbnails, view))
        alike = kernel + rbf_kernel(flipped, gamma=gamma)
        across = rbf_kernel(plain, flipped, gamma=gamma)
        across = across + across.T

        # The kernels of the difference between an image and its flip, and of their mean.
        difference = alike - across
        mean = (alike + across) / 4
        told = np.mean(held_out(difference, np.ones((len(plain), 1)), sample.parts, penalty=1) > 0)
        if view > 1 and told >= _UPRIGHT:
            return Views(view, f"{told:.0%} of the images can be told from their {name}")
        harm, error = seeing.gain_over(Fit.of(mean, sample.targets, sample.parts))
        if harm > max(_LEAST_HARM, _STANDARD_ERRORS * error):
            return Views(view, f"a model that is blind to a {name} does worse")
    return Views(8, "flips and turns keep the labels, and look like real images")


def _shapes(pixels: np.ndarray) -> np.ndarray:
    """Vectors of where the edges and the bright parts are."""
    from tfcomp.images.descriptors import edges

    half = thumbnails.SIDE // 2
    planes = thumbnails.grey(pixels).reshape(-1, half, 2, half, 2).mean((2, 4))
    brightness = thumbnails.unit_rows(planes - planes.mean((1, 2), keepdims=True))
    return np.hstack([4 * edges(pixels), brightness]).astype(float)
