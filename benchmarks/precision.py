"""Train a task's network in each precision, and compare its answers with float32's on the CPU.

python benchmarks/precision.py STEPS FLAG ...

The flags are `train`'s. This uses Keras's own loop, so KERAS_BACKEND=jax runs it on a GPU without
TensorFlow.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

import keras
import numpy as np
from keras import ops
from PIL import Image

from tfcomp import cli, tasks
from tfcomp.core.settings import PRECISIONS
from tfcomp.images import decode
from tfcomp.nets.config import TrainingConfig
from tfcomp.nets.hardware import Hardware
from tfcomp.tasks.classify.config import LossConfig

GPU = Hardware(gpus=1, precision="float32", xla=True)


class Learner(keras.Model):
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


@dataclass(frozen=True)
class Problem:
    """A task's data and network, with the defaults that it has on a GPU."""

    training: TrainingConfig
    rows: dict[str, np.ndarray]
    build: Callable[[str, dict[str, np.ndarray]], Learner]  # from a precision and training rows


def classify(settings):
    from tfcomp.tasks.classify import defaults, losses, network
    from tfcomp.tasks.classify.data import read_training_images
    from tfcomp.tasks.classify.solved import Solver

    data = read_training_images(settings)
    _, config = defaults.resolve(settings, data, GPU)
    multilabel = data.schema.multilabel
    pixels, _ = decode.load([image.path for image in data.images], *config.network.image_size)

    def build(precision, train):
        net = network.build(replace(config.network, precision=precision), data.truth.shape[1])
        solver = Solver(net.tail, train["truth"], multilabel)
        if net.trunk:
            net.trunk.trainable = False
            features = net.trunk.predict(train["image"], verbose=0)
            for layer in network.layers_named(net.tail, "standard_"):
                layer.adapt(features[layer.name.removeprefix("standard_")][:64])
            if "features_variances" in features:
                vectors = [features[name] for name in network.SQUARES_INPUTS]
                solver.first_backbone(np.concatenate(vectors, axis=1))
        if net.second:
            net.second.trainable = False
            solver.second_backbone(net.second.predict(train["image"], verbose=0))

        def forward(batch, training):
            features = net.trunk(batch["image"], training=False) if net.trunk else {}
            if net.second:
                features["features_second"] = net.second(batch["image"], training=False)
            logits = network.run_tail(net.tail, batch | features, training)["logits"]
            row_losses = losses.row_losses(logits, batch["truth"], multilabel, LossConfig())
            return row_losses, network.to_probabilities(logits, multilabel)

        return Learner(list(filter(None, [net.tail, net.trunk, net.second])), forward)

    return Problem(config.training, {"image": pixels, "truth": data.truth}, build)


def segment(settings):
    """The images with defects, shrunk to one crop each. The gate and the U-Net train together."""
    from tfcomp.tasks.segment import defaults, losses, network, rle
    from tfcomp.tasks.segment.data import read_training_images

    data = read_training_images(settings)
    _, config = defaults.resolve(settings, data, GPU)
    classes = range(len(data.classes))
    height, width = config.crops.size
    with_defects = np.flatnonzero(data.areas.any(1))
    weights = np.ones(len(classes), np.float32)

    def planes(row):
        shrunk = []
        for number in classes:
            mask = rle.decode(data.masks[row].get(number, rle.EMPTY), *data.sizes[row])
            shrunk.append(decode.resize(Image.fromarray(mask).convert("L"), height, width, 1))
        return np.concatenate(shrunk, axis=2)

    pixels, _ = decode.load([data.images[row].path for row in with_defects], height, width)
    masks = np.array([planes(row) for row in with_defects])

    def build(precision, train):
        net = network.build(replace(config.network, precision=precision), len(classes))

        def forward(batch, training):
            truth = ops.cast(batch["mask"], "float32") / 255
            truth_of_cells = ops.average_pool(truth, network.GATE_STRIDE, network.GATE_STRIDE)
            cells = network.logits_of(net.gate.model, batch, training)
            logits = network.logits_of(net.unet.model, batch, training)
            gate_losses = losses.gate_losses(cells, truth_of_cells, weights)
            unet_losses = losses.unet_losses(logits, truth, weights, config.dice_weight)
            return gate_losses + unet_losses, ops.sigmoid(logits)

        return Learner([net.gate.model, net.unet.model], forward)

    return Problem(config.training, {"image": pixels, "mask": masks}, build)


def direction(settings):
    from tfcomp.tasks.direction import features, network
    from tfcomp.tasks.direction.config import resolve
    from tfcomp.tasks.direction.events import read_events, true_directions
    from tfcomp.tasks.direction.meta import read_meta
    from tfcomp.tasks.direction.sensors import find_geometry, find_ice, read_sensors

    meta = read_meta(settings.events, "train")
    _, config = resolve(settings, len(meta), GPU)
    sensors = read_sensors(find_geometry(settings.events), find_ice(settings.events))
    events = read_events(meta, meta.windows()[0], sensors, config.max_pulses)
    pulses = events.padded(np.arange(len(events)), config.max_pulses)

    def build(precision, train):
        model = network.build_transformer(config.width, config.depth, config.align, precision)

        def forward(batch, training):
            view = features.extract(batch["pulses"], config.align)
            outputs = network.run_transformer(model, view, training)
            truth = network.to_frame(view.frame, batch["truth"])
            losses = network.transformer_losses(
                outputs, truth, config.smoothing, config.vector_weight
            )
            directions, _ = network.from_bins(outputs, config.smoothing)
            return losses, network.from_frame(view.frame, directions)

        return Learner([model], forward)

    rows = {"pulses": pulses, "truth": true_directions(events.meta)}
    return Problem(config.training, rows, build)


PROBLEMS = {"classify": classify, "segment": segment, "direction": direction}


def compare(problem, precision, steps):
    batch_size = problem.training.batch_size
    count = len(next(iter(problem.rows.values())))
    order = np.random.default_rng(0).permutation(count)
    cut = count * 4 // 5 // batch_size * batch_size
    train = {name: x[order[:cut]] for name, x in problem.rows.items()}
    held_out = {name: x[order[cut:]] for name, x in problem.rows.items()}
    sample = {name: x[:64] for name, x in held_out.items()}

    keras.utils.set_random_seed(0)
    learner = problem.build(precision, train)
    rate = keras.optimizers.schedules.CosineDecay(
        initial_learning_rate=0.0,
        decay_steps=steps * 0.9,
        warmup_target=problem.training.schedule.peak_rate,
        warmup_steps=steps // 10,
    )
    optimizer = keras.optimizers.Adam(rate, global_clipnorm=5)
    if precision == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    learner.compile(optimizer)
    before = learner.predict(held_out, batch_size, verbose=0)["loss"].mean()
    learner.fit(train, batch_size=batch_size, epochs=max(1, steps * batch_size // cut), verbose=0)
    after = learner.predict(held_out, batch_size, verbose=0)["loss"].mean()

    with keras.device("cpu:0"):
        exact = problem.build("float32", sample)
        exact.set_weights(learner.get_weights())
        # In a graph, as in a job: run eagerly, Keras's `Resizing` would round its output to uint8.
        reference = exact.predict(sample, batch_size, verbose=0)["answer"]
    answers = learner.predict(sample, batch_size, verbose=0)["answer"]
    gaps = np.abs(answers - reference).reshape(len(reference), -1).max(1)
    print(
        f"  {precision:<15} held-out loss {before:.4f} -> {after:.4f}; "
        f"a row's largest gap: median {np.median(gaps):.1e}, worst {gaps.max():.1e}",
        flush=True,
    )


def main(steps, *arguments):
    flags = cli.parse([task.train_settings for task in tasks.TASKS], arguments)
    task = tasks.for_input(flags)
    problem = PROBLEMS[task.name](task.train_settings(**flags))
    device = keras.distribution.list_devices()[0]
    print(f"{keras.backend.backend()} on {device}: {' '.join(arguments)}")
    for precision in PRECISIONS[1:]:
        compare(problem, precision, int(steps))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
