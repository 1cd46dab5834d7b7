"""Images a second without a model: tfcomp's tf.data pipeline against a PyTorch DataLoader.

    python benchmarks/input_pipeline.py --images DIR --size 64 --torch_python PYTHON_WITH_TORCH

Both shuffle, and deliver uint8 batches of 32 in a random one of the 8 orientations. The DataLoader
gets a worker a core.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image


def rate(batches, seconds=4):
    """After a warm-up, and for at least that long."""
    count, started = 0, None
    for number, size in enumerate(batches):
        if number == 20:
            started = time.perf_counter()
        elif started:
            count += size
            if time.perf_counter() - started > seconds:
                break
    return count / (time.perf_counter() - started)


def torch_rate(paths, size):
    import torch

    class Files(torch.utils.data.Dataset):
        def __len__(self):
            return 100 * len(paths)

        def __getitem__(self, index):
            pixels = np.asarray(
                Image.open(paths[index % len(paths)])
                .convert("RGB")
                .resize((size, size), Image.BILINEAR)
            )
            view = np.random.randint(8)
            return torch.from_numpy(np.rot90(pixels[:, ::-1] if view > 3 else pixels, view).copy())

    loader = torch.utils.data.DataLoader(
        Files(), 32, shuffle=True, num_workers=os.cpu_count(), multiprocessing_context="fork"
    )
    return rate(map(len, loader))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--torch_python", help="without it, this process times PyTorch alone")
    args = parser.parse_args()
    paths = sorted(args.images.rglob("*.jpg"))
    if not args.torch_python:
        print(torch_rate(paths, args.size))
        return
    theirs = float(
        subprocess.check_output(
            [args.torch_python, __file__, f"--images={args.images}", f"--size={args.size}"]
        )
    )

    from tfcomp import nets

    nets.start()
    from tfcomp.images import decode, pipeline
    from tfcomp.images.records import shard_images

    for store in (True, False):
        with tempfile.TemporaryDirectory() as home:
            started = time.perf_counter()
            records, _ = shard_images(Path(home), decode.survey(paths), (args.size,) * 2, 8, store)
            sharding = time.perf_counter() - started
            batches = pipeline.training_batches(records, np.arange(len(paths)) % 5 > 0, 800, 32, 0)
            ours = rate(batch["row"].shape[0] for batch in batches)
        print(
            f"views {'stored' if store else 'turned on reading'}: {ours:,.0f} against "
            f"{theirs:,.0f} images a second, {ours / theirs:.1f} times as fast, after "
            f"{sharding:.1f} s of sharding"
        )


if __name__ == "__main__":
    main()
