"""Time `tfcomp predict` beside five PyTorch ResNet-18s with 8 views each, as whole processes.

    python benchmarks/prediction.py --run RUN --images DIR --peer_size 128 \\
        --torch_python PYTHON_WITH_TIMM

The five models have random weights, which are as fast as trained ones and take no time to load.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def five_models(folder, size):
    import numpy as np
    import timm
    import torch
    from PIL import Image

    pixels = np.stack(
        [
            Image.open(path).convert("RGB").resize((size, size), Image.BILINEAR)
            for path in folder.rglob("*.jpg")
        ]
    )
    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16):
        for _ in range(5):
            model = timm.create_model("resnet18").to(memory_format=torch.channels_last).eval()
            for view in range(8):
                turned = np.rot90(pixels[:, :, ::-1] if view > 3 else pixels, view, (1, 2))
                for start in range(0, len(pixels), 64):
                    batch = torch.from_numpy(turned[start : start + 64].copy()) / 255
                    model(batch.permute(0, 3, 1, 2))


def seconds(*command):
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--peer_size", type=int, required=True)
    parser.add_argument("--run")
    parser.add_argument("--torch_python", help="without it, this process runs the five models")
    args = parser.parse_args()
    if not args.torch_python:
        five_models(args.images, args.peer_size)
        return
    theirs = seconds(
        args.torch_python, __file__, f"--images={args.images}", f"--peer_size={args.peer_size}"
    )
    with tempfile.TemporaryDirectory() as home:
        ours = seconds(
            sys.executable,
            "-m",
            "tfcomp.predict",
            f"--run={args.run}",
            f"--images={args.images}",
            f"--output={home}/s.csv",
        )
    print(f"{ours:.1f} s against {theirs:.1f} s, {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
