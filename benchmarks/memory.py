"""Peak memory of sharding the first images of a folder, and of then reading one whole pass.

python benchmarks/memory.py --images DIR --count 3000 --size 64
"""

import argparse
import resource
import tempfile
from pathlib import Path

import numpy as np

from tfcomp import nets
from tfcomp.images import decode
from tfcomp.images.records import shard_images


def peak():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--count", type=int, required=True)
    parser.add_argument("--size", type=int, required=True)
    args = parser.parse_args()
    paths = [args.images / name for name in decode.list_images(args.images)[: args.count]]
    with tempfile.TemporaryDirectory() as home:
        records, _ = shard_images(Path(home), decode.survey(paths), (args.size,) * 2, 8)
        print(f"{len(paths)} images sharded: {peak()}")
        nets.start()
        from tfcomp.images import pipeline

        batches = pipeline.training_batches(records, np.ones(len(paths), bool), 8, 32, 0)
        print(
            f"{sum(batch['row'].shape[0] for batch in batches)} views read, with TensorFlow "
            f"loaded: {peak()}"
        )


if __name__ == "__main__":
    main()
