"""Time the search for copies and bursts on many images, and count what it finds and misses.

python benchmarks/folds.py --images=100000
"""

import argparse
import resource
import time

import numpy as np
from PIL import Image

from tfcomp.images import thumbnails
from tfcomp.images.bursts import find_bursts
from tfcomp.images.copies import find_copies
from tfcomp.images.views import turn

SHOTS = 5


def shots_of_scenes(count: int, random: np.random.Generator) -> np.ndarray:
    """Thumbnails, `SHOTS` of each scene in a row, from a camera that moves a little."""
    pixels = thumbnails.blank(count)
    for first in range(0, count, SHOTS):
        scene = Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8))
        wide = np.asarray(scene.resize((36, 36), Image.Resampling.BICUBIC))
        for row, place in zip(range(first, count), random.permutation(9)[:SHOTS], strict=False):
            top, left = 2 * np.array(divmod(place, 3))
            pixels[row] = wide[top : top + thumbnails.SIDE, left : left + thumbnails.SIDE]
    return pixels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    count = parser.parse_args().images
    random = np.random.default_rng(0)
    pixels = shots_of_scenes(count, random)
    originals = np.arange(0, count - 1, 10 * SHOTS)
    noise = random.integers(-2, 3, pixels[originals].shape)
    pixels[originals + 1] = np.clip(turn(pixels[originals], 5) + noise, 0, 255)

    started = time.perf_counter()
    digests = list(map(str, range(count)))
    copies = find_copies(pixels, digests, np.full((count, 2), 256), count // 20)
    found = (copies[originals + 1] == originals).sum()
    others = count - len(np.unique(copies)) - found
    seconds = time.perf_counter() - started
    print(f"copies: {seconds:.1f} s; {found} of {len(originals)} found, and {others} others")

    started = time.perf_counter()
    scenes = np.arange(count) // SHOTS
    strata = (scenes % 10)[:, None] == np.arange(10)
    tests = shots_of_scenes(2000, random)
    groups = find_bursts(pixels, tests, strata, copies, count // 5, join_evident=True).groups
    together = (groups[1:] == groups[:-1])[scenes[1:] == scenes[:-1]].mean()
    seconds = time.perf_counter() - started
    print(f"bursts: {seconds:.1f} s; {together:.1%} of the pairs of one scene are joined")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")


if __name__ == "__main__":
    main()
