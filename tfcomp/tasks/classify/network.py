"""A classifier is a frozen trunk, which all folds share, and a tail, which each fold trains.

The tail has one or more branches. Each has its own output layer and loss; their probabilities are
weighed afterwards, out of fold.

| recipe | trunk | branches |
| --- | --- | --- |
| probe | the backbone | ridge classifiers on the code vector, one a penalty |
| fast | the backbone | detectors on two maps; a hidden layer on the code vector; trained stages |
| full | none | the backbone |

An image of more than three bands goes through the backbone three bands at a time, and the features
are joined. Unlike a learnt mix of the bands, that also works where the backbone is frozen.
"""

from dataclasses import dataclass

import keras
from keras import KerasTensor, layers, ops

from tfcomp.core.arrays import Array
from tfcomp.core.errors import InputError
from tfcomp.nets import backbones, graph, storage
from tfcomp.nets.layers import (
    Crop,
    Detectors,
    JoinChannels,
    Logits,
    Patches,
    Pool,
    SplitChannels,
    Standardise,
)
from tfcomp.tasks.classify.config import NetworkConfig

PROBE_PENALTIES = (1000.0, 100.0, 10.0)  # against the summed loss, on standardised features
_CODE_STAGES = 4
_CODE_UNITS = 512
_DETECTORS = 256


@dataclass(frozen=True)
class Network:
    trunk: keras.Model | None  # pixels to a dict of features
    tail: keras.Model  # a dict to "logits" (images, branches, classes) and "code" (images, width)
    fine_tuned: list[keras.Variable]  # those of the backbone's trained stages, in the fast recipe


def run_tail(
    tail: keras.Model, batch: dict[str, Array], training: bool = False
) -> dict[str, Array]:
    return tail({name: batch[name] for name in tail.input}, training=training)


def to_probabilities(logits: Array, multilabel: bool) -> Array:
    return ops.sigmoid(logits) if multilabel else ops.softmax(logits)


def build(config: NetworkConfig, classes: int) -> Network:
    backbone = backbones.build(config.backbone, config.crop_size, config.with_top)
    channels = config.channels if config.band_groups > 1 else None  # None: grey or RGB
    pixels = keras.Input((*config.image_size, channels), dtype="uint8", name="image")

    trunk = None
    if config.recipe == "full":
        inputs = {"image": pixels}
        start = Crop(*config.crop_size)(pixels) if config.random_crops else pixels
        code = _last_stages(backbone, len(backbone.stages), start, config)
    else:
        trunk = _trunk(backbone, pixels, config)
        dtype = storage.feature_dtype(config.precision)
        inputs = {
            name: keras.Input(x.shape[1:], dtype=dtype, name=name)
            for name, x in trunk.output.items()
        }
        code = Standardise(name="standard_features_code")(inputs["features_code"])
    size = None
    if config.size_input:
        inputs["size"] = keras.Input((2,), name="size")
        size = Standardise(name="standard_size")(inputs["size"])

    if config.recipe == "probe":
        hidden = [code if size is None else layers.Concatenate()([code, size])]
        branches = hidden * len(PROBE_PENALTIES)
    else:
        hidden = _fast_branches(backbone, code, inputs, config) if trunk else [code]
        branches = [layers.Dropout(config.dropout)(x) if config.dropout else x for x in hidden]
        if size is not None:
            size_hidden = layers.Dense(128, "relu", name="size_hidden")
            size_ranges = layers.Dense(32, "relu", name="size_ranges")
            size = size_hidden(size_ranges(size))
            branches = [layers.Concatenate()([x, size]) for x in branches]
            hidden.append(size)

    logits = [Logits(classes, name=f"logits_{number}")(x) for number, x in enumerate(branches)]
    tail = keras.Model(inputs, {"logits": ops.stack(logits, axis=1), "code": _joined(hidden)})
    fine_tuned = [
        weight
        for step in backbone.last_steps(config.trained_stages)
        for weight in getattr(step.operation, "trainable_weights", ())
    ]
    return Network(trunk, storage.set_precision(tail, config.precision), fine_tuned)


def _trunk(
    backbone: graph.BackboneGraph, pixels: KerasTensor, config: NetworkConfig
) -> keras.Model:
    stages = backbone.stages
    trained_stages = config.trained_stages
    if trained_stages >= len(stages):
        problem = f"{config.backbone.name} has {len(stages)} stages."
        raise InputError(f"{problem} Lower --trained_stages, or pass --recipe=full.")
    steps = graph.fold_batch_norm(backbone.steps, keep=stages)
    # The tail trains the original layers of the last stages, so the trunk gets frozen copies.
    trained = {id(step.operation) for step in backbone.last_steps(trained_stages)}
    steps = [graph.copied(step) if id(step.operation) in trained else step for step in steps]
    known = {id(backbone.pixels): _split(pixels, 3, config)}
    graph.replay(steps, known)
    maps = [_rejoined(known[id(stage)], config) for stage in stages]

    pooled = [*(Pool()(x) for x in maps[-_CODE_STAGES:-1]), Pool(config.pool_size)(maps[-1])]
    outputs = {"features_code": _joined(pooled)}
    if config.recipe == "fast":
        # The two maps before the last. The finer is read in 2 x 2 patches, to match the coarser.
        for size, x in zip((1, 2), maps[-2::-1], strict=False):
            outputs[f"features_map{size}"] = Patches(size)(x)
    if trained_stages:
        outputs["features_cut"] = maps[-trained_stages - 1]
    return storage.set_precision(keras.Model(pixels, outputs), config.precision)


def _fast_branches(
    backbone: graph.BackboneGraph,
    code: KerasTensor,
    inputs: dict[str, KerasTensor],
    config: NetworkConfig,
) -> list[KerasTensor]:
    """The last hidden layer of each branch of the fast recipe."""
    code = layers.Dropout(config.dropout * 2 / 3)(code)
    hidden = [layers.Dense(_CODE_UNITS, "relu", name="code_hidden")(code)]
    for name, x in inputs.items():
        if name.startswith("features_map"):
            hidden.append(Detectors(_DETECTORS, name=f"standard_{name}")(x))
    if config.trained_stages:
        start = inputs["features_cut"]
        hidden.append(_last_stages(backbone, config.trained_stages, start, config))
    return hidden


def _last_stages(
    backbone: graph.BackboneGraph, stages: int, start: KerasTensor, config: NetworkConfig
) -> KerasTensor:
    """The pooled output of the backbone's last stages, given their input."""
    traced = [backbone.pixels, *backbone.stages[:-1]][-stages]
    known = {id(traced): _split(start, traced.shape[-1], config)}
    graph.replay(backbone.last_steps(stages), known)
    return Pool(config.pool_size)(_rejoined(known[id(backbone.stages[-1])], config))


def _split(x: KerasTensor, width: int, config: NetworkConfig) -> KerasTensor:
    return SplitChannels(width)(x) if config.band_groups > 1 else x


def _rejoined(x: KerasTensor, config: NetworkConfig) -> KerasTensor:
    return JoinChannels(config.band_groups)(x) if config.band_groups > 1 else x


def _joined(vectors: list[KerasTensor]) -> KerasTensor:
    return layers.Concatenate()(vectors) if len(vectors) > 1 else vectors[0]
