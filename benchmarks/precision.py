"""Train a task's network in each precision, and compare its answers with float32's on the CPU.

python benchmarks/precision.py STEPS FLAG ...

The flags are `train`'s. This uses Keras's own loop, so KERAS_BACKEND=jax runs it on a GPU without
TensorFlow.
"""

import sys
from dataclasses import replace

import keras
import numpy as np
from keras import ops
from PIL import Image

from tfcomp import cli, tasks
from tfcomp.core.settings import PRECISIONS
from tfcomp.images import decode
from tfcomp.nets.hardware import Hardware
from tfcomp.nets.layers import Standardise
from tfcomp.tasks.classify.config import LossConfig

GPU = Hardware(1, "float32", True)


class Job(keras.Model):
    """`forward(batch, training)` gives each row's loss and answer."""

    def __init__(self, parts, forward):
        super().__init__(autocast=False)
        self.parts = parts
        self.forward = forward
        self.built = True

    def call(self, batch, training=False):
        return dict(zip(("loss", "answer"), self.forward(batch, training), strict=True))

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return ops.mean(y_pred["loss"])


def classify(settings):
    from tfcomp.tasks.classify import data, defaults, losses, network

    read = data.read_training_images(settings)
    settings = defaults.resolve(settings, read, GPU)
    tags = read.schema.multilabel
    rows = {
        "image": decode.load([image.path for image in read.images], *settings.size)[0],
        "truth": read.truth,
    }

    def build(settings):
        net = network.build(settings, read.truth.shape[1])
        if net.trunk:
            net.trunk.trainable = False
            sample = net.trunk(rows["image"][:64])
            for layer in (layer for layer in net.tail.layers if isinstance(layer, Standardise)):
                layer.adapt(np.asarray(sample[layer.name.removeprefix("standard_")]))

        def forward(batch, training):
            features = net.trunk(batch["image"], training=False) if net.trunk else {}
            logits = network.run_tail(net.tail, batch | features, training)["logits"]
            row_losses = losses.row_losses(logits, batch["truth"], tags, LossConfig())
            return row_losses, network.to_probabilities(logits, tags)

        return Job([net.tail, *filter(None, [net.trunk])], forward)

    return settings, rows, build


def segment(settings):
    """The images with defects, shrunk to one crop each. The gate and the U-Net train together."""
    from tfcomp.tasks.segment import data, defaults, network, rle

    read = data.read_training_images(settings)
    settings = defaults.resolve(settings, read, GPU)
    kinds = range(len(read.classes))
    size = settings.crop
    some = np.flatnonzero(read.areas.any(1))
    weights = np.ones(len(kinds), np.float32)

    def plane(row, kind):
        mask = rle.decode(read.masks[row].get(kind, rle.EMPTY), *read.sizes[row])
        return decode.resize(Image.fromarray(mask * np.uint8(255)), *size, 1)

    masks = np.array([np.concatenate([plane(row, kind) for kind in kinds], 2) for row in some])
    rows = {"image": decode.load([read.images[row].path for row in some], *size)[0], "mask": masks}

    def build(settings):
        net = network.build(settings, len(kinds))

        def forward(batch, training):
            truth = ops.cast(batch["mask"], "float32") / 255
            cells, logits = (
                network.run_part(part.model, batch, training) for part in (net.gate, net.unet)
            )
            losses = network.gate_losses(
                cells, ops.average_pool(truth, *[network.GATE_STRIDE] * 2), weights
            )
            return losses + network.unet_losses(
                logits, truth, weights, settings.dice_weight
            ), ops.sigmoid(logits)

        return Job([net.gate.model, net.unet.model], forward)

    return settings, rows, build


def direction(settings):
    from tfcomp.tasks.direction import features, network
    from tfcomp.tasks.direction.events import read_events
    from tfcomp.tasks.direction.meta import read_meta
    from tfcomp.tasks.direction.sensors import read_geometry, read_ice
    from tfcomp.tasks.direction.settings import resolve

    meta = read_meta(settings.events, "train", True)
    settings = resolve(settings, len(meta), GPU)
    sensors = read_geometry(settings.events, read_ice(settings.events, None))
    limit = settings.max_pulses
    events = read_events(meta, meta.windows()[0], sensors, limit)
    rows = {"pulses": events.padded(np.arange(len(events)), limit, limit), "truth": events.truth}

    def build(settings):
        model = network.build_transformer(settings)

        def forward(batch, training):
            seen = features.describe(batch["pulses"], settings.align)
            outputs = network.run_transformer(model, seen, training)
            truth = network.into(seen.frame, batch["truth"])
            losses = network.transformer_losses(
                outputs, truth, settings.smoothing, settings.vector_weight
            )
            return losses, network.out_of(
                seen.frame, network.from_bins(outputs, settings.smoothing)[0]
            )

        return Job([model], forward)

    return settings, rows, build


def main(steps, *arguments):
    flags = cli.parse([tasks.load(name).Settings for name in tasks.TASKS], arguments)
    task = tasks.for_input(flags)
    settings, rows, build = globals()[task.__name__.rpartition(".")[2]](task.Settings(**flags))
    order = np.random.default_rng(0).permutation(len(next(iter(rows.values()))))
    size = settings.batch_size
    cut = len(order) * 4 // 5 // size * size
    train, held_out = (
        {name: x[part] for name, x in rows.items()} for part in (order[:cut], order[cut:])
    )
    sample = {name: x[:64] for name, x in held_out.items()}
    steps = int(steps)
    device = keras.distribution.list_devices()[0]
    print(f"{keras.backend.backend()} on {device}: {' '.join(arguments)}")
    for precision in PRECISIONS[1:]:
        keras.utils.set_random_seed(0)
        job = build(replace(settings, precision=precision))
        rate = keras.optimizers.schedules.CosineDecay(
            0.0, steps * 0.9, 0, "rate", settings.learning_rate, steps // 10
        )
        optimizer = keras.optimizers.Adam(rate, global_clipnorm=5)
        job.compile(
            keras.optimizers.LossScaleOptimizer(optimizer)
            if precision == "mixed_float16"
            else optimizer
        )
        before = job.predict(held_out, size, verbose=0)["loss"].mean()
        job.fit(train, batch_size=size, epochs=max(1, steps * size // cut), verbose=0)
        after = job.predict(held_out, size, verbose=0)["loss"].mean()
        with keras.device("cpu:0"):
            exact = build(replace(settings, precision="float32"))
            exact.set_weights(job.get_weights())
            reference = np.asarray(exact(sample)["answer"])
        gaps = (
            np.abs(job.predict(sample, size, verbose=0)["answer"] - reference)
            .reshape(len(reference), -1)
            .max(1)
        )
        print(
            f"  {precision:<15} held-out loss {before:.4f} -> {after:.4f}; "
            f"a row's largest gap: median {np.median(gaps):.1e}, worst {gaps.max():.1e}",
            flush=True,
        )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
