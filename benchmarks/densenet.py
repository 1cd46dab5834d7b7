"""Hold Keras's DenseNet-121, with timm's weights, to timm's own features and logits.

python benchmarks/densenet.py IMAGES PYTHON_WITH_TIMM
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tfcomp import nets
from tfcomp.images import decode
from tfcomp.nets import catalogue

NAME = "densenet121.ra_in1k"
TIMM = f"""
import sys, numpy, timm, torch
model = timm.create_model("{NAME}", pretrained=True).eval()
mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
x = (torch.from_numpy(numpy.load(sys.argv[1])["pixels"]) / 255 - mean) / std
with torch.inference_mode():
    features = model.forward_features(x.permute(0, 3, 1, 2))
    logits = model.forward_head(features)
numpy.savez(sys.argv[1], features=features.permute(0, 2, 3, 1), logits=logits)
"""


def main(images, python):
    pixels, _ = decode.load(
        [Path(images, n) for n in decode.list_images(Path(images))[:4]], 224, 224
    )
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "arrays.npz")
        np.savez(path, pixels=pixels)
        subprocess.run([python, "-c", TIMM, path], check=True)
        theirs = dict(np.load(path))
    nets.start()
    backbone = catalogue.choose("DenseNet121", f"hf://timm/{NAME}")
    scaling = backbone.scaling()
    for name, expected in theirs.items():
        model = backbone.model((224, 224), with_top=name == "logits")
        ours = model(pixels * np.float32(scaling.scale) + np.float32(scaling.offset)).numpy()
        error = np.abs(ours - expected).max() / np.abs(expected).max()
        print(f"{name}: off by {error:.0e} of the largest value")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
