"""Check that backbones give the same output when cut into stages, folded, stored and loaded.

    python benchmarks/backbones.py DenseNet121 hf://timm/resnet18.tv_in1k hf://facebook/dinov2-small

Hub models get their published weights, and the others random ones. The tests cover only a few
backbones, since building one takes seconds.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from tfcomp import nets


def check(name, folder):
    import keras

    from tfcomp.nets import catalogue, storage
    from tfcomp.nets.backbones.hub import HubModel
    from tfcomp.tasks.classify import network
    from tfcomp.tasks.classify.config import NetworkConfig

    pixels = np.random.default_rng(0).integers(0, 256, (2, 96, 96, 3), np.uint8)
    weights = "imagenet" if isinstance(catalogue.choose(name), HubModel) else "random"
    codes = []
    for recipe, stages in (("full", 0), ("fast", 1)):
        keras.utils.set_random_seed(0)
        config = NetworkConfig(
            backbone=catalogue.choose(name, weights),
            recipe=recipe,
            trained_stages=stages,
            image_size=(96, 96),
            crop_size=(96, 96),
        )
        built = network.build(config, 3)
        batch = {"image": pixels}
        if built.trunk:
            storage.save(built.trunk, folder / "trunk.npz")
            batch = storage.load(folder / "trunk.npz", "float32")(pixels)
        storage.save(built.tail, folder / "tail.npz")
        codes.append(
            network.run_tail(storage.load(folder / "tail.npz", "float32"), batch)["code"].numpy()
        )
        if recipe == "full":
            half = network.run_tail(storage.load(folder / "tail.npz", "mixed_bfloat16"), batch)[
                "code"
            ]
    whole = codes[0]
    split = codes[1][:, -whole.shape[1] :]
    half = np.asarray(half, np.float32)
    errors = [np.abs(other - whole).max() / np.abs(whole).max() for other in (split, half)]
    shapes = {name: tuple(x.shape[1:]) for name, x in batch.items()}
    result = f"split and folded, off by {errors[0]:.0e}; in bfloat16, by {errors[1]:.0e}"
    print(f"{name}: {result}; {shapes}", flush=True)


if __name__ == "__main__":
    nets.start()
    with tempfile.TemporaryDirectory() as home:
        for name in sys.argv[1:]:
            check(name, Path(home))
