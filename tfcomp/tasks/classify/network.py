"""A classifier is a frozen trunk, which all folds share, and a tail, which each fold trains.

The tail has one or more branches. Each has its own output layer and loss; their probabilities are
weighed afterwards, out of fold.

| recipe | trunk | branches |
| --- | --- | --- |
| probe | the backbone | ridge classifiers on the code vector, one a penalty |
| fast | the backbone | detectors on two maps; a hidden layer on the code vector; trained stages |
| middle | the first stages | the stages after them |
| full | none | the backbone |

A second backbone is frozen too. It sees each image once, unturned, and adds ridge branches. A
frozen backbone can also have least-squares branches, on its code vector and its patches' variances.

An image of more than three bands goes through the backbone three bands at a time, and the features
are joined. Unlike a learnt mix of the bands, that also works where the backbone is frozen.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
    Variances,
)
from tfcomp.runs.run import Run
from tfcomp.tasks.classify.config import CODE_STAGES, SECOND_STAGES, NetworkConfig

PROBE_PENALTIES = (1000.0, 100.0, 10.0)  # against the summed loss, on standardised features
SECOND_PENALTIES = (1000.0, 30.0)
SQUARES_PENALTIES = (3.0, 0.1)  # see `least_squares_logits`
SQUARES_INPUTS = ("features_code", "features_variances")
_VARIED_STAGES = slice(-3, None)
_SHIFT = 1 / 10  # of a map's side, at most, each way
_CODE_UNITS = 512
_DETECTORS = 256


@dataclass(frozen=True)
class Network:
    trunk: keras.Model | None  # pixels to a dict of features
    tail: keras.Model  # a dict to "logits" (images, branches, classes) and "code" (images, width)
    fine_tuned: list[keras.Variable]  # those of the backbone's trained stages, in order
    second: keras.Model | None = None  # pixels to the tail's "features_second"


def run_tail(
    tail: keras.Model, batch: dict[str, Array], training: bool = False
) -> dict[str, Array]:
    return tail({name: batch[name] for name in tail.input}, training=training)


def layers_named(tail: keras.Model, prefix: str) -> list[keras.Layer]:
    found = [layer for layer in tail.layers if layer.name.startswith(prefix)]
    return sorted(found, key=lambda layer: layer.name)


def to_probabilities(logits: Array, multilabel: bool) -> Array:
    return ops.sigmoid(logits) if multilabel else ops.softmax(logits)


def load_second(run: Run, precision: str) -> keras.Model | None:
    if run.identity["settings"].get("second_backbone", "none") == "none":
        return None
    return storage.load(run.path / "second.npz", precision)


def build(config: NetworkConfig, classes: int) -> Network:
    backbone = _backbone(config)
    pixels = _pixels(config)
    dtype = storage.feature_dtype(config.precision)
    trained_stages = len(backbone.stages) if config.recipe == "full" else config.trained_stages

    trunk = None
    if config.recipe == "full":
        inputs = {"image": pixels}
        start = Crop(*config.crop_size)(pixels) if config.random_crops else pixels
    else:
        trunk = _trunk(backbone, pixels, config)
        inputs = {
            name: keras.Input(x.shape[1:], dtype=dtype, name=name)
            for name, x in trunk.output.items()
        }
        start = inputs.get("features_cut")
    if "features_code" in inputs:
        code = Standardise(name="standard_features_code")(inputs["features_code"])
    else:
        start = _shifted(start) if config.shifts else start
        code = _last_stages(backbone, trained_stages, start, config)
        if config.folded:  # the one normalisation left, which keeps the loss's scale steady
            norm = layers.BatchNormalization(momentum=0.9, center=False, scale=False, name="norm")
            code = norm(code)
    size = None
    if config.size_input:
        inputs["size"] = keras.Input((2,), name="size")
        size = Standardise(name="standard_size")(inputs["size"])

    if config.recipe == "probe":
        hidden = [code if size is None else layers.Concatenate()([code, size])]
        branches = hidden * len(PROBE_PENALTIES)
    else:
        is_fast = config.recipe == "fast"
        hidden = _fast_branches(backbone, code, inputs, config) if is_fast else [code]
        branches = [layers.Dropout(config.dropout)(x) if config.dropout else x for x in hidden]
        if size is not None:
            size_hidden = layers.Dense(128, "relu", name="size_hidden")
            size_ranges = layers.Dense(32, "relu", name="size_ranges")
            size = size_hidden(size_ranges(size))
            branches = [layers.Concatenate()([x, size]) for x in branches]
            hidden.append(size)
    logits = [Logits(classes, name=f"logits_{number}")(x) for number, x in enumerate(branches)]
    if "features_variances" in inputs:
        features = _joined([inputs[name] for name in SQUARES_INPUTS])
        standardised = Standardise(name="first_standard")(features)
        logits += _solved(standardised, classes, "first_squares_", SQUARES_PENALTIES)

    second = None
    if config.second:
        second, code_width = _second(config.second, config)
        features = keras.Input(second.output.shape[1:], dtype=dtype, name="features_second")
        inputs["features_second"] = features
        standardised = Standardise(name="second_standard")(features)
        hidden.append(standardised[:, :code_width])
        logits += _solved(hidden[-1], classes, "second_ridge_", SECOND_PENALTIES)
        if features.shape[1] > code_width:
            logits += _solved(standardised, classes, "second_squares_", SQUARES_PENALTIES)

    tail = keras.Model(inputs, {"logits": ops.stack(logits, axis=1), "code": _joined(hidden)})
    fine_tuned = [
        weight
        for step in backbone.last_steps(trained_stages)
        for weight in getattr(step.operation, "trainable_weights", ())
    ]
    return Network(trunk, storage.set_precision(tail, config.precision), fine_tuned, second)


def _solved(
    x: KerasTensor, classes: int, prefix: str, penalties: Sequence[float]
) -> list[KerasTensor]:
    """The logits of branches whose weights are solved for and not trained, one a penalty."""
    names = (f"{prefix}{number}" for number in range(len(penalties)))
    return [Logits(classes, name=name, trainable=False)(x) for name in names]


def _second(backbone: backbones.Backbone, config: NetworkConfig) -> tuple[keras.Model, int]:
    """From pixels to a code vector and then any variances; and the code vector's width."""
    pixels, maps = _frozen_stages(backbone, config.second_size or config.image_size, config)
    code = _joined([Pool()(x) for x in maps[SECOND_STAGES]])
    model = keras.Model(pixels, _joined([code, *_variances(maps, config.second_variances)]))
    return storage.set_precision(model, config.precision), code.shape[1]


def _variances(maps: list[KerasTensor], directions: int) -> list[KerasTensor]:
    if not directions:
        return []
    varied = [x for x in maps[_VARIED_STAGES] if math.prod(x.shape[1:-1]) > 2]
    return [Variances(directions)(x) for x in varied]


def pooler(
    backbone: backbones.Backbone, size: tuple[int, int], config: NetworkConfig, grids: bool = False
) -> keras.Model:
    """From pixels to a list of a frozen backbone's stages, each pooled to a vector.

    With `grids`, the last two stages follow once more, pooled to 2 x 2 cells.
    """
    pixels, maps = _frozen_stages(backbone, size, config)
    pooled = [Pool()(x) for x in maps]
    if grids:
        pooled += [Pool(2)(x) for x in maps[-2:]]
    return storage.set_precision(keras.Model(pixels, pooled), config.precision)


def _frozen_stages(
    backbone: backbones.Backbone, size: tuple[int, int], config: NetworkConfig
) -> tuple[KerasTensor, list[KerasTensor]]:
    """The pixels, and the outputs of a backbone that sees them at about `size`."""
    size = backbone.nearest_size(size)
    built = backbones.build(backbone, size).folded()
    pixels = resized = _pixels(config)
    if size != config.image_size:
        resized = layers.Resizing(*size, interpolation="bicubic")(pixels)
    return pixels, _stage_outputs(built, resized, config)


def _backbone(config: NetworkConfig) -> graph.BackboneGraph:
    backbone = backbones.build(config.backbone, config.crop_size, config.with_top)
    problem = f"{config.backbone.name} has {len(backbone.stages)} stages."
    if config.dropped_stages > len(backbone.stages) - 1:
        raise InputError(f"{problem} Lower --dropped_stages.")
    backbone = backbone.without_last(config.dropped_stages)
    if config.trained_stages >= len(backbone.stages):
        lower = "--trained_stages" + (" or --dropped_stages" if config.dropped_stages else "")
        raise InputError(f"{problem} Lower {lower}, or pass --recipe=full.")
    return backbone.folded() if config.folded else backbone


def _pixels(config: NetworkConfig) -> KerasTensor:
    channels = config.channels if config.band_groups > 1 else None  # None: grey or RGB
    return keras.Input((*config.image_size, channels), dtype="uint8", name="image")


def _stage_outputs(
    backbone: graph.BackboneGraph, pixels: KerasTensor, config: NetworkConfig
) -> list[KerasTensor]:
    known = {id(backbone.pixels): _split(pixels, 3, config)}
    graph.replay(backbone.steps, known)
    return [_rejoined(known[id(stage)], config) for stage in backbone.stages]


def _trunk(
    backbone: graph.BackboneGraph, pixels: KerasTensor, config: NetworkConfig
) -> keras.Model:
    trained_stages = config.trained_stages
    if config.recipe == "middle":
        cut = _stage_outputs(backbone.without_last(trained_stages).folded(), pixels, config)[-1]
        return storage.set_precision(keras.Model(pixels, {"features_cut": cut}), config.precision)

    # The tail trains the original layers of the last stages, so the trunk gets frozen copies.
    trained = {id(step.operation) for step in backbone.last_steps(trained_stages)}
    frozen = backbone.folded()
    steps = [graph.copied(one) if id(one.operation) in trained else one for one in frozen.steps]
    maps = _stage_outputs(replace(frozen, steps=steps), pixels, config)

    pooled = [*(Pool()(x) for x in maps[CODE_STAGES][:-1]), Pool(config.pool_size)(maps[-1])]
    outputs = {"features_code": _joined(pooled)}
    if variances := _variances(maps, config.variances):
        outputs["features_variances"] = _joined(variances)
    if config.recipe == "fast":
        outputs |= _patches(maps)
    if trained_stages:
        outputs["features_cut"] = maps[-trained_stages - 1]
    return storage.set_precision(keras.Model(pixels, outputs), config.precision)


def _patches(maps: list[KerasTensor]) -> dict[str, KerasTensor]:
    """Of the two maps before the last. The finer is read 2 x 2, to match the coarser."""
    sized = zip((1, 2), maps[-2::-1], strict=False)
    return {f"features_map{size}": Patches(size)(x) for size, x in sized}


def detectors(maps: list[KerasTensor], precision: str) -> list[keras.Model]:
    """The detectors of `fast` alone, which take most of its folds' time."""
    models = []
    for patches in _patches([x for x in maps if x.ndim > 2]).values():
        x = keras.Input(patches.shape[1:], dtype=storage.feature_dtype(precision))
        models.append(storage.set_precision(keras.Model(x, Detectors(_DETECTORS)(x)), precision))
    return models


def _shifted(x: KerasTensor) -> KerasTensor:
    """In training, a map is moved at random, which augments without the frozen stages."""
    if x.ndim != 4:
        return x
    _, height, width, _ = x.shape
    padded = layers.ZeroPadding2D((round(_SHIFT * height), round(_SHIFT * width)))(x)
    return Crop(height, width)(padded)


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
