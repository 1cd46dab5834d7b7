"""Check that backbones survive each recipe: cut into stages, folded, stored and loaded, with the same output.

    python benchmarks/backbones.py DenseNet121 Xception hf://timm/resnet18.tv_in1k hf://facebook/dinov2-small

Keras Applications get random weights. The tests cover only a few backbones, since building one takes seconds.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from tfcomp import nets


def check(name, folder):
    import keras

    from tfcomp.nets import catalogue, storage
    from tfcomp.tasks.classify import Settings, network

    pixels = np.random.default_rng(0).integers(0, 256, (2, 96, 96, 3), np.uint8)
    weights = "random" if name in catalogue.APPLICATIONS else "imagenet"
    codes = []
    for recipe, stages in (("full", 0), ("fast", 1)):
        keras.utils.set_random_seed(0)
        settings = Settings(
            backbone=name, weights=weights, recipe=recipe, trained_stages=stages, image_size=96, precision="float32"
        )
        built, batch = network.build(settings, 3), {"image": pixels}
        if built.trunk:
            storage.save(built.trunk, folder / "trunk.npz")
            batch = storage.load(folder / "trunk.npz", "float32")(pixels)
        storage.save(built.tail, folder / "tail.npz")
        codes.append(network.run_tail(storage.load(folder / "tail.npz", "float32"), batch)["code"].numpy())
        if recipe == "full":
            half = network.run_tail(storage.load(folder / "tail.npz", "mixed_bfloat16"), batch)["code"]
    whole, split, half = codes[0], codes[1][:, -codes[0].shape[1] :], np.asarray(half, np.float32)
    errors = [np.abs(other - whole).max() / np.abs(whole).max() for other in (split, half)]
    shapes = {name: tuple(x.shape[1:]) for name, x in batch.items()}
    print(f"{name}: split and folded, off by {errors[0]:.0e}; in bfloat16, by {errors[1]:.0e}; {shapes}", flush=True)


if __name__ == "__main__":
    nets.start()
    with tempfile.TemporaryDirectory() as home:
        for name in sys.argv[1:]:
            check(name, Path(home))
